"""The sub-centers nearest to each image in doubt. On a large set an image is searched for once, not every round."""

import numpy as np

from curation.arrays.grouping import find, lookup
from curation.arrays.search import Search

HITS = 4
NEW_HITS = 2  # among the sub-centers that were produced since an image's search
CHEAP_PAIRS = 2e7  # images x sub-centers up to which every round searches afresh


class Candidates:
    def __init__(self, vectors: np.ndarray, search: Search) -> None:
        self.vectors, self.search = vectors, search
        self.rows, self.hits = np.empty(0, int), np.empty((0, 0), np.int32)  # of the last round
        self.known = 0  # the sub-centers that there were then; later ones are numbered after them

    def of(self, rows: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Sub-centers, or -1, for each of some ascending rows."""
        everyone = np.arange(len(sums))
        before = find(self.rows if len(rows) * len(sums) > CHEAP_PAIRS else self.rows[:0], rows)
        seen = before >= 0
        fresh = self.search.nearest(self.vectors, rows[~seen], sums, everyone, HITS)
        new = self.search.nearest(self.vectors, rows[seen], sums, everyone[self.known :], NEW_HITS)
        kept = np.column_stack([self.hits[before[seen]], new])
        hits = np.full((len(rows), max(fresh.shape[1], kept.shape[1] * seen.any())), -1, np.int32)
        hits[~seen, : fresh.shape[1]] = fresh
        if seen.any():
            hits[seen, : kept.shape[1]] = kept
        self.rows, self.hits, self.known = rows, hits, len(sums)
        return hits

    def renumber(self, number: np.ndarray) -> None:
        """`number` is each sub-center's new one, or -1."""
        self.hits, self.known = lookup(number.astype(np.int32), self.hits), int((number >= 0).sum())
