"""Planted label noise of known truth, of every kind that N|K^C describes.

A label holds N people, K of them with two images or more, and C of those clusters are also under another label.
"""

from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

MIN_IMAGES = 4  # a person with fewer can only serve as a stranger
JUNK_SIZE = 8


@dataclass(frozen=True)
class Noise:
    flip: float = 0  # share of images moved to another label: raises N
    outlier: float = 0  # strangers added, as a share of the images: raises N
    shared: float = 0  # share of people filed under someone else's label: raises K
    split: float = 0  # share of people spread over two or three labels: raises C
    junk: float = 0  # labels made only of strangers, as a share of the labels: K = 0

    def __post_init__(self) -> None:
        for name, share in asdict(self).items():
            if not 0 <= share < 1:
                raise ValueError(f"{name} is a share from 0 to below 1")


KINDS = tuple(asdict(Noise()))
MIXES = {
    "clean": Noise(),
    "light": Noise(flip=0.02, outlier=0.02, shared=0.02, split=0.03),
    "mixed": Noise(flip=0.15, outlier=0.10, shared=0.20, split=0.30, junk=0.03),
    "flips": Noise(flip=0.40),
    "splits": Noise(split=0.60),
    "heavy": Noise(flip=0.35, outlier=0.15, shared=0.30, split=0.50, junk=0.05),
}


class Planted(NamedTuple):
    rows: np.ndarray  # the images used, in their own order
    label: np.ndarray  # the noisy label of each, dense from 0
    kind: np.ndarray  # index into KINDS, or -1 for an image that is where it belongs


def plant(identity: np.ndarray, noise: Noise, seed: int = 0, max_images: int | None = None) -> Planted:
    """Give noisy labels to images whose true `identity` is known, using at most `max_images` of a person.

    A stranger is the one image used of a person. People with few images serve first, and up to a third of the
    others; if that is too few, fewer strangers are planted. Of two people under a label, or two labels of a person,
    the smaller side counts as the noise.
    """
    rng = np.random.default_rng(seed)
    _, person, size = np.unique(identity, return_inverse=True, return_counts=True)
    shuffled = np.lexsort((rng.random(len(person)), person))
    turn = np.empty(len(person), int)  # of each image among its person's
    turn[shuffled] = np.arange(len(person)) - (np.cumsum(size) - size)[person[shuffled]]
    if noise == Noise():
        return Planted(np.arange(len(person)), person, np.full(len(person), -1))
    size = np.minimum(size, max_images or len(person))

    queue = np.lexsort((rng.random(len(size)), size >= MIN_IMAGES))
    few = int((size < MIN_IMAGES).sum())
    wanted = noise.outlier * size[queue[few:]].sum() + noise.junk * (len(size) - few) * JUNK_SIZE
    strangers, people = np.split(queue, [int(np.clip(wanted, few, few + (len(size) - few) // 3))])
    if len(people) < 3:
        raise ValueError(f"planting noise takes at least 3 people with {MIN_IMAGES} images or more")
    guests, hosts = np.split(people, [int(noise.shared * len(people))])

    parts = np.zeros(len(size), int)
    splits = np.minimum(rng.integers(2, 4, len(hosts)), np.maximum(2, size[hosts] // 6))
    parts[hosts] = np.where((size[hosts] >= 6) & (rng.random(len(hosts)) < noise.split), splits, 1)
    first, labels = np.cumsum(parts) - parts, int(parts.sum())
    first[guests], parts[guests] = rng.integers(labels, size=len(guests)), 1
    rows = np.flatnonzero((parts[person] > 0) & (turn < size[person]))
    who, part = person[rows], turn[rows] % parts[person[rows]]
    label, cluster = first[who] + part, size[who] / parts[who]
    largest = np.zeros(labels)
    np.maximum.at(largest, label, cluster)
    kind = np.select([cluster < largest[label], part > 0], [KINDS.index("shared"), KINDS.index("split")], -1)
    if labels > 1:
        flipped = rng.random(len(rows)) < noise.flip
        label[flipped] = (label[flipped] + rng.integers(1, labels, flipped.sum())) % labels
        kind[flipped] = KINDS.index("flip")

    spare = rng.permutation(np.flatnonzero(np.isin(person, strangers) & (turn == 0)))
    outliers = min(len(spare), round(noise.outlier * len(rows)))
    junk = JUNK_SIZE * min((len(spare) - outliers) // JUNK_SIZE, round(noise.junk * labels))
    rows = np.concatenate([rows, spare[: outliers + junk]])
    label = np.concatenate([label, rng.integers(labels, size=outliers), labels + np.arange(junk) // JUNK_SIZE])
    kind = np.concatenate([kind, np.repeat([KINDS.index("outlier"), KINDS.index("junk")], [outliers, junk])])
    order = np.argsort(rows)
    return Planted(rows[order], np.unique(label[order], return_inverse=True)[1], kind[order])
