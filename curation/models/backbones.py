"""The networks that can be trained from scratch."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import nn

from curation.errors import CurationError
from curation.models.face import CROP_SIZE, FaceModel, Preprocessing

IR_DEPTHS = {"ir18": (2, 2, 2, 2), "ir34": (3, 4, 6, 3), "ir50": (3, 4, 14, 3), "ir100": (3, 13, 30, 3)}
IR_WIDTHS = (64, 128, 256, 512)
MIN_SIZE = 16  # every backbone halves its input four times


class Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch = branch
        self.shortcut = nn.Identity() if shortcut is None else shortcut

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.branch(features) + self.shortcut(features)


def _conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


def _final_side(size: int) -> int:
    return math.ceil(size / MIN_SIZE)


def _ir_block(inputs: int, outputs: int, stride: int, project: bool) -> Residual:
    branch = nn.Sequential(
        nn.BatchNorm2d(inputs),
        *_conv_norm(inputs, outputs, 3),
        nn.PReLU(outputs),
        *_conv_norm(outputs, outputs, 3, stride),
    )
    if stride == 1:
        return Residual(branch)
    return Residual(branch, nn.Sequential(*_conv_norm(inputs, outputs, 1, stride)) if project else nn.MaxPool2d(1, 2))


def improved_resnet(depths: Sequence[int], size: int, dimension: int, project_first: bool = False) -> nn.Module:
    """The ResNet of ArcFace (Deng et al. 2019), with `depths` blocks in its four stages.

    The first block's shortcut is plain subsampling, as in AdaFace, or with `project_first` a 1 x 1 convolution, as in
    arcface_torch. Dropout before the last layer is 0.4, as in AdaFace.
    """
    blocks = []
    inputs = IR_WIDTHS[0]
    for depth, width in zip(depths, IR_WIDTHS, strict=True):
        blocks.append(_ir_block(inputs, width, 2, project=project_first or inputs != width))
        blocks.extend(_ir_block(width, width, 1, project=False) for _ in range(depth - 1))
        inputs = width
    stem = nn.Sequential(*_conv_norm(3, IR_WIDTHS[0], 3), nn.PReLU(IR_WIDTHS[0]))
    output = nn.Sequential(
        nn.BatchNorm2d(inputs),
        nn.Dropout(0.4),
        nn.Flatten(),
        nn.Linear(inputs * _final_side(size) ** 2, dimension),
        nn.BatchNorm1d(dimension, affine=False),
    )
    return nn.Sequential(OrderedDict(stem=stem, blocks=nn.Sequential(*blocks), output=output))


def _bottleneck(inputs: int, hidden: int, outputs: int, stride: int) -> nn.Module:
    branch = nn.Sequential(
        *_conv_norm(inputs, hidden, 1),
        nn.PReLU(hidden),
        *_conv_norm(hidden, hidden, 3, stride, groups=hidden),
        nn.PReLU(hidden),
        *_conv_norm(hidden, outputs, 1),
    )
    return Residual(branch) if stride == 1 else branch


def mobilefacenet(size: int, dimension: int) -> nn.Module:
    """Table 1 of MobileFaceNets (Chen et al. 2018)."""
    layers = [*_conv_norm(3, 64, 3, 2), nn.PReLU(64), *_conv_norm(64, 64, 3, groups=64), nn.PReLU(64)]
    inputs = 64
    for expansion, width, repeats, stride in [
        (2, 64, 5, 2),
        (4, 128, 1, 2),
        (2, 128, 6, 1),
        (4, 128, 1, 2),
        (2, 128, 2, 1),
    ]:
        for index in range(repeats):
            layers.append(_bottleneck(inputs, inputs * expansion, width, 1 if index else stride))
            inputs = width
    return nn.Sequential(
        *layers,
        *_conv_norm(inputs, 512, 1),
        nn.PReLU(512),
        nn.Conv2d(512, 512, _final_side(size), groups=512, bias=False),
        nn.BatchNorm2d(512),
        nn.Flatten(),
        nn.Linear(512, dimension, bias=False),
        nn.BatchNorm1d(dimension, affine=False),
    )


def small(size: int, dimension: int) -> nn.Module:
    """Six dense convolutions, for CPUs: there, depthwise convolutions and PReLU have slow gradients."""
    layers: list[nn.Module] = []
    for inputs, width, residual in [(3, 32, False), (32, 64, True), (64, 128, True), (128, 256, False)]:
        layers += [*_conv_norm(inputs, width, 3, 2), nn.ReLU(inplace=True)]
        if residual:
            layers.append(Residual(nn.Sequential(*_conv_norm(width, width, 3), nn.ReLU(inplace=True))))
    return nn.Sequential(
        *layers,
        nn.Flatten(),
        nn.Linear(width * _final_side(size) ** 2, dimension, bias=False),
        nn.BatchNorm1d(dimension, affine=False),
    )


# name: (network, default input size, default dimension)
BACKBONES: dict[str, tuple[Callable[[int, int], nn.Module], int, int]] = {
    "small": (small, CROP_SIZE // 2, 128),
    "mobilefacenet": (mobilefacenet, CROP_SIZE, 128),
    **{name: (partial(improved_resnet, depths), CROP_SIZE, 512) for name, depths in IR_DEPTHS.items()},
}


def build(name: str, size: int | None = None, dimension: int | None = None) -> FaceModel:
    """A backbone with fresh weights, drawn from PyTorch's global generator."""
    if name not in BACKBONES:
        raise CurationError(f"Unknown backbone {name!r}: choose from {', '.join(BACKBONES)}.")
    network, default_size, default_dimension = BACKBONES[name]
    size = default_size if size is None else size
    dimension = default_dimension if dimension is None else dimension
    if size < MIN_SIZE or dimension < 2:
        raise CurationError(f"A backbone needs a size of {MIN_SIZE} or more and a dimension of 2 or more.")
    return FaceModel(network(size, dimension), Preprocessing(size), dimension)
