"""From evidence to a decision for each image. Nothing here searches, so it is cheap to repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from curation.arrays.grouping import commonest, lookup
from curation.cleaning.constants import EPSILON
from curation.cleaning.decide.overrides import apply_overrides
from curation.cleaning.decide.verdicts import Override
from curation.cleaning.evidence import Evidence
from curation.cleaning.evolve.agglomerate import People, agglomerate
from curation.cleaning.model.scores import logit, sigmoid
from curation.cleaning.settings import MergeSettings
from curation.schema import ACTIONS, REASONS, Action, Reason

USUAL_REASON = {
    Action.DROP: Reason.OUTLIER,
    Action.RELABEL: Reason.MISFILED,
    Action.MERGE: Reason.SAME_PERSON,
    Action.SPLIT: Reason.OTHER_PERSON,
}


@dataclass(frozen=True)
class Decisions:
    """The first five have an entry for each image, in the order of the input."""

    label: np.ndarray  # dense from 0; -1 when dropped
    action: np.ndarray  # index into ACTIONS
    reason: np.ndarray  # index into REASONS, or -1
    confidence: np.ndarray  # probability that the action is right
    subcenter: np.ndarray  # or -1
    subcenter_label: np.ndarray  # for each sub-center, its new label, or -1
    main: np.ndarray  # for each label as `Evidence.given` numbers them, the new label of its main person, or -1
    anchor: np.ndarray  # and the sub-center that stands for it in a verdict, or -1
    people: People
    parted: np.ndarray  # P x 2: people, as `people.person` numbers them, whom verdicts keep apart
    falseness: np.ndarray  # for each sub-center, the chance that it is no person, given the verdicts on its photos
    threshold: float  # the probability that a join needed
    needed: float  # and that any change did
    unruled: "Decisions | None" = None  # if there are verdicts, the result without them

    def did(self, action: Action) -> np.ndarray:
        return self.action == ACTIONS.index(action)

    def because(self, reason: Reason) -> np.ndarray:
        return self.reason == REASONS.index(reason)


def decide(evidence: Evidence, settings: MergeSettings, overrides: Sequence[Override] = ()) -> Decisions:
    """Each image goes to a node of the merge graph: a sub-center, or an empty node that its label has to itself."""
    given, graph, placement = evidence.given, evidence.graph, evidence.placement
    real, labels = len(graph.homes), int(given.max()) + 1
    needed = _needed_confidence(evidence, settings)
    threshold = max(settings.threshold, needed)
    people = agglomerate(graph, logit(threshold), nodes=real + labels)

    node = np.where(placement["probability"] >= max(settings.purity, EPSILON), placement["subcenter"], -1).astype(int)
    anchor = _anchors(given, node, people.person, real)
    single = _last_photos(evidence, node, anchor[given] >= real)
    node[single] = anchor[given[single]]
    if needed:
        node = _undo_doubtful(evidence, node, anchor, people, needed)
    action = _actions(evidence, node, anchor, people)
    confidence, reason = _confidence(evidence, node, action, anchor, people), _reasons(evidence, action, single)

    unruled = Decisions(
        **_labelled(node, anchor, people, real),
        action=action,
        reason=reason,
        confidence=confidence,
        anchor=np.where(anchor < real, anchor, -1),
        people=people,
        parted=np.empty((0, 2), int),
        falseness=np.zeros(real),
        threshold=threshold,
        needed=needed,
    )
    return _ruled(evidence, unruled, node, anchor, overrides) if overrides else unruled


def _ruled(
    evidence: Evidence, unruled: Decisions, own: np.ndarray, anchor: np.ndarray, overrides: Sequence[Override]
) -> Decisions:
    """The decisions under verdicts. `own` is each image's node without them."""
    placement, real = evidence.placement, len(evidence.graph.homes)
    reason, confidence = unruled.reason.copy(), unruled.confidence.copy()
    ruling = apply_overrides(overrides, evidence.given, own, placement, anchor, unruled.people.person)
    node, people = ruling.node, agglomerate(evidence.graph, logit(unruled.threshold), ruling.constraints, ruling.nodes)
    falseness = _falseness(own, node, people, confidence, ruling.named)[:real]
    # A verdict on a group leaves only the doubt whether each photo is of that group.
    groups = [image for o in overrides if o.verdict.endswith("_group") for _, image in o.subjects]
    grouped = np.isin(node, placement["subcenter"][groups]) & (node == placement["subcenter"]) & (node >= 0)
    confidence[grouped] = placement["probability"][grouped]
    confidence *= 1 - lookup(falseness, np.where(node < real, node, -1), 0)
    removed = _removed(evidence, overrides, node, anchor, people)
    node[removed] = -1
    action = _actions(evidence, node, anchor, people)
    ruled = action != unruled.action
    ruled[ruling.named] = True
    reason[ruled], confidence[ruled] = REASONS.index(Reason.OVERRIDE), 1
    reason[removed], confidence[removed] = REASONS.index(Reason.REMOVED), np.nan
    return replace(
        unruled,
        **_labelled(node, anchor, people, real),
        action=action,
        reason=reason,
        confidence=confidence,
        people=people,
        parted=people.person[ruling.constraints.cannot],
        falseness=falseness,
        unruled=unruled,
    )


