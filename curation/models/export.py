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

PREPROCESSING_KEY = "curation.preprocessing"
OPSET = 17


class _StandardInput(nn.Module):
    """A network behind the input that other tools expect: RGB, `side` pixels square."""

    def __init__(self, model: FaceModel) -> None:
        super().__init__()
        self.network = copy.deepcopy(model.network).float().cpu().to(memory_format=torch.contiguous_format)
        self.size = model.preprocessing.size
        self.side = CROP_SIZE if CROP_SIZE % self.size == 0 else self.size
        self.swap = model.preprocessing.colour == "BGR"

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        images = resize(images, self.size)
        return self.network(images.flip(1) if self.swap else images)


def to_onnx(model: FaceModel, path: storage.Location) -> None:
    """Write `model`, which is left as it was, with its preprocessing in the file's metadata.

    The graph takes RGB whatever the network's own order, and 112 x 112 if the network's size divides 112. Batch norms
    stay unfolded, so that the file serves as starting weights.
    """
    import onnx

    standard = _StandardInput(model).eval()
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
    graph = onnx.load_from_string(buffer.getvalue())
    preprocessing = replace(model.preprocessing, size=standard.side, colour="RGB")
    properties = {PREPROCESSING_KEY: json.dumps(asdict(preprocessing)), schema.VERSION_KEY: str(schema.FORMAT_VERSION)}
    onnx.helper.set_model_props(graph, properties)
    with storage.atomic_write(path) as file:
        file.write(graph.SerializeToString())
