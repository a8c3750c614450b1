"""The likelihoods: how two photos, or two groups of them, score if they show one person and if they show two.

A score is u = atanh(cosine) between the two means. docs/model.md has the formulas.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from curation.cleaning.constants import EPSILON, KIN_PER_PERSON, KINSHIP, LOGISTIC_SIGMAS, TAIL_SIGMAS

NORMAL = NormalDist()


def score(cosine: np.ndarray) -> np.ndarray:
    return np.arctanh(np.clip(cosine, EPSILON - 1, 1 - EPSILON))


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -log_odds))


def logit(probability: float) -> float:
    return math.log(probability / (1 - probability)) if probability < 1 else math.inf


def log_impostor(z: np.ndarray, steepness: float) -> np.ndarray:
    """The log density of two people's score, in sigmas: a Gaussian's, with an exponential upper tail.

    At a steepness of 1, the tail is the Gaussian's tangent. It holds too little mass to change the normaliser.
    """
    body = np.minimum(z, TAIL_SIGMAS)
    return math.log(NORMAL.pdf(0)) - body**2 / 2 - steepness * TAIL_SIGMAS * (z - body)


@dataclass(frozen=True)
class Side:
    """What the likelihoods need to know of one side of each comparison, which is a photo or a group of photos."""

    size: np.ndarray  # the photos in it
    quality: np.ndarray  # their mean log norm, in standard deviations
    sigma: np.ndarray  # the spread of its scores to other people, which is larger where faces crowd

    @classmethod
    def of_photos(cls, quality: np.ndarray, sigma: np.ndarray | float) -> "Side":
        return cls(np.ones_like(quality), quality, np.zeros_like(quality) + sigma)

    def __getitem__(self, rows: np.ndarray) -> "Side":
        return Side(self.size[rows], self.quality[rows], self.sigma[rows])


@dataclass(frozen=True)
class Match:
    """Comparisons of a's with b's."""

    u: np.ndarray  # the score
    a: Side
    b: Side
    tightness: np.ndarray | float = 0  # how much more alike b's photos are than the usual person's

    def __getitem__(self, rows: np.ndarray) -> "Match":
        return Match(self.u[rows], self.a[rows], self.b[rows], np.broadcast_to(self.tightness, self.u.shape)[rows])

    @property
    def sigma(self) -> np.ndarray:
        return np.sqrt(self.a.sigma * self.b.sigma)

    @property
    def z(self) -> np.ndarray:
        return self.u / self.sigma

    @property
    def quality(self) -> np.ndarray:
        """That of one photo matters less as a group grows."""
        return self.a.quality / np.maximum(self.a.size, 1) + self.b.quality / np.maximum(self.b.size, 1)


@dataclass(frozen=True)
class ScoreModel:
    impostor_spread: float  # of the scores of two people, over the whole set
    genuine_mean: float  # of the score of two usual photos of one person
    genuine_spread: float
    quality_slope: float = 0  # what that mean gains for each unit of quality
    tightness_slope: float = 0  # and of tightness
    tail_steepness: float = 1  # of two people's scores; see `log_impostor`

    @property
    def separation(self) -> float:
        """d′ between pairs of one person and pairs of two."""
        return self.genuine_mean / math.sqrt((self.genuine_spread**2 + self.impostor_spread**2) / 2)

    @property
    def hard_share(self) -> float:
        """Of the photos that are poor though their norm does not show it. The more norms tell, the fewer there are.

        Without norms, the share that scores under the impostors' tail is half as large again as the logistic allows.
        """
        margin = score(np.sqrt(np.tanh(self.genuine_mean))) - TAIL_SIGMAS * self.impostor_spread
        below = float(sigmoid(-margin * LOGISTIC_SIGMAS / self.genuine_spread))
        return below / 2 * max(0, 1 - self.quality_slope / self.impostor_spread)

    def expected(self, match: Match) -> np.ndarray:
        """The mean score of one person. Each side's noise falls as its photos are averaged."""
        noise = 1 / math.tanh(self.genuine_mean) - 1  # over the signal, in one photo
        a, b = (1 + noise / np.maximum(side.size, 1) for side in (match.a, match.b))
        usual = score(1 / np.sqrt(a * b))
        return np.maximum(
            usual + self.quality_slope * match.quality + self.tightness_slope * match.tightness, usual / 2
        )

    def log_ratio(self, match: Match, expected: np.ndarray | None = None) -> np.ndarray:
        """log p(u | one person) − log p(u | two). The first is logistic. A score under 0 says no more than 0 does."""
        u, sigma, scale = np.maximum(match.u, 0), match.sigma, self.genuine_spread / LOGISTIC_SIGMAS
        distance = np.abs(u - (self.expected(match) if expected is None else expected)) / scale
        return (
            np.log(sigma / scale)
            - distance
            - 2 * np.log1p(np.exp(-distance))
            - log_impostor(u / sigma, self.tail_steepness)
        )

    def log_kin_factor(self, match: Match, expected: np.ndarray, people: int) -> np.ndarray:
        """What relatives and doubles add to log p(u | two), for a match that was found among so many people."""
        return np.logaddexp(0, self.log_ratio(match, KINSHIP * expected) + math.log(KIN_PER_PERSON / (people + 1)))

    def share_below(self, match: Match) -> np.ndarray:
        """The probability that one person scores lower."""
        return sigmoid((match.u - self.expected(match)) * (LOGISTIC_SIGMAS / self.genuine_spread))


def standardised(values: np.ndarray, among: np.ndarray, min_spread: float) -> np.ndarray:
    """In standard deviations from the median of values[among], whose outliers do not count."""
    low, middle, high = np.quantile(values[among], [NORMAL.cdf(-1), 0.5, NORMAL.cdf(1)])
    return ((values - middle) / max((high - low) / 2, min_spread)).astype(np.float32)
