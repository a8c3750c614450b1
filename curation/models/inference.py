"""Rewrite a network for inference: batch norms folded, one precision, channels last, fused oneDNN convolutions."""

import copy
import operator

import torch
from torch import fx, nn
from torch.nn.utils import fusion

from curation.models import hardware

CACHE_VALUES = 6_000_000  # values in a batch's largest feature map, for each CPU thread: 12 MB in bfloat16
CPU_BATCH = (8, 64)  # the least and the most for each thread
CUDA_BATCH = 256

Shapes = dict[fx.Node, torch.Size]


class PackedConvolution(nn.Module):
    """A CPU convolution whose weights are laid out for oneDNN once, and which adds or rectifies as it writes."""

    def __init__(self, layer: nn.Conv2d, input_shape: list[int], relu: bool) -> None:
        super().__init__()
        self.geometry = (layer.padding, layer.stride, layer.dilation, layer.groups)
        self.weight = torch.ops.mkldnn._reorder_convolution_weight(layer.weight, *self.geometry, input_shape)
        self.bias = layer.bias
        self.activation = "relu" if relu else "none"

    def forward(self, features: torch.Tensor, addend: torch.Tensor | None = None) -> torch.Tensor:
        features = features.contiguous(memory_format=torch.channels_last)
        convolve = torch.ops.mkldnn._convolution_pointwise
        if addend is None:
            return convolve.default(features, self.weight, self.bias, *self.geometry, self.activation, [], "")
        return convolve.binary(features, addend, self.weight, self.bias, *self.geometry, "add", None, None, [], None)


def _layer(network: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    return network.get_submodule(str(node.target)) if node.op == "call_module" else None


def _bypass(node: fx.Node, replacement: fx.Node) -> None:
    node.replace_all_uses_with(replacement)
    node.graph.erase_node(node)


def _fold(network: fx.GraphModule) -> None:
    """Remove what does nothing at inference, and fold each batch norm into the layer before it."""
    for node in list(network.graph.nodes):
        layer = _layer(network, node)
        if layer is None:
            continue
        source = node.args[0]
        before = _layer(network, source) if len(source.users) == 1 else None
        if isinstance(layer, nn.BatchNorm2d) and isinstance(before, nn.Conv2d):
            network.set_submodule(source.target, fusion.fuse_conv_bn_eval(before, layer))
        elif isinstance(layer, nn.BatchNorm1d) and isinstance(before, nn.Linear):
            if not layer.affine:
                layer.weight = nn.Parameter(torch.ones(layer.num_features))
                layer.bias = nn.Parameter(torch.zeros(layer.num_features))
            network.set_submodule(source.target, fusion.fuse_linear_bn_eval(before, layer))
        elif not isinstance(layer, nn.Identity | nn.Dropout):
            continue
        _bypass(node, source)
    network.delete_all_unused_submodules()


def _shapes(network: fx.GraphModule, size: int) -> Shapes:
    """The shape of every value, for one image."""
    interpreter = fx.Interpreter(network, garbage_collect_values=False)
    interpreter.run(torch.zeros(1, 3, size, size))
    return {node: value.shape for node, value in interpreter.env.items()}


def _pack(network: fx.GraphModule, shapes: Shapes, batch: int) -> None:
    """Give each convolution to oneDNN, with the ReLU or the residual sum that follows it."""
    for node in list(network.graph.nodes):
        layer = _layer(network, node)
        if not isinstance(layer, nn.Conv2d):
            continue
        user, *others = node.users
        relu = not others and isinstance(_layer(network, user), nn.ReLU)
        network.set_submodule(node.target, PackedConvolution(layer, [batch, *shapes[node.args[0]][1:]], relu))
        if relu:
            _bypass(user, node)
        elif not others and user.target is operator.add:
            addend = user.args[user.args[0] is node]
            if addend is not node and addend.op != "get_attr" and shapes[addend] == shapes[node]:
                user.prepend(node)
                node.args = (*node.args, addend)
                _bypass(user, node)


@torch.no_grad()
def prepare(
    network: nn.Module, size: int, device: torch.device, dtype: torch.dtype, compiled: bool = False
) -> tuple[nn.Module, int]:
    """A copy of `network` that takes channels-last `dtype` images on `device`, and the batch length that suits it."""
    traced = fx.symbolic_trace(copy.deepcopy(network).to("cpu", torch.float32).eval())
    _fold(traced)
    shapes = _shapes(traced, size)
    for layer in traced.modules():
        # Batch norms take half precision, and keep their own statistics in float32.
        if not (list(layer.children()) or isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)):
            layer.to(dtype)
    traced.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    batch = CUDA_BATCH
    if device.type == "cpu":
        largest = max(shape.numel() for shape in shapes.values())
        batch = min(max(CACHE_VALUES // largest // 2 * 2, CPU_BATCH[0]), CPU_BATCH[1]) * torch.get_num_threads()
        batch = min(batch, CUDA_BATCH)
        if hardware.has_onednn() and not compiled and dtype in (torch.float32, hardware.choose_precision(device)):
            _pack(traced, shapes, batch)
    traced.recompile()
    if compiled:
        traced.compile(dynamic=False)
    return traced, batch
