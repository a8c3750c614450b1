"""A label for each row of a manifest, as training wants it: int64, and -1 to leave the row out."""

from pathlib import Path

import numpy as np
import polars as pl

from curation import schema, storage
from curation.data import splits
from curation.data.settings import IngestSettings
from curation.data.shards import Manifest
from curation.errors import CurationError


def original(manifest: Manifest) -> np.ndarray:
    """The labels as given. The same name in two sources is two labels."""
    rows = pl.DataFrame(manifest.read(["source", "label"]))
    return rows.select(pl.struct("source", "label").rank("dense").cast(pl.Int64) - 1).to_series().to_numpy().copy()


def cleaned(manifest: Manifest, label_map: Path) -> np.ndarray:
    """The labels of a label map, which must have one row for each image."""
    rows = pl.DataFrame(manifest.read(["source", "key", "label"])).rename({"label": "given"})
    stated = [name for name in ["original_label"] if name in schema.column_names(label_map)]
    mapped = pl.DataFrame(schema.read_table(label_map, ["source", "key", "label", *stated]))
    if not mapped["label"].dtype.is_integer():
        raise CurationError(f"{label_map}: the column `label` must hold integers, not {mapped['label'].dtype}.")
    # With one source on each side the keys are enough, so the folder may have been renamed since it was cleaned.
    identifier = ["key"] if rows["source"].n_unique() == mapped["source"].n_unique() == 1 else ["source", "key"]
    mapped = mapped.select(*identifier, *stated, pl.col("label").cast(pl.Int64).fill_null(-1))
    joined = rows.join(mapped, on=identifier, how="left", maintain_order="left")
    if (missing := joined.filter(pl.col("label").is_null())).height:
        raise CurationError(
            f"{label_map} has no row for {missing.height:,} of the {rows.height:,} images, such as "
            f"{missing['key'][0]} in {missing['source'][0]}. Clean these sources again."
        )
    if joined.height > rows.height:
        repeated = joined.filter(pl.struct(identifier).is_duplicated())["key"][0]
        raise CurationError(f"{label_map} has more than one row for {repeated}.")
    # Keys are often row numbers, which another set has too.
    if stated and (other := joined.filter(pl.col("original_label").cast(pl.String) != pl.col("given"))).height:
        raise CurationError(
            f"{label_map} was made from other data: it has {other['key'][0]} under {other['original_label'][0]}, "
            f"and {other['source'][0]} has it under {other['given'][0]}. Clean these sources again."
        )
    return joined["label"].to_numpy().copy()


def splits_of(manifest: Manifest) -> pl.Series:
    """Each image's split; null where its source has none."""
    pieces = [
        pl.Series(schema.read_table(location, [splits.COLUMN])[0]).cast(pl.String, strict=False)
        if splits.COLUMN in schema.column_names(location)
        else pl.repeat(None, shard.rows, dtype=pl.String, eager=True)
        for location, shard in zip(manifest.locations, manifest.shards, strict=True)
    ]
    return pl.concat(piece.alias(splits.COLUMN) for piece in pieces)


def without_test_splits(label: np.ndarray, manifest: Manifest, settings: IngestSettings) -> np.ndarray:
    """The labels to train on or export. A set that is nothing but a test split was given on purpose, and stays."""
    if settings.keep_test_splits:
        return label
    split = splits_of(manifest)
    held_out = split.is_in(list(filter(splits.is_test, split.unique()))).fill_null(False).to_numpy()
    return label if held_out.all() else np.where(held_out, -1, label)


def describe(label_map: Path) -> str:
    """How a checkpoint names the label map that it was trained on."""
    return f"{label_map.name} sha256:{storage.file_digest(label_map)}"
