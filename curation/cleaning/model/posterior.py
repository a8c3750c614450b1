"""The posterior for a photo: whom it shows, given its face and its label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from curation.arrays.grouping import best_of, lookup, totals
from curation.cleaning.constants import TAIL_SIGMAS
from curation.cleaning.model.labels import LabelModel, tilt_ratios
from curation.cleaning.model.scores import Match, ScoreModel


@dataclass(frozen=True)
class Model:
    scores: ScoreModel
    labels: LabelModel
    converged: bool = True


@dataclass(frozen=True)
class Comparisons:
    """N photos, and E entries that each compare one of them with one person. A photo is left out of its own person."""

    photo: np.ndarray  # E: from 0 to N
    match: Match  # E
    home_share: np.ndarray  # E: the person's share of the other photos that are at home in this photo's label
    set_share: np.ndarray  # E: and of the photos of all known people

    tilt_steepness: float
    people: int  # in the set
    others: np.ndarray  # N: the other photos in its label
    away: np.ndarray  # N: those of them that are not at home there
    floor: Match  # N: with a usual person, at the score under which that person would not be among the entries

    def per_photo(self, values: np.ndarray) -> np.ndarray:
        """The sum over each photo's entries."""
        return totals(self.photo, len(self.others), values)

    @cached_property
    def housed(self) -> np.ndarray:
        """Whether anyone is at home in the photo's label."""
        return self.per_photo(self.home_share) > 0

    @cached_property
    def resemblance(self) -> np.ndarray:
        """The photo's score to its label's main person, in sigmas; 0 if there is none."""
        return lookup(self.match.z, best_of(self.photo, self.home_share, len(self.others)), 0) * self.housed

    @cached_property
    def tilt(self) -> np.ndarray:
        return tilt_ratios(self.resemblance, self.tilt_steepness)

    @cached_property
    def hard_ratios(self) -> np.ndarray:
        """The same as `ratios`, for a photo so poor that it scores only where the impostors' tail begins."""
        return tilt_ratios(self.match.z, self.tilt_steepness, (TAIL_SIGMAS,))[:, 0]

    def ratios(self, scores: ScoreModel) -> np.ndarray:
        """p(score | the photo shows this person) / p(score | it does not).

        In a label without a person, the likely alternative to a match is that it is someone else who looks alike.
        """
        log_ratio, unaided = scores.log_ratio(self.match), ~self.housed[self.photo]
        found = self.match[unaided]
        log_ratio[unaided] -= scores.log_kin_factor(found, scores.expected(found), self.people)
        largest = np.log(np.finfo(np.float32).max) / 2  # far beyond any prior
        return np.exp(np.minimum(log_ratio, largest)) + scores.hard_share * self.hard_ratios


@dataclass(frozen=True)
class Posterior:
    """For each photo, `home` and `flip` of its entries, `missed` and `stranger` add up to 1."""

    home: np.ndarray  # E: it shows this person, who is at home in its label
    flip: np.ndarray  # E: it shows this person, and is misfiled
    missed: np.ndarray  # N: it shows a known person whom it resembles too little to be compared with
    stranger: np.ndarray  # N: it shows nobody known


def posterior(seen: Comparisons, model: Model) -> Posterior:
    labels, ratio = model.labels, seen.ratios(model.scores)
    wrong = labels.wrong_in_label(seen.others, seen.away)
    flip = np.where(seen.housed, wrong * (seen.tilt @ labels.flips) / labels.wrong, labels.known)
    stranger = np.where(seen.housed, wrong * (seen.tilt @ labels.strangers) / labels.wrong, 1 - labels.known)
    as_home = (1 - wrong)[seen.photo] * seen.home_share * ratio
    as_flip = flip[seen.photo] * seen.set_share * (1 - seen.home_share) * ratio
    missed = flip * model.scores.share_below(seen.floor)
    total = seen.per_photo(as_home + as_flip) + missed + stranger
    return Posterior(as_home / total[seen.photo], as_flip / total[seen.photo], missed / total, stranger / total)
