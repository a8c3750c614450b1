"""How crowded the space is around a face. Where the teacher is poor, as on infants or masks, strangers score high."""

import math
from functools import reduce

import numpy as np
import torch

from curation.arrays.threads import side_by_side
from curation.arrays.vectors import Matrix, block_rows, fill, largest, take, unit
from curation.cleaning.constants import COHORT, CROWD_SHARE, CROWD_SIGMAS, EPSILON, PRIOR_COUNT, TAIL_SIGMAS
from curation.cleaning.model.scores import NORMAL
from curation.models.hardware import choose_precision


class Cohort:
    """Some centers, on which any face's scores to other people are sampled."""

    def __init__(self, sums: torch.Tensor, person: np.ndarray, impostor_spread: float) -> None:
        """`person` is that of each row of `sums`, or -1 to leave the row out."""
        everyone = np.flatnonzero(person >= 0)
        rows = everyone[:: 1 + len(everyone) // COHORT]
        self.precision = choose_precision(sums.device) if len(rows) < len(everyone) else torch.float32
        self.centers = unit(take(sums, rows)).to(self.precision)
        self.person = torch.from_numpy(person[rows]).to(sums.device, torch.float32)
        self.usual = impostor_spread

    def sigma(self, matrix: Matrix, rows: np.ndarray, person: np.ndarray) -> np.ndarray:
        """For each of the rows, the sigma of a Gaussian whose highest draws would match its nearest other people.

        Each row's own `person` is left out, or its best match if that is -1. A small cohort counts for little.
        """
        size, device = len(self.centers), self.centers.device
        crowd = min(size // 2, max(PRIOR_COUNT, round(CROWD_SHARE * size)))
        if not crowd:
            return np.full(len(rows), self.usual, np.float32)
        limit = min(math.tanh(CROWD_SIGMAS * self.usual), 1 - EPSILON)

        def crowd_score(block: slice) -> torch.Tensor:
            cosine = (unit(take(matrix, rows[block], device)).to(self.precision) @ self.centers.T).float()
            own = torch.from_numpy(person[block]).to(self.person)
            if (person[block] < 0).any():
                own = torch.where(own >= 0, own, self.person[cosine.argmax(1)])
            mask = torch.empty_like(cosine)  # on a CPU, boolean masks are several times slower
            cosine.mul_(torch.le(cosine, limit, out=mask)).mul_(torch.ne(own[:, None], self.person, out=mask))
            return largest(cosine, crowd).clamp(min=0).atanh().mean(1)

        highest = fill(np.empty(len(rows), np.float32), crowd_score, 2 * (size + matrix.shape[1]), device)
        expected = np.mean([NORMAL.inv_cdf(1 - (rank + 0.5) / size) for rank in range(crowd)], dtype=np.float32)
        trust = size / (size + 2 * PRIOR_COUNT)
        return np.maximum(trust * highest / expected + (1 - trust) * self.usual, self.usual / 2)


def tail_steepness(faces: torch.Tensor, sigma: np.ndarray, centers: torch.Tensor, center_sigma: np.ndarray) -> float:
    """How fast two people's scores thin out, which decides how many people can be told apart. At least 1.

    Some faces are scored against all centers. Each face's best match is its own person. The others are counted above
    a level that few faces would reach at a steepness of 1, and the tail is made to pass through that count.
    """
    beyond = math.log(NORMAL.pdf(TAIL_SIGMAS) / TAIL_SIGMAS * len(centers) / CROWD_SHARE) / TAIL_SIGMAS
    own, other = (torch.from_numpy(np.sqrt(values)).to(centers) for values in (sigma, center_sigma))
    own, precision = own * (TAIL_SIGMAS + beyond), choose_precision(centers.device)
    rough, rounding = faces.to(precision).T, 2 * torch.finfo(precision).eps

    def count_above(some: torch.Tensor) -> torch.Tensor:
        """Centers of like sigma have like levels, so a rough look at the lowest rules out nearly every face."""
        highest = (centers[some].to(precision) @ rough).amax(0).float()
        near = (highest + rounding > torch.tanh(own * other[some].min())).nonzero()[:, 0]
        above = faces[near] @ centers[some].T > torch.outer(own[near], other[some]).tanh_()
        return own.new_zeros(len(faces)).index_copy_(0, near, above.sum(1).float())

    parts = other.argsort().split(block_rows(2 * len(faces), centers.device))
    count = int((reduce(torch.add, side_by_side(count_above, zip(parts), centers.device)) - 1).clamp(min=0).sum())
    fewer = math.log((CROWD_SHARE * len(faces) + 1) / (count + 1))
    return max(1, 1 + fewer / (1 + TAIL_SIGMAS * beyond))
