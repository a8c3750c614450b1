"""Planted label noise of known truth: every kind that N|K^C describes, and what real scrapes add to it.

A label holds N people, K of them with two images or more, and C of those clusters are also under another label.
"""

from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

MIN_IMAGES = 4  # a person with fewer can only serve as a stranger
MIN_SPLIT_IMAGES = 6  # a person with fewer is not spread over labels
JUNK_SIZE = 8
MAX_FRAMES = 30
POOL, MIN_CHOICES = 1024, 3  # a look-alike is sought among at most so many labels, and chosen from at least so many
APPEAL_SPREAD = 1.5  # of the logarithm of how many wrong images a label attracts, if that is uneven


@dataclass(frozen=True)
class Noise:
    flip: float = 0  # share of images moved to another label: raises N
    outlier: float = 0  # strangers added, as a share of the images: raises N
    shared: float = 0  # share of people filed under someone else's label: raises K
    split: float = 0  # share of people spread over two or three labels: raises C
    junk: float = 0  # labels made only of strangers, as a share of the labels: K = 0
    placeholder: float = 0  # copies of a few pictures such as "no photo", added as a share of the images
    failed_crop: float = 0  # crops of hair and background, likewise
    filmed: float = 0  # share of the images that become a clip of several frames
    alike: float = 0  # a wrong label's person looks more like the face than this share of the labels' people do
    uneven: bool = False  # a few labels receive most of the wrong images

    def __post_init__(self) -> None:
        for name, share in asdict(self).items():
            if name != "uneven" and not 0 <= share < 1:
                raise ValueError(f"{name} is a share from 0 to below 1")


KINDS = ("flip", "outlier", "shared", "split", "junk", "placeholder", "failed_crop")
MIXES = {
    "clean": Noise(),
    "light": Noise(flip=0.02, outlier=0.02, shared=0.02, split=0.03),
    "mixed": Noise(flip=0.15, outlier=0.10, shared=0.20, split=0.30, junk=0.03),
    "flips": Noise(flip=0.40),
    "splits": Noise(split=0.60),
    "heavy": Noise(flip=0.35, outlier=0.15, shared=0.30, split=0.50, junk=0.05),
    "lookalikes": Noise(flip=0.2, outlier=0.15, alike=0.97),
    "relatives": Noise(flip=0.2, alike=0.999),
    "placeholders": Noise(placeholder=0.5, failed_crop=0.02),
    "video": Noise(split=0.3, filmed=0.5),
    "mostly_wrong": Noise(flip=0.8, outlier=0.2, alike=0.7, uneven=True),
    "scrape": Noise(0.2, 0.2, 0.1, 0.3, placeholder=0.02, failed_crop=0.02, alike=0.9, uneven=True),
}


class Planted(NamedTuple):
    rows: np.ndarray  # the images used, in their own order. A row repeats for each frame; -1 is an image of no face
    label: np.ndarray  # the noisy label of each, dense from 0
    kind: np.ndarray  # index into KINDS, or -1 for an image that is where it belongs

    def truth(self, identity: np.ndarray) -> np.ndarray:
        """The person in each image, as a number. Each image of no face has a number to itself."""
        person = np.unique(identity, return_inverse=True)[1]
        return np.where(self.rows >= 0, person[self.rows], len(person) + np.arange(len(self.rows)))


