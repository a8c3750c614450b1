"""Judging suspects, a group at a time: is it junk, or poor photos of the people whose labels it has?"""

from dataclasses import dataclass

import numpy as np

from curation.arrays.grouping import best_of, cells, lookup, means, records, totals
from curation.cleaning.constants import ODD_SIGMAS
from curation.cleaning.evidence import PLACEMENT
from curation.cleaning.evolve.reassign import batches
from curation.cleaning.evolve.roster import Roster
from curation.cleaning.model.fit import fit_shares
from curation.cleaning.model.labels import tilt_ratios
from curation.cleaning.model.posterior import Model


@dataclass(frozen=True)
class Likeness:
    """Of some photos to the people of their labels."""

    label: np.ndarray
    subcenter: np.ndarray  # of the likeliest, or -1 if nobody is at home in the label
    cosine: np.ndarray  # to that one
    sigmas: np.ndarray  # the score to the main one
    ratio: np.ndarray  # p(scores | it shows one of them) / p(scores | it shows none)


def likeness(roster: Roster, rows: np.ndarray, sigma: np.ndarray, model: Model) -> Likeness:
    """A suspect that does show its person is as likely as not to be a hard photo."""
    parts = []
    for batch in batches(np.arange(len(rows))):
        seen, subcenter = roster.compare(rows[batch], np.empty((len(batch), 0), int), sigma[batch], model.scores)
        ratio = seen.home_share * (seen.ratios(model.scores) + seen.hard_ratios) / 2
        best = np.where(seen.housed, best_of(seen.photo, ratio, len(batch)), -1)
        total = np.where(seen.housed, seen.per_photo(ratio), 1)
        parts.append((lookup(subcenter, best), lookup(np.tanh(seen.match.u), best, np.nan), seen.resemblance, total))
    return Likeness(roster.photos.label[rows], *map(np.concatenate, zip(*parts, strict=True)))


def faint_groups(alike: Likeness, group: np.ndarray, groups: int) -> np.ndarray:
    """Whether all of a group's photos match their labels faintly, as profiles do under a poor teacher.

    If some matched well and the rest were junk, their scores would spread far more than two people's do.
    """
    shift = means(group, groups, alike.sigmas)
    even = means(group, groups, alike.sigmas**2) - shift**2 < 1 + np.maximum(shift, 1) / 2
    labels = totals(cells(group, alike.label)[0], groups)  # like photos under one label score alike, and count once
    return even & (shift > np.maximum(0.5, ODD_SIGMAS / np.sqrt(np.maximum(labels, 1))))


def genuine_shares(alike: Likeness, group: np.ndarray, groups: int, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """The share of each group's photos that show their label's person, and whether the group is faint.

    A faint group's labels are as good as any.
    """
    share, faint = fit_shares(alike.ratio, group, groups), faint_groups(alike, group, groups)
    return np.where(faint, np.maximum(share, 1 - model.labels.wrong), share), faint


def place_suspects(alike: Likeness, suspicion: np.ndarray, model: Model) -> np.ndarray:
    """A PLACEMENT for each suspect, from its SUSPICION."""
    group, groups = suspicion["group"], suspicion["group"].max(initial=0) + 1
    share, faint = genuine_shares(alike, group, groups, model)
    odds = np.maximum(1 / share[group] - 1, suspicion["min_odds"])
    as_faint = tilt_ratios(alike.sigmas, model.scores.tail_steepness)[:, -1] / 2
    ratio = np.maximum(alike.ratio, as_faint * faint[group])
    genuine = ratio / (ratio + odds)
    return records(PLACEMENT, alike.subcenter, genuine, alike.cosine, genuine, -1, 0, 1 - genuine, suspicion["reason"])
