"""MXNet RecordIO: `train.rec`, with or without `train.idx`.

The writer splits a record wherever the magic number would fall on a 4-byte boundary, so each such number in a file
opens a piece. Any byte range can therefore be framed by itself, with arrays, and damage ends at the next record.
"""

import io
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from curation.data.alignment import CROP_SIZE
from curation.data.files import File, Source
from curation.data.images import decode, extension, is_turned
from curation.data.records import BATCH_BYTES, MAX_RECORD_BYTES, Cause, Origin, Part, as_text, reject, spans
from curation.data.settings import IngestSettings
from curation.errors import CurationError
from curation.progress import console

MAGIC = 0xCED7230A
MAGIC_BYTES = struct.pack("<I", MAGIC)
WHOLE, FIRST, MIDDLE, LAST = range(4)
LENGTH_BITS = 29
HEADER = struct.Struct("<IfQQ")  # flag, label, id, id2; `flag` more labels follow
EXACT_FLOATS = 1 << 24  # float32 holds every whole number up to here
SCAN_BYTES = 8 << 20
ORIGIN = Origin("each record's first label", "")


@dataclass(frozen=True)
class Frames:
    """The records that start in a range of the file."""

    data: np.ndarray
    offsets: np.ndarray  # in the file
    starts: np.ndarray  # of the payloads, in `data`
    ends: np.ndarray
    labels: np.ndarray
    ids: np.ndarray
    intact: np.ndarray
    is_metadata: np.ndarray  # the header record, and the key ranges of identities


def _read_range(file: BinaryIO, start: int, stop: int) -> np.ndarray:
    """The bytes from `start`, to well past the end of the last record that starts before `stop`."""
    beyond = 1 << 16
    while True:
        file.seek(start)
        data = np.empty(stop - start + beyond, np.uint8)
        size = file.readinto(data)  # type: ignore[attr-defined]
        after = data[stop - start :].view("<u4")
        opens = (after[:-1] == MAGIC) & (after[1:] >> LENGTH_BITS <= FIRST)
        if size < len(data) or opens.any() or beyond > MAX_RECORD_BYTES:
            return data[:size]
        beyond = min(beyond * 16, MAX_RECORD_BYTES + 64)


