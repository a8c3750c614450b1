"""The one function that joins sub-centers into people."""

from dataclasses import dataclass, field

import numpy as np
import torch

from curation.arrays.components import components
from curation.arrays.grouping import best_of, pair_codes, records, totals
from curation.arrays.vectors import dots, group_sums, lengths
from curation.cleaning.constants import EPSILON, HOME_SHARE, SMALL_SHARE
from curation.cleaning.model.pairs import PairModel
from curation.cleaning.model.scores import Match, Side, score, sigmoid

EDGE = np.dtype([("a", "i4"), ("b", "i4"), ("prior", "f4")])  # prior: log-odds of one person, before the faces
LINK = np.dtype([("a", "i4"), ("b", "i4"), ("cosine", "f4"), ("log_odds", "f4")])


@dataclass(frozen=True)
class Graph:
    """S sub-centers, and the pairs of them that may be one person."""

    sums: torch.Tensor  # S x D: the sum of each one's unit vectors
    side: Side  # S
    homes: np.ndarray  # S: the label that most of its photos have
    natives: np.ndarray  # S: how many have it
    edges: np.ndarray  # EDGE
    model: PairModel | None  # None: the edges' priors decide alone, as in the published rules


@dataclass(frozen=True)
class Constraints:
    """Pairs of nodes, P x 2. Nodes numbered past the sub-centers have no images, and join only when they must."""

    must: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))
    cannot: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))


@dataclass(frozen=True)
class People:
    person: np.ndarray  # for each node, the lowest node of its component
    certainty: np.ndarray  # for each node, the probability of the joins that tie it to the bulk of its person
    joins: np.ndarray  # LINK: the edges accepted
    refused: np.ndarray  # LINK: one edge for each pair of people that stayed apart


def cosines(sums: torch.Tensor, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    length = np.maximum(lengths(sums), EPSILON)
    return dots(sums, a, sums, b) / (length[a] * length[b])


def pooled(side: Side, group: np.ndarray) -> Side:
    """The sub-centers of each group taken together."""
    size, quality, sigma = (totals(group, len(group), side.size * x) for x in (1, side.quality, side.sigma))
    weight = np.maximum(size, EPSILON)
    return Side(*(x.astype(np.float32) for x in (size, quality / weight, np.where(size > 0, sigma / weight, 1))))


def are_siblings(graph: Graph, group: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Whether one label is home to the groups of both sub-centers a and b, and so vouches for their being one."""
    cell = np.unique(pair_codes(group, graph.homes), return_inverse=True)[1]
    at_home = np.bincount(cell, graph.natives)[cell] > HOME_SHARE * np.bincount(group, graph.side.size)[group]
    return (graph.homes[a] == graph.homes[b]) & at_home[a] & at_home[b]


def agglomerate(
    graph: Graph, min_log_odds: float = 0, constraints: Constraints | None = None, nodes: int | None = None
) -> People:
    """Join groups that are each other's best match, recompute their centers, and repeat.

    Recomputing is what stops a chain of look-alikes: its next link is judged against all that has joined so far.
    """
    constraints, real = constraints or Constraints(), len(graph.homes)
    root = components(nodes or real, constraints.must)
    sums = group_sums(graph.sums, root[:real], real)
    links = records(LINK, graph.edges["a"], graph.edges["b"], 0, 0)
    edges, changed, joins = graph.edges, np.ones(real, bool), [links[:0]]
    certainty = np.ones(len(root))
    while True:
        a, b = root[links["a"]], root[links["b"]]
        code = pair_codes(np.minimum(a, b), np.maximum(a, b))
        order = np.lexsort((-edges["prior"], graph.homes[edges["a"]] != graph.homes[edges["b"]], code))
        order = order[(np.diff(code[order], prepend=-1) != 0) & (a != b)[order]]
        links, edges, a, b, code = links[order], edges[order], a[order], b[order], code[order]
        side, stale = pooled(graph.side, root[:real]), changed[a] | changed[b]
        links["cosine"][stale], links["log_odds"][stale] = _weigh(graph, sums, side, edges[stale], root[:real])

        apart = np.sort(root[constraints.cannot], axis=1)
        open_ = np.flatnonzero((links["log_odds"] > min_log_odds) & ~np.isin(code, pair_codes(*apart.T)))
        if not len(open_):
            return People(root, certainty, np.concatenate(joins), links)
        edge, smaller = _best_matches(a[open_], b[open_], links["log_odds"][open_], side.size, apart)
        chosen, chance = open_[edge], np.ones(len(root))
        joins.append(links[chosen])
        chance[smaller] = sigmoid(links["log_odds"][chosen])
        certainty *= chance[root]
        parent = components(len(root), np.stack([a[chosen], b[chosen]], 1))
        moved = np.flatnonzero(parent != np.arange(len(parent)))
        source, target = (torch.from_numpy(x).to(sums.device) for x in (moved, parent[moved]))
        sums.index_add_(0, target, sums[source])
        root, changed = parent[root], np.isin(np.arange(real), parent[moved])


def _weigh(
    graph: Graph, sums: torch.Tensor, side: Side, edges: np.ndarray, root: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The cosine and log-odds of edges, between the groups that their ends have grown into."""
    a, b = edges["a"], edges["b"]
    cosine = cosines(sums, root[a], root[b])
    if graph.model is None:
        return cosine, edges["prior"]
    siblings = are_siblings(graph, root, a, b)
    prior = np.where(siblings, graph.model.sibling_log_odds, edges["prior"])
    return cosine, prior + graph.model.log_ratio(Match(score(cosine), side[root[a]], side[root[b]]), siblings)


def _best_matches(
    a: np.ndarray, b: np.ndarray, log_odds: np.ndarray, size: np.ndarray, apart: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The edges to accept in one step, and the smaller group of each.

    Besides mutual best matches, a far smaller group may join its best match, if no constraint concerns it: a person
    with thousands of stray sub-centers would otherwise take a step for each.
    """
    best = best_of(np.stack([a, b], 1).ravel(), np.repeat(log_odds, 2), len(size))
    mover = np.flatnonzero(best >= 0)
    edge = best[mover] // 2
    target = a[edge] + b[edge] - mover
    smaller = (size[mover] < size[target]) | ((size[mover] == size[target]) & (mover > target))
    stray = (size[mover] <= SMALL_SHARE * size[target]) & ~np.isin(mover, apart)
    moves = smaller & (best[target] // 2 == edge)
    moves |= stray & ~np.isin(target, mover[moves | stray])
    return edge[moves], mover[moves]
