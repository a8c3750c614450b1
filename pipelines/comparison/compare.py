"""Score one cleaning method on real faces under planted noise: `python compare.py METHOD`."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from cases import Case, cases

from curation import schema
from curation.cleaning.cleaner import clean
from curation.cleaning.settings import EvolveSettings
from curation.config import read_yaml
from curation.evaluation.cleaning import label_error, right_actions
from curation.schema import Action
from curation.training.trained import head_for

SURE = 0.9


def ours(method: str, case: Case) -> dict[str, Any]:
    """The error, and the sums from which the calibration is drawn: one for each tenth of confidence."""
    decisions = clean(case.embeddings, case.label, EvolveSettings(method=method), train_head=head_for)
    right, tenth = right_actions(decisions.label, case.truth), np.minimum(10 * decisions.confidence, 9).astype(int)
    sums = {"images": None, "confidence": decisions.confidence, "right": right}
    sure = (decisions.confidence >= SURE) & ~decisions.did(Action.KEEP)
    return {
        "error": label_error(decisions.label, case.truth),
        "sure_changes": int(sure.sum()),
        "sure_changes_wrong": int((sure & ~right).sum()),
        **{name: np.bincount(tenth, values, 10).astype(float).tolist() for name, values in sums.items()},
    }


def score(method: str, case: Case) -> dict[str, Any]:
    if method == "nothing":
        return {"error": label_error(case.label, case.truth)}
    if method in ("esl", "esl-published", "subcenter", "skh"):
        return ours(method, case)
    from peers import PEERS

    vectors = case.embeddings / np.linalg.norm(case.embeddings, axis=1, keepdims=True)
    return {"error": min(label_error(label, case.truth) for label in PEERS[method](vectors, case.label))}


def main(method: str) -> None:
    params = read_yaml(Path("params.yaml"))
    rows = [{"method": method} | case.name | score(method, case) for case in cases(params, params["methods"][method])]
    schema.write_table(Path("results") / f"{method}.parquet", pl.DataFrame(rows).to_arrow())


if __name__ == "__main__":
    main(sys.argv[1])
