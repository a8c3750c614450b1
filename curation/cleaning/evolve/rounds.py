"""The default method: sub-centers are produced, merged, given their photos and dropped, round after round."""

import math
from dataclasses import asdict, replace

import numpy as np

from curation.arrays.clusters import tight_clusters
from curation.arrays.components import components
from curation.arrays.grouping import best_of, lookup, records, totals, without_singles
from curation.arrays.search import Search
from curation.arrays.vectors import take, unit
from curation.cleaning.constants import COHORT, MIN_SEPARATION, SHOT_COSINE, SURE, TAIL_SIGMAS
from curation.cleaning.evidence import LIFE, LOOKALIKE, PLACEMENT, Evidence, Fit, Round
from curation.cleaning.evolve.agglomerate import Graph, agglomerate
from curation.cleaning.evolve.candidates import Candidates, Neighbours
from curation.cleaning.evolve.edges import build_graph
from curation.cleaning.evolve.false_people import false_people
from curation.cleaning.evolve.lone import nearest_lone
from curation.cleaning.evolve.reassign import credit_of_doubts, in_doubt, place, set_in_batches
from curation.cleaning.evolve.roster import Roster
from curation.cleaning.evolve.suspects import likeness, place_suspects
from curation.cleaning.model.crowding import Cohort, tail_steepness
from curation.cleaning.model.fit import fit_model
from curation.cleaning.model.junk import fills
from curation.cleaning.model.labels import LabelModel
from curation.cleaning.model.photos import Photos
from curation.cleaning.model.posterior import Comparisons, Model
from curation.cleaning.model.sampling import sample
from curation.schema import REASONS, Reason


