"""The few numbers of a project that `dvc metrics` and `dvc exp show` put side by side."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from curation import schema, storage
from curation.runs.run import Run
from curation.stages.table import STAGES

SCORES = ("accuracy", "tar_at_far_1e-3", "tar_at_far_1e-4")


def _of_cleaning(summary: dict[str, Any]) -> dict[str, Any]:
    shares = {"noise_found": summary["noise"]["total"], "noise_left": summary["noise_left"]}
    counts = {"images": summary["images"], "kept": summary["kept"], "people": summary["labels"]["after"]}
    return counts | {name: round(share, 5) for name, share in shares.items() if share is not None}


def _of_scores(metrics: dict[str, Any]) -> dict[str, Any]:
    """With those of the baseline, under its name."""
    scores = {name: round(metrics[name], 5) for name in SCORES if name in metrics}
    others = {name: value for name, value in metrics.items() if isinstance(value, dict) and "accuracy" in value}
    return scores | {name: _of_scores(value) for name, value in others.items()}


class Numbers(NamedTuple):
    file: str
    pick: Callable[[dict[str, Any]], dict[str, Any]]  # from the stage's last output


OF_STAGE = {"merge": Numbers("cleaning.json", _of_cleaning), "evaluate": Numbers("scores.json", _of_scores)}


def write(run: Run, stage: str) -> None:
    """They are in no record, since the dvc.yaml of release 0.1.0 does not move them with the rest."""
    if run.project and (numbers := OF_STAGE.get(stage)):
        picked = numbers.pick(schema.read_json(run.path(STAGES[stage].outputs[-1])))
        storage.write_text(run.out / numbers.file, json.dumps(picked, indent=2) + "\n")
