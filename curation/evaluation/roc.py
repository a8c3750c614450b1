"""True against false accept rates, with bootstrap intervals, in memory that does not grow with the pairs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

FAR_EXPONENTS = range(1, 7)
MAX_THRESHOLDS = 20_000
MAX_GROUPS = 500
REPLICATES = 1000
ROC_POINTS = 100


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, Any]  # flat, and always with "accuracy"
    roc: list[dict[str, float]]  # rows of far, tar and threshold
    # The bootstrap values of each metric that has an interval. They are paired between models on the same benchmark.
    replicates: dict[str, np.ndarray] = field(default_factory=dict, compare=False)


def groups_of(people: np.ndarray) -> np.ndarray:
    """The bootstrap's unit for each entry: its person, with people pooled where there are over `MAX_GROUPS`."""
    return np.unique(people, return_inverse=True)[1] % MAX_GROUPS


def resample(groups: int) -> np.ndarray:
    """REPLICATES x `groups`: how often each group is drawn."""
    return np.random.default_rng(0).multinomial(groups, np.full(groups, 1 / groups), REPLICATES).astype(np.float32)


def with_interval(name: str, value: float, replicates: np.ndarray) -> dict[str, float]:
    """`name`, and the ends of its 95% percentile interval."""
    low, high = np.quantile(replicates, [0.025, 0.975])
    return {name: float(value), f"{name}_low": float(min(low, value)), f"{name}_high": float(max(high, value))}


def _accept_rates(counts: np.ndarray) -> np.ndarray:
    """From counts between thresholds to the share at or above each threshold. The last accepts nothing."""
    accepted = np.cumsum(counts[..., ::-1], axis=-1, dtype=np.float64)[..., ::-1]
    rates = accepted[..., 1:] / np.maximum(accepted[..., :1], 1)
    return np.concatenate([rates, np.zeros_like(rates[..., :1])], axis=-1)


def _operating_point(rates: np.ndarray, far: float, nearest: bool) -> np.ndarray:
    return np.abs(rates - far).argmin(-1) if nearest else (rates <= far).argmax(-1)


class Tally:
    """Counts of genuine and impostor pairs between thresholds, in all and for each group of people.

    The true accept rate changes only at a genuine score, so those are the thresholds, and rates are exact up to
    `MAX_THRESHOLDS` genuine pairs. In a replicate, a pair from groups drawn a and b times weighs a + b - 1: the
    first-order form of a x b, which needs no count for each two groups.
    """

    def __init__(self, genuine_scores: np.ndarray, genuine_groups: np.ndarray, groups: int) -> None:
        distinct = np.unique(genuine_scores)
        self.thresholds = distinct[np.linspace(0, len(distinct) - 1, min(len(distinct), MAX_THRESHOLDS)).astype(int)]
        self.totals = np.zeros((2, len(self.thresholds) + 1), np.int64)
        self.by_group = np.zeros((2, groups, len(self.thresholds) + 1), np.float32)
        self._add(0, genuine_scores, genuine_groups, genuine_groups)

    def add_impostors(self, scores: np.ndarray, first_groups: np.ndarray, second_groups: np.ndarray) -> None:
        self._add(1, scores, first_groups, second_groups)

    def _add(self, kind: int, scores: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
        width = len(self.thresholds) + 1
        bins = np.searchsorted(self.thresholds, scores, side="right")
        self.totals[kind] += np.bincount(bins, minlength=width)
        cells = np.concatenate([first * width + bins, (second * width + bins)[first != second]])
        self.by_group[kind] += np.bincount(cells, minlength=self.by_group[kind].size).reshape(-1, width)

    def _replicates(self, fars: dict[str, float], nearest: bool) -> dict[str, np.ndarray]:
        parts: dict[str, list[np.ndarray]] = {name: [] for name in fars}
        for draws in np.array_split(resample(self.by_group.shape[1]), 10):
            tar, false_rates = _accept_rates(self.totals[:, None] + (draws - 1) @ self.by_group)
            for name, far in fars.items():
                parts[name].append(tar[np.arange(len(tar)), _operating_point(false_rates, far, nearest)])
        return {name: np.concatenate(values) for name, values in parts.items()}

    def scores(self, nearest: bool = False) -> Scores:
        """TAR at each FAR that the impostor pairs can show, and the best balanced accuracy.

        A TAR is the highest whose FAR is within the target or, with `nearest`, the one whose FAR is nearest to it.
        """
        genuine, impostors = self.totals.sum(1).tolist()
        tar, false_rates = _accept_rates(self.totals)
        metrics = {
            "accuracy": float((1 + tar - false_rates).max() / 2),
            "genuine_pairs": genuine,
            "impostor_pairs": impostors,
        }
        fars = {
            f"tar_at_far_1e-{exponent}": 1 / 10**exponent for exponent in FAR_EXPONENTS if impostors >= 10**exponent
        }
        replicates = self._replicates(fars, nearest)
        for name, far in fars.items():
            metrics |= with_interval(name, tar[_operating_point(false_rates, far, nearest)], replicates[name])
        roc = []
        for far in np.geomspace(1 / impostors, 1, ROC_POINTS):
            point = _operating_point(false_rates, far, nearest=False)
            threshold = self.thresholds[point] if point < len(self.thresholds) else 1
            roc.append({"far": float(far), "tar": float(tar[point]), "threshold": float(threshold)})
        return Scores(metrics, roc, replicates)
