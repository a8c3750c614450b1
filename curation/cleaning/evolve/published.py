"""The papers' own rules, applied to a trained head: Sub-center ArcFace, SKH and ESL."""

from typing import Protocol

import numpy as np

from curation.arrays.grouping import best_of, cells, commonest, dots, find, group_sums, pair_codes
from curation.arrays.search import Search
from curation.cleaning.evidence import LIFE, LOOKALIKE, PLACEMENT, Evidence
from curation.cleaning.evolve.agglomerate import EDGE, Graph, records
from curation.cleaning.settings import EvolveSettings

SCALE = 64  # turns a cosine's distance from its threshold into log-odds, so that `merge.threshold` can move it


class Head(Protocol):
    """What the rules read of a head with S centers that was trained on the N images."""

    @property
    def kind(self) -> str: ...
    @property
    def centers(self) -> np.ndarray: ...  # S x D, of unit length
    @property
    def subcenters(self) -> np.ndarray: ...  # N: the image's center, or -1
    @property
    def dropped(self) -> np.ndarray: ...  # N


def apply_rules(
    vectors: np.ndarray, given: np.ndarray, head: Head, settings: EvolveSettings, search: Search
) -> Evidence:
    """A sub-center here is what one label gives to one of the head's centers, so that an override can part them."""
    images, thresholds = np.arange(len(given)), {}
    center = head.subcenters if head.kind == "esl" else commonest(given, head.subcenters, given.max() + 1)[given]
    similarity = np.where(center >= 0, dots(vectors, images, head.centers, center), np.nan)
    if head.kind == "esl":
        gone = head.dropped
    else:
        thresholds["max_angle_degrees"] = settings.max_angle_degrees
        gone = similarity < np.cos(np.radians(settings.max_angle_degrees))

    # Images that the head never saw stay together under their label; those that ESL dropped form a rejected group.
    part = np.where(gone, 0 if head.kind == "esl" else -1, center + 2)
    label, parts, sizes = cells(given, part)
    member = find(pair_codes(label, parts), pair_codes(given, part))
    nodes, centers = np.flatnonzero(parts > 1), parts[parts > 1] - 2
    edges = np.empty(0, EDGE)
    if head.kind == "esl":
        largest = nodes[best_of(centers, sizes[nodes], len(head.centers))[centers]]
        edges = records(EDGE, largest, nodes, SCALE)
    elif head.kind == "skh":
        thresholds["merge_angle_degrees"] = settings.merge_angle_degrees
        near = search.nearest(head.centers, centers, head.centers[centers], np.arange(len(nodes)), 7)
        a, b = np.repeat(np.arange(len(nodes)), near.shape[1]), near.ravel()
        margin = dots(head.centers, centers[a], head.centers, centers[b]) - np.cos(
            np.radians(settings.merge_angle_degrees)
        )
        edges = records(EDGE, nodes[a], nodes[b], SCALE * margin)

    graph = Graph(group_sums(vectors, member, len(sizes)), sizes.astype(float), label, sizes, edges, None)
    placement = records(PLACEMENT, member, member >= 0, similarity, ~gone, -1, 0)
    lives = records(
        LIFE, 0, -1, np.flatnonzero(member >= 0)[np.unique(member[member >= 0], return_index=True)[1]], sizes
    )
    history = [{"round": 1, "subcenters": len(sizes), "people": len(np.unique(centers)), "placed": int((~gone).sum())}]
    notes = {"method": settings.method, "thresholds": thresholds, "rounds": history}
    return Evidence(given, images, placement, graph, parts == 0, lives, np.empty(0, LOOKALIKE), notes=notes)
