"""The overrides file as text: reading its lines, and adding to it."""

import csv
import difflib
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from curation import storage
from curation.cleaning.decide.verdicts import VERDICTS
from curation.data.text_tables import TextTable, read_table
from curation.errors import CurationError

COLUMNS = ("verdict", "a", "b", "source_a", "source_b")
HEADER = "verdict,a,b\n"
MAX_BYTES = 16 << 20


@dataclass(frozen=True)
class Line:
    number: int
    cells: dict[str, str]  # by column, with all of COLUMNS. A comment comes whole, as a verdict that starts with #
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
    """All but the header and empty rows."""
    table, lines = _table(Path(path).expanduser()), []
    header = list(map(_plain, table.header.cells)) if table.header else []
    if twice := [name for name in COLUMNS if header.count(name) > 1]:
        raise CurationError(f"{path} has two columns named {twice[0]}.")
    for row in (*table.titles, *table.all_rows()):
        blank, is_title = dict.fromkeys(COLUMNS, ""), row.line <= len(table.titles)
        if row.is_comment:
            lines.append(Line(row.line, blank | {"verdict": table.separator.join(row.values)}))
        elif len(row.values) > len(header) and not is_title:
            raise table.error(row.line, "it has more cells than the header.")
        elif row.values:
            lines.append(Line(row.line, blank | dict(zip(header, row.cells, strict=False)), is_title))
    return lines


def append(path: Path, rows: Sequence[dict[str, str]]) -> None:
    """Add the verdicts that the file lacks, in its own style, and change nothing else."""
    if not path.exists():
        path.touch()
    table, text = _table(path), path.read_bytes().decode()
    present = {
        (line.verdict, name, line.cells["source_a"].strip())
        for line in read_lines(path)
        for name in spellings(line.cells["a"])
    }
    rows = [row for row in rows if (row["verdict"], row["a"], row.get("source_a", "")) not in present]
    lines, end = io.StringIO(text, newline="").readlines(), "\r\n" if "\r\n" in text else "\n"
    if lines and lines[-1][-1] not in "\r\n":
        lines[-1] += end
    if not table.header:
        lines.append(HEADER.replace("\n", end))
    separator, at = (table.separator, table.header.line - 1) if table.header else (",", -1)
    header = list(map(_plain, table.header.cells if table.header else HEADER.split(",")))
    if more := [name for name in COLUMNS if name not in header and any(row.get(name) for row in rows)]:
        lines[at] = separator.join([lines[at].rstrip("\r\n"), *more]) + end
    writer = csv.writer(added := io.StringIO(), delimiter=separator, lineterminator=end)
    for row in rows:  # the apostrophe keeps a spreadsheet from taking a name for a formula
        writer.writerow(re.sub(r"^(?=[=+\-@\t\r])", "'", row.get(name, "")) for name in header + more)
    storage.rewrite(path, ("".join(lines) + added.getvalue()).encode())
