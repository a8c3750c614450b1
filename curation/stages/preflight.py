"""Before a long job: what it will take, and whether that is there."""

import shutil
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from curation import cluster, storage
from curation.config import absolute
from curation.data import sources
from curation.errors import CurationError
from curation.progress import console
from curation.stages.run import Run

if TYPE_CHECKING:
    from curation.models.face import FaceModel

LONG_RECORDS = 100_000  # a smaller job starts without an estimate
USUAL_DIMENSION, USUAL_IMAGES_PER_LABEL = 512, 100
# Measured on sets of 100 images a label; see docs/benchmarks.md.
BASE_BYTES, BYTES_PER_IMAGE, CORE_SECONDS_PER_IMAGE = 1 << 30, 450, 1e-4
TABLE_BYTES_PER_IMAGE = 150  # on disk: the label map, the evidence and the keys


@dataclass(frozen=True)
class Estimate:
    records: int
    store_bytes: int
    output_bytes: int  # at the peak, with the temporary files
    memory_bytes: int
    seconds: float  # on this machine alone

    def __str__(self) -> str:
        duration = f"{self.seconds / 3600:,.1f} hours" if self.seconds > 5400 else f"{self.seconds / 60:.1f} minutes"
        return (
            f"Cleaning about {self.records:,} images takes roughly {_gib(self.store_bytes)} in the store, "
            f"{_gib(self.output_bytes)} in the output folder, {_gib(self.memory_bytes)} of memory, "
            f"and {duration} on this machine."
        )


def _gib(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB"


def _seconds_per_pass(run: Run, model: "FaceModel") -> float:
    """For one image through the network, timed on blank ones."""
    import numpy as np

    from curation.models.embedder import Embedder
    from curation.models.settings import ExtractSettings

    embed, size = Embedder(model, ExtractSettings(mirror=False), run.config.runtime.device), model.preprocessing.size
    for _ in range(2):  # the first call warms up
        start = time.perf_counter()
        embed.embed_pixels(np.zeros((embed.batch_images, size, size, 3), np.uint8))
    return (time.perf_counter() - start) / embed.batch_images


def _teacher(run: Run, images: int) -> tuple[int, float]:
    """The length of its embeddings, and the seconds to train it, if it is not given, and to run it."""
    from curation.models import hardware, loading
    from curation.stages.train import starting_model
    from curation.training.plan import plan_for, with_backbone

    settings, passes = run.config.teacher, float(images * (1 + run.config.extract.mirror))
    if settings.model:
        model = loading.load(settings.model)
    else:
        gpu = hardware.choose_device(run.config.runtime.device).type == "cuda"
        plan = plan_for(with_backbone(settings, images, gpu), images, max(2, images // USUAL_IMAGES_PER_LABEL))
        model = starting_model(plan.settings)[0]
        rounds = settings.rounds if run.config.evolve.method == "esl" else 1
        passes = rounds * (passes + 4 * plan.steps * plan.batch_size)  # a training step costs about four passes
    return model.dimension, passes * _seconds_per_pass(run, model)


def _estimate(run: Run, survey: sources.Survey) -> Estimate:
    images = max(2, survey.records)
    dimension, seconds = (survey.dimension, 0.0) if survey.dimension else _teacher(run, images)
    matrix = 2 * images * dimension
    return Estimate(
        records=survey.records,
        store_bytes=matrix + (survey.size if survey.kind == "images" else 0),
        output_bytes=2 * matrix + TABLE_BYTES_PER_IMAGE * images,
        memory_bytes=BASE_BYTES + BYTES_PER_IMAGE * images,
        seconds=seconds + CORE_SECONDS_PER_IMAGE * images * max(0.5, dimension / USUAL_DIMENSION),
    )


def _existing(folder: Path) -> Path:
    return next(parent for parent in (folder.absolute(), *folder.absolute().parents) if parent.exists())


def _refuse_what_cannot_fit(run: Run, needs: Estimate) -> None:
    if needs.memory_bytes > (memory := psutil.virtual_memory().total):
        raise CurationError(f"The job needs about {_gib(needs.memory_bytes)} of memory, and there is {_gib(memory)}.")
    wanted = [(_existing(run.out), needs.output_bytes)]
    if "://" not in run.store:  # what an earlier attempt stored is not written again
        stored = sum(file.stat().st_size for file in Path(run.store).rglob("*.parquet"))
        wanted.append((_existing(Path(run.store)), max(0, needs.store_bytes - stored)))
    for folder, _ in wanted:
        size = sum(size for other, size in wanted if other.stat().st_dev == folder.stat().st_dev)
        if size > (free := shutil.disk_usage(folder).free):
            raise CurationError(
                f"The job needs about {_gib(size)} of disk, and {folder} has {_gib(free)} free: "
                "make room, or set runtime.store to another disk."
            )


def check_machines(run: Run) -> None:
    """Refuse a device or a cluster that cannot do the work."""
    runtime = run.config.runtime
    if runtime.address:
        storage.write_text(marker := f"{run.store}/.shared-{uuid.uuid4().hex}", "")
        try:
            cluster.check(runtime, [*(n if "://" in n else str(absolute(n)) for n in run.config.sources), marker])
        finally:
            filesystem, path = storage.resolve(marker)
            filesystem.rm_file(path)
    elif runtime.device == "cuda":
        from curation.models.hardware import choose_device

        choose_device("cuda")


def _survey(run: Run) -> sources.Survey:
    return sources.survey(run.config.sources, (run.out, run.store), run.config.ingest)


def announce(run: Run, survey: sources.Survey | None = None) -> Estimate:
    """Print the estimate for cleaning, and refuse what cannot fit."""
    console.print(str(needs := _estimate(run, survey or _survey(run))))
    _refuse_what_cannot_fit(run, needs)
    return needs


def announce_if_long(run: Run) -> None:
    if (survey := _survey(run)).records >= LONG_RECORDS:
        announce(run, survey)