class _WrongLabels:
    """Draws a label for each of some people that is not their own: any, or that of a look-alike."""

    def __init__(self, noise: Noise, owner: np.ndarray, looks: np.ndarray | None, rng: np.random.Generator) -> None:
        if noise.alike and looks is None:
            raise ValueError("planting look-alikes takes each person's looks")
        self.noise, self.owner, self.looks, self.rng = noise, owner, looks, rng
        self.log_appeal = APPEAL_SPREAD * rng.standard_normal(len(owner)) if noise.uneven else np.zeros(len(owner))

    def draw(self, people: np.ndarray, now: np.ndarray | None = None) -> np.ndarray:
        """`now` is the label that each has, if it has one."""
        labels = len(self.owner)
        if self.noise.alike or self.noise.uneven:
            parts = np.array_split(people, 1 + len(people) // POOL)
            return np.concatenate([self._by_looks(part) for part in parts])
        if now is None:
            return self.rng.integers(labels, size=len(people))
        return (now + self.rng.integers(1, labels, len(people))) % labels

    def _by_looks(self, people: np.ndarray) -> np.ndarray:
        pool = self.rng.choice(len(self.owner), min(POOL, len(self.owner)), replace=False)
        owner = self.owner[pool]
        likeness = (
            np.zeros((len(people), len(pool))) if self.looks is None else self.looks[people] @ self.looks[owner].T
        )
        likeness[people[:, None] == owner] = -np.inf
        choices = min(len(pool), max(MIN_CHOICES, round((1 - self.noise.alike) * len(pool))))
        near = np.argpartition(-likeness, choices - 1, axis=1)[:, :choices]
        merit = self.log_appeal[pool[near]] + self.rng.gumbel(size=near.shape)  # its maximum is a draw by appeal
        merit[people[:, None] == owner[near]] = -np.inf
        return pool[near[np.arange(len(people)), merit.argmax(1)]]


def plant(
    identity: np.ndarray, noise: Noise, seed: int = 0, max_images: int | None = None, looks: np.ndarray | None = None
) -> Planted:
    """Give noisy labels to images whose true `identity` is known, using at most `max_images` of a person.

    `looks` has a unit vector for each person, in sorted order of identity, and says who looks alike.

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
    parts[hosts] = np.where((size[hosts] >= MIN_SPLIT_IMAGES) & (rng.random(len(hosts)) < noise.split), splits, 1)
    first, labels = np.cumsum(parts) - parts, int(parts.sum())
    wrong = _WrongLabels(noise, np.repeat(np.arange(len(size)), parts), looks, rng)
    first[guests], parts[guests] = wrong.draw(guests), 1
    rows = np.flatnonzero((parts[person] > 0) & (turn < size[person]))
    who, part = person[rows], turn[rows] % parts[person[rows]]
    label, cluster = first[who] + part, size[who] / parts[who]
    largest = np.zeros(labels)
    np.maximum.at(largest, label, cluster)
    kind = np.select([cluster < largest[label], part > 0], [KINDS.index("shared"), KINDS.index("split")], -1)
    if labels > 1:
        flipped = rng.random(len(rows)) < noise.flip
        label[flipped], kind[flipped] = wrong.draw(who[flipped], label[flipped]), KINDS.index("flip")

    spare = rng.permutation(np.flatnonzero(np.isin(person, strangers) & (turn == 0)))
    outliers = min(len(spare), round(noise.outlier * len(rows)))
    junk = JUNK_SIZE * min((len(spare) - outliers) // JUNK_SIZE, round(noise.junk * labels))
    faceless = round(noise.placeholder * len(rows)), round(noise.failed_crop * len(rows))
    places = wrong.draw(person[spare[:outliers]]), labels + np.arange(junk) // JUNK_SIZE
    label = np.concatenate([label, *places, rng.integers(labels, size=sum(faceless))])
    rows = np.concatenate([rows, spare[: outliers + junk], np.full(sum(faceless), -1)])
    added = [KINDS.index(name) for name in ("outlier", "junk", "placeholder", "failed_crop")]
    kind = np.concatenate([kind, np.repeat(added, [outliers, junk, *faceless])])

    filmed = (rng.random(len(rows)) < noise.filmed) & (rows >= 0)
    order = np.argsort(rows, kind="stable")
    order = order.repeat(np.where(filmed, rng.integers(2, MAX_FRAMES + 1, len(rows)), 1)[order])
    return Planted(rows[order], np.unique(label[order], return_inverse=True)[1], kind[order])
