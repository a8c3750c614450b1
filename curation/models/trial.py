"""Whether another colour order or pixel range tells the user's own labels apart clearly better than the stated one.

A wrong one raises no error: on real faces it costs 4% to 10% of the separation, or nearly all of it for a range that is
off by a factor of 100. That is less than pairs differ among themselves, so each pair is compared with itself.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from curation.models.embedder import NotFinite
from curation.models.face import Preprocessing

RANGES = ((127.5, 127.5), (0.0, 255.0), (0.0, 1.0))  # mean and scale, for -1 to 1, 0 to 1, and 0 to 255
ROUNDS = (16, 48, 128, 256)  # pairs seen by the end of each. An alternative leaves as soon as it is clearly not better
MATCH_SIGMAS = 3.5  # above the pairs of different labels, a pair shows one person. Others say nothing of the teacher
COPY_COSINE = 0.9  # above it, a pair is one picture twice, which matches however it is fed
MIN_MATCHES = 12
FACE_SIGMAS = 4.5  # a face model's matches lie further out than this on average; chance matches do not
MIN_GAIN, SURE_ERRORS = 0.025, 4.0  # a clear gain: its share of the separation, and its standard errors

Embed = Callable[[Preprocessing, slice], np.ndarray]  # the features of some pairs, as P x 2 x D


@dataclass(frozen=True)
class Comparison:
    """Over the pairs that match under either: their mean distance from other labels' pairs, in standard deviations."""

    stated: float
    other: float
    error: float  # of the difference
    matches: int

    @property
    def clearly_better(self) -> bool:
        enough = self.matches >= MIN_MATCHES and self.other > FACE_SIGMAS
        return enough and self.other - self.stated > max(MIN_GAIN * self.other, SURE_ERRORS * self.error)

    @property
    def hopeless(self) -> bool:
        return self.other < FACE_SIGMAS or self.other - self.stated + 2 * self.error < MIN_GAIN * self.other


def _scores(features: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's cosine, and the same in standard deviations of those between labels."""
    centered = features - features.mean((0, 1))
    units = centered / np.linalg.norm(centered, axis=2, keepdims=True).clip(1e-30)
    flat, owner = units.reshape(2 * len(label), -1), label.repeat(2)
    own, others = (units[:, 0] * units[:, 1]).sum(1), (flat @ flat.T)[owner[:, None] != owner]
    return own, (own - others.mean()) / max(others.std(), 1e-6)


def compare(stated: np.ndarray, other: np.ndarray, label: np.ndarray) -> Comparison:
    """From the features of P pairs under each preprocessing, P x 2 x D, and the label of each pair."""
    cosines, sigmas = np.stack([_scores(stated, label), _scores(other, label)], 1)
    first, second = sigmas[:, (sigmas.max(0) > MATCH_SIGMAS) & (cosines.max(0) < COPY_COSINE)]
    if len(first) < 3:
        return Comparison(0, 0, np.inf, len(first))
    return Comparison(first.mean(), second.mean(), (second - first).std(ddof=1) / len(first) ** 0.5, len(first))


def _alternatives(stated: Preprocessing) -> Iterator[Preprocessing]:
    yield replace(stated, colour="BGR" if stated.colour == "RGB" else "RGB")
    for mean, scale in RANGES:
        if not np.allclose((mean, scale), (stated.mean, stated.scale), rtol=0.01):
            yield replace(stated, mean=mean, scale=scale)


def better(embed: Embed, stated: Preprocessing, label: np.ndarray) -> tuple[Preprocessing, Comparison] | None:
    """The best preprocessing that is clearly better than `stated`, if any. `label` has that of each pair."""
    if len(label) < MIN_MATCHES or len(set(label[: ROUNDS[0]])) < 2:
        return None
    known: dict[Preprocessing, list[np.ndarray]] = {}

    def features(preprocessing: Preprocessing, pairs: int) -> np.ndarray:
        parts = known.setdefault(preprocessing, [])
        if (done := sum(map(len, parts))) < pairs:
            parts.append(embed(preprocessing, slice(done, pairs)))
        return np.concatenate(parts)[:pairs]

    def beats(other: Preprocessing, best: Preprocessing) -> Comparison | None:
        for pairs in sorted({min(pairs, len(label)) for pairs in ROUNDS}):
            try:
                result = compare(features(best, pairs), features(other, pairs), label[:pairs])
            except NotFinite:
                return None
            first = pairs <= ROUNDS[0]  # too few to be sure of a gain, or under noise to show any match
            if (result.hopeless and result.matches >= 3) if first else (result.hopeless or result.clearly_better):
                break
        return result if result.clearly_better else None

    best, tried = stated, {stated}
    while other := next((each for each in _alternatives(best) if each not in tried), None):
        tried.add(other)
        best = other if beats(other, best) else best
    return (best, result) if best != stated and (result := beats(best, stated)) else None
