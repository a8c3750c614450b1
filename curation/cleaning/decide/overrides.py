"""A reviewer's verdicts, as hard constraints on the merge graph."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curation.arrays.grouping import commonest, lookup
from curation.cleaning.decide.verdicts import FATES, Override, Subject, refuse_contradictions
from curation.cleaning.evolve.agglomerate import Constraints


@dataclass(frozen=True)
class Ruling:
    node: np.ndarray  # for each image, its node of the merge graph, or -1
    nodes: int
    constraints: Constraints
    named: list[int]  # the images that a verdict is about


def apply_overrides(
    overrides: Sequence[Override],
    given: np.ndarray,
    node: np.ndarray,
    placement: np.ndarray,
    anchor: np.ndarray,
    person: np.ndarray,
) -> Ruling:
    """Turn verdicts into links between nodes. `node` and `person` are the result without them.

    Each image, group and tag that is named gets a node of its own. A group's is tied to its sub-center. So is an
    image's, which then speaks for the sub-center, unless a verdict has placed it. No tie is made that breaks a verdict.
    """
    refuse_contradictions(overrides, given)
    overrides = [override for override in overrides if not override.removes]
    fates = {override.a: override.verdict for override in overrides if override.verdict in FATES}
    named: dict[str, set[int]] = defaultdict(set)
    for kind, number in (subject for override in overrides for subject in override.ends(given) or override.subjects):
        named[kind].add(number)
    own = [(kind, number) for kind in ("key", "group", "tag") for number in sorted(named[kind])]
    place: dict[Subject, int] = {subject: len(person) + n for n, subject in enumerate(own)}
    place |= {("label", label): int(anchor[label]) for label in named["label"]}

    links = _Links(first_own=len(person))
    for override in sorted(overrides, key=lambda override: not override.parts):
        if ends := override.ends(given):
            (links.part if override.parts else links.join)(place[ends[0]], place[ends[1]])

    owner = lookup(commonest(node, given, len(person)), node)
    node = _gather_labels(overrides, named, given, node, placement["subcenter"], anchor, person)
    for image in sorted(named["group"]):
        subcenter = int(placement["subcenter"][image])
        if (subcenter < 0 or not links.join(place["group", image], subcenter)) and image not in named["key"]:
            node[image] = place["group", image]  # the sub-centers are not what they were: it holds for the image
    for image in sorted(named["key"], key=lambda n: (bool(owner[n] != given[n]), -placement["similarity"][n], n)):
        mine, old = place["key", image], int(node[image])
        speaks = image not in fates and old >= 0 and (owner[image] == given[image] or links.is_free(mine))
        if fates.get(image) == "drop":
            node[image] = -1
        elif not (speaks and links.join(mine, old)) and (old >= 0 or links.is_joined(mine)):
            node[image] = mine
    constraints = Constraints(*(np.array(pairs, int).reshape(-1, 2) for pairs in (links.must, links.cannot)))
    return Ruling(node, len(person) + len(own), constraints, sorted(named["key"]))


def _gather_labels(
    overrides: Sequence[Override],
    named: dict[str, set[int]],
    given: np.ndarray,
    node: np.ndarray,
    subcenter: np.ndarray,
    anchor: np.ndarray,
    person: np.ndarray,
) -> np.ndarray:
    """A label stands for its largest cluster, wherever that went; for all of its images, if it has none.

    They are put on the label's node, unless the label is only where an image goes, or their group has its own verdict.
    """
    who, occupied = lookup(person, node), np.isin(anchor, node)
    main = np.where(occupied, person[anchor], commonest(given, who, len(anchor)))
    labels = [label for o in overrides if o.verdict in ("same", "different") for _, label in o.subjects]
    labels += [label for label in named["label"] if not occupied[label]]
    ruled = np.isin(node, subcenter[sorted(named["group"])]) & occupied[given]
    return np.where(np.isin(given, labels) & (who == main[given]) & ~ruled, anchor[given], node)


class _Links:
    """Nodes that must be together, as a union-find, and the sets that each must stay apart from."""

    def __init__(self, first_own: int) -> None:
        self.first_own = first_own
        self.must: list[tuple[int, int]] = []
        self.cannot: list[tuple[int, int]] = []
        self.parent: dict[int, int] = {}
        self.apart: dict[int, set[int]] = defaultdict(set)

    def root(self, node: int) -> int:
        """The lowest node of its set."""
        while (parent := self.parent.get(node, node)) != node:
            self.parent[node] = self.parent[parent]
            node = parent
        return node

    def is_free(self, node: int) -> bool:
        """Whether its set has no sub-center and no label yet."""
        return self.root(node) >= self.first_own

    def is_joined(self, node: int) -> bool:
        return node in self.parent

    def part(self, a: int, b: int) -> None:
        self.cannot.append((a, b))
        self.apart[self.root(a)].add(self.root(b))
        self.apart[self.root(b)].add(self.root(a))

    def join(self, a: int, b: int) -> bool:
        """False, with nothing done, if the two must stay apart."""
        low, high = sorted((self.root(a), self.root(b)))
        if high in self.apart[low]:
            return False
        self.must.append((a, b))
        self.parent[low] = self.parent[high] = low
        for other in self.apart.pop(high, ()) if high != low else ():
            self.apart[other].discard(high)
            self.apart[other].add(low)
            self.apart[low].add(other)
        return True
