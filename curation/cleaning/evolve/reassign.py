"""Which person each photo shows, given its face and its label."""

from collections.abc import Callable

import numpy as np

from curation.arrays.grouping import best_of, lookup, means, records
from curation.arrays.threads import side_by_side
from curation.cleaning.constants import EPSILON, SAMPLE_PHOTOS, SETTLED_LOG_RATIO
from curation.cleaning.evidence import PLACEMENT
from curation.cleaning.evolve.roster import Roster
from curation.cleaning.model.posterior import Comparisons, Model, posterior


def batches(rows: np.ndarray) -> list[np.ndarray]:
    """Few enough photos at a time that their comparisons take little memory."""
    return np.array_split(rows, 1 + len(rows) // SAMPLE_PHOTOS)


def set_in_batches(result: np.ndarray, rows: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> None:
    """result[rows] = function(rows), a batch to a core."""
    parts = batches(rows)
    for batch, values in zip(parts, side_by_side(function, zip(parts)), strict=True):
        result[batch] = values


def in_doubt(roster: Roster, model: Model) -> np.ndarray:
    """The photos that need a search: those without a person, and those that do not clearly match theirs."""

    def unsettled(rows: np.ndarray) -> np.ndarray:
        match = roster.match(rows, roster.who[rows], roster.side.sigma[roster.who[rows]])
        return (model.scores.log_ratio(match) < SETTLED_LOG_RATIO) | (match.b.size <= 0.5)

    doubt = roster.usable.copy()
    set_in_batches(doubt, np.flatnonzero(roster.who >= 0), unsettled)
    return np.flatnonzero(doubt)


def credit_of_doubts(at_home: np.ndarray, unseen: np.ndarray, label: np.ndarray) -> float:
    """The share of a trained teacher's doubts about withheld photos that are faults of the labels.

    Those photos were drawn at random from their labels, so as many of them are wrong as of those labels' other photos.
    Any more doubt is the teacher's own error on faces that are new to it.
    """
    if unseen.all() or not unseen.any():
        return 1
    doubt = 1 - at_home + EPSILON
    usual = means(label[~unseen], label.max() + 1, doubt[~unseen])
    return min(1, float(usual[label[unseen]].mean() / doubt[unseen].mean()))


def place(
    roster: Roster, rows: np.ndarray, seen: Comparisons, subcenter: np.ndarray, model: Model, credit: float = 1
) -> np.ndarray:
    """A PLACEMENT for each of the rows. `subcenter` is that of each entry of `seen`.

    With a probability of 1 − `credit`, the face says nothing, and the label is right.
    """
    found = posterior(seen, model)
    probability, stranger = found.home + found.flip, found.stranger
    if credit < 1:
        weight = np.where(seen.housed, credit, 1)
        probability, stranger = weight[seen.photo] * probability + (1 - credit) * seen.home_share, weight * stranger
    main = roster.person[subcenter] == roster.homes.main[roster.photos.label[rows]][seen.photo]
    best, others = best_of(seen.photo, probability, len(rows)), np.flatnonzero(~main)
    rival = lookup(others, best_of(seen.photo[others], probability[others], len(rows)))
    return records(
        PLACEMENT,
        lookup(subcenter, best),
        lookup(probability, best, 0),
        lookup(np.tanh(seen.match.u), best, np.nan),
        seen.per_photo(probability * main),
        lookup(subcenter, rival),
        lookup(probability, rival, 0),
        stranger,
        -1,
    )
