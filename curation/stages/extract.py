"""One embedding shard for each image shard."""

from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

from curation import cluster, schema, storage
from curation.data.shards import Manifest, Shard, embedding_table
from curation.models.settings import ExtractSettings
from curation.progress import console, progress
from curation.stages import fingerprint, ingest, teacher
from curation.stages.run import Run

if TYPE_CHECKING:
    from curation.models.face import FaceModel

RAY_MIN_IMAGES = 100_000  # below this, starting Ray costs more than it saves


class _ShardEmbedder:
    def __init__(self, model: "FaceModel", settings: ExtractSettings, device: str) -> None:
        from curation.models.embedder import Embedder

        self.embed = Embedder(model, settings, device)

    def __call__(self, job: tuple[str, str]) -> tuple[int, str]:
        """Embed the shard at one location into another. Returns the number of images, and how they were computed."""
        table = schema.read_table(job[0], ["source", "key", "label", "image"])
        schema.write_table(job[1], embedding_table(table, self.embed(table["image"].to_pylist())))
        return len(table), f"{self.embed.precision} on {self.embed.device.type}"


def embed(run: Run, images: Manifest, model: "FaceModel", model_digest: str) -> Manifest:
    """The embeddings of the images. Shards that are already in the store are not computed again."""
    settings, runtime = run.config.extract, run.config.runtime
    key = storage.digest(model_digest, asdict(settings), fingerprint.code("extract"))
    shards = tuple(
        Shard(f"embeddings/{key}/{storage.digest(shard.name)}.parquet", shard.rows) for shard in images.shards
    )
    result = Manifest(images.store, "embeddings", shards)
    missing = {
        (source, target): shard.rows
        for source, target, shard in zip(images.locations, result.locations, shards, strict=True)
        if not storage.exists(target)
    }
    if missing:
        total, ways = sum(missing.values()), set()
        worker = partial(_ShardEmbedder, model, settings, runtime.device)
        with progress("Embedding", total) as advance:
            for rows, way in cluster.map_shards(worker, missing, runtime, large=total >= RAY_MIN_IMAGES, gpu=True):
                advance(rows)
                ways.add(way)
        console.print(f"Embedded {total:,} images in {' and '.join(sorted(ways))}.")
    return result


def run(run: Run) -> None:
    manifest = ingest.manifest(run)
    if manifest.kind == "images":
        from curation.models import loading

        manifest = embed(run, manifest, loading.load(teacher.model_file(run)), teacher.model_digest(run))
    manifest.save(run.folder("extract") / "manifest.json")


def embeddings(current: Run) -> Manifest:
    """This stage's result, in the row order of the ingest stage. Shards that have left the store are rebuilt."""
    path = current.folder("extract") / "manifest.json"
    if not Manifest.load(path, current.store).is_whole():
        run(current)
    return Manifest.load(path, current.store)
