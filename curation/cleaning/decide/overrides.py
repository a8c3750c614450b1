"""A reviewer's verdicts, as hard constraints on the merge graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

from curation.arrays.grouping import commonest, lookup
from curation.cleaning.decide.verdicts import Override, Subject
from curation.cleaning.evolve.agglomerate import Constraints


@dataclass(frozen=True)
class Ruling:
    node: np.ndarray  # for each image, its node of the merge graph, or -1
    nodes: int
    constraints: Constraints
    named: list[int]  # the images that a verdict names


def apply_overrides(
    overrides: Sequence[Override],
    given: np.ndarray,
    node: np.ndarray,
    similarity: np.ndarray,
    anchor: np.ndarray,
    person: np.ndarray,
) -> Ruling:
    """Turn verdicts on images and labels into links between nodes. `person` is the result without them.

    Each named image gets a node of its own. It is tied back to its sub-center, and so speaks for it, unless a verdict
    has placed it or the tie would break one.
    """
    fates = _fates(overrides, given)
    same, different = _relations(overrides, given)
    subjects = {subject for override in overrides if not override.removes for subject in override.subjects}
    subjects |= set(same)
    images = sorted((number for kind, number in subjects if kind == "key"), key=lambda image: -similarity[image])
    labels = [number for kind, number in subjects if kind == "label"]

    # A label stands for its largest cluster, wherever that went; for all of its images, if it has none.
    who, before = lookup(person, node), node
    main = np.where(np.isin(anchor, node), person[anchor], commonest(given, who, len(anchor)))
    node = np.where(np.isin(given, labels) & (who == main[given]), anchor[given], node)
    place = {("label", label): int(anchor[label]) for label in labels}
    place |= {("key", image): len(person) + n for n, image in enumerate(images)}

    must, cannot = [(place[a], place[b]) for a, b in same.edges], [(place[a], place[b]) for a, b in different]
    groups = _Groups(must, cannot)
    owner = lookup(commonest(before, given, len(person)), before)
    for image in sorted(images, key=lambda image: bool(owner[image] != given[image])):
        own, old = place["key", image], int(node[image])
        speaks = (
            image not in fates and old >= 0 and (owner[image] == given[image] or min(groups.of(own)) >= len(person))
        )
        if speaks and groups.join(own, old):
            must.append((own, old))
        elif image in fates and fates[image].verdict == "drop":
            node[image] = -1
        elif old >= 0 or ("key", image) in same:
            node[image] = own
    constraints = Constraints(*(np.array(pairs, int).reshape(-1, 2) for pairs in (must, cannot)))
    return Ruling(node, len(person) + len(images), constraints, images)


def _fates(overrides: Sequence[Override], given: np.ndarray) -> dict[int, Override]:
    """The one verdict that places each image: keep, drop or relabel."""
    fates: dict[int, Override] = {}
    removed = {
        override.a: override for override in overrides if override.removes and override.subjects[0][0] == "label"
    }
    for override in overrides:
        if override.verdict in ("keep", "drop", "relabel"):
            first = fates.setdefault(override.a, override)
            if (first.verdict, first.b) != (override.verdict, override.b):
                raise override.contradicts([first])
            if override.verdict != "drop" and given[override.a] in removed:
                raise override.contradicts([removed[given[override.a]]])
    for override in overrides:
        for image in (override.a, override.b) if override.verdict == "same_image" else ():
            if image in fates and fates[image].verdict == "drop":
                raise override.contradicts([fates[image]])
    return fates


def _relations(overrides: Sequence[Override], given: np.ndarray) -> tuple[nx.Graph, list[tuple[Subject, ...]]]:
    """What is one person, as a graph, and the pairs that are two. No path of the first may link the second."""
    same = nx.Graph()
    for override in overrides:
        if override.verdict in ("same", "same_image", "relabel"):
            same.add_edge(*override.subjects, override=override)
        elif override.verdict == "keep":
            same.add_edge(("key", override.a), ("label", int(given[override.a])), override=override)
    different = [override for override in overrides if override.verdict.startswith("different")]
    for override in different:
        a, b = override.subjects
        if a == b:
            raise override.contradicts([])
        if a in same and b in same and nx.has_path(same, a, b):
            path = nx.shortest_path(same, a, b)
            raise override.contradicts([same.edges[step]["override"] for step in nx.utils.pairwise(path)])
    return same, [override.subjects for override in different]


class _Groups:
    """Nodes that must be together, and those that each group must stay apart from."""

    def __init__(self, must: list[tuple[int, int]], cannot: list[tuple[int, int]]) -> None:
        self.together, self.apart = nx.Graph(must), nx.Graph(cannot)

    def of(self, node: int) -> set[int]:
        return nx.node_connected_component(self.together, node) if node in self.together else {node}

    def join(self, a: int, b: int) -> bool:
        allowed = not nx.node_boundary(self.apart, self.of(a)) & self.of(b)
        if allowed:
            self.together.add_edge(a, b)
        return allowed
