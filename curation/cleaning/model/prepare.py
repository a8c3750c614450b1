"""Embeddings put in an order of their own, centered, whitened and calibrated."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from curation.arrays.grouping import blocks, dots, group_sums, ranks, take, unit
from curation.cleaning.model.calibration import Calibration, calibrate
from curation.cleaning.settings import IN_MEMORY_BYTES
from curation.models.hardware import choose_precision

SAMPLE = 30_000  # images that the whitening and the calibration are fitted on
PAIRS = 20_000


@dataclass(frozen=True)
class Faces:
    """The set, grouped by label. The order depends on the embeddings alone, and so does all that follows from it."""

    originals: np.ndarray  # N x D, as they came
    vectors: np.ndarray  # N x D, float16: centered, whitened, of unit length
    label: np.ndarray  # N, sorted, dense from 0
    row: np.ndarray  # N: the row of the input
    strength: np.ndarray  # N
    calibration: Calibration
    histograms: dict[str, list[float]]  # of the cosines that the calibration was fitted on


def allocate(rows: int, dimension: int, scratch: Path | None) -> np.ndarray:
    """A float16 matrix: in memory, or, if it is large, in a file that goes when the matrix does."""
    if 2 * rows * dimension <= IN_MEMORY_BYTES:
        return np.empty((rows, dimension), np.float16)
    with tempfile.TemporaryFile(dir=scratch) as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error now, not a bus error later
            os.posix_fallocate(file.fileno(), 0, 2 * rows * dimension)
        return np.asarray(np.memmap(file, np.float16, "w+", shape=(rows, dimension)))


def content_order(embeddings: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Rows by label and then along a fixed direction, which also puts copies of a photo side by side."""
    direction = torch.from_numpy(np.random.default_rng(0).integers(-1000, 1000, embeddings.shape[1])).double()
    # Whole numbers times float16 values add up exactly in float64, so a row's place in its block cannot matter.
    place = np.empty(len(label))
    for block in blocks(len(label), 16 * embeddings.shape[1]):
        place[block] = (take(embeddings, block).double() @ direction).numpy()
    by_place = np.argsort(place, kind="stable")
    signature = np.bincount(label[by_place], np.sin(place[by_place]))
    rank = np.argsort(np.argsort(signature, kind="stable"))
    return by_place[np.argsort(rank[label[by_place]], kind="stable")]


def prepare(
    embeddings: np.ndarray,
    norm: np.ndarray,
    label: np.ndarray,
    scratch: Path | None = None,
    unseen: np.ndarray | None = None,
) -> Faces:
    """For a teacher that was trained on these very images, `unseen` marks those that it was not shown."""
    row = content_order(embeddings, label)
    label = (np.cumsum(np.diff(label[row], prepend=-1) != 0) - 1).astype(np.int32)
    sample = _sample(label)
    sample_label = np.unique(label[sample], return_inverse=True)[1]
    mean, whitening = _whitening(take(embeddings, row[sample]), sample_label)
    vectors = allocate(len(row), embeddings.shape[1], scratch)
    precision = choose_precision(torch.device("cpu")) if len(row) > SAMPLE else torch.float32
    for block in blocks(*vectors.shape):
        centered = (take(embeddings, row[block]) - mean).to(precision)
        vectors[block] = unit((centered @ whitening.to(precision)).float()).half().numpy()
    mates, others = (sample[np.stack(pairs)] for pairs in _pairs(sample_label))
    if unseen is not None:  # it has memorised the other pairs, right or wrong
        mates = mates[:, unseen[row[mates]].any(0)]
    within, across = (dots(vectors, a, vectors, b) for a, b in (mates, others))
    quality = np.log(norm[row])
    quality = ((quality - quality[sample].mean()) / (quality[sample].std() + 1e-3)).clip(-3, 3)
    calibration = calibrate(within, quality[mates], across, vectors.shape[1])
    strength = calibration.strength(quality).astype(np.float32)
    edges = np.linspace(-1, 1, 81).round(3)
    histograms = {"edges": edges.tolist()}
    for name, cosine in (("same_label", within), ("different_labels", across)):
        histograms[name] = np.histogram(cosine.clip(-1, 1), edges)[0].tolist()
    return Faces(embeddings, vectors, label, row, strength, calibration, histograms)


def _sample(label: np.ndarray, per_label: int = 40) -> np.ndarray:
    """Some images of each of some labels, so that no huge label speaks for the set."""
    rng = np.random.default_rng(0)
    sizes = np.bincount(label)
    shuffled = rng.permutation(len(sizes))
    shuffled = shuffled[np.argsort(sizes[shuffled] == 1, kind="stable")]
    chosen = shuffled[np.cumsum(np.minimum(sizes[shuffled], per_label)) <= SAMPLE]
    rows = np.flatnonzero(np.isin(label, chosen))
    rows = rows[np.lexsort((rng.random(len(rows)), label[rows]))]
    return rows[ranks(label[rows]) < per_label]


def _whitening(vectors: torch.Tensor, label: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean, and (W + ridge)^-1/2 for the covariance W within labels. Both fade out on small sets."""
    sizes = np.bincount(label)
    means = torch.from_numpy(group_sums(vectors.numpy(), label, len(sizes)) / sizes[:, None].astype(np.float32))
    residuals = vectors - means[label]
    values, axes = torch.linalg.eigh((residuals.T @ residuals).double())
    # A good teacher's flat spectrum is left nearly alone. A poor one's few strong directions are pressed down.
    ridge = max(5 * values.median(), 0.05 * values.mean())
    ridge += 4 * values.mean() * vectors.shape[1] / max(1, len(label) - len(sizes)) + 1e-9
    # The very strongest directions may be people who are misfiled everywhere, so they are pressed no harder.
    values = values.clamp(max=values.quantile(0.95))
    return vectors.mean(0) * len(sizes) / (len(sizes) + 5), (axes * (ridge / (values + ridge)).sqrt()).float()


def _pairs(label: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Random distinct pairs of rows: under one label, and under two."""
    rng = np.random.default_rng(0)
    sizes = np.bincount(label)[label]
    a = rng.integers(len(label), size=PAIRS)
    mate = a - ranks(label)[a] + rng.integers(sizes[a])
    other = rng.integers(len(label), size=PAIRS)
    pairs = []
    for b, wanted in ((mate, mate != a), (other, label[other] != label[a])):
        pairs.append(np.divmod(np.unique((np.minimum(a, b) * len(label) + np.maximum(a, b))[wanted]), len(label)))
    return pairs
