"""ONNX operators that become PyTorch's own layers, whose weights can be folded together and trained.

Each builder takes the node's attributes, a sample of its first input, and its other inputs, which are constants.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from curation.models.graphs.operators import require

Attributes = dict[str, Any]


class Reshape(nn.Module):
    """The first axis is left free, since it is nearly always the one that grows with the batch."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, features: Tensor) -> Tensor:
        return features.reshape(-1, *self.shape)


def _holding(layer: nn.Module, **weights: Tensor | None) -> nn.Module:
    for name, weight in weights.items():
        if weight is not None:
            setattr(layer, name, nn.Parameter(weight.clone(memory_format=torch.contiguous_format)))
    return layer


def _margins(attributes: Attributes, sample: Tensor, kernel: list[int]) -> tuple[list[int], list[int]]:
    """The padding before and after each spatial axis."""
    axes, mode = len(kernel), attributes.get("auto_pad", b"NOTSET")
    if not mode.startswith(b"SAME"):
        pads = attributes.get("pads", [0] * 2 * axes)
        return pads[:axes], pads[axes:]
    steps = (attributes.get(name, [1] * axes) for name in ("strides", "dilations"))
    totals = [
        max(0, (math.ceil(length / stride) - 1) * stride + (width - 1) * dilation + 1 - length)
        for length, width, stride, dilation in zip(sample.shape[2:], kernel, *steps, strict=True)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (less, more) if mode == b"SAME_UPPER" else (more, less)


def _sliding(
    make: Callable[..., nn.Module], attributes: Attributes, sample: Tensor, kernel: list[int], fill: float | None
) -> nn.Module:
    """A layer that slides a window. Uneven padding takes a layer of its own, if one value can `fill` it."""
    before, after = _margins(attributes, sample, kernel)
    stride = tuple(attributes.get("strides", [1] * len(kernel)))
    if before == after:
        return make(tuple(kernel), stride=stride, padding=tuple(before))
    require(fill is not None and not attributes.get("ceil_mode"))
    sides: Any = tuple(amount for pair in reversed(list(zip(before, after, strict=True))) for amount in pair)
    return nn.Sequential(nn.ConstantPad2d(sides, fill or 0), make(tuple(kernel), stride=stride))


def _convolution(attributes: Attributes, sample: Tensor, weight: Tensor, bias: Tensor | None = None) -> nn.Module:
    kind = {3: nn.Conv1d, 4: nn.Conv2d}[sample.ndim]
    shape = {"dilation": attributes.get("dilations", 1), "groups": attributes.get("group", 1)}

    def make(kernel: Any, **window: Any) -> nn.Module:
        layer = kind(sample.shape[1], len(weight), kernel, bias=False, device="meta", **shape, **window)
        return _holding(layer, weight=weight, bias=bias)

    return _sliding(make, attributes, sample, list(weight.shape[2:]), 0)


def _max_pool(attributes: Attributes, sample: Tensor) -> nn.Module:
    def make(kernel: Any, **window: Any) -> nn.Module:
        rounding_up = bool(attributes.get("ceil_mode"))
        return nn.MaxPool2d(kernel, dilation=attributes.get("dilations", 1), ceil_mode=rounding_up, **window)

    require(sample.ndim == 4)
    return _sliding(make, attributes, sample, attributes["kernel_shape"], -math.inf)


def _average_pool(attributes: Attributes, sample: Tensor) -> nn.Module:
    with_padding, rounding_up = (bool(attributes.get(name)) for name in ("count_include_pad", "ceil_mode"))

    def make(kernel: Any, **window: Any) -> nn.Module:
        return nn.AvgPool2d(kernel, count_include_pad=with_padding, ceil_mode=rounding_up, **window)

    require(sample.ndim == 4 and set(attributes.get("dilations", [1])) == {1})
    return _sliding(make, attributes, sample, attributes["kernel_shape"], 0 if with_padding else None)


def _batch_norm(attributes: Attributes, sample: Tensor, *weights: Tensor) -> nn.Module:
    weight, bias, mean, variance = weights
    require(weight.ndim == 1 and not attributes.get("training_mode"))
    layer = (nn.BatchNorm2d if sample.ndim == 4 else nn.BatchNorm1d)(len(weight), attributes.get("epsilon", 1e-5))
    layer.running_mean, layer.running_var = mean.clone(), variance.clone()
    return _holding(layer, weight=weight, bias=bias)


def _layer_norm(attributes: Attributes, sample: Tensor, weight: Tensor, bias: Tensor | None = None) -> nn.Module:
    shape = sample.shape[attributes.get("axis", -1) :]
    return _holding(nn.LayerNorm(shape, attributes.get("epsilon", 1e-5), bias=False), weight=weight, bias=bias)


def _prelu(attributes: Attributes, sample: Tensor, slope: Tensor) -> nn.Module:
    shape = (1,) * (sample.ndim - slope.ndim) + slope.shape
    # Graphs converted from MXNet hold a plain vector, which is per channel whatever the broadcasting rules say.
    require(slope.numel() in (1, shape[1]) or slope.shape == sample.shape[1:2])
    return _holding(nn.PReLU(slope.numel()), weight=slope.flatten())


def _linear(attributes: Attributes, sample: Tensor, weight: Tensor, bias: Tensor | None = None) -> nn.Module:
    require(weight.ndim == 2 and not attributes.get("transA"))
    weight = (weight if attributes.get("transB") else weight.T) * attributes.get("alpha", 1.0)
    if bias is not None:
        bias = (bias * attributes.get("beta", 1.0)).expand(1, len(weight))[0]
    return _holding(nn.Linear(weight.shape[1], len(weight), bias=False, device="meta"), weight=weight, bias=bias)


def _reshape(attributes: Attributes, sample: Tensor, shape: Tensor) -> nn.Module:
    require(len(shape))
    wanted = [length or sample.shape[axis] for axis, length in enumerate(shape.tolist())]
    return Reshape(tuple(sample.reshape(wanted).shape[1:]))


LAYERS: dict[str, Callable[..., nn.Module]] = {
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Conv": _convolution,
    "Gemm": _linear,
    "LayerNormalization": _layer_norm,
    "MatMul": _linear,
    "MaxPool": _max_pool,
    "PRelu": _prelu,
    "Reshape": _reshape,
}
