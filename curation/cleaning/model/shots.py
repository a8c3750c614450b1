"""The work within each label: copies of a picture and frames of a clip become one photo, and tight photos a core."""

import math
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from curation.arrays.clusters import tight_clusters
from curation.arrays.grouping import find
from curation.arrays.threads import side_by_side
from curation.arrays.vectors import Matrix, block_rows, group_sums, lengths, unit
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
    vectors: Matrix,
    label: np.ndarray,
    usable: np.ndarray,
    limits: Thresholds,
    device: torch.device,
    spread: Spread | None,
) -> Leaders:
    """Rows are sorted by label. The first rows of `vectors` are overwritten with the mean of each photo's images."""
    step = block_rows(vectors.shape[1], device) if device.type == "cuda" else JOB_IMAGES
    edges, group = [*np.unique(np.searchsorted(label, label[::step])), len(label)], np.where(usable, label, -1)
    jobs = ((vectors[start:end], group[start:end], limits, device) for start, end in pairwise(edges))
    results = spread(_collapse_some, jobs) if spread else side_by_side(_collapse_some, jobs, device)
    parts, filled, matrix = [], 0, torch.as_tensor(vectors)
    for start, (leaders, several, means) in zip(edges, results, strict=False):
        parts.append((leaders + start).astype(np.int32))
        matrix[start + several] = means.to(matrix.device)
        photos = matrix[start + np.flatnonzero(leaders[1] == np.arange(leaders.shape[1]))]
        matrix[filled : filled + len(photos)] = photos
        filled += len(photos)
    return Leaders(*np.concatenate(parts, axis=1))


def _collapse_some(
    vectors: Matrix, group: np.ndarray, limits: Thresholds, device: torch.device
) -> tuple[np.ndarray, np.ndarray, torch.Tensor]:
    """The three leaders of each row; the rows that lead a photo of several images; and those photos' means."""

    def sums_of_several(leader: np.ndarray) -> tuple[np.ndarray, np.ndarray, torch.Tensor]:
        several = np.flatnonzero((size := np.bincount(leader)) > 1)
        return several, size[several], group_sums(vectors, find(several, leader), len(several), device=device)

    leaders = tight_clusters(vectors, group, astuple(limits), device)
    picture, shot = leaders[0], leaders[1]
    # A few good photos of a person can be as alike as frames, so a short clip must be tighter than a long one.
    clips, size, sums = sums_of_several(shot)
    clear = size**2 - lengths(sums) ** 2 <= (1 - limits.shot_cosine) * (size - 1) * (size - 0.5)
    leaders[1] = np.where(np.isin(shot, clips[clear]), shot, picture)
    several, _, sums = sums_of_several(leaders[1])
    return leaders, several, unit(sums).half()
