"""Tight clusters of unit vectors, within each of many groups."""

import numpy as np
import torch

from curation.arrays.vectors import Matrix, grams


def tight_clusters(
    matrix: Matrix, group: np.ndarray, min_cosines: tuple[float, ...], device: torch.device | None = None
) -> np.ndarray:
    """T x N: for each of T falling thresholds, the row that leads each row's cluster, which may be the row itself.

    Each threshold clusters the leaders that the one before has left, so the clusters are nested.
    """
    leader = np.tile(np.arange(len(group)), (len(min_cosines), 1))
    for rows, cosine in grams(matrix, group, device):
        real = rows >= 0
        place = np.broadcast_to(np.arange(rows.shape[1]), rows.shape)
        free = real
        for level, min_cosine in enumerate(min_cosines):
            found = _lead(cosine, torch.from_numpy(free).to(cosine.device), min_cosine).cpu().numpy()
            place = np.take_along_axis(found, place, 1)
            leader[level, rows[real]] = np.take_along_axis(rows, place, 1)[real]
            free = free & (found == np.arange(rows.shape[1]))
    return leader


def _lead(cosine: torch.Tensor, free: torch.Tensor, min_cosine: float) -> torch.Tensor:
    """B x M: the place of each item's leader, from B x M x M cosines. Only `free` items take part.

    The item with the most neighbours leads, and takes those that are close on average to these neighbours. This repeats
    on the rest. An average, unlike a chain of links, does not cross from one cluster to the next.
    """
    places = torch.arange(free.shape[1], device=free.device)
    leader, groups = places.repeat(len(free), 1), torch.arange(len(free), device=free.device)
    close = (cosine >= min_cosine).float()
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
        total = (circle[:, None] @ cosine)[:, 0] - circle
        members = (itself | (total >= min_cosine * (circle.sum(1, keepdim=True) - circle))) & (left > 0)
        members &= active[:, None]
        leader[groups] = torch.where(members, head[:, None], leader[groups])
        left = left * ~members
