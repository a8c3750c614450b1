"""Parquet with images (bytes, or Hugging Face's struct of bytes and path) or with embeddings."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from curation import schema
from curation.data.columns import Header
from curation.data.files import Source
from curation.data.records import BATCH_BYTES, COLUMNS, EMBEDDINGS_PER_IMAGE, Part, as_text, member_files
from curation.data.settings import IngestSettings
from curation.errors import CurationError


@dataclass(frozen=True)
class Roles:
    kind: str  # "image" or "embedding"
    content: str
    label: str
    key: str | None  # a dotted path; without one, rows are numbered
    landmarks: list[str]
    extras: dict[str, str]
    class_names: list[str] | None
    dimension: int | None = None


files = member_files


def shape(source: Source, settings: IngestSettings) -> tuple[int, int | None]:
    """The number of rows, and the length of the embeddings if those are what is read."""
    rows, dimension = 0, None
    for name in source.members:
        with _open(member := source.only(name)) as parquet:
            rows += parquet.metadata.num_rows
            if dimension is None and (roles := _roles(member, parquet.schema_arrow, settings)).kind == "embedding":
                dimension = _dimension(parquet, roles.content)
    return rows, dimension


def parts(source: Source, settings: IngestSettings) -> Iterator[Part]:
    by_path = None
    first_row = 0
    for file in files(source, settings):
        member = source.only(file.name)
        with _open(member) as parquet:
            roles = _roles(member, parquet.schema_arrow, settings)
            if roles.kind == "embedding":
                roles = replace(roles, dimension=_dimension(parquet, roles.content))
            sizes = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
            if roles.key is None and (path := _path_column(parquet.schema_arrow, roles)):
                by_path = _is_unique(source, path) if by_path is None else by_path
                roles = replace(roles, key=path if by_path else None)
        rows = settings.shard_rows * (EMBEDDINGS_PER_IMAGE if roles.dimension is not None else 1)
        start = held = 0
        for group, size in enumerate(sizes):
            held += size
            if held >= rows or (held and group == len(sizes) - 1):
                groups = list(range(start, group + 1))
                yield Part((file, groups, first_row, roles), partial(_read, member, roles, groups, first_row, rows))
                start, held, first_row = group + 1, 0, first_row + held


@contextmanager
def _open(source: Source) -> Iterator[pq.ParquetFile]:
    try:
        with source.open_arrow(source.members[0]) as file:
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)  # never a whole row group in memory
    except (OSError, pa.ArrowException) as error:
        raise CurationError(f"Cannot read {source} as Parquet: {error}") from error


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return "bytes" in kind.names
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _holds_vectors(kind: pa.DataType) -> bool:
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))


def _roles(source: Source, columns: pa.Schema, settings: IngestSettings) -> Roles:
    metadata = columns.metadata or {}
    schema.check_version(metadata.get(schema.VERSION_KEY.encode()), str(source))
    header = Header(columns.names)
    has = f"Its columns are {', '.join(f'{field.name} ({field.type})' for field in columns)}."
    if len(set(columns.names)) < len(columns):
        raise CurationError(f"{source} has two columns of one name. {has}")
    image = Header([field.name for field in columns if _holds_images(field.type)]).find("image")
    embedding = Header([field.name for field in columns if _holds_vectors(field.type)]).find("embedding")
    kind, content = (
        ("image", image) if image and (settings.prefer == "images" or not embedding) else ("embedding", embedding)
    )
    if content is None:
        raise CurationError(
            f"{source} needs an `image` column of bytes or an `embedding` column of lists of numbers. {has}"
        )
    if (label := header.find("label", settings.label_column)) is None:
        wanted = settings.label_column or "label"
        raise CurationError(f"{source} has no `{wanted}` column: name one with ingest.label_column. {has}")
    key = header.find("key")
    points = header.find("landmarks")
    landmarks = [] if kind == "embedding" else [points] if points else header.landmarks()
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    names = features.get(label, {}).get("names") if pa.types.is_integer(columns.field(label).type) else None
    extras = header.extras([image, embedding, label, key, *landmarks])
    if kind == "embedding" and schema.VERSION_KEY.encode() in metadata:  # written by `embed` or `export`
        own = ["norm"] if "source_key" in columns.names else ["norm", "source"]
        extras |= {name: name for name in own if name in extras}
    return Roles(kind, content, label, key, landmarks, extras, names)


def _path_column(columns: pa.Schema, roles: Roles) -> str | None:
    if pa.types.is_struct(content := columns.field(roles.content).type) and "path" in content.names:
        return f"{roles.content}.path"
    return Header([field.name for field in columns if field.type in (pa.string(), pa.large_string())]).find("path")


def _is_unique(source: Source, column: str) -> bool:
    """Hugging Face keeps only the base name of an image, which often repeats from person to person."""
    chunks = []
    for member in source.members:
        with _open(source.only(member)) as parquet:
            if column not in (table := parquet.read([column]).flatten()).column_names:
                return False
            chunks += table[column].cast(pa.string()).chunks
    paths = pa.chunked_array(chunks, pa.string())
    return pc.count_distinct(paths).as_py() == len(paths)


def _dimension(parquet: pq.ParquetFile, column: str) -> int:
    """The commonest length among the first embeddings."""
    for batch in parquet.iter_batches(1024, columns=[column]):
        lengths = pc.list_value_length(batch[column])
        if len(lengths := lengths.filter(pc.greater(lengths, 0))):
            return pc.mode(lengths)[0]["mode"].as_py()
    return 0


def _read(source: Source, roles: Roles, groups: list[int], first_row: int, rows: int) -> Iterator[pa.Table]:
    with _open(source) as parquet:
        stored = [parquet.metadata.row_group(group) for group in groups]
        row_bytes = sum(group.total_byte_size for group in stored) / sum(group.num_rows for group in stored)
        for batch in parquet.iter_batches(
            max(1, min(rows, int(BATCH_BYTES / (row_bytes + 1)))), groups, use_threads=False
        ):
            yield _records(pa.Table.from_batches([batch]), roles, first_row)
            first_row += len(batch)


def _records(table: pa.Table, roles: Roles, first_row: int) -> pa.Table:
    keys = table.flatten()[roles.key] if roles.key else pa.array(np.arange(len(table)) + first_row)
    content = table[roles.content]
    if roles.kind == "image":
        content = (pc.struct_field(content, "bytes") if pa.types.is_struct(content.type) else content).cast(pa.binary())
    columns = {"key": as_text(keys), "label": _labels(table[roles.label], roles.class_names), roles.kind: content}
    if roles.landmarks:
        rows = zip(*(table[name].to_pylist() for name in roles.landmarks), strict=True)
        columns["landmarks"] = pa.array(map(_points, rows), COLUMNS["landmarks"])
    extras = {new: table[name] for name, new in roles.extras.items()}
    return pa.table(columns | extras, metadata={"dimension": str(roles.dimension)})


def _points(values: tuple) -> list[float] | None:
    """Ten numbers, however they were nested; an empty list where they are not numbers."""
    if all(value in (None, []) for value in values):
        return None
    try:
        return np.array(values, float).ravel().tolist()
    except (TypeError, ValueError):
        return []


def _labels(values: pa.ChunkedArray, class_names: list[str] | None) -> pa.ChunkedArray:
    if not class_names or len(set(class_names)) < len(class_names):
        return as_text(values)
    numbers = values.cast(pa.int64())
    known = pc.and_(pc.greater_equal(numbers, 0), pc.less(numbers, len(class_names)))
    return pc.take(pa.array(map(str, class_names), pa.string()), pc.if_else(known, numbers, None))


def write(path: Path, rows: pa.Table, contents: Iterable[pa.Table]) -> None:
    """`rows`, each with its image or embedding: `contents` holds those, in pieces."""

    def pieces() -> Iterator[pa.Table]:
        start = 0
        for content in filter(len, contents):
            table, start = rows.slice(start, len(content)), start + len(content)
            for name in content.column_names:
                table = table.append_column(name, content[name])
            yield table

    schema.write_pieces(path, pieces())
