"""The one search: the nearest vectors by cosine, exact in PyTorch or approximate in faiss."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import torch

from curation.arrays.vectors import Matrix, blocks, take, unit
from curation.errors import CurationError
from curation.models.hardware import choose_precision

APPROXIMATE_PAIRS = 1e8  # queries x targets past which `auto` takes faiss, on a CPU
HALF_PRECISION_PAIRS = 1e8  # past which exact search ranks in 16 bits, if the hardware has them
EXACT_TARGETS = 2048  # no more than this are always searched exactly: too few to train an index on
BLOCK = {"cpu": (1024, 4096), "cuda": (8192, 65536)}  # queries and targets of one matrix product
LIST_SIZE, PROBES = 400, 64  # of the faiss index: targets in a list, and lists read
FEW_PROBES = 16  # will do for centers, whose matches are close, and for lone images, where any one pair is enough
KEPT_ENERGY, WIDTH_STEP = 0.9, 128  # it keeps a multiple of this many directions, in at most as many 4-bit codes

Index = Callable[[torch.Tensor], np.ndarray]  # from queries to positions among the targets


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
        """For each of queries[rows], its k nearest of targets[among], as rows of `targets`; -1 where none was found."""
        k, pairs = min(k, len(among)), len(rows) * len(among)
        found = np.empty((len(rows), k), np.int32)
        if not found.size:
            return found
        large = pairs > APPROXIMATE_PAIRS and self.device.type == "cpu" and find_spec("faiss")
        if len(among) > EXACT_TARGETS and (self.mode == "approximate" or (self.mode == "auto" and large)):
            index = _approximate(targets, among, k, probes)
        else:
            precision = choose_precision(self.device) if pairs > HALF_PRECISION_PAIRS else torch.float32
            index = _exact(targets, among, k, self.device, precision)
        names = np.append(among, -1)
        for block in blocks(len(rows), 256):
            found[block] = names[index(unit(take(queries, rows[block])))]
        return found


def _exact(targets: Matrix, among: np.ndarray, k: int, device: torch.device, precision: torch.dtype) -> Index:
    height, width = BLOCK["cpu" if device.type == "cpu" else "cuda"]
    starts = range(0, len(among), width)
    parts = [unit(take(targets, among[start : start + width])).to(device, precision) for start in starts]

    def search(queries: torch.Tensor) -> torch.Tensor:
        hits = [(queries @ part.T).topk(min(k, len(part))) for part in parts]
        places = torch.cat([hit.indices + start for hit, start in zip(hits, starts, strict=True)], 1)
        return places.gather(1, torch.cat([hit.values for hit in hits], 1).topk(k).indices)

    return lambda queries: torch.cat([search(q) for q in queries.to(device, precision).split(height)]).cpu().numpy()


def _projection(sample: torch.Tensor) -> torch.Tensor:
    """D x W: the directions that hold most of the sample, turned at random so that each code gets an equal share."""
    values, axes = torch.linalg.eigh(sample.T @ sample)
    kept = int((values.flip(0).cumsum(0) < KEPT_ENERGY * values.sum()).sum()) + 1
    width = -(-kept // WIDTH_STEP) * WIDTH_STEP
    turn = torch.linalg.qr(torch.randn(width, width, generator=torch.Generator().manual_seed(0))).Q
    return axes[:, -width:] @ turn[: len(axes)]


def _approximate(targets: Matrix, among: np.ndarray, k: int, probes: int) -> Index:
    """Inverted lists of product codes. Callers score each hit again from the vectors, so only a miss costs anything."""
    import faiss

    lists = int(min(len(among) / LIST_SIZE, 2 * len(among) ** 0.5))
    sample = unit(take(targets, among[:: max(1, len(among) // max(EXACT_TARGETS, 40 * lists))])).cpu()
    projection = _projection(sample)
    width = projection.shape[1]
    layout = (f"IVF{lists}," if lists > probes else "") + f"PQ{min(width // 2, WIDTH_STEP)}x4fs"
    index = faiss.index_factory(width, layout, faiss.METRIC_INNER_PRODUCT)
    index.train((sample @ projection).numpy())
    for block in blocks(len(among), targets.shape[1]):
        index.add((unit(take(targets, among[block])).cpu() @ projection).numpy())
    if lists > probes:
        faiss.extract_index_ivf(index).nprobe = probes
    return lambda queries: index.search((queries.cpu() @ projection).numpy(), k)[1]
