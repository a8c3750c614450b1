"""The people of one round, where they are at home, and how a photo compares with them."""

import numpy as np

from curation.arrays.grouping import best_of, cells, commonest, find, firsts, lookup, pair_codes, ranks, totals
from curation.arrays.vectors import dots, group_sums, lengths
from curation.cleaning.constants import CANDIDATES, EPSILON, HOME_SHARE
from curation.cleaning.evolve.agglomerate import Graph, pooled
from curation.cleaning.model.photos import Photos
from curation.cleaning.model.posterior import Comparisons
from curation.cleaning.model.scores import NORMAL, Match, ScoreModel, Side, score


class Homes:
    """A person is at home in a label that has many of their photos, or in which they have the most.

    That takes two photos at least, and three if they are few of the person's and the label has others.
    """

    def __init__(self, label: np.ndarray, who: np.ndarray, member: np.ndarray) -> None:
        """Each photo's label, person and sub-center."""
        labels = label[-1] + 1
        place, person, count = cells(label, who)
        rooted = count > HOME_SHARE * np.bincount(who + 1)[person + 1]
        several = count > np.where(rooted | (count == np.bincount(label)[place]), 1, 2)
        place, person, count, rooted = (values[several] for values in (place, person, count, rooted))
        self.main = lookup(person, best_of(place, count, labels))  # of each label, or -1
        place, person, count = (values[rooted | (self.main[place] == person)] for values in (place, person, count))
        self.codes, self.counts, self.photos = pair_codes(place, person), count, totals(place, labels, count)
        own = find(self.codes, pair_codes(label, who))
        self.at_home = own >= 0  # of each photo

        # A photo that joins one of its label's people enters the sub-center that most of its like are in.
        subcenter, order = commonest(own, member, len(count)), np.lexsort((-count, place))
        rank = ranks(place[order])
        order, rank = order[rank < CANDIDATES], rank[rank < CANDIDATES]
        self.subcenters = np.full((labels, rank.max(initial=0) + 1), -1, np.int32)
        self.subcenters[place[order], rank] = subcenter[order]

    def count(self, label: np.ndarray, who: np.ndarray) -> np.ndarray:
        """The photos that each person has in each label, if it is their home."""
        return lookup(self.counts, find(self.codes, pair_codes(label, who)), 0)


class Roster:
    """`person` is that of each sub-center, and `who` that of each photo. A person has the number of a sub-center."""

    def __init__(
        self, photos: Photos, member: np.ndarray, usable: np.ndarray, graph: Graph, person: np.ndarray
    ) -> None:
        self.photos, self.member, self.usable, self.person = photos, member, usable, person
        self.who = lookup(person, member)
        self.homes = Homes(photos.label, self.who, member)
        self.label_photos = totals(photos.label, photos.label[-1] + 1, usable)
        self.sums = group_sums(graph.sums, person, len(person))
        self.squares = lengths(self.sums) ** 2
        self.side = pooled(graph.side, person)
        self.people = np.flatnonzero(self.side.size > 0)
        self.tightness = _mean_cosine(self.squares, self.side.size)
        several = self.side.size > 1
        self.usual_size, self.usual_tightness = (
            float(np.median(values[several])) if several.any() else 1 for values in (self.side.size, self.tightness)
        )

    def match(self, rows: np.ndarray, who: np.ndarray, sigma: np.ndarray) -> Match:
        """Photos, with their sigmas, against people. A photo and its copies are left out of its own person."""
        own, side = (self.who[rows] == who).astype(np.float32), self.side[who]
        dot = dots(self.photos.vectors, rows, self.sums, who)
        size, squares = np.maximum(side.size - own, 0), np.maximum(self.squares[who] - own * (2 * dot - 1), EPSILON)
        # Were there no limit, a group of unrelated photos would explain its own low scores.
        tightness = np.maximum(_mean_cosine(squares, size), self.usual_tightness / 2) - self.usual_tightness
        tightness *= np.maximum(size - 1, 0) / (size + 1)
        faces = Side.of_photos(self.photos.quality[rows], sigma)
        return Match(score((dot - own) / np.sqrt(squares)), faces, Side(size, side.quality, side.sigma), tightness)

    def compare(
        self, rows: np.ndarray, found: np.ndarray, sigma: np.ndarray, scores: ScoreModel
    ) -> tuple[Comparisons, np.ndarray]:
        """Photos against their own person, their label's people, and those of the N x K sub-centers `found`.

        Also gives the sub-center of each entry.
        """
        label, homes = self.photos.label[rows], self.homes
        subcenters = np.column_stack([self.member[rows], homes.subcenters[label], found])
        who = lookup(self.person, subcenters)
        own, counted = who == self.who[rows, None], homes.at_home[rows]
        wanted = lookup(self.side.size, who, 0) - own > 0.5  # there is someone besides the photo and its copies
        wanted &= firsts(who)
        photo, who = np.nonzero(wanted)[0], who[wanted]

        match, others_at_home = self.match(rows[photo], who, sigma[photo]), homes.photos[label] - counted
        at_home = homes.count(label[photo], who) - (own[wanted] & counted[photo])
        others = self.label_photos[label] - self.usable[rows]
        chance = NORMAL.inv_cdf(max(0.5, 1 - CANDIDATES / (len(self.people) + 1)))
        faces = Side.of_photos(self.photos.quality[rows], sigma)
        seen = Comparisons(
            photo=photo,
            match=match,
            home_share=at_home / np.maximum(others_at_home, 1)[photo],
            set_share=match.b.size / max(1, self.side.size.sum()),
            tilt_steepness=scores.tail_steepness,
            people=len(self.people),
            others=others,
            away=others - others_at_home,
            floor=Match(chance * sigma, faces, Side(faces.size * self.usual_size, 0 * sigma, sigma)),
        )
        return seen, subcenters[wanted]


def _mean_cosine(squares: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Between the unit vectors of a group, from the squared length of their sum."""
    return ((squares - size) / np.maximum(size * (size - 1), EPSILON)).clip(0, 1)
