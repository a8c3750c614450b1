"""What a format hands to ingest: parts, which yield tables of records.

A table has `key`, `label` and either `image` (bytes) or `embedding` (lists). It may have `landmarks` (x1, y1 .. x5, y5)
and `box` (left, top, right, bottom), `PATH` where the image's path is not its key, and `reason` and `detail` on the
rows that the format itself turned down. Embeddings that this package wrote come with their `source` and `norm`.
Any other column is the user's.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curation.data.files import File, Source
from curation.data.settings import IngestSettings

MAX_RECORD_BYTES = 128 << 20
BATCH_BYTES = 64 << 20
NOT_OPENED = "could not be opened: "  # starts the detail of a reject that may be readable the next time
EMBEDDINGS_PER_IMAGE = 8  # scales `shard_rows`

PATH = "_path"
COLUMNS = {
    "key": pa.string(),
    PATH: pa.string(),
    "label": pa.string(),
    "image": pa.binary(),
    "landmarks": pa.list_(pa.float64()),
    "box": pa.list_(pa.float64()),
    "reason": pa.string(),
    "detail": pa.string(),
}

Record = dict[str, Any]


class Cause(StrEnum):
    """Why a record is not in the shards."""

    UNREADABLE = "unreadable"
    MISSING = "missing"
    TOO_LARGE = "too_large"
    DAMAGED_RECORD = "damaged_record"
    BAD_OFFSET = "bad_offset"
    UNINDEXED = "unindexed"
    NO_LABEL = "no_label"
    NO_KEY = "no_key"
    REPEATED_KEY = "repeated_key"
    BAD_EMBEDDING = "bad_embedding"
    BAD_LANDMARKS = "bad_landmarks"
    NO_FACE = "no_face"
    NOT_ALIGNED = "not_aligned"
    FORGOTTEN = "forgotten"
    METADATA = "metadata"  # never meant as an image: counted, and not listed among the rejects


class Origin(NamedTuple):
    """Where labels were read from, in the words of a message."""

    what: str  # "folder level 2"
    change: str  # a sentence on the setting that reads others
    absent: str = "the label is empty"
    is_tree: bool = False  # the keys are paths, whose other folders might name the people


@dataclass(frozen=True)
class Part:
    """A piece of a source that one worker reads."""

    inputs: Any  # JSON-like; changes whenever what `read` yields may change
    read: Callable[[], Iterator[pa.Table]]  # picklable
    origin: Origin
    member: str = ""  # the file that it comes from, in a source of several
    tables: tuple[Any, ...] = ()  # the `Join`s that the format found beside the images
    scrape: int = 0  # counts the times that files were added to the source


class Format(Protocol):
    def files(self, source: Source, settings: IngestSettings) -> Iterable[File]:
        """Every file that the records depend on. Cheap: no image is read."""

    def parts(self, source: Source, settings: IngestSettings) -> Iterable[Part]:
        """All records, in a fixed order."""


def member_files(source: Source, settings: IngestSettings) -> list[File]:
    """`Format.files` where the records depend on nothing but the source's own files."""
    return [source.file(member) for member in source.members]


def as_text(values: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
    """Keys or labels of any type. 7.0 is "7" and NaN is null: pandas makes floats of whole numbers with gaps."""
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values.cast(pa.float64()))
    return values.cast(pa.string())


def spans(data: Any, starts: np.ndarray, ends: np.ndarray) -> pa.BinaryArray:
    """Ascending pieces of a buffer, with no copy. They are the even items; the odd ones are the gaps after them."""
    edges = np.append(np.stack([starts, ends], axis=1), len(data)).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), 2 * len(starts), [None, pa.py_buffer(edges), pa.py_buffer(data)])


def rejected(cause: Cause, detail: str = "") -> Record:
    return {"reason": cause.value, "detail": detail}


def sized(size: int, read: Callable[[], bytes]) -> Record:
    """The image that `read` gives, unless its stated size is past the limit."""
    if size > MAX_RECORD_BYTES:
        return rejected(Cause.TOO_LARGE, f"{size:,} bytes; the limit is {MAX_RECORD_BYTES:,}")
    return {"image": read()}


def tables(records: Iterable[Record], rows: int) -> Iterator[pa.Table]:
    """Image records in tables of bounded size. The user's columns are text."""
    batch: list[Record] = []
    size = 0
    for record in records:
        batch.append(record)
        size += len(record.get("image") or b"")
        if len(batch) == rows or size > BATCH_BYTES:
            yield _table(batch)
            batch, size = [], 0
    if batch:
        yield _table(batch)


def _table(batch: list[Record]) -> pa.Table:
    names = dict.fromkeys(["key", "label", "image", *(name for record in batch for name in record)])
    return pa.Table.from_pylist(batch, pa.schema([(name, COLUMNS.get(name, pa.string())) for name in names]))


def with_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, values)
    return table.append_column(name, values)


def pending(table: pa.Table) -> np.ndarray:
    """Which rows nothing has turned down so far."""
    return np.asarray(table["reason"].is_null()) if "reason" in table.column_names else np.ones(len(table), bool)


def reject(table: pa.Table, rows: Any, cause: Cause, detail: str) -> pa.Table:
    """Turn down the rows of a boolean mask. A row keeps the first reason that it was given."""
    rows = np.asarray(rows) & pending(table)
    if rows.any():
        for name, text in rejected(cause, detail).items():
            before = table[name] if name in table.column_names else pa.nulls(len(table), pa.string())
            table = with_column(table, name, pc.if_else(rows, text, before))
    return table
