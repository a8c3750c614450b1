"""How the teacher scores one person against two, fitted on the set's own noisy labels.

A score is u = atanh(cosine). Two people score as a Gaussian with an exponential tail of look-alikes, one person as a
Student t. Each image has a strength κ, its ratio of signal to noise, which follows the feature norm as far as the data
says that it does. Strengths add up in a group, whose mean then has cosine r = √(κ / (1 + κ)) to the person's true
center; two groups of one person are expected at the product of their r.
"""

from dataclasses import dataclass, replace

import numpy as np

from curation.arrays.grouping import logit, sigmoid

TAIL_START, TAIL_MASS = 1.88, 0.03  # look-alikes take over at the 97th percentile of the Gaussian
TAIL_SCALE = 0.6  # in its standard deviations
DEGREES = 15  # of freedom of the Student t for single images; groups stray less, and get more
CONDITION_LOG_ODDS = -2.5  # that a person's images fall into two groups that share no more than two photos do
LOG_ROOT_TWO_PI = 0.919


def score(cosine: np.ndarray) -> np.ndarray:
    return np.arctanh(np.clip(cosine, -0.99999, 0.99999))


def reliability(strength: np.ndarray) -> np.ndarray:
    return np.sqrt(strength / (1 + strength))


@dataclass(frozen=True)
class Calibration:
    impostor_mean: float
    impostor_spread: float
    genuine_mean: float
    genuine_spread: float
    genuine_share: float  # of the pairs under one label
    quality_slope: float = 0  # what the score gains for each standard deviation of an image's log norm
    widening: float = 0  # the power by which the impostors' spread follows the expected cosine
    duplicate_cosine: float = 1  # above it, two images are one photo

    @property
    def separation(self) -> float:
        """d′ between pairs of one person and pairs of two."""
        spread = np.sqrt((self.genuine_spread**2 + self.impostor_spread**2) / 2)
        return float((self.genuine_mean - self.impostor_mean) / spread)

    @property
    def core_cosine(self) -> float:
        """A cosine that two people seldom reach, and one person usually does."""
        return float(np.tanh(min(self.genuine_mean, self.impostor_mean + 4 * self.impostor_spread)))

    def strength(self, quality: np.ndarray) -> np.ndarray:
        cosine = np.tanh(np.maximum(self.genuine_mean + 2 * self.quality_slope * quality, self.genuine_mean / 2.5))
        return cosine / (1 - cosine)

    def gain(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The cosine expected of one person's groups of strengths a and b, over that of two usual images."""
        return reliability(a) * reliability(b) / np.tanh(self.genuine_mean)

    def widened(self, strengths: np.ndarray) -> float:
        """The impostors' spread between typical groups of these strengths, over that between two images."""
        return float(np.median(np.append(self.gain(strengths, strengths), 1)).clip(1) ** self.widening)

    def log_odds_across_conditions(self, cosine: np.ndarray) -> np.ndarray:
        """That two groups under one label are one person in two conditions, such as with and without a mask.

        What a group's images share does not average out, so the groups are judged as two single images.
        """
        single = self.strength(np.zeros(1))
        return self.log_ratio(cosine, single, single) + logit(self.genuine_share) + CONDITION_LOG_ODDS

    def log_ratio(self, cosine: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """log p(cosine | one person) − log p(cosine | two), for the means of groups of strengths a and b."""
        usual, gain = np.tanh(self.genuine_mean), self.gain(a, b)
        mean, spread = self.impostor_mean * gain, self.impostor_spread * np.maximum(gain, 1) ** self.widening
        u = np.maximum(score(cosine), mean)
        z = (u - mean) / spread
        tail = np.log(TAIL_MASS / TAIL_SCALE) - (z - TAIL_START) / TAIL_SCALE
        impostor = np.where(z < TAIL_START, -(z**2) / 2 - LOG_ROOT_TWO_PI, tail) - np.log(spread)
        degrees = DEGREES * np.maximum(1, np.minimum(a, b) * (1 - usual) / usual / 2)
        t = (u - score(usual * gain)) / self.genuine_spread
        genuine = -(degrees + 1) / 2 * np.log1p(t**2 / degrees) - LOG_ROOT_TWO_PI - np.log(self.genuine_spread)
        return genuine - impostor


def calibrate(within: np.ndarray, quality: np.ndarray, across: np.ndarray, dimension: int) -> Calibration:
    """Fit the cosines of P pairs under one label, whose qualities are 2 x P, and those of pairs under two labels."""
    low, middle, high = np.quantile(score(across), [0.16, 0.5, 0.84]) if len(across) else (0, 0, 0)
    spread = max(high - middle, middle - low, dimension**-0.5)
    # Reposts must not pass for the usual pair of one person, unless this teacher puts nearly all pairs that high.
    for limit in (0.92, 0.99, 0.9999):
        distinct = within < limit
        fit = _fit_genuine(within[distinct], quality[:, distinct], float(middle), float(spread))
        uncut = np.tanh(fit.genuine_mean + 2 * fit.genuine_spread) < limit
        if uncut and fit.genuine_share * distinct.sum() * (10 if fit.separation > 3 else 1) >= (~distinct).sum():
            break
    unusual = np.tanh(fit.genuine_mean + 4 * fit.genuine_spread)
    return replace(fit, duplicate_cosine=float(np.clip(max(limit, unusual), 0, 0.998)))


def _fit_genuine(cosine: np.ndarray, quality: np.ndarray, middle: float, spread: float) -> Calibration:
    """EM on a mixture of one person and two, with a few made-up pairs that steady it on tiny sets."""
    u, x = score(cosine).astype(np.float64), quality.sum(0)
    start = max(float(np.quantile(u, 0.8)) if len(u) else 0, middle + 1.8 * spread, 0.05)
    fit = Calibration(middle, spread, start, 1.5 * spread, 0.5)
    for _ in range(20):
        genuine = sigmoid(fit.log_ratio(cosine, *fit.strength(quality)) + logit(fit.genuine_share))
        residual = u - fit.genuine_mean - fit.quality_slope * x
        # The weights of a heavier tail than is scored with, so that reposts do not widen the fit.
        weight = genuine * 6 / (5 + (residual / fit.genuine_spread) ** 2)
        slope = max(0, (weight * x) @ (u - fit.genuine_mean) / (weight @ x**2 + 50))
        fit = replace(
            fit,
            genuine_mean=max(0.05, float((weight @ (u - slope * x) + start) / (weight.sum() + 1))),
            genuine_spread=float(np.sqrt((weight @ residual**2 + (1.5 * spread) ** 2) / (genuine.sum() + 1))),
            genuine_share=float((genuine.sum() + 1) / (len(u) + 2)),
            quality_slope=float(slope),
        )
    return fit


def fit_widening(fit: Calibration, cosine: np.ndarray, a: np.ndarray, b: np.ndarray) -> Calibration:
    """Fit random pairs of centers: with a poor teacher, two people grow more alike as their noise averages out."""
    # One person under very many labels would supply a share of the pairs.
    cosine = cosine[cosine < 0.8 * reliability(a) * reliability(b)]
    if len(cosine) < 50:
        return fit
    middle, high = np.quantile(score(cosine), [0.5, 0.9])
    growth = max(1, (high - middle) / 1.28 / fit.impostor_spread)
    return replace(fit, widening=float(np.log(growth) / np.log(max(1.1, np.median(fit.gain(a, b))))))
