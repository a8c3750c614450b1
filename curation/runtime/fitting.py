"""Train a backbone on labelled shards, in this process or under Ray Train. The teacher and the retrain both use it."""

import hashlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from curation import storage
from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.heads.process_group import ProcessGroup
from curation.models import hardware
from curation.progress import console, progress
from curation.runs import revisions
from curation.runs.run import Run
from curation.runtime import cluster, gpus
from curation.training.checkpoint import Checkpoint
from curation.training.job import CHECKPOINT_FILE, Job
from curation.training.loop import first_checkpoint
from curation.training.plan import make_plan, trainable, with_backbone
from curation.training.settings import TrainSettings
from curation.training.start import known_people, starting_model

MIN_IMAGES_PER_GPU = 32  # of a batch; with fewer, one more GPU gains nothing
MANY_GPU_IMAGES = 100_000  # a set this large is worth Ray's start-up, to use all of a machine's GPUs


def fit(
    run: Run,
    settings: TrainSettings,
    manifest: Manifest,
    labels: np.ndarray,
    out: Path,
    label_map: str | None = None,
) -> None:
    """`labels` has an integer for each row of the manifest, or -1 to leave it out. `label_map` names their source."""
    if manifest.kind != "images":
        raise CurationError("Training needs images, and the input holds only embeddings.")
    if labels.shape != (manifest.rows,):
        raise CurationError(f"There are {len(labels):,} labels for {manifest.rows:,} images.")
    labels, names = trainable(labels.astype(np.int64), settings.min_images)
    images, runtime = int((labels >= 0).sum()), run.config.runtime
    labels_digest = hashlib.sha256(labels.tobytes() + names.tobytes()).hexdigest()[:20]
    with cluster.connect(runtime) if runtime.address else nullcontext():
        devices = gpus.count(runtime)
        plan = make_plan(with_backbone(settings, images, devices > 0), labels)
        model, network = starting_model(plan.settings)
        known = known_people(plan.settings, manifest, labels)
        if known and known.centers.shape[1] != model.dimension:
            raise CurationError(f"The centers.parquet beside {settings.start_from} is another model's: move it away.")
        kept = len(np.unique(known.labels)) if known else 0
        if known:
            centers = hashlib.sha256(known.centers.tobytes() + known.labels.tobytes()).hexdigest()[:20]
            network += f" with its centers for {kept:,} people ({centers})"
        # A run may resume with other values of these: they change nothing beyond rounding, or are in `network`.
        recipe = asdict(replace(plan.settings, precision="auto", compile=False, checkpoint_steps=None, start_from=None))
        if settings.head == "evolving":
            recipe["cleaner"] = revisions.SEARCHING, revisions.DECIDING
        key = storage.digest(revisions.TRAINING, manifest.shards, labels_digest, network, recipe)
        job = Job(model, manifest, plan, f"{run.store}/training/{key}/{CHECKPOINT_FILE}")
        origin = {"network": network, "label_map": label_map, "labels_digest": labels_digest, "centers_kept": kept}
        if storage.has_content(job.checkpoint):
            done = Checkpoint.load(job.checkpoint).position.step
        else:
            done = 0
            start = first_checkpoint(model, model.dimension, labels, plan, origin)
            if known:
                known.put_into(start.centers)
            start.save(job.checkpoint)
        if done < plan.steps:
            console.print(
                f"Training {network} on {images:,} images of {len(names):,} labels: {plan.steps:,} steps of "
                f"{plan.batch_size}" + (f", resuming after step {done:,}." if done else ".")
            )
            with progress("Training", plan.steps) as advance:
                shown = 0

                def report(step: int) -> None:
                    nonlocal shown
                    advance(step - shown)
                    shown = step

                report(done)
                _work(run, job, (runtime.workers or 1) > 1 or (devices > 1 and images >= MANY_GPU_IMAGES), report)
                report(plan.steps)
    job.publish(labels, names, origin, out)


def _work(run: Run, job: Job, large: bool, report: Callable[[int], None]) -> None:
    runtime = run.config.runtime
    if not cluster.wants_ray(runtime, large):
        job.work(ProcessGroup(hardware.choose_device(runtime.device)), report)
        return
    job.prepare()
    with cluster.connect(runtime) as resources:
        from curation.runtime import train_ray

        pool = cluster.plan_pool(resources, runtime, gpu=True)
        if not runtime.workers and pool.gpus_each:
            pool = replace(pool, workers=min(pool.workers, max(1, job.plan.batch_size // MIN_IMAGES_PER_GPU)))
        elif not runtime.workers:  # on CPUs, threads share a batch with less overhead than processes do
            pool = cluster.Pool(1, max(cpus for cpus, _ in resources.nodes), 0)
        train_ray.launch(job, pool, len(resources.nodes) == 1, run.store, report)
