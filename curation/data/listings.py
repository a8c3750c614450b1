"""Text files that list images or labels: CSV with a header, and the headerless lists of the face toolkits."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from curation.data.columns import Header
from curation.data.files import Source, suffix
from curation.data.images import SUFFIXES
from curation.data.records import Cause, Record, rejected
from curation.data.text_tables import Row, TextTable, read_table

INSIGHTFACE_LANDMARKS = (7, 12, 8, 13, 9, 14, 10, 15, 11, 16)  # its columns are x1 .. x5, then y1 .. y5
FLOAT = re.compile(r"-?\d+([.,](?!\d{3}$)\d+|([.,]\d+)?[eE][-+]?\d+)")  # but not 1.000, which may be a thousand
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Listing:
    """How a file is laid out. Columns are counted from 0."""

    table: TextTable
    width: int
    label: int
    path: int | None = None
    key: int | None = None
    box: tuple[int, ...] = ()
    landmarks: tuple[int, ...] = ()
    extras: dict[str, int] = field(default_factory=dict)
    style: str = ""  # a toolkit's list, where 7.000000 is 7; in "insightface", a first column of 1 marks a crop

    def records(self) -> Iterator[Record]:
        """A record for each row, with `path` where the file has one, and without the image."""
        return (self._record(row.values, row.line) for row in self.table.rows())

    def _record(self, cells: list[str], line: int) -> Record:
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
            raise self.table.error(line, "a path or label runs over several lines. Check its quotes.")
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


def _is_path(cell: str) -> bool:
    return suffix(cell.strip()) in SUFFIXES


def _has_path(cells: list[str]) -> bool:
    return any(map(_is_path, cells))


def open_list(source: Source, label_column: str | None) -> TextTable:
    def is_header(cells: list[str]) -> bool:
        return len(cells) > 1 and not _has_path(cells) and Header(cells).find("label", label_column) is not None

    def is_comment(cells: list[str]) -> bool:
        return cells[0].lstrip().startswith(("# ", "##")) and not _has_path(cells) and not is_header(cells)

    opener = partial(source.open, source.members[0])
    return read_table(source, opener, is_data=_has_path, is_header=is_header, is_comment=is_comment)


def layout(table: TextTable, label_column: str | None, *, needs_path: bool) -> Listing | None:
    first = next((row.values for row in table.rows()), [])
    if table.separator == " " and not _has_path(first):  # names hold spaces
        return None
    if table.header and (found := _with_header(table, table.header, first, label_column, needs_path)):
        return found
    above = table.header or next((row for row in reversed(table.titles) if row.values), None)
    if label_column or (above and table.separator != " " and len(above.values) == len(first) == 2):
        return None  # under a header that names no label, the other column may be anything
    return _without_header(table, first) if _has_path(first) else None


def _with_header(table: TextTable, row: Row, first: list[str], chosen: str | None, paths: bool) -> Listing | None:
    header = Header(cells := row.values)
    path, key = header.find("path"), header.find("key")
    label = Header([cell for cell in cells if cell != path]).find("label", chosen)
    if path is None:  # under a name that is not known, it still shows by its values
        path = next((name for name, value in zip(cells, first, strict=False) if _is_path(value)), None)
    if label is None or (paths and path is None) or path == label:
        return None
    if repeated := [cell for cell in cells if cell and cells.count(cell) > 1]:
        raise table.error(row.line, f"there are two columns named {repeated[0]}.")
    landmarks = header.landmarks()
    return Listing(
        table,
        len(cells),
        cells.index(label),
        path=None if path is None else cells.index(path),
        key=None if key is None else cells.index(key),
        landmarks=tuple(map(cells.index, landmarks)),
        extras={new: cells.index(name) for name, new in header.extras([label, path, key, *landmarks]).items()},
    )


def _without_header(table: TextTable, cells: list[str]) -> Listing | None:
    width = len(cells)
    path = next(column for column, cell in enumerate(cells) if _is_path(cell))
    numbered = bool(NUMBER.fullmatch(cells[0]))
    if width == 2:
        return Listing(table, 2, 1 - path, path)
    if numbered and path == 1 and width in (3, 7, 17):  # InsightFace; CVLface's rows are the shortest of these
        return Listing(table, 17, 2, 1, None, (3, 4, 5, 6), INSIGHTFACE_LANDMARKS, style="insightface")
    if numbered and path == width - 1 and all(map(NUMBER.fullmatch, cells[1:path])):
        extras = {f"column_{column + 1}": column for column in range(2, path)}
        return Listing(table, width, 1, path, extras=extras, style="im2rec")
    return None
