"""The default method: ESL's produce, drop and merge, with centers as means and thresholds from the data."""

from dataclasses import asdict, replace

import numpy as np

from curation.cleaning import arrays
from curation.cleaning.agglomerate import EDGE, Graph, agglomerate, records, weigh
from curation.cleaning.arrays import lookup, sigmoid
from curation.cleaning.calibration import K, fit_widening
from curation.cleaning.evidence import LIFE, LOOKALIKE, PLACEMENT, Evidence
from curation.cleaning.junk import find_junk
from curation.cleaning.prepare import Faces
from curation.cleaning.produce import find_copies, find_cores, nearest_pairs
from curation.cleaning.reassign import Census, Rates, reassign
from curation.cleaning.search import Search

NEIGHBOURS = 6
K.update(bonus=4.0, weak=2.0, mp=0.0, seed=0.02)


class Evolution:
    """The sub-centers of a set, from round to round. `member` is each image's sub-center, or -1."""

    def __init__(self, faces: Faces, search: Search) -> None:
        self.faces, self.search = faces, search
        self.round, self.rates = 0, Rates(0.1, 0.1)
        self.member = np.full(len(faces.label), -1)
        self.placement = np.zeros(len(faces.label), PLACEMENT)
        self.lives, self.ended = np.empty(0, LIFE), np.empty(0, LIFE)
        self.lookalikes = np.empty(0, LOOKALIKE)
        self.photo = find_copies(faces.vectors, faces.label, faces.calibration.duplicate_cosine)

    @property
    def distinct(self) -> np.ndarray:
        """The images that count as evidence: one of each photo."""
        return self.photo == np.arange(len(self.photo))

    def produce(self, cluster: np.ndarray) -> None:
        """Make a sub-center of each cluster, which is named by one of its images."""
        cluster = _without_singles(cluster)
        leaders, sizes = np.unique(cluster[cluster >= 0], return_counts=True)
        self.member[cluster >= 0] = len(self.lives) + np.searchsorted(leaders, cluster[cluster >= 0])
        self.lives = np.concatenate([self.lives, records(LIFE, self.round, -1, leaders, sizes)])

    def produce_within_labels(self) -> None:
        label = self.faces.label
        self.produce(
            find_cores(self.faces.vectors, np.where(self.distinct, label, -1), self.faces.calibration.core_cosine)
        )
        # A label with no tight cluster gets one chance as a whole.
        coreless = self.distinct & (np.bincount(label, self.member >= 0)[label] == 0)
        self.produce(np.where(coreless, np.searchsorted(label, label), -1))

    def produce_across_labels(self) -> None:
        """Pair up unplaced images that are each other's nearest. The next round dissolves the pairs that it doubts."""
        lone = np.flatnonzero(self.distinct & (self.member < 0))
        if len(lone) < 2:
            return
        other, cosine = nearest_pairs(self.faces.vectors, lone, self.search)
        mutual = (other[np.searchsorted(lone, other)] == lone) & (lone < other)
        chance = sigmoid(
            self.faces.calibration.log_ratio(cosine, self.faces.strength[lone], self.faces.strength[other])
            + np.log(self.rates.flip / len(self.member))
        )
        self.lookalikes = records(LOOKALIKE, lone, other, chance)[mutual]
        seeds = self.lookalikes[self.lookalikes["probability"] > K["seed"]]
        cluster = np.full(len(self.member), -1)
        cluster[seeds["a"]] = cluster[seeds["b"]] = seeds["a"]
        self.produce(cluster)

    def drop(self) -> None:
        """Forget the sub-centers that are left with fewer than two images."""
        alive = np.bincount(self.member[self.member >= 0], minlength=len(self.lives)) > 1
        self.lives["dropped"][~alive] = self.round
        self.lives, self.ended = self.lives[alive], np.concatenate([self.ended, self.lives[~alive]])
        self.member = lookup(np.where(alive, np.cumsum(alive) - 1, -1), self.member)

    def merge(self) -> None:
        self.graph = _graph(self.faces, self.member, len(self.lives), self.search)
        self.person = agglomerate(self.graph).person

    def reassign(self) -> None:
        rows = np.flatnonzero(self.distinct)
        self.census = census = Census(self.faces, self.member, self.graph, self.person)
        self.placement[rows], self.rates = reassign(census, self.graph, rows, self.rates, self.search)
        member = np.where(self.distinct & (self.placement["probability"] > 0.5), self.placement["subcenter"], -1)
        largest = arrays.best_of(self.person, self.graph.strengths, len(self.person))[self.person]
        self.member = np.where(_without_singles(member) >= 0, member, lookup(largest, member))

    def evidence(self, history: list[dict[str, int]]) -> Evidence:
        faces, row = self.faces, self.faces.row
        back = np.argsort(row)
        lives, lookalikes = np.concatenate([self.lives, self.ended]), self.lookalikes.copy()
        lives["image"], lookalikes["a"], lookalikes["b"] = (
            row[lives["image"]],
            row[lookalikes["a"]],
            row[lookalikes["b"]],
        )
        photo = self.photo[back]
        notes = {"rates": asdict(self.rates), "rounds": history, "scores": faces.histograms, "method": "esl"}
        notes["thresholds"] = {
            "core_cosine": faces.calibration.core_cosine,
            "duplicate_cosine": faces.calibration.duplicate_cosine,
        }
        weak = faces.calibration.separation < K["weak"]
        placed = self.placement[self.photo]
        who = lookup(self.person, np.where(placed["probability"] > 0.5, placed["subcenter"], -1))
        rejected = find_junk(self.census, faces.label, who, placed["similarity"])[self.person]
        return Evidence(
            faces.label[back], row[photo], self.placement[photo], self.graph, rejected, lives, lookalikes, weak, notes
        )


