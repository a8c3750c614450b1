"""Read the sources once: accepted records go to shards, and every other one gets a row with its reason."""

from collections import Counter

import pyarrow as pa

from curation import schema
from curation.data import sources
from curation.data.records import with_column
from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.progress import console
from curation.runs import store
from curation.runs.run import MANIFEST_FILE, ORIGINS_FILE, Run
from curation.runtime.reading import read_sources

_NOT_CARRIED = ("image", "embedding", "norm", schema.FILE_DIGEST)


def run(run: Run) -> None:
    read = read_sources(run)
    schema.write_table(run.rejects, read.rejects)
    schema.write_json(run.path("ingest") / "counts.json", {"sources": read.counts})
    # These two change no shard. They are noted so that the stages which read them go stale when they change.
    settings = {"labels": run.config.ingest.labels, "keep_test_splits": run.config.ingest.keep_test_splits}
    schema.write_json(run.path("ingest") / ORIGINS_FILE, {"sources": read.origins, **settings})
    for name, cut in read.cuts.items():
        if len(cut):
            schema.write_table(run.path("ingest") / name, cut)
    read.manifest.save(run.path("ingest") / MANIFEST_FILE)


def manifest(run: Run) -> Manifest:
    """The accepted records. Shards that are gone from the store are made again."""
    if (saved := run.stored("ingest")).is_whole():
        return saved
    store.prepare(run)
    if saved.is_whole():
        return saved
    if run.project and sources.are_absent(run.config.sources):
        raise CurationError(f"Shards are missing from {run.store}, and the sources are not here: run `dvc pull`.")
    console.print(f"Shards are gone from {run.store}: reading the sources again.")
    read_sources(run)
    if not saved.is_whole():
        raise CurationError(
            f"Shards are gone from {run.store}, and the sources have changed since they were made: {run.again}."
        )
    return saved


def readable(run: Run) -> Manifest:
    """The same for a reader, which need not write to the store. They may hold people who were forgotten since."""
    return found if (found := run.manifest("ingest")).is_whole() else manifest(run)


def counts(run: Run) -> dict[str, dict[str, int]]:
    """For each source: its `records`, and how many were `accepted`, `rejected`, `metadata`, `aligned`, `other_size`."""
    return schema.read_json(run.path("ingest") / "counts.json")["sources"]


def columns(accepted: Manifest) -> pa.Table:
    """`source`, `key`, `label` and the extra columns: null where a source lacks one, text where types differ."""
    tables = []
    for location in accepted.locations:
        names = schema.column_names(location)
        tables.append(schema.read_table(location, [name for name in names if name not in _NOT_CARRIED]))
    kinds = {(field.name, field.type) for table in tables for field in table.schema if field.type != pa.null()}
    for name, count in Counter(name for name, _ in kinds).items():
        if count > 1:
            tables = [_as_text(table, name) if name in table.column_names else table for table in tables]
    return pa.concat_tables(tables, promote_options="default")


def _as_text(table: pa.Table, name: str) -> pa.Table:
    texts = [None if value is None else str(value) for value in table[name].to_pylist()]
    return with_column(table, name, pa.array(texts, pa.string()))
