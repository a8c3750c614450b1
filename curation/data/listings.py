"""Text files that list images or labels: CSV with a header, and the headerless lists of the face toolkits."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from curation.data import splits
from curation.data.alignment import misfit
from curation.data.columns import Geometry, Header
from curation.data.files import Source, suffix
from curation.data.images import SUFFIXES
from curation.data.records import PATH, Cause, Origin, Record, rejected
from curation.data.settings import IngestSettings
from curation.data.text_tables import Row, TextTable, read_table

BY_POINT = [f"{axis}{point}" for point in range(1, 6) for axis in "xy"]
BY_AXIS = [f"{axis}{point}" for axis in "xy" for point in range(1, 6)]
CORNERS = ["left", "top", "right", "bottom"]
ALIGNED = "aligned"  # InsightFace's first column: 1 marks a crop
MAX_MISFIT = 0.3  # of ten unnamed numbers that are taken as landmarks
FLOAT = re.compile(r"-?\d+([.,](?!\d{3}$)\d+|([.,]\d+)?[eE][-+]?\d+)")  # but not 1.000, which may be a thousand
NEEDS_QUOTES = re.compile(r"[][,{}#?]|: ")  # as an item of a YAML list
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Listing:
    """A table, and the roles of its columns."""

    table: TextTable
    names: Sequence[str]
    label: str | None
    path: str | None
    key: str | None
    geometry: Geometry
    extras: dict[str, str]
    is_toolkits: bool  # its columns were told by their places; there, 7.000000 is 7

    @property
    def origin(self) -> Origin:
        name = self.table.name.rpartition("/")[2]
        if self.is_toolkits and self.label:
            change = f"Name the columns in their order with ingest.columns; they were taken as {spelt(self.names)}."
            return Origin(f"column {self.names.index(self.label) + 1} of {name}", change)
        change = f"Set ingest.label_column to the column that names the person: {', '.join(filter(None, self.names))}."
        return Origin(f"the column `{self.label}` of {name}", change)

    def records(self) -> Iterator[Record]:
        """A record for each row, without the image."""
        return (self._record(row.values, row.line) for row in self.table.rows())

    def _path(self, row: dict[str, str]) -> str:
        return row.get(self.path or "", "").replace("\\", "/").removeprefix("./")

    @cached_property
    def _folders(self) -> splits.Folders:
        return splits.Folders(
            lambda: (self._path(dict(zip(self.names, row.values, strict=False))) for row in self.table.rows())
        )

    def _record(self, cells: list[str], line: int) -> Record:
        row = dict(zip(self.names, cells, strict=False))
        label = row.get(self.label, "") if self.label else ""
        if self.is_toolkits and FLOAT.fullmatch(label) and (number := float(label.replace(",", "."))).is_integer():
            label = f"{number:.0f}"
        record: Record = {"label": label}
        if self.path:
            record["key"] = record[PATH] = self._path(row)
        if self.key:
            record["key"] = row.get(self.key, "")
        if any("\n" in text for text in record.values()):
            raise self.table.error(line, "a path or label runs over several lines. Check its quotes.")
        if self.label and self.path and not label and not is_path(record[PATH]):  # such as a row of totals
            return record | rejected(Cause.METADATA)
        if len(cells) > len(self.names):
            detail = (
                f"line {line} has {len(cells)} columns, not {len(self.names)}; quote a value that holds the separator"
            )
            return {**record, "label": None, **rejected(Cause.DAMAGED_RECORD, detail)}
        if self.geometry and not (self.is_toolkits and row.get(ALIGNED) == "1"):
            record |= self.geometry.of(row)
        if self.path and (split := self._folders.split(record[PATH], label)):
            record[splits.COLUMN] = split
        return record | {new: row.get(name, "") for name, new in self.extras.items()}


def spelt(names: Sequence[str]) -> str:
    """As `--set` takes a list."""
    items = (json.dumps(name, ensure_ascii=False) if NEEDS_QUOTES.search(name) else name or "_" for name in names)
    return f"[{','.join(items)}]"


def is_path(cell: str) -> bool:
    return suffix(cell.strip()) in SUFFIXES


def has_path(cells: list[str]) -> bool:
    return any(map(is_path, cells))


def _is_data(cells: list[str]) -> bool:
    """It names an image, with its extension or else before a box's worth of numbers."""
    return has_path(cells) or (len(cells) > 4 and all(NUMBER.fullmatch(cell.strip()) for cell in cells[1:5]))


