"""Suspects: images that may be no face at all. They are found before anything is fitted, so that they cannot bend it.

A suspect shapes no center and is never moved. It stays only if it matches its label against its rule's odds.
To add a signal, write a rule, and give it a `schema.Reason` and its wording.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from curation.arrays.grouping import cells, lookup, means, totals
from curation.arrays.vectors import Matrix, fill, take
from curation.cleaning.constants import CLEAR_SIGMAS, CLOSER, COHORT, MIN_DETECTION, SCATTERED_SHARE, SHOT_COSINE
from curation.schema import REASONS, Reason

SUSPICION = np.dtype(
    [
        ("group", "i4"),  # suspects of one kind, whose odds are estimated together; -1 for an image that is none
        ("reason", "i1"),  # index into REASONS, or -1
        ("min_odds", "f4"),  # that it is junk, whatever is estimated for its group
    ]
)


@dataclass(frozen=True)
class Signals:
    """What is known of each image before it is compared with anyone."""

    label: np.ndarray
    picture: np.ndarray  # the same number for identical files, and for embeddings that are identical or nearly so
    quality: np.ndarray  # its log norm, in standard deviations from the median
    detection: np.ndarray  # the detector's score; NaN if no detector was run


@dataclass(frozen=True)
class Finding:
    suspects: np.ndarray  # a mask over the images
    min_odds: np.ndarray | float = 0


def fills(doubted: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Whether the doubted images are several, and most of each one's label. They may then be a hard person's photos."""
    count = np.bincount(label, doubted)
    return ((count > 1) & (2 * count > np.bincount(label)))[label]


def placeholder(signals: Signals) -> Finding:
    """One picture under many labels, beside other pictures. It can be right under one of those labels at most.

    A folder that was copied under many names holds nothing but such pictures, and is a person.
    """
    picture, label, pictures = signals.picture, signals.label, int(signals.picture.max()) + 1
    copies, most = totals(picture, pictures), np.zeros(pictures, int)
    owner, _, count = cells(np.where(copies[picture] > 1, picture, -1), label)
    np.maximum.at(most, owner, count)
    scattered = (copies > 1) & (most <= SCATTERED_SHARE * copies)
    accompanied = means(picture, pictures, np.bincount(label, ~scattered[picture])[label] > 0) > 0.5
    return Finding((scattered & accompanied)[picture], copies[picture] - 1)


def doubtful_detection(signals: Signals) -> Finding:
    """The detector was unsure that this is a face, though it was sure of most."""
    doubtful = signals.detection < MIN_DETECTION
    return Finding(
        doubtful & (2 * doubtful.sum() < np.isfinite(signals.detection).sum()) & ~fills(doubtful, signals.label)
    )


def featureless(signals: Signals) -> Finding:
    """The teacher responds far more weakly than to a face, as it does to hair, background and blur."""
    weak = signals.quality < -CLEAR_SIGMAS
    return Finding(weak & ~fills(weak, signals.label))


# Where several apply, the first gives the reason.
RULES: dict[Reason, Callable[[Signals], Finding]] = {
    Reason.PLACEHOLDER: placeholder,
    Reason.DOUBTFUL_DETECTION: doubtful_detection,
    Reason.FEATURELESS: featureless,
}


def suspect(signals: Signals) -> np.ndarray:
    """A SUSPICION for each image. The rules never take all of them."""
    found = np.full(len(signals.label), np.array((-1, -1, 0), SUSPICION))
    for group, (reason, rule) in enumerate(RULES.items()):
        finding = rule(signals)
        new = finding.suspects & (found["group"] < 0)
        if new.sum() < (found["group"] < 0).sum():
            found["group"][new], found["reason"][new] = group, REASONS.index(reason)
            found["min_odds"][new] = np.broadcast_to(finding.min_odds, new.shape)[new]
    return found


def join_versions(embeddings: Matrix, row: np.ndarray, picture: np.ndarray, device: torch.device) -> np.ndarray:
    """The `picture` of each row, with one number for all versions of a picture that is common in a sample.

    Each site resizes a placeholder and saves it again, so its files and its embeddings differ a little.
    """
    drawn = np.random.default_rng(0).choice(len(row), min(len(row), COHORT), replace=False)
    vectors = take(embeddings, row[drawn], device)
    cosine = vectors @ vectors.T
    # Some teachers put all images close together, so closeness is judged against the farthest pair.
    min_cosine = 1 - CLOSER**2 * (1 - SHOT_COSINE) * min(1, 1 - float(cosine.min()))
    close, common = (cosine >= min_cosine).cpu().numpy(), []
    while (counts := close.sum(1)).max() * SCATTERED_SHARE >= 2:
        common.append(int(counts.argmax()))
        close = close & ~close[common[-1]]
    if not common:
        return picture
    examples = take(vectors, np.array(common))

    def version_of(block: slice) -> torch.Tensor:
        cosine, nearest = (take(embeddings, row[block], device) @ examples.T).max(1)
        return torch.where(cosine >= min_cosine, nearest, -1)

    version = fill(np.empty(len(row), int), version_of, 2 * embeddings.shape[1], device)
    return np.where(version >= 0, lookup(picture[drawn[common]], version), picture)