class Evolution:
    """The sub-centers of a set of P photos, from round to round."""

    def __init__(self, photos: Photos, search: Search) -> None:
        count = len(photos.label)
        self.photos, self.search, self.candidates = photos, search, Candidates(photos.vectors, search)
        self.neighbours = Neighbours(search)
        self.round = 0
        self.history: list[Round] = []
        self.model = Model(photos.scores, LabelModel.first_guess())
        self.at_home = 0.0  # the share of photos that are in their person's label
        self.recognised = 0.0  # the share of photos whose face alone says whom they show
        self.credit = 1.0  # see `credit_of_doubts`

        self.member = np.full(count, -1)  # P: its sub-center, or -1
        self.placement = np.zeros(count, PLACEMENT)  # P
        self.suspicion = photos.suspicion.copy()  # P
        self.picture = np.arange(count)  # P: the photo that stands for its copies under all labels
        self.sigma = np.full(count, photos.scores.impostor_spread, np.float32)  # P: see `Side`

        self.person = np.empty(0, int)  # of each sub-center, as last merged
        self.lives, self.ended = np.empty(0, LIFE), np.empty(0, LIFE)
        self.lookalikes = np.empty(0, LOOKALIKE)

    @property
    def usable(self) -> np.ndarray:
        return self.suspicion["group"] < 0

    def produce(self, cluster: np.ndarray) -> None:
        """Make a sub-center of each cluster, which is named by one of its photos."""
        cluster = without_singles(cluster)
        leaders, sizes = np.unique(cluster[cluster >= 0], return_counts=True)
        self.member[cluster >= 0] = len(self.lives) + np.searchsorted(leaders, cluster[cluster >= 0])
        self.person = np.r_[self.person, len(self.lives) + np.arange(len(leaders))]
        self.lives = np.concatenate([self.lives, records(LIFE, self.round, -1, leaders, sizes)])

    def produce_cores(self) -> None:
        """Each tight cluster within a label is a sub-center. Until the first merge, a label is taken for a person."""
        self.produce(self.photos.core)
        self.produce_whole_labels()
        self.person = self.photos.label[self.lives["image"]].astype(int)

    def produce_whole_labels(self) -> None:
        """A label with no photo in any sub-center gets a chance as a whole: its person may be hard for the teacher."""
        label = self.photos.label
        lone = self.usable & (np.bincount(label, self.member >= 0)[label] == 0)
        self.produce(np.where(lone, np.searchsorted(label, label), -1))

    def produce_across_labels(self) -> None:
        """Pair up lone photos that are each other's nearest. The next round dissolves the pairs that it doubts."""
        lone = np.flatnonzero(self.usable & ((self.member < 0) | (self.placement["probability"] < SURE)))
        nearest = nearest_lone(self.photos, lone, self.sigma, self.model.scores, self.search)
        copies, mutual, seeds = (nearest[nearest[kind]] for kind in ("copy", "mutual", "seed"))
        self.link_copies(copies["a"], copies["b"])
        self.lookalikes = records(LOOKALIKE, mutual["a"], mutual["b"], mutual["probability"])
        cluster = np.full(len(self.member), -1)
        cluster[seeds["a"]] = cluster[seeds["b"]] = seeds["a"]
        self.produce(cluster)

    def link_copies(self, a: np.ndarray, b: np.ndarray) -> None:
        self.picture = components(len(self.picture), np.stack([self.picture[a], self.picture[b]], 1))[self.picture]

    def find_copies_across_labels(self) -> None:
        """Copies of a picture have gathered in one person, whatever their labels."""
        who, limit = lookup(self.person, self.member), self.photos.thresholds.duplicate_cosine
        [leader] = tight_clusters(self.photos.vectors, who, (limit,), self.search.device)
        copies = np.flatnonzero(leader != np.arange(len(leader)))
        self.link_copies(copies, leader[copies])

    def next_round(self) -> tuple[Graph, Roster]:
        self.round += 1
        graph, roster = self.merge()
        self.at_home = float(roster.homes.at_home.mean())
        self.measure_tail(roster)
        self.reassign(graph, roster)
        placed = int((self.member[self.photos.photo] >= 0).sum())
        self.history.append(Round(self.round, len(self.lives), len(roster.people), placed))
        return graph, roster

    def merge(self) -> tuple[Graph, Roster]:
        """Join the sub-centers afresh, so that no round is bound by the joins of the one before."""
        weight = (1 / np.bincount(self.picture)[self.picture]).astype(np.float32)
        graph = build_graph(self.photos, self.member, weight, self.person, self.model, self.neighbours)
        self.person = agglomerate(graph).person
        return graph, Roster(self.photos, self.member, self.usable, graph, self.person)

    def measure_crowding(self, roster: Roster, rows: np.ndarray) -> None:
        people = np.where(roster.side.size > 0, np.arange(len(roster.person)), -1)
        cohort = Cohort(roster.sums, people, self.model.scores.impostor_spread)
        self.sigma[rows] = cohort.sigma(self.photos.vectors, rows, roster.who[rows])

    def measure_tail(self, roster: Roster) -> None:
        """In a set that is no larger than the cohort, the crowding has accounted for the highest scores already."""
        if len(roster.people) > COHORT:
            placed = np.flatnonzero(roster.who >= 0)
            self.measure_crowding(roster, rows := placed[:: 1 + len(placed) // (2 * COHORT)])
            faces, centers = take(self.photos.vectors, rows, self.search.device), unit(take(roster.sums, roster.people))
            steepness = tail_steepness(faces, self.sigma[rows], centers, roster.side.sigma[roster.people])
            self.model = replace(self.model, scores=replace(self.model.scores, tail_steepness=steepness))

    def reassign(self, graph: Graph, roster: Roster) -> None:
        """Fit the model to this round's people, and give each photo to the one that it more likely shows than not."""
        label, doubtful = self.photos.label, in_doubt(roster, self.model)
        settled = np.flatnonzero((roster.who >= 0) & ~np.isin(np.arange(len(label)), doubtful, kind="table"))
        self.sigma[settled] = roster.side.sigma[roster.who[settled]]
        self.measure_crowding(roster, self.candidates.update(doubtful, graph.sums))

        def compare(rows: np.ndarray) -> tuple[Comparisons, np.ndarray]:
            return roster.compare(rows, self.candidates.of(rows), self.sigma[rows], self.model.scores)

        drawn = sample(label, self.usable & self.photos.unseen)
        seen = compare(drawn)[0]
        self.model = fit_model(seen, label[drawn], self.model)
        self.recognised = (seen.per_photo(seen.ratios(self.model.scores) * seen.set_share) > 1).sum() / max(
            1, len(drawn)
        )
        usable = np.flatnonzero(self.usable)
        set_in_batches(self.placement, usable, lambda rows: place(roster, rows, *compare(rows), self.model))
        unseen = self.photos.unseen[usable]
        credit = self.credit = credit_of_doubts(self.placement["at_home"][usable], unseen, label[usable])
        if credit < 1:
            set_in_batches(
                self.placement, usable[unseen], lambda rows: place(roster, rows, *compare(rows), self.model, credit)
            )

        member = np.where(self.usable & (self.placement["probability"] > 0.5), self.placement["subcenter"], -1)
        largest = best_of(self.person, graph.side.size, len(self.person))[self.person]
        self.member = np.where(without_singles(member) >= 0, member, lookup(largest, member))

    def dissolve_false_people(self, roster: Roster) -> None:
        """Their photos become suspects, except where they are most of a label."""
        who, label = lookup(self.person, self.member), self.photos.label
        # A person who has just grown is judged in the next round: the roster has too few of their photos.
        grown = totals(who, len(self.person)) > 2 * totals(roster.who, len(self.person))
        false = lookup(false_people(roster, self.model, self.sigma) & ~grown, who, False)
        rows = np.flatnonzero(false & ~fills(false, label))
        group = self.suspicion["group"].max() + 1 + np.unique(who[rows], return_inverse=True)[1]
        self.suspicion[rows] = records(self.suspicion.dtype, group, REASONS.index(Reason.JUNK), 0)
        self.member[rows] = -1

    def drop(self) -> None:
        """Forget the sub-centers that are left with fewer than two photos."""
        alive = totals(self.member, len(self.lives)) > 1
        self.lives["dropped"][~alive] = self.round
        self.lives, self.ended = self.lives[alive], np.concatenate([self.ended, self.lives[~alive]])
        number = np.where(alive, np.cumsum(alive) - 1, -1)
        self.member, self.person = lookup(number, self.member), np.unique(self.person[alive], return_inverse=True)[1]
        self.candidates.renumber(number)
        self.neighbours.renumber(number)

    def judge_suspects(self, roster: Roster) -> None:
        rows = np.flatnonzero(~self.usable)
        self.measure_crowding(roster, rows)
        alike = likeness(roster, rows, self.sigma[rows], self.model)
        self.placement[rows] = place_suspects(alike, self.suspicion[rows], self.model)


def evolve(photos: Photos, rounds: int, search: Search, untested: bool) -> Evidence:
    """An `untested` teacher counts as weak, whatever its separation seems to be."""
    state = Evolution(photos, search)
    state.produce_cores()
    state.next_round()
    state.produce_across_labels()
    state.drop()
    while state.round < rounds - 1:
        state.dissolve_false_people(state.next_round()[1])
        if state.round == 2:
            state.find_copies_across_labels()
        if state.at_home < 0.5:  # the labels say little, so most people have to be found without them
            state.produce_across_labels()
        state.produce_whole_labels()
        state.drop()
    graph, roster = state.next_round()
    state.dissolve_false_people(roster)
    state.judge_suspects(roster)
    return _evidence(state, graph, untested)


def _evidence(state: Evolution, graph: Graph, untested: bool) -> Evidence:
    """From photos back to the images of the input."""
    photos, image = state.photos, state.photos.image
    # Sub-centers are chosen for being alike, so under a poor teacher their scores flatter it. Pairs are not chosen.
    separation = state.model.scores.separation
    if state.recognised < 0.5:
        separation = min(separation, photos.scores.separation)
    # In very few dimensions anything has a near neighbour, and two people score as high as frames do.
    if math.tanh(TAIL_SIGMAS * photos.scores.impostor_spread) > SHOT_COSINE:
        separation = 0
    weak = untested or separation < MIN_SEPARATION or state.credit < 0.5
    fit = Fit(state.model, separation, weak, untested, photos.histograms)

    lives, pairs = np.concatenate([state.lives, state.ended]), state.lookalikes
    lives["image"], pairs["a"], pairs["b"] = image[lives["image"]], image[pairs["a"]], image[pairs["b"]]
    stands_for_photo = image[photos.photo] == photos.original
    return Evidence(
        method="esl",
        given=photos.label[photos.photo],
        photo=photos.photo,
        original=np.where(stands_for_photo, image[state.picture[photos.photo]], photos.original),
        placement=state.placement[photos.photo],
        graph=graph,
        lives=lives,
        lookalikes=pairs,
        rounds=state.history,
        thresholds=asdict(photos.thresholds),
        fit=fit,
    )
