"""Products and sums over the rows of a large matrix, in bounded memory, on the device that holds it."""

import os
import tempfile
from collections.abc import Callable, Iterator
from itertools import starmap
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from curation.arrays import IN_MEMORY_BYTES
from curation.arrays.grouping import ranks
from curation.arrays.threads import side_by_side

CPU_BLOCK_VALUES = 1 << 21  # handled at a time: few enough to stay in the cache
GPU_BYTES_PER_VALUE = 256  # of a GPU's whole memory, for each value of a block
GPU_SHARE = 0.4  # of a GPU's free memory, the most that one matrix may take
PIECE_ROWS = 256  # a larger group is compared in pieces, so that the work is linear

Matrix = np.ndarray | torch.Tensor  # of any float type. An array may be mapped from disk
Filled = TypeVar("Filled", bound=Matrix)


def allocate(rows: int, dimension: int, scratch: Path | None) -> np.ndarray:
    """A float16 matrix: in memory, or, if it is large, in a file that goes when the matrix does."""
    if 2 * rows * dimension <= IN_MEMORY_BYTES:
        return np.empty((rows, dimension), np.float16)
    with tempfile.TemporaryFile(dir=scratch) as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error now, not a bus error later
            os.posix_fallocate(file.fileno(), 0, 2 * rows * dimension)
        return np.asarray(np.memmap(file, np.float16, "w+", shape=(rows, dimension)))


def room(device: torch.device) -> int:
    """The bytes that one more matrix may take on a GPU. A CPU has no room of its own."""
    if device.type != "cuda":
        return 0
    kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(GPU_SHARE * (torch.cuda.mem_get_info(device)[0] + kept))


def allocate_on(device: torch.device, rows: int, dimension: int, scratch: Path | None) -> Matrix:
    """A float16 matrix on a GPU if it fits there, and otherwise as from `allocate`."""
    if 2 * rows * dimension < room(device):
        return torch.empty(rows, dimension, dtype=torch.float16, device=device)
    return allocate(rows, dimension, scratch)


def resident(matrix: Matrix, device: torch.device) -> Matrix:
    """The matrix on a GPU if it fits there. Otherwise it stays, and its rows are sent as they are needed."""
    return torch.as_tensor(matrix).to(device) if matrix.nbytes < room(device) else matrix


def device_of(matrix: Matrix) -> torch.device:
    return matrix.device if isinstance(matrix, torch.Tensor) else torch.device("cpu")


def block_rows(width: int, device: torch.device | None = None) -> int:
    """How many rows to handle at a time."""
    on_gpu = device and device.type == "cuda"
    return max(1, (torch.cuda.mem_get_info(device)[1] // GPU_BYTES_PER_VALUE if on_gpu else CPU_BLOCK_VALUES) // width)


def blocks(rows: int, width: int, device: torch.device | None = None) -> Iterator[slice]:
    step = block_rows(width, device)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def fill(result: Filled, compute: Callable[[slice], torch.Tensor], width: int, device: torch.device | None) -> Filled:
    """Set `result` to what `compute` gives for each block of its rows. A row takes `width` values to compute."""
    target, parts = torch.as_tensor(result), [(block,) for block in blocks(len(result), width, device)]

    def put(block: slice) -> None:
        target[block] = compute(block).to(target.dtype)

    list(side_by_side(put, parts, device) if len(parts) > 1 else starmap(put, parts))
    return result


def take(matrix: Matrix, rows: np.ndarray, device: torch.device | None = None) -> torch.Tensor:
    """A float32 copy of some rows, on `device`, or else where the matrix is. Row -1 is the last."""
    if isinstance(matrix, torch.Tensor) and matrix.is_cuda:
        return matrix[torch.as_tensor(rows, device=matrix.device)].to(device).float()
    return torch.from_numpy(np.asarray(matrix).take(rows, 0)).to(device).float()


def unit(vectors: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.normalize(vectors, dim=-1)


def lengths(matrix: Matrix) -> np.ndarray:
    return torch.as_tensor(matrix).norm(dim=1).cpu().numpy()


def dots(left: Matrix, a: np.ndarray, right: Matrix, b: np.ndarray, device: torch.device | None = None) -> np.ndarray:
    """left[a[i]] · right[b[i]] for each i, computed on `device`, or else where `right` is."""
    device = device or device_of(right)

    def products(block: slice) -> torch.Tensor:
        return take(left, a[block], device).mul_(take(right, b[block], device)).sum(1)

    return fill(np.empty(len(a), np.float32), products, 8 * left.shape[1], device)


def largest(scores: torch.Tensor, k: int) -> torch.Tensor:
    """The k highest of each row, in any order. On a CPU the rows are overwritten, as NumPy is much faster at this."""
    if scores.is_cuda:
        return scores.topk(k, sorted=False).values
    scores.numpy().partition(-k)
    return scores[:, -k:]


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


def batches_of_groups(group: np.ndarray, dimension: int, device: torch.device | None = None) -> Iterator[np.ndarray]:
    """The rows of groups of like size, as B x M with -1 for padding.

    A large group is cut into even runs of rows, and a group of one is skipped.
    """
    rows = np.flatnonzero(group >= 0)
    rows = rows[np.argsort(group[rows], kind="stable")]
    size = np.bincount(group[rows])[group[rows]]
    starts = np.flatnonzero(ranks(group[rows]) % np.ceil(size / np.ceil(size / PIECE_ROWS)).astype(int) == 0)
    sizes = np.diff(starts, append=len(rows))
    widths = np.ceil(2 ** (np.ceil(2 * np.log2(sizes)) / 2)).astype(int)
    for width in np.unique(widths[sizes > 1]):
        pieces = np.flatnonzero(widths == width)
        for block in blocks(len(pieces), width * max(width, dimension), device):
            real = np.arange(width) < sizes[pieces[block], None]
            yield np.where(real, rows[(starts[pieces[block], None] + np.arange(width)) * real], -1)
