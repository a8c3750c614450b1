"""The one search: the nearest vectors by cosine, exact in PyTorch or approximate in faiss, on either device."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from curation.arrays.threads import side_by_side
from curation.arrays.vectors import Matrix, block_rows, blocks, fill, room, take, unit
from curation.errors import CurationError
from curation.models.hardware import choose_precision, release_memory

APPROXIMATE_PAIRS = 1e8  # queries x targets past which `auto` takes faiss, on a CPU
GPU_APPROXIMATE_PAIRS = 1e13  # and on a GPU, if faiss was built for one
INDEX_QUERIES = 4096  # fewer than this are answered exactly by `auto`, in the time that an index takes to build
HALF_PRECISION_PAIRS = 1e8  # past which exact search ranks in 16 bits, if the hardware has them
EXACT_TARGETS = 2048  # no more than this are always searched exactly: too few to train an index on
TILE_TARGETS = {"cpu": 4096, "cuda": 65536}  # of one matrix product
FOLD = 16  # a product's columns are first compared in sets of this many
LIST_SIZE, PROBES = 400, 64  # of the faiss index: targets in a list, and lists read
FEW_PROBES = 16  # will do for centers, whose matches are close, and for lone images, where any one pair is enough
KEPT_ENERGY, WIDTH_STEP = 0.9, 128  # it keeps a multiple of this many directions, in at most as many 4-bit codes
PROJECTION_SAMPLE = 1 << 15  # the most targets from which those directions are found
CODEBOOK_ROUNDS = 5  # of k-means, for each code's 16 values

Hits = tuple[torch.Tensor, torch.Tensor]  # queries x k: scores, highest first, and positions among the targets
Index = Callable[[Matrix, np.ndarray], Hits]  # for some rows of a matrix of queries


@dataclass(frozen=True)
class Search:
    mode: str
    device: torch.device

    def __post_init__(self) -> None:
        if self.mode == "approximate" and not find_spec("faiss"):
            raise CurationError("evolve.search is `approximate`, which needs faiss: install curation[cpu].")

    def nearest(
        self,
        queries: Matrix,
        rows: np.ndarray,
        targets: Matrix,
        among: np.ndarray,
        k: int,
        probes: int = PROBES,
    ) -> np.ndarray:
        """For each of queries[rows], its k nearest of targets[among], as rows of `targets`; -1 where none was found.

        Targets that do not fit on a GPU are searched a part at a time.
        """
        k, pairs = min(k, len(among)), len(rows) * len(among)
        if not k * len(rows):
            return np.empty((len(rows), k), np.int32)
        approximate = self._wants_index(len(rows), len(among))
        precision = choose_precision(self.device) if pairs > HALF_PRECISION_PAIRS else torch.float32

        def search(part: np.ndarray) -> Hits:
            if approximate and len(part) > EXACT_TARGETS:
                index = _approximate(targets, part, k, probes, self.device)
            else:
                index = _exact(targets, part, min(k, len(part)), self.device, precision)
            scores, places = index(queries, rows)
            return scores, torch.from_numpy(np.append(part, -1).astype(np.int32))[places]

        size = len(among) * targets.shape[1] * precision.itemsize
        parts = min(len(among), 1 + size // max(1, room(self.device))) if self.device.type == "cuda" else 1
        return _best_hits([search(part) for part in np.array_split(among, parts)], k)[1].numpy()

    def _wants_index(self, queries: int, targets: int) -> bool:
        if self.mode != "auto":
            return self.mode == "approximate"
        if queries < INDEX_QUERIES or not find_spec("faiss"):
            return False
        if self.device.type == "cuda":
            return queries * targets > GPU_APPROXIMATE_PAIRS and _faiss_runs_on(self.device)
        return queries * targets > APPROXIMATE_PAIRS


def _best_hits(hits: list[Hits], k: int) -> Hits:
    if len(hits) == 1:
        return hits[0]
    scores, places = (torch.cat(columns, 1) for columns in zip(*hits, strict=True))
    scores, best = scores.topk(k)
    return scores, places.gather(1, best)


def _top(scores: torch.Tensor, k: int) -> Hits:
    """As `topk`, but quicker: the k highest lie in the k sets of columns whose own highest are highest."""
    sets = scores.shape[1] // FOLD
    if scores.shape[1] % FOLD or sets <= k:
        return scores.topk(min(k, scores.shape[1]))
    chosen = scores.view(-1, FOLD, sets).amax(1).topk(k, sorted=False).indices
    columns = (chosen[:, None] + sets * torch.arange(FOLD, device=scores.device)[:, None]).flatten(1)
    values, best = scores.gather(1, columns).topk(k)
    return values, columns.gather(1, best)


def _exact(targets: Matrix, among: np.ndarray, k: int, device: torch.device, precision: torch.dtype) -> Index:
    width = min(TILE_TARGETS[device.type], block_rows(targets.shape[1], device))
    starts = sorted({*range(0, len(among), width), len(among) // FOLD * FOLD, len(among)})
    tiles = {a: unit(take(targets, among[a:b], device)).to(precision) for a, b in pairwise(starts)}

    def search(queries: Matrix, rows: np.ndarray) -> Hits:
        units = unit(take(queries, rows, device)).to(precision)
        hits = [(start, *_top(units @ tile.T, k)) for start, tile in tiles.items()]
        scores, places = _best_hits([(scores, places + start) for start, scores, places in hits], k)
        return scores.float().cpu(), places.cpu()

    def search_all(queries: Matrix, rows: np.ndarray) -> Hits:
        row_values = max(min(width, len(among)) // 2, queries.shape[1])
        jobs = ((queries, rows[block]) for block in blocks(len(rows), row_values, device))
        return _stacked(side_by_side(search, jobs, device))

    return search_all


def _stacked(hits: Iterable[Hits]) -> Hits:
    scores, places = zip(*((scores, places.int()) for scores, places in hits), strict=True)
    return torch.cat(scores), torch.cat(places)


def _faiss_runs_on(device: torch.device) -> bool:
    import faiss

    return device.type == "cuda" and faiss.get_num_gpus() > 0


def _projection(sample: torch.Tensor) -> torch.Tensor:
    """D x W: the directions that hold most of the sample, turned at random so that each code gets an equal share."""
    values, axes = torch.linalg.eigh(sample.T @ sample)
    kept = int((values.flip(0).cumsum(0) < KEPT_ENERGY * values.sum()).sum()) + 1
    width = -(-kept // WIDTH_STEP) * WIDTH_STEP
    turn = torch.linalg.qr(torch.randn(width, width, generator=torch.Generator().manual_seed(0))).Q
    return axes[:, -width:] @ turn[: len(axes)].to(axes.device)


def _empty_index(width: int, lists: int, probes: int, device: torch.device) -> Any:
    """Inverted lists: of 4-bit product codes on a CPU, and of a byte for each value on a GPU, which lacks those."""
    import faiss

    index: Any
    if _faiss_runs_on(device):
        index = faiss.index_factory(width, f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT)
        index.nprobe = min(probes, lists)
        release_memory(device)
        number = torch.cuda.current_device() if device.index is None else device.index
        return faiss.index_cpu_to_gpu(faiss.StandardGpuResources(), number, index)
    layout = (f"IVF{lists}," if lists > probes else "") + f"PQ{min(width // 2, WIDTH_STEP)}x4fs"
    index = faiss.index_factory(width, layout, faiss.METRIC_INNER_PRODUCT)
    index.pq.cp.niter = CODEBOOK_ROUNDS
    if lists > probes:
        index.nprobe = probes
    return index


def _approximate(targets: Matrix, among: np.ndarray, k: int, probes: int, device: torch.device) -> Index:
    """Callers score each hit again from the vectors, so only a miss costs anything."""
    lists = int(min(len(among) / LIST_SIZE, 2 * len(among) ** 0.5))
    drawn = among[:: max(1, len(among) // max(EXACT_TARGETS, 40 * lists))]
    projection = _projection(unit(take(targets, drawn[:: 1 + len(drawn) // PROJECTION_SAMPLE], device)))
    width = projection.shape[1]

    def projected(matrix: Matrix, rows: np.ndarray) -> np.ndarray:
        def project(block: slice) -> torch.Tensor:
            return unit(take(matrix, rows[block], device)) @ projection

        return fill(np.empty((len(rows), width), np.float32), project, matrix.shape[1], device)

    index = _empty_index(width, lists, probes, device)
    index.train(projected(targets, drawn))
    for block in blocks(len(among), width, device):
        index.add(projected(targets, among[block]))

    def search_all(queries: Matrix, rows: np.ndarray) -> Hits:
        found = (index.search(projected(queries, rows[block]), k) for block in blocks(len(rows), width, device))
        return _stacked((torch.from_numpy(scores), torch.from_numpy(places)) for scores, places in found)

    return search_all
