"""The one loader. An image's place and its augmentation depend only on the seed, the epoch and the position."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch

from curation.heads.team import Team
from curation.training.sources import Source

MAX_THREADS = 8


class Stream(IntEnum):
    """Keeps the random numbers of each use apart."""

    ORDER = 1
    AUGMENT = 2
    STEP = 3


@dataclass(frozen=True)
class Batch:
    rows: torch.Tensor  # of the whole batch
    inputs: torch.Tensor  # this worker's part of it, on its device


def epoch_order(rows: np.ndarray, batch_size: int, seed: int, epoch: int) -> np.ndarray:
    """Batches x batch_size: a shuffle of all `rows`. The first of them come again to fill the last batch."""
    order = np.random.default_rng((seed, Stream.ORDER, epoch)).permutation(rows)
    return np.resize(order, (-(-len(rows) // batch_size), batch_size))


def load(
    source: Source, order: np.ndarray, team: Team, first: int = 0, seed_and_epoch: tuple[int, int] | None = None
) -> Iterator[Batch]:
    """The batches of `order` from `first` on, read ahead by threads, and augmented if there is a seed."""
    batch_size = order.shape[1]
    part, on_gpu = team.part(batch_size), team.device.type == "cuda"

    def read(index: int) -> torch.Tensor:
        seeds = None
        if seed_and_epoch:
            seed, epoch = seed_and_epoch
            seeds = [(seed, Stream.AUGMENT, epoch, index * batch_size + slot) for slot in range(batch_size)[part]]
        inputs = source.read(order[index, part], seeds)
        return inputs.pin_memory() if on_gpu else inputs

    threads = min(MAX_THREADS, max(1, torch.get_num_threads() // (1 if on_gpu else 4)))
    waiting = iter(range(first, len(order)))
    ahead: deque[Future[torch.Tensor]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for index in range(first, len(order)):
            while len(ahead) <= threads and (later := next(waiting, None)) is not None:
                ahead.append(pool.submit(read, later))
            yield Batch(torch.from_numpy(order[index]), ahead.popleft().result().to(team.device, non_blocking=True))
