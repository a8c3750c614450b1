"""The embeddings of a set with planted noise. Placeholders, failed crops and frames have none until they are made."""

from dataclasses import dataclass

import numpy as np

from curation.data.noise import KINDS, Noise, Planted, plant

PLACEHOLDERS, FAILED_CROPS = 3, 1000
CROP_COSINES = 0.5, 0.95  # of a made-up failed crop to the point that they all gather around
JUNK_NORMS = 0.4, 1.0  # as a share of a face's
FRAME_COSINES = 0.9, 0.98  # of a frame to its photo


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def _directions(faces: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Directions in which the faces differ, which are no one face's."""
    some = _unit(faces[rng.integers(len(faces), size=256)].astype(np.float32))
    return _unit(rng.standard_normal((count, len(some)), np.float32) @ (some - some.mean(0)))


def _turned(vectors: np.ndarray, towards: np.ndarray, cosine: np.ndarray) -> np.ndarray:
    """Unit vectors at these cosines to `vectors`."""
    start = _unit(vectors)
    aside = _unit(towards - (towards * start).sum(-1, keepdims=True) * start)
    return cosine * start + np.sqrt(1 - cosine**2) * aside


@dataclass(frozen=True)
class Junk:
    """What the teacher makes of images that show no face."""

    placeholders: np.ndarray
    failed_crops: np.ndarray

    @classmethod
    def made_up(cls, faces: np.ndarray, rng: np.random.Generator) -> "Junk":
        """As real teachers embed it: around one point of the space, and with low norms."""
        count = PLACEHOLDERS + FAILED_CROPS
        directions = _directions(faces, count + 1, rng)
        vectors = _turned(directions[-1], directions[:-1], rng.uniform(*CROP_COSINES, (count, 1)))
        norm = np.median(np.linalg.norm(faces[:count].astype(np.float32), axis=1))
        return cls(*np.split(vectors * norm * rng.uniform(*JUNK_NORMS, (count, 1)), [PLACEHOLDERS]))


def complete(vectors: np.ndarray, planted: Planted, junk: Junk, rng: np.random.Generator) -> np.ndarray:
    """From a vector for each planted image, the same with those of no face replaced, and with frames that differ."""
    vectors, faces = vectors.astype(np.float32), vectors
    for kind, pictures in (("placeholder", junk.placeholders), ("failed_crop", junk.failed_crops)):
        rows = np.flatnonzero(planted.kind == KINDS.index(kind))
        vectors[rows] = pictures[rng.permutation(len(pictures))[np.arange(len(rows)) % len(pictures)]]
    starts = np.flatnonzero((np.diff(planted.rows, prepend=-1) != 0) | (planted.rows < 0))
    length = np.diff(starts, append=len(vectors))
    frames, first = np.flatnonzero(length.repeat(length) > 1), starts.repeat(length)
    if len(frames):
        photos, cosine = vectors[first[frames]], rng.uniform(*FRAME_COSINES, (len(vectors), 1))[first[frames]]
        norm = np.linalg.norm(photos, axis=1, keepdims=True)
        vectors[frames] = norm * _turned(photos, _directions(faces, len(frames), rng), cosine)
    return vectors


def looks_of(embeddings: np.ndarray, identity: np.ndarray) -> np.ndarray:
    """Each person's mean direction, apart from what all faces share."""
    _, person, sizes = np.unique(identity, return_inverse=True, return_counts=True)
    units = _unit(embeddings.astype(np.float32))
    return _unit(np.add.reduceat((units - units.mean(0))[np.argsort(person)], np.cumsum(sizes) - sizes))


def plant_embeddings(
    embeddings: np.ndarray,
    identity: np.ndarray,
    noise: Noise,
    seed: int = 0,
    max_images: int | None = None,
    guide: np.ndarray | None = None,
    junk: Junk | None = None,
) -> tuple[np.ndarray, Planted]:
    """A noisy set's embeddings, and what was planted. `guide` is another teacher's, to choose look-alikes by."""
    looks = looks_of(embeddings if guide is None else guide, identity) if noise.alike else None
    planted, rng = plant(identity, noise, seed, max_images, looks), np.random.default_rng(seed)
    return complete(embeddings[planted.rows], planted, junk or Junk.made_up(embeddings, rng), rng), planted
