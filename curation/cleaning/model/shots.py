"""The work within each label: copies of a picture and frames of a clip become one photo, and tight photos a core."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from curation.arrays.clusters import tight_clusters
from curation.arrays.vectors import group_sums, lengths, unit
from curation.cleaning.constants import CLEAR_SIGMAS, CLOSER, CORE_SIGMAS, SAMPLE_PHOTOS, SHOT_COSINE
from curation.cleaning.model.scores import score

Spread = Callable[[Callable[..., Any], Iterable[tuple]], Iterable[Any]]  # like itertools.starmap
JOB_IMAGES = SAMPLE_PHOTOS  # in one job, roughly: a label is never cut


@dataclass(frozen=True)
class Thresholds:
    duplicate_cosine: float  # above it, two images are one picture
    shot_cosine: float  # above it, many images are frames of one clip
    core_cosine: float  # above it, photos start a sub-center

    @classmethod
    def fit(cls, within: np.ndarray, impostor_spread: float) -> "Thresholds":
        """From the cosines of pairs under one label. Of the clear matches, the lowest are not frames of one clip."""
        matches = within[score(within) > CLEAR_SIGMAS * impostor_spread]
        usual = float(np.median(matches[matches <= np.median(matches)])) if len(matches) else 0
        usual = min(usual, 1 - float(np.finfo(np.float16).resolution) / CLOSER**2)
        shot = max(SHOT_COSINE, 1 - CLOSER * (1 - usual))
        return cls(1 - CLOSER * (1 - shot), shot, min(shot, math.tanh(CORE_SIGMAS * impostor_spread)))


@dataclass(frozen=True)
class Leaders:
    """For each image, the row that leads each of three nested clusters."""

    picture: np.ndarray
    photo: np.ndarray
    core: np.ndarray


def collapse(
    vectors: np.ndarray, label: np.ndarray, usable: np.ndarray, limits: Thresholds, device: torch.device, spread: Spread
) -> Leaders:
    """Rows are sorted by label. The first rows of `vectors` are overwritten with the mean of each photo's images."""
    edges, group = [*np.unique(np.searchsorted(label, label[::JOB_IMAGES])), len(label)], np.where(usable, label, -1)
    jobs = ((vectors[start:end], group[start:end], limits, device) for start, end in pairwise(edges))
    parts, filled = [], 0
    for start, (leaders, photos) in zip(edges, spread(_collapse_some, jobs), strict=False):
        parts.append((leaders + start).astype(np.int32))
        vectors[filled : filled + len(photos)] = photos
        filled += len(photos)
    return Leaders(*np.concatenate(parts, axis=1))


def _collapse_some(
    vectors: np.ndarray, group: np.ndarray, limits: Thresholds, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    device = device if torch.cuda.is_available() else torch.device("cpu")  # a Ray task is given no GPU
    picture, shot, core = tight_clusters(
        vectors, group, (limits.duplicate_cosine, limits.shot_cosine, limits.core_cosine), device
    )
    # A few good photos of a person can be as alike as frames, so a short clip must be tighter than a long one.
    size = np.bincount(shot, minlength=len(shot))
    squares = lengths(group_sums(vectors, shot, len(shot), device=device)) ** 2
    clear = size**2 - squares <= (1 - limits.shot_cosine) * (size - 1) * (size - 0.5)
    photo = np.where(clear[shot], shot, picture)
    leaders, number = np.unique(photo, return_inverse=True)
    means = unit(group_sums(vectors, number, len(leaders), device=device))
    return np.stack([picture, photo, core]), means.half().cpu().numpy()
