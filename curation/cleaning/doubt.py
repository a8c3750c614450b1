"""Which images are worth a second pass through the teacher, mirrored, going by the embeddings of the first."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch

from curation.arrays.vectors import unit

MIN_IMAGES = 1000  # with fewer that share their label, there is too little to judge by, or to save
# How far an image stands from the rest of its label, in standard deviations of those of other labels. Above the second
# figure it belongs there; below the first it does not.
STRANGER_SIGMAS, MEMBER_SIGMAS = 2.0, 5.0
BORDER_SIGMAS = (3.0, 4.0)  # where a slight change tips the balance
STRONG_SIGMAS = 9.0  # the best tenth of members stand further out than this under a strong teacher

Pieces = Callable[[], Iterable[np.ndarray]]  # N x D unit vectors, as pieces that can be read again


def can_judge(label: np.ndarray) -> bool:
    sizes = np.bincount(label)
    return len(sizes) > 1 and sizes[sizes > 1].sum() >= MIN_IMAGES


def _labelled(pieces: Pieces, label: np.ndarray) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    start = 0
    for piece in pieces():
        yield torch.tensor(piece).float(), torch.from_numpy(label[start : (start := start + len(piece))])


def _sigmas(pieces: Pieces, label: np.ndarray) -> np.ndarray:
    """Each image's cosine to the center of the rest of its label; NaN if there is no rest."""
    sizes, sums = np.bincount(label), torch.empty(0)
    for vectors, group in _labelled(pieces, label):
        sums = sums if len(sums) else torch.zeros(len(sizes), vectors.shape[1])
        sums.index_add_(0, group, vectors)
    mean = torch.from_numpy(sums.numpy().sum(0, np.float64) / len(label)).float()
    sums.addr_(torch.from_numpy(sizes).float(), mean, alpha=-1)
    scores = []
    for vectors, group in _labelled(pieces, label):
        vectors -= mean
        centers = torch.stack([sums[group] - vectors, sums[(group + len(sizes) // 2) % len(sizes)]])
        scores.append((unit(centers) * unit(vectors)).sum(2).numpy())
    own, other = np.concatenate(scores, 1)
    spread = 1.4826 * np.median(np.abs(other - np.median(other)))  # a normal's deviation, from its median one
    return np.where(sizes[label] > 1, own / max(spread, 1e-6), np.nan)


def doubtful(pieces: Pieces, label: np.ndarray) -> np.ndarray:
    """A mask over the images. `label` is dense from 0.

    Under a strong teacher, only an image on the border can turn on the mirror. With a weaker one, it also helps to find
    where the strangers belong. One that leaves more undecided than it confirms is beyond such help.
    """
    sigmas = _sigmas(pieces, label)
    members, undecided = sigmas >= MEMBER_SIGMAS, (sigmas > STRANGER_SIGMAS) & (sigmas < MEMBER_SIGMAS)
    if undecided.sum() >= members.sum():
        return np.zeros(len(label), bool)
    if np.quantile(sigmas[members], 0.9) > STRONG_SIGMAS:
        return (sigmas > BORDER_SIGMAS[0]) & (sigmas < BORDER_SIGMAS[1])
    return sigmas < MEMBER_SIGMAS