def frame(file: BinaryIO, start: int, stop: int) -> Frames:
    """`start` and `stop` are multiples of 4. Stray bytes after a record count as one that is not intact."""
    data = _read_range(file, start, stop)
    words = data[: len(data) // 4 * 4].view("<u4")
    if not len(words):
        words = np.zeros(1, "<u4")
    pieces = np.flatnonzero(words == MAGIC) * 4
    if start == 0 and words[0] != MAGIC:
        pieces = np.insert(pieces, 0, 0)
    word = words.take(pieces // 4 + 1, mode="clip").astype(np.int64)
    kinds, ends = word >> LENGTH_BITS, pieces + 8 + (word & ((1 << LENGTH_BITS) - 1))
    padded, following = (ends + 3) & ~3, np.append(pieces[1:], len(data) + 3)
    fits = (words[pieces // 4] == MAGIC) & (padded <= following) & (ends <= len(data))
    intact = fits & (kinds == WHOLE)
    opens = (kinds != MIDDLE) & (kinds != LAST)

    for first in np.flatnonzero(fits & (kinds == FIRST)).tolist():
        last = first
        while last + 1 < len(pieces) and padded[last] == following[last] and fits[last + 1] and not opens[last + 1]:
            last += 1
            if kinds[last] == LAST:  # the joined record is shorter than its pieces, and takes their place
                joined = MAGIC_BYTES.join(data[pieces[i] + 8 : ends[i]].tobytes() for i in range(first, last + 1))
                ends[first] = pieces[first] + 8 + len(joined)
                data[pieces[first] + 8 : ends[first]] = np.frombuffer(joined, np.uint8)
                intact[first], padded[first], following[first] = True, padded[last], following[last]
                break

    own = opens & (pieces < stop - start)
    lost = padded[own & intact & (padded < np.minimum(following, len(data)))]
    order = np.argsort(offsets := np.concatenate([pieces[own], lost]))
    offsets = offsets[order]
    ends = np.concatenate([ends[own], lost])[order]
    intact = np.concatenate([intact[own], np.zeros(len(lost), bool)])[order]

    header = words.take(offsets[:, None] // 4 + np.arange(2, 10), mode="clip")
    flags, floats = header[:, 0].astype(np.int64), header.view("<f4")
    starts = offsets + 8 + HEADER.size + 4 * flags
    intact &= starts <= ends
    labels = np.where(flags > 0, floats[:, 6], floats[:, 1])
    with np.errstate(invalid="ignore"):
        is_metadata = intact & (starts == ends) & (flags > 1) & (labels >= 1) & (floats[:, 7] >= labels)
    ids = header[:, 2].astype(np.int64) + (header[:, 3].astype(np.int64) << 32)
    starts, ends = (np.where(intact, edge, offsets) for edge in (starts, ends))
    return Frames(data, offsets + start, starts, ends, labels, ids, intact, is_metadata)


def files(source: Source, settings: IngestSettings) -> list[File]:
    [name] = source.members
    index = [other for other in source.beside() if other[:-3] == name[:-3] and other[-3:].lower() == "idx"]
    return [source.file(name), *map(source.file, index[:1])]


def parts(source: Source, settings: IngestSettings) -> Iterator[Part]:
    rec, *index = stamps = files(source, settings)
    keys, offsets = _read_index(source, index[0]) if index else _make_index(source, rec.size)
    order = np.argsort(offsets, kind="stable")
    keys, offsets = keys[order], offsets[order]
    step = min(rec.size // max(len(keys), 1) * settings.shard_rows, BATCH_BYTES) // 4 * 4 + 4
    starts = range(0, max(rec.size, 1), step)
    cuts = [0, *np.searchsorted(offsets, starts[1:]), len(keys)]  # wild offsets go to the first part or the last
    for start, low, high in zip(starts, cuts, cuts[1:], strict=False):
        stop = min(start + step, (rec.size + 3) & ~3)
        yield Part(
            (stamps, start), partial(_read, source, start, stop, rec.size, keys[low:high], offsets[low:high]), ORIGIN
        )


def _read_index(source: Source, index: File) -> tuple[np.ndarray, np.ndarray]:
    try:
        with source.open_arrow(index.name) as file:
            table = pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(column_names=["key", "offset"], use_threads=False),
                pyarrow.csv.ParseOptions(delimiter="\t"),
                pyarrow.csv.ConvertOptions(column_types={"key": pa.int64(), "offset": pa.float64()}, null_values=[]),
            )
    except pa.ArrowInvalid as error:
        raise CurationError(
            f"{source.path(index.name)} is not lines of key<TAB>offset ({error}). "
            "Move it away, and the records will be found without it."
        ) from error
    return table["key"].to_numpy(), np.nan_to_num(table["offset"].to_numpy(), nan=-1).clip(-1, 2**62).astype(np.int64)


def _make_index(source: Source, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Keys are the records' own ids, as an index would have them, or positions where the ids repeat."""
    found = [np.zeros((3, 0), np.int64)]
    with source.open(source.members[0]) as file:
        for start in range(0, size, SCAN_BYTES):
            frames = frame(file, start, min(start + SCAN_BYTES, (size + 3) & ~3))
            found.append(np.stack([frames.ids, frames.offsets, frames.intact]))
    ids, offsets, intact = np.concatenate(found, axis=1)
    ordered = np.sort(ids[intact > 0])
    keys = ids if (ordered[1:] > ordered[:-1]).all() else np.arange(len(ids))
    return keys[intact > 0], offsets[intact > 0]


def _read(
    source: Source, start: int, stop: int, size: int, keys: np.ndarray, offsets: np.ndarray
) -> Iterator[pa.Table]:
    with source.open(source.members[0]) as file:
        frames = frame(file, start, stop)
    count = len(frames.offsets)

    # The index entry of each record. Of several that point at it, the one that its own id names.
    at = np.searchsorted(frames.offsets, offsets)
    hits = np.flatnonzero(np.append(frames.offsets, -2)[at] == offsets)
    hits = hits[np.argsort(frames.ids[at[hits]] != keys[hits], kind="stable")]
    records, first = np.unique(at[hits], return_index=True)
    entry = np.full(count, -1)
    entry[records] = hits[first]
    listed = entry >= 0

    names = as_text(pa.array(np.append(keys, 0)[entry]))
    if not listed.all():
        own = np.where(frames.intact, frames.ids.astype(str), np.char.add("@", frames.offsets.astype(str)))
        names = pc.if_else(listed, names, pa.array(own))
    labelled = frames.intact & np.isfinite(frames.labels)
    if (large := frames.labels[labelled & ~frames.is_metadata] >= EXACT_FLOATS).any():
        console.print(f"{source.name}: {large.sum():,} labels are 2^24 or more, where RecordIO may have joined people.")
    labels = as_text(pa.array(np.where(labelled, frames.labels, 0).astype(np.float64) + 0, mask=~labelled))
    payloads = spans(frames.data, frames.starts, frames.ends).take(np.arange(count) * 2)
    table = pa.table({"key": names, "label": labels, "image": payloads})
    table = reject(table, frames.is_metadata, Cause.METADATA, "")
    table = reject(table, ~frames.intact, Cause.DAMAGED_RECORD, "the record is cut short, or its frame is damaged")
    yield reject(table, ~listed, Cause.UNINDEXED, "the .idx file does not list this record; without one, all are read")

    if (astray := ~np.isin(np.arange(len(keys)), entry)).any():
        nothing = {"label": pa.nulls(astray.sum(), pa.string()), "image": pa.nulls(astray.sum(), pa.binary())}
        table = pa.table({"key": as_text(pa.array(keys[astray])), **nothing})
        table = reject(
            table, offsets[astray] >= size, Cause.BAD_OFFSET, "the offset lies past the end of the .rec file"
        )
        yield reject(table, np.ones(len(table), bool), Cause.BAD_OFFSET, "no record of its own starts at the offset")


def encode(record: bytes) -> bytes:
    """A record as it lies in the file."""
    cuts = [-4]
    at = record.find(MAGIC_BYTES)
    while at >= 0:
        if at % 4 == 0:
            cuts.append(at)
        at = record.find(MAGIC_BYTES, at + 1)
    pieces = [record[low + 4 : high] for low, high in zip(cuts, [*cuts[1:], len(record)], strict=True)]
    kinds = [WHOLE] if len(pieces) == 1 else [FIRST, *[MIDDLE] * (len(pieces) - 2), LAST]
    framed = (
        MAGIC_BYTES + struct.pack("<I", k << LENGTH_BITS | len(p)) + p for k, p in zip(kinds, pieces, strict=True)
    )
    return b"".join(framed) + bytes(-len(record) % 4)


def _for_mxnet(image: bytes) -> bytes:
    """MXNet's decoder knows few formats and no EXIF rotation. Other images go as PNG, with the same pixels."""
    if extension(image) in ("jpg", "png", "bmp") and not is_turned(image):
        return image
    decode(image).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def write(folder: Path, labels: np.ndarray, images: Iterable[bytes]) -> pa.Array:
    """The layout of MS1M: key 0 is the header, keys from 1 are the images by label, and then each label's key range.

    The header cannot count past 2^24, so a larger set goes without it, with keys from 0.
    """
    sizes = np.bincount(labels)
    if len(sizes) > EXACT_FLOATS:
        raise CurationError(f"RecordIO cannot tell {len(sizes):,} labels apart: export to webdataset or parquet.")
    end = 1 + len(labels) + len(sizes)
    has_header = end <= EXACT_FLOATS
    keys = np.argsort(np.argsort(labels, kind="stable")) + has_header
    offsets = np.zeros(end if has_header else len(labels), np.int64)
    with (folder / "train.rec").open("wb") as file:

        def add(key: int, record: bytes) -> None:
            offsets[key] = file.tell()
            file.write(encode(record))

        for key, label, image in zip(keys, labels, images, strict=True):
            add(key, HEADER.pack(0, label, key, 0) + _for_mxnet(image))
        if has_header:
            bounds = np.cumsum([1, *sizes])
            add(0, HEADER.pack(2, 0, 0, 0) + struct.pack("<2f", bounds[-1], end))
            for label in range(len(sizes)):
                key = bounds[-1] + label
                add(key, HEADER.pack(2, 0, key, 0) + struct.pack("<2f", *bounds[label : label + 2]))
        else:
            console.print("Too many images for RecordIO's header record: train.rec has none, and its keys start at 0.")
    index = pa.table({"key": np.arange(len(offsets)), "offset": offsets})
    pyarrow.csv.write_csv(index, folder / "train.idx", pyarrow.csv.WriteOptions(include_header=False, delimiter="\t"))
    (folder / "property").write_text(f"{len(sizes)},{CROP_SIZE},{CROP_SIZE}")
    return as_text(pa.array(keys))
