"""The cleaner's costly work, here or on a cluster's GPUs: one runs the rounds, and all share the large searches."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from curation.arrays.search import PROBES, Search
from curation.arrays.vectors import Matrix, fill, take, unit
from curation.cleaning.cleaner import Workplace
from curation.cleaning.model.photos import Images
from curation.config import RuntimeSettings
from curation.models.hardware import choose_device
from curation.runtime import cluster, spread
from curation.runtime.gpus import GpuWorker, cluster_gpus

SHARED_PAIRS = 1e12  # queries x targets past which a search repays sending them to other GPUs

Result = TypeVar("Result")


def _search_all(mode: str, queries: np.ndarray, targets: np.ndarray, k: int, probes: int) -> np.ndarray:
    search = Search(mode, choose_device("cuda"))
    return search.nearest(queries, np.arange(len(queries)), targets, np.arange(len(targets)), k, probes)


@dataclass(frozen=True)
class SharedSearch(Search):
    """Each GPU of the pool, this process's among them, takes a part of the queries."""

    pool: cluster.Pool

    @cached_property
    def _others(self) -> list[GpuWorker]:
        """They end when this process does."""
        return [GpuWorker(lambda: _search_all, self.pool) for _ in range(self.pool.workers - 1)]

    def _to_send(self, matrix: Matrix, rows: np.ndarray) -> np.ndarray:
        def directions(block: slice) -> torch.Tensor:
            return unit(take(matrix, rows[block]))

        return fill(np.empty((len(rows), matrix.shape[1]), np.float16), directions, matrix.shape[1], self.device)

    def nearest(
        self, queries: Matrix, rows: np.ndarray, targets: Matrix, among: np.ndarray, k: int, probes: int = PROBES
    ) -> np.ndarray:
        import ray

        if len(rows) * len(among) <= SHARED_PAIRS or not self._others:
            return super().nearest(queries, rows, targets, among, k, probes)
        own, *parts = np.array_split(rows, self.pool.workers)
        sent, names = ray.put(self._to_send(targets, among)), np.append(among, -1).astype(np.int32)
        answers = [
            other.start(self.mode, self._to_send(queries, part), sent, k, probes)
            for other, part in zip(self._others, parts, strict=True)
        ]
        found = super().nearest(queries, own, targets, among, k, probes)
        return np.concatenate([found, *(names[answer()] for answer in answers)])


def run_on_images(
    work: Callable[[Images, Workplace], Result],
    load: Callable[[Path | None], Images],
    runtime: RuntimeSettings,
    scratch: Path,
) -> Result:
    """Do `work` where the images are best loaded. `load` is told the folder for temporary files there."""
    with cluster_gpus(runtime) as pool:
        if pool:
            place = Workplace("cuda", make_search=partial(SharedSearch, pool=pool))
            with closing(GpuWorker(lambda: lambda: work(load(None), place), pool)) as worker:
                return worker()
    on_ray = cluster.wants_ray(runtime, large=False) and choose_device(runtime.device).type == "cpu"
    place = Workplace(runtime.device, scratch, partial(spread.map_arrays, runtime=runtime) if on_ray else None)
    return work(load(scratch), place)
