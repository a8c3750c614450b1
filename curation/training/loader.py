"""The one loader. An image's place and its augmentation depend only on the seed, the epoch and the position."""

import shutil
import sys
from collections.abc import Generator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from curation.heads.process_group import ProcessGroup
from curation.models.hardware import upload
from curation.training.sources import Source

MAX_PROCESSES = 12
IMAGES_PER_PROCESS = 2000  # of an epoch: fewer do not repay starting it
BATCHES_AHEAD = 2  # of each process
SHARED_MEMORY = "/dev/shm"  # through which the batches come; a container may have only 64 MiB


class Stream(IntEnum):
    """Keeps the random numbers of each use apart."""

    ORDER = 1
    AUGMENT = 2
    STEP = 3
    PAIRS = 4
    WEIGHTS = 5


@dataclass(frozen=True)
class Batch:
    rows: torch.Tensor  # of the whole batch
    inputs: torch.Tensor  # this worker's part of it, on its device
    variations: torch.Tensor  # of that part, for URL


def epoch_order(rows: np.ndarray, batch_size: int, seed: int, epoch: int) -> np.ndarray:
    """Batches x batch_size: a shuffle of all `rows`. The first of them come again to fill the last batch."""
    order = np.random.default_rng((seed, Stream.ORDER, epoch)).permutation(rows)
    return np.resize(order, (-(-len(rows) // batch_size), batch_size))


def pair_order(labels: np.ndarray, batch_size: int, seed: int, epoch: int) -> np.ndarray:
    """Like `epoch_order`, but slot i of a batch's second half is another image of slot i's label, if it has one."""
    rows = np.random.default_rng((seed, Stream.PAIRS, epoch)).permutation(np.flatnonzero(labels >= 0))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    starts = np.flatnonzero(np.diff(labels[rows], prepend=-1))
    following = np.roll(rows, -1)
    following[np.append(starts[1:], len(rows)) - 1] = rows[starts]
    places = epoch_order(np.arange(len(rows)), batch_size // 2, seed, epoch)
    return np.concatenate([rows[places], following[places], rows[places]], axis=1)[:, :batch_size]


@dataclass(frozen=True)
class _Parts(Dataset):
    """One worker's part of each batch."""

    source: Source
    order: np.ndarray
    part: slice
    seed_and_epoch: tuple[int, int] | None

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        seeds, batch_size = None, self.order.shape[1]
        if self.seed_and_epoch:
            seed, epoch = self.seed_and_epoch
            seeds = [(seed, Stream.AUGMENT, epoch, index * batch_size + slot) for slot in range(batch_size)[self.part]]
        return self.source.read(self.order[index, self.part], seeds)


def _processes(source: Source, order: np.ndarray, workers: ProcessGroup) -> int:
    """How many should decode and augment, which holds the GIL. With 0, the worker does it between its steps."""
    if not source.decoded_bytes or sys.platform != "linux":  # elsewhere they cannot be forked
        return 0
    cores = torch.get_num_threads()
    spare = cores - 1 if workers.device.type == "cuda" else cores // 4
    room = shutil.disk_usage(SHARED_MEMORY).free // (source.decoded_bytes * order.shape[1] * (BATCHES_AHEAD + 2))
    return min(MAX_PROCESSES, spare, room, order.size // workers.size // IMAGES_PER_PROCESS)


def load(
    source: Source,
    order: np.ndarray,
    workers: ProcessGroup,
    first: int = 0,
    seed_and_epoch: tuple[int, int] | None = None,
) -> Generator[Batch, None, None]:
    """The batches of `order` from `first` on, augmented if there is a seed."""
    processes, numbers = _processes(source, order[first:], workers), range(first, len(order))
    parts = DataLoader(
        _Parts(source, order, workers.part(order.shape[1]), seed_and_epoch),
        batch_size=None,
        sampler=numbers,
        num_workers=processes,
        prefetch_factor=BATCHES_AHEAD if processes else None,
        multiprocessing_context="fork" if processes else None,
        generator=torch.Generator(),  # or it would draw from the global one
    )
    for index, tensors in zip(numbers, parts, strict=True):
        yield Batch(torch.from_numpy(order[index]), *(upload(tensor, workers.device) for tensor in tensors))
