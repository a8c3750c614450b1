"""OpenVINO as the back end for CPUs. Each core runs whole batches, so the number of cores changes no result."""

import sys
from collections import deque
from collections.abc import Iterable
from itertools import cycle
from typing import Any

import numpy as np
import torch

from curation.models import export, frozen
from curation.models.face import FaceModel, Preprocessing
from curation.models.settings import ExtractSettings

BATCH = 4  # more gains nothing, and spills out of a core's cache
GROUP_CHANNELS = 8  # a grouped convolution with fewer leaves most of each vector register idle
PRECISIONS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
CONVERTER = "openvino.tools.ovc"


def library() -> Any:
    """The `openvino` module, without its model converter: that alone has telemetry, and reports being imported."""
    hidden = sys.modules.setdefault(CONVERTER, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if hidden:
            del sys.modules[CONVERTER]
    return openvino


def _stored(source: Any) -> np.ndarray | None:
    """The weights behind an input, if they are a constant that is at most reshaped."""
    node = source.get_node()
    while node.get_type_name() in ("Reshape", "Unsqueeze", "Identity"):
        node = node.input_value(0).get_node()
    return node.get_data().reshape(list(source.get_shape())) if node.get_type_name() == "Constant" else None


def _widen_groups(weights: np.ndarray) -> np.ndarray:
    """Groups x outputs x inputs x H x W, with neighbouring groups joined along a diagonal. Depthwise stays as it is."""
    groups, outputs, inputs, *kernel = weights.shape
    joined = GROUP_CHANNELS // inputs
    if inputs == 1 or joined < 2 or groups % joined:
        return weights
    wide = np.einsum("gmoi...,mn->gmoni...", weights.reshape(-1, joined, outputs, inputs, *kernel), np.eye(joined))
    return wide.reshape(-1, joined * outputs, joined * inputs, *kernel).astype(weights.dtype)


def _open_prelu(features: Any, slope: np.ndarray) -> Any:
    """As plain arithmetic in a pass of its own, it takes half the time that it adds to a convolution when fused."""
    operators, shape = library().opset13, list(features.get_shape())
    if slope.shape == tuple(shape[1:2]):  # per channel, as MXNet has it
        slope = slope.reshape(-1, *[1] * (len(shape) - 2))
    zero, slope = (operators.constant(np.ascontiguousarray(value, slope.dtype)) for value in (0, slope))
    return operators.add(
        operators.maximum(features, zero), operators.multiply(operators.minimum(features, zero), slope)
    )


def _rewrite(graph: Any) -> None:
    """Changes that leave the function as it is, and lead OpenVINO to quicker kernels."""
    for node in graph.get_ordered_ops():
        kind = node.get_type_name()
        if kind not in ("GroupConvolution", "PRelu") or (weights := _stored(node.input_value(1))) is None:
            continue
        if kind == "PRelu":
            node.output(0).replace(_open_prelu(node.input_value(0), weights).output(0))
        else:
            wide = library().opset13.constant(np.ascontiguousarray(_widen_groups(weights)))
            node.input(1).replace_source_output(wide.output(0))
    graph.validate_nodes_and_infer_types()


class OpenVino:
    device = torch.device("cpu")

    def __init__(self, model: FaceModel, settings: ExtractSettings) -> None:
        network, self.size, self.core = model.network, model.preprocessing.size, library().Core()
        if isinstance(network, frozen.Frozen):
            content, length = (
                network.graph() or export.trace(network.layers(), self.size, network.length),
                network.length,
            )
        else:
            content, length = export.trace(export.on_cpu(network), self.size), 1
        native = "bfloat16" if "BF16" in self.core.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "float32"
        self.hint = PRECISIONS[native if settings.precision == "auto" else settings.precision]
        self.batch, self.dimension = BATCH if length == 1 else 2 * length, model.dimension
        try:
            self._compile(content, self.batch)
            takes_batches = self._keeps_images_apart()
        except RuntimeError:
            takes_batches = False
        if not takes_batches:
            self._compile(content, length)

    def _compile(self, content: bytes, length: int) -> None:
        graph, threads = self.core.read_model(content), torch.get_num_threads()
        graph.reshape([length, 3, self.size, self.size])
        _rewrite(graph)
        options: dict[str, Any] = {
            "NUM_STREAMS": threads,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
        }
        options |= {"INFERENCE_PRECISION_HINT": self.hint, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
        compiled = self.core.compile_model(graph, "CPU", options)
        running = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        self.precision = next(name for name, short in PRECISIONS.items() if short == running)
        self.length = length
        self.requests = [compiled.create_infer_request() for _ in range(1 if threads == 1 else 2 * threads)]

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
