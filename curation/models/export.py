"""Write a model as ONNX."""

import copy
import io
import json
import warnings
from dataclasses import asdict, replace

import torch
from torch import nn

from curation import schema, storage
from curation.models.face import CROP_SIZE, FaceModel, resize
from curation.models.onnx_runtime import RuntimeNetwork

PREPROCESSING_KEY = "curation.preprocessing"
OPSET = 17


class _StandardInput(nn.Module):
    """A network behind the input that other tools expect: RGB, `side` pixels square."""

    def __init__(self, model: FaceModel) -> None:
        super().__init__()
        self.network = copy.deepcopy(model.network).to("cpu", torch.float32)
        self.size = model.preprocessing.size
        self.side = CROP_SIZE if CROP_SIZE % self.size == 0 else self.size
        self.swap = model.preprocessing.colour == "BGR"

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        images = resize(images, self.size)
        return self.network(images.flip(1) if self.swap else images).flatten(1)


def _trace(standard: _StandardInput) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but it needs no further package and takes a fraction of the time.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            standard,
            (torch.zeros(1, 3, standard.side, standard.side),),
            buffer,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=["embedding"],
            dynamic_axes={"image": {0: "n"}, "embedding": {0: "n"}},
            opset_version=OPSET,
            do_constant_folding=False,
            keep_initializers_as_inputs=False,
            dynamo=False,
        )
    return buffer.getvalue()


def to_onnx(model: FaceModel, path: storage.Location) -> None:
    """Write `model`, which is left as it was, with its preprocessing in the file's metadata.

    The graph takes RGB whatever the network's own order, and 112 x 112 if the network's size divides 112. Batch norms
    stay unfolded, so that the file serves as starting weights.
    """
    import onnx

    if isinstance(model.network, RuntimeNetwork):
        content, preprocessing = model.network.graph, model.preprocessing
    else:
        standard = _StandardInput(model).eval()
        content, preprocessing = _trace(standard), replace(model.preprocessing, size=standard.side, colour="RGB")
    graph = onnx.load_from_string(content)
    properties = {PREPROCESSING_KEY: json.dumps(asdict(preprocessing)), schema.VERSION_KEY: str(schema.FORMAT_VERSION)}
    onnx.helper.set_model_props(graph, properties)
    with storage.atomic_write(path) as file:
        file.write(graph.SerializeToString())
