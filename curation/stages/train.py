"""Train a backbone on labelled shards, in this process or under Ray Train. The teacher and the retrain both use it."""

import hashlib
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from curation import storage
from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.heads.team import Team
from curation.models import backbones, hardware
from curation.models.face import FaceModel
from curation.progress import console, progress
from curation.stages.run import Run
from curation.training.checkpoint import Checkpoint
from curation.training.job import CHECKPOINT_FILE, Job
from curation.training.loop import first_checkpoint
from curation.training.plan import choose_backbone, make_plan, trainable
from curation.training.settings import TrainSettings
from curation.training.sources import byte_ranges


def fit(
    run: Run, settings: TrainSettings, manifest: Manifest, labels: np.ndarray, out: Path, label_map: str | None = None
) -> None:
    """`labels` has an integer for each row of the manifest; -1 leaves it out. `label_map` names where they came from."""
    if manifest.kind != "images":
        raise CurationError("Training needs images, and the input holds only embeddings.")
    if labels.shape != (manifest.rows,):
        raise CurationError(f"There are {len(labels):,} labels for {manifest.rows:,} images.")
    labels, names = trainable(labels.astype(np.int64), settings.min_images)
    images, runtime = int((labels >= 0).sum()), run.config.runtime
    plan = make_plan(settings, images)
    with ExitStack() as stack:
        pool = None
        gpu = runtime.device != "cpu" and torch.cuda.is_available()
        model, network = _starting_model(settings, images, gpu)
        labels_digest = hashlib.sha256(labels.tobytes() + names.tobytes()).hexdigest()[:20]
        # Neither setting changes what is learnt beyond rounding, so a run may resume with others.
        recipe = asdict(replace(settings, precision="auto", checkpoint_steps=None))
        key = storage.digest(manifest.shards, labels_digest, network, recipe, plan.batch_size, plan.steps)
        job = Job(model, manifest, plan, f"{run.store}/training/{key}/{CHECKPOINT_FILE}")
        if storage.exists(job.checkpoint):
            done = Checkpoint.load(job.checkpoint).position.step
        else:
            origin = {"network": network, "label_map": label_map, "labels_digest": labels_digest}
            origin["settings"] = asdict(settings)
            first_checkpoint(model, model.dimension, labels, plan, origin).save(job.checkpoint)
            done = 0
        if done < plan.steps:
            console.print(
                f"Training {network} on {images:,} images of {len(names):,} labels: {plan.steps:,} steps of "
                f"{plan.batch_size}" + (f", resuming after step {done:,}." if done else ".")
            )
            byte_ranges(manifest)
            with progress("Training", plan.steps) as advance:
                advance(done)
                job.work(Team(hardware.choose_device(runtime.device)), lambda _: advance(1))
    job.publish(labels, names, out)


def _starting_model(settings: TrainSettings, images: int, gpu: bool) -> tuple[FaceModel, str]:
    name = choose_backbone(settings, images, gpu)
    with torch.random.fork_rng([]):
        torch.manual_seed(settings.seed)
        return backbones.build(name), name
