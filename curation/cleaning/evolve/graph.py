"""The merge graph: sub-centers, the pairs of them that may be one person, and how likely that is beforehand."""

from dataclasses import replace

import numpy as np

from curation.arrays.grouping import best_of, cells, commonest, group_sums, logit, lookup, sigmoid
from curation.arrays.search import FEW_PROBES, Search
from curation.cleaning.evolve.agglomerate import EDGE, Graph, records, weigh
from curation.cleaning.model.calibration import fit_widening
from curation.cleaning.model.prepare import Faces

NEIGHBOURS = 6
RANDOM_PAIRS = 5000
# Two sub-centers of one label, or two gathered from lone images, are apart because their images were sorted by
# likeness. They are less alike than two random halves of a person, and this makes up for it.
SELECTION_LOG_ODDS = 5


def build_graph(faces: Faces, member: np.ndarray, weight: np.ndarray, subcenters: int, search: Search) -> Graph:
    """Each sub-center has edges to its nearest ones, and to the largest of the label that most of its images have."""
    nodes, home = np.arange(subcenters), commonest(member, faces.label, subcenters)
    strengths = np.bincount(member[member >= 0], (weight * faces.strength)[member >= 0], subcenters)
    native = lookup(home, member) == faces.label
    natives = np.bincount(member[native], (weight * faces.strength)[native], subcenters)
    sums = group_sums(faces.vectors, member, subcenters, weight)
    graph = Graph(sums, strengths, home, natives, np.empty(0, EDGE), None)

    a, b = np.random.default_rng(0).integers(max(1, subcenters), size=(2, min(subcenters**2, RANDOM_PAIRS)))
    a, b = a[home[a] != home[b]], b[home[a] != home[b]]
    graph = replace(
        graph, calibration=fit_widening(faces.calibration, weigh(graph, a, b)[0], strengths[a], strengths[b])
    )

    largest = best_of(home, strengths, faces.label[-1] + 1)[home]
    near = np.column_stack([search.nearest(sums, nodes, sums, nodes, NEIGHBOURS + 1, FEW_PROBES), largest])
    a, b, _ = cells(np.minimum(nodes[:, None], near).ravel(), np.maximum(nodes[:, None], near).ravel())
    a, b = a[a != b], b[a != b]
    siblings = home[a] == home[b]

    # Across labels, the prior is the share of all pairs that are one person, found by EM.
    ratio, pairs, matches = weigh(graph, a, b)[1][~siblings], max(subcenters * (subcenters - 1) / 2, 10), 1.0
    for _ in range(10):
        matches = min(0.5 + sigmoid(ratio + np.log(matches / pairs)).sum(), subcenters + 1)
    prior = np.where(siblings, logit(faces.calibration.genuine_share), np.log(matches / pairs))
    gathered = np.bincount(member[native], minlength=subcenters) < 2
    prior += SELECTION_LOG_ODDS * (siblings | (gathered[a] & gathered[b]))
    return replace(graph, edges=records(EDGE, a, b, prior))
