"""How the teacher scores one person against two, fitted on the set's own noisy labels.

A score is u = atanh(cosine). Different people score as a Gaussian with an exponential tail of look-alikes, one
person as a Student t. Both follow the sizes of the two groups whose means are compared.
"""

from dataclasses import dataclass, replace

import numpy as np

from curation.cleaning.arrays import sigmoid

TAIL_START, TAIL_MASS = 1.88, 0.03  # look-alikes take over at the 97th percentile of the Gaussian
DEGREES = 5  # of freedom of the Student t, for each image of the smaller group
K = dict(tail=0.55, widen=0.25, df=5, sig=1.0)


def score(cosine: np.ndarray) -> np.ndarray:
    return np.arctanh(np.clip(cosine, -0.99999, 0.99999))


@dataclass(frozen=True)
class Calibration:
    impostor_mean: float
    impostor_spread: float
    genuine_mean: float
    genuine_spread: float
    genuine_share: float  # of the pairs under one label
    duplicate_cosine: float = 1.0  # above it, two images are one photo

    @property
    def separation(self) -> float:
        """d′ between pairs of one person and pairs of two."""
        spread = np.sqrt((self.genuine_spread**2 + self.impostor_spread**2) / 2)
        return float((self.genuine_mean - self.impostor_mean) / spread)

    @property
    def core_cosine(self) -> float:
        """A cosine that two people seldom reach, and one person usually does."""
        return float(np.tanh(min(self.genuine_mean, self.impostor_mean + 3.5 * self.impostor_spread)))

    def log_ratio(self, cosine: np.ndarray, a: np.ndarray | int = 1, b: np.ndarray | int = 1) -> np.ndarray:
        """log p(cosine | one person) − log p(cosine | two), for the means of groups of a and b images."""
        rho = np.tanh(self.genuine_mean)
        expected = rho * np.sqrt(a / (1 + (a - 1) * rho) * b / (1 + (b - 1) * rho))
        mean = self.impostor_mean * expected / rho
        spread = self.impostor_spread * (expected / rho) ** K["widen"]
        u = np.maximum(score(cosine), mean)
        z = (u - mean) / spread
        tail = np.log(TAIL_MASS / K["tail"]) - (z - TAIL_START) / K["tail"]
        impostor = np.where(z < TAIL_START, -(z**2) / 2 - 0.919, tail) - np.log(spread)
        degrees = K["df"] * np.minimum(a, b)
        t = (u - score(expected)) / self.genuine_spread
        genuine = -(degrees + 1) / 2 * np.log1p(t**2 / degrees) - 0.919 - 0.25 / degrees - np.log(self.genuine_spread)
        return genuine - impostor


def calibrate(within: np.ndarray, across: np.ndarray, dimension: int) -> Calibration:
    """Fit the cosines of pairs under one label, as a mixture, and of pairs under two labels."""
    low, middle, high = np.quantile(score(across), [0.16, 0.5, 0.84]) if len(across) else (0, 0, 0)
    spread = max(high - middle, middle - low, dimension**-0.5)
    # Reposts must not pass for the usual pair of one person, unless this teacher puts nearly all pairs that high.
    for limit in (0.9, 0.99, 0.9999):
        distinct = within[within < limit]
        fit = _fit_genuine(distinct, float(middle), float(spread))
        uncut = np.tanh(fit.genuine_mean + 2 * fit.genuine_spread) < limit
        if uncut and fit.genuine_share * len(distinct) >= 0.2 * (len(within) - len(distinct)):
            break
    return replace(fit, duplicate_cosine=max(limit, float(np.tanh(fit.genuine_mean + 4 * fit.genuine_spread))))


def _fit_genuine(cosine: np.ndarray, middle: float, spread: float) -> Calibration:
    """EM, with one made-up pair that keeps the estimates finite on tiny sets."""
    u = score(cosine).astype(np.float64)
    start = max(float(np.quantile(u, 0.8)) if len(u) else 0, middle + 2 * spread, 0.05)
    fit = Calibration(middle, spread, start, 1.5 * spread, 0.5)
    for _ in range(25):
        genuine = sigmoid(fit.log_ratio(cosine) + np.log(fit.genuine_share / (1 - fit.genuine_share)))
        squares = (u - fit.genuine_mean) ** 2
        weight = genuine * (DEGREES + 1) / (DEGREES + squares / fit.genuine_spread**2)
        fit = replace(
            fit,
            genuine_mean=max(0.05, float((weight @ u + start) / (weight.sum() + 1))),
            genuine_spread=float(np.sqrt((weight @ squares + (1.5 * spread) ** 2) / (genuine.sum() + 1))),
            genuine_share=float((genuine.sum() + 1) / (len(u) + 2)),
        )
    return fit
