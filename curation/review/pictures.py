"""Thumbnails of the few images that a page shows."""

import base64
import io
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow.parquet as pq

from curation import storage
from curation.data.images import decode
from curation.data.shards import Manifest

BEST = (160, 85)  # side in pixels and WebP quality
DETAIL = ((112, 70), (112, 40), (80, 30), (56, 20), (32, 10))  # for the report, best first


def thumbnail(content: bytes, side: int, quality: int) -> bytes:
    (image := decode(content)).thumbnail((side, side))
    image.save(file := io.BytesIO(), "WEBP", quality=quality, method=2, icc_profile=None)
    return file.getvalue()


def data_urls(manifest: Manifest, rows: set[int], budget_bytes: int) -> dict[int, str]:
    """Each within an equal share of the budget."""
    made = {}
    for row, content in read(manifest, rows):
        urls = (f"data:image/webp;base64,{base64.b64encode(thumbnail(content, *each)).decode()}" for each in DETAIL)
        if url := next((url for url in urls if len(url) <= budget_bytes // len(rows)), None):
            made[row] = url
    return made


def read(manifest: Manifest, rows: Iterable[int]) -> Iterator[tuple[int, bytes]]:
    """Of each shard, only the row groups that hold a wanted image are read. An embedding may have come without one."""
    for shard, first, wanted in _by_piece([shard.rows for shard in manifest.shards], np.array(sorted(rows), int)):
        with storage.open_read(f"{manifest.store}/{manifest.shards[shard].name}", read_ahead=False) as file:
            parquet = pq.ParquetFile(file)
            sizes = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
            for group, start, inside in _by_piece(sizes, wanted):
                images = parquet.read_row_group(group, ["image"], use_threads=False)["image"]
                yield from ((int(first + start + row), images[row].as_py()) for row in inside if images[row].is_valid)


def _by_piece(sizes: list[int], rows: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
    """For pieces laid end to end: each that has any of the rows, its first row, and those rows counted from there."""
    starts = np.cumsum([0, *sizes])
    pieces = np.searchsorted(starts, rows, "right") - 1
    return ((piece, starts[piece], rows[pieces == piece] - starts[piece]) for piece in np.unique(pieces).tolist())
