"""Which people of a training set are in a benchmark, in whatever photo."""

import numpy as np

from curation.arrays.search import Search
from curation.arrays.vectors import dots, lengths

MIN_MARGIN = 1 / 3
CROWD, CROWD_SHARE = 10, 0.05  # a face's look-alikes: the nearest 5% of the other side, and at most 10


def best_matches(
    people: np.ndarray, benchmark: np.ndarray, search: Search
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of the P x D sums of embeddings: its best row of the B x D `benchmark`, their cosine and their margin.

    No fixed cosine suits every teacher, nor every face: a common type of face has close look-alikes everywhere. So the
    margin is how far the cosine rises from the level of both sides' look-alikes (0) towards identical (1), as in
    adaptive score normalisation.
    """
    people, benchmark = (sums / np.maximum(lengths(sums), 1e-12)[:, None] for sums in (people, benchmark))
    nearest, cosine, crowd = _neighbours(people, benchmark, search)
    level = (crowd[:, None] + _neighbours(benchmark, people, search)[2][nearest]) / 2
    margin = (cosine - level) / np.maximum(1 - level, 1e-3)
    best = np.arange(len(people)), margin.argmax(1)
    return nearest[best], cosine[best], margin[best]


def _neighbours(queries: np.ndarray, targets: np.ndarray, search: Search) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each query's nearest targets, their cosines, and the mean of those but the first, which may be the person."""
    rows, count = np.arange(len(queries)), 1 + int(np.clip(CROWD_SHARE * len(targets), 1, CROWD))
    nearest = search.nearest(queries, rows, targets, np.arange(len(targets)), count)
    cosine = dots(queries, rows.repeat(nearest.shape[1]), targets, nearest.ravel()).reshape(nearest.shape)
    return nearest, cosine, cosine[:, 1:].sum(1) / max(1, nearest.shape[1] - 1)


def agreement(sums: np.ndarray, counts: np.ndarray) -> float:
    """The cosine between two images of one label, averaged over images. NaN if no label has two."""
    several = counts > 1
    with np.errstate(invalid="ignore"):
        return float(((lengths(sums) ** 2 - counts)[several] / (counts[several] - 1)).sum() / counts[several].sum())
