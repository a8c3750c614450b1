"""Which people of a training set are in a benchmark: by the cleaner's model of two groups of photos, and by name."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
import torch

from curation.arrays.grouping import cells, pair_codes
from curation.arrays.search import Search
from curation.arrays.vectors import lengths
from curation.cleaning.constants import CANDIDATES, TILTS
from curation.cleaning.evolve.agglomerate import cosines
from curation.cleaning.model.crowding import Cohort
from curation.cleaning.model.fit import fit_prior
from curation.cleaning.model.pairs import PairModel
from curation.cleaning.model.scores import Match, ScoreModel, Side, logit, score, sigmoid
from curation.review.catalog import folded

SURE_FROM = 0.9  # the probability of one person from which a match may be removed unasked
NEAR = 0.2  # that of a near miss, if everyone in the smaller set were known to be in the larger


@dataclass(frozen=True)
class People:
    """The P people of a set."""

    sums: torch.Tensor  # P x W: of their whitened unit vectors
    size: np.ndarray
    quality: np.ndarray
    names: pl.DataFrame  # `person` and `name`; a person may have several, or none

    def against(self, other: "People", scores: ScoreModel) -> Side:
        """Two sets differ in kind, so the crowd around a face is measured among the other's people."""
        cohort = Cohort(other.sums, np.arange(len(other.size)), scores.impostor_spread)
        rows = np.arange(len(self.size))
        return Side(self.size, self.quality, cohort.sigma(self.sums, rows, np.full(len(rows), -1)))

    @property
    def agreement(self) -> float:
        """The cosine between two images of one person, averaged over images. NaN if nobody has two."""
        several = self.size > 1
        within = (lengths(self.sums) ** 2 - self.size)[several] / (self.size[several] - 1)
        with np.errstate(invalid="ignore"):
            return float(within.sum() / self.size[several].sum())


def matches(ours: People, theirs: People, scores: ScoreModel, search: Search) -> pl.DataFrame:
    """Each `person` of ours and `other` of theirs who may be one, best first: `cosine`, `probability`, `same_name`.

    The priors are fitted, one for pairs that have the same name and one for the rest. What is listed does not depend on
    them, so that a set with few leaks hides none.
    """
    people, others, namesakes = len(ours.size), len(theirs.size), _namesakes(ours.names, theirs.names)
    near = search.nearest(ours.sums, np.arange(people), theirs.sums, np.arange(others), CANDIDATES)
    found = np.arange(people).repeat(near.shape[1]), near.ravel()
    a, b, _ = cells(np.r_[found[0], namesakes["person"]], np.r_[found[1], namesakes["other"]])
    cosine = cosines(torch.cat([ours.sums, theirs.sums]), a, people + b)
    match = Match(score(cosine), ours.against(theirs, scores)[a], theirs.against(ours, scores)[b])
    untilted = tuple(float(tilt == 0) for tilt in TILTS)
    ratio = PairModel(scores, untilted, max(people, others)).log_ratio(match, np.zeros(len(a), bool))

    def among(pairs: pl.DataFrame) -> np.ndarray:
        return np.isin(pair_codes(a, b), pair_codes(pairs["person"].to_numpy(), pairs["other"].to_numpy()))

    # Two sets may both count their people, so a name with a digit means nothing unless most such pairs look alike.
    counted = among(namesakes.filter("has_digit"))
    named = among(namesakes.filter(~pl.col("has_digit"))) | (counted & (_prior(ratio[counted]) > 0))
    by_face = fit_prior(ratio[~named], people * others)
    log_odds = ratio + np.where(named, max(_prior(ratio[named]), by_face), by_face)
    listed = np.flatnonzero(named | (log_odds > 0) | (ratio - math.log(max(people, others)) > logit(NEAR)))
    # A namesake comes before a look-alike, unless that is probably the person.
    listed = listed[np.argsort(-np.where(named, np.maximum(log_odds, 0), log_odds)[listed], kind="stable")]
    columns = {"person": a, "other": b, "cosine": cosine, "probability": sigmoid(log_odds), "same_name": named}
    return pl.DataFrame({name: values[listed] for name, values in columns.items()})


def _prior(ratio: np.ndarray) -> float:
    return fit_prior(ratio, len(ratio))


def _namesakes(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    """Names are the same whatever their case, accents, punctuation and order of words."""
    words = folded(pl.col("name")).str.replace_all("['\u2019]", "").str.extract_all(r"\w+").list.sort().list.join(" ")
    ours, theirs = (names.with_columns(words).filter(pl.col("name") != "") for names in (ours, theirs))
    both = ours.join(theirs.rename({"person": "other"}), "name")
    return both.select(pl.col("person", "other").cast(pl.Int64), has_digit=pl.col("name").str.contains(r"\d"))
