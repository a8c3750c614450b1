"""The samples that the model is fitted on. Rows are sorted by label, and every draw is seeded."""

import numpy as np

from curation.arrays.grouping import ranks
from curation.cleaning.constants import COHORT, SAMPLE_PER_LABEL, SAMPLE_PHOTOS


def sample(label: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Some of the usable rows of some labels, by label. Labels with one such row are taken last."""
    rng = np.random.default_rng(0)
    sizes = np.bincount(label[usable], minlength=label[-1] + 1)
    most = max(SAMPLE_PER_LABEL, COHORT // max(1, int(np.count_nonzero(sizes))))
    shuffled = rng.permutation(len(sizes))
    shuffled = shuffled[np.argsort(sizes[shuffled] == 1, kind="stable")]
    chosen = np.zeros(len(sizes), bool)
    chosen[shuffled[np.cumsum(np.minimum(sizes[shuffled], most)) <= SAMPLE_PHOTOS]] = True
    rows = np.flatnonzero(chosen[label] & usable)
    rows = rows[np.lexsort((rng.random(len(rows)), label[rows]))]
    return rows[ranks(label[rows]) < most]


def sample_pairs(label: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distinct pairs of usable rows, each 2 x P: under one label, and under two."""
    rng, rows = np.random.default_rng(0), sample(label, usable)
    label, count = label[rows], len(rows)
    a = rng.integers(count, size=SAMPLE_PHOTOS)
    mate = a - ranks(label)[a] + rng.integers(np.bincount(label)[label[a]])
    other = rng.integers(count, size=SAMPLE_PHOTOS)
    within, across = (
        rows[np.stack(np.divmod(np.unique((np.minimum(a, b) * count + np.maximum(a, b))[wanted]), count))]
        for b, wanted in ((mate, mate != a), (other, label[other] != label[a]))
    )
    return within, across
