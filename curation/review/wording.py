"""A row of the label map in plain words, as `explain`, the report and the app give it."""

from typing import Any

from curation.schema import Action, Reason

Row = dict[str, Any]

_DONE = {
    Action.KEEP: "Kept under {identity}",
    Action.RELABEL: "Moved from {original_label} to {identity}",
    Action.MERGE: "Merged from {original_label} into {identity}",
    Action.SPLIT: "Split from {original_label} as {identity}",
    Action.DROP: "Dropped from {original_label}",
}
_WHY = {
    Reason.OUTLIER: "it matches neither its label nor anyone else well enough",
    Reason.LOOSE_SUBCENTER: "it lies in a group whose images do not hold together",
    Reason.JUNK: "it is one of a group of failed crops or hidden faces, scattered over many labels, that is no person",
    Reason.PLACEHOLDER: "the same picture is under many labels, as a placeholder or a logo is",
    Reason.DOUBTFUL_DETECTION: "the detector was unsure that it is a face, and it does not match its label",
    Reason.FEATURELESS: "the teacher finds almost nothing of a face in it, and it does not match its label",
    Reason.HARD_PHOTO: "it is too poor to be placed by its face, but it resembles its label",
    Reason.DUPLICATE: "it is a copy of another photo",
    Reason.MISFILED: "it matches that person better than its own label",
    Reason.SAME_PERSON: "its group of photos shows the same person as that label",
    Reason.OTHER_PERSON: "its group of photos shows someone other than the label's main person",
    Reason.SINGLE_IMAGE: "it is the only photo left in its label, which is no evidence of noise",
    Reason.OVERRIDE: "a verdict in the overrides file decides it",
    Reason.REMOVED: "its person was removed by the overrides file",
}
SAID = {  # what each verdict says
    **dict.fromkeys(["same", "same_group", "same_image"], "These are one person"),
    **dict.fromkeys(["different", "different_group", "different_image"], "These are two people"),
    **dict.fromkeys(["relabel", "move"], "This photo shows that person"),
    "keep": "This photo stays with its label",
    "drop": "This photo is dropped",
    "separate": "This photo shows a new person",
}


def done(row: Row) -> str:
    return _DONE[row["action"]].format_map(row) if row["original_label"] is not None else "Dropped"


def why(row: Row) -> str:
    if row["reason"] is None:
        return "it is where the evidence and its label together put it"
    return _WHY.get(row["reason"], f"it could not be used ({row['reason']})")


def percent(probability: float) -> str:
    """An estimate never reads as a certainty."""
    return ">99%" if probability > 0.99 else "<1%" if probability < 0.01 else f"{probability:.0%}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
