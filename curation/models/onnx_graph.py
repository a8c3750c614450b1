"""Turn an ONNX face graph into a PyTorch module, which gives it half precision, CUDA and gradients.

The graph is walked once with a sample batch. Whatever does not depend on the pixels (weights, shapes) is computed then,
and every other node becomes one layer.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn

Attributes = dict[str, Any]
Weights = list[Any]  # a node's inputs after the first, as arrays; None for one left out

ARITHMETIC = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": operator.truediv}


class Untranslatable(Exception):
    """The graph has an operator, or a form of one, that has no layer here."""


class GraphNetwork(nn.Module):
    """Layers in the graph's order, each with the names of the values that it reads and writes."""

    def __init__(self, entry: str, output: str) -> None:
        super().__init__()
        self.entry = entry
        self.output = output
        self.layers = nn.ModuleList()
        self.wiring: list[tuple[list[str], str]] = []

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        values = {self.entry: images}
        for layer, (inputs, output) in zip(self.layers, self.wiring, strict=True):
            values[output] = layer(*(values[name] for name in inputs))
        return values[self.output]


class Arithmetic(nn.Module):
    """`left OPERATOR right`, where a side that is given here is a constant."""

    def __init__(self, name: str, left: np.ndarray | None, right: np.ndarray | None) -> None:
        super().__init__()
        self.operation = ARITHMETIC[name]
        self.left = None if left is None else nn.Buffer(_tensor(left))
        self.right = None if right is None else nn.Buffer(_tensor(right))

    def forward(self, *values: torch.Tensor) -> torch.Tensor:
        return self.operation(
            values[0] if self.left is None else self.left, values[-1] if self.right is None else self.right
        )


class Reshape(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features.reshape(-1, *self.shape)


class Slice(nn.Module):
    def __init__(self, index: tuple[slice, ...], reversed_axes: list[int]) -> None:
        super().__init__()
        self.index = index
        self.reversed_axes = reversed_axes

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features[self.index].flip(self.reversed_axes) if self.reversed_axes else features[self.index]


class Length(nn.Module):
    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features.norm(dim=1, keepdim=True)


class Expand(Reshape):
    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features.expand(-1, *self.shape)


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise Untranslatable(what)


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(array, np.float32, order="C"))


def _holding(layer: nn.Module, **arrays: np.ndarray | None) -> nn.Module:
    for name, array in arrays.items():
        if array is not None:
            setattr(layer, name, nn.Parameter(_tensor(array)))
    return layer


def _window(attributes: Attributes, sample: torch.Tensor) -> dict[str, Any]:
    pads = attributes.get("pads", [0] * 4)
    plain = attributes.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID") and pads[:2] == pads[2:]
    _require(plain and sample.ndim == 4 and not attributes.get("ceil_mode"), "uneven padding")
    return {"stride": tuple(attributes.get("strides", (1, 1))), "padding": tuple(pads[:2])}


def _convolution(attributes: Attributes, sample: torch.Tensor, weights: Weights) -> nn.Module:
    weight, bias = weights[0], weights[1] if len(weights) > 1 else None
    layer = nn.Conv2d(
        sample.shape[1],
        len(weight),
        weight.shape[2:],
        dilation=tuple(attributes.get("dilations", (1, 1))),
        groups=attributes.get("group", 1),
        bias=False,
        device="meta",
        **_window(attributes, sample),
    )
    return _holding(layer, weight=weight, bias=bias)


def _batch_norm(attributes: Attributes, sample: torch.Tensor, weights: Weights) -> nn.Module:
    weight, bias, mean, variance = weights
    _require(weight.ndim == 1 and not attributes.get("training_mode"), "a batch norm that is not per channel and fixed")
    layer = (nn.BatchNorm2d if sample.ndim == 4 else nn.BatchNorm1d)(len(weight), attributes.get("epsilon", 1e-5))
    layer.running_mean, layer.running_var = _tensor(mean), _tensor(variance)
    return _holding(layer, weight=weight, bias=bias)


def _prelu(attributes: Attributes, sample: torch.Tensor, weights: Weights) -> nn.Module:
    slope = weights[0]
    shape = (1,) * (sample.ndim - slope.ndim) + slope.shape
    # Graphs converted from MXNet hold a plain vector, which is per channel whatever the broadcasting rules say.
    _require(slope.size in (1, shape[1]) or slope.shape == sample.shape[1:2], "a slope that is not per channel")
    return _holding(nn.PReLU(slope.size), weight=slope.ravel())


def _linear(attributes: Attributes, sample: torch.Tensor, weights: Weights) -> nn.Module:
    weight, bias = weights[0], weights[1] if len(weights) > 1 else None
    _require(sample.ndim == weight.ndim == 2 and not attributes.get("transA"), "a product that is not a linear layer")
    weight = (weight if attributes.get("transB") else weight.T) * attributes.get("alpha", 1.0)
    if bias is not None:
        bias = np.broadcast_to(bias.ravel() * attributes.get("beta", 1.0), len(weight))
    return _holding(nn.Linear(weight.shape[1], len(weight), bias=False, device="meta"), weight=weight, bias=bias)


def _max_pool(attributes: Attributes, sample: torch.Tensor, weights: Weights) -> nn.Module:
    return nn.MaxPool2d(
        attributes["kernel_shape"], dilation=attributes.get("dilations", 1), **_window(attributes, sample)
    )


def _average_pool(attributes: Attributes, sample: torch.Tensor, weights: Weights) -> nn.Module:
    _require(set(attributes.get("dilations", [1])) == {1}, "dilated pooling")
    with_padding = bool(attributes.get("count_include_pad"))
    return nn.AvgPool2d(attributes["kernel_shape"], count_include_pad=with_padding, **_window(attributes, sample))


