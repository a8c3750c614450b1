"""The sub-centers nearest to each photo in doubt, and to each other.

On a large set a photo is searched for once, and after that only among the sub-centers that are new. A sub-center is
searched for when it is new, and again when it has doubled or halved.
"""

import numpy as np

from curation.arrays.grouping import find, lookup
from curation.arrays.search import APPROXIMATE_PAIRS, FEW_PROBES, Search
from curation.arrays.vectors import Matrix
from curation.cleaning.constants import CANDIDATES


class Candidates:
    def __init__(self, vectors: Matrix, search: Search) -> None:
        self.vectors, self.search = vectors, search
        self.rows, self.hits = np.empty(0, int), np.empty((0, 0), np.int32)  # of the last round
        self.known = 0  # the sub-centers that there were then; later ones are numbered after them

    def update(self, rows: np.ndarray, sums: Matrix) -> np.ndarray:
        """Find sub-centers for some ascending rows. Returns the rows that were searched for afresh."""
        everyone = np.arange(len(sums))
        before = find(self.rows if len(rows) * len(sums) > APPROXIMATE_PAIRS else self.rows[:0], rows)
        seen = before >= 0
        fresh = self.search.nearest(self.vectors, rows[~seen], sums, everyone, CANDIDATES)
        new = self.search.nearest(self.vectors, rows[seen], sums, everyone[self.known :], CANDIDATES // 2)
        kept = np.column_stack([self.hits[before[seen]], new])
        hits = np.full((len(rows), max(fresh.shape[1], kept.shape[1] * seen.any())), -1, np.int32)
        hits[~seen, : fresh.shape[1]] = fresh
        if seen.any():
            hits[seen, : kept.shape[1]] = kept
        self.rows, self.hits, self.known = rows, hits, len(sums)
        return rows[~seen]

    def of(self, rows: np.ndarray) -> np.ndarray:
        """N x K sub-centers, or -1, for any rows."""
        position = find(self.rows, rows)
        hits = np.full((len(rows), self.hits.shape[1]), -1, np.int32)
        hits[position >= 0] = self.hits[position[position >= 0]]
        return hits

    def renumber(self, number: np.ndarray) -> None:
        """`number` is each sub-center's new one, or -1."""
        self.hits, self.known = lookup(number.astype(np.int32), self.hits), int((number[: self.known] >= 0).sum())


class Neighbours:
    def __init__(self, search: Search) -> None:
        self.search = search
        self.hits = np.empty((0, 2 * CANDIDATES), np.int32)  # of the last round's sub-centers; later ones follow them
        self.sizes = np.empty(0)  # that each had when it was searched for

    def of(self, sums: Matrix, size: np.ndarray) -> np.ndarray:
        """S x K: the sub-centers nearest to each, itself included, or -1."""
        nodes, known = np.arange(len(sums)), len(self.hits) if len(sums) ** 2 > APPROXIMATE_PAIRS else 0
        hits, sizes = np.full((len(sums), 2 * CANDIDATES), -1, np.int32), np.zeros(len(sums))
        hits[:known], sizes[:known] = self.hits[:known], self.sizes[:known]
        stale = np.flatnonzero((size >= 2 * sizes) | (2 * size <= sizes))
        found = self.search.nearest(sums, stale, sums, nodes, 2 * CANDIDATES, FEW_PROBES)
        hits[stale, : found.shape[1]], sizes[stale] = found, size[stale]
        self.hits, self.sizes = hits, sizes
        return hits

    def renumber(self, number: np.ndarray) -> None:
        """`number` is each sub-center's new one, or -1."""
        alive = np.flatnonzero(number[: len(self.hits)] >= 0)
        self.hits, self.sizes = lookup(number.astype(np.int32), self.hits[alive]), self.sizes[alive]
