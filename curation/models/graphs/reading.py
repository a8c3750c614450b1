"""Read an ONNX face model: check its input and output, and work out its preprocessing."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import inliner
from torch import nn

from curation import schema
from curation.errors import CurationError
from curation.models import frozen
from curation.models.face import CROP_SIZE, FaceModel, Preprocessing
from curation.models.graphs import PREPROCESSING_KEY, weights
from curation.models.graphs.translation import Walk, reads

MAX_SIZE = 512  # pixels a side; graphs with larger inputs are detectors
PLAIN_GAIN, PLAIN_SHIFT = 0.1, 10  # a graph that scales by less, or shifts by more, takes values of 0 to 255
_PASSING = ("Identity", "Cast", "Slice", "Gather", "Transpose", "DequantizeLinear")


class Graph(frozen.Frozen):
    def layers(self) -> nn.Module:
        return _walk(onnx.load_from_string(self.content), torch.zeros(self.length, 3, self.size, self.size)).network

    def trainable(self) -> nn.Module:
        network = self.thaw()
        if names := frozen.on_host(network):
            raise ValueError(f"only onnxruntime runs its {' and '.join(names)}")
        if any(getattr(layer, "name", None) == "QuantizeLinear" for layer in network.modules()):
            raise ValueError("it is quantised")
        if isinstance(network, frozen.InGroups):
            raise ValueError("it takes only the batch that it was traced with")
        return network

    def graph(self) -> bytes:
        return self.content


def _walk(model: onnx.ModelProto, sample: torch.Tensor) -> Walk:
    return Walk(model, model.graph.input[0].name, sample)


def _shape(value: onnx.ValueInfoProto) -> list[int | None]:
    return [axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim]


def _tidy(model: onnx.ModelProto) -> onnx.ModelProto:
    """With the images as its only input, the features as its only output, and no shapes that may have gone stale.

    Old exporters list the weights as inputs, and quantisers leave the entries of the weights that they replaced.
    """
    model = inliner.inline_local_functions(model) if model.functions else model
    graph = model.graph
    fed = set().union(*map(reads, graph.node)) - {tensor.name for tensor in graph.initializer}
    for place in reversed(range(len(graph.input))):
        if graph.input[place].name not in fed:
            del graph.input[place]
    del graph.output[1:], graph.value_info[:]
    model.ir_version = max(model.ir_version, 4)  # the first in which a weight need not be an input
    return model


def _input(graph: onnx.GraphProto, path: Path, stated_size: int) -> tuple[int, int]:
    """A number of images that the graph takes, and their size.

    For a free batch it is one: graphs that were traced on one image and then relabelled take no more.
    """
    if len(graph.input) == 1 and len(_shape(graph.input[0])) == 4:
        batch, channels, height, width = _shape(graph.input[0])
        size = height or width or stated_size
        floating = graph.input[0].type.tensor_type.elem_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
        if floating and channels in (3, None) and width in (size, None) and size <= MAX_SIZE:
            return batch or 1, size
    found = " and ".join(
        " x ".join(str(length or "N") for length in _shape(value))
        + f" ({onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()})"
        for value in graph.input
    )
    raise CurationError(
        f"{path} takes {found or 'no input'}. A face recognition model takes one float input of N x 3 x 112 x 112, "
        f"or another square of up to {MAX_SIZE}."
    )


def _takes_plain_pixels(walk: Walk) -> bool | None:
    """Going by what the graph first does to its input. None if that is arithmetic that does not tell."""
    value, gain = walk.network.entry, 1.0
    plain: bool | None = False
    for node in walk.nodes:
        if value not in node.input:
            continue
        sizes = [float(walk.constants[name].float().abs().mean()) for name in node.input if name in walk.constants]
        if node.op_type == "QuantizeLinear":  # into 256 steps, of the given size
            if sizes[0] * 256 > PLAIN_SHIFT * gain:
                return True
        elif node.op_type == "BatchNormalization":
            return sizes[2] > PLAIN_SHIFT or plain
        elif node.op_type in ("Add", "Sub", "Mul", "Div"):
            amount, plain = (sizes or [1.0])[0], None
            gain *= amount ** {"Mul": 1, "Div": -1}.get(node.op_type, 0)
            if gain < PLAIN_GAIN or (node.op_type in ("Add", "Sub") and amount > PLAIN_SHIFT * gain):
                return True
        elif node.op_type not in _PASSING:
            break
        value = node.output[0]
    return plain


def _preprocessing(walk: Walk, stated: dict[str, Any], path: Path) -> Preprocessing:
    metadata = {entry.key: entry.value for entry in walk.model.metadata_props}
    if PREPROCESSING_KEY in metadata:
        schema.check_version(metadata.get(schema.VERSION_KEY), path)
        return Preprocessing(**json.loads(metadata[PREPROCESSING_KEY]))
    if {"mean", "scale"} <= stated.keys() or (plain := _takes_plain_pixels(walk)) is False:
        return Preprocessing(**stated)
    if plain:
        return Preprocessing(**{"mean": 0.0, "scale": 1.0, **stated})
    raise CurationError(
        f"{path} opens with arithmetic that does not tell which range of values it takes. "
        f"State `mean` and `scale` in {path.with_suffix('.yaml').name} beside it: it is fed (pixel - mean) / scale."
    )


def read(path: Path, stated: dict[str, Any]) -> FaceModel:
    """`stated` holds fields of `Preprocessing`; a file that this package wrote has its own, which win."""
    model = _tidy(weights.load(path))
    length, size = _input(model.graph, path, stated.get("size", CROP_SIZE))
    walks: list[Walk] = []

    def run(sample: torch.Tensor) -> torch.Tensor:
        walks.append(walk := _walk(model, sample))
        return walk.samples[walk.network.output]

    dimension = frozen.dimension(run, size, length, path)
    preprocessing = replace(_preprocessing(walks[0], stated, path), size=size)
    face = FaceModel(Graph(model.SerializeToString(), size, length), preprocessing, dimension)
    face.trained_here = any(entry.key == PREPROCESSING_KEY for entry in model.metadata_props)
    return face
