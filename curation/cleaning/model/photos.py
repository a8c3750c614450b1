"""From images to photos, which are what the model counts: copies of a picture and frames of a clip are one photo."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from curation.arrays.grouping import means
from curation.arrays.vectors import Matrix, dots, resident, take
from curation.cleaning.constants import CLEAR_SIGMAS, HISTOGRAM_BINS, MIN_NORM_SPREAD, SAMPLE_PHOTOS, SHOT_COSINE
from curation.cleaning.model import junk, shots, space
from curation.cleaning.model.fit import fit_pairs
from curation.cleaning.model.sampling import sample, sample_pairs
from curation.cleaning.model.scores import NORMAL, Match, ScoreModel, Side, score, standardised


@dataclass(frozen=True)
class Images:
    """The cleaner's input: N images."""

    embeddings: np.ndarray  # N x D, float16, of unit length
    norm: np.ndarray  # the length that each had
    label: np.ndarray  # dense from 0
    digest: np.ndarray | None = None  # a number for each file's bytes
    detection: np.ndarray | None = None  # the detector's score, or NaN
    unseen: np.ndarray | None = None  # for a teacher that was trained on this set, the images that were kept from it


@dataclass(frozen=True)
class Histograms:
    """Of the cosines of random pairs of images."""

    edges: list[float]
    same_label: list[int]
    different_labels: list[int]


@dataclass(frozen=True)
class Photos:
    """P photos, sorted by label. The order depends on the embeddings alone, and so does all that follows from it."""

    vectors: Matrix  # P x W, float16: centered, whitened, of unit length
    label: np.ndarray  # P, dense from 0
    quality: np.ndarray  # P: the log norm, in standard deviations
    suspicion: np.ndarray  # P, SUSPICION
    unseen: np.ndarray  # P: the teacher has not learnt it by heart, so it can be fitted on
    core: np.ndarray  # P: the photo that leads its tight cluster within its label
    image: np.ndarray  # P: the row of the input that stands for it

    photo: np.ndarray  # N: the photo of each row of the input
    original: np.ndarray  # N: the row that stands for all copies of this picture in its label; for a suspect, in any

    thresholds: shots.Thresholds
    scores: ScoreModel  # as fitted on pairs under one label
    histograms: Histograms


def prepare(images: Images, device: torch.device, scratch: Path | None, spread: shots.Spread | None) -> Photos:
    embeddings = resident(images.embeddings, device)
    place = space.positions(embeddings, device)
    row = space.content_order(place, images.label)
    label = (np.cumsum(np.diff(images.label[row], prepend=-1) != 0) - 1).astype(np.int32)
    signals = _signals(images, embeddings, place, row, label, device)
    suspicion = junk.suspect(signals)
    usable = suspicion["group"] < 0

    drawn = sample(label, usable)
    examples, labels = take(embeddings, row[drawn], device), len(np.unique(label[drawn]))
    vectors = space.Whitening.fit(examples, labels, len(row) > SAMPLE_PHOTOS).apply(embeddings, row, scratch)
    del embeddings, examples  # from the GPU
    within, across = (dots(vectors, a, vectors, b, device) for a, b in sample_pairs(label, usable))
    impostor_spread = _impostor_spread(score(across), vectors.shape[1])
    thresholds = shots.Thresholds.fit(within, impostor_spread)

    leaders = shots.collapse(vectors, label, usable, thresholds, device, spread)
    leading = leaders.photo == np.arange(len(row))
    photo, count = (np.cumsum(leading, dtype=np.int32) - 1)[leaders.photo], int(leading.sum())
    quality = means(photo, count, signals.quality.clip(-CLEAR_SIGMAS, CLEAR_SIGMAS)).astype(np.float32)
    unseen = np.ones(count, bool) if images.unseen is None else means(photo, count, images.unseen[row]) == 1

    mates = sample_pairs(label[leading], usable[leading])[0]
    a, b = mates[:, unseen[mates].any(0)]
    side = Side.of_photos(quality, impostor_spread)
    scores = fit_pairs(Match(score(dots(vectors, a, vectors, b, device)), side[a], side[b]), impostor_spread)

    back = np.empty_like(row)
    back[row] = np.arange(len(row))
    return Photos(
        vectors=resident(vectors[:count], device),
        label=label[leading],
        quality=quality,
        suspicion=suspicion[leading],
        unseen=unseen,
        core=photo[leaders.core[leading]],
        image=row[leading],
        photo=photo[back],
        original=row[np.where(usable, leaders.picture, _first_of(signals.picture))[back]],
        thresholds=thresholds,
        scores=scores,
        histograms=_histograms(within, across),
    )


def _signals(
    images: Images, embeddings: Matrix, place: np.ndarray, row: np.ndarray, label: np.ndarray, device: torch.device
) -> junk.Signals:
    place = place[row]
    if images.digest is not None:  # one file can get slightly different embeddings on different hardware
        first = _first_of(images.digest[row])
        again = np.flatnonzero(place[first] != place)
        again = again[dots(embeddings, row[again], embeddings, row[first[again]], device) > SHOT_COSINE]
        place[again] = place[first[again]]
    picture = junk.join_versions(embeddings, row, np.unique(place, return_inverse=True)[1], device)
    quality = quality_of(np.log(images.norm[row]), _first_of(picture) == np.arange(len(row)))
    detection = np.full(len(row), np.nan, np.float32) if images.detection is None else images.detection[row]
    return junk.Signals(label, picture, quality, detection)


def _first_of(values: np.ndarray) -> np.ndarray:
    """For each value, where it first occurs."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def quality_of(log_norm: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """It is 0 for embeddings that were scaled to one length, as those of one source among several may have been."""
    telling = np.abs(log_norm) > MIN_NORM_SPREAD / 2
    if not (telling & distinct).any() or np.ptp(log_norm[telling]) < MIN_NORM_SPREAD:
        return np.zeros(len(log_norm), np.float32)
    return standardised(log_norm, telling & distinct, MIN_NORM_SPREAD) * telling


def _impostor_spread(u: np.ndarray, dimension: int) -> float:
    """From the scores of pairs under two labels. It is never less than that of random directions."""
    middle, high = np.quantile(u, [0.5, NORMAL.cdf(1)]) if len(u) else (0, 0)
    return float(max(high, high - middle, dimension**-0.5))


def _histograms(within: np.ndarray, across: np.ndarray) -> Histograms:
    edges = np.arange(-HISTOGRAM_BINS, HISTOGRAM_BINS + 1, 2) / HISTOGRAM_BINS
    same, different = (np.histogram(cosine.clip(-1, 1), edges)[0].tolist() for cosine in (within, across))
    return Histograms(edges.tolist(), same, different)
