"""N x D embeddings, as an `.npy` array or as raw float32 values, with a list of N labels beside them."""

import posixpath
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, repeat
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from curation.data import listings
from curation.data.columns import Header
from curation.data.files import File, Source, suffix
from curation.data.records import EMBEDDINGS_PER_IMAGE, Origin, Part, Record, as_text, tables
from curation.data.settings import IngestSettings
from curation.errors import CurationError

LABEL_SUFFIXES = ("txt", "csv", "tsv", "lst", "npy", "meta")
RAW_SUFFIXES = ("bin", "f32")
RAW_DIMENSIONS = range(16, 8193)
RAW_SAMPLE_BYTES = 1 << 18
MAX_EXPONENT_SPREAD = 16  # of the middle 80% of raw values: 4 for normal ones, and 30 for float16 that is misread


class Matrix(NamedTuple):
    """How the values lie in the file."""

    rows: int
    dimension: int
    by_column: bool
    kind: np.dtype
    start: int


def _label_file(source: Source) -> Source:
    """Beside the array, or else in a `labels` folder beside its own."""
    name = source.members[0].rpartition(".")[0]
    stem = name.lower()
    for folder in (source.folder, posixpath.join(posixpath.dirname(source.folder), "labels")):
        place, others = replace(source, folder=folder), {}
        with suppress(FileNotFoundError, NotADirectoryError):
            others = {
                other: other.rpartition(".")[0].lower() for other in place.beside() if suffix(other) in LABEL_SUFFIXES
            }
        for stems in ([f"{stem}{joint}labels" for joint in "_.-"], [stem], ["labels", "label"]):
            found = [other for other in others if others[other] in stems and place.path(other) != str(source)]
            if len(found) > 1:
                raise CurationError(f"{source} has several label lists beside it: keep one of {', '.join(found)}.")
            if found:
                return place.only(found[0])
    raise CurationError(
        f"{source} needs a list of labels beside it, one for each row: {name}.txt, {name}.csv or labels.txt."
        + (" If the faces have no labels, set ingest.labels=none." if _is_npy(source) else "")
    )


def _is_npy(source: Source) -> bool:
    return suffix(source.members[0]) == "npy"


def _needs_labels(source: Source, settings: IngestSettings) -> bool:
    """Without labels a list still gives the keys, and nothing else tells how many rows raw values make."""
    if settings.labels != "none" or not _is_npy(source):
        return True
    with suppress(CurationError):
        return bool(_label_file(source))
    return False


def files(source: Source, settings: IngestSettings) -> list[File]:
    needed = [source, _label_file(source)] if _needs_labels(source, settings) else [source]
    return [file.file(file.members[0]) for file in needed]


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


def _matrix(source: Source, settings: IngestSettings) -> Matrix:
    if _is_npy(source):
        with source.open(source.members[0]) as file:
            found, by_column, kind = _header(source, file)
            if len(found) != 2 or not found[1] or kind.kind not in "fiu" or kind.itemsize > 8:
                raise CurationError(f"{source} must be N x D numbers, but is {kind} of shape {found}.")
            return Matrix(found[0], found[1], by_column, kind, file.tell())
    size, label_file = source.file(source.members[0]).size, _label_file(source)
    rows = sum(1 for _ in _labels(label_file, settings, None)[1])
    dimension, rest = divmod(size, 4 * max(rows, 1))
    if rest or dimension not in RAW_DIMENSIONS:
        raise CurationError(
            f"{source} has {size:,} bytes, which is not a row of float32 values for each of the {rows:,} labels of "
            f"{label_file}."
        )
    with source.open(source.members[0]) as file:
        sample = np.frombuffer(file.read(min(size, RAW_SAMPLE_BYTES)), "<f4")
    exponents = np.frexp(sample[np.isfinite(sample) & (sample != 0)])[1]
    if len(exponents) and np.ptp(np.percentile(exponents, [10, 90])) > MAX_EXPONENT_SPREAD:
        raise CurationError(
            f"{source} does not hold little-endian float32 features: read so, its values span many orders of "
            "magnitude. If they are float16 or float64, save them as .npy, which states its type."
        )
    return Matrix(rows, dimension, False, np.dtype("<f4"), 0)


def shape(source: Source, settings: IngestSettings) -> tuple[int, int]:
    return _matrix(source, settings)[:2]


def _labels(source: Source, settings: IngestSettings, count: int | None) -> tuple[Origin, Iterator[Record]]:
    whole = Origin(source.members[0], "It must name the person of each row, in the rows' order.")
    if _is_npy(source):
        with source.open(source.members[0]) as file:
            found, _, kind = _header(source, file)
            if kind.kind not in "fiuSU" or not kind.itemsize or found[1:] not in ((), (1,)):
                raise CurationError(f"{source} must be a row of labels, but is {kind} of shape {found}.")
            values = np.frombuffer(file.read(int(np.prod(found)) * kind.itemsize), kind).astype(kind.newbyteorder("="))
        return whole, ({"label": label} for label in as_text(pa.array(values)).to_pylist())
    table = listings.open_list(source, settings)
    listing = listings.layout(table, settings)
    if listing and (listing.label or settings.sets_labels):
        return listing.origin, listing.records()
    rows = list(replace(table, separator="", header=None, titles=()).all_rows())
    if rows and Header(rows[0].cells).find("label", settings.label_column):
        rows = rows[1:]
    elif settings.label_column:
        raise CurationError(f"{source} has no header with `{settings.label_column}`, which ingest.label_column names.")
    filled = [row for row in rows if row.values]
    if filled and any(all(mark in row.text for row in filled[:1000]) for mark in "\t,;"):
        raise CurationError(
            f"{source} has several columns: add a header that names one of them `label`, or set ingest.columns."
        )
    # Unless the count is right without them, an empty line is a row without a label.
    return whole, ({"label": row.cells[0].strip()} for row in (filled if count in (None, len(filled)) else rows))


def parts(source: Source, settings: IngestSettings) -> list[Part]:
    stamps, matrix = files(source, settings), _matrix(source, settings)
    records: Iterator[Record] = repeat({}, matrix.rows)
    origin = Origin("", "")
    if _needs_labels(source, settings):
        origin, records = _labels(_label_file(source), settings, matrix.rows)
    found, first = [], 0
    while batch := list(islice(records, settings.shard_rows * EMBEDDINGS_PER_IMAGE)):
        rows = next(tables(({"key": str(row), **record} for row, record in enumerate(batch, first)), len(batch)))
        found.append(Part((stamps, first), partial(_read, source, matrix, first, rows.drop_columns("image")), origin))
        first += len(batch)
    if first != matrix.rows:
        raise CurationError(f"{source} has {matrix.rows:,} rows, but {_label_file(source)} has {first:,} labels.")
    return found


def _read(source: Source, matrix: Matrix, first: int, rows: pa.Table) -> Iterator[pa.Table]:
    count, dimension, by_column, kind, origin = matrix
    with source.open(source.members[0]) as file:

        def values(start: int, length: int) -> np.ndarray:
            file.seek(origin + start * kind.itemsize)
            return np.frombuffer(file.read(length * kind.itemsize), kind).astype(kind.newbyteorder("="), copy=False)

        if by_column:
            flat = np.stack([values(column * count + first, len(rows)) for column in range(dimension)], axis=1).ravel()
        else:
            flat = values(first * dimension, len(rows) * dimension)
    table = rows.append_column("embedding", pa.FixedSizeListArray.from_arrays(pa.array(flat), dimension))
    yield table.replace_schema_metadata({"dimension": str(dimension)})
