"""A few of a set's images, on which to try a teacher. Their keys choose them, so the shards have no say."""

import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from curation.data.shards import Manifest

# They come from the first rows, so that few shards are read, and adding to a set rarely changes them.
PICTURE_ROWS, PAIR_ROWS = 2_000, 50_000


def _shuffled(images: Manifest, first: int) -> pl.DataFrame:
    """`row`, a number for its `label`, and the `draw` that gave it its place."""
    tables = images.take(np.arange(min(images.rows, first)), ["source", "label", "key"])
    rows = pl.concat(map(pl.DataFrame, tables)).with_row_index("row")
    draws = pl.Series([xxh3_64_intdigest(key.encode()) for key in rows["key"]], dtype=pl.UInt64)
    return rows.select("row", label=pl.struct("source", "label").rank("dense"), draw=draws).sort("draw", "row")


def _files(images: Manifest, rows: np.ndarray) -> list[bytes]:
    files = [file for table in images.take(np.sort(rows), ["image"]) for file in table["image"].to_pylist()]
    return [files[place] for place in rows.argsort().argsort()]


def pictures(images: Manifest, count: int) -> list[bytes]:
    return _files(images, _shuffled(images, PICTURE_ROWS)["row"].head(count).to_numpy().astype(np.int64))


def pairs(images: Manifest, count: int) -> tuple[list[bytes], np.ndarray]:
    """Images that share a label, two by two, and each pair's label. No label has a second pair before all have one."""
    found = (
        _shuffled(images, PAIR_ROWS)
        .with_columns(turn=pl.int_range(pl.len()).over("label") // 2)
        .group_by("label", "turn", maintain_order=True)
        .agg("row", pl.col("draw").last())
        .filter(pl.col("row").list.len() == 2)
        .sort("turn", pl.col("draw") % (1 << 32), "label")  # the high bits would favour large labels
        .head(count)
    )
    return _files(images, np.array(found["row"].to_list(), np.int64).ravel()), found["label"].to_numpy()
