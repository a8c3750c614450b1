"""The overrides file: a CSV of verdicts, with its names resolved to images and labels."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import polars as pl

from curation import storage
from curation.cleaning.decide.verdicts import VERDICTS, Override
from curation.errors import CurationError

COLUMNS = ("verdict", "a", "b", "source_a", "source_b")
MAX_BYTES = 16 << 20
UNREAD = -1  # the number of an image that ingest rejected, or of a label that has no other


def read_overrides(path: str, images: pl.DataFrame, given: np.ndarray, rejects: pl.DataFrame) -> list[Override]:
    """`images` and `rejects` have `source`, `key` and `label`; `given` numbers the labels of `images`."""
    rows = [(line, row) for line, row in read_rows(path) if not row["verdict"].startswith("#")]
    wanted = [text for _, row in rows for side in "ab" for text in _spellings(row[side])]
    known: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for kind, numbers in (("key", np.arange(len(images))), ("label", given)):
        for table in (rejects.with_columns(number=UNREAD), images.with_columns(number=numbers)):
            named = table.filter(pl.col(kind).is_in(wanted)).select("source", kind, "number").unique()
            for source, name, number in named.iter_rows():
                known[kind, name][source] = number

    overrides = []
    for line, row in rows:
        verdict = "_".join(row["verdict"].lower().replace("-", " ").split())
        try:
            if verdict not in VERDICTS:
                raise ValueError(f"unknown verdict {row['verdict']!r}: use one of {', '.join(VERDICTS)}")
            if len(VERDICTS[verdict]) == 1 and row["b"].strip():
                raise ValueError(f"`{verdict}` takes one {VERDICTS[verdict][0]}, but column b has {row['b']!r}")
            sides = zip(VERDICTS[verdict], "ab", strict=False)
            subjects = [_resolve(known, kind, side, row) for kind, side in sides]
            if UNREAD in subjects and verdict not in ("drop", "remove"):
                raise ValueError(f"`{verdict}` names something that could not be read")
        except ValueError as error:
            raise CurationError(f"{path}, line {line}: {error}.") from error
        if UNREAD not in subjects:
            overrides.append(Override(verdict, subjects[0], (*subjects, -1)[1], path, line))
    return overrides


def _spellings(cell: str) -> tuple[str, ...]:
    """What a cell may mean, the literal text first. A leading apostrophe is how spreadsheets are told to keep text."""
    return cell, cell.strip(), cell.strip().removeprefix("'")


def _resolve(known: dict[tuple[str, str], dict[str, int]], kind: str, side: str, row: dict[str, str]) -> int:
    name, source = row[side], row[f"source_{side}"]
    places = next((known[kind, text] for text in _spellings(name) if (kind, text) in known), None)
    if not places:
        raise ValueError(f"there is no {kind} {name!r}" if name.strip() else f"column {side} needs a {kind}")
    for text in places if len(places) == 1 and not source.strip() else _spellings(source):
        if text in places:
            return places[text]
    raise ValueError(f"{kind} {name!r} is in {', '.join(sorted(places))}: source_{side} must name one of these")


def read_rows(path: str) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and the cells of each verdict. Empty rows, and titles above the header, are skipped.

    A comment comes whole, as a verdict that starts with #.
    """
    try:
        with storage.open_read(path) as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise CurationError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for overrides.")
        text = content.decode("utf-8-sig")
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
            headers = (["_".join(cell.lower().split()) for cell in cells] for cells in reader)
            if header := next((names for names in headers if {"verdict", "a"} <= set(names)), None):
                break
        else:
            if text.strip():
                raise CurationError(f"{path} needs the header verdict,a,b.")
            return
        for cells in reader:
            row = dict.fromkeys(COLUMNS, "")
            if cells and cells[0].lstrip().startswith("#"):
                yield reader.line_num, row | {"verdict": delimiter.join(cells).strip(delimiter + " ")}
            elif "".join(cells).strip():
                if "".join(cells[len(header) :]).strip():
                    raise CurationError(f"{path}, line {reader.line_num}: it has more cells than the header.")
                yield reader.line_num, row | dict(zip(header, cells, strict=False))
    except (OSError, UnicodeError, csv.Error) as error:
        raise CurationError(f"Cannot read {path} as a UTF-8 CSV file: {error}") from error