def open_list(source: Source, settings: IngestSettings) -> TextTable:
    def is_header(cells: list[str]) -> bool:
        if len(cells) < 2 or _is_data(cells):
            return False
        header = Header(cells)
        return bool(header.find("label", settings.label_column) or header.find("path") or header.geometry())

    def is_comment(cells: list[str]) -> bool:
        return cells[0].lstrip().startswith(("# ", "##")) and not has_path(cells) and not is_header(cells)

    opener = partial(source.open, source.members[0])
    return read_table(source, opener, is_data=_is_data, is_header=is_header, is_comment=is_comment)


def first_row(table: TextTable) -> list[str]:
    return next((row.values for row in table.rows()), [])


def layout(table: TextTable, settings: IngestSettings) -> Listing | None:
    """The roles of the columns: by `ingest.columns`, by the header, or by the look of the first row."""
    first = first_row(table)
    if settings.columns:
        if len(settings.columns) < len(first):
            raise table.error(len(table.titles) + 1, f"ingest.columns names only some of its {len(first)} columns.")
        return _named(table, ["" if name == "_" else name for name in settings.columns], first, settings)
    if table.separator == " " and not _is_data(first):  # names hold spaces
        return None
    if table.header:
        found = _named(table, table.header.values, first, settings)
        if found.label or found.geometry or table.separator != " ":  # a title has words that a header might have
            return found
    above = next((row for row in reversed(table.titles) if row.values), Row(0, [], ""))
    if table.separator not in " " and len(above.values) == len(first) > 1:  # a header of names that are not known
        return _named(table, above.values, first, settings)
    if settings.label_column or not (names := _guess_names(first)):
        return None
    return _named(table, names, first, settings, is_toolkits=True)


def _named(
    table: TextTable, names: list[str], first: list[str], settings: IngestSettings, is_toolkits: bool = False
) -> Listing:
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise table.error(table.header.line if table.header else 1, f"there are two columns named {repeated[0]}.")
    path, geometry = Header(names).find("path"), Header(names).geometry()
    if path is None and len(first) == len(names) + 1 and is_path(first[0]):  # a header may leave out the first name
        names = [path := "path", *names]
    if path is None:  # under a name that is not known, it still shows by its values
        path = next((name for name, value in zip(names, first, strict=False) if is_path(value)), None)
    if path is None and geometry and names[0] not in (*geometry.landmarks, *geometry.box):
        path = names[0]
    header = Header([name for name in names if name != path])
    label, key = header.find("label", settings.label_column), header.find("key")
    used = [label, key, *geometry.landmarks, *([ALIGNED, *geometry.box] if is_toolkits else [])]
    return Listing(table, names, label, path, key, geometry, header.extras(used), is_toolkits)


def _guess_names(cells: list[str]) -> list[str] | None:
    """Names for the columns of a list that has none. An empty name marks a column that is not read."""
    width, path = len(cells), next((column for column, cell in enumerate(cells) if is_path(cell)), None)
    if path is not None and width <= 2:
        return ["path" if column == path else "label" for column in range(width)]
    numbered = width > 2 and bool(NUMBER.fullmatch(cells[0]))
    if numbered and path == 1 and width in (3, 7, 17):  # InsightFace; CVLface's rows are the shortest of these
        return [ALIGNED, "path", "label", *CORNERS, *BY_AXIS]
    if numbered and path == width - 1 and all(map(NUMBER.fullmatch, cells[1:path])):  # im2rec
        return ["", "label", *(f"column_{column + 1}" for column in range(2, width - 1)), "path"]
    if not path and 11 <= width <= 12:  # the path, perhaps a label, landmarks; or those and then a score
        fits = [
            (_misfit(dict(zip(names, cells, strict=True))), names)
            for points in (BY_POINT, BY_AXIS)
            for names in (["path", *points], ["path", "label", *points], ["path", *points, ""])
            if len(names) == width
        ]
        return min(fits)[1] if min(fits)[0] < MAX_MISFIT else None
    return None


def _misfit(row: dict[str, str]) -> float:
    points = Geometry(BY_POINT).of(row)["landmarks"]
    return misfit(np.reshape(points, (5, 2))) if points and np.isfinite(points).all() else 1