def _labelled(node: np.ndarray, anchor: np.ndarray, people: People, real: int) -> dict[str, Any]:
    """The fields of `Decisions` that follow from where the images are. The first `real` nodes are sub-centers."""
    used = np.isin(np.arange(len(people.person)), people.person[node[node >= 0]])
    label = np.where(used, np.cumsum(used) - 1, -1)[people.person]
    return {
        "label": lookup(label, node),
        "subcenter": np.where(node < real, node, -1),
        "main": label[anchor],
        "subcenter_label": label[:real],
    }


def _falseness(own: np.ndarray, node: np.ndarray, people: People, sure: np.ndarray, named: list[int]) -> np.ndarray:
    """For each node, the chance that it is no person. `own` is where each image was before the verdicts.

    A rule of thumb: with r of its n photos taken out, each counted as far as that was a surprise, the odds are
    (r (r - 1) / n)². One photo that was confirmed ends the doubt.
    """
    rows, nodes = np.array(named, int), len(people.person)
    rows = rows[own[rows] >= 0]
    left = lookup(people.person, node[rows]) != people.person[own[rows]]
    rejected = np.bincount(own[rows], left * np.maximum(2 * sure[rows] - 1, 0), nodes)
    rejected *= np.bincount(own[rows], ~left, nodes) == 0
    odds = (rejected * np.maximum(rejected - 1, 0) / np.maximum(np.bincount(own[own >= 0], minlength=nodes), 1)) ** 2
    return odds / (1 + odds)


def _removed(
    evidence: Evidence, overrides: Sequence[Override], node: np.ndarray, anchor: np.ndarray, people: People
) -> np.ndarray:
    """All of a removed label, every image that probably shows a removed person, dropped or not, and their copies."""
    named = [override.subjects[0] for override in overrides if override.removes]
    labels, images = ([number for kind, number in named if kind == wanted] for wanted in ("label", "key"))
    likely = np.where(evidence.placement["probability"] > 0.5, evidence.placement["subcenter"], -1)
    shown = lookup(people.person, np.where(node >= 0, node, likely))
    removed = (shown >= 0) & np.isin(shown, np.r_[people.person[anchor[labels]], shown[images]])
    removed |= np.isin(evidence.given, labels)
    removed[images] = True
    return np.isin(evidence.original, evidence.original[removed])


def _needed_confidence(evidence: Evidence, settings: MergeSettings) -> float:
    """What any change must exceed. A teacher that is untested, or barely tells people apart, cannot be sure."""
    if not evidence.fit or not evidence.fit.weak:
        return 0
    return settings.weak_confidence if evidence.fit.separation >= 1 and not evidence.fit.untested else 1


def _anchors(given: np.ndarray, node: np.ndarray, person: np.ndarray, real: int) -> np.ndarray:
    """The node that stands for each label: the largest of its main person, or an empty one of its own."""
    labels = int(given.max()) + 1
    who = lookup(person, node)
    owner = lookup(commonest(node, given, real), node)
    main = commonest(np.where(owner == given, given, -1), who, labels)
    anchor = commonest(np.where((who == main[given]) & (owner == given), given, -1), node, labels)
    return np.where(anchor >= 0, anchor, real + np.arange(labels))


