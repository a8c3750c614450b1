"""Parquet with images (bytes, or Hugging Face's struct of bytes and path) or with embeddings."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from curation import schema
from curation.data.columns import Geometry, Header
from curation.data.files import Source
from curation.data.records import BATCH_BYTES, COLUMNS, EMBEDDINGS_PER_IMAGE, PATH, Origin, Part, as_text, member_files
from curation.data.settings import IngestSettings
from curation.errors import CurationError


@dataclass(frozen=True)
class Roles:
    kind: str  # "image" or "embedding"
    content: str
    label: str | None
    key: str | None  # a dotted path; without one, rows are numbered
    geometry: Geometry
    extras: dict[str, str]
    class_names: list[str] | None
    path: str | None  # dotted too
    image: str | None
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
            if roles.key is None and (path := roles.path):
                by_path = _is_unique(source, path) if by_path is None else by_path
                roles = replace(roles, key=path if by_path else None)
            change = (
                f"Set ingest.label_column to the column that names the person: {', '.join(parquet.schema_arrow.names)}."
            )
        origin = Origin(f"the column `{roles.label}`", change)
        rows = settings.shard_rows * (EMBEDDINGS_PER_IMAGE if roles.dimension is not None else 1)
        start = held = 0
        for group, size in enumerate(sizes):
            held += size
            if held >= rows or (held and group == len(sizes) - 1):
                groups = list(range(start, group + 1))
                read = partial(_read, member, roles, groups, first_row, rows)
                yield Part((file, groups, first_row, roles), read, origin, file.name)
                start, held, first_row = group + 1, 0, first_row + held


@contextmanager
def _open(source: Source) -> Iterator[pq.ParquetFile]:
    try:
        with source.open_arrow(source.members[0]) as file:
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)  # never a whole row group in memory
    except (OSError, pa.ArrowException) as error:
        raise CurationError(f"Cannot read {source} as Parquet: {error}") from error


def holds_faces(source: Source) -> bool:
    """False for a table that only describes images which are stored elsewhere."""
    with _open(source) as parquet:
        return any(_content_columns(parquet.schema_arrow))


def _content_columns(columns: pa.Schema) -> tuple[str | None, str | None]:
    image = Header([field.name for field in columns if _holds_images(field.type)]).find("image")
    return image, Header([field.name for field in columns if _holds_vectors(field.type)]).find("embedding")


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
    image, embedding = _content_columns(columns)
    kind, content = (
        ("image", image) if image and (settings.prefer == "images" or not embedding) else ("embedding", embedding)
    )
    if content is None:
        raise CurationError(
            f"{source} needs an `image` column of bytes or an `embedding` column of lists of numbers. {has}"
        )
    if (label := header.find("label", settings.label_column)) is None and not settings.sets_labels:
        wanted = settings.label_column or "label"
        raise CurationError(
            f"{source} has no `{wanted}` column: name one with ingest.label_column, "
            f"or if the faces have no labels, set ingest.labels=none. {has}"
        )
    key = header.find("key")
    geometry = Geometry() if kind == "embedding" else header.geometry()
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    names = features.get(label, {}).get("names") if label and pa.types.is_integer(columns.field(label).type) else None
    extras = header.extras([image, embedding, label, key, *geometry.landmarks])
    if schema.VERSION_KEY.encode() in metadata:  # an export's labels are numbers in every format
        names = None
    if kind == "embedding" and schema.VERSION_KEY.encode() in metadata:  # written by `embed` or `export`
        own = ["norm"] if "source_key" in columns.names else ["norm", "source"]
        extras |= {name: name for name in own if name in extras}
    return Roles(kind, content, label, key, geometry, extras, names, _path_column(columns, content), image)


def _path_column(columns: pa.Schema, content: str) -> str | None:
    if pa.types.is_struct(kind := columns.field(content).type) and "path" in kind.names:
        return f"{content}.path"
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
    labels = _labels(table[roles.label], roles.class_names) if roles.label else pa.nulls(len(table), pa.string())
    columns = {"key": as_text(keys), "label": labels, roles.kind: table[roles.content]}
    if roles.image:
        images = table[roles.image]
        columns["image"] = (pc.struct_field(images, "bytes") if pa.types.is_struct(images.type) else images).cast(
            pa.binary()
        )
    if roles.path and roles.path != roles.key:
        columns[PATH] = as_text(table.flatten()[roles.path])
    if roles.geometry:
        rows = table.select([*roles.geometry.landmarks, *roles.geometry.box]).to_pylist()
        places = list(map(roles.geometry.of, rows))
        columns |= {name: pa.array((place[name] for place in places), COLUMNS[name]) for name in roles.geometry.of({})}
    extras = {new: table[name] for name, new in roles.extras.items()}
    return pa.table(columns | extras, metadata={"dimension": str(roles.dimension)})


def _labels(values: pa.ChunkedArray, class_names: list[str] | None) -> pa.ChunkedArray:
    if not class_names or len(set(class_names)) < len(class_names):
        return as_text(values)
    numbers = values.cast(pa.int64())
    known = pc.and_(pc.greater_equal(numbers, 0), pc.less(numbers, len(class_names)))
    return pc.take(pa.array(map(str, class_names), pa.string()), pc.if_else(known, numbers, None))


def write(path: Path, rows: pa.Table, contents: Iterable[pa.Table], class_names: list[str]) -> None:
    """`rows`, each with its image or embedding: `contents` holds those, in pieces. The types are Hugging Face's."""
    features = {"label": {"_type": "ClassLabel", "names": class_names}}

    def pieces() -> Iterator[pa.Table]:
        start = 0
        for content in filter(len, contents):
            table, start = rows.slice(start, len(content)), start + len(content)
            for name in content.column_names:
                table = table.append_column(name, _as_image(content[name]) if name == "image" else content[name])
            yield table

    first = next(tables := pieces())
    image = {"image": {"_type": "Image"}} if "image" in first.column_names else {}
    metadata = {"huggingface": json.dumps({"info": {"features": features | image}})}
    # Images and embeddings hardly repeat or compress, and trying takes most of the time.
    names = rows.column_names
    options = {"use_dictionary": names, "write_statistics": names, "compression": dict.fromkeys(names, "snappy")}
    schema.write_pieces(path, chain([first.replace_schema_metadata(metadata)], tables), None, **options)


def _as_image(files: pa.ChunkedArray) -> pa.StructArray:
    content = files.combine_chunks()
    paths = pa.nulls(len(content), pa.string())
    return pa.StructArray.from_arrays([content, paths], ["bytes", "path"], mask=content.is_null())
