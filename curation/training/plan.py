"""From the labels and the settings to a run with nothing left open. The number of workers plays no part."""

import math
from dataclasses import dataclass

import numpy as np

from curation.errors import CurationError
from curation.training.settings import TrainSettings

LARGE_SET_IMAGES = 500_000  # from here on, the papers' batch size and epochs
SMALL_SET_VIEWS = 100_000  # images that a small set is trained on, counting repeats


@dataclass(frozen=True)
class Plan:
    settings: TrainSettings
    batch_size: int
    steps: int
    peak_rate: float

    def learning_rate(self, step: int) -> float:
        """For a step counted from 0: a linear warm-up, then cosine decay or divisions by 10."""
        warmup = round(self.settings.warmup_share * self.steps)
        if step < warmup:
            return self.peak_rate * (step + 1) / warmup
        if self.settings.decay_shares:
            return self.peak_rate / 10 ** sum(step >= round(share * self.steps) for share in self.settings.decay_shares)
        return self.peak_rate * (1 + math.cos(math.pi * (step - warmup) / (self.steps - warmup))) / 2

    @property
    def checkpoint_steps(self) -> int:
        return self.settings.checkpoint_steps or min(2000, max(200, self.steps // 10))

    @property
    def log_steps(self) -> int:
        """Steps to a point of the curves."""
        return max(1, self.steps // 200)


def trainable(labels: np.ndarray, min_images: int) -> tuple[np.ndarray, np.ndarray]:
    """Labels renumbered from 0, with -1 for those under the minimum; and the label that each number stands for."""
    names, counts = np.unique(labels[labels >= 0], return_counts=True)
    kept = names[counts >= min_images]
    if len(kept) < 2:
        raise CurationError(
            f"Too little to train on: it takes 2 labels with {min_images} or more images each (min_images), and there "
            f"are {len(kept)}, among {len(names):,} labels with {counts.sum():,} images."
        )
    return np.where(np.isin(labels, kept), np.searchsorted(kept, labels), -1), kept


def choose_backbone(settings: TrainSettings, images: int, gpu: bool) -> str:
    if settings.backbone != "auto":
        return settings.backbone
    if not gpu or images < 20_000:
        return "small"
    return "ir18" if images < LARGE_SET_IMAGES else "ir50"


def make_plan(settings: TrainSettings, images: int) -> Plan:
    by_size = 512 if images >= LARGE_SET_IMAGES else 256 if images >= 100_000 else 128 if images >= 8_000 else 64
    batch_size = settings.batch_size or min(by_size, images)
    epochs = settings.epochs or (26 if images >= LARGE_SET_IMAGES else min(60, max(20, SMALL_SET_VIEWS // images)))
    steps = settings.steps or epochs * math.ceil(images / batch_size)
    return Plan(settings, batch_size, steps, settings.learning_rate or (0.01 if settings.start_from else 0.1))
