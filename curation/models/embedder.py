"""Encoded face crops to features, in batches."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import torch
from PIL import Image

from curation.data.images import decode
from curation.errors import CurationError
from curation.models import hardware, inference
from curation.models.face import FaceModel, square_crop
from curation.models.onnx_runtime import RuntimeNetwork
from curation.models.settings import ExtractSettings

RUNTIME_BATCH = 16


class Embedder:
    """Call it with crops to get float32 N x D features: raw, and the mean of image and mirror unless that is off.

    `precision` names what runs. Every batch has the same length, the last one padded, so that the same kernels run
    and an image's features do not depend on its batch mates. `model` is left as it was.
    """

    def __init__(self, model: FaceModel, settings: ExtractSettings, device: str = "auto") -> None:
        self.preprocessing = model.preprocessing
        self.dimension = model.dimension
        self.mirror = settings.mirror
        self.device = hardware.choose_device(device)
        self.dtype = hardware.choose_precision(self.device, settings.precision)
        if isinstance(model.network, RuntimeNetwork):
            self.device, self.dtype = torch.device("cpu"), torch.float32
            self.network: torch.nn.Module = model.network
            batch = RUNTIME_BATCH
        else:
            size = self.preprocessing.size
            self.network, batch = inference.prepare(model.network, size, self.device, self.dtype, settings.compile)
        self.batch_images = batch // 2 if self.mirror else batch
        self.precision = hardware.precision_name(self.dtype)
        hardware.keep_freed_memory()

    def __call__(self, crops: Sequence[bytes | Image.Image]) -> np.ndarray:
        if self.device.type != "cuda":
            return self.embed_pixels(map(self._pixels, crops))
        # Threads that each change the warning filters, as `decode` does, can leave them changed.
        with warnings.catch_warnings(), ThreadPoolExecutor(torch.get_num_threads()) as decoders:
            return self.embed_pixels(decoders.map(self._pixels, crops))

    @torch.inference_mode()
    def embed_pixels(self, crops: Iterable[np.ndarray]) -> np.ndarray:
        """The same for decoded crops: uint8 RGB, each size x size x 3."""
        rows = [self._features(pixels)[:count] for pixels, count in self._batches(iter(crops))]
        features = torch.cat(rows).cpu().numpy() if rows else np.empty((0, self.dimension), np.float32)
        if not np.isfinite(features).all():
            remedy = "Its weights may be damaged" if self.dtype == torch.float32 else "Set extract.precision=float32"
            raise CurationError(f"The model gave features that are not finite, in {self.precision}. {remedy}.")
        return features

    def _pixels(self, crop: bytes | Image.Image) -> np.ndarray:
        return np.asarray(square_crop(crop if isinstance(crop, Image.Image) else decode(crop), self.preprocessing.size))

    def _batches(self, crops: Iterator[np.ndarray]) -> Iterator[tuple[torch.Tensor, int]]:
        """Padded batches on the device. On CUDA, each is gathered and copied while the one before it is computed."""
        size = self.preprocessing.size
        copies = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        while batch := list(islice(crops, self.batch_images)):
            pixels = torch.zeros(self.batch_images, size, size, 3, dtype=torch.uint8, pin_memory=copies is not None)
            np.stack(batch, out=pixels.numpy()[: len(batch)])
            if copies is not None:
                compute = torch.cuda.current_stream(self.device)
                with torch.cuda.stream(copies):
                    pixels = pixels.to(self.device, non_blocking=True)
                compute.wait_stream(copies)
                pixels.record_stream(compute)
            yield pixels, len(batch)

    def _features(self, pixels: torch.Tensor) -> torch.Tensor:
        if self.mirror:
            pixels = torch.cat([pixels, pixels.flip(2)])
        images = self.preprocessing.apply(pixels.permute(0, 3, 1, 2)).to(self.dtype, memory_format=torch.channels_last)
        return self.network(images).float().reshape(-1, self.batch_images, self.dimension).mean(0)
