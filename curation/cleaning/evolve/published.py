"""The papers' own rules, applied to a trained head: Sub-center ArcFace, SKH and ESL."""

from typing import Protocol

import numpy as np

from curation.arrays.grouping import best_of, cells, commonest, find, pair_codes, records
from curation.arrays.search import Search
from curation.arrays.vectors import dots, group_sums
from curation.cleaning.constants import CANDIDATES, PUBLISHED_SCALE
from curation.cleaning.evidence import LIFE, LOOKALIKE, PLACEMENT, Evidence, Round
from curation.cleaning.evolve.agglomerate import EDGE, Graph
from curation.cleaning.model.scores import Side
from curation.cleaning.settings import EvolveSettings
from curation.schema import REASONS, Reason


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
    similarity = np.where(center >= 0, dots(vectors, images, head.centers, center, search.device), np.nan)
    if head.kind == "esl":
        gone = head.dropped
    else:
        thresholds["max_angle_degrees"] = settings.max_angle_degrees
        gone = similarity < np.cos(np.radians(settings.max_angle_degrees))

    # Images that the head never saw stay together under their label.
    part = np.where(gone, -1, center + 1)
    label, parts, sizes = cells(given, part)
    member = find(pair_codes(label, parts), pair_codes(given, part))
    nodes, centers = np.flatnonzero(parts > 0), parts[parts > 0] - 1
    edges = np.empty(0, EDGE)
    if head.kind == "esl":
        largest = nodes[best_of(centers, sizes[nodes], len(head.centers))[centers]]
        edges = records(EDGE, largest, nodes, PUBLISHED_SCALE)
    elif head.kind == "skh":
        thresholds["merge_angle_degrees"] = settings.merge_angle_degrees
        near = search.nearest(head.centers, centers, head.centers[centers], np.arange(len(nodes)), 2 * CANDIDATES)
        a, b = np.repeat(np.arange(len(nodes)), near.shape[1]), near.ravel()
        margin = dots(head.centers, centers[a], head.centers, centers[b]) - np.cos(
            np.radians(settings.merge_angle_degrees)
        )
        edges = records(EDGE, nodes[a], nodes[b], PUBLISHED_SCALE * margin)

    side = Side(sizes.astype(np.float32), np.zeros(len(sizes)), np.ones(len(sizes)))
    reason = np.where(gone & (head.kind == "esl"), REASONS.index(Reason.LOOSE_SUBCENTER), -1)
    first = np.flatnonzero(member >= 0)[np.unique(member[member >= 0], return_index=True)[1]]
    lives = [records(LIFE, 0, -1, first, sizes)]
    if head.kind == "esl":  # what it dropped of each label
        _, image, count = np.unique(given[gone], return_index=True, return_counts=True)
        lives.append(records(LIFE, 0, 1, images[gone][image], count))
    return Evidence(
        method=settings.method,
        given=given,
        photo=images,
        original=images,
        placement=records(PLACEMENT, member, member >= 0, similarity, ~gone, -1, 0, gone, reason),
        graph=Graph(group_sums(vectors, member, len(sizes), device=search.device), side, label, sizes, edges, None),
        lives=np.concatenate(lives),
        lookalikes=np.empty(0, LOOKALIKE),
        rounds=[Round(1, len(sizes), len(np.unique(centers)), int((~gone).sum()))],
        thresholds=thresholds,
    )
