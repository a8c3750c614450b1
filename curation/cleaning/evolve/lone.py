"""Lone photos, which no person has surely taken: pairs of them may be people whom no label holds together."""

import math

import numpy as np

from curation.arrays.grouping import records
from curation.arrays.search import FEW_PROBES, Search
from curation.arrays.vectors import dots
from curation.cleaning.constants import CANDIDATES
from curation.cleaning.model.fit import fit_prior
from curation.cleaning.model.photos import Photos
from curation.cleaning.model.scores import Match, ScoreModel, Side, score, sigmoid

NEAREST = np.dtype(
    [
        ("a", "i4"),
        ("b", "i4"),  # the photo nearest to a
        ("probability", "f4"),  # that they show one person
        ("copy", "?"),  # they are one picture
        ("mutual", "?"),  # a is the nearest to b as well. Only one of the two rows says so
        ("seed", "?"),  # they are to be tried as a sub-center
    ]
)


def nearest_lone(photos: Photos, lone: np.ndarray, sigma: np.ndarray, scores: ScoreModel, search: Search) -> np.ndarray:
    """A NEAREST for each of the ascending rows `lone`, among each other. `sigma` is that of each photo."""
    if len(lone) < 2:
        return np.empty(0, NEAREST)
    hits = search.nearest(photos.vectors, lone, photos.vectors, lone, CANDIDATES, FEW_PROBES)
    cosine = dots(photos.vectors, np.repeat(lone, hits.shape[1]), photos.vectors, hits.ravel(), search.device)
    cosine = cosine.reshape(hits.shape)
    cosine[(hits == lone[:, None]) | (hits < 0)] = -1
    best = np.arange(len(lone)), cosine.argmax(1)
    other, cosine = np.where(hits[best] >= 0, hits[best], lone), cosine[best]

    copy = cosine >= photos.thresholds.duplicate_cosine
    mutual = (other[np.searchsorted(lone, other)] == lone) & (lone < other)
    a, b = (Side.of_photos(photos.quality[rows], sigma[rows]) for rows in (lone, other))
    ratio = scores.log_ratio(Match(score(cosine), a, b))
    chance = sigmoid(ratio + fit_prior(ratio[mutual & ~copy], math.comb(len(lone), 2)))
    seed = mutual & ~copy & (ratio > math.log(len(lone)))  # as if each had one match among all the others
    return records(NEAREST, lone, other, np.maximum(chance, copy), copy, mutual, seed)
