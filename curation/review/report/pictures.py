"""Thumbnails of the few images that the report shows."""

import base64
import io
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from curation import storage
from curation.data.images import decode
from curation.data.shards import Manifest

DETAIL = ((112, 70), (112, 40), (80, 30), (56, 20), (32, 10))  # side in pixels and WebP quality, best first


def thumbnails(manifest: Manifest, images: Sequence[tuple[str, str]], budget_bytes: int) -> list[str | None]:
    """A data URL for each source and key, each within an equal share of the budget."""
    made = {image: _thumbnail(data, budget_bytes // len(images)) for image, data in _read(manifest, set(images))}
    return [made.get(image) for image in images]


def _thumbnail(data: bytes | None, max_bytes: int) -> str | None:
    if data is None:  # an embedding that came without its image
        return None
    image = decode(data)
    for side, quality in DETAIL:
        image.thumbnail((side, side))
        image.save(file := io.BytesIO(), "WEBP", quality=quality, method=2, icc_profile=None)
        if len(url := f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}") <= max_bytes:
            return url
    return None


def _read(manifest: Manifest, wanted: set[tuple[str, str]]) -> Iterator[tuple[tuple[str, str], bytes]]:
    """Of each shard, only the names are read, and the row groups that hold a wanted image."""
    keys = pa.array([key for _, key in wanted], pa.string())
    for location in manifest.locations:
        with storage.open_read(location, read_ahead=False) as file:
            shard = pq.ParquetFile(file)
            names = shard.read(["source", "key"], use_threads=False)
            rows = np.flatnonzero(pc.is_in(names["key"], keys))
            starts = np.cumsum([0] + [shard.metadata.row_group(n).num_rows for n in range(shard.num_row_groups)])
            groups = np.searchsorted(starts, rows, "right") - 1
            for group in np.unique(groups):
                images = shard.read_row_group(group, ["image"])["image"]
                for row in rows[groups == group]:
                    if (name := (names["source"][row].as_py(), names["key"][row].as_py())) in wanted:
                        yield name, images[row - starts[group]].as_py()