def evolve(faces: Faces, rounds: int, search: Search) -> Evidence:
    state, history = Evolution(faces, search), []
    state.produce_within_labels()
    for state.round in range(1, rounds + 1):
        state.merge()
        state.reassign()
        people, placed = len(np.unique(state.person)), int((state.member >= 0).sum())
        history.append({"round": state.round, "subcenters": len(state.lives), "people": people, "placed": placed})
        if state.round < rounds:
            state.drop()
        if state.round < rounds - 1:
            state.produce_across_labels()
    return state.evidence(history)


def _without_singles(member: np.ndarray) -> np.ndarray:
    return np.where(lookup(np.bincount(member[member >= 0]), member, 0) > 1, member, -1)


def _graph(faces: Faces, member: np.ndarray, subcenters: int, search: Search) -> Graph:
    """The sub-centers, with edges to their nearest and to the largest of their own label."""
    nodes = np.arange(subcenters)
    strengths = np.bincount(member[member >= 0], faces.strength[member >= 0], subcenters)
    sums = arrays.group_sums(faces.vectors, member, subcenters, faces.weight)
    home = arrays.commonest(member, faces.label, subcenters)
    graph = Graph(sums, strengths, np.empty(0, EDGE), None)
    a, b = np.random.default_rng(0).integers(max(1, subcenters), size=(2, min(subcenters**2, 5000)))
    a, b = a[home[a] != home[b]], b[home[a] != home[b]]
    graph = replace(
        graph, calibration=fit_widening(faces.calibration, weigh(graph, a, b)[0], strengths[a], strengths[b])
    )

    largest = arrays.best_of(home, strengths, faces.label[-1] + 1)[home]
    near = np.column_stack([search.nearest(sums, nodes, sums, nodes, NEIGHBOURS + 1), largest])
    a, b, _ = arrays.cells(np.minimum(nodes[:, None], near).ravel(), np.maximum(nodes[:, None], near).ravel())
    a, b = a[a != b], b[a != b]
    ratio, shared = weigh(graph, a, b)[1], home[a] == home[b]
    pairs, matches = max(subcenters * (subcenters - 1) / 2, 10), 1.0
    for _ in range(10):
        matches = min(0.5 + sigmoid(ratio[~shared] + np.log(matches / pairs)).sum(), subcenters + 1)
    prior = np.where(
        shared, arrays.logit(faces.calibration.genuine_share) + K["bonus"], np.log(matches / pairs) + K["mp"]
    )
    return replace(graph, edges=records(EDGE, a, b, prior))
