"""Image shards to embedding shards, and those to a matrix."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from curation import schema, storage
from curation.data.shards import Manifest, Shard, content_digests, embedding_matrix, embedding_table, unit_vectors
from curation.errors import CurationError
from curation.models import locating
from curation.models.settings import ExtractSettings
from curation.progress import console, progress
from curation.runs import labels, revisions
from curation.runs.run import Run
from curation.runtime import preprocessing, samples, spread

if TYPE_CHECKING:
    from curation.cleaning.model.photos import Images
    from curation.models.embedder import Embedder
    from curation.models.face import FaceModel

RAY_MIN_IMAGES = 100_000  # below this, starting Ray costs more than it saves
INT8_MIN_IMAGES, INT8_SAMPLE = 2000, 64  # on fewer images, trying it costs more than it saves
SPARED = "auto"  # in the name of a shard whose images were mirrored as `mirror: auto` chose when it was new


class _Worker:
    """Gives each job the one embedder of its process."""

    def __init__(self, model: "FaceModel", settings: ExtractSettings, device: str, ranges: list | None) -> None:
        self.arguments = (model, settings, device, ranges)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), self.arguments

    @cached_property
    def embed(self) -> "Embedder":
        from curation.models.embedder import Embedder

        return Embedder(*self.arguments)

    def __call__(self, job: Callable[["Embedder"], Any]) -> Any:
        return job(self.embed)


class _Teacher:
    """A model's work on a run's images. The model is loaded only if the store lacks something."""

    def __init__(self, run: Run, images: Manifest, path: Path, mirror: bool) -> None:
        self.runtime, self.images, self.path = run.config.runtime, images, path
        self.settings = replace(run.config.extract, mirror=mirror)
        key = storage.digest(
            locating.digest(path), mirror, self.settings.precision, self.settings.compile, revisions.EMBEDDING
        )
        self.folder = f"embeddings/{key}"
        self.ranges: list | None = None  # for int8

    @cached_property
    def model(self) -> "FaceModel":
        from curation.models import loading

        return loading.load(self.path)

    @cached_property
    def worker(self) -> _Worker:
        return _Worker(self.model, self.settings, self.runtime.device, self.ranges)

    def map(self, jobs: Iterable[Callable[["Embedder"], Any]], images: int) -> Iterator[Any]:
        worker = self.worker
        return spread.map_shards(lambda: worker, jobs, self.runtime, large=images >= RAY_MIN_IMAGES, gpu=True)

    def manifest(self, *also: Any) -> Manifest:
        """Where the embeddings are to lie."""
        shards = (Shard(f"{self.folder}/{storage.digest(s.name, *also)}.parquet", s.rows) for s in self.images.shards)
        return Manifest(self.images.store, "embeddings", tuple(shards))

    def try_int8(self) -> None:
        """Go over to int8 if a sample shows no loss. The shards then depend on the sample, through the ranges.

        A set that has been embedded without it, and has grown a little, stays as it is.
        """
        files = samples.pictures(self.images, INT8_SAMPLE)
        verdict = f"{self.images.store}/{self.folder}/{storage.digest([xxh3_64_hexdigest(f) for f in files])}.json"
        try:
            ranges = schema.read_json(verdict)["ranges"]
        except (CurationError, OSError):
            if sum(s.rows for s in self.manifest(SPARED).shards if not s.is_in(self.images.store)) < INT8_MIN_IMAGES:
                return
            [ranges] = self.map([partial(_calibrate, files)], self.images.rows)
            schema.write_json(verdict, {"ranges": ranges})
        if ranges:
            self.ranges, self.folder = ranges, f"embeddings/{storage.digest(self.folder, ranges)}"
            vars(self).pop("worker", None)

    def embed(self, check: bool, result: Manifest | None = None) -> Manifest:
        """Make those shards of the result that the store lacks."""
        result = result or self.manifest()
        if not any(lacking := [not shard.is_in(result.store) for shard in result.shards]):
            return result
        images = replace(self.images, shards=tuple(compress(self.images.shards, lacking)))
        missing = zip(images.locations, compress(result.locations, lacking), strict=True)
        total, ways = images.rows, set()
        if check and not self.model.trained_here:
            list(self.map([preprocessing.check(images, self.path)], total))
        with progress("Embedding", total) as advance:
            for rows, way in self.map((partial(_embed_shard, *places) for places in missing), total):
                advance(rows)
                ways.add(way)
        console.print(f"Embedded {total:,} images in {' and '.join(sorted(ways))}.")
        return result

    def add_mirrors(self, first: Manifest, chosen: np.ndarray, result: Manifest) -> None:
        """Where the result's shards are not those of `first`, make them: with the chosen rows' mirrors averaged in."""
        jobs, total = [], 0
        masks = np.split(chosen, np.cumsum([shard.rows for shard in first.shards])[:-1])
        places = zip(masks, self.images.locations, first.locations, result.locations, strict=True)
        for mask, source, plain, target in places:
            if plain != target and mask.any():
                jobs.append(partial(_mirror_rows, source, plain, target, np.flatnonzero(mask).tolist()))
                total += int(mask.sum())
            elif plain != target:
                storage.link(plain, target)
        if jobs:
            with progress("Mirroring", total) as advance:
                for count in self.map(jobs, total):
                    advance(count)
            console.print(f"Added the mirror image of {total:,} whose label is in doubt.")


def _calibrate(files: list[bytes], embed: "Embedder") -> list | None:
    from curation.models import int8

    return int8.calibrate(embed, files)


def _embed_shard(source: str, target: str, embed: "Embedder") -> tuple[int, str]:
    """Returns the number of images, and how they were computed."""
    table = schema.read_table(source)
    shard = embedding_table(table, embed(table["image"].to_pylist()))
    shard = shard.append_column(schema.FILE_DIGEST, content_digests(table))
    scores = pa.array(_detector_scores(source, len(table)), from_pandas=True)  # NaN becomes null
    schema.write_table(target, shard.append_column(schema.DETECTOR_SCORE, scores))
    return len(table), f"{embed.precision} on {embed.device.type}"


def _mirror_rows(source: str, first: str, target: str, rows: list[int], embed: "Embedder") -> int:
    table, files = schema.read_table(first), schema.read_table(source, ["image"])["image"].take(rows).to_pylist()
    units, norms = embedding_matrix(table).copy(), table["norm"].to_numpy().copy()
    places = {file: place for place, file in enumerate(dict.fromkeys(files))}
    mirrored = embed.embed_pixels(embed.pixels(file)[:, ::-1] for file in places)[[places[file] for file in files]]
    units[rows], norms[rows] = unit_vectors((units[rows] * norms[rows, None] + mirrored) / 2)
    vectors = pa.Array.from_buffers(table["embedding"].type, len(units), [None, pa.py_buffer(units)])
    for name, column in (("embedding", vectors), ("norm", pa.array(norms))):
        table = table.set_column(table.column_names.index(name), table.field(name), column)
    schema.write_table(target, table)
    return len(rows)


def _detector_scores(shard: str, rows: int) -> np.ndarray:
    """NaN where there is none. A source may bring the column itself, and a list gives it as text."""
    if schema.DETECTOR_SCORE not in schema.column_names(shard):
        return np.full(rows, np.nan, np.float32)
    column = pl.Series(schema.read_table(shard, [schema.DETECTOR_SCORE])[0])
    return column.cast(pl.Float32, strict=False).to_numpy()


def _file_numbers(manifest: Manifest) -> np.ndarray:
    """A number for each row, which rows with the same bytes share."""
    return pl.concat(pl.Series(table[0]).hash() for table in manifest.tables([schema.FILE_DIGEST])).to_numpy()


def embed(run: Run, images: Manifest, model: Path) -> Manifest:
    """The embeddings of the images. Shards that are already in the store are not computed again."""
    return _Teacher(run, images, model, bool(run.config.extract.mirror)).embed(check=False)


def embed_labelled(run: Run, images: Manifest, model: Path) -> Manifest:
    """The same for a teacher from elsewhere, whose preprocessing the labels test.

    With `mirror: auto` it does no more than cleaning needs: int8 where that loses nothing, and the mirror only where
    the label is in doubt. That is judged once for each shard, so a later scrape embeds no earlier image again.
    """
    from curation.cleaning import doubt

    settings = run.config.extract
    if settings.mirror != "auto":
        return _Teacher(run, images, model, settings.mirror).embed(settings.check_preprocessing)
    teacher, label = _Teacher(run, images, model, mirror=False), labels.original(images)
    if not doubt.can_judge(label):
        return _Teacher(run, images, model, mirror=True).embed(settings.check_preprocessing, teacher.manifest(SPARED))
    if settings.precision == "auto" and run.config.runtime.device != "cuda" and images.rows >= INT8_MIN_IMAGES:
        teacher.try_int8()
    result = teacher.manifest(SPARED)
    pairs = zip(result.shards, teacher.manifest().shards, strict=True)
    first = replace(result, shards=tuple(done if done.is_in(images.store) else plain for done, plain in pairs))
    if first != result:
        teacher.embed(settings.check_preprocessing, first)
        chosen = doubt.doubtful(lambda: map(embedding_matrix, first.tables(["embedding"])), label)
        files = _file_numbers(first)
        teacher.add_mirrors(first, np.isin(files, files[chosen]), result)  # copies of a file stay alike
    return result


def load(manifest: Manifest, label: np.ndarray, unseen: np.ndarray | None, scratch: Path | None = None) -> "Images":
    """The embeddings of a manifest as the cleaner takes them: one matrix, on disk if it is large."""
    from curation.arrays.threads import side_by_side
    from curation.arrays.vectors import allocate
    from curation.cleaning.model.photos import Images

    def read(location: str) -> np.ndarray:
        return embedding_matrix(schema.read_table(location, ["embedding"]))

    def place(location: str, end: int) -> None:
        shard = read(location)
        vectors[end - len(shard) : end] = shard

    vectors = allocate(manifest.rows, read(manifest.locations[0]).shape[1], scratch)
    list(
        side_by_side(place, zip(manifest.locations, np.cumsum([shard.rows for shard in manifest.shards]), strict=True))
    )
    digest = None
    if all(schema.FILE_DIGEST in schema.column_names(location) for location in manifest.locations):
        digest = _file_numbers(manifest)
    scores = [
        _detector_scores(name, shard.rows) for name, shard in zip(manifest.locations, manifest.shards, strict=True)
    ]
    return Images(vectors, manifest.read(["norm"])["norm"].to_numpy(), label, digest, np.concatenate(scores), unseen)
