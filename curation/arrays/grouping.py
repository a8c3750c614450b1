"""Bookkeeping over groups of rows. A group is a whole number from 0, and -1 is none."""

import numpy as np


def records(kind: np.dtype, *columns: np.ndarray | float) -> np.ndarray:
    """A structured array from its columns, in the order of its fields."""
    table = np.empty(np.broadcast(*columns).shape, kind)
    for name, column in zip(kind.names or (), columns, strict=True):
        table[name] = column
    return table


def totals(group: np.ndarray, groups: int, values: np.ndarray | None = None) -> np.ndarray:
    """The sum of each group's values, or without values the number of its items."""
    return np.bincount(group + 1, values, groups + 1)[1:]


def means(group: np.ndarray, groups: int, values: np.ndarray) -> np.ndarray:
    """The mean of each group's values; 0 for a group with none."""
    return totals(group, groups, values) / np.maximum(totals(group, groups), 1)


def without_singles(group: np.ndarray) -> np.ndarray:
    """With -1 for the items that are alone in their group."""
    return np.where(np.bincount(group + 1)[group + 1] > 1, group, -1)


def ranks(group: np.ndarray) -> np.ndarray:
    """The position of each item in its run of equal values."""
    position = np.arange(len(group))
    return position - np.maximum.accumulate(np.where(np.diff(group, prepend=-1) != 0, position, 0))


def firsts(table: np.ndarray) -> np.ndarray:
    """Whether each entry of a narrow table is the first of its value in its row."""
    columns = np.ascontiguousarray(table.T)
    return np.stack([(columns[:number] != column).all(0) for number, column in enumerate(columns)], 1)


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
