"""Text files that list images or labels: CSV with a header, and the headerless lists of the face toolkits."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from curation.data.columns import Header
from curation.data.files import Source, suffix
from curation.data.images import SUFFIXES
from curation.data.records import Cause, Record, rejected
from curation.errors import CurationError

SEPARATORS = "\t,;| "
HEAD_LINES = 50  # in which the header or the first row must come
MAX_LINE_CHARACTERS = 1 << 17  # as much as the csv module takes in a field
INSIGHTFACE_LANDMARKS = (7, 12, 8, 13, 9, 14, 10, 15, 11, 16)  # its columns are x1 .. x5, then y1 .. y5
FLOAT = re.compile(r"-?\d+([.,](?!\d{3}$)\d+|([.,]\d+)?[eE][-+]?\d+)")  # but not 1.000, which may be a thousand
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Listing:
    """How a file is laid out. Columns are counted from 0."""

    separator: str
    skip: int  # lines before the first row
    width: int
    label: int
    path: int | None = None
    key: int | None = None
    box: tuple[int, ...] = ()
    landmarks: tuple[int, ...] = ()
    extras: dict[str, int] = field(default_factory=dict)
    header: tuple[str, ...] = ()
    style: str = ""  # a toolkit's list, where 7.000000 is 7; in "insightface", a first column of 1 marks a crop

    def records(self, source: Source) -> Iterator[Record]:
        """A record for each row, with `path` where the file has one, and without the image."""
        reader = _reader(islice(lines(source), self.skip, None), self.separator)
        try:
            for row in reader:
                cells = _cells(row)
                if cells and tuple(cells) != self.header and not _is_comment(cells):
                    yield self._record(source, cells, self.skip + reader.line_num)
        except csv.Error as error:
            raise CurationError(f"{source}, line {self.skip + reader.line_num}: {error}. Check its quotes.") from error

    def _record(self, source: Source, cells: list[str], line: int) -> Record:
        surplus = len(cells) > self.width
        cells += [""] * (self.width - len(cells))
        label = cells[self.label]
        if self.style and FLOAT.fullmatch(label) and (number := float(label.replace(",", "."))).is_integer():
            label = f"{number:.0f}"
        record: Record = {"label": label}
        if self.path is not None:
            record["key"] = record["path"] = cells[self.path].replace("\\", "/").removeprefix("./")
        if self.key is not None:
            record["key"] = cells[self.key]
        if any("\n" in text for text in record.values()):
            raise CurationError(f"{source}, line {line}: a path or label runs over several lines. Check its quotes.")
        if not label and "path" in record and not _is_path(record["path"]):  # such as a row of totals
            return record | rejected(Cause.METADATA)
        if surplus:
            detail = f"line {line} has {len(cells)} columns, not {self.width}; quote a value that holds the separator"
            return {**record, "label": None, **rejected(Cause.DAMAGED_RECORD, detail)}
        if self.style != "insightface" or cells[0] != "1":
            try:
                for name, columns in (("box", self.box), ("landmarks", self.landmarks)):
                    if any(cells[column] for column in columns):
                        record[name] = [float(cells[column].replace(",", ".")) for column in columns]
            except ValueError as error:
                record |= rejected(Cause.BAD_LANDMARKS, f"line {line}: {error}")
        return record | {name: cells[column] for name, column in self.extras.items()}


def lines(source: Source) -> Iterator[str]:
    with io.TextIOWrapper(source.open(source.members[0]), encoding="utf-8-sig") as file:
        try:
            while line := file.readline(MAX_LINE_CHARACTERS):
                if "\0" in line:
                    raise CurationError(f"{source} holds NUL characters: save it as UTF-8 text.")
                if len(line) == MAX_LINE_CHARACTERS:
                    raise CurationError(f"{source} has a line of over {MAX_LINE_CHARACTERS:,} characters.")
                yield line
        except UnicodeDecodeError as error:
            raise CurationError(f"{source} is not UTF-8 text ({error.reason}): save it as UTF-8.") from error


def _reader(text: Iterable[str], separator: str) -> Any:
    return csv.reader(text, delimiter=separator, skipinitialspace=True)


def _cells(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_path(cell: str) -> bool:
    return suffix(cell) in SUFFIXES


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(("# ", "##")) and not any(map(_is_path, cells))


def sniff(source: Source, label_column: str | None, *, needs_path: bool) -> Listing | None:
    """The layout that the first header or row has; whatever is above it is a title."""
    head = list(islice(lines(source), HEAD_LINES))
    for number, line in enumerate(head):
        for separator in SEPARATORS:
            if separator == " " and (not needs_path or "\t" in line):
                continue
            try:
                cells, *below = (_cells(row) for row in _reader([line.rstrip("\n"), *head[number + 1 :]], separator))
            except (csv.Error, ValueError):
                continue
            if not any(map(_is_path, cells)):
                found = _with_header(source, cells, below, separator, number, label_column, needs_path)
            else:
                above: list[str] = next(_reader(filter(str.strip, reversed(head[:number])), separator), [])
                if label_column or (separator != " " and len(_cells(above)) == len(cells) == 2):
                    continue  # under a header that names no label, the other column may be anything
                found = _without_header(cells, separator, number)
            if found:
                return found
        if any(map(_is_path, re.split(f'[{SEPARATORS}"\n]', line))) and not line.startswith("# "):
            break  # a row, which must not be passed over as a title
    return None


def _with_header(
    source: Source, cells: list[str], below: list[list[str]], separator: str, line: int, chosen: str | None, paths: bool
) -> Listing | None:
    header = Header(cells)
    path, key = header.find("path"), header.find("key")
    label = Header([cell for cell in cells if cell != path]).find("label", chosen)
    filled = [row for row in below if row]
    if label is None or len(cells) < 2 or (filled and all(len(row) < 2 for row in filled)):
        return None
    if separator == " " and not any(map(_is_path, filled[0] if filled else [])):
        return None
    if path is None:  # under a name that is not known, it still shows by its values
        path = next(
            (name for name, value in zip(cells, filled[0] if filled else [], strict=False) if _is_path(value)), None
        )
    if (paths and path is None) or path == label:
        return None
    if repeated := [cell for cell in cells if cell and cells.count(cell) > 1]:
        raise CurationError(f"{source}, line {line + 1}: there are two columns named {repeated[0]}.")
    landmarks = header.landmarks()
    return Listing(
        separator,
        line + 1,
        len(cells),
        cells.index(label),
        path=None if path is None else cells.index(path),
        key=None if key is None else cells.index(key),
        landmarks=tuple(map(cells.index, landmarks)),
        extras={new: cells.index(name) for name, new in header.extras([label, path, key, *landmarks]).items()},
        header=tuple(cells),
    )


def _without_header(cells: list[str], separator: str, line: int) -> Listing | None:
    width = len(cells)
    path = next(column for column, cell in enumerate(cells) if _is_path(cell))
    numbered = bool(NUMBER.fullmatch(cells[0]))
    if width == 2:
        return Listing(separator, line, 2, 1 - path, path)
    if numbered and path == 1 and width in (3, 7, 17):  # InsightFace; CVLface's rows are the shortest of these
        return Listing(separator, line, 17, 2, 1, None, (3, 4, 5, 6), INSIGHTFACE_LANDMARKS, style="insightface")
    if numbered and path == width - 1 and all(map(NUMBER.fullmatch, cells[1:path])):
        extras = {f"column_{column + 1}": column for column in range(2, path)}
        return Listing(separator, line, width, 1, path, extras=extras, style="im2rec")
    return None
