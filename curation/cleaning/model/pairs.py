"""The likelihood ratio for two groups of photos: that they show one person."""

from dataclasses import dataclass, replace

import numpy as np

from curation.cleaning.constants import CONDITION_SHARE, GROUP_GAIN
from curation.cleaning.model.labels import tilt_ratios
from curation.cleaning.model.scores import Match, ScoreModel, Side


@dataclass(frozen=True)
class PairModel:
    scores: ScoreModel
    tilts: tuple[float, ...]  # those of wrong labels: two people under one label may be look-alikes too
    subcenters: int
    sibling_log_odds: float = 0  # that two groups under one label are one person, before their faces are seen

    def log_ratio(self, match: Match, siblings: np.ndarray) -> np.ndarray:
        """log p(u | one person) − log p(u | two). `siblings` are groups under one label."""
        scores, a, b = self.scores, match.a, match.b
        # What sets two groups of one person apart, such as age, does not average out. Nor does a mask, which shows as
        # a difference in quality.
        usual = np.minimum(scores.expected(match), scores.genuine_mean + GROUP_GAIN)
        expected = np.maximum(usual - 2 * scores.quality_slope * np.abs(a.quality - b.quality), usual / 2)
        same = scores.log_ratio(match, expected)
        across = same - scores.log_kin_factor(match, usual, self.subcenters)

        # Within a label, a small group stands apart because its photos differ in kind. It then scores as one photo.
        share = CONDITION_SHARE * 2 / np.maximum(np.minimum(a.size, b.size), 2)
        as_photos = replace(match, a=Side.of_photos(a.quality, a.sigma), b=Side.of_photos(b.quality, b.sigma))
        within = np.logaddexp(np.log1p(-share) + same, np.log(share) + scores.log_ratio(as_photos))
        return np.where(siblings, within - np.log(tilt_ratios(match.z, scores.tail_steepness) @ self.tilts), across)
