"""ONNX operators as functions of tensors.

A function's parameters are the operator's inputs in order, and its attributes by name. Those named in `PLAIN` arrive as
Python values. A node with an attribute that its function lacks fails on the sample, and is left to onnxruntime.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional

Integers = Sequence[int]
PLAIN = {
    "axes",
    "ends",
    "fill",
    "max",
    "min",
    "pads",
    "repeats",
    "scales",
    "shape",
    "sizes",
    "split",
    "starts",
    "steps",
}
INTEGER_TYPES = {
    TensorProto.BOOL: torch.bool,
    TensorProto.INT8: torch.int8,
    TensorProto.UINT8: torch.uint8,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
}
FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


class Unsupported(Exception):
    """A form of an operator that has no counterpart here."""


def require(condition: Any) -> None:
    if not condition:
        raise Unsupported


def _cast(x: Tensor, to: int, saturate: int = 1) -> Tensor:
    """The back end chooses the precision of floats, whatever the graph says."""
    if to in FLOAT_TYPES:
        return x if x.is_floating_point() else x.float()
    return x.to(INTEGER_TYPES[to])  # type: ignore[index]


def _clip(x: Tensor, min: float | None = None, max: float | None = None) -> Tensor:
    return x if min is None and max is None else x.clamp(min, max)


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return x / y if x.is_floating_point() else x.div(y, rounding_mode="trunc")


def _expand(x: Tensor, shape: Integers) -> Tensor:
    padded = x[(None,) * (len(shape) - x.ndim)]
    return padded.expand(*[-1] * (padded.ndim - len(shape)), *(-1 if length == 1 else length for length in shape))


def _flatten(x: Tensor, axis: int = 1) -> Tensor:
    return x.flatten(1) if axis == 1 and x.ndim > 1 else x.reshape(-1, math.prod(x.shape[axis:]))


def _gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= x.ndim
    rows = x.index_select(axis, indices.flatten() % x.shape[axis])
    return rows.unflatten(axis, indices.shape) if indices.ndim else rows.squeeze(axis)


def _gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    product = alpha * ((a.T if transA else a) @ (b.T if transB else b))
    return product if c is None else product + beta * c


def _pad(x: Tensor, pads: Integers, fill: float | None = None, mode: bytes = b"constant", value: float = 0) -> Tensor:
    pairs = [amount for axis in reversed(range(x.ndim)) for amount in pads[axis :: x.ndim]]
    if mode == b"constant":
        return functional.pad(x, pairs, value=fill or value)
    require(not any(pairs[-4:]))
    return functional.pad(x, pairs[:-4], {b"reflect": "reflect", b"edge": "replicate"}[mode])


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, axes: Integers | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        require(axes or not noop_with_empty_axes)
        return reduce(x, dim=list(axes or range(x.ndim)), keepdim=bool(keepdims))

    return run


def _resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Sequence[float] | None = None,
    sizes: Integers | None = None,
    mode: bytes = b"nearest",
    coordinate_transformation_mode: bytes = b"half_pixel",
    nearest_mode: bytes = b"round_prefer_floor",
    cubic_coeff_a: float = -0.75,
) -> Tensor:
    wanted = (
        [float(length) for length in sizes] if sizes else [a * b for a, b in zip(x.shape, scales or (), strict=True)]
    )
    require(wanted[1] == x.shape[1] and all(length % 1 == 0 for length in wanted) and cubic_coeff_a == -0.75)
    size = [int(length) for length in wanted[2:]]
    if mode == b"nearest":
        require((coordinate_transformation_mode, nearest_mode) == (b"asymmetric", b"floor"))
        return functional.interpolate(x, size)
    corners = {b"half_pixel": False, b"pytorch_half_pixel": False, b"align_corners": True}
    name = {b"linear": "bilinear", b"cubic": "bicubic"}[mode]
    require(min(size) > 1)
    return functional.interpolate(x, size, mode=name, align_corners=corners[coordinate_transformation_mode])


def _slice(
    x: Tensor, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Integers | None = None
) -> Tensor:
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        kept = range(int(x.shape[axis]))[start:end:step]
        index = slice(min(kept), max(kept) + 1, abs(step)) if kept else slice(0)
        x = x[(slice(None),) * (axis % x.ndim) + (index,)]
        x = x.flip(axis) if step < 0 else x
    return x


def _softmax(x: Tensor, axis: int | None = None, opset: int = 13) -> Tensor:
    if opset >= 13:
        return x.softmax(-1 if axis is None else axis)
    return x.flatten(1 if axis is None else axis).softmax(-1).reshape_as(x)


def _split(
    x: Tensor, split: Integers | None = None, axis: int = 0, num_outputs: int = 0, outputs: int = 0
) -> Sequence[Tensor]:
    return x.split(list(split), axis) if split else x.chunk(outputs, axis)


def _squeeze(x: Tensor, axes: Integers | None = None) -> Tensor:
    if not axes:
        return x.squeeze()
    return functools.reduce(torch.squeeze, sorted((axis % x.ndim for axis in axes), reverse=True), x)


def _unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    return functools.reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _along(values: Tensor, x: Tensor, axis: int) -> Tensor:
    """One value, or one for each position along `axis` of `x`."""
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if values.numel() > 1 else values.reshape(())


def _quantise(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1, saturate: int = 1) -> Tensor:
    kind = torch.iinfo(dtype := torch.uint8 if zero is None else zero.dtype)
    steps = (x.float() / _along(scale, x, axis)).round() + (0 if zero is None else _along(zero, x, axis))
    return steps.clamp(kind.min, kind.max).to(dtype)


def _dequantise(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1) -> Tensor:
    return (x.float() - (0 if zero is None else _along(zero, x, axis))) * _along(scale, x, axis)


def _elementwise(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Of one input, or folded over several."""
    return lambda *inputs: functools.reduce(function, inputs) if len(inputs) > 1 else function(*inputs)


