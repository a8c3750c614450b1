"""Tight clusters of unit vectors, within each of many groups."""

import numpy as np
import torch

from curation.arrays.threads import side_by_side
from curation.arrays.vectors import Matrix, batches_of_groups, take


def tight_clusters(
    matrix: Matrix, group: np.ndarray, min_cosines: tuple[float, ...], device: torch.device | None = None
) -> np.ndarray:
    """T x N: for each of T falling thresholds, the row that leads each row's cluster, which may be the row itself.

    Each threshold clusters the leaders that the one before has left, so the clusters are nested.
    """
    leader = np.tile(np.arange(len(group)), (len(min_cosines), 1))

    def cluster(rows: np.ndarray) -> None:
        real, members = rows >= 0, take(matrix, rows, device)
        free = torch.from_numpy(real).to(members.device)
        members *= free[..., None]
        cosine = members @ members.mT
        cosine.diagonal(dim1=1, dim2=2).zero_()
        nearest, places = cosine.amax(2), torch.arange(rows.shape[1], device=free.device)
        place = places.expand(rows.shape)
        for level, min_cosine in enumerate(min_cosines):
            found = _lead_among(cosine, free & (nearest >= min_cosine), min_cosine)
            place, free = found.gather(1, place), free & (found == places)
            leader[level, rows[real]] = np.take_along_axis(rows, place.cpu().numpy(), 1)[real]

    list(side_by_side(cluster, zip(batches_of_groups(group, matrix.shape[1], device)), device))
    return leader


def _lead_among(cosine: torch.Tensor, free: torch.Tensor, min_cosine: float) -> torch.Tensor:
    """As `_lead`. Where few items are free, as when copies are sought, only their cosines are read."""
    most = int(free.sum(1).max())
    if 2 * most > free.shape[1]:
        return _lead(cosine, free, min_cosine)
    leader = torch.arange(free.shape[1], device=free.device).repeat(len(free), 1)
    if most < 2:
        return leader
    few, groups = (~free).byte().argsort(dim=1, stable=True)[:, :most], torch.arange(len(free), device=free.device)
    among = cosine[groups[:, None], few].gather(2, few[:, None].expand(-1, most, -1))
    return leader.scatter_(1, few, few.gather(1, _lead(among, free.gather(1, few), min_cosine)))


def _lead(cosine: torch.Tensor, free: torch.Tensor, min_cosine: float) -> torch.Tensor:
    """B x M: the place of each item's leader, from B x M x M cosines with 0 on the diagonal. Only `free` items count.

    The item with the most neighbours leads, and takes those that are close on average to these neighbours. This repeats
    on the rest. An average, unlike a chain of links, does not cross from one cluster to the next.
    """
    places = torch.arange(free.shape[1], device=free.device)
    leader, groups = places.repeat(len(free), 1), torch.arange(len(free), device=free.device)
    close = torch.ge(cosine, min_cosine, out=torch.empty_like(cosine))
    close.diagonal(dim1=1, dim2=2).zero_()
    left = free.float()
    while True:
        most, head = ((left[:, None] @ close)[:, 0] * left).max(1)
        active = most > 0
        if not active.any():
            return leader
        if 2 * active.sum() < len(active):
            groups, cosine, close, left, head, active = (x[active] for x in (groups, cosine, close, left, head, active))
        itself = places == head[:, None]
        circle = close[torch.arange(len(head), device=head.device), head] * left + itself
        total = (circle[:, None] @ cosine)[:, 0]
        members = (itself | (total >= min_cosine * (circle.sum(1, keepdim=True) - circle))) & (left > 0)
        members &= active[:, None]
        leader[groups] = torch.where(members, head[:, None], leader[groups])
        left = left * ~members
