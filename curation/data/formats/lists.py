"""A CSV, `.lst` or `.tsv` that gives each image's path and label. Relative paths start at the list's folder."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import pyarrow as pa

from curation import storage
from curation.data import listings
from curation.data.files import File, Source
from curation.data.formats.folder import read_image
from curation.data.records import Part, Record, member_files, tables
from curation.data.settings import IngestSettings
from curation.errors import CurationError


def _records(source: Source, settings: IngestSettings) -> Iterator[Record]:
    table = listings.open_list(source, settings.label_column)
    if listing := listings.layout(table, settings.label_column, needs_path=True):
        return listing.records()
    if not (first := next((text for _, text in table.lines() if text.strip()), "")):
        raise CurationError(f"{source} is empty.")
    raise CurationError(
        f"{source} needs a header with the columns `path` and `{settings.label_column or 'label'}` (or set "
        f"ingest.label_column), or the layout of im2rec, InsightFace or CVLface. It begins: {first.strip()[:200]}"
    )


def files(source: Source, settings: IngestSettings) -> Iterator[File]:
    yield from member_files(source, settings)
    yield from (source.file(record["path"]) for record in _records(source, settings))


def parts(source: Source, settings: IngestSettings) -> Iterator[Part]:
    records = _records(source, settings)
    while batch := list(islice(records, settings.shard_rows)):
        inputs = storage.digest(batch, [source.file(record["path"]) for record in batch])
        yield Part(inputs, partial(_read, source, next(tables(batch, len(batch)))))


def _read(source: Source, rows: pa.Table) -> Iterator[pa.Table]:
    def filled(record: Record) -> Record:
        path = record.pop("path")
        return record if record.get("reason") else record | read_image(source, path)

    return tables(map(filled, rows.to_pylist()), len(rows))
