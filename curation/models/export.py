"""Write a model as ONNX."""

import copy
import io
import json
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

import torch
from torch import nn

from curation import schema, storage
from curation.models.face import CROP_SIZE, FaceModel, resize
from curation.models.frozen import Frozen
from curation.models.graphs import PREPROCESSING_KEY

OPSET = 17


class _StandardInput(nn.Module):
    """A network behind the input that other tools expect: RGB, `side` pixels square."""

    def __init__(self, model: FaceModel) -> None:
        super().__init__()
        self.network = on_cpu(model.network)
        self.size = model.preprocessing.size
        self.side = CROP_SIZE if CROP_SIZE % self.size == 0 else self.size
        self.swap = model.preprocessing.colour == "BGR"

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        images = resize(images, self.size)
        return self.network(images.flip(1) if self.swap else images).flatten(1)


def on_cpu(network: nn.Module) -> nn.Module:
    """A copy in float32 and in evaluation mode."""
    network = network.thaw() if isinstance(network, Frozen) else copy.deepcopy(network)
    return network.to("cpu", torch.float32).eval()


@contextmanager
def _exporting() -> Iterator[None]:
    """No fused transformer layers, which ONNX lacks; and no output, since a failure prints the whole graph from C++."""
    fused, output = torch.backends.mha.get_fastpath_enabled(), os.dup(1)
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        # The tracing exporter is deprecated, but it needs no further package and takes a fraction of the time.
        with warnings.catch_warnings(action="ignore"), tempfile.TemporaryFile() as unread:
            os.dup2(unread.fileno(), 1)
            yield
    finally:
        os.dup2(output, 1)
        os.close(output)
        torch.backends.mha.set_fastpath_enabled(fused)


def trace(network: nn.Module, size: int, length: int = 1) -> bytes:
    """The ONNX graph of a network that is on the CPU, as it runs on `length` images."""
    buffer, sample = io.BytesIO(), torch.zeros(length, 3, size, size)
    with _exporting():
        if any(isinstance(layer, torch.jit.ScriptModule) for layer in network.modules()):
            network = torch.jit.trace(network, sample, check_trace=False)
        torch.onnx.export(
            network,
            (sample,),
            buffer,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=["embedding"],
            dynamic_axes={"image": {0: "n"}, "embedding": {0: "n"}} if length == 1 else None,
            opset_version=OPSET,
            do_constant_folding=False,
            keep_initializers_as_inputs=False,
            dynamo=False,
        )
    return buffer.getvalue()


def to_onnx(model: FaceModel, path: storage.Location) -> None:
    """Write `model`, which is left as it was, with its preprocessing in the file's metadata.

    The graph takes RGB whatever the network's own order, and 112 x 112 if the network's size divides 112. Batch norms
    stay unfolded, so that the file serves as starting weights. A graph that was read from a file is written as it is.
    """
    import onnx

    if isinstance(model.network, Frozen) and (content := model.network.graph()):
        preprocessing = model.preprocessing
    else:
        standard = _StandardInput(model).eval()
        content = trace(standard, standard.side)
        preprocessing = replace(model.preprocessing, size=standard.side, colour="RGB")
    graph = onnx.load_from_string(content)
    properties = {PREPROCESSING_KEY: json.dumps(asdict(preprocessing)), schema.VERSION_KEY: str(schema.FORMAT_VERSION)}
    onnx.helper.set_model_props(graph, properties)
    with storage.atomic_write(path) as file:
        file.write(graph.SerializeToString())
