"""OpenVINO as the back end for CPUs. Each core runs whole batches, so the number of cores changes no result."""

from collections import deque
from collections.abc import Iterable
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np
import torch

from curation.models import export
from curation.models.backends import openvino_graphs as graphs
from curation.models.face import FaceModel, Preprocessing
from curation.models.frozen import Frozen
from curation.models.settings import ExtractSettings

BATCH = 4  # more gains nothing, and spills out of a core's cache
PRECISIONS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


@cache
def _core() -> Any:
    """One for the life of the process.

    Each core swaps in a stack of its own for signal handlers. Two that end in the order they began leave a freed one
    in place, and the next signal, such as Ctrl-C or the end of a child process, crashes the program.
    """
    return graphs.library().Core()


def has_bfloat16() -> bool:
    """Whether the CPU has bfloat16. Those that do also have int8 products that cannot overflow, as AVX2's can."""
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _as_onnx(network: torch.nn.Module, size: int) -> tuple[bytes, int]:
    """The graph, and a number of images that it is sure to take."""
    if isinstance(network, Frozen):
        return network.graph() or export.trace(network.layers(), size, network.length), network.length
    return export.trace(export.on_cpu(network), size), 1


class OpenVino:
    """With `ranges`, which `observe` gives, the convolutions run in int8."""

    device = torch.device("cpu")

    def __init__(self, model: FaceModel, settings: ExtractSettings, ranges: graphs.Ranges | None = None) -> None:
        self.size, self.dimension = model.preprocessing.size, model.dimension
        self.content, length = _as_onnx(model.network, self.size)
        native, ranges = ("bfloat16", ranges) if has_bfloat16() else ("float32", None)
        self.hint = PRECISIONS[native if settings.precision == "auto" else settings.precision]
        self.batch = BATCH if length == 1 else 2 * length
        try:
            self._start(self.batch, ranges)
            takes_batches = self._keeps_images_apart()
        except RuntimeError:
            takes_batches = False
        if not takes_batches:
            self._start(length, ranges)

    def _graph(self) -> Any:
        graph = _core().read_model(self.content)
        graph.reshape([self.length, 3, self.size, self.size])
        graphs.simplify(graph)
        return graph

    def _compile(self, graph: Any, threads: int) -> Any:
        options: dict[str, Any] = {"NUM_STREAMS": threads, "INFERENCE_NUM_THREADS": threads}
        options |= {"ENABLE_CPU_PINNING": False}  # several processes would all take the first cores
        options |= {"INFERENCE_PRECISION_HINT": self.hint, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        return _core().compile_model(graph, "CPU", options)

    def _start(self, length: int, ranges: graphs.Ranges | None) -> None:
        self.length, threads = length, torch.get_num_threads()
        graph = self._graph()
        if ranges:
            graphs.quantise(graph, ranges)
        compiled = self._compile(graph, threads)
        floats = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.precision = "int8" if ranges else next(name for name, short in PRECISIONS.items() if short == floats)
        self.requests = [compiled.create_infer_request() for _ in range(1 if threads == 1 else 2 * threads)]

    def observe(self, pixels: np.ndarray, preprocessing: Preprocessing) -> graphs.Ranges | None:
        """What int8 must cover on these crops; None where it is not on offer, or would gain little."""
        if not has_bfloat16() or (observer := graphs.observer(self._graph())) is None:
            return None
        request, images = self._compile(observer, 1).create_infer_request(), _normalised(pixels, preprocessing, False)
        batches = np.resize(images, (-(-len(images) // self.length), self.length, *images.shape[1:]))
        bounds = list(zip(*(request.infer(batch).to_tuple() for batch in batches), strict=True))
        pairs = zip(bounds[::2], bounds[1::2], strict=True)
        return [[np.min(least, 0).tolist(), np.max(most, 0).tolist()] for least, most in pairs]

    def _keeps_images_apart(self) -> bool:
        """Whether an image's features are the same, bit for bit, in another place and among other images."""
        images = np.random.default_rng(0).random((self.length, 3, self.size, self.size), np.float32)
        others = np.concatenate([images[1:] * -2, images[:1]])
        first, second = (self.requests[0].infer(batch)[0] for batch in (images, others))
        return first.shape[:2] == (self.length, self.dimension) and np.array_equal(first[0], second[-1])

    def __call__(self, batches: Iterable[np.ndarray], preprocessing: Preprocessing, mirror: bool) -> np.ndarray:
        rows, running, turns = [], deque[Any](), cycle(self.requests)

        def finish() -> None:
            (request := running.popleft()).wait()
            rows.append(request.get_output_tensor().data.astype(np.float32))

        try:
            for batch in batches:
                images = _normalised(batch, preprocessing, mirror)
                for start in range(0, len(images), self.length):
                    if len(running) == len(self.requests):
                        finish()
                    running.append(request := next(turns))
                    request.get_input_tensor().data[:] = images[start : start + self.length]
                    request.start_async() if len(self.requests) > 1 else request.infer()
        finally:  # also after an unreadable image, so that the requests are free for the next call
            while running:
                finish()
        return (
            np.concatenate(rows).reshape(-1, 1 + mirror, len(batch), self.dimension).mean(1).reshape(-1, self.dimension)
        )


def _normalised(batch: np.ndarray, preprocessing: Preprocessing, mirror: bool) -> np.ndarray:
    """`Preprocessing.apply` in NumPy: PyTorch's threads would spin on the cores that OpenVINO needs."""
    images = np.empty((1 + mirror, len(batch), 3, *batch.shape[1:3]), np.float32)
    images[0] = batch.transpose(0, 3, 1, 2)[:, :: -1 if preprocessing.colour == "BGR" else 1]
    images[0] -= preprocessing.mean
    images[0] /= preprocessing.scale
    images[1:] = images[0, ..., ::-1]
    return images.reshape(-1, *images.shape[2:])
