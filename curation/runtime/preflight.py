"""Before a long job: what it will take, and whether that is there."""

import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import psutil

from curation import storage
from curation.arrays import IN_MEMORY_BYTES
from curation.config import absolute
from curation.data import sources
from curation.errors import CurationError
from curation.progress import console
from curation.runs.run import Run
from curation.runtime import cluster, gpus

if TYPE_CHECKING:
    from curation.models.face import FaceModel

LONG_RECORDS = 100_000  # a smaller job starts without an estimate
USUAL_DIMENSION, USUAL_IMAGES_PER_LABEL = 512, 100
# Measured on sets of 100 images a label; see docs/benchmarks.md.
BASE_BYTES, BYTES_PER_IMAGE, CORE_SECONDS_PER_IMAGE = 1 << 30, 300, 7e-5
TABLE_BYTES_PER_IMAGE = 150  # on disk: the label map, the evidence and the keys
MAX_CROP_BYTES = 16_000  # a larger file is a photo, and what is stored is its aligned crop
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")

Work = Literal["Cleaning", "Embedding", "Training on"]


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
            f"{_gib(self.store_bytes)} in the store, {_gib(self.output_bytes)} in the output folder, "
            f"{_gib(self.memory_bytes)} of memory, and {duration} on this machine"
        )


def _gib(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB"


def _seconds_per_pass(run: Run, model: "FaceModel") -> float:
    """For one image through the network, timed on blank ones."""
    import numpy as np

    from curation.models.embedder import Embedder
    from curation.models.settings import ExtractSettings

    embed = Embedder(model, ExtractSettings(mirror=False), gpus.device_here(run.config.runtime))
    size = model.preprocessing.size
    for _ in range(2):  # the first call warms up
        start = time.perf_counter()
        embed.embed_pixels(np.zeros((embed.batch_images, size, size, 3), np.uint8))
    return (time.perf_counter() - start) / embed.batch_images


def _mirrors_all(run: Run, work: Work) -> bool:
    mirror = run.config.extract.mirror
    return mirror is True or (mirror == "auto" and not (run.config.teacher.model and work == "Cleaning"))


def _network(run: Run, work: Work, images: int) -> tuple[int, bool, float]:
    """The length of its embeddings, whether the images are embedded, and the seconds for that and for training."""
    from curation.models import loading
    from curation.training.plan import plan_for, with_backbone
    from curation.training.start import starting_model

    config, passes = run.config, images * (2 if _mirrors_all(run, work) else 1)
    if config.teacher.model and work != "Training on":
        model = loading.load(config.teacher.model)
        return model.dimension, True, passes * _seconds_per_pass(run, model)
    settings = config.retrain if work == "Training on" else config.teacher
    gpu = gpus.count(config.runtime) > 0
    plan = plan_for(with_backbone(settings, images, gpu), images, max(2, images // USUAL_IMAGES_PER_LABEL))
    model = starting_model(plan.settings)[0]
    embeds, drafts = work != "Training on", settings.rounds * (settings.head == "evolving")
    passes = embeds * passes + drafts * images + 4 * plan.steps * plan.batch_size  # a step costs about four passes
    return model.dimension, embeds, passes * _seconds_per_pass(run, model)


def _estimate(run: Run, work: Work, found: sources.Survey) -> Estimate:
    images = max(2, found.records)
    dimension, embeds, seconds = (found.dimension, True, 0.0) if found.dimension else _network(run, work, images)
    matrix = 2 * images * dimension
    store = embeds * matrix + (min(found.size, MAX_CROP_BYTES * images) if found.kind == "images" else 0)
    if found.kind == "images" and run.config.extract.mirror and not _mirrors_all(run, work):
        store += matrix  # before and after the mirror
    if work != "Cleaning":
        return Estimate(found.records, store, embeds * matrix, BASE_BYTES + BYTES_PER_IMAGE // 2 * images, seconds)
    seconds += CORE_SECONDS_PER_IMAGE * images * max(0.5, dimension / USUAL_DIMENSION)
    held = 2 * matrix if matrix <= IN_MEMORY_BYTES else 0  # as they came, and whitened
    output = 2 * matrix - held + TABLE_BYTES_PER_IMAGE * images
    return Estimate(found.records, store, output, BASE_BYTES + BYTES_PER_IMAGE * images + held, seconds)


def _memory() -> int:
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else ""
    return min(psutil.virtual_memory().total, int(limit) if limit.isdigit() else sys.maxsize)


def _existing(folder: Path) -> Path:
    return next(parent for parent in (folder.absolute(), *folder.absolute().parents) if parent.exists())


def _refuse_what_cannot_fit(run: Run, needs: Estimate) -> None:
    if needs.memory_bytes > (memory := _memory()):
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
            storage.remove(marker)
    elif runtime.device == "cuda":
        from curation.models.hardware import choose_device

        choose_device("cuda")


def survey(run: Run) -> sources.Survey:
    return sources.survey(run.config.sources, (run.out, run.store), run.config.ingest)


def announce(run: Run, work: Work, found: sources.Survey) -> Estimate:
    """Print the estimate, and refuse what cannot fit. Nothing is refused on a guess."""
    needs = _estimate(run, work, found)
    guess = "" if found.counted else ", going by the size of the files,"
    console.print(f"{work} {found.records:,} images{guess} takes roughly {needs}.")
    if found.counted:
        _refuse_what_cannot_fit(run, needs)
    return needs


@contextmanager
def around_ingest(run: Run, work: Work) -> Iterator[None]:
    """Check a long job before its sources are read, and again after if only that could count them."""
    check_machines(run)
    if (found := survey(run)).records >= LONG_RECORDS:
        announce(run, work, found)
    yield
    if not found.counted and (records := run.manifest("ingest").rows) >= LONG_RECORDS:
        announce(run, work, found._replace(records=records, counted=True))
