"""A face network together with the preprocessing that its weights expect."""

from dataclasses import dataclass
from typing import Literal

import torch
from PIL import Image, ImageOps
from torch import nn
from torch.nn import functional

from curation.data.alignment import CROP_SIZE


@dataclass(frozen=True)
class Preprocessing:
    """The network is fed `(pixels - mean) / scale`, `size` pixels a side, with its channels in `colour` order."""

    size: int = CROP_SIZE
    colour: Literal["RGB", "BGR"] = "RGB"
    mean: float = 127.5
    scale: float = 127.5

    def __post_init__(self) -> None:
        if self.colour not in ("RGB", "BGR"):
            raise ValueError(f"colour must be RGB or BGR, not {self.colour!r}")
        if not (isinstance(self.size, int) and self.size > 0 and self.scale > 0 and abs(self.mean) < float("inf")):
            raise ValueError(f"size must be a positive integer, scale positive and mean finite: {self}")

    def apply(self, pixels: torch.Tensor) -> torch.Tensor:
        """N x 3 x S x S RGB in 0..255 to the network's float32 input."""
        images = resize((pixels.float() - self.mean) / self.scale, self.size)
        return images.flip(1) if self.colour == "BGR" else images


def resize(images: torch.Tensor, size: int) -> torch.Tensor:
    """Resize square images. A whole factor is a box filter, which ONNX can state exactly."""
    height, width = int(images.shape[-2]), int(images.shape[-1])
    if height != width:
        raise ValueError(f"a face crop must be square, not {width} x {height}")
    if height == size:
        return images
    if height % size == 0:
        return functional.avg_pool2d(images, height // size)
    return functional.interpolate(images, (size, size), mode="bilinear", antialias=True)


def square_crop(image: Image.Image, size: int) -> Image.Image:
    """`image` at `size` x `size`, filtered as by `resize`. If not square, it is centred on black, not stretched."""
    if image.width != image.height:
        image = ImageOps.pad(image, (max(image.size),) * 2)
    if image.width % size == 0:
        return image if image.width == size else image.reduce(image.width // size)
    return image.resize((size, size), Image.Resampling.BILINEAR)


class FaceModel(nn.Module):
    """N x 3 x S x S RGB pixels in 0..255 (uint8 or float) to raw N x `dimension` features."""

    trained_here = False  # by this package, so that its preprocessing is beyond doubt

    def __init__(self, network: nn.Module, preprocessing: Preprocessing, dimension: int) -> None:
        super().__init__()
        self.network = network
        self.preprocessing = preprocessing
        self.dimension = dimension

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network(self.preprocessing.apply(pixels)).flatten(1)