_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name.lower()) for name in ("Add", "Sub", "Mul", "Pow", "Neg", "Abs", "Sign", "Reciprocal")},
    **{name: getattr(torch, name.lower()) for name in ("Sqrt", "Exp", "Log", "Erf", "Sin", "Cos", "Sigmoid")},
    **{"Ceil": torch.ceil, "Floor": torch.floor, "Round": torch.round},
    **{"Tanh": torch.tanh, "Max": torch.maximum, "Min": torch.minimum, "Sum": torch.add, "Div": _divide},
    **{"Equal": torch.eq, "Greater": torch.gt, "GreaterOrEqual": torch.ge, "Less": torch.lt, "LessOrEqual": torch.le},
    **{"And": operator.and_, "Or": operator.or_, "Not": operator.invert, "IsNaN": torch.isnan},
    **{"Relu": torch.relu, "HardSwish": functional.hardswish, "Mish": functional.mish, "Softplus": functional.softplus},
}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(function) for name, function in _ELEMENTWISE.items()},
    "Cast": _cast,
    "Clip": _clip,
    "Concat": lambda *inputs, axis: torch.cat(inputs, axis),
    "DequantizeLinear": _dequantise,
    "Dropout": lambda x, *_, ratio=0, seed=0: x,
    "Einsum": lambda *inputs, equation: torch.einsum(equation.decode(), *inputs),
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Gelu": lambda x, approximate=b"none": functional.gelu(x, approximate=approximate.decode()),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: functional.group_norm(
        x, int(x.shape[1]), scale, bias, epsilon
    ),
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "LpNormalization": lambda x, axis=-1, p=2: functional.normalize(x, p, axis),
    "MatMul": lambda a, b: a @ b,
    "Pad": _pad,
    "PRelu": lambda x, slope: torch.where(x < 0, slope * x, x),
    "QuantizeLinear": _quantise,
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "ReduceSumSquare": _reduction(lambda x, **where: x.square().sum(**where)),
    "Resize": _resize,
    "Slice": _slice,
    "Softmax": _softmax,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": lambda x, repeats: x.repeat(*repeats),
    "Transpose": lambda x, perm=None: x.permute(*(perm or reversed(range(x.ndim)))),
    "Unsqueeze": _unsqueeze,
    "Where": lambda condition, x, y: torch.where(condition, x, y),
}


def call(name: str, /, *inputs: Any, **attributes: Any) -> Any:
    """Unlike the functions themselves, a `partial` of this can be pickled."""
    return OPERATORS[name](*inputs, **attributes)
