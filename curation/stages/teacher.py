"""The model that judges the labels: the user's own, or one trained on the noisy labels."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from curation import schema
from curation.arrays.grouping import ranks
from curation.cleaning.constants import MIN_UNSEEN
from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.models import locating
from curation.progress import console
from curation.runs.run import Run
from curation.stages import ingest

DESCRIPTION, UNSEEN = "teacher.json", "unseen.parquet"
UNSEEN_SHARE, MAX_UNSEEN = 0.1, 500_000


def model_file(run: Run) -> Path:
    """Refused if it is no longer the model that the run used."""
    if locating.digest(path := _locate(run)) != schema.read_json(run.path("teacher") / DESCRIPTION)["digest"]:
        raise CurationError(f"{path} has changed since {run.out} was made with it: put it back, or {run.again}.")
    return path


def _locate(run: Run) -> Path:
    return locating.locate(run.config.teacher.model or run.path("teacher") / "model.onnx")


def is_trained(run: Run) -> bool:
    """Whether the teacher was trained here, on the images that it is to judge."""
    return schema.read_json(run.path("teacher") / DESCRIPTION)["origin"] == "trained"


def unseen(run: Run) -> np.ndarray | None:
    """For a teacher that was trained here, whether each image was kept from it."""
    return schema.read_table(run.path("teacher") / UNSEEN)["unseen"].to_numpy() if is_trained(run) else None


def choose_unseen(given: np.ndarray) -> np.ndarray:
    """A random tenth of the images, leaving each label two to train on.

    A teacher learns its labels by heart, so these images alone say how good it is.
    """
    rng = np.random.default_rng(0)
    order = np.lexsort((rng.random(len(given)), given))
    spare = rng.permutation(order[ranks(given[order]) >= 2])
    return np.isin(np.arange(len(given)), spare[: min(round(UNSEEN_SHARE * len(given)), MAX_UNSEEN)])


def _train(run: Run, manifest: Manifest) -> dict[str, Any]:
    from curation.runs import labels
    from curation.runtime import fitting

    given, out = labels.original(manifest), run.path("teacher")
    # A paper's rules read a head that was trained on all the labels as given.
    tested = run.config.evolve.method == "esl"
    held_out = choose_unseen(given) if tested else np.zeros(len(given), bool)
    if tested and held_out.sum() < MIN_UNSEEN:
        console.print(
            f"This teacher will change no label: it takes {MIN_UNSEEN} withheld images to test it, and the labels can "
            f"spare {held_out.sum()}. Use a pretrained model; `curation models` lists some."
        )
    fitting.fit(run, run.config.teacher, manifest, np.where(held_out, -1, given), out)
    schema.write_table(out / UNSEEN, pa.table({"unseen": held_out}))
    return {"origin": "trained", "unseen_images": int(held_out.sum())}


def run(run: Run) -> None:
    manifest, given_model = ingest.manifest(run), run.config.teacher.model
    if manifest.kind == "embeddings":
        if given_model:
            console.print(f"The input already holds embeddings, so {given_model} is not used.")
        description: dict[str, Any] = {"origin": "embeddings"}
    else:
        from curation.models import loading

        description = {"origin": "given"} if given_model else _train(run, manifest)
        model = loading.load(path := _locate(run))
        description |= {"digest": locating.digest(path), "dimension": model.dimension, **asdict(model.preprocessing)}
    schema.write_json(run.path("teacher") / DESCRIPTION, description)
