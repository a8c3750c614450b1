"""The content of summary.json: the result in words, and the figures behind it."""

from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from curation.arrays.grouping import commonest, lookup, pair_codes
from curation.cleaning.constants import MIN_SEPARATION, TILTS
from curation.cleaning.evidence import Fit
from curation.cleaning.model.scores import logit, sigmoid
from curation.cleaning.settings import MergeSettings
from curation.cleaning.tables.outcome import Outcome
from curation.schema import ACTIONS, REASONS, Action, Reason


def summarise(
    outcome: Outcome, label_map: pl.DataFrame, settings: MergeSettings, *, labelled: bool = True, **counts: int
) -> dict[str, Any]:
    evidence, decisions, fit = outcome.evidence, outcome.decisions, outcome.evidence.fit
    read = len(outcome.images)
    actions = {str(action): int((label_map["action"] == str(action)).sum()) for action in ACTIONS}
    copies = np.flatnonzero(evidence.original != np.arange(read))
    across = int((evidence.given[copies] != evidence.given[evidence.original[copies]]).sum())
    joined = _joined_across_sources(outcome)
    summary = {
        "method": evidence.method,
        "images": len(label_map),
        "read": read,
        "unreadable": len(outcome.rejects),
        "kept": len(label_map) - actions[Action.DROP],
        "actions": actions,
        "reasons": dict(label_map["reason"].drop_nulls().value_counts().sort("reason").iter_rows()),
        "labels": {"before": len(decisions.main), "after": len(outcome.numbering.name)},
        "duplicates": {"within_labels": len(copies) - across, "across_labels": across},
        **counts,
        "noise": _noise_found(outcome, joined, labelled),
        "sources": _sources(outcome) | {"joined": int(joined.sum())},
        "noise_left": _noise_left(outcome) if fit and not fit.weak else None,
        "rates": fit and _rates(fit),
        "teacher": fit and _teacher(fit),
        "thresholds": {"merge": decisions.threshold, "purity": settings.purity, **evidence.thresholds},
        "scores": fit and asdict(fit.histograms),
        "rounds": list(map(asdict, evidence.rounds)),
    }
    return {"verdict": _headline(summary, decisions.needed) if labelled else _clustered(summary), **summary}


def _joined_across_sources(outcome: Outcome) -> np.ndarray:
    """The images that changed only because their person has a label in another source too. Their own was right."""
    label, own, source = outcome.decisions.label, outcome.own_label, outcome.source
    moved = outcome.decisions.did(Action.MERGE) | outcome.decisions.did(Action.RELABEL)
    moved &= lookup(source[outcome.numbering.namesake], label) != source
    if not source.any():
        return moved
    person_here = np.unique(pair_codes(label + 1, source), return_inverse=True)[1]
    is_their_label = commonest(person_here, own, person_here.max() + 1)[person_here] == own
    return moved & is_their_label & (commonest(own, label, own.max() + 1)[own] == label)


def _sources(outcome: Outcome) -> dict[str, Any]:
    """The names that several sources have: how many are one label and how many are not, and who shares them."""
    first = np.unique(outcome.own_label, return_index=True)[1]
    labels = outcome.images[first].with_columns(given=outcome.evidence.given[first])
    shared = labels.filter(pl.col("given").is_duplicated())
    return {
        "sharing": shared["source"].unique().sort().to_list(),
        "shared_names": shared["given"].n_unique(),
        "names_apart": labels.unique("given").filter(pl.col("label").is_duplicated())["label"].n_unique(),
    }


def _noise_found(outcome: Outcome, joined: np.ndarray, labelled: bool) -> dict[str, float]:
    """By what was done, whether the cleaner or an override decided it. Removing a person repairs no noise.

    Where there were no labels, none was wrong: only junk counts.
    """
    decisions, suspicion = outcome.decisions, outcome.evidence.placement["suspicion"]
    dropped = decisions.did(Action.DROP) & ~outcome.removed
    junk = (suspicion >= 0) & (suspicion != REASONS.index(Reason.LOOSE_SUBCENTER))
    kinds = {
        "misfiled": decisions.did(Action.RELABEL) & ~joined,
        "outliers": dropped & ~junk,
        "junk": dropped & junk,
        "second_person": decisions.did(Action.SPLIT),
        "second_label": decisions.did(Action.MERGE) & ~joined,
    }
    shares = {kind: float(images.mean()) if labelled or kind == "junk" else 0.0 for kind, images in kinds.items()}
    return shares | {"total": sum(shares.values())}


