"""Rewrite OpenVINO's graph of a network, to lead it to quicker kernels."""

import math
import sys
from typing import Any

import numpy as np

CONVERTER = "openvino.tools.ovc"
GROUP_CHANNELS = 8  # a grouped convolution with fewer leaves most of each vector register idle
INT8_CHANNELS = 32  # a convolution with fewer inputs, such as the first, stays in floats
INT8_PRODUCTS = 10**8  # for each image, half of MobileFaceNet's. A lighter network has too little to gain

Ranges = list[list[list[float]]]  # for each convolution to quantise, the least and the most of each input channel


def library() -> Any:
    """The `openvino` module, without its model converter: that alone has telemetry, and reports being imported."""
    hidden = sys.modules.setdefault(CONVERTER, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if hidden:
            del sys.modules[CONVERTER]
    return openvino


def _constant(values: Any, dtype: Any = np.float32) -> Any:
    return library().opset13.constant(np.ascontiguousarray(values, dtype))


def _weights(node: Any) -> np.ndarray | None:
    """A node's second input, if that is a constant that is at most reshaped."""
    source = node.input_value(1).get_node()
    while source.get_type_name() in ("Reshape", "Unsqueeze", "Identity"):
        source = source.input_value(0).get_node()
    return source.get_data().reshape(list(node.input(1).get_shape())) if source.get_type_name() == "Constant" else None


def _widen_groups(node: Any, weights: np.ndarray) -> None:
    """Join neighbouring groups along a diagonal. Depthwise convolutions have kernels of their own."""
    groups, outputs, inputs, *kernel = weights.shape
    if inputs > 1 and (joined := GROUP_CHANNELS // inputs) > 1 and groups % joined == 0:
        wide = np.einsum("gmoi...,mn->gmoni...", weights.reshape(-1, joined, outputs, inputs, *kernel), np.eye(joined))
        wide = wide.reshape(-1, joined * outputs, joined * inputs, *kernel)
        node.input(1).replace_source_output(_constant(wide, weights.dtype).output(0))


def _open_prelu(node: Any, slope: np.ndarray) -> None:
    """As plain arithmetic in a pass of its own, it takes half the time that it adds to a convolution when fused."""
    operators, features, shape = library().opset13, node.input_value(0), list(node.input(0).get_shape())
    if slope.shape == tuple(shape[1:2]):  # per channel, as MXNet has it
        slope = slope.reshape(-1, *[1] * (len(shape) - 2))
    zero = _constant(0, slope.dtype)
    below = operators.multiply(operators.minimum(features, zero), _constant(slope, slope.dtype))
    node.output(0).replace(operators.add(operators.maximum(features, zero), below).output(0))


def simplify(graph: Any) -> None:
    """The function stays as it is."""
    rewrites = {"GroupConvolution": _widen_groups, "PRelu": _open_prelu}
    for node in graph.get_ordered_ops():
        if (rewrite := rewrites.get(node.get_type_name())) and (weights := _weights(node)) is not None:
            rewrite(node, weights)
    graph.validate_nodes_and_infer_types()


def _worth_quantising(graph: Any) -> list[tuple[Any, np.ndarray]]:
    """Convolutions, with their weights."""
    found, products = [], 0
    for node in graph.get_ordered_ops():
        weights = _weights(node) if node.get_type_name() == "Convolution" else None
        if (
            weights is not None
            and (weights.dtype, weights.ndim) == (np.float32, 4)
            and weights.shape[1] >= INT8_CHANNELS
        ):
            found.append((node, weights))
            products += weights.size * math.prod(list(node.output(0).get_shape())[2:])
    return found if products >= INT8_PRODUCTS else []


def observer(graph: Any) -> Any | None:
    """A graph that gives, for a batch, the two rows of `Ranges` for each convolution. None if int8 gains little."""
    operators, axes = library().opset13, _constant([0, 2, 3], np.int64)
    bounds = [
        bound(node.input_value(0), axes).output(0)
        for node, _ in _worth_quantising(graph)
        for bound in (operators.reduce_min, operators.reduce_max)
    ]
    return library().Model(bounds, graph.get_parameters()) if bounds else None


def quantise(graph: Any, ranges: Ranges) -> None:
    """Put the convolutions in int8.

    The kernels take one step size for all input channels. So half of the channels' differences in range, on a log
    scale, is moved into the weights, as in SmoothQuant (Xiao et al. 2023). The other half is room for what the sample
    did not show.
    """
    rounded = library().opset13.fake_quantize
    for (node, weights), (least, most) in zip(_worth_quantising(graph), map(np.array, ranges), strict=True):
        peak = np.maximum(-least, most).clip(1e-12)
        share = np.sqrt(np.maximum(peak / peak.max(), 1e-3))
        low, high = min(0, (least / share).min()), max(1e-12, (most / share).max())
        step = (high - low) / 255
        low, high = (np.round(low / step) + np.array([0, 255])) * step  # with zero on a step, for the padding
        share = share[None, :, None, None]
        scaled = weights * share
        bound = np.abs(scaled).max((1, 2, 3), keepdims=True).clip(1e-20)
        features = rounded(node.input_value(0), *map(_constant, (low * share, high * share, low, high)), 256)
        node.input(0).replace_source_output(features.output(0))
        node.input(1).replace_source_output(rounded(*map(_constant, (scaled, *(-bound, bound) * 2)), 255).output(0))
    graph.validate_nodes_and_infer_types()
