"""Accept or reject each record of a table, aligning the photos among them."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from curation import schema
from curation.data import framing, integrity
from curation.data.alignment import CROP_SIZE, aligned_pixels
from curation.data.detection import Detector
from curation.data.framing import Framing
from curation.data.images import OversizedImage, as_jpeg, pixels
from curation.data.records import COLUMNS, MAX_RECORD_BYTES, Cause, Record, pending, reject, rejected, with_column
from curation.data.settings import IngestSettings
from curation.data.shards import embedding_table

JPEG_QUALITY = 95  # of aligned crops


class NeedsDetector(Exception):
    """A photo was met that only a detector can align. The message describes it."""


@dataclass(frozen=True)
class Screened:
    accepted: pa.Table  # in a shard's schema
    rejects: pa.Table
    counts: dict[str, int]


def screen(
    table: pa.Table, source: str, settings: IngestSettings, frames: Framing, detector: Detector | None
) -> Screened:
    if "source" not in table.column_names:
        table = table.append_column("source", pa.repeat(source, len(table)))
    counts: dict[str, int] = {}
    if "embedding" in table.column_names:
        table, accepted = _embeddings(table)
        if "image" in table.column_names:
            accepted, counts = _with_pictures(accepted, _rows(table["image"], pending(table)).combine_chunks())
    else:
        table, counts = _images(table, settings, frames, detector)
        accepted = _rows(table.select(schema.IMAGE_SHARD.names), pending(table))
    kept = pending(table)
    for name in [name for name in table.column_names if name not in (*COLUMNS, "embedding", "norm", "source")]:
        accepted = accepted.append_column(name, _rows(table[name], kept))

    rejects = schema.REJECTS.empty_table()
    if not kept.all():
        rejects = table.select(schema.REJECTS.names).filter(~kept).cast(schema.REJECTS)
        rejects = rejects.filter(pc.field("reason") != Cause.METADATA.value)
    counts["metadata"] = len(table) - len(accepted) - len(rejects)
    return Screened(accepted.replace_schema_metadata(), rejects, counts)


def _rows(values: pa.Table | pa.ChunkedArray, mask: np.ndarray) -> pa.Table | pa.ChunkedArray:
    return values if mask.all() else values.filter(mask)


def _embeddings(table: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The table with its rejects marked, and the shard of the rest."""
    dimension = int(table.schema.metadata[b"dimension"]) or 1
    lengths = np.asarray(pc.list_value_length(table["embedding"]).fill_null(0))
    for length in np.unique(lengths[lengths != dimension]):
        detail = f"{length} values, where the others have {dimension}" if length else "no values"
        table = reject(table, lengths == length, Cause.BAD_EMBEDDING, detail)
    rows = np.flatnonzero(pending(table))
    whole = _rows(table, pending(table))
    values = pc.list_flatten(whole["embedding"])
    vectors = values.to_numpy()  # a null becomes NaN
    shard = embedding_table(whole, vectors.reshape(len(whole), dimension))
    if "norm" in whole.column_names:
        shard = with_column(shard, "norm", whole["norm"].cast(pa.float32()))
    norm = np.ones(len(table))
    norm[rows] = shard["norm"].to_numpy()
    table = reject(table, ~np.isfinite(norm), Cause.BAD_EMBEDDING, "a value is NaN, null or infinite")
    table = reject(table, norm == 0, Cause.BAD_EMBEDDING, "all values are zero")
    return table, _rows(shard, pending(table)[rows])


def _with_pictures(shard: pa.Table, images: pa.BinaryArray) -> tuple[pa.Table, dict[str, int]]:
    """The images that embeddings came with, as they are. One that does not decode is left out, and its row stays."""
    sizes, _ = integrity.measure(images, np.ones(len(images), bool))
    decodes = sizes[:, 0] > 0
    counts = {"other_size": int((decodes & (sizes != CROP_SIZE).any(axis=1)).sum())}
    return shard.append_column("image", pc.if_else(decodes, images, None)), counts


