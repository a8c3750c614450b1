"""An N x D `.npy` array of embeddings, with a list of N labels beside it."""

import tokenize
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from curation.data import listings
from curation.data.columns import Header
from curation.data.files import File, Source, suffix
from curation.data.records import EMBEDDINGS_PER_IMAGE, Part, Record, as_text, tables
from curation.data.settings import IngestSettings
from curation.errors import CurationError

LABEL_SUFFIXES = ("txt", "csv", "tsv", "lst", "npy")


def _label_file(source: Source) -> Source:
    stem = source.members[0][:-4].lower()
    others = [name for name in source.beside() if name != source.members[0] and suffix(name) in LABEL_SUFFIXES]
    for stems in ([f"{stem}{joint}labels" for joint in "_.-"], [stem], ["labels", "label"]):
        found = [name for name in others if name[:-4].lower() in stems]
        if len(found) > 1:
            raise CurationError(f"{source} has several label lists beside it: keep one of {', '.join(found)}.")
        if found:
            return source.only(found[0])
    name = source.members[0][:-4]
    raise CurationError(
        f"{source} needs a list of labels beside it, one for each row: {name}.txt, {name}.csv or labels.txt."
    )


def files(source: Source, settings: IngestSettings) -> list[File]:
    return [source.file(source.members[0]), source.file(_label_file(source).members[0])]


def _header(source: Source, file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the array is in Fortran order, and the type. Leaves the file at the first value."""
    try:
        major, _ = np.lib.format.read_magic(file)
        read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, by_column, kind = read(file)
    except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise CurationError(f"Cannot read {source} as a NumPy array: {error}") from error
    if kind.hasobject:
        raise CurationError(f"{source} holds Python objects, which are not loaded: save it with a number or text type.")
    if (
        min(shape, default=0) < 0
        or file.tell() + np.prod(shape, dtype=float) * kind.itemsize > source.file(source.members[0]).size
    ):
        raise CurationError(f"{source} is cut short: it should hold an array of shape {shape}.")
    return shape, by_column, kind


def shape(source: Source, settings: IngestSettings) -> tuple[int, int]:
    with source.open(source.members[0]) as file:
        found, _, kind = _header(source, file)
    if len(found) != 2 or not found[1] or kind.kind not in "fiu" or kind.itemsize > 8:
        raise CurationError(f"{source} must be N x D numbers, but is {kind} of shape {found}.")
    return found[0], found[1]


def _label_records(source: Source, settings: IngestSettings, count: int) -> Iterator[Record]:
    if suffix(source.members[0]) == "npy":
        with source.open(source.members[0]) as file:
            found, _, kind = _header(source, file)
            if kind.kind not in "fiuSU" or not kind.itemsize or found[1:] not in ((), (1,)):
                raise CurationError(f"{source} must be a row of labels, but is {kind} of shape {found}.")
            values = np.frombuffer(file.read(int(np.prod(found)) * kind.itemsize), kind).astype(kind.newbyteorder("="))
        yield from ({"label": label} for label in as_text(pa.array(values)).to_pylist())
        return
    table = listings.open_list(source, settings.label_column)
    if listing := listings.layout(table, settings.label_column, needs_path=False):
        yield from listing.records()
        return
    rows = list(replace(table, separator="", header=None, titles=()).all_rows())
    if rows and Header(rows[0].cells).find("label", settings.label_column):
        rows = rows[1:]
    filled = [row for row in rows if row.values]
    if filled and any(all(mark in row.text for row in filled[:1000]) for mark in "\t,;"):
        raise CurationError(f"{source} has several columns: add a header that names one of them `label`.")
    # Unless the count is right without them, an empty line is a row without a label.
    yield from ({"label": row.cells[0].strip()} for row in (filled if len(filled) == count else rows))


def parts(source: Source, settings: IngestSettings) -> list[Part]:
    stamps, label_file = files(source, settings), _label_file(source)
    count, _ = shape(source, settings)
    records = _label_records(label_file, settings, count)
    found, first = [], 0
    while batch := list(islice(records, settings.shard_rows * EMBEDDINGS_PER_IMAGE)):
        rows = next(tables(({"key": str(row), **record} for row, record in enumerate(batch, first)), len(batch)))
        rows = rows.select([name for name in rows.column_names if name not in ("image", "path")])
        found.append(Part((stamps, first), partial(_read, source, first, rows)))
        first += len(batch)
    if first != count:
        raise CurationError(f"{source} has {count:,} rows, but {label_file} has {first:,} labels.")
    return found


def _read(source: Source, first: int, rows: pa.Table) -> Iterator[pa.Table]:
    with source.open(source.members[0]) as file:
        (count, dimension), by_column, kind = _header(source, file)
        origin = file.tell()

        def values(start: int, length: int) -> np.ndarray:
            file.seek(origin + start * kind.itemsize)
            return np.frombuffer(file.read(length * kind.itemsize), kind).astype(kind.newbyteorder("="), copy=False)

        if by_column:
            flat = np.stack([values(column * count + first, len(rows)) for column in range(dimension)], axis=1).ravel()
        else:
            flat = values(first * dimension, len(rows) * dimension)
    table = rows.append_column("embedding", pa.FixedSizeListArray.from_arrays(pa.array(flat), dimension))
    yield table.replace_schema_metadata({"dimension": str(dimension)})
