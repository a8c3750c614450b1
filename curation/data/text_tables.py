"""The one reader of the text tables that users write: lists of images or labels, pairs, and overrides.

The caller says what a header and a row of data look like. Only what stands above both is a title.
"""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import BinaryIO, NamedTuple

from curation import storage
from curation.errors import CurationError

SEPARATORS = "\t,;| "  # in order of preference
HEAD_LINES = 1000  # in which the header or the first row of data must come
MAX_LINE_CHARACTERS = 1 << 17
QUOTED = re.compile(r' *"((?:[^"]|"")*+)(" *)?')  # the second group is absent while the quote is open

Test = Callable[[list[str]], bool]  # of a row's cells


class Row(NamedTuple):
    line: int  # where it starts, from 1
    cells: list[str]  # unquoted, and not stripped
    text: str  # as written, without the last line end
    is_comment: bool = False

    @property
    def values(self) -> list[str]:
        """The cells stripped, without the empty ones at the end."""
        values = [cell.strip() for cell in self.cells]
        while values and not values[-1]:
            values.pop()
        return values


def _never(cells: list[str]) -> bool:
    return False


def _starts_with_hash(cells: list[str]) -> bool:
    return cells[0].lstrip(' \t"').startswith("#")


@dataclass(frozen=True)
class TextTable:
    """A file whose layout has been found. Each pass over its rows reads it again, so none are held."""

    name: str
    open_file: Callable[[], BinaryIO]
    is_data: Test
    is_comment: Test
    separator: str = ""  # none, where there is one column
    header: Row | None = None
    titles: tuple[Row, ...] = ()  # the lines at the top that are neither header nor data; some may be blank

    def rows(self) -> Iterator[Row]:
        """The rows that are not titles, headers, comments or blank."""
        return (row for row in self.all_rows() if not row.is_comment and "".join(row.cells).strip())

    def all_rows(self) -> Iterator[Row]:
        """The rows that are not titles or headers."""
        names = self.header and self.header.values
        lines = islice(self.lines(), len(self.titles), None)
        for number, text in lines:
            row = self.line_as_row(number, text, self.separator)
            if '"' in text and not row.is_comment:
                row = self._quoted_row(number, text, lines)
            if not names or row.cells[0].strip() != names[0] or row.values != names:
                yield row

    def error(self, line: int, problem: str) -> CurationError:
        return CurationError(f"{self.name}, line {line}: {problem}")

    def lines(self) -> Iterator[tuple[int, str]]:
        try:
            with io.TextIOWrapper(self.open_file(), encoding="utf-8-sig") as file:
                for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS), ""), 1):
                    if "\0" in line:
                        raise CurationError(f"{self.name} holds NUL characters: save it as UTF-8 text.")
                    if len(line) == MAX_LINE_CHARACTERS:
                        raise self.error(number, f"it has over {MAX_LINE_CHARACTERS:,} characters.")
                    yield number, line.removesuffix("\n")
        except UnicodeDecodeError as error:
            raise CurationError(f"{self.name} is not UTF-8 text ({error.reason}): save it as UTF-8.") from error
        except OSError as error:
            raise CurationError(f"Cannot read {self.name}: {error}") from error

    def line_as_row(self, number: int, text: str, separator: str) -> Row:
        """One line by itself, to see what it looks like: quotes that do not pair are left out."""
        try:
            cells = _split(text, separator)
        except ValueError:
            cells = None
        cells = cells or _split(text.replace('"', ""), separator) or [""]
        return Row(number, cells, text, self.is_comment(cells))

    def _quoted_row(self, number: int, text: str, lines: Iterator[tuple[int, str]]) -> Row:
        """A quoted cell may run over several lines, unless one of them looks like a row of its own."""
        try:
            while (cells := _split(text, self.separator)) is None:
                if (following := next(lines, None)) is None or len(text) > MAX_LINE_CHARACTERS:
                    raise ValueError("a quote opens and is never closed")
                if self.is_data(self.line_as_row(*following, self.separator).cells):
                    raise ValueError(f"a quote opens and is not closed before the row on line {following[0]}")
                text += "\n" + following[1]
        except ValueError as error:
            raise self.error(number, f"{error}. Check its quotes.") from error
        return Row(number, cells, text)


def _split(text: str, separator: str) -> list[str] | None:
    """The cells, or None if the text ends inside a quote. Raises ValueError where a quote cannot be the closing one."""
    if '"' not in text:
        cells = text.split(separator or "\0")
        return (list(filter(None, cells)) or [""]) if separator == " " else cells
    separator = separator or "\0"
    cells, start = [], 0
    while start <= len(text):
        end = (text + separator).index(separator, start)
        cell = text[start:end]
        if quoted := QUOTED.match(text, start):
            if quoted[2] is None:
                return None
            after = quoted.start(2) + 1 if separator == " " else quoted.end()
            if text[after : after + 1] in ("", separator):
                cell, end = quoted[1].replace('""', '"'), after
            elif separator in quoted[1] or "\n" in quoted[1]:  # otherwise the quotes are text: "Al" Yankovic
                raise ValueError("a quote opens and is not closed at the end of a cell")
        if cell or quoted or separator != " ":
            cells.append(cell)
        start = end + 1
    return cells


def read_table(
    name: object,
    open_file: Callable[[], BinaryIO] | None = None,
    *,
    is_data: Test,
    is_header: Test = _never,
    is_comment: Test = _starts_with_hash,
    separators: str = SEPARATORS,
) -> TextTable:
    """Find the separator and the header of the UTF-8 file at `name`, or of the one that `open_file` opens.

    `is_data` should pass a damaged row too: that keeps it from being taken for a title, or for more of a quoted cell.
    The header may stand anywhere, as sorting moves it. A file with neither header nor data is one column of rows.
    """
    table = TextTable(str(name), open_file or partial(storage.open_read, str(name)), is_data, is_comment)
    head = list(islice(table.lines(), HEAD_LINES))
    headers: list[tuple[str, Row]] = []
    data: dict[str, Row] = {}  # the first row of data, under each separator that makes it one
    for line in head:
        readings = {mark: table.line_as_row(*line, mark) for mark in separators}
        readings = {mark: row for mark, row in readings.items() if not row.is_comment}
        if named := [(mark, row) for mark, row in readings.items() if is_header(row.cells)]:
            headers += named
        elif data := {mark: row for mark, row in readings.items() if is_data(row.cells)}:
            break

    def starting_at(row: Row, separator: str) -> TextTable:
        titles = tuple(table.line_as_row(*line, separator) for line in head[: row.line - 1])
        return replace(table, separator=separator, titles=titles)

    if not data:
        for mark, row in headers:
            below = [text for _, text in head[row.line :] if text.strip() and not text.startswith("#")]
            if not below or any(mark in text for text in below):
                return replace(starting_at(row, mark), header=row)
        return table
    splitting = [mark for mark, row in data.items() if len(row.cells) > 1]
    if fitting := [(mark, row) for mark, row in headers if mark in (splitting or data)]:
        nearest = max(fitting, key=lambda found: found[1].line)[1]  # a title may look like a header
        mark, row = next((mark, row) for mark, row in fitting if row.cells == nearest.cells)
        return replace(starting_at(row, mark), header=row)
    table = starting_at(next(iter(data.values())), next(iter(splitting), ""))
    if is_header is _never:
        return table
    return replace(table, header=next((row for row in table.rows() if is_header(row.cells)), None))
