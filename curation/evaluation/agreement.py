"""Whether a source's labels follow its faces at all, judged on samples of its embeddings.

Noise makes labels agree with the faces less. Labels that are not people fail in other ways: they agree no more than
chance would, or each holds many whole people, or another folder of the path fits the faces far better.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import torch

from curation.arrays.threads import side_by_side
from curation.arrays.vectors import take
from curation.data import hints
from curation.data.tree import Layout
from curation.models.hardware import choose_precision

PAIRS, QUERIES, BLOCK_ROWS = 2000, 500, 1 << 10
EXACT_ROWS = 100_000  # a larger source is searched in 16 bits, if the CPU has them
# How far above the cosine of strangers, in its deviations, two faces look alike; and a nearest face is the same person.
ALIKE, SAME_PERSON = 3.0, 4.0
COPY_SHARE = 0.85  # of the way from that cosine to 1, past which two images are one photo or frames of one clip
PLAINLY_PEOPLE = 0.5  # of the pairs in a label look alike, and nothing more need be searched
MIN_PAIRS, MIN_CLUSTERED = 12, 0.3  # the teacher sees clusters if this many and this share of the faces have a match
MIN_ODDS = 1.5  # over chance, of a match having the same label
NOISY_AGREEMENT = 0.45  # of the way from chance to always: what people's labels give when a third are wrong
CROWDED = 0.25  # fewer alike pairs than this, among faces whose matches share their label, means 4 or more people
HUGE_LABELS, HUGE_IMAGES = 20, 2000  # so few labels of this size, with no likeness in them, are classes
MAX_LEVELS, MIN_AFFECTED = 6, 0.2  # of a tree; another level must judge this share of the pairs otherwise


class Disagreement(NamedTuple):
    why: str
    advice: str | None = None  # where the setting that mends it is known


@dataclass
class _Faces:
    vectors: np.ndarray  # N x D, of unit length
    rows: np.ndarray  # of the source
    random: np.random.Generator
    middle: float = 0  # the cosine of strangers
    deviation: float = 1

    def take(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.vectors[rows], np.float32)

    def cosines(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", self.take(first), self.take(second))

    def alike(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Of pairs of the source's images, which are counted from 0."""
        return self.cosines(self.rows[first], self.rows[second]) > self.middle + ALIKE * self.deviation

    def mates(self, group: np.ndarray, among: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Random images, or those `among`, each with another of its group."""
        sizes, order = np.bincount(group), np.argsort(group, kind="stable")
        among = np.arange(len(group)) if among is None else among
        among = among[sizes[group[among]] > 1]
        first = self.random.choice(among, PAIRS) if len(among) else among
        start, size = (np.cumsum(sizes) - sizes)[group[first]], sizes[group[first]]
        second = order[start + self.random.integers(size - 1)]
        return first, np.where(second == first, order[start + size - 1], second)

    def matches(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Of some images, those that have another photo of their person, with it; and how many were tried."""
        queries = self.random.permutation(len(self.rows))[:QUERIES]
        asked, best, match = self.take(self.rows[queries]), np.full(len(queries), -np.inf), np.zeros_like(queries)
        copy = self.middle + COPY_SHARE * (1 - self.middle)
        precision = choose_precision(torch.device("cpu")) if len(self.rows) > EXACT_ROWS else torch.float32
        narrow = torch.from_numpy(asked).to(precision)

        def nearest(start: int) -> tuple[np.ndarray, np.ndarray]:
            cosines = (narrow @ take(self.vectors, self.rows[start : start + BLOCK_ROWS]).to(precision).T).float()
            values = torch.threshold_(cosines.neg_(), -copy, np.inf).neg_().numpy()  # a copy is no match
            place = values.argmax(axis=1)
            return values[np.arange(len(values)), place], start + place

        for cosine, place in side_by_side(nearest, zip(range(0, len(self.rows), BLOCK_ROWS))):
            nearer = cosine > best
            best[nearer], match[nearer] = cosine[nearer], place[nearer]
        found = best > self.middle + SAME_PERSON * self.deviation
        return queries[found], match[found], len(queries)


def disagreement(
    vectors: np.ndarray, label: np.ndarray, rows: np.ndarray, paths: pl.Series | None
) -> Disagreement | None:
    """What is wrong with the labels of the source that has these `rows` of a set, and these `paths` in its tree."""
    faces = _Faces(vectors, rows, np.random.default_rng(0))
    first, second = faces.random.integers(len(label), size=(2, 2 * PAIRS))
    if (strangers := label[first] != label[second]).sum() < MIN_PAIRS:
        return None
    # The lower half is free of the pairs that are one person after all.
    low, faces.middle = np.quantile(faces.cosines(first[strangers], second[strangers]), [0.16, 0.5])
    faces.deviation = faces.middle - low
    own = np.unique(label[rows], return_inverse=True)[1]
    if paths is not None and (found := _better_folder(faces, own, paths)):
        return found
    likeness = faces.alike(*faces.mates(own))
    if len(likeness) and likeness.mean() >= PLAINLY_PEOPLE:
        return None

    sizes = np.bincount(own)
    queries, matches, tried = faces.matches()
    if len(queries) < max(MIN_PAIRS, MIN_CLUSTERED * tried):
        if len(sizes) <= HUGE_LABELS and len(own) >= HUGE_IMAGES * len(sizes) and likeness.mean() < CROWDED / 2:
            return Disagreement("there are few of them, and each holds thousands of faces that do not look alike")
        return None
    agree, chance = own[queries] == own[matches], (sizes[own[queries]] - 1) / (len(own) - 1)
    if _is_chance(agree, chance):
        return Disagreement(
            f"the faces fall into people, but two photos of one person share a label {agree.mean():.0%} of the time, "
            f"where chance gives {chance.mean():.0%}"
        )
    if agree.mean() > 0.5 and (share := faces.alike(*faces.mates(own, queries[agree])).mean()) < CROWDED:
        return Disagreement(f"each holds many people (only {share:.0%} of the pairs in a label look alike)")
    return None


def _is_chance(agree: np.ndarray, chance: np.ndarray) -> bool:
    """Whether matches share their label no more often than by chance, and surely less than among noisy people."""
    seen, expected = agree.mean(), chance.mean()
    error = np.sqrt(2 * (chance * (1 - chance)).mean() / len(agree))  # two images that match each other count twice
    beyond_chance = max(expected + 3 * error, MIN_ODDS * expected / (1 + (MIN_ODDS - 1) * expected))
    return bool(seen <= beyond_chance and seen + 2 * error < expected + NOISY_AGREEMENT * (1 - expected))


def _better_folder(faces: _Faces, label: np.ndarray, paths: pl.Series) -> Disagreement | None:
    """A level of the tree that joins what the labels part, or parts what they join, as the faces do."""
    found = []
    for setting, names in _levels(paths):
        group = names.rank("dense").to_numpy()
        first, second = faces.mates(group)
        if not len(first) or (alike := faces.alike(first, second)).mean() < PLAINLY_PEOPLE:
            continue
        advice = f"People seem to be the folders such as {names[int(first[0])]}: add {setting}"
        parted = label[first] != label[second]
        first, second = faces.mates(label)
        joined = group[first] != group[second]
        if parted.mean() > MIN_AFFECTED and alike[parted].mean() >= PLAINLY_PEOPLE:
            found.append((alike.mean(), group.max(), Disagreement("each person is spread over several", advice)))
        elif joined.sum() > MIN_AFFECTED * PAIRS and faces.alike(first[joined], second[joined]).mean() < CROWDED / 2:
            found.append((alike.mean(), group.max(), Disagreement("they hold several people each", advice)))
    # A person's clips are as pure as the person's own folder, which is the one with fewer groups.
    purest = [level for level in found if level[0] >= 0.95 * max(found)[0]]
    return min(purest, key=lambda level: level[1])[2] if purest else None


def _levels(paths: pl.Series) -> Iterator[tuple[str, pl.Series]]:
    """Each other way to take labels from the folders of these paths, with its setting."""
    folders = paths.str.replace("[^/]*$", "")
    images_in = Counter({folder.rstrip("/"): count for folder, count in folders.value_counts().rows()})
    if (deepest := min(max(folder.count("/") for folder in images_in) + 1, MAX_LEVELS)) < 2:
        return
    for depth in range(1, deepest + 1):
        layout = Layout.of(images_in, depth)
        labels = {folder: layout.label(folder) for folder in folders.unique()}
        if all(labels.values()):
            yield hints.setting("label_depth", depth), folders.replace_strict(labels)
    # A folder's name alone joins the folders that one person has in several places.
    alone = (f"^(?:[^/]+/){{{level}}}([^/]+)/" for level in range(1, deepest))
    for pattern in (*alone, hints.FOLDER_PATTERN, "^(.+)/"):  # the last parts splits that reuse each other's names
        if not (names := paths.str.extract(pattern)).null_count():
            yield hints.setting("label_pattern", pattern), names
