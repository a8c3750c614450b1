"""The columns, codes and format version of everything that is stored."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from curation import storage
from curation.errors import CurationError

FORMAT_VERSION = 1
VERSION_KEY = "schema_version"


class Action(StrEnum):
    KEEP = "keep"
    RELABEL = "relabel"
    SPLIT = "split"
    MERGE = "merge"
    DROP = "drop"


class Reason(StrEnum):
    UNREADABLE = "unreadable"
    OUTLIER = "outlier"
    LOOSE_SUBCENTER = "loose_subcenter"
    DUPLICATE = "duplicate"
    OVERRIDE = "override"
    REMOVED = "removed"
    JUNK = "junk"
    MISFILED = "misfiled"
    SAME_PERSON = "same_person"
    OTHER_PERSON = "other_person"
    SINGLE_IMAGE = "single_image"
    PLACEHOLDER = "placeholder"
    DOUBTFUL_DETECTION = "doubtful_detection"
    FEATURELESS = "featureless"
    HARD_PHOTO = "hard_photo"


ACTIONS, REASONS = list(Action), list(Reason)  # arrays hold an index into these


IMAGE_ID = [("source", pa.string()), ("key", pa.string())]

# The source's own extra columns follow these.
IMAGE_SHARD = pa.schema([*IMAGE_ID, ("label", pa.string()), ("image", pa.binary())])

# Extra columns that cleaning reads. Ingest writes the first where it ran the detector, and the second for images.
DETECTOR_SCORE, FILE_DIGEST = "detector_score", "file_digest"

REJECTS = pa.schema([*IMAGE_ID, ("label", pa.string()), ("reason", pa.string()), ("detail", pa.string())])


def embedding_shard(dimension: int) -> pa.Schema:
    """`embedding` has unit length; `norm` is the length that it had.

    It holds the bytes of float16 values, which Parquet reads and writes several times faster than a list.
    """
    vector = pa.binary(2 * dimension)
    return pa.schema([*IMAGE_ID, ("label", pa.string()), ("embedding", vector), ("norm", pa.float32())])


LABEL_MAP = pa.schema(
    [
        *IMAGE_ID,
        ("original_label", pa.string()),
        ("label", pa.int64()),
        ("identity", pa.string()),
        ("action", pa.string()),
        ("reason", pa.string()),
        ("confidence", pa.float32()),
        ("similarity", pa.float32()),
        ("quality", pa.float32()),
        ("subcenter", pa.int64()),
        ("counterpart", pa.string()),
        ("duplicate_source", pa.string()),
        ("duplicate_of", pa.string()),
    ]
)

_TWO_IMAGES = [
    (name, pa.string()) for name in ("source", "key", "original_label", "other_source", "other_key", "other_label")
]

EVENTS = pa.schema(
    [
        ("round", pa.int64()),
        ("event", pa.string()),
        *[(name, pa.int64()) for name in ("subcenter", "other_subcenter", "images")],
        *[(name, pa.float32()) for name in ("cosine", "score", "threshold")],
        *_TWO_IMAGES,
    ]
)

IDENTITIES = pa.schema(
    [
        *[(name, pa.string()) for name in ("source", "original_label", "identity")],
        *[(name, pa.int64()) for name in ("images", "N", "K", "C", *map(str, Action), "subcenter")],
    ]
)

REVIEW = pa.schema(
    [
        ("rank", pa.int64()),
        ("kind", pa.string()),
        *_TWO_IMAGES,
        ("confidence", pa.float32()),
        ("action", pa.string()),
        ("together", pa.bool_()),
        ("images", pa.int64()),
        ("gain", pa.float32()),
        *[(name, pa.int64()) for name in ("row", "other_row")],
    ]
)


def stamped(schema: pa.Schema) -> pa.Schema:
    return schema.with_metadata({**(schema.metadata or {}), VERSION_KEY.encode(): str(FORMAT_VERSION)})


def check_version(version: int | str | bytes | None, location: storage.Location) -> None:
    """Refuse what a later release wrote. A file with no stamp, such as one that a user edited, counts as current."""
    if version is not None and int(version) > FORMAT_VERSION:
        raise CurationError(
            f"{location} has format version {int(version)}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade curation."
        )


def write_table(location: storage.Location, table: pa.Table, **options: Any) -> None:
    write_pieces(location, [table], **options)


def write_pieces(
    location: storage.Location, pieces: Iterable[pa.Table], row_group_size: int | None = None, **options: Any
) -> None:
    """One file from one or more tables of the same columns, of which only one is held at a time."""
    with storage.atomic_write(location) as file, ExitStack() as stack:
        writer = None
        for piece in pieces:
            writer = writer or stack.enter_context(pq.ParquetWriter(file, stamped(piece.schema), **options))
            writer.write_table(piece, row_group_size)


@contextmanager
def _open(location: storage.Location) -> Iterator[pq.ParquetFile]:
    try:
        # Through a Python file, Arrow reads small row groups several times slower, and its threads can abort the exit.
        remote = "://" in str(location)
        with storage.open_read(location, read_ahead=False) if remote else pa.OSFile(str(location)) as file:
            parquet = pq.ParquetFile(file, pre_buffer=remote)
            check_version((parquet.schema_arrow.metadata or {}).get(VERSION_KEY.encode()), location)
            yield parquet
    except (OSError, pa.ArrowInvalid) as error:
        raise CurationError(f"Cannot read {location}: {error}") from error


def rows_in(location: storage.Location) -> int | None:
    """None for a file that is missing, empty or cut short."""
    try:
        with _open(location) as parquet:
            return parquet.metadata.num_rows
    except CurationError as error:
        if isinstance(error.__cause__, FileNotFoundError | pa.ArrowInvalid):
            return None
        raise


def column_names(location: storage.Location) -> list[str]:
    with _open(location) as parquet:
        return parquet.schema_arrow.names


def read_table(location: storage.Location, columns: list[str] | None = None) -> pa.Table:
    with _open(location) as parquet:
        if missing := [name for name in columns or [] if name not in parquet.schema_arrow.names]:
            raise CurationError(f"{location} has no column {', '.join(missing)}.")
        return parquet.read(columns)


def write_json(location: storage.Location, content: dict[str, Any]) -> None:
    text = json.dumps({**content, VERSION_KEY: FORMAT_VERSION}, indent=2, ensure_ascii=False, allow_nan=False)
    storage.write_text(location, text + "\n")


def read_json(location: storage.Location) -> dict[str, Any]:
    try:
        with storage.open_read(location) as file:
            content = json.load(file)
    except (OSError, ValueError) as error:
        raise CurationError(f"Cannot read {location}: {error}") from error
    check_version(content.pop(VERSION_KEY, None), location)
    return content
