"""Encoded face crops to features, in batches."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

import numpy as np
import torch
from PIL import Image

from curation.data.images import decode
from curation.errors import CurationError
from curation.models import hardware
from curation.models.backends import Backend
from curation.models.backends.openvino import OpenVino
from curation.models.backends.pytorch import PyTorch
from curation.models.face import FaceModel, Preprocessing, square_crop
from curation.models.settings import ExtractSettings


def _backend(model: FaceModel, settings: ExtractSettings, device: torch.device) -> Backend:
    if device.type == "cpu" and not settings.compile:
        try:
            return OpenVino(model, settings)
        except (ImportError, RuntimeError) as error:  # the exporter's errors are of the second kind too
            logging.getLogger(__name__).info("OpenVINO does not run this model, so PyTorch does: %s", error)
    return PyTorch(model, settings, device)


class Embedder:
    """Call it with crops to get float32 N x D features: raw, and the mean of image and mirror unless that is off.

    `precision` names what runs. An image's features do not depend on its batch mates. `model` is left as it was.
    """

    def __init__(self, model: FaceModel, settings: ExtractSettings, device: str = "auto") -> None:
        self.preprocessing = model.preprocessing
        self.dimension = model.dimension
        self.mirror = bool(settings.mirror)
        self.backend = _backend(model, settings, hardware.choose_device(device))
        self.device, self.precision = self.backend.device, self.backend.precision
        self.batch_images = self.backend.batch // (1 + self.mirror)

    def __call__(self, crops: Sequence[bytes | Image.Image]) -> np.ndarray:
        if self.device.type != "cuda":
            return self.embed_pixels(map(self.pixels, crops))
        # Threads that each change the warning filters, as `decode` does, can leave them changed.
        with warnings.catch_warnings(), ThreadPoolExecutor(torch.get_num_threads()) as decoders:
            return self.embed_pixels(decoders.map(self.pixels, crops))

    def pixels(self, crop: bytes | Image.Image) -> np.ndarray:
        """uint8 RGB, size x size x 3."""
        return np.asarray(square_crop(crop if isinstance(crop, Image.Image) else decode(crop), self.preprocessing.size))

    def embed_pixels(self, crops: Iterable[np.ndarray], preprocessing: Preprocessing | None = None) -> np.ndarray:
        """The same for what `pixels` gives, and under another preprocessing if one is given."""
        counts: list[int] = []
        batches = self._batches(iter(crops), counts)
        if (first := next(batches, None)) is None:
            return np.empty((0, self.dimension), np.float32)
        padded = self.backend(chain([first], batches), preprocessing or self.preprocessing, self.mirror)
        features = padded[: sum(counts)]
        if preprocessing is None and not np.isfinite(features).all():
            remedy = "Its weights may be damaged" if self.precision == "float32" else "Set extract.precision=float32"
            raise CurationError(f"The model gave features that are not finite, in {self.precision}. {remedy}.")
        return features

    def _batches(self, crops: Iterator[np.ndarray], counts: list[int]) -> Iterator[np.ndarray]:
        """The last one is padded. `counts` is told how many images each has."""
        while batch := list(islice(crops, self.batch_images)):
            counts.append(len(batch))
            yield np.stack(batch + batch[-1:] * (self.batch_images - len(batch)))
