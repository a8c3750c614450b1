"""New sub-centers, and the copies of a photo, found among the images of each group."""

import numpy as np

from curation.cleaning.arrays import dots, grams
from curation.cleaning.search import Search


def find_copies(vectors: np.ndarray, group: np.ndarray, min_cosine: float) -> np.ndarray:
    """For each image, the first image of its group that is the same photo: itself, if there is no earlier one."""
    images = np.arange(len(group))
    a, b = [images[:0]], [images[:0]]
    for rows, cosine in grams(vectors, group):
        same = cosine >= min_cosine
        batch, image = np.nonzero(same.sum(2) > 1)
        # Its first and its last copy are enough to tie an image to the rest, even if some are close only to it.
        for copy in (same[batch, image].argmax(1), -1 - same[batch, image, ::-1].argmax(1)):
            a.append(rows[batch, image])
            b.append(rows[batch, copy])
    return link(images, np.concatenate(a), np.concatenate(b))


def link(first: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Given the first image of each image's set, the same once the sets of a[i] and b[i] are united."""
    first = first.copy()
    while (apart := first[a] != first[b]).any():
        a, b = first[a[apart]], first[b[apart]]
        np.minimum.at(first, np.maximum(a, b), np.minimum(a, b))
        while not np.array_equal(first, further := first[first]):
            first = further
    return first


def find_cores(vectors: np.ndarray, group: np.ndarray, min_cosine: float) -> np.ndarray:
    """Tight clusters within each group, each named by one of its rows; -1 for an image in none.

    The image with the most neighbours leads, and takes the images that are close on average to those neighbours.
    This repeats on the rest. An average, unlike a chain of links, does not cross from one person to another.
    """
    core = np.full(len(group), -1)
    for rows, cosine in grams(vectors, group):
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
    return core


def nearest_pairs(vectors: np.ndarray, rows: np.ndarray, search: Search) -> tuple[np.ndarray, np.ndarray]:
    """For each of two or more rows, the nearest other one of them, and their cosine."""
    hits = search.nearest(vectors, rows, vectors, rows, 4)
    cosine = dots(vectors, np.repeat(rows, hits.shape[1]), vectors, hits.ravel()).reshape(hits.shape)
    cosine[(hits == rows[:, None]) | (hits < 0)] = -1
    best = np.arange(len(rows)), cosine.argmax(1)
    return hits[best], cosine[best]
