"""The content of summary.json: the verdict in words, and the figures behind it."""

from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from curation.cleaning.decide.decisions import ACTIONS
from curation.cleaning.settings import MergeSettings
from curation.cleaning.tables.outcome import Outcome
from curation.schema import Action, Reason


def summarise(outcome: Outcome, label_map: pl.DataFrame, settings: MergeSettings, **counts: int) -> dict[str, Any]:
    evidence, decisions, calibration = outcome.evidence, outcome.decisions, outcome.evidence.graph.calibration
    read = len(outcome.images)
    actions = {str(action): int((label_map["action"] == str(action)).sum()) for action in ACTIONS}
    reasons = dict(label_map["reason"].drop_nulls().value_counts().sort("reason").iter_rows())
    copies = np.flatnonzero(evidence.photo != np.arange(read))
    across = int((evidence.given[copies] != evidence.given[evidence.photo[copies]]).sum())
    kinds = {
        "misfiled": [Reason.MISFILED],
        "outliers": [Reason.OUTLIER, Reason.LOOSE_SUBCENTER],
        "junk": [Reason.JUNK],
        "second_person": [Reason.OTHER_PERSON],
        "second_label": [Reason.SAME_PERSON],
    }
    noise = {kind: sum(reasons.get(why, 0) for why in whys) / read for kind, whys in kinds.items()}
    trust = {"weak": evidence.weak, "untested": evidence.notes.get("untested", False)}
    summary = {
        "method": evidence.notes["method"],
        "images": len(label_map),
        "read": read,
        "unreadable": len(outcome.rejects),
        "kept": len(label_map) - actions[Action.DROP],
        "actions": actions,
        "reasons": reasons,
        "labels": {"before": len(decisions.main), "after": len(outcome.identity)},
        "duplicates": {"within_labels": len(copies) - across, "across_labels": across},
        **counts,
        "noise": noise | {"total": sum(noise.values())},
        "rates": evidence.notes.get("rates"),
        "teacher": calibration and {"separation": calibration.separation, **trust, **asdict(calibration)},
        "thresholds": {"merge": decisions.threshold, "purity": settings.purity, **evidence.notes["thresholds"]},
        "scores": evidence.notes.get("scores"),
        "rounds": evidence.notes["rounds"],
    }
    return {"verdict": _verdict(summary, decisions.needed), **summary}


def _verdict(summary: dict[str, Any], sure: float) -> str:
    teacher, actions, labels = summary["teacher"], summary["actions"], summary["labels"]
    sentences = []
    if teacher and teacher["weak"]:
        done = f"only changes that are over {sure:.0%} sure were made" if sure < 1 else "they are left as they are"
        why = "it was trained on too few images" if teacher["untested"] else f"separation {teacher['separation']:.1f}"
        sentences.append(f"The teacher is too weak to judge these labels ({why}): {done}, and much noise may remain.")
    sentences += [
        f"{summary['noise']['total']:.1%} of {summary['read']:,} images were found wrongly labelled.",
        f"{actions['relabel']:,} moved to another person, {actions['merge']:,} merged into another label, "
        f"{actions['split']:,} split off as new people and {actions['drop'] - summary['unreadable']:,} were dropped.",
        f"{labels['before']:,} labels became {labels['after']:,}.",
    ]
    if summary["unreadable"]:
        sentences.append(f"{summary['unreadable']:,} more could not be read.")
    return " ".join(sentences)
