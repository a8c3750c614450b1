"""Encoded face crops to features, in batches."""

import copy
import logging
import warnings
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import blake2b
from itertools import chain, islice

import numpy as np
import torch
from PIL import Image

from curation.data.images import decode
from curation.errors import CurationError
from curation.models import hardware
from curation.models.backends import Backend
from curation.models.backends.openvino import OpenVino
from curation.models.backends.openvino_graphs import Ranges
from curation.models.backends.pytorch import PyTorch
from curation.models.face import FaceModel, Preprocessing, square_crop
from curation.models.settings import ExtractSettings

DECODED_AT_ONCE = 64  # between two passes of the network the decoder would find none of its code in the cache
RECENT_VALUES = 1 << 24  # of features, kept to answer for copies of a file: 64 MiB


class NotFinite(CurationError):
    """Features overflowed, or the weights are damaged."""


def _backend(model: FaceModel, settings: ExtractSettings, device: torch.device, ranges: Ranges | None) -> Backend:
    if device.type == "cpu" and not settings.compile:
        try:
            return OpenVino(model, settings, ranges)
        except Exception as error:  # it is not installed, or refuses the graph; or the exporter fails, in any way
            logging.getLogger(__name__).info("OpenVINO does not run this model, so PyTorch does: %s", error)
    return PyTorch(model, settings, device)


class Embedder:
    """Call it with crops to get float32 N x D features: raw, and the mean of image and mirror unless that is off.

    `precision` names what runs. An image's features do not depend on its batch mates. `model` is left as it was.
    `ranges`, from `int8.calibrate`, put a CPU's convolutions in int8.
    """

    def __init__(
        self, model: FaceModel, settings: ExtractSettings, device: str = "auto", ranges: Ranges | None = None
    ) -> None:
        self.model, self.settings = model, settings
        self.preprocessing = model.preprocessing
        self.dimension = model.dimension
        self.mirror = bool(settings.mirror)
        self.backend = _backend(model, settings, hardware.choose_device(device), ranges)
        self.device, self.precision = self.backend.device, self.backend.precision
        self._recent: dict[object, np.ndarray] = {}

    @property
    def batch_images(self) -> int:
        return self.backend.batch // (1 + self.mirror)

    def without_mirror(self, preprocessing: Preprocessing | None = None) -> "Embedder":
        """One that shares this one's back end, and feeds it as `preprocessing` says if that is given."""
        other = copy.copy(self)
        other.mirror, other.preprocessing, other._recent = False, preprocessing or self.preprocessing, {}
        return other

    def __call__(self, crops: Sequence[bytes | Image.Image]) -> np.ndarray:
        """A file that this call or a recent one has had already takes no pass through the network."""
        names = [blake2b(crop, digest_size=16).digest() if isinstance(crop, bytes) else object() for crop in crops]
        new = {name: crop for name, crop in zip(names, crops, strict=True) if name not in self._recent}
        known = ChainMap(dict(zip(new, self._embed(new.values()), strict=True)), self._recent)
        features = np.array([known[name] for name in names], np.float32).reshape(len(names), self.dimension)
        if len(self._recent) * self.dimension > RECENT_VALUES:
            self._recent.clear()
        self._recent |= {name: known[name] for name in new if isinstance(name, bytes)}
        return features

    def _embed(self, crops: Iterable[bytes | Image.Image]) -> np.ndarray:
        if self.device.type != "cuda":
            return self.embed_pixels(map(self.pixels, crops))
        # Threads that each change the warning filters, as `decode` does, can leave them changed.
        with warnings.catch_warnings(), ThreadPoolExecutor(torch.get_num_threads()) as decoders:
            return self.embed_pixels(decoders.map(self.pixels, crops))

    def pixels(self, crop: bytes | Image.Image) -> np.ndarray:
        """uint8 RGB, size x size x 3."""
        return np.asarray(square_crop(crop if isinstance(crop, Image.Image) else decode(crop), self.preprocessing.size))

    def embed_pixels(self, crops: Iterable[np.ndarray]) -> np.ndarray:
        """The same for what `pixels` gives."""
        counts: list[int] = []
        batches = self._batches(iter(crops), counts)
        if (first := next(batches, None)) is None:
            return np.empty((0, self.dimension), np.float32)
        padded = self.backend(chain([first], batches), self.preprocessing, self.mirror)
        features = padded[: sum(counts)]
        if not np.isfinite(features).all():
            remedy = "Its weights may be damaged" if self.precision == "float32" else "Set extract.precision=float32"
            raise NotFinite(f"The model gave features that are not finite, in {self.precision}. {remedy}.")
        return features

    def _batches(self, crops: Iterator[np.ndarray], counts: list[int]) -> Iterator[np.ndarray]:
        """The last one is padded. `counts` is told the numbers of images that come."""
        while run := list(islice(crops, max(1, DECODED_AT_ONCE // self.batch_images) * self.batch_images)):
            counts.append(len(run))
            run += run[-1:] * (-len(run) % self.batch_images)
            yield from np.stack(run).reshape(-1, self.batch_images, *run[0].shape)
