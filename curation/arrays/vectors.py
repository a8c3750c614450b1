"""Products and sums over the rows of a large matrix, in bounded memory, on the device that holds it."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from curation.arrays import IN_MEMORY_BYTES
from curation.arrays.grouping import ranks

BLOCK_VALUES = {"cpu": 1 << 21, "cuda": 1 << 27}  # handled at a time; on a CPU, few enough to stay in the cache
GPU_SHARE = 0.4  # of a GPU's free memory, the most that one matrix may take
PIECE_ROWS = 256  # a larger group is compared in pieces, so that the work is linear

Matrix = np.ndarray | torch.Tensor  # of any float type. An array may be mapped from disk


def allocate(rows: int, dimension: int, scratch: Path | None) -> np.ndarray:
    """A float16 matrix: in memory, or, if it is large, in a file that goes when the matrix does."""
    if 2 * rows * dimension <= IN_MEMORY_BYTES:
        return np.empty((rows, dimension), np.float16)
    with tempfile.TemporaryFile(dir=scratch) as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error now, not a bus error later
            os.posix_fallocate(file.fileno(), 0, 2 * rows * dimension)
        return np.asarray(np.memmap(file, np.float16, "w+", shape=(rows, dimension)))


def resident(matrix: np.ndarray, device: torch.device) -> Matrix:
    """The matrix on a GPU if it fits there. Otherwise it stays, and its rows are sent as they are needed."""
    if device.type == "cuda" and matrix.nbytes <= GPU_SHARE * torch.cuda.mem_get_info(device)[0]:
        return torch.from_numpy(matrix).to(device)
    return matrix


def device_of(matrix: Matrix) -> torch.device:
    return matrix.device if isinstance(matrix, torch.Tensor) else torch.device("cpu")


def blocks(rows: int, width: int, device: torch.device | None = None) -> Iterator[slice]:
    step = max(1, BLOCK_VALUES["cuda" if device and device.type == "cuda" else "cpu"] // width)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def take(matrix: Matrix, rows: np.ndarray, device: torch.device | None = None) -> torch.Tensor:
    """A float32 copy of some rows, on `device`, or else where the matrix is. Row -1 is the last."""
    if isinstance(matrix, torch.Tensor) and matrix.is_cuda:
        return matrix[torch.as_tensor(rows, device=matrix.device)].to(device).float()
    return torch.from_numpy(np.asarray(matrix).take(rows, 0)).to(device).float()


def unit(vectors: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.normalize(vectors, dim=-1)


def lengths(matrix: Matrix) -> np.ndarray:
    return torch.as_tensor(matrix).norm(dim=1).cpu().numpy()


def dots(left: Matrix, a: np.ndarray, right: Matrix, b: np.ndarray) -> np.ndarray:
    """left[a[i]] · right[b[i]] for each i, computed where `right` is."""
    result, device = np.empty(len(a), np.float32), device_of(right)
    for block in blocks(len(a), 8 * left.shape[1], device):
        result[block] = take(left, a[block], device).mul_(take(right, b[block])).sum(1).cpu().numpy()
    return result


def group_sums(
    matrix: Matrix, group: np.ndarray, groups: int, weight: np.ndarray | None = None, device: torch.device | None = None
) -> torch.Tensor:
    """The sum of each group's rows, on `device`, or else where the matrix is."""
    device, rows = device or device_of(matrix), np.flatnonzero(group >= 0)
    sums = torch.zeros(groups, matrix.shape[1], device=device)
    for block in blocks(len(rows), 4 * matrix.shape[1], device):
        part = take(matrix, rows[block], device)
        if weight is not None:
            part *= take(weight, rows[block], device)[:, None]
        sums.index_add_(0, torch.from_numpy(group[rows[block]]).to(device, torch.int64), part)
    return sums


def grams(
    matrix: Matrix, group: np.ndarray, device: torch.device | None = None
) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
    """The cosines within each group of unit vectors, in batches: rows (B x M) and cosines (B x M x M).

    Padding has row -1 and cosine 0. A large group is cut into even runs of rows, and a group of one is skipped.
    """
    rows = np.flatnonzero(group >= 0)
    rows = rows[np.argsort(group[rows], kind="stable")]
    size = np.bincount(group[rows])[group[rows]]
    starts = np.flatnonzero(ranks(group[rows]) % np.ceil(size / np.ceil(size / PIECE_ROWS)) == 0)
    sizes = np.diff(starts, append=len(rows))
    widths = np.ceil(2 ** (np.ceil(2 * np.log2(sizes)) / 2)).astype(int)
    for width in np.unique(widths[sizes > 1]):
        pieces = np.flatnonzero(widths == width)
        for block in blocks(len(pieces), width * max(width, matrix.shape[1]), device):
            real = np.arange(width) < sizes[pieces[block], None]
            batch = rows[(starts[pieces[block], None] + np.arange(width)) * real]
            members = take(matrix, batch, device)
            members *= torch.from_numpy(real).to(members.device)[..., None]
            yield np.where(real, batch, -1), members @ members.mT
