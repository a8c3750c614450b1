"""The one loader. An image's place and its augmentation depend only on the seed, the epoch and the position."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch

from curation.heads.process_group import ProcessGroup
from curation.training.sources import Source

MAX_THREADS = 8


class Stream(IntEnum):
    """Keeps the random numbers of each use apart."""

    ORDER = 1
    AUGMENT = 2
    STEP = 3
    PAIRS = 4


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


def load(
    source: Source,
    order: np.ndarray,
    workers: ProcessGroup,
    first: int = 0,
    seed_and_epoch: tuple[int, int] | None = None,
) -> Generator[Batch, None, None]:
    """The batches of `order` from `first` on, read ahead by threads, and augmented if there is a seed."""
    batch_size = order.shape[1]
    part, on_gpu = workers.part(batch_size), workers.device.type == "cuda"

    def read(index: int) -> tuple[torch.Tensor, torch.Tensor]:
        seeds = None
        if seed_and_epoch:
            seed, epoch = seed_and_epoch
            seeds = [(seed, Stream.AUGMENT, epoch, index * batch_size + slot) for slot in range(batch_size)[part]]
        inputs, variations = source.read(order[index, part], seeds)
        return inputs.pin_memory() if on_gpu else inputs, variations

    threads = min(MAX_THREADS, max(1, torch.get_num_threads() // (1 if on_gpu else 4)))
    waiting = iter(range(first, len(order)))
    ahead: deque[Future[tuple[torch.Tensor, torch.Tensor]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for index in range(first, len(order)):
            while len(ahead) <= threads and (later := next(waiting, None)) is not None:
                ahead.append(pool.submit(read, later))
            inputs, variations = (tensor.to(workers.device, non_blocking=True) for tensor in ahead.popleft().result())
            yield Batch(torch.from_numpy(order[index]), inputs, variations)
