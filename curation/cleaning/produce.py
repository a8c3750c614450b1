"""New sub-centers, and the copies of a photo, found among the images of each group."""

import numpy as np

from curation.cleaning.arrays import dots, grams
from curation.cleaning.search import Search


def find_copies(vectors: np.ndarray, group: np.ndarray, min_cosine: float) -> np.ndarray:
    """For each image, the first image of its group that is the same photo: itself, if there is no earlier one."""
    photo = np.arange(len(group))
    for rows, cosine in grams(vectors, group):
        first = np.take_along_axis(rows, (cosine >= min(min_cosine, 0.999)).argmax(2), 1)
        photo[rows[rows >= 0]] = first[rows >= 0]
    return follow(photo)


def follow(parent: np.ndarray) -> np.ndarray:
    """The end of each chain of parents."""
    while not np.array_equal(parent, further := parent[parent]):
        parent = further
    return parent


def find_cores(vectors: np.ndarray, group: np.ndarray, min_cosine: float) -> np.ndarray:
    """Tight clusters within each group, each named by one of its rows; -1 for an image in none.

    The image with the most neighbours leads, and takes the images that are close on average to those neighbours.
    This repeats on the rest. An average, unlike a chain of links, does not cross from one person to another.
    """
    core = np.full(len(group), -1)
    for rows, cosine in grams(vectors, group):
        close = (cosine >= min_cosine) & ~np.eye(rows.shape[1], dtype=bool)
        close = close.astype(np.float32)
        free = (rows >= 0).astype(np.float32)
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
    return core


def nearest_pairs(vectors: np.ndarray, rows: np.ndarray, search: Search) -> tuple[np.ndarray, np.ndarray]:
    """For each of two or more rows, the nearest other one of them, and their cosine."""
    hits = search.nearest(vectors, rows, vectors, rows, 2)
    other = np.where(hits[:, 0] == rows, hits[:, 1], hits[:, 0])
    return other, dots(vectors, rows, vectors, other)
