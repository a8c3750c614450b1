"""Whether a name means one person in several sources, as in two months of one scrape, or not, as label `0` does."""

from dataclasses import dataclass, replace
from itertools import combinations

import networkx as nx
import numpy as np

from curation.arrays.grouping import commonest, find, lookup
from curation.arrays.vectors import Matrix, group_sums, take, unit
from curation.cleaning.constants import CLEAR_SIGMAS, COHORT, ODD_SIGMAS, PRIOR_COUNT, SAMPLE_PER_LABEL
from curation.cleaning.evidence import Evidence
from curation.cleaning.evolve.agglomerate import agglomerate
from curation.cleaning.model.scores import NORMAL, score


@dataclass(frozen=True)
class Labels:
    """The L labels of all sources. Sources and names are numbers, and a source's labels are in the order of names."""

    of_image: np.ndarray  # N
    source: np.ndarray  # L
    name: np.ndarray  # L


def join(embeddings: Matrix, labels: Labels, shared: bool | str) -> np.ndarray:
    """Each image's label, dense from 0, when the sources that share their names are taken as one."""
    family = np.zeros_like(labels.source) if shared is True else labels.source
    if shared == "auto":
        family = _families(embeddings, labels)[labels.source]
    return np.unique(family * len(labels.name) + labels.name, return_inverse=True)[1][labels.of_image]


def _families(embeddings: Matrix, labels: Labels) -> np.ndarray:
    """For each source, one that stands for all with which it shares its names, directly or through others."""
    own = [np.flatnonzero(labels.source == source) for source in range(labels.source.max() + 1)]
    order, families = np.argsort(labels.of_image, kind="stable"), nx.utils.UnionFind()
    starts = np.searchsorted(labels.of_image[order], np.arange(len(labels.name) + 1))

    def centers(some: np.ndarray) -> np.ndarray:
        rows = [_spaced(order[starts[label] : starts[label + 1]], SAMPLE_PER_LABEL) for label in some]
        group = np.arange(len(some)).repeat(list(map(len, rows)))
        sums = unit(group_sums(take(embeddings, np.concatenate(rows)), group, len(some)))
        return unit(sums - sums.sum(0) / (len(some) + PRIOR_COUNT)).cpu().numpy()

    for first, second in combinations(range(len(own)), 2):
        partner = lookup(own[second], find(labels.name[own[second]], labels.name[own[first]]))
        if families[first] != families[second] and len(common := _spaced(np.flatnonzero(partner >= 0))):
            a, b = own[first][common], partner[common]
            a, b = (np.r_[x, _spaced(np.setdiff1d(own[side], x))] for x, side in ((a, first), (b, second)))
            if _agree(score(centers(a) @ centers(b).T), len(common), embeddings.shape[1]):
                families.union(first, second)
    return np.array([families[source] for source in range(len(own))])


def _spaced(values: np.ndarray, most: int = COHORT // 2) -> np.ndarray:
    return values[:: 1 + len(values) // most]


def _agree(scores: np.ndarray, names: int, dimension: int) -> bool:
    """Whether most namesakes look alike, beyond chance. Theirs are the first `names` scores of the diagonal."""
    is_pair = np.zeros(scores.shape, bool)
    is_pair[np.diag_indices(names)] = True
    middle, high = np.quantile(scores[~is_pair], [0.5, NORMAL.cdf(1)]) if scores.size > 1 else (0, 0)
    sigmas = np.median(scores[is_pair] - middle) / max(high - middle, dimension**-0.5)
    return bool(sigmas > max(ODD_SIGMAS, CLEAR_SIGMAS / np.sqrt(names)))


def part_namesakes(evidence: Evidence, own: np.ndarray) -> Evidence:
    """Where a shared name is another person in one source, that source has the label to itself again.

    `own` is each image's label before any were joined.
    """
    given, placement, labels = evidence.given, evidence.placement, int(own.max()) + 1
    if given.max() + 1 == labels or (evidence.fit and evidence.fit.weak):
        return evidence
    person = agglomerate(evidence.graph).person
    who = lookup(person, np.where(placement["probability"] > 0.5, placement["subcenter"], -1))
    who = np.where(lookup(commonest(who, given, len(person)), who) == given, who, -1)  # only those at home count
    here, anywhere = commonest(own, who, labels)[own], commonest(given, who, labels)[given]
    return parted(evidence, np.where((here >= 0) & (here != anywhere), here, -1))


def parted(evidence: Evidence, group: np.ndarray) -> Evidence:
    """With a label of their own for the images of each group. Those of group -1 keep theirs."""
    given = np.where(group >= 0, evidence.given.max() + 1 + group, evidence.given)
    return replace(evidence, given=np.unique(given, return_inverse=True)[1].astype(evidence.given.dtype))