def _last_photos(evidence: Evidence, node: np.ndarray, vacant: np.ndarray) -> np.ndarray:
    """In a label without a person, nothing speaks against a photo that is most of what is left.

    Nor against a suspect that is probably a face, unless the label's other photos disagree with each other.
    """
    placement, given = evidence.placement, evidence.given
    unplaced, suspect = vacant & (node < 0), placement["suspicion"] >= 0
    left = unplaced & ~suspect
    in_photo, in_label = (np.bincount(group, left)[group] for group in (evidence.photo, given))
    last = left & (2 * in_photo > in_label)
    agreed = np.bincount(given, left & ~last)[given] == 0
    return last | (unplaced & suspect & (placement["probability"] > 0.5) & agreed)


def _undo_doubtful(
    evidence: Evidence, node: np.ndarray, anchor: np.ndarray, people: People, needed: float
) -> np.ndarray:
    """Images go back to their label's person unless their change is sure. If that too is a change, they stay behind."""
    for fallback in (anchor[evidence.given], len(evidence.graph.homes) + evidence.given):
        action = _actions(evidence, node, anchor, people)
        doubtful = _confidence(evidence, node, action, anchor, people) <= needed
        node = np.where(doubtful & (action != ACTIONS.index(Action.KEEP)), fallback, node)
    return node


def _actions(evidence: Evidence, node: np.ndarray, anchor: np.ndarray, people: People) -> np.ndarray:
    """The name of what happened to each image."""
    nodes, given = len(people.person), evidence.given
    person, main = lookup(people.person, node), people.person[anchor][given]
    owner = lookup(commonest(node, given, nodes), node)
    name = lookup(commonest(person, given, nodes), person)
    on_its_own = (node >= len(evidence.graph.homes) + len(anchor)) & (name != given)  # moved by an override
    moved = ((owner != given) | on_its_own) & (person != main)
    split = (person != main) & (node != len(evidence.graph.homes) + given)
    kinds = {Action.DROP: node < 0, Action.RELABEL: moved, Action.MERGE: name != given, Action.SPLIT: split}
    codes = [ACTIONS.index(kind) for kind in kinds]
    return np.select(list(kinds.values()), codes, ACTIONS.index(Action.KEEP)).astype(np.int8)


def _confidence(
    evidence: Evidence, node: np.ndarray, action: np.ndarray, anchor: np.ndarray, people: People
) -> np.ndarray:
    """The probability that the image is where it belongs: with its person, or with nobody if the set lacks them."""
    placement, person = evidence.placement, lookup(people.person, node)
    likeliest = lookup(people.person, placement["subcenter"]) == person
    shows = np.where(likeliest, placement["probability"], placement["at_home"]) * lookup(people.certainty, node, 1)
    alone = np.where(placement["suspicion"] < 0, placement["nobody"], placement["probability"])
    confidence = np.select([node < 0, node >= len(evidence.graph.homes)], [placement["nobody"], alone], shows)

    # A group that is split off must also be someone other than the rest of its label.
    a, b, main = (
        people.person[people.refused["a"]],
        people.person[people.refused["b"]],
        np.unique(people.person[anchor]),
    )
    rejoin = np.full(len(people.person), -np.inf)
    for group, other in ((a, b), (b, a)):
        np.maximum.at(rejoin, group, np.where(np.isin(other, main), people.refused["log_odds"], -np.inf))
    split = action == ACTIONS.index(Action.SPLIT)
    confidence[split] *= sigmoid(-rejoin[person[split]])
    return confidence.clip(0, 1).astype(np.float32)


def _reasons(evidence: Evidence, action: np.ndarray, single: np.ndarray) -> np.ndarray:
    usual = np.array([REASONS.index(USUAL_REASON[kind]) if kind in USUAL_REASON else -1 for kind in ACTIONS], np.int8)
    reason, suspicion = usual[action], evidence.placement["suspicion"]
    dropped, kept = action == ACTIONS.index(Action.DROP), action == ACTIONS.index(Action.KEEP)
    reason[dropped & (suspicion >= 0)] = suspicion[dropped & (suspicion >= 0)]
    reason[kept & (suspicion >= 0) & (evidence.placement["probability"] > 0.5)] = REASONS.index(Reason.HARD_PHOTO)
    reason[single & (suspicion < 0)] = REASONS.index(Reason.SINGLE_IMAGE)
    return reason