def _images(
    table: pa.Table, settings: IngestSettings, frames: Framing, detector: Detector | None
) -> tuple[pa.Table, dict[str, int]]:
    images = table["image"].chunk(0) if table["image"].num_chunks == 1 else table["image"].combine_chunks()
    table = reject(table, images.is_null(), Cause.MISSING, "the record holds no image")
    oversized = pc.greater(pc.binary_length(images), MAX_RECORD_BYTES).fill_null(False)
    table = reject(table, oversized, Cause.TOO_LARGE, f"more than {MAX_RECORD_BYTES:,} bytes")
    sizes, errors = integrity.measure(images, pending(table))
    changes = {
        row: rejected(Cause.TOO_LARGE if isinstance(error, OversizedImage) else Cause.UNREADABLE, str(error))
        for row, error in errors.items()
    }

    width, height = sizes.T
    crop = (width > 0) & np.isin(framing.shapes(width, height), frames.crops)
    if "landmarks" in table.column_names and settings.align != "never":
        crop &= np.asarray(table["landmarks"].is_null())
    as_it_is = crop & (width == height) & ((width <= CROP_SIZE) | (settings.align == "never"))
    rows = np.flatnonzero((width > 0) & ~as_it_is)
    needed = table.select([name for name in ("key", "image", "landmarks", "box") if name in table.column_names])
    for row, record in zip(rows.tolist(), needed.take(rows).to_pylist(), strict=True):
        size = f"{width[row]} x {height[row]} pixels"
        if crop[row]:
            record["landmarks"] = framing.template(width[row], height[row])
        if settings.align == "never" and not crop[row]:
            changes[row] = rejected(Cause.NOT_ALIGNED, f"{size} is not square, and ingest.align is never")
        else:
            changes[row] = _aligned(record, size, frames, detector)

    for name in ("image", "reason", "detail"):
        if values := {row: change[name] for row, change in sorted(changes.items()) if name in change}:
            before = table[name] if name in table.column_names else pa.nulls(len(table), COLUMNS[name])
            changed = pa.array(np.isin(np.arange(len(table)), list(values)))
            table = with_column(
                table, name, pc.replace_with_mask(before, changed, pa.array(values.values(), COLUMNS[name]))
            )
    if detector:  # the source may have scores of its own, for the images that it has cropped
        table = with_column(table, schema.DETECTOR_SCORE, _scores(table, changes))
    aligned = sum("image" in change for change in changes.values())
    return table, {"aligned": aligned, "other_size": int((as_it_is & (width != CROP_SIZE)).sum())}


def _scores(table: pa.Table, changes: dict[int, Record]) -> pa.Array:
    given = table[schema.DETECTOR_SCORE] if schema.DETECTOR_SCORE in table.column_names else pa.nulls(len(table))
    found = [changes.get(row, {}).get(schema.DETECTOR_SCORE) for row in range(len(table))]
    return pl.Series(found, dtype=pl.Float32).fill_null(pl.Series(given).cast(pl.Float32, strict=False)).to_arrow()


def _aligned(record: Record, size: str, frames: Framing, detector: Detector | None) -> Record:
    photo = pixels(record["image"])
    change: Record = {}
    try:
        if (landmarks := record.get("landmarks")) is None:
            if detector is None:
                raise NeedsDetector(f"{record['key']} ({size})")
            if (face := detector.find(photo, frames.box(record), upright=frames.upright)) is None:
                return rejected(Cause.NO_FACE, f"no face found in {size}")
            landmarks, change[schema.DETECTOR_SCORE] = face.landmarks, face.score
        crop = aligned_pixels(photo, landmarks)
    except ValueError as error:
        return rejected(Cause.BAD_LANDMARKS, str(error))
    return change | {"image": as_jpeg(crop, JPEG_QUALITY)}
