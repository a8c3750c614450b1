"""New sub-centers, and the copies of a photo, found among the images of each group."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from curation.arrays.grouping import dots, grams
from curation.arrays.search import FEW_PROBES, Search
from curation.cleaning.model.calibration import Calibration

JOB_IMAGES = 32_768  # in one job of `within_labels`, roughly: a label is never cut

Spread = Callable[[Callable[..., Any], Iterable[tuple]], Iterable[Any]]  # like itertools.starmap


def within_labels(
    vectors: np.ndarray, label: np.ndarray, fit: Calibration, spread: Spread
) -> tuple[np.ndarray, np.ndarray]:
    """For images sorted by label: the first copy of each in its label, and for first copies their core, or -1."""
    edges = [*np.unique(np.searchsorted(label, label[::JOB_IMAGES])), len(label)]
    jobs = ((vectors[start:end], label[start:end] - label[start], start, fit) for start, end in pairwise(edges))
    first, core = map(np.concatenate, zip(*spread(_within_some_labels, jobs), strict=True))
    return first, core


def _within_some_labels(
    vectors: np.ndarray, label: np.ndarray, start: int, fit: Calibration
) -> tuple[np.ndarray, np.ndarray]:
    first, core = np.arange(len(label)), np.full(len(label), -1)
    for rows, cosine in grams(vectors, label):
        first = link(first, *_copies(rows, cosine, fit.duplicate_cosine))
        _mark_cores(core, np.where(first[rows] == rows, rows, -1), cosine, fit.core_cosine)
    return first + start, np.where(core >= 0, core + start, -1)


def find_copies(vectors: np.ndarray, group: np.ndarray, min_cosine: float) -> np.ndarray:
    """For each image, the first image of its group that is the same photo: itself, if there is no earlier one."""
    pairs = [_copies(rows, cosine, min_cosine) for rows, cosine in grams(vectors, group)]
    return link(np.arange(len(group)), *np.concatenate([np.empty((2, 0), int), *pairs], axis=1))


def _copies(rows: np.ndarray, cosine: np.ndarray, min_cosine: float) -> np.ndarray:
    """2 x P: pairs that are one photo, in a batch of `grams`."""
    same = cosine >= min_cosine
    batch, image = np.nonzero(np.count_nonzero(same, 2) > 1)
    # Its first and its last copy are enough to tie an image to the rest, even if some are close only to it.
    ends = same[batch, image].argmax(1), -1 - same[batch, image, ::-1].argmax(1)
    return np.concatenate([[rows[batch, image], rows[batch, end]] for end in ends], axis=1)


def link(first: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Given the first image of each image's set, the same once the sets of a[i] and b[i] are united."""
    first = first.copy()
    while (apart := first[a] != first[b]).any():
        a, b = first[a[apart]], first[b[apart]]
        np.minimum.at(first, np.maximum(a, b), np.minimum(a, b))
        while not np.array_equal(first, further := first[first]):
            first = further
    return first


def _mark_cores(core: np.ndarray, rows: np.ndarray, cosine: np.ndarray, min_cosine: float) -> None:
    """Find tight clusters in a batch of `grams`, and write for each of their rows the row that leads it.

    The image with the most neighbours leads, and takes the images that are close on average to those neighbours.
    This repeats on the rest. An average, unlike a chain of links, does not cross from one person to another.
    """
    close: np.ndarray = ((cosine >= min_cosine) & ~np.eye(rows.shape[1], dtype=bool)).astype(np.float32)
    free: np.ndarray = (rows >= 0).astype(np.float32)
    while True:
        neighbours = (close @ free[..., None])[..., 0] * free
        active = neighbours.any(1)
        if not active.any():
            break
        if not active.all():
            rows, cosine, close, free, neighbours = (x[active] for x in (rows, cosine, close, free, neighbours))
        batch, leader = np.arange(len(rows)), neighbours.argmax(1)
        circle = close[batch, leader] * free
        circle[batch, leader] = 1
        total = (cosine @ circle[..., None])[..., 0] - circle
        members = (total >= min_cosine * (circle.sum(1, keepdims=True) - circle)) & (free > 0)
        members[batch, leader] = True
        core[rows[members]] = np.broadcast_to(rows[batch, leader, None], rows.shape)[members]
        free[members] = 0


def nearest_pairs(vectors: np.ndarray, rows: np.ndarray, search: Search) -> tuple[np.ndarray, np.ndarray]:
    """For each of two or more rows, the nearest other one of them, and their cosine."""
    hits = search.nearest(vectors, rows, vectors, rows, 4, FEW_PROBES)
    cosine = dots(vectors, np.repeat(rows, hits.shape[1]), vectors, hits.ravel()).reshape(hits.shape)
    cosine[(hits == rows[:, None]) | (hits < 0)] = -1
    best = np.arange(len(rows)), cosine.argmax(1)
    return hits[best], cosine[best]