def _flatten(attributes: Attributes, sample: torch.Tensor, weights: Weights) -> nn.Module:
    _require(attributes.get("axis", 1) % sample.ndim == 1, "flattening across the batch")
    return nn.Flatten()


def _reshape(attributes: Attributes, sample: torch.Tensor, weights: Weights) -> nn.Module:
    shape = sample.reshape([length or sample.shape[axis] for axis, length in enumerate(weights[0].tolist())]).shape
    _require(shape[0] == len(sample), "reshaping across the batch")
    return Reshape(tuple(shape[1:]))


def _slice(attributes: Attributes, sample: torch.Tensor, weights: Weights) -> nn.Module:
    given: Weights = [None if weight is None else weight.tolist() for weight in weights]
    given = given or [attributes.get(name) for name in ("starts", "ends", "axes")]  # before opset 10
    starts, ends, axes, steps = given + [None] * (4 - len(given))
    index, reversed_axes = [slice(None)] * sample.ndim, []
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        kept = range(sample.shape[axis])[start:end:step]
        _require(axis % sample.ndim and kept, "slicing the batch")
        index[axis] = slice(min(kept), max(kept) + 1, abs(step))
        if step < 0:
            reversed_axes.append(axis)
    return Slice(tuple(index), reversed_axes)


def _length(attributes: Attributes, sample: torch.Tensor, weights: Weights) -> nn.Module:
    axes = [axis % sample.ndim for axis in (weights[0] if weights else attributes.get("axes", []))]
    _require(axes == [1] and attributes.get("keepdims", 1), "a norm that is not over channels")
    return Length()


def _expand(attributes: Attributes, sample: torch.Tensor, weights: Weights) -> nn.Module:
    shape = np.broadcast_shapes(sample.shape, tuple(weights[0]))
    _require(len(shape) == sample.ndim and shape[0] == len(sample), "expanding the batch")
    return Expand(tuple(map(int, shape[1:])))


def _clip(attributes: Attributes, sample: torch.Tensor, weights: Weights) -> nn.Module:
    low, high = weights + [None] * (2 - len(weights))
    return nn.Hardtanh(
        attributes.get("min", -np.inf) if low is None else low.item(),
        attributes.get("max", np.inf) if high is None else high.item(),
    )


LAYERS: dict[str, Callable[[Attributes, torch.Tensor, Weights], nn.Module]] = {
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Clip": _clip,
    "Conv": _convolution,
    "Dropout": lambda *_: nn.Identity(),
    "Expand": _expand,
    "Flatten": _flatten,
    "Gemm": _linear,
    "GlobalAveragePool": lambda *_: nn.AdaptiveAvgPool2d(1),
    "Identity": lambda *_: nn.Identity(),
    "LeakyRelu": lambda attributes, *_: nn.LeakyReLU(attributes.get("alpha", 0.01)),
    "MatMul": _linear,
    "MaxPool": _max_pool,
    "PRelu": _prelu,
    "ReduceL2": _length,
    "Relu": lambda *_: nn.ReLU(),
    "Reshape": _reshape,
    "Sigmoid": lambda *_: nn.Sigmoid(),
    "Slice": _slice,
}


def _attributes(node: onnx.NodeProto) -> Attributes:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def stored_constants(graph: onnx.GraphProto) -> dict[str, np.ndarray]:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and (value := _attributes(node).get("value")):
            tensors[node.output[0]] = value
    return {name: numpy_helper.to_array(tensor) for name, tensor in tensors.items()}


def _evaluate(node: onnx.NodeProto, inputs: dict[str, np.ndarray], model: onnx.ModelProto) -> np.ndarray:
    from onnx.reference import ReferenceEvaluator

    opsets = {opset.domain: opset.version for opset in model.opset_import}
    arguments = [helper.make_empty_tensor_value_info(name) for name in inputs]
    graph = helper.make_graph([node], "constant", arguments, [helper.make_empty_tensor_value_info(node.output[0])])
    return ReferenceEvaluator(graph, opsets=opsets).run(None, inputs)[0]  # type: ignore[index]


def _layer(node: onnx.NodeProto, samples: dict[str, torch.Tensor], constants: dict[str, np.ndarray]) -> nn.Module:
    if node.op_type in ARITHMETIC:
        return Arithmetic(node.op_type, *map(constants.get, node.input))
    first, *others = node.input
    _require(node.op_type in LAYERS, f"the operator {node.op_type}")
    _require(first in samples and samples.keys().isdisjoint(others), f"{node.op_type} with computed weights")
    return LAYERS[node.op_type](_attributes(node), samples[first], [constants.get(name) for name in others])


def translate(model: onnx.ModelProto, constants: dict[str, np.ndarray], entry: str, sample: torch.Tensor) -> nn.Module:
    """The first output of `model` as a function of `entry`, for batches of any length. `sample` is one valid batch."""
    network = GraphNetwork(entry, model.graph.output[0].name)
    constants, samples = dict(constants), {entry: sample}
    needed = {network.output}
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
    for node in model.graph.node:
        if not (outputs := needed.intersection(node.output) - constants.keys()):
            continue
        output = node.output[0]
        _require(node.domain in ("", "ai.onnx") and outputs == {output}, f"the operator {node.op_type}")
        variables = [name for name in node.input if name in samples]
        if variables and node.op_type != "Shape":
            layer = _layer(node, samples, constants).eval()
            with torch.no_grad():
                samples[output] = layer(*(samples[name] for name in variables))
            network.layers.append(layer)
            network.wiring.append((variables, output))
        else:
            inputs = {name: samples[name].numpy() if variables else constants[name] for name in node.input if name}
            constants[output] = _evaluate(node, inputs, model)
    return network
