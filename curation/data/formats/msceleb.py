"""The raw TSV of MS-Celeb-1M: the identity first, the image last in base64, and no header."""

import binascii
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO

import pyarrow as pa

from curation.data.files import Source
from curation.data.records import MAX_RECORD_BYTES, Cause, Origin, Part, Record, member_files, rejected, tables
from curation.data.settings import IngestSettings
from curation.errors import CurationError

ORIGIN = Origin("the first column", "")

files = member_files


def matches(source: Source) -> bool:
    with source.open(source.members[0]) as file:
        return bool(re.search(rb"\t[A-Za-z0-9+/]{200}", file.read(1 << 16)))


def _lines(source: Source, file: BinaryIO) -> Iterator[bytes]:
    while line := file.readline(MAX_RECORD_BYTES + 1):
        if len(line) > MAX_RECORD_BYTES:
            raise CurationError(f"{source} has a line of more than {MAX_RECORD_BYTES:,} bytes, which is the limit.")
        if line := line.removeprefix(BOM_UTF8).rstrip(b"\r\n") if line.strip() else b"":
            yield line


def parts(source: Source, settings: IngestSettings) -> Iterator[Part]:
    stamp, rows = files(source, settings), settings.shard_rows
    with source.open(source.members[0]) as file:
        [(tabs, _)] = Counter(line.count(b"\t") for line in islice(_lines(source, file), 100)).most_common(1)
        file.seek(offset := 0)
        first = 0
        while count := sum(1 for _ in islice(_lines(source, file), rows)):
            yield Part((stamp, first), partial(_read, source, offset, first, count, tabs + 1), ORIGIN)
            offset, first = file.tell(), first + count


def _read(source: Source, offset: int, first: int, count: int, columns: int) -> Iterator[pa.Table]:
    with source.open(source.members[0]) as file:
        file.seek(offset)
        lines = enumerate(islice(_lines(source, file), count), first)
        yield from tables(({"key": str(row), **_record(line, columns)} for row, line in lines), count)


def _record(line: bytes, columns: int) -> Record:
    *fields, image = line.split(b"\t")
    if len(fields) + 1 != columns:  # two lines run together would give one's label to the other's image
        return rejected(Cause.DAMAGED_RECORD, f"{len(fields) + 1} columns, where the other lines have {columns}")
    label, *others = (field.decode(errors="backslashreplace") for field in fields)
    record: Record = {"label": label.strip(), **{f"column_{number}": text for number, text in enumerate(others, 2)}}
    try:
        return {**record, "image": binascii.a2b_base64(image.strip(), strict_mode=True)}
    except binascii.Error as error:
        return {**record, **rejected(Cause.DAMAGED_RECORD, f"bad base64: {error}")}
