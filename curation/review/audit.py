"""The error that is left, from answers on photos drawn at random, kept and dropped alike."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from curation import schema, storage
from curation.review.catalog import Catalog

MAX_PHOTOS = 5000
Z = 1.96  # for a 95% interval


@dataclass(frozen=True)
class Estimate:
    wrong: int
    judged: int
    unsure: int

    @property
    def share(self) -> float:
        return self.wrong / max(self.judged, 1)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's score interval."""
        count = max(self.judged, 1e-9)
        middle = (self.wrong + Z**2 / 2) / (count + Z**2)
        half = Z * math.sqrt(self.wrong * (count - self.wrong) / count + Z**2 / 4) / (count + Z**2)
        return max(middle - half, 0), min(middle + half, 1)


class Audit:
    """Photos are asked about in one random order, so that nobody picks them. An answer changes no label.

    It counts for as long as its photo is with the person that it was given on. Otherwise it is asked for again.
    """

    def __init__(self, catalog: Catalog, file: Path, seed: int = 0) -> None:
        self.catalog, self.file, self.seed = catalog, file, seed

    @cached_property
    def _order(self) -> list[tuple[int, str]]:
        """Rows, each with a digest of the photo and its person."""
        count = len(self.catalog.shown)
        rows = np.random.default_rng(self.seed).choice(count, min(count, MAX_PHOTOS), replace=False)
        photos = self.catalog.photos(rows[self.catalog.shown[rows]])
        return [
            (photo.row, storage.digest(photo.source, photo.key, photo.original_label, photo.identity))
            for photo in photos
        ]

    def _answers(self) -> dict[str, bool | None]:
        return schema.read_json(self.file).get("right", {}) if self.file.exists() else {}

    def next(self) -> int | None:
        answers = self._answers()
        return next((row for row, name in self._order if name not in answers), None)

    def answer(self, row: int, right: bool | None) -> None:
        """None is for a photo that cannot be judged."""
        schema.write_json(self.file, {"right": self._answers() | {dict(self._order)[row]: right}})

    def undo(self) -> None:
        schema.write_json(self.file, {"right": dict(list(self._answers().items())[:-1])})

    def estimate(self) -> Estimate:
        """Only up to the first photo with no answer: those that have moved were the likelier to be wrong."""
        answers, given = self._answers(), []
        for _, name in self._order:
            if name not in answers:
                break
            given.append(answers[name])
        return Estimate(given.count(False), len(given) - given.count(None), given.count(None))
