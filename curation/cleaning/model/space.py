"""The space in which faces are compared: embeddings in an order of their own, centered and whitened."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from curation.arrays.vectors import Matrix, allocate_on, fill, take, unit
from curation.cleaning.constants import EPSILON, KEPT_VARIANCE, PRIOR_COUNT, RIDGE
from curation.models.hardware import choose_precision


def positions(embeddings: Matrix, device: torch.device) -> np.ndarray:
    """Each embedding's place along a fixed direction. Equal places mean equal embeddings."""
    # Whole numbers times float16 values add up exactly in float64, so a row's place in its block cannot matter.
    limit = np.iinfo(np.int16).max
    direction = torch.from_numpy(np.random.default_rng(0).integers(-limit, limit, embeddings.shape[1]))
    direction = direction.to(device, torch.float64)

    def along(block: slice) -> torch.Tensor:
        return take(embeddings, np.arange(block.start, block.stop), device).double() @ direction

    return fill(np.empty(len(embeddings)), along, len(direction) * direction.element_size(), device)


def content_order(place: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Rows by label and then by place. Neither the order of the input nor the names of the labels affect it."""
    by_place = np.argsort(place, kind="stable")
    signature = np.bincount(label[by_place], np.sin(place[by_place]))
    rank = np.argsort(np.argsort(signature, kind="stable"))
    return by_place[np.argsort(rank[label[by_place]], kind="stable")]


@dataclass(frozen=True)
class Whitening:
    mean: torch.Tensor  # D
    matrix: torch.Tensor  # D x W, in the precision that it is applied in

    @classmethod
    def fit(cls, vectors: torch.Tensor, labels: int, large: bool) -> "Whitening":
        """(C + ridge)^-1/2 for the covariance C of a sample, so no label is trusted. With few labels it fades out."""
        mean = vectors.mean(0) * labels / (labels + PRIOR_COUNT)
        values, axes = torch.linalg.eigh(((vectors - mean).T @ (vectors - mean)).double())
        ridge = values.mean() * (RIDGE + len(values) / labels) + EPSILON
        # The very strongest directions may be single people, so they are pressed no harder.
        matrix = axes * (ridge / (values.clamp(max=values.quantile(KEPT_VARIANCE)) + ridge)).sqrt()
        if large:
            matrix = matrix[:, values.cumsum(0) >= (1 - KEPT_VARIANCE) * values.sum()]
        return cls(mean, matrix.to(choose_precision(mean.device) if large else torch.float32))

    def apply(self, embeddings: Matrix, rows: np.ndarray, scratch: Path | None) -> Matrix:
        """The given rows, whitened, as float16 vectors of unit length."""
        device = self.mean.device

        def whitened(block: slice) -> torch.Tensor:
            centered = take(embeddings, rows[block], device).sub_(self.mean).to(self.matrix.dtype)
            return unit((centered @ self.matrix).float())

        vectors = allocate_on(device, len(rows), self.matrix.shape[1], scratch)
        return fill(vectors, whitened, 2 * sum(self.matrix.shape), device)
