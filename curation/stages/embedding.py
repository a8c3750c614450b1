"""Image shards to embedding shards, and those to a matrix."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from curation import schema, storage
from curation.data.shards import Manifest, Shard, embedding_matrix, embedding_table
from curation.models import locating
from curation.models.settings import ExtractSettings
from curation.progress import console, progress
from curation.runs.run import Run
from curation.runtime import spread
from curation.stages import fingerprint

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


def embed(run: Run, images: Manifest, model: Path) -> Manifest:
    """The embeddings of the images. Shards that are already in the store are not computed again."""
    settings, runtime = run.config.extract, run.config.runtime
    key = storage.digest(locating.digest(model), asdict(settings), fingerprint.code("extract"))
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
        from curation.models import loading

        total, ways = sum(missing.values()), set()
        worker = partial(_ShardEmbedder, loading.load(model), settings, runtime.device)
        with progress("Embedding", total) as advance:
            for rows, way in spread.map_shards(worker, missing, runtime, large=total >= RAY_MIN_IMAGES, gpu=True):
                advance(rows)
                ways.add(way)
        console.print(f"Embedded {total:,} images in {' and '.join(sorted(ways))}.")
    return result


def load(manifest: Manifest, scratch: Path | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The unit vectors of a manifest as one matrix, on disk if it is large, and the lengths that they had."""
    from curation.cleaning.model.prepare import allocate

    vectors, start = np.empty(0), 0
    for shard in map(embedding_matrix, manifest.tables(["embedding"])):
        if not start:
            vectors = allocate(manifest.rows, shard.shape[1], scratch)
        vectors[start : start + len(shard)] = shard
        start += len(shard)
    return vectors, manifest.read(["norm"])["norm"].to_numpy()
