"""A `torch.nn.Module` as a file, so that it has a digest, reaches other processes, and outlasts the call."""

import hashlib
import io
import json
import warnings
from dataclasses import asdict
from pathlib import Path

import torch
from torch import nn

from curation import storage
from curation.errors import CurationError
from curation.models import export, frozen
from curation.models.face import CROP_SIZE, FaceModel


def _unwrapped(network: nn.Module) -> nn.Module:
    """Without what `torch.compile` and the data-parallel wrappers put around it."""
    if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(network.module)
    inner = dict(network.named_children()).get("_orig_mod")
    return network if inner is None else _unwrapped(inner)


def _content(network: nn.Module, size: int) -> tuple[bytes, str]:
    """As ONNX, or as TorchScript if it has an operator that ONNX lacks."""
    try:
        return export.trace(network, size), ".onnx"
    except Exception:  # the exporter's errors share no narrower base
        with warnings.catch_warnings(action="ignore"):
            torch.jit.save(torch.jit.trace(network, torch.zeros(1, 3, size, size)), buffer := io.BytesIO())
        return buffer.getvalue(), ".pt"


def save(module: nn.Module, folder: Path) -> Path:
    """Write `module`, which is left as it was, under a name that its content gives. A `FaceModel` gets a sidecar."""
    network, stated = (module.network, asdict(module.preprocessing)) if isinstance(module, FaceModel) else (module, {})
    name, size = f"The module {type(_unwrapped(network)).__name__}", stated.get("size", CROP_SIZE)
    try:
        network = frozen.FirstOutput(export.on_cpu(_unwrapped(network))).eval()
        frozen.dimension(network, size, 1, name)
        content, suffix = _content(network, size)
    except CurationError:
        raise
    except Exception as error:  # the module's own code runs here
        raise CurationError(f"{name} cannot be copied and traced: {error}") from error
    path = folder / f"{storage.digest(hashlib.sha256(content).hexdigest(), stated)}{suffix}"
    if stated:
        storage.write_text(path.with_suffix(".yaml"), json.dumps(stated))
    if not path.exists():
        with storage.atomic_write(path) as file:
            file.write(content)
    return path
