"""The priors: how a photo comes by its label.

Most photos show a person who is at home in their label. The others are misfiled photos of known people, or strangers,
and their wrong label may be tilted towards people who look like them.
"""

from dataclasses import dataclass

import numpy as np

from curation.cleaning.constants import TILTS
from curation.cleaning.model.scores import NORMAL, log_impostor


@dataclass(frozen=True)
class LabelModel:
    flips: tuple[float, ...]  # the share of photos that show a known person under another's label, for each of TILTS
    strangers: tuple[float, ...]  # the share that show nobody known, likewise
    known: float  # of the photos in labels where nobody is at home, the share that show a known person
    unevenness: float  # the correlation between two photos of a label being wrong

    @classmethod
    def first_guess(cls) -> "LabelModel":
        """A quarter of the labels are wrong, in every way alike."""
        shares = (0.5**2 / 2 / len(TILTS),) * len(TILTS)
        return cls(shares, shares, sum(shares), 0)

    @property
    def wrong(self) -> float:
        return sum(self.flips) + sum(self.strangers)

    @property
    def tilts(self) -> tuple[float, ...]:
        """The share of the wrong labels that has each of TILTS."""
        return tuple((flip + stranger) / self.wrong for flip, stranger in zip(self.flips, self.strangers, strict=True))

    def wrong_in_label(self, others: np.ndarray, away: np.ndarray) -> np.ndarray:
        """That a photo's label is wrong, when `away` of its label's `others` are not at home: a beta-binomial."""
        return (self.wrong * (1 - self.unevenness) + self.unevenness * away) / (1 + self.unevenness * (others - 1))


def tilt_ratios(z: np.ndarray, steepness: float, tilts: tuple[float, ...] = TILTS) -> np.ndarray:
    """N x T: how much likelier each tilt makes a score of z sigmas to the label's person, who is someone else.

    All scores under 0 count as one outcome.
    """
    z, shifts = z[:, None], np.array(tilts, z.dtype)
    negative = np.array([2 * NORMAL.cdf(-tilt) for tilt in tilts], z.dtype)
    above = np.maximum(z, 0)
    return np.where(z < 0, negative, np.exp(log_impostor(above - shifts, steepness) - log_impostor(above, steepness)))
