"""The open questions, ordered by the probability that the result is wrong."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from curation import schema
from curation.arrays.grouping import lookup, pair_codes
from curation.cleaning.constants import MAX_QUESTIONS, MIN_DOUBT
from curation.cleaning.decide.verdicts import Override
from curation.cleaning.model.scores import sigmoid
from curation.cleaning.tables.outcome import Outcome, pick
from curation.schema import ACTIONS, Action, Reason


def review(outcome: Outcome, overrides: Sequence[Override]) -> pl.DataFrame:
    """A question is about an image and, unless it is `outlier`, a second one to compare it with."""
    decisions, given = outcome.decisions, outcome.evidence.given
    kind, image, other, doubt = map(np.concatenate, zip(_images(outcome), _pairs(outcome), strict=True))
    answered = decisions.because(Reason.OVERRIDE) | outcome.removed
    a, b = np.array([(o.a, o.b) for o in overrides if o.verdict in ("same", "different")], int).reshape(-1, 2).T
    judged = np.r_[pair_codes(a, b), pair_codes(b, a)]
    settled = lookup(answered, image, True) | lookup(outcome.removed, other, False)
    settled |= np.isin(pair_codes(given[image], lookup(given, other)), judged)
    order = np.flatnonzero(~settled & (doubt >= MIN_DOUBT))
    order = order[np.argsort(-doubt[order], kind="stable")]
    # One question for a pair of images, whichever way round it was raised.
    pair = pair_codes(np.maximum(image, other), np.minimum(image, other) + 1)[order]
    order = order[np.sort(np.unique(pair, return_index=True)[1])][:MAX_QUESTIONS]
    image, other = image[order], other[order]
    columns = {
        "rank": np.arange(1, len(order) + 1),
        "kind": pick(pl.Series(KINDS), kind[order]),
        "confidence": doubt[order],
        "action": pick(pl.Series([str(action) for action in ACTIONS]), decisions.action[image]),
        "together": (decisions.label[image] >= 0) & (decisions.label[image] == lookup(decisions.label, other)),
    }
    return pl.DataFrame(columns | outcome.describe(image, other)).select(schema.REVIEW.names)


KINDS = ["outlier", "wrong_label", "same_person", "two_people"]
Questions = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # kind, image, other image, doubt


def _images(outcome: Outcome) -> Questions:
    """Does this image belong where it is? Copies are asked about once, and the frames of a clip one at a time."""
    evidence, decisions = outcome.evidence, outcome.decisions
    placement = evidence.placement
    doubt = np.where(
        decisions.did(Action.DROP),
        np.maximum(placement["at_home"], placement["rival_probability"]),
        1 - np.maximum(decisions.confidence, placement["probability"]),  # a doubtful join is a question of its own
    )
    whole = decisions.did(Action.MERGE) | decisions.did(Action.SPLIT)
    image = np.flatnonzero((doubt >= MIN_DOUBT) & (evidence.original == np.arange(len(doubt))))
    image = image[~decisions.because(Reason.OVERRIDE)[image]]
    image = image[np.sort(np.unique(evidence.photo[image], return_index=True)[1])]
    rival = lookup(decisions.subcenter_label, placement["rival"][image])
    elsewhere = (placement["rival_probability"][image] >= doubt[image] / 2) & ~whole[image]
    other = lookup(outcome.namesake, np.where(elsewhere & (rival != decisions.main[evidence.given[image]]), rival, -1))
    other = np.where(other == image, -1, other)
    return np.where(other >= 0, KINDS.index("wrong_label"), KINDS.index("outlier")), image, other, doubt[image]


def _pairs(outcome: Outcome) -> Questions:
    """Are these one person? Asked of joins, of refused joins, and of unplaced images that look alike."""
    people, lookalikes, label = outcome.decisions.people, outcome.evidence.lookalikes, outcome.decisions.label
    links = np.concatenate([people.joins, people.refused])
    chance = np.concatenate([sigmoid(links["log_odds"]), lookalikes["probability"]])
    a, b = (np.concatenate([outcome.face[links[end]], lookalikes[end]]) for end in "ab")
    together = (label[a] == label[b]) & (label[a] >= 0)
    doubt = np.where(b < 0, 0, np.where(together, 1 - chance, chance))
    given = outcome.evidence.given
    return np.where(given[a] == given[b], KINDS.index("two_people"), KINDS.index("same_person")), a, b, doubt
