"""Thumbnails of the few images that the report shows."""

import base64
import io
from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from curation import storage
from curation.data.images import decode
from curation.data.shards import Manifest

SIZE = 112


def thumbnail(data: bytes) -> str:
    image, file = decode(data), io.BytesIO()
    image.thumbnail((SIZE, SIZE))
    image.save(file, "JPEG", quality=70)
    return base64.b64encode(file.getvalue()).decode()


def read_images(manifest: Manifest, wanted: pl.DataFrame) -> Iterator[tuple[str, str, bytes]]:
    """The `source`, `key` and bytes of the wanted images. Only the row groups that hold one are read."""
    for location in manifest.locations:
        with storage.open_read(location) as file:
            shard = pq.ParquetFile(file)
            rows = (
                pl.DataFrame(shard.read(["source", "key"])).with_row_index().join(wanted, ["source", "key"], how="semi")
            )
            starts = np.cumsum([0] + [shard.metadata.row_group(n).num_rows for n in range(shard.num_row_groups)])
            rows = rows.with_columns(group=np.searchsorted(starts, rows["index"].to_numpy(), "right") - 1)
            for (group,), part in rows.group_by("group", maintain_order=True):
                images = shard.read_row_group(group, ["image"])["image"]
                for index, source, key, _ in part.iter_rows():
                    yield source, key, images[index - starts[group]].as_py()
