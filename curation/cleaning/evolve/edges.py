"""The merge graph: the pairs of sub-centers that may be one person, and how likely that is beforehand."""

from dataclasses import replace

import numpy as np

from curation.arrays.grouping import best_of, cells, commonest, lookup, records, totals
from curation.arrays.vectors import group_sums
from curation.cleaning.evolve.agglomerate import EDGE, Graph, are_siblings, cosines
from curation.cleaning.evolve.candidates import Neighbours
from curation.cleaning.model.crowding import Cohort
from curation.cleaning.model.fit import fit_prior
from curation.cleaning.model.pairs import PairModel
from curation.cleaning.model.photos import Photos
from curation.cleaning.model.posterior import Model
from curation.cleaning.model.scores import Match, Side, logit, score


def build_graph(
    photos: Photos, member: np.ndarray, weight: np.ndarray, person: np.ndarray, model: Model, neighbours: Neighbours
) -> Graph:
    """`member` is each photo's sub-center or -1. `person` groups the sub-centers that are thought to be one so far.

    Each sub-center has edges to its nearest ones, and to the largest of the label that most of its photos have.
    """
    count = len(person)
    nodes, home = np.arange(count), commonest(member, photos.label, count)
    sums = group_sums(photos.vectors, member, count, weight, neighbours.search.device)
    size = totals(member, count, weight).astype(np.float32)
    quality = (totals(member, count, weight * photos.quality) / size).astype(np.float32)
    side = Side(size, quality, Cohort(sums, person, model.scores.impostor_spread).sigma(sums, nodes, person))
    natives = totals(member, count, weight * (lookup(home, member) == photos.label))

    largest = best_of(home, natives, photos.label[-1] + 1)[home]
    near = np.column_stack([neighbours.of(sums, size), largest])
    a, b, _ = cells(np.minimum(nodes[:, None], near).ravel(), np.maximum(nodes[:, None], near).ravel())
    a, b = a[a != b], b[a != b]
    pairs, siblings = PairModel(model.scores, model.labels.tilts, count), home[a] == home[b]
    ratio = pairs.log_ratio(Match(score(cosines(sums, a, b)), side[a], side[b]), siblings)

    # Across labels, the prior depends on how many of the two are their label's largest: the others may be misfiled.
    main = (largest == nodes) & (natives > 1)
    kind, mains, minors = main[a].astype(int) + main[b], int(main.sum()), int((~main).sum())
    possible = minors * (minors - 1) / 2, minors * mains, mains * (mains - 1) / 2
    prior = np.array([fit_prior(ratio[~siblings & (kind == n)], number) for n, number in enumerate(possible)])
    graph = Graph(sums, side, home, natives, records(EDGE, a, b, prior[kind]), pairs)
    vouched = ratio[are_siblings(graph, person, a, b)]
    # A second person in a label is no rarer than two wrong labels. A poor teacher could otherwise join all siblings.
    right = logit(1 - model.labels.wrong)
    trust = min(fit_prior(vouched, len(vouched)), max(right, 2 * right))
    return replace(graph, model=replace(pairs, sibling_log_odds=trust))
