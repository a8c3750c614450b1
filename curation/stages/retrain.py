"""Train the final model on the label map, keeping some people back if there is no benchmark to score it on."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation import schema, storage
from curation.data.shards import Manifest
from curation.progress import console
from curation.runs import labels
from curation.runs.run import Run
from curation.runtime import fitting
from curation.stages import ingest

HELD_OUT_SHARE = 0.1
HELD_OUT_PEOPLE = (4, 1000)  # the fewest that can be scored, and the most that are worth losing
BASELINE = "original_labels"  # the folder of the model that is trained without cleaning


def held_out_file(run: Run) -> Path:
    return run.path("retrain") / "held_out.parquet"


def choose_held_out(label: np.ndarray) -> np.ndarray:
    """The rows of about a tenth of the people who have two images or more; none if that would leave too few."""
    people, images = np.unique(label[label >= 0], return_counts=True)
    people = people[images >= 2]
    count = int(np.clip(HELD_OUT_SHARE * len(people), *HELD_OUT_PEOPLE))
    chosen = np.random.default_rng(0).permutation(people)[: count if len(people) >= 3 * count else 0]
    return np.flatnonzero(np.isin(label, chosen))


def _removed(run: Run, manifest: Manifest) -> np.ndarray:
    """The label map starts with the images, in the manifest's order."""
    reasons = schema.read_table(run.label_map, ["reason"])["reason"][: manifest.rows]
    return np.flatnonzero(pc.equal(reasons, schema.Reason.REMOVED.value).fill_null(False))


def _fit(run: Run, manifest: Manifest) -> None:
    settings, out = run.config.retrain, run.path("retrain")
    label = labels.without_test_splits(labels.cleaned(manifest, run.label_map), manifest, run.config.ingest)
    rows = np.empty(0, np.int64) if run.config.evaluate.pairs else choose_held_out(label)
    schema.write_table(held_out_file(run), pa.table({"row": rows, "label": label[rows]}))
    label[rows] = -1
    fitting.fit(run, settings, manifest, label, out, labels.describe(run.label_map))
    if run.config.evaluate.baseline:
        label = labels.without_test_splits(labels.original(manifest), manifest, run.config.ingest)
        label[rows] = label[_removed(run, manifest)] = -1
        fitting.fit(run, settings, manifest, label, out / BASELINE)


def run(run: Run) -> None:
    manifest = ingest.manifest(run)
    if manifest.kind == "images":
        _fit(run, manifest)
    else:
        reason = "The input holds embeddings and no images, so there is nothing to train on."
        console.print(reason)
        schema.write_json(run.path("retrain") / "training.json", {"skipped": reason})
        storage.write_text(run.path("retrain") / "curves.csv", "step,loss\n")
