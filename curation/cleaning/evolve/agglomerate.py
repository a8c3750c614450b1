"""The one function that joins sub-centers into people."""

from dataclasses import dataclass, field, replace

import networkx as nx
import numpy as np

from curation.arrays.grouping import best_of, dots, group_sums, lengths, pair_codes
from curation.cleaning.model.calibration import Calibration

EDGE = np.dtype([("a", "i4"), ("b", "i4"), ("prior", "f4")])  # prior: log-odds of one person, before the faces
LINK = np.dtype([("a", "i4"), ("b", "i4"), ("cosine", "f4"), ("log_odds", "f4")])
SMALL = 8  # a group this many times weaker than another barely moves its center


def records(kind: np.dtype, *columns: np.ndarray | float) -> np.ndarray:
    table = np.empty(np.broadcast(*columns).shape, kind)
    for name, column in zip(kind.names or (), columns, strict=True):
        table[name] = column
    return table


@dataclass(frozen=True)
class Graph:
    sums: np.ndarray  # S x D: the sum of each sub-center's unit vectors
    strengths: np.ndarray  # S: the sum of their strengths
    homes: np.ndarray  # S: the label that most of them have
    natives: np.ndarray  # S: the strength of those that have it
    edges: np.ndarray  # EDGE: the pairs that may be one person
    calibration: Calibration | None  # None: the priors decide alone, as in the published rules


@dataclass(frozen=True)
class Constraints:
    """Pairs of nodes, P x 2. Nodes numbered past the sub-centers have no images, and join only when they must."""

    must: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))
    cannot: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))


@dataclass(frozen=True)
class People:
    person: np.ndarray  # for each node, the lowest node of its component
    joins: np.ndarray  # LINK: the edges accepted
    refused: np.ndarray  # LINK: one edge for each pair of people that stayed apart


def components(nodes: int, pairs: np.ndarray) -> np.ndarray:
    """The lowest node of each node's connected component."""
    lowest = np.arange(nodes)
    for component in nx.connected_components(nx.Graph(pairs.tolist())):
        lowest[list(component)] = min(component)
    return lowest


def weigh(graph: Graph, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cosine of each pair of centers, and its log-likelihood ratio."""
    length = np.maximum(lengths(graph.sums), 1e-9)
    cosine = dots(graph.sums, a, graph.sums, b) / (length[a] * length[b])
    if graph.calibration is None:
        return cosine, np.zeros(len(a))
    return cosine, graph.calibration.log_ratio(cosine, graph.strengths[a], graph.strengths[b])


def agglomerate(
    graph: Graph, min_log_odds: float = 0, constraints: Constraints | None = None, nodes: int | None = None
) -> People:
    """Join groups that are each other's best match, recompute their centers, and repeat.

    Recomputing is what stops a chain of look-alikes: its next link is judged against all that has joined so far.
    """
    constraints = constraints or Constraints()
    real = len(graph.strengths)
    nodes = nodes or real
    root = components(nodes, constraints.must)
    strengths = np.bincount(root[:real], graph.strengths, real)
    grown = replace(graph, sums=group_sums(graph.sums, root[:real], real), strengths=strengths)
    links = records(LINK, graph.edges["a"], graph.edges["b"], 0, 0)
    edges, changed, joins = graph.edges, np.ones(real, bool), [links[:0]]
    while True:
        a, b = root[links["a"]], root[links["b"]]
        code = pair_codes(np.minimum(a, b), np.maximum(a, b))
        order = np.lexsort((-edges["prior"], code))
        order = order[(np.diff(code[order], prepend=-1) != 0) & (a != b)[order]]
        links, edges, a, b, code = links[order], edges[order], a[order], b[order], code[order]
        stale = changed[a] | changed[b]
        links["cosine"][stale], links["log_odds"][stale] = _rescore(graph, grown, edges[stale], root[:real])

        apart = np.sort(root[constraints.cannot], axis=1)
        open_ = np.flatnonzero((links["log_odds"] > min_log_odds) & ~np.isin(code, pair_codes(*apart.T)))
        if not len(open_):
            break
        edge, mover, target = _moves(a[open_], b[open_], links["log_odds"][open_], strengths, apart)
        joins.append(links[open_[edge]])
        receivers, slot = np.unique(target, return_inverse=True)
        grown.sums[receivers] += group_sums(grown.sums[mover], slot, len(receivers))
        np.add.at(strengths, target, strengths[mover])
        parent = np.arange(nodes)
        parent[mover] = target
        root = parent[root]
        changed[:] = False
        changed[target] = True
    accepted = np.concatenate(joins)
    pairs = np.concatenate([np.stack([accepted["a"], accepted["b"]], 1), constraints.must])
    return People(components(nodes, pairs), accepted, links)


def _rescore(graph: Graph, grown: Graph, edges: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cosine and log-odds of edges, between the groups that their ends have grown into."""
    a, b = edges["a"], edges["b"]
    cosine, ratio = weigh(grown, root[a], root[b])
    log_odds = ratio + edges["prior"]
    if graph.calibration:
        # A label vouches for two groups only if it gave each a good part of its images.
        cell = np.unique(pair_codes(root, graph.homes), return_inverse=True)[1]
        rooted = np.bincount(cell, graph.natives)[cell] > 0.4 * grown.strengths[root]
        vouched = (graph.homes[a] == graph.homes[b]) & rooted[a] & rooted[b]
        log_odds[vouched] = np.logaddexp(
            log_odds[vouched], graph.calibration.log_odds_across_conditions(cosine[vouched])
        )
    return cosine, log_odds


def _moves(
    a: np.ndarray, b: np.ndarray, log_odds: np.ndarray, strengths: np.ndarray, apart: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The joins of one step: the edge, the group that moves, and the group that it moves to.

    Besides mutual best matches, a far smaller group may join its best match, if no constraint concerns it: a person
    with thousands of stray sub-centers would otherwise take a step for each.
    """
    best = best_of(np.stack([a, b], 1).ravel(), np.repeat(log_odds, 2), len(strengths))
    mover = np.flatnonzero(best >= 0)
    edge = best[mover] // 2
    target = a[edge] + b[edge] - mover
    smaller = (strengths[mover] < strengths[target]) | ((strengths[mover] == strengths[target]) & (mover > target))
    stray = (SMALL * strengths[mover] <= strengths[target]) & ~np.isin(mover, apart)
    moves = smaller & (best[target] // 2 == edge)
    moves |= stray & ~np.isin(target, mover[moves | stray])
    return edge[moves], mover[moves], target[moves]
