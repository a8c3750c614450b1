"""Manifests: the lists of Parquet shards that a stage has put in the store."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from curation import schema

CACHE_ROWS = 256
# A store may be a folder that has the user's own `training` or `embeddings`. What we write there starts with a digest.
OURS = re.compile(
    r"ingest/\.?[0-9a-f]{32}\.parquet|embeddings/[0-9a-f]{20}/"
    r"|training/([0-9a-f]{20}/|ray-[0-9a-f]{12}/|ranges/\.?[0-9a-f]{20})"
)


@dataclass(frozen=True)
class Shard:
    name: str  # relative to the store, and derived from the input and the parameters that made it
    rows: int

    def is_in(self, store: str) -> bool:
        return schema.rows_in(f"{store}/{self.name}") == self.rows


@dataclass(frozen=True)
class Manifest:
    """Accepted images in a fixed order: row i of the set is row i of the shards laid end to end."""

    store: str
    kind: Literal["images", "embeddings"]
    shards: tuple[Shard, ...]

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def locations(self) -> list[str]:
        return [f"{self.store}/{shard.name}" for shard in self.shards]

    @property
    def has_images(self) -> bool:
        """Embeddings may have come with theirs."""
        return self.kind == "images" or all("image" in schema.column_names(location) for location in self.locations)

    def is_whole(self) -> bool:
        return all(shard.is_in(self.store) for shard in self.shards)

    def tables(self, columns: list[str]) -> Iterator[pa.Table]:
        return (schema.read_table(location, columns) for location in self.locations)

    def read(self, columns: list[str]) -> pa.Table:
        return pa.concat_tables(self.tables(columns))

    def digests(self) -> pa.ChunkedArray:
        """What tells each image from the others, wherever it has moved."""
        columns = [content_column(schema.column_names(self.locations[0])) or ""]
        return pa.chunked_array(list(map(content_digests, self.tables(columns))))

    def take(self, rows: np.ndarray, columns: list[str]) -> Iterator[pa.Table]:
        """The given rows, which must ascend, as one table for each shard that has any."""
        starts = np.cumsum([0, *(shard.rows for shard in self.shards)])
        groups = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        for location, start, group in zip(self.locations, starts, groups, strict=False):
            if len(group):
                yield schema.read_table(location, columns).take(group - start)

    def join(self, path: Path) -> None:
        """Write the shards end to end as one file."""
        schema.write_pieces(
            path, (with_lists(schema.read_table(name)) for name in self.locations), use_dictionary=False
        )

    def save(self, path: str | Path) -> None:
        """The store's location is left out, so that moving the store invalidates nothing."""
        schema.write_json(path, {"kind": self.kind, "shards": [asdict(shard) for shard in self.shards]})

    @classmethod
    def load(cls, path: str | Path, store: str) -> "Manifest":
        return cls.of(schema.read_json(path), store)

    @classmethod
    def of(cls, content: dict, store: str) -> "Manifest":
        return cls(store, content["kind"], tuple(Shard(**shard) for shard in content["shards"]))


def content_column(names: list[str]) -> str | None:
    """The cheapest of a shard's columns that tells one image from another."""
    return next((name for name in (schema.FILE_DIGEST, "image", "embedding") if name in names), None)


def content_digests(table: pa.Table) -> pa.Array:
    """For each row, the digest of its file as the source had it, or else of its embedding."""
    if (name := content_column(table.column_names)) == schema.FILE_DIGEST:
        return table[name].cast(pa.string()).combine_chunks()
    import xxhash  # which a bare GPU machine lacks

    return pa.array([value and xxhash.xxh3_64_hexdigest(value) for value in table[name].to_pylist()], pa.string())


def unit_vectors(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """N x D numbers as float16 vectors of unit length, and the lengths that they had."""
    import torch  # NumPy converts float16 several times slower

    units, norms = torch.empty(vectors.shape, dtype=torch.float16), torch.empty(len(vectors))
    for start in range(0, len(vectors), CACHE_ROWS):
        rows = slice(start, start + CACHE_ROWS)
        block = torch.from_numpy(vectors[rows].copy())
        block = (block.float() if block.dtype == torch.float16 else block).double()
        norms[rows] = length = block.norm(dim=1)
        units[rows] = block.div_(length.clamp(min=1e-300)[:, None]).float()
    return units.numpy(), norms.numpy()


def embedding_table(rows: pa.Table, vectors: np.ndarray) -> pa.Table:
    """An embedding shard from `source`, `key`, `label` and the N x D vectors, of any length, that belong to them."""
    units, norms = unit_vectors(vectors)
    columns = schema.embedding_shard(units.shape[1])
    embedding = pa.Array.from_buffers(columns.field("embedding").type, len(units), [None, pa.py_buffer(units)])
    return pa.table([rows["source"], rows["key"], rows["label"], embedding, pa.array(norms)], schema=columns)


def embedding_matrix(table: pa.Table) -> np.ndarray:
    """A shard's `embedding` column as N x D."""
    column = table["embedding"].chunk(0) if table["embedding"].num_chunks == 1 else table["embedding"].combine_chunks()
    width = column.type.byte_width
    values = np.frombuffer(column.buffers()[1], np.float16, len(column) * width // 2, column.offset * width)
    return values.reshape(len(column), width // 2)


def with_lists(table: pa.Table) -> pa.Table:
    """Rows of a shard as other tools expect them: an embedding is a list of numbers."""
    if "embedding" not in table.column_names:
        return table
    vectors = embedding_matrix(table)
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return table.set_column(table.column_names.index("embedding"), "embedding", lists)
