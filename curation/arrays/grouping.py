"""Grouping and gathering over large arrays, in bounded memory."""

from collections.abc import Iterator

import numpy as np
import torch

BLOCK_VALUES = 1 << 21  # values handled at a time: a few megabytes, which stay in the cache


def blocks(rows: int, width: int) -> Iterator[slice]:
    step = max(1, BLOCK_VALUES // width)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def take(vectors: np.ndarray, rows: np.ndarray | slice) -> torch.Tensor:
    """A float32 copy of some rows of an array of any float type, which may be mapped from disk."""
    return torch.from_numpy(vectors[rows].copy() if isinstance(rows, slice) else vectors.take(rows, 0)).float()


def unit(vectors: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.normalize(vectors, dim=-1)


def lengths(vectors: np.ndarray) -> np.ndarray:
    return torch.from_numpy(vectors).norm(dim=1).numpy()


def dots(left: np.ndarray, a: np.ndarray, right: np.ndarray, b: np.ndarray) -> np.ndarray:
    """left[a[i]] · right[b[i]] for each i."""
    result = np.empty(len(a), np.float32)
    for block in blocks(len(a), 8 * left.shape[1]):
        result[block] = take(left, a[block]).mul_(take(right, b[block])).sum(1).numpy()
    return result


def group_sums(vectors: np.ndarray, group: np.ndarray, groups: int, weight: np.ndarray | None = None) -> np.ndarray:
    """The sum of each group's rows. Rows of group -1 are left out."""
    sums = torch.zeros(groups, vectors.shape[1])
    rows = np.flatnonzero(group >= 0)
    for block in blocks(len(rows), vectors.shape[1]):
        part = take(vectors, rows[block])
        if weight is not None:
            part *= take(weight, rows[block])[:, None]
        sums.index_add_(0, torch.from_numpy(group[rows[block]]).long(), part)
    return sums.numpy()


def ranks(group: np.ndarray) -> np.ndarray:
    """The position of each item in its run of equal values."""
    position = np.arange(len(group))
    return position - np.maximum.accumulate(np.where(np.diff(group, prepend=-1) != 0, position, 0))


def best_of(group: np.ndarray, score: np.ndarray, groups: int) -> np.ndarray:
    """The index of each group's highest score, the first of equals; -1 for a group with no item."""
    highest = np.full(groups, -np.inf)
    np.maximum.at(highest, group, score.astype(np.float64))
    winners = np.flatnonzero(score == highest[group])[::-1]
    best = np.full(groups, -1)
    best[group[winners]] = winners
    return best


def lookup(values: np.ndarray, index: np.ndarray, missing: float = -1) -> np.ndarray:
    """values[index], with `missing` where the index is -1."""
    return np.append(values, np.array(missing, values.dtype))[index]


def cells(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct pairs (a, b) in order, and how often each occurs. Pairs that hold a -1 are left out."""
    codes, counts = np.unique(pair_codes(a, b)[(a >= 0) & (b >= 0)], return_counts=True)
    return codes >> 32, codes & 0xFFFFFFFF, counts


def commonest(group: np.ndarray, value: np.ndarray, groups: int) -> np.ndarray:
    """The value that each group has most often; -1 for a group with none."""
    owner, candidate, counts = cells(group, value)
    return lookup(candidate, best_of(owner, counts, groups))


def pair_codes(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a.astype(np.int64) << 32 | b


def find(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted value is in a sorted array of values that are not negative, or -1."""
    position = np.searchsorted(ordered, wanted)
    return np.where(np.append(ordered, -1)[position] == wanted, np.where(wanted < 0, -1, position), -1)


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -log_odds))


def logit(probability: float) -> float:
    return float(np.log(probability / (1 - probability))) if probability < 1 else np.inf


def grams(vectors: np.ndarray, group: np.ndarray, limit: int = 256) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The cosines within each group of unit vectors, in batches: rows (B x M) and cosines (B x M x M).

    Padding has row -1 and cosine 0. A group of more than `limit` rows is cut into even pieces of consecutive rows,
    so the work is linear. Group -1 and groups of one are skipped.
    """
    rows = np.flatnonzero(group >= 0)
    rows = rows[np.argsort(group[rows], kind="stable")]
    size = np.bincount(group[rows])[group[rows]]
    starts = np.flatnonzero(ranks(group[rows]) % np.ceil(size / np.ceil(size / limit)) == 0)
    sizes = np.diff(starts, append=len(rows))
    widths = np.ceil(2 ** (np.ceil(2 * np.log2(sizes)) / 2)).astype(int)
    for width in np.unique(widths[sizes > 1]):
        pieces = np.flatnonzero(widths == width)
        for block in blocks(len(pieces), width * max(width, vectors.shape[1])):
            real = np.arange(width) < sizes[pieces[block], None]
            batch = rows[(starts[pieces[block], None] + np.arange(width)) * real]
            members = take(vectors, batch).mul_(torch.from_numpy(real)[..., None])
            yield np.where(real, batch, -1), (members @ members.mT).numpy()
