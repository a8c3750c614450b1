"""From evidence to a decision for each image. Nothing here searches, so it is cheap to repeat."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curation.arrays.grouping import cells, commonest, logit, lookup, sigmoid
from curation.cleaning.decide.overrides import apply_overrides
from curation.cleaning.decide.verdicts import Override
from curation.cleaning.evidence import Evidence
from curation.cleaning.evolve.agglomerate import People, agglomerate
from curation.cleaning.settings import MergeSettings
from curation.schema import Action, Reason

ACTIONS, REASONS = list(Action), list(Reason)


@dataclass(frozen=True)
class Decisions:
    """The first five have an entry for each image, in the order of the input."""

    label: np.ndarray  # dense from 0; -1 when dropped
    action: np.ndarray  # index into ACTIONS
    reason: np.ndarray  # index into REASONS, or -1
    confidence: np.ndarray  # probability that the action is right
    subcenter: np.ndarray  # or -1
    main: np.ndarray  # for each original label, the new label of its main person, or -1
    subcenter_label: np.ndarray  # for each sub-center, its new label, or -1
    people: People
    threshold: float  # the probability that a join needed
    needed: float  # and that any change did

    def did(self, action: Action) -> np.ndarray:
        return self.action == ACTIONS.index(action)


def decide(evidence: Evidence, settings: MergeSettings, overrides: Sequence[Override] = ()) -> Decisions:
    given, graph, placement = evidence.given, evidence.graph, evidence.placement
    real, labels = len(graph.strengths), int(given.max()) + 1
    needed = _needed_confidence(evidence, settings)
    threshold = max(settings.threshold, needed)
    people = agglomerate(graph, logit(threshold), nodes=real + labels)

    rejected = lookup(evidence.rejected, placement["subcenter"], False)
    likely = placement["probability"] >= max(settings.purity, 1e-6)
    node = np.where(likely & ~rejected, placement["subcenter"], -1).astype(np.int64)
    anchor = _anchors(given, node, people.person, real)
    single = (node < 0) & (np.bincount(cells(given, evidence.photo)[0])[given] == 1)
    node[single] = anchor[given[single]]
    if needed:
        doubtful = _judge(evidence, node, anchor, people)[1] <= needed
        node[doubtful] = anchor[given[doubtful]]
    action, confidence = _judge(evidence, node, anchor, people)

    reason = np.full(len(given), -1, np.int8)
    for kind, why in _WHY.items():
        reason[action == ACTIONS.index(kind)] = REASONS.index(why)
    reason[rejected & (node < 0)] = REASONS.index(Reason.JUNK if graph.calibration else Reason.LOOSE_SUBCENTER)
    reason[single], confidence[single] = REASONS.index(Reason.SINGLE_IMAGE), 1 - placement["probability"][single]

    if overrides:
        ruling = apply_overrides(overrides, given, node, placement["similarity"], anchor, people.person)
        node, people = ruling.node, agglomerate(graph, logit(threshold), ruling.constraints, ruling.nodes)
        removed = np.isin(given, ruling.removed)
        removed |= np.isin(lookup(people.person, node), people.person[anchor[ruling.removed]])
        removed = np.isin(evidence.photo, evidence.photo[removed])
        node[removed] = -1
        before, action = action, _judge(evidence, node, anchor, people)[0]
        ruled = action != before
        ruled[ruling.named] = True
        reason[ruled], confidence[ruled] = REASONS.index(Reason.OVERRIDE), 1
        reason[removed], confidence[removed] = REASONS.index(Reason.REMOVED), np.nan

    used = np.isin(np.arange(len(people.person)), people.person[node[node >= 0]])
    label = np.where(used, np.cumsum(used) - 1, -1)[people.person]
    subcenter = np.where(node < real, node, -1)
    return Decisions(
        lookup(label, node),
        action,
        reason,
        confidence,
        subcenter,
        label[anchor],
        label[:real],
        people,
        threshold,
        needed,
    )


def _needed_confidence(evidence: Evidence, settings: MergeSettings) -> float:
    """What any change must exceed. A teacher that barely tells people apart cannot be sure, whatever it computes."""
    if not evidence.weak or not evidence.graph.calibration:
        return 0
    return settings.weak_confidence if evidence.graph.calibration.separation >= 1 else 1


_WHY = {
    Action.DROP: Reason.OUTLIER,
    Action.RELABEL: Reason.MISFILED,
    Action.MERGE: Reason.SAME_PERSON,
    Action.SPLIT: Reason.OTHER_PERSON,
}


def _anchors(given: np.ndarray, node: np.ndarray, person: np.ndarray, real: int) -> np.ndarray:
    """The node that stands for each label: the largest of its main person, or an empty one of its own."""
    labels = int(given.max()) + 1
    who = lookup(person, node)
    owner = lookup(commonest(node, given, real), node)
    main = commonest(np.where(owner == given, given, -1), who, labels)
    anchor = commonest(np.where((who == main[given]) & (owner == given), given, -1), node, labels)
    return np.where(anchor >= 0, anchor, real + np.arange(labels))


def _judge(evidence: Evidence, node: np.ndarray, anchor: np.ndarray, people: People) -> tuple[np.ndarray, np.ndarray]:
    """The name of what happened to each image, and the probability that it is right."""
    nodes, given, placement = len(people.person), evidence.given, evidence.placement
    person, main = lookup(people.person, node), people.person[anchor][given]
    owner = lookup(commonest(node, given, nodes), node)
    name = lookup(commonest(person, given, nodes), person)
    on_its_own = (node >= len(evidence.rejected) + len(anchor)) & (name != given)  # moved by an override
    moved = ((owner != given) | on_its_own) & (person != main)
    kinds = {Action.DROP: node < 0, Action.RELABEL: moved, Action.MERGE: name != given, Action.SPLIT: person != main}
    action = np.select(list(kinds.values()), [ACTIONS.index(kind) for kind in kinds], ACTIONS.index(Action.KEEP))

    joined, parted = np.full(nodes, -np.inf), np.full(nodes, -np.inf)
    for end in "ab":
        np.maximum.at(joined, people.joins[end], people.joins["log_odds"])
        np.maximum.at(parted, people.person[people.refused[end]], people.refused["log_odds"])
    belongs = np.where(node == placement["subcenter"], placement["probability"], placement["at_home"])
    chances = [
        1 - placement["at_home"],
        belongs,
        belongs * sigmoid(lookup(joined, node)),
        belongs * sigmoid(-lookup(parted, person)),
    ]
    return action.astype(np.int8), np.select(list(kinds.values()), chances, belongs).astype(np.float32)
