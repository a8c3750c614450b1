"""The default method: ESL's produce, drop and merge, with centers as means and thresholds from the data."""

from dataclasses import asdict

import numpy as np

from curation.arrays import grouping as arrays
from curation.arrays.grouping import lookup, sigmoid
from curation.arrays.search import Search
from curation.cleaning.evidence import LIFE, LOOKALIKE, PLACEMENT, Evidence
from curation.cleaning.evolve.agglomerate import agglomerate, records
from curation.cleaning.evolve.candidates import Candidates
from curation.cleaning.evolve.graph import build_graph
from curation.cleaning.evolve.junk import find_junk
from curation.cleaning.evolve.produce import Spread, find_copies, link, nearest_pairs, within_labels
from curation.cleaning.evolve.reassign import Census, reassign
from curation.cleaning.model.prepare import Faces

MIN_SEPARATION = 1.5  # below this, the teacher is weak


class Evolution:
    """The sub-centers of a set, from round to round. `member` is each image's sub-center, or -1."""

    def __init__(self, faces: Faces, search: Search) -> None:
        self.faces, self.search = faces, search
        self.round = 0
        self.member = np.full(len(faces.label), -1)
        self.placement = np.zeros(len(faces.label), PLACEMENT)
        self.lives, self.ended = np.empty(0, LIFE), np.empty(0, LIFE)
        self.lookalikes = np.empty(0, LOOKALIKE)
        self.candidates = Candidates(faces.vectors, search)

    def produce(self, cluster: np.ndarray) -> None:
        """Make a sub-center of each cluster, which is named by one of its images."""
        cluster = _without_singles(cluster)
        leaders, sizes = np.unique(cluster[cluster >= 0], return_counts=True)
        self.member[cluster >= 0] = len(self.lives) + np.searchsorted(leaders, cluster[cluster >= 0])
        self.lives = np.concatenate([self.lives, records(LIFE, self.round, -1, leaders, sizes)])

    def produce_within_labels(self, spread: Spread) -> None:
        label = self.faces.label
        # Within a label, one image stands for all copies of a photo, and they share its fate.
        self.deputy, core = within_labels(self.faces.vectors, label, self.faces.calibration, spread)
        self.distinct = self.deputy == np.arange(len(label))
        self.photo = self.deputy
        self.produce(core)
        # A label with no tight cluster gets one chance as a whole.
        coreless = self.distinct & (np.bincount(label, self.member >= 0)[label] == 0)
        self.produce(np.where(coreless, np.searchsorted(label, label), -1))

    def produce_across_labels(self) -> None:
        """Pair up unplaced images that are each other's nearest. The next round dissolves the pairs that it doubts."""
        faces, lone = self.faces, np.flatnonzero(self.distinct & (self.member < 0))
        if len(lone) < 2:
            return
        other, cosine = nearest_pairs(faces.vectors, lone, self.search)
        copy = cosine >= faces.calibration.duplicate_cosine
        self.photo = link(self.photo, lone[copy], other[copy])
        mutual = (other[np.searchsorted(lone, other)] == lone) & (lone < other)
        ratio = faces.calibration.log_ratio(cosine, faces.strength[lone], faces.strength[other])
        chance = sigmoid(ratio + np.log(self.rates.flip / len(self.member)))
        self.lookalikes = records(LOOKALIKE, lone, other, np.maximum(chance, copy))[mutual]
        seeds = self.lookalikes[ratio[mutual] > np.log(len(lone))]
        cluster = np.full(len(self.member), -1)
        cluster[seeds["a"]] = cluster[seeds["b"]] = seeds["a"]
        self.produce(cluster)

    def find_copies_across_labels(self) -> None:
        """Copies of a photo gather in one person, whatever their labels."""
        who = lookup(self.person, self.member)
        copies = find_copies(self.faces.vectors, who, self.faces.calibration.duplicate_cosine)
        self.photo = link(self.photo, np.arange(len(copies)), copies)

    def drop(self) -> None:
        """Forget the sub-centers that are left with fewer than two images."""
        alive = np.bincount(self.member[self.member >= 0], minlength=len(self.lives)) > 1
        self.lives["dropped"][~alive] = self.round
        self.lives, self.ended = self.lives[alive], np.concatenate([self.ended, self.lives[~alive]])
        number = np.where(alive, np.cumsum(alive) - 1, -1)
        self.member = lookup(number, self.member)
        self.candidates.renumber(number)

    def merge(self) -> None:
        """Join the sub-centers afresh, so that no round is bound by the joins of the one before."""
        self.weight = (1 / np.bincount(self.photo, self.distinct)[self.photo]).astype(np.float32)
        self.graph = build_graph(self.faces, self.member, self.weight, len(self.lives), self.search)
        self.person = agglomerate(self.graph).person

    def reassign(self) -> None:
        rows = np.flatnonzero(self.distinct)
        self.census = Census(self.faces, self.member, self.weight, self.graph, self.person)
        self.placement[rows], self.rates = reassign(self.census, self.graph, rows, self.candidates)
        member = np.where(self.distinct & (self.placement["probability"] > 0.5), self.placement["subcenter"], -1)
        largest = arrays.best_of(self.person, self.graph.strengths, len(self.person))[self.person]
        self.member = np.where(_without_singles(member) >= 0, member, lookup(largest, member))

    def drop_junk(self) -> np.ndarray:
        """The sub-centers that are no person. Hard photos among their images go back, on the word of their labels."""
        junk, home = find_junk(self.faces, self.census, self.member[self.deputy], self.distinct, self.rates.flip)
        trust = max(0.5, 1 - self.rates.flip - self.rates.outlier)
        self.placement[home >= 0] = records(PLACEMENT, home[home >= 0], trust, np.nan, trust, -1, 0)
        return junk[self.person]


def evolve(faces: Faces, rounds: int, search: Search, spread: Spread, untested: bool) -> Evidence:
    """An `untested` teacher counts as weak, whatever its separation seems to be."""
    state, history = Evolution(faces, search), []
    state.produce_within_labels(spread)
    for state.round in range(1, rounds + 1):
        state.merge()
        state.reassign()
        people, placed = len(np.unique(state.person)), int((state.member[state.deputy] >= 0).sum())
        history.append({"round": state.round, "subcenters": len(state.lives), "people": people, "placed": placed})
        if state.round == 2:
            state.find_copies_across_labels()
        if state.round < rounds:
            del state.census, state.graph  # each holds a vector for every sub-center
            state.drop()
        if state.round == 1:
            state.produce_across_labels()
    fit = state.census.calibration
    weak = untested or fit.separation < MIN_SEPARATION * fit.widened(state.graph.strengths)
    rejected = np.zeros(len(state.lives), bool) if weak else state.drop_junk()

    row, back = faces.row, np.argsort(faces.row)
    lives, pairs = np.concatenate([state.lives, state.ended]), state.lookalikes
    lives["image"], pairs["a"], pairs["b"] = row[lives["image"]], row[pairs["a"]], row[pairs["b"]]
    notes = {
        "method": "esl",
        "untested": untested,
        "rates": asdict(state.rates),
        "thresholds": {"core_cosine": fit.core_cosine, "duplicate_cosine": fit.duplicate_cosine},
        "scores": faces.histograms,
        "rounds": history,
    }
    photo, placement = row[state.photo[back]], state.placement[state.deputy[back]]
    return Evidence(faces.label[back], photo, placement, state.graph, rejected, lives, pairs, weak, notes)


def _without_singles(member: np.ndarray) -> np.ndarray:
    return np.where(lookup(np.bincount(member[member >= 0]), member, 0) > 1, member, -1)
