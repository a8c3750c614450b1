"""Read an ONNX face model: check its input, work out its preprocessing, and choose how it runs."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from curation import schema
from curation.errors import CurationError
from curation.models import onnx_graph
from curation.models.export import PREPROCESSING_KEY
from curation.models.face import CROP_SIZE, FaceModel, Preprocessing
from curation.models.onnx_runtime import RuntimeNetwork

MAX_SIZE = 512  # pixels a side; graphs with larger inputs are detectors
_PASSING = ("Identity", "Cast", "Slice", "Gather", "Transpose")


def _shape(value: onnx.ValueInfoProto) -> list[int | None]:
    return [axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim]


def _input(graph: onnx.GraphProto, path: Path) -> tuple[str, int, int]:
    """The name of the graph's one input, a batch length that it takes, and its size."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) == 1 and len(_shape(inputs[0])) == 4:
        batch, channels, height, width = _shape(inputs[0])
        size = height or width or CROP_SIZE
        floating = inputs[0].type.tensor_type.elem_type in (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
        if floating and channels in (3, None) and width in (size, None) and size <= MAX_SIZE:
            return inputs[0].name, batch or 2, size
    found = " and ".join(
        " x ".join(str(length or "N") for length in _shape(value))
        + f" ({onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()})"
        for value in inputs
    )
    raise CurationError(
        f"{path} takes {found or 'no input'}. A face recognition model takes one float input of N x 3 x 112 x 112, "
        f"or another square of up to {MAX_SIZE}."
    )


def _opening_gain(graph: onnx.GraphProto, constants: dict[str, np.ndarray], value: str) -> float | None:
    """The factor by which the graph's first nodes scale its input; None if they do no arithmetic."""
    gain = None
    for node in graph.node:
        if value not in node.input or node.op_type == "Shape":
            continue
        if node.op_type in onnx_graph.ARITHMETIC:
            factor = float(np.abs(constants.get(node.input[node.input[0] == value], 1.0)).mean())
            gain = (gain or 1.0) * factor ** {"Mul": 1, "Div": -1}.get(node.op_type, 0)
        elif node.op_type not in _PASSING:
            break
        value = node.output[0]
    return gain


def _preprocessing(model: onnx.ModelProto, gain: float | None, stated: dict[str, Any], path: Path) -> Preprocessing:
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if PREPROCESSING_KEY in metadata:
        schema.check_version(metadata.get(schema.VERSION_KEY), path)
        return Preprocessing(**json.loads(metadata[PREPROCESSING_KEY]))
    if gain is None or {"mean", "scale"} <= stated.keys():
        return Preprocessing(**stated)
    if gain < 0.1:  # about 1/128 or 1/255: the graph takes plain pixels
        return Preprocessing(**{"mean": 0.0, "scale": 1.0, **stated})
    raise CurationError(
        f"{path} opens with arithmetic that does not tell which range of values it takes. "
        f"State `mean` and `scale` in {path.with_suffix('.yaml').name} beside it: it is fed (pixel - mean) / scale."
    )


def read(path: Path, stated: dict[str, Any]) -> FaceModel:
    """`stated` holds fields of `Preprocessing`; a file that this package wrote has its own, which win."""
    model = onnx.load(path, format="protobuf")
    entry, batch, size = _input(model.graph, path)
    constants = onnx_graph.stored_constants(model.graph)
    preprocessing = _preprocessing(model, _opening_gain(model.graph, constants, entry), stated, path)
    sample = torch.zeros(batch, 3, size, size)
    obstacle = None
    try:
        network = onnx_graph.translate(model, constants, entry, sample)
    except onnx_graph.Untranslatable as reason:
        network, obstacle = RuntimeNetwork(model.SerializeToString()), str(reason)
    try:
        with torch.no_grad():
            shape = network.eval()(sample[:1]).shape
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise CurationError(
            f"{path} fails on one {size} x {size} crop. Is it a face recognition model? {error}"
        ) from error
    if len(shape) < 2 or shape[0] != 1 or shape[1] < 2 or shape.numel() != shape[1]:
        found = " x ".join(map(str, shape))
        raise CurationError(f"{path} gives {found} for one image. A face recognition model gives one vector, 1 x D.")
    if obstacle:
        logging.getLogger(__name__).warning("%s has %s: it runs in onnxruntime, in float32 on the CPU.", path, obstacle)
    return FaceModel(network, replace(preprocessing, size=size), shape[1])
