"""The open questions, one for each decision, by gain: the chance that it is wrong times the images at stake."""

from typing import NamedTuple

import numpy as np
import polars as pl

from curation import schema
from curation.arrays.grouping import lookup, pair_codes
from curation.cleaning.constants import MIN_DOUBT
from curation.cleaning.model.scores import sigmoid
from curation.cleaning.tables.outcome import Outcome, nullable, pick
from curation.schema import ACTIONS, Action, Reason

KINDS = ["outlier", "wrong_label", "same_person", "two_people", "false_person"]


class Questions(NamedTuple):
    kind: np.ndarray  # index into KINDS
    image: np.ndarray
    other: np.ndarray  # the image to compare it with, or -1
    doubt: np.ndarray
    stake: np.ndarray  # the images that the other answer would move
    beside: np.ndarray  # and the images that they would join or leave


def review(outcome: Outcome) -> pl.DataFrame:
    decisions = outcome.decisions
    parts = _images(outcome), _groups(outcome), _lookalikes(outcome), _false_people(outcome)
    kind, image, other, doubt, stake, beside = map(np.concatenate, zip(*parts, strict=True))
    gain = doubt * 2 * stake * beside / np.maximum(stake + beside, 1)  # what joining the two does to BCubed's sums
    order = np.flatnonzero((doubt >= MIN_DOUBT) & ~lookup(outcome.removed, image, True))
    order = order[~lookup(outcome.removed, other[order], False)]
    order = order[np.argsort(-gain[order], kind="stable")]
    # One question for a pair of images, whichever way round it was raised.
    pair = pair_codes(np.maximum(image, other), np.minimum(image, other) + 1)[order]
    order = order[np.sort(np.unique(pair, return_index=True)[1])]
    image, other = image[order], other[order]
    columns = {
        "rank": np.arange(1, len(order) + 1),
        "kind": pick(pl.Series(KINDS), kind[order]),
        "confidence": doubt[order],
        "action": pick(pl.Series([str(action) for action in ACTIONS]), decisions.action[image]),
        "together": (decisions.label[image] >= 0) & (decisions.label[image] == lookup(decisions.label, other)),
        "images": stake[order],
        "gain": gain[order],
        "row": image,
        "other_row": nullable(other),
    }
    return pl.DataFrame(columns | outcome.describe(image, other)).select(schema.REVIEW.names)


def _images(outcome: Outcome) -> Questions:
    """Does this photo belong where it is? Its copies and frames under the label go with it."""
    evidence, decisions = outcome.evidence, outcome.decisions
    placement = evidence.placement
    doubt = np.where(
        decisions.did(Action.DROP),
        np.minimum(placement["at_home"] + placement["rival_probability"], 1),
        1 - np.maximum(decisions.confidence, placement["probability"]),  # a doubtful join is a question of its own
    )
    whole = decisions.did(Action.MERGE) | decisions.did(Action.SPLIT)
    unanswered = ~decisions.because(Reason.OVERRIDE)
    image = np.flatnonzero((doubt >= MIN_DOUBT) & unanswered)
    image = image[np.sort(np.unique(evidence.photo[image], return_index=True)[1])]
    rival = lookup(decisions.subcenter_label, placement["rival"][image])
    elsewhere = (placement["rival_probability"][image] >= doubt[image] / 2) & ~whole[image]
    other = lookup(
        outcome.numbering.namesake, np.where(elsewhere & (rival != decisions.main[evidence.given[image]]), rival, -1)
    )
    other = np.where(other == image, -1, other)
    kind = np.where(other >= 0, KINDS.index("wrong_label"), KINDS.index("outlier"))
    stake = np.bincount(evidence.photo, unanswered)[evidence.photo[image]]
    likeliest = lookup(decisions.subcenter_label, placement["subcenter"][image])
    return Questions(kind, image, other, doubt[image], stake, lookup(_sizes(decisions.label), likeliest, 1))


def _sizes(group: np.ndarray, groups: int = 0) -> np.ndarray:
    return np.bincount(group[group >= 0], minlength=groups)


def _pairs(outcome: Outcome, a: np.ndarray, b: np.ndarray, doubt: np.ndarray, sizes: np.ndarray) -> Questions:
    """`sizes` is 2 x P: the images on either side."""
    given = outcome.evidence.given
    kind = np.where(given[a] == given[b], KINDS.index("two_people"), KINDS.index("same_person"))
    return Questions(kind, a, b, np.where(b < 0, 0, doubt), *np.sort(sizes, axis=0))


def _groups(outcome: Outcome) -> Questions:
    """Are these one person? Asked of joins, and of refused joins that no verdict has refused."""
    decisions, people = outcome.decisions, outcome.decisions.people
    ends = np.sort(np.stack([people.person[people.refused[end]] for end in "ab"], axis=1), axis=1)
    refused = people.refused[~np.isin(pair_codes(*ends.T), pair_codes(*np.sort(decisions.parted, axis=1).T))]
    in_subcenter = _sizes(decisions.subcenter, len(decisions.subcenter_label))
    in_person = lookup(_sizes(decisions.label), decisions.subcenter_label, 0)
    stake = np.stack([np.r_[in_subcenter[people.joins[end]], in_person[refused[end]]] for end in "ab"])
    a, b = (outcome.face[np.r_[people.joins[end], refused[end]]] for end in "ab")
    return _pairs(outcome, a, b, sigmoid(np.r_[-people.joins["log_odds"], refused["log_odds"]]), stake)


def _lookalikes(outcome: Outcome) -> Questions:
    """Are these two photos one person? Not asked once both have a sub-center."""
    pairs, label, answered = (
        outcome.evidence.lookalikes,
        outcome.decisions.label,
        outcome.decisions.because(Reason.OVERRIDE),
    )
    a, b, chance = pairs["a"], pairs["b"], pairs["probability"]
    doubt = np.where((label[a] == label[b]) & (label[a] >= 0), 1 - chance, chance) * ~(answered[a] | answered[b])
    doubt *= np.minimum(outcome.decisions.subcenter[a], outcome.decisions.subcenter[b]) < 0
    return _pairs(outcome, a, b, doubt, np.ones((2, len(a))))


def _false_people(outcome: Outcome) -> Questions:
    """Is this group a person at all, now that the reviewer has taken some of its photos out?"""
    decisions = outcome.decisions
    doubted = np.flatnonzero(decisions.falseness > 0)
    stake = _sizes(decisions.subcenter, len(decisions.falseness))[doubted]
    kind, other = (np.full(len(doubted), value) for value in (KINDS.index("false_person"), -1))
    return Questions(kind, outcome.face[doubted], other, decisions.falseness[doubted], stake, stake)
