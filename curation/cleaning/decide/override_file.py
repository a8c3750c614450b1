"""The overrides file as text: reading its lines, and editing them."""

import csv
import difflib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from curation import storage
from curation.cleaning.decide.verdicts import VERDICTS
from curation.data.text_tables import Row, TextTable, read_table
from curation.errors import CurationError

COLUMNS = ("verdict", "a", "b", "source_a", "source_b")
HEADER = "verdict,a,b\n"
MAX_BYTES = 16 << 20


@dataclass(frozen=True)
class Line:
    number: int
    cells: dict[str, str]  # by column, with all of COLUMNS
    is_title: bool = False  # above the header and unlike a verdict; if it names something after all, it is an error

    @property
    def verdict(self) -> str:
        return _plain(self.cells["verdict"])

    @property
    def is_verdict(self) -> bool:
        return not self.is_title and not self.verdict.startswith("#")


def _plain(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").split())


def spellings(cell: str) -> tuple[str, ...]:
    """What a cell may mean, the literal text first. A leading apostrophe is how spreadsheets are told to keep text."""
    return cell, cell.removeprefix(" "), cell.strip(), cell.strip().removeprefix("'")


def _looks_like_a_verdict(cells: list[str]) -> bool:
    filled = [_plain(cell) for cell in cells if cell.strip()]
    return len(filled) > 1 and any(difflib.get_close_matches(cell, VERDICTS, 1, 0.8) for cell in filled)


def _table(path: Path) -> TextTable:
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise CurationError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for overrides.")
    table = read_table(
        path,
        is_data=_looks_like_a_verdict,
        is_header=lambda cells: {"verdict", "a"} <= set(map(_plain, cells)),
        separators=",;\t|",
    )
    if not table.header and any(table.rows()):
        raise CurationError(f"{path} needs the header {HEADER.strip()}.")
    return table


def read_lines(path: str | Path) -> list[Line]:
    """All but the header, comments and empty rows."""
    return Sheet(Path(path).expanduser()).lines()


@dataclass(frozen=True, eq=False)
class Entry:
    text: str  # as it stands in the file, with its line end
    line: Line | None = None  # as it was read; none for the header, a comment or an empty row


class Sheet:
    """The file, to be edited by whole entries. All else in it stays as it is, byte for byte."""

    def __init__(self, path: Path) -> None:
        self.path, table = path, _table(path)
        self.content = path.read_bytes()
        texts = io.StringIO(self.content.decode(), newline="").readlines()
        self.end = "\r\n" if b"\r\n" in self.content else "\n"
        self.separator = table.separator if table.header else ","
        self.columns = list(map(_plain, table.header.cells)) if table.header else []
        if twice := [name for name in COLUMNS if self.columns.count(name) > 1]:
            raise CurationError(f"{path} has two columns named {twice[0]}.")
        rows = {row.line: row for row in (*table.titles, *table.all_rows())}
        self.entries: list[Entry] = []
        self.header: Entry | None = None
        number = 1
        while number <= len(texts):
            span = 1 + rows[number].text.count("\n") if number in rows else 1
            line = self._line(table, rows[number]) if number in rows else None
            self.entries.append(entry := Entry("".join(texts[number - 1 : number - 1 + span]), line))
            self.header = entry if table.header and table.header.line == number else self.header
            number += span

    def _line(self, table: TextTable, row: Row) -> Line | None:
        blank, is_title = dict.fromkeys(COLUMNS, ""), row.line <= len(table.titles)
        cells = dict(zip(self.columns, row.cells, strict=False))
        if row.is_comment and _plain(cells.get("verdict", "")) in VERDICTS:
            raise table.error(row.line, "it starts with #, yet holds a verdict: take out the # or the line.")
        if row.is_comment or not row.values:
            return None
        if is_title and len(row.values) == 1 and _plain((words := row.values[0].partition(" "))[0]) in VERDICTS:
            cells = {"verdict": words[0], "a": words[2]}
        if len(row.values) > len(self.columns) and not is_title:
            raise table.error(row.line, "it has more cells than the header.")
        return Line(row.line, blank | cells, is_title)

    def numbered(self) -> Iterator[tuple[Entry, Line]]:
        """With the line numbers that they have now."""
        number = 1
        for entry in self.entries:
            if entry.line:
                yield entry, replace(entry.line, number=number)
            number += max(1, entry.text.count("\n"))

    def lines(self) -> list[Line]:
        return [line for _, line in self.numbered()]

    def add(self, cells: dict[str, str]) -> Entry:
        """A verdict at the end, in the file's own style. The header gains any column that it needs."""
        needed = [*COLUMNS[:3]] * (not self.columns) + [name for name in COLUMNS if cells.get(name)]
        if more := [name for name in dict.fromkeys(needed) if name not in self.columns]:
            start = [self.header.text.rstrip("\r\n")] if self.header else []
            header = Entry(self.separator.join([*start, *more]) + self.end)
            self.entries = [header if entry is self.header else entry for entry in self.entries]
            self.entries += [] if self.header else [header]
            self.header, self.columns = header, self.columns + more
        # The apostrophe keeps a spreadsheet from taking a name for a formula, and us from taking it for a comment.
        texts = {name: re.sub(r"^(?=[=+\-@#\t\r])", "'", cells.get(name, "")) for name in self.columns}
        writer = csv.writer(text := io.StringIO(), delimiter=self.separator, lineterminator=self.end)
        writer.writerow(texts[name] for name in self.columns)
        self.entries.append(entry := Entry(text.getvalue(), Line(0, dict.fromkeys(COLUMNS, "") | texts)))
        return entry

    def save(self) -> None:
        texts = (entry.text + self.end * (entry.text[-1] not in "\r\n\ufeff") for entry in self.entries)
        if len(content := "".join(texts).encode()) > MAX_BYTES:
            raise CurationError(f"{self.path} would be larger than {MAX_BYTES >> 20} MiB, the limit for overrides.")
        storage.rewrite(self.path, content)
        self.content = content
