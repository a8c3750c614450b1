"""Images that are never to be stored again, known only by hashes of their content and of their names."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from curation import schema, storage
from curation.data.records import Cause
from curation.data.shards import OURS, Manifest, content_column, content_digests
from curation.errors import CurationError

FILE = "forgotten.txt"
TITLE = "# Hashes of the images that `curation forget` took out. Keep this file."


def name_hash(kind: str, source: str, name: str) -> str:
    """`kind` is "key" or "label"."""
    return xxhash.xxh3_64_hexdigest(f"{kind}\0{source}\0{name}".encode())


def placeholder_key(source: str, key: str) -> str:
    """What stands for a forgotten image's key among the rejects."""
    return f"forgotten-{name_hash('key', source, key)}"


@dataclass(frozen=True)
class Forgotten:
    hashes: frozenset[str] = frozenset()

    @classmethod
    def load(cls, *locations: storage.Location) -> "Forgotten":
        files = []
        for location in filter(storage.exists, locations):
            with storage.open_read(location) as file:
                files.append((str(location), file.read()))
        return cls.parse(files)

    @classmethod
    def parse(cls, files: Iterable[tuple[str, bytes]]) -> "Forgotten":
        """From the name and the content of each."""
        hashes: set[str] = set()
        for name, content in files:
            for number, line in enumerate(map(str.strip, content.decode("utf-8-sig", "replace").splitlines()), 1):
                if len(line) == 16 and not line.lower().strip("0123456789abcdef"):
                    hashes.add(line.lower())
                elif line and not line.startswith("#"):
                    raise CurationError(f"{name}, line {number}: {line[:40]!r} is not a hash that `forget` wrote.")
        return cls(frozenset(hashes))

    def __or__(self, other: "Forgotten") -> "Forgotten":
        return Forgotten(self.hashes | other.hashes)

    def save(self, location: storage.Location) -> None:
        storage.write_text(location, "\n".join([TITLE, *sorted(self.hashes), ""]))

    def rows(self, table: pa.Table, numbers: bool = False) -> np.ndarray:
        """Which rows of a shard, or of rejects, are forgotten.

        A name that is a number, or lies under a label that is, may have passed to someone else: it needs `numbers`.
        """
        found = np.zeros(len(table), bool)
        if not self.hashes:
            return found
        if content_column(table.column_names):
            found |= np.asarray(pc.is_in(content_digests(table), pa.array(self.hashes)))
        rows = table.select(["source", "key", "label"]).to_pylist()
        for kind in ("key", "label"):
            named = (
                name_hash(kind, row["source"], row[kind]) in self.hashes
                and (numbers or not any((name or "").isdigit() for name in (row[kind], row["label"])))
                for row in rows
            )
            found |= np.fromiter(named, bool, len(table))
        return found

    def is_in(self, shard: str, numbers: bool = False) -> bool:
        return bool(self.hashes) and bool(self.rows(_identifying(shard), numbers).any())

    def among(self, manifest: Manifest) -> np.ndarray:
        """Which rows they are. An earlier commit's shards, which DVC brings back, may have some."""
        if not self.hashes:
            return np.zeros(manifest.rows, bool)
        return np.concatenate([self.rows(_identifying(shard)) for shard in manifest.locations])

    def screen(self, accepted: pa.Table, rejects: pa.Table) -> tuple[pa.Table, pa.Table]:
        """Both without the forgotten rows, each of which is accounted for by a reject that names nobody."""
        if not self.hashes:
            return accepted, rejects
        tables, nameless = [], []
        for table in (accepted, rejects):
            tables.append(table.filter(~(gone := self.rows(table))))
            nameless += [
                {"source": row["source"], "key": placeholder_key(**row), "reason": Cause.FORGOTTEN.value}
                | {"detail": "`curation forget` took it out"}
                for row in table.select(["source", "key"]).filter(gone).to_pylist()
            ]
        return tables[0], pa.concat_tables([tables[1], pa.Table.from_pylist(nameless, schema.REJECTS)])


def purge(store: str, wanted: Forgotten) -> None:
    """Delete every shard that holds one of these, whichever run wrote it. The store lists those that it is rid of."""
    done = Forgotten.load(f"{store}/{FILE}")
    if not (new := Forgotten(wanted.hashes - done.hashes)).hashes:
        return
    for location in (*storage.files_under(f"{store}/ingest"), *storage.files_under(f"{store}/embeddings")):
        is_shard = OURS.match(location.removeprefix(f"{store}/")) and location.endswith((".parquet", ".partial"))
        if is_shard and (schema.rows_in(location) is None or new.is_in(location, numbers=True)):
            storage.remove(location)
    (done | new).save(f"{store}/{FILE}")


def _identifying(shard: str) -> pa.Table:
    content = content_column(schema.column_names(shard))
    return schema.read_table(shard, ["source", "key", "label", *filter(None, [content])])
