"""Manifests: the lists of Parquet shards that a stage has put in the store."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from curation import schema, storage


@dataclass(frozen=True)
class Shard:
    name: str  # relative to the store, and derived from the input and the parameters that made it
    rows: int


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

    def is_whole(self) -> bool:
        return all(map(storage.exists, self.locations))

    def tables(self, columns: list[str]) -> Iterator[pa.Table]:
        return (schema.read_table(location, columns) for location in self.locations)

    def read(self, columns: list[str]) -> pa.Table:
        return pa.concat_tables(self.tables(columns))

    def take(self, rows: np.ndarray, columns: list[str]) -> Iterator[pa.Table]:
        """The given rows, which must ascend, as one table for each shard that has any."""
        starts = np.cumsum([0, *(shard.rows for shard in self.shards)])
        groups = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        for location, start, group in zip(self.locations, starts, groups, strict=False):
            if len(group):
                yield schema.read_table(location, columns).take(group - start)

    def join(self, path: Path) -> None:
        """Write the shards end to end as one file."""
        columns = schema.read_table(self.locations[0]).schema
        with storage.atomic_write(path) as file, pq.ParquetWriter(file, columns) as writer:
            for location in self.locations:
                writer.write_table(schema.read_table(location))

    def save(self, path: Path) -> None:
        """The store's location is left out, so that moving the store invalidates nothing."""
        schema.write_json(path, {"kind": self.kind, "shards": [asdict(shard) for shard in self.shards]})

    @classmethod
    def load(cls, path: Path, store: str) -> "Manifest":
        content = schema.read_json(path)
        return cls(store, content["kind"], tuple(Shard(**shard) for shard in content["shards"]))


def embedding_table(rows: pa.Table, vectors: np.ndarray) -> pa.Table:
    """An embedding shard from `source`, `key`, `label` and the N x D vectors, of any length, that belong to them."""
    norm = np.linalg.norm(vectors.astype(np.float64), axis=1)
    unit = (vectors / np.maximum(norm, 1e-300)[:, None]).astype(np.float16)
    embedding = pa.FixedSizeListArray.from_arrays(pa.array(unit.ravel()), unit.shape[1])
    columns = [rows["source"], rows["key"], rows["label"], embedding, pa.array(norm.astype(np.float32))]
    return pa.table(columns, schema=schema.embedding_shard(unit.shape[1]))


def embedding_matrix(table: pa.Table) -> np.ndarray:
    """The `embedding` column as N x D."""
    column = table["embedding"].combine_chunks()
    return column.flatten().to_numpy().reshape(len(column), column.type.list_size)
