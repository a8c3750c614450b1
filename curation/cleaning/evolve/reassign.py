"""Which person each image shows, given its face and its label."""

from dataclasses import dataclass, replace

import numpy as np

from curation.arrays import grouping as arrays
from curation.arrays.grouping import best_of, blocks, cells, dots, find, lookup, pair_codes
from curation.cleaning.evidence import PLACEMENT
from curation.cleaning.evolve.agglomerate import Graph, records
from curation.cleaning.evolve.candidates import Candidates
from curation.cleaning.model.prepare import Faces

HOMES = 3  # candidates from the image's own label
SETTLED = 7.0  # an image whose log-likelihood ratio to its person is higher needs no search
DOUBT = 0.03  # the share of a clean set's photos that may be hard enough to pass for strangers


@dataclass(frozen=True)
class Rates:
    flip: float  # share of images that show someone known, filed under another's label
    outlier: float  # share that show nobody known
    known: float  # of the images whose label says nothing, the share that show someone known


class Census:
    """The people of one round, and the labels that are their homes: those that give them two images or more."""

    def __init__(self, faces: Faces, member: np.ndarray, weight: np.ndarray, graph: Graph, person: np.ndarray) -> None:
        self.faces, self.member, self.weight, self.person = faces, member, weight, person
        self.sums = arrays.group_sums(graph.sums, person, len(person))
        self.squares = arrays.lengths(self.sums) ** 2
        self.calibration = graph.calibration or faces.calibration
        self.strengths = np.bincount(person, graph.strengths, len(person))
        self.current = lookup(person, member)
        self.counts = np.bincount(self.current[member >= 0], weight[member >= 0], len(person))
        self.placed = max(1, self.counts.sum())
        labels = faces.label[-1] + 1
        label, who, count = cells(faces.label, self.current)
        label, who, self.home_counts = label[count > 1], who[count > 1], count[count > 1]
        self.homes = pair_codes(label, who)
        self.at_home = np.bincount(label, self.home_counts, labels)
        self.main = lookup(who, best_of(label, self.home_counts, labels))
        entrance = arrays.commonest(find(self.homes, pair_codes(faces.label, self.current)), member, len(who))
        order = np.lexsort((-self.home_counts, label))
        rank = arrays.ranks(label[order])
        self.entrances = np.full((labels, HOMES), -1, np.int32)
        self.entrances[label[order[rank < HOMES]], rank[rank < HOMES]] = entrance[order[rank < HOMES]]

    def compare(self, image: np.ndarray, who: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Cosine, log-likelihood ratio and size of each person, with the image left out of its own."""
        own = self.current[image] == who
        dot = dots(self.faces.vectors, image, self.sums, who)
        size = self.counts[who] - own
        strength = self.faces.strength[image]
        cosine = (dot - own) / np.sqrt(np.maximum(self.squares[who] - own * (2 * dot - 1), 1e-6))
        ratio = self.calibration.log_ratio(cosine, strength, np.maximum(self.strengths[who] - own * strength, 1e-3))
        return cosine, np.where(size > 0.01, ratio, -np.inf), np.maximum(size, 0)

    def home_share(self, image: np.ndarray, who: np.ndarray) -> np.ndarray:
        """Each person's share of the other images that are at home in the image's label."""
        label = self.faces.label[image]
        count = lookup(self.home_counts, find(self.homes, pair_codes(label, who)), 0)
        counted = find(self.homes, pair_codes(label, self.current[image])) >= 0
        return (count - (counted & (self.current[image] == who))) / np.maximum(self.at_home[label] - counted, 1)


def reassign(census: Census, graph: Graph, rows: np.ndarray, candidates: Candidates) -> tuple[np.ndarray, Rates]:
    """A PLACEMENT for each of the rows, and the noise rates that explain them best."""
    faces, member = census.faces, census.member[rows]
    ratio = np.full(len(rows), -np.inf, np.float32)
    placed = np.flatnonzero(member >= 0)
    for block in blocks(len(placed), 8):
        ratio[placed[block]] = census.compare(rows[placed[block]], census.current[rows[placed[block]]])[1]
    unsure = ratio < SETTLED
    found = candidates.of(rows[unsure], graph.sums)
    hits = np.full((len(rows), found.shape[1]), -1, np.int32)
    hits[unsure] = found

    def options(part: slice) -> Options:
        homes = census.entrances[faces.label[rows[part]]]
        return Options(census, rows[part], np.column_stack([member[part], homes, hits[part]]))

    sample = options(slice(None, None, max(1, len(rows) // 50_000)))
    rates = Rates(0.1, 0.1, 0.1)
    for _ in range(15):
        rates = sample.estimate(rates)
    # Hard photos pass for outliers. In a set with no other noise they get the benefit of the doubt.
    cautious = replace(rates, outlier=max(rates.outlier - DOUBT, min(rates.outlier, rates.flip)))
    parts = [sample] if len(sample.rows) == len(rows) else map(options, blocks(len(rows), 16))
    return np.concatenate([part.decide(cautious) for part in parts]), rates


class Options:
    """The people that some images may show, as flat lists with one entry for each image and person."""

    def __init__(self, census: Census, rows: np.ndarray, subcenters: np.ndarray) -> None:
        self.rows = rows
        who = lookup(census.person, subcenters)
        repeated = np.tril(who[:, :, None] == who[:, None, :], -1).any(2)
        self.image, column = np.nonzero((who >= 0) & ~repeated)
        self.subcenter, who = subcenters[self.image, column], who[self.image, column]
        self.cosine, self.ratio, size = census.compare(rows[self.image], who)
        likelihood = np.exp(np.minimum(self.ratio, 200))
        self.as_home = likelihood * census.home_share(rows[self.image], who)
        self.as_flip = likelihood * size / census.placed
        label = census.faces.label[rows]
        self.main = who == census.main[label[self.image]]
        # A label says nothing if nobody is at home in it, or about a photo that is under three labels or more.
        self.housed = (census.at_home[label] > 0) & (census.weight[rows] > 0.4)

    def posterior(self, rates: Rates) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The probability of each entry as its label's person and as a misfiled one, and of each image as neither."""
        home = max(1 - rates.flip - rates.outlier, 0.01) * self.as_home
        flip = np.where(self.housed, rates.flip, rates.known)[self.image] * self.as_flip
        stranger = np.where(self.housed, rates.outlier, 1 - rates.known)
        total = np.bincount(self.image, home + flip, len(self.rows)) + stranger
        return home / total[self.image], flip / total[self.image], stranger / total

    def estimate(self, rates: Rates) -> Rates:
        _, flip, stranger = self.posterior(rates)
        flip = np.bincount(self.image, flip, len(self.rows))
        shares = flip[self.housed], stranger[self.housed]
        misfiled, outlier = (float((share.sum() + 0.5) / (len(share) + 10)) for share in shares)
        return Rates(misfiled, outlier, float((flip[~self.housed].sum() + 5 * misfiled) / ((~self.housed).sum() + 5)))

    def decide(self, rates: Rates) -> np.ndarray:
        home, flip, _ = self.posterior(rates)
        probability = home + flip
        best = best_of(self.image, probability, len(self.rows))
        others = np.flatnonzero(~self.main)
        rival = lookup(others, best_of(self.image[others], probability[others], len(self.rows)))
        return records(
            PLACEMENT,
            lookup(self.subcenter, best),
            lookup(probability, best, 0),
            lookup(self.cosine, best, np.nan),
            np.bincount(self.image, probability * self.main, len(self.rows)),
            lookup(self.subcenter, rival),
            lookup(probability, rival, 0),
        )
