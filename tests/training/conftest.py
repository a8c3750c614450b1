import io

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image

from curation import schema
from curation.data.shards import Manifest, Shard


@pytest.fixture(autouse=True)
def one_thread():
    """The networks here are too small to gain from more."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def write_shards():
    def write(store, images, shard_rows=25, columns=None, **options):
        keys = [str(row) for row in range(len(images))]
        table = pa.table([["test"] * len(keys), keys, keys, images], schema=schema.IMAGE_SHARD)
        for name, values in (columns or {}).items():
            table = table.append_column(name, pa.array(values))
        shards = []
        for first in range(0, len(table), shard_rows):
            part, name = table.slice(first, shard_rows), f"images/{shard_rows}-{first}.parquet"
            schema.write_table(f"{store}/{name}", part, **{"compression": "none", "row_group_size": 10, **options})
            shards.append(Shard(name, len(part)))
        return Manifest(str(store), "images", tuple(shards))

    return write


@pytest.fixture(scope="session")
def patterns():
    """Encoded 16 x 16 images of 6 "people", sorted by person, and their labels."""
    random = np.random.default_rng(0)
    labels, images = np.repeat(np.arange(6), 12), []
    for pattern in random.uniform(40, 215, (6, 4, 4, 3))[labels]:
        pixels = (pattern.repeat(4, 0).repeat(4, 1) + random.normal(0, 20, (16, 16, 3))).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
        images.append(file.getvalue())
    return images, labels
