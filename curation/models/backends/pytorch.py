"""PyTorch as a back end: batch norms folded, mixed precision, channels last."""

import logging
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import torch
from torch import fx, nn
from torch.nn.utils import fusion

from curation.models import export, frozen, hardware
from curation.models.face import FaceModel, Preprocessing
from curation.models.settings import ExtractSettings

CPU_BATCH, CUDA_BATCH = 16, 256


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return hasattr(module, "opaque") or super().is_leaf_module(module, name)


def _layer(network: fx.GraphModule, node: object) -> nn.Module | None:
    """The module that `node` calls, if no other node does."""
    if not isinstance(node, fx.Node) or node.op != "call_module":
        return None
    alone = sum(other.target == node.target for other in network.graph.nodes) == 1
    return network.get_submodule(str(node.target)) if alone else None


def _folded(network: nn.Module) -> nn.Module:
    """With each batch norm folded into the convolution before it, if the network can be traced."""
    traced = None
    with suppress(Exception):  # TorchScript, or code that looks at its tensors
        traced = None if hasattr(network, "opaque") else fx.GraphModule(network, _Tracer().trace(network))
    if traced is None:
        return network
    for node in list(traced.graph.nodes):
        if isinstance(norm := _layer(traced, node), nn.BatchNorm2d):
            source = node.args[0]
            if isinstance(convolution := _layer(traced, source), nn.Conv2d) and len(source.users) == 1:
                traced.set_submodule(source.target, fusion.fuse_conv_bn_eval(convolution, norm))
                node.replace_all_uses_with(source)
                traced.graph.erase_node(node)
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced


class PyTorch:
    def __init__(self, model: FaceModel, settings: ExtractSettings, device: torch.device) -> None:
        self.device, self.dtype = device, hardware.choose_precision(device, settings.precision)
        self.precision = hardware.precision_name(self.dtype)
        self.batch = CUDA_BATCH if device.type == "cuda" else CPU_BATCH
        network = export.on_cpu(model.network)
        if device.type == "cuda" and (names := frozen.on_host(network)):
            logging.getLogger(__name__).warning("The model's %s nodes run on the CPU.", " and ".join(names))
        self.network = _folded(network).to(device)
        for layer in self.network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if settings.compile:
            self.network.compile(dynamic=False)
        hardware.keep_freed_memory()

    @torch.inference_mode()
    def __call__(self, batches: Iterable[np.ndarray], preprocessing: Preprocessing, mirror: bool) -> np.ndarray:
        """On CUDA, each batch is gathered and copied while the one before it is computed."""
        copies = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        rows = []
        with hardware.autocast(self.device, self.dtype):
            for batch in batches:
                pixels = torch.from_numpy(batch) if copies is None else self._upload(batch, copies)
                views = torch.cat([pixels, pixels.flip(2)]) if mirror else pixels
                features = self.network(preprocessing.apply(views.permute(0, 3, 1, 2)))
                rows.append(features.float().reshape(1 + mirror, len(batch), -1).mean(0))
        return torch.cat(rows).cpu().numpy()

    def _upload(self, batch: np.ndarray, copies: torch.cuda.Stream) -> torch.Tensor:
        compute = torch.cuda.current_stream(self.device)
        with torch.cuda.stream(copies):
            pixels = hardware.upload(torch.from_numpy(batch), self.device)
        compute.wait_stream(copies)
        pixels.record_stream(compute)
        return pixels
