"""The model that judges the labels: the user's own, or one trained on the noisy labels."""

import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from curation import schema
from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.models import locating
from curation.progress import console
from curation.runs.run import Run
from curation.runtime import cluster
from curation.stages import ingest
from curation.training.settings import TeacherSettings

DESCRIPTION, UNSEEN = "teacher.json", "unseen.parquet"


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


def _self_train(run: Run, manifest: Manifest, given: np.ndarray, held_out: np.ndarray, out: Path) -> dict[str, Any]:
    from curation.runtime import embedding, fitting, searching
    from curation.training.self_training import Teacher, train_teachers

    def teach(settings: TeacherSettings, label: np.ndarray, before: Teacher | None) -> Teacher:
        fit = partial(fitting.fit, run, settings, manifest, label, after=before.job if before else None)
        job = fit(scratch)  # a finished job is in the store, so a second fit only writes it out
        load = partial(embedding.load, embedding.embed(run, manifest, scratch / "model.onnx"), given, held_out)
        return Teacher(job, fit, lambda work: searching.run_on_images(work, load, run.config.runtime, scratch))

    out.mkdir(parents=True, exist_ok=True)
    with cluster.held(run.config.runtime), tempfile.TemporaryDirectory(dir=out) as folder:
        scratch = Path(folder)
        best, history = train_teachers(run.config.teacher, given, held_out, teach)
        best.publish(out)
    return history


def _train(run: Run, manifest: Manifest) -> dict[str, Any]:
    from curation.runs import labels
    from curation.runtime import fitting
    from curation.training import self_training

    given, out = labels.original(manifest), run.path("teacher")
    if run.config.evolve.method == "esl":
        held_out = self_training.choose_unseen(given)
        history = _self_train(run, manifest, given, held_out, out)
    else:  # a paper's rules read a head that was trained on all the labels as given
        held_out, history = np.zeros(len(given), bool), {}
        fitting.fit(run, run.config.teacher, manifest, given, out)
    schema.write_table(out / UNSEEN, pa.table({"unseen": held_out}))
    return {"origin": "trained", **history}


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