def _noise_left(outcome: Outcome) -> float:
    """The expected share of the kept images that show someone else, or are under a second label of their person."""
    decisions = outcome.decisions
    kept, refused = decisions.label >= 0, decisions.people.refused
    sizes = np.append(np.bincount(decisions.label[kept]), 0)
    a, b = (decisions.subcenter_label[refused[end]] for end in "ab")
    apart = np.zeros(len(sizes))  # the probability that a label is part of a larger one
    open_ = refused["log_odds"] <= logit(decisions.threshold)  # not refused by an override
    np.maximum.at(apart, np.where(sizes[a] <= sizes[b], a, b)[open_], sigmoid(refused["log_odds"][open_]))
    right = decisions.confidence * (1 - np.where(decisions.did(Action.SPLIT), 0, apart[decisions.label]))
    return float((1 - right[kept]).sum() / max(1, kept.sum()))


def _rates(fit: Fit) -> dict[str, float]:
    labels = fit.model.labels
    rates = {"flip": sum(labels.flips), "outlier": sum(labels.strangers), "known": labels.known}
    return rates | {"tilt": float(np.dot(labels.tilts, TILTS)), "unevenness": labels.unevenness}


def _teacher(fit: Fit) -> dict[str, float]:
    trust = {"separation": fit.separation, "weak": fit.weak, "untested": fit.untested}
    return trust | {"converged": fit.model.converged} | asdict(fit.model.scores)


def _clustered(summary: dict[str, Any]) -> str:
    weak = " The teacher tells these faces apart poorly, so many people may be in several clusters."
    return (
        f"{summary['read']:,} images without labels were clustered into {summary['labels']['after']:,} people, and "
        f"{summary['images'] - summary['kept']:,} were dropped." + weak * bool((summary["teacher"] or {}).get("weak"))
    )


def _of_sources(sharing: list[str], shared_names: int, names_apart: int, joined: int) -> list[str]:
    who = " and ".join(sharing) if len(sharing) == 2 else f"{len(sharing):,} sources"
    sentences = {
        f"The names of {who} mean the same people (names in common: {shared_names:,}).": shared_names,
        f"Names that mean different people in different sources were kept apart: {names_apart:,}.": names_apart,
        f"Images that joined their person from another source, which is not noise: {joined:,}.": joined,
    }
    return [sentence for sentence, count in sentences.items() if count]


def _headline(summary: dict[str, Any], sure: float) -> str:
    teacher, actions, labels, left = summary["teacher"], summary["actions"], summary["labels"], summary["noise_left"]
    sentences = []
    if teacher and teacher["weak"]:
        done = f"only changes that are over {sure:.0%} sure were made" if sure < 1 else "they are left as they are"
        why = f"separation {teacher['separation']:.1f}"
        if teacher["untested"]:
            why = "it was trained here, and too few photos could be withheld to test it"
        elif teacher["separation"] >= MIN_SEPARATION:
            why = "it makes more errors of its own than it finds"
        sentences.append(f"The teacher is too weak to judge these labels ({why}): {done}, and much noise may remain.")
    sentences += [
        f"{summary['noise']['total']:.1%} of {summary['read']:,} images were found wrongly labelled"
        + ("." if left is None else f", and an estimated {left:.1%} of those kept still are."),
        f"{actions['relabel']:,} moved to another person, {actions['merge']:,} merged into another label, "
        f"{actions['split']:,} split off as new people and {actions['drop'] - summary['unreadable']:,} were dropped.",
        f"{labels['before']:,} labels became {labels['after']:,}.",
    ]
    sentences += _of_sources(**summary["sources"])
    forgotten = summary["reasons"].get("forgotten", 0)
    if unreadable := summary["unreadable"] - forgotten:
        sentences.append(f"{unreadable:,} more could not be read.")
    if forgotten:
        sentences.append(f"{forgotten:,} more show people who were forgotten.")
    if teacher and not teacher["converged"]:
        sentences.append("The model's fit did not converge, so its probabilities are rough.")
    return " ".join(sentences)
