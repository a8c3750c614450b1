"""Image shards to embedding shards, and those to a matrix."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import pyarrow as pa

from curation import schema, storage
from curation.data.shards import Manifest, Shard, content_digests, embedding_matrix, embedding_table
from curation.models import locating
from curation.models.settings import ExtractSettings
from curation.progress import console, progress
from curation.runs import revisions
from curation.runs.run import Run
from curation.runtime import spread

if TYPE_CHECKING:
    from curation.cleaning.model.photos import Images
    from curation.models.face import FaceModel

RAY_MIN_IMAGES = 100_000  # below this, starting Ray costs more than it saves


class _ShardEmbedder:
    def __init__(self, model: "FaceModel", settings: ExtractSettings, device: str) -> None:
        from curation.models.embedder import Embedder

        self.embed = Embedder(model, settings, device)

    def __call__(self, job: tuple[str, str]) -> tuple[int, str]:
        """Embed the shard at one location into another. Returns the number of images, and how they were computed."""
        table = schema.read_table(job[0])
        shard = embedding_table(table, self.embed(table["image"].to_pylist()))
        shard = shard.append_column(schema.FILE_DIGEST, content_digests(table))
        scores = pa.array(_detector_scores(job[0], len(table)), from_pandas=True)  # NaN becomes null
        schema.write_table(job[1], shard.append_column(schema.DETECTOR_SCORE, scores))
        return len(table), f"{self.embed.precision} on {self.embed.device.type}"


def _detector_scores(shard: str, rows: int) -> np.ndarray:
    """NaN where there is none. A source may bring the column itself, and a list gives it as text."""
    if schema.DETECTOR_SCORE not in schema.column_names(shard):
        return np.full(rows, np.nan, np.float32)
    column = pl.Series(schema.read_table(shard, [schema.DETECTOR_SCORE])[0])
    return column.cast(pl.Float32, strict=False).to_numpy()


def embed(run: Run, images: Manifest, model: Path) -> Manifest:
    """The embeddings of the images. Shards that are already in the store are not computed again."""
    settings, runtime = run.config.extract, run.config.runtime
    key = storage.digest(locating.digest(model), asdict(settings), revisions.EMBEDDING)
    shards = tuple(
        Shard(f"embeddings/{key}/{storage.digest(shard.name)}.parquet", shard.rows) for shard in images.shards
    )
    result = Manifest(images.store, "embeddings", shards)
    missing = {
        (source, target): shard.rows
        for source, target, shard in zip(images.locations, result.locations, shards, strict=True)
        if not shard.is_in(images.store)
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


def load(manifest: Manifest, label: np.ndarray, unseen: np.ndarray | None, scratch: Path | None = None) -> "Images":
    """The embeddings of a manifest as the cleaner takes them: one matrix, on disk if it is large."""
    from curation.arrays.vectors import allocate
    from curation.cleaning.model.photos import Images

    vectors, start = np.empty(0), 0
    for shard in map(embedding_matrix, manifest.tables(["embedding"])):
        if not start:
            vectors = allocate(manifest.rows, shard.shape[1], scratch)
        vectors[start : start + len(shard)] = shard
        start += len(shard)
    digest = None
    if all(schema.FILE_DIGEST in schema.column_names(location) for location in manifest.locations):
        digests = pl.concat(pl.Series(table[0]).hash() for table in manifest.tables([schema.FILE_DIGEST]))
        digest = digests.to_numpy()
    scores = [
        _detector_scores(name, shard.rows) for name, shard in zip(manifest.locations, manifest.shards, strict=True)
    ]
    return Images(vectors, manifest.read(["norm"])["norm"].to_numpy(), label, digest, np.concatenate(scores), unseen)
