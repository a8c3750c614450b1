"""What runs a network for inference: OpenVINO on a CPU, and PyTorch on a GPU or for what OpenVINO cannot take."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
import torch

from curation.models.face import Preprocessing


class Backend(Protocol):
    """Every batch has the same length, so that the same kernels run whatever an image's batch mates."""

    device: torch.device
    precision: str  # what runs, which may not be what was asked for
    batch: int  # passes through the network at a time; an image and its mirror are two

    def __call__(self, batches: Iterable[np.ndarray], preprocessing: Preprocessing, mirror: bool) -> np.ndarray:
        """One or more batches of uint8 RGB, each N x S x S x 3, to a row of float32 features for each image."""
        ...
