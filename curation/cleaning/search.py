"""The one search: the nearest unit vectors by cosine, exact in PyTorch or approximate in faiss."""

from dataclasses import dataclass

import numpy as np
import torch

from curation.cleaning.arrays import take, unit

QUERY_BLOCK, TARGET_BLOCK = 1024, 4096


@dataclass(frozen=True)
class Search:
    mode: str = "auto"
    device: str = "cpu"

    def nearest(
        self, queries: np.ndarray, rows: np.ndarray, targets: np.ndarray, among: np.ndarray, k: int
    ) -> np.ndarray:
        """For each of queries[rows], its k nearest of targets[among], nearest first, as rows of `targets`."""
        k = min(k, len(among))
        found = np.empty((len(rows), k), np.int32)
        if not found.size:
            return found
        index = [unit(take(targets, among[s : s + TARGET_BLOCK])) for s in range(0, len(among), TARGET_BLOCK)]
        for start in range(0, len(rows), QUERY_BLOCK):
            block = take(queries, rows[start : start + QUERY_BLOCK])
            hits = [(block @ part.T).topk(min(k, len(part))) for part in index]
            scores = torch.cat([hit.values for hit in hits], 1)
            places = torch.cat([hit.indices + n * TARGET_BLOCK for n, hit in enumerate(hits)], 1)
            found[start : start + QUERY_BLOCK] = among[places.gather(1, scores.topk(k).indices).numpy()]
        return found
