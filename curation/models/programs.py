"""Read the files in which PyTorch saves a network together with its code: TorchScript, and `torch.export`'s."""

import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from curation.errors import CurationError
from curation.models import frozen
from curation.models.exported import FILE_OPERATORS, Exported
from curation.models.face import CROP_SIZE, FaceModel, Preprocessing

_FILE_ACCESS = re.compile(rf"\.\s*({'|'.join(FILE_OPERATORS)})\b".encode())


class _Scripted(frozen.FirstOutput):
    """Loaded anew on another device: `to` leaves constants behind, and a frozen script's weights are constants."""

    def __init__(self, content: bytes) -> None:
        self.content, self.device = content, torch.device("cpu")
        super().__init__(self._load())

    def _load(self) -> nn.Module:
        with warnings.catch_warnings(action="ignore"), torch.inference_mode(False):  # TorchScript is deprecated
            return torch.jit.load(io.BytesIO(self.content), self.device).float().eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if images.device != self.device:
            self.device = images.device
            self.network = self._load()
        return super().forward(images)


class Script(frozen.Frozen):
    def layers(self) -> nn.Module:
        return _Scripted(self.content).eval()


class Export(frozen.Frozen):
    def layers(self) -> nn.Module:
        return Exported(self.content).float().eval()


def _members(path: Path) -> set[str]:
    """Without the folder that PyTorch puts them in."""
    if not zipfile.is_zipfile(path):
        return set()
    with zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2] for name in archive.namelist()}


def is_program(path: Path) -> bool:
    return path.suffix.lower() == ".pt2" or bool({"constants.pkl", "archive_format"} & _members(path))


def _refuse_file_access(path: Path) -> None:
    """TorchScript's loader unpickles nothing of Python's. It does run the file's code, which may call any operator."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.lower().endswith(".py") and (found := _FILE_ACCESS.search(archive.read(member))):
                raise CurationError(f"{path} calls torch.{found[1].decode()}, which touches files, and was refused.")


@torch.no_grad()
def _refuse_training_mode(network: nn.Module, sample: torch.Tensor, path: Path) -> None:
    """Dropout shows in the features, and batch norms in their running statistics."""
    first, second = ([network(sample), *map(torch.clone, network.buffers())] for _ in range(2))
    if not all(torch.allclose(*pair, 1e-3, 1e-4, equal_nan=True) for pair in zip(first, second, strict=True)):
        raise CurationError(f"{path} was saved in training mode. Call eval() on the network, and save it again.")


def read(path: Path, stated: dict[str, Any]) -> FaceModel:
    """`stated` holds fields of `Preprocessing`. TorchScript does not record the size, so that too comes from there."""
    content, size, length = path.read_bytes(), stated.get("size", CROP_SIZE), 1
    network: frozen.Frozen
    if "constants.pkl" in _members(path):
        _refuse_file_access(path)
        network = Script(content, size, length)
        layers = network.layers()
    else:
        layers = Exported(content).float()
        length, size = layers.batch or length, layers.size or size
        network = Export(content, size, length)
    dimension = frozen.dimension(layers, size, length, path)
    _refuse_training_mode(layers, torch.rand(length, 3, size, size, generator=torch.Generator().manual_seed(0)), path)
    return FaceModel(network, Preprocessing(**stated | {"size": size}), dimension)
