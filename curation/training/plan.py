"""From the labels and the settings to a run with nothing left open. The number of workers plays no part."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from curation.errors import CurationError
from curation.heads.settings import PAPER_SCALE
from curation.training.settings import TeacherSettings, TrainSettings

LARGE_SET_IMAGES = 500_000  # from here on, the papers' batch size and epochs
# For a small set: the fewest epochs, the images to train on, counting repeats, and the most epochs.
SHORT_RUN = {"sgd": (16, 80_000, 60), "muon": (10, 50_000, 40)}
FIRST_ROUND_SHARE, LAST_ROUND_SHARE = 0.2, 0.85  # of the steps. Earlier, the cleaner has too little to go on


@dataclass(frozen=True)
class Plan:
    settings: TrainSettings  # with the defaults filled in
    batch_size: int
    steps: int
    peak_rate: float

    @property
    def pairs_from(self) -> int:
        """The step from which URL's confidence learns alone."""
        return self.steps - int(self.settings.url.pair_share * self.steps) * (self.settings.head == "url")

    def learning_rate(self, step: int) -> float:
        """For a step counted from 0: a linear warm-up, then cosine decay or divisions by 10. URL's pairs start anew."""
        steps = self.pairs_from
        if step >= steps:
            step, steps = step - steps, self.steps - steps
        warmup = round(self.settings.warmup_share * steps)
        if step < warmup:
            return self.peak_rate * (step + 1) / warmup
        if self.settings.decay_shares:
            return self.peak_rate / 10 ** sum(step >= round(share * steps) for share in self.settings.decay_shares)
        return self.peak_rate * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2

    def margin_strength(self, step: int) -> float:
        return min(1, (step + 1) / max(1, (self.settings.margin_warmup_share or 0) * self.steps))

    def evolves_after(self, first_step: int, last_step: int) -> bool:
        """Whether the cleaner changes the evolving head after the epoch between these steps."""
        marks = np.linspace(LAST_ROUND_SHARE, FIRST_ROUND_SHARE, self.settings.rounds) * self.steps
        return last_step < self.steps and bool(((first_step < marks) & (marks <= last_step)).any())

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


def with_backbone(settings: TrainSettings, images: int, gpu: bool) -> TrainSettings:
    if settings.backbone != "auto" or settings.start_from:
        return settings
    if not gpu or images < 20_000:
        return replace(settings, backbone="small")
    return replace(settings, backbone="ir18" if images < LARGE_SET_IMAGES else "ir50")


def make_plan(settings: TrainSettings, labels: np.ndarray) -> Plan:
    """`labels` are what `trainable` gave."""
    return plan_for(settings, int((labels >= 0).sum()), int(labels.max()) + 1)


def plan_for(settings: TrainSettings, images: int, classes: int) -> Plan:
    large = images >= LARGE_SET_IMAGES
    by_size = 512 if large else 256 if images >= 100_000 else 128 if images >= 8_000 else 64
    batch_size = settings.batch_size or min(by_size, images)
    suited = "muon" if settings.backbone == "small" and settings.head != "url" and not large else "sgd"
    fewest, views, most = SHORT_RUN[suited if settings.optimizer == "auto" else settings.optimizer]
    # A teacher is judged by the labels that it gives. They gain from a longer run, and from a low scale, under which a
    # wrong label pulls less.
    teaches = isinstance(settings, TeacherSettings) and settings.head == "evolving"
    fewest, small_scale = fewest + 2 * teaches, max(12, round((2 if teaches else 4) * math.log(classes)))
    epochs = settings.epochs or (26 if large else min(most, max(fewest, views // images)))
    defaults: dict[str, Any] = {
        "batch_size": batch_size,
        "steps": epochs * math.ceil(images / batch_size),
        "optimizer": suited,
        "learning_rate": 0.01 if settings.start_from else 0.1,
        # In a short run, the full margin at the papers' scale leaves the target cosine near 0.
        "scale": None if settings.head == "url" else PAPER_SCALE if large else small_scale,
        "margin_warmup_share": 0.0 if large else 0.2,
        "augment": {"url": "url", "evolving": "mild"}.get(settings.head, "adaface"),
    }
    chosen = {name: value for name, value in defaults.items() if getattr(settings, name) in (None, "auto")}
    final = defaults | {name: getattr(settings, name) for name in defaults.keys() - chosen.keys()}
    return Plan(replace(settings, **chosen), final["batch_size"], final["steps"], final["learning_rate"])
