"""Pair lists: LFW's `pairs.txt`, lines of `path path 0|1`, and lists that give each image of a pair a line."""

import math
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

from curation.data import hints
from curation.data.columns import Header
from curation.data.files import Source
from curation.data.joins import ANCHOR_ROWS
from curation.data.text_tables import Row, TextTable, read_table
from curation.errors import CurationError
from curation.evaluation.crops import IMAGE_SUFFIXES, Embed, embed_all, read_image, warn_unless_crop
from curation.evaluation.roc import Scores
from curation.evaluation.verification import score_pairs

FOLDS = 10
_FORMS = "`name i j`, `name i name j`, `path path 0|1`, or `path 0|1` for each image of a pair"
_OPPOSITE = r"(is[ _]?)?(diff(erent)?|not[ _]?same|impost[eo]r|mismatch)"
_VERDICTS = {"1": True, "true": True, "0": False, "false": False, "-1": False, "yes": True, "no": False}


@dataclass(frozen=True)
class Pair:
    images: tuple[str, str]  # relative to the image folder; LFW's have no suffix
    people: tuple[str, str] | None
    same: bool


def _whole(field: str) -> int | None:
    return int(match[1]) if (match := re.fullmatch(r"(\d{1,9})(\.0*)?", field)) else None


def _verdict(field: str) -> bool | None:
    return _VERDICTS.get(re.sub(r"[.,]0*(e[-+]?0+)?$", "", field.lower()))


def _is_path(field: str) -> bool:
    return Path(field).suffix[1:2].isalpha()


def _pair(fields: list[str]) -> Pair | None:
    paths = [field.replace("\\", "/") for field in fields if _is_path(field)]
    if len(fields) == 3 and len(paths) == 2:
        same = _verdict(next(field for field in fields if not _is_path(field)))
        return None if same is None else Pair((paths[0], paths[1]), None, same)
    if len(fields) == 3 and not _is_image(fields[0]):
        fields = [fields[0], fields[1], fields[0], fields[2]]
    if len(fields) == 4 and None not in (numbers := (_whole(fields[1]), _whole(fields[3]))):
        first, second = (f"{name}/{name}_{number:04d}" for name, number in zip(fields[::2], numbers, strict=True))
        return Pair((first, second), (fields[0], fields[2]), fields[0] == fields[2])
    return None


def _is_image(field: str) -> bool:
    return field.lower().endswith(IMAGE_SUFFIXES)


def _column_names(table: TextTable) -> Header:
    return Header(next((row.values for row in reversed(table.titles) if row.values), []))


def _pairs_of_lines(table: TextTable, rows: list[Row]) -> list[Pair]:
    """Two lines to a pair, each with an image and the verdict, which CALFW gives as the fold's number or 0.

    The verdict is the last number, unless column names say otherwise. A column `index` gives the lines' order.
    """
    header = _column_names(table)
    named, index = header.find("verdict"), header.find("index")
    halves = []
    for row in rows:
        fields = _fields(row.cells)
        by_name = dict(zip(header.names, row.values, strict=False))
        images, others = [f for f in fields if _is_image(f)], [f for f in fields if not _is_image(f)]
        mark = by_name.get(named, "") if named else "".join(others[-1:])
        same = True if _whole(mark) else _verdict(mark)
        place = _whole(by_name.get(index, "")) if index else row.line
        if len(images) != 1 or same is None or place is None:
            raise table.error(row.line, f"expected {_FORMS}, not {row.text[:100]!r}.")
        halves.append((place, row.line, images[0].replace("\\", "/"), same, mark))
    halves.sort()
    for first, second in zip_longest(halves[::2], halves[1::2]):
        if second is None or first[4] != second[4]:
            raise table.error(first[1], "its image has no partner with the same verdict on the next line.")
    return [Pair((one[2], other[2]), None, one[3]) for one, other in zip(halves[::2], halves[1::2], strict=True)]


def _fields(cells: list[str]) -> list[str]:
    return [field for cell in cells if (field := cell.strip())]


def _looks_like_a_pair(cells: list[str]) -> bool:
    """Whole or damaged: it names an image, or has a word and a number as small as an image's."""
    words = re.findall(r'[^\s,;|"]+', " ".join(cells))
    if any(map(_is_image, words)):
        return True
    numbers = [_whole(word) for word in words]
    return None in numbers and any(number is not None and number < 1000 for number in numbers) and len(words) <= 4


def read_pairs(path: Path) -> tuple[list[Pair], int]:
    """The pairs, and the number of folds. Titles and column names may stand above the first pair."""
    table = read_table(path, is_data=lambda cells: bool(_pair(_fields(cells))) or _looks_like_a_pair(cells))
    rows = list(table.rows())
    names = _column_names(table)
    for name in names.names:
        if re.fullmatch(_OPPOSITE, name.lower()):
            raise CurationError(f"{path} has the column {name}: give one in which 1 means the same person, as `same`.")
    if 2 * sum(sum(map(_is_image, _fields(row.cells))) == 1 for row in rows) > len(rows) > 1:
        return _pairs_of_lines(table, rows), FOLDS
    header: list[int] = []
    pairs: list[Pair] = []
    verdict = names.find("verdict")
    for row in chain(table.titles, rows):
        fields = _fields(row.cells)
        fields = fields[0].split() if len(fields) == 1 else fields
        if verdict and len(images := list(filter(_is_image, fields))) == 2:  # other columns are left out
            fields = [*images, dict(zip(names.names, row.values, strict=False)).get(verdict, "")]
        numbers = [whole for whole in map(_whole, fields) if whole is not None]
        if row.is_comment or not fields:
            continue
        if not pairs and len(numbers) == len(fields) <= 2:
            header = numbers
        elif pair := _pair(fields):
            pairs.append(pair)
        elif header or row.line > len(table.titles):
            raise table.error(row.line, f"expected {_FORMS}, not {row.text[:100]!r}.")
    if header and len(pairs) != 2 * math.prod(header):
        raise CurationError(f"{path} has {len(pairs)} pairs, but its header announces {2 * math.prod(header)}.")
    if not pairs:
        raise CurationError(f"{path} lists no pairs: each line must be {_FORMS}.")
    return pairs, header[0] if len(header) == 2 and header[0] > 1 else FOLDS


def _find(folder: Path, name: str) -> Path | None:
    suffixes = ("", *IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES))
    return next((path for suffix in suffixes if (path := folder / f"{name}{suffix}").is_file()), None)


def find_images(names: Iterable[str], path: Path, folder: Path) -> dict[str, Path]:
    """The file in `folder` for each distinct image name of the pair list at `path`."""
    found = {name: _find(folder, name) for name in dict.fromkeys(names)}
    if missing := [name for name, file in found.items() if file is None]:
        raise CurationError(
            f"{folder} lacks {len(missing)} of the {len(found)} images of {path}, such as {missing[0]}."
            + (folder_advice(missing, path) if len(missing) == len(found) else "")
        )
    return {name: file for name, file in found.items() if file}


def folder_advice(names: list[str], path: Path) -> str:
    found = hints.image_root(Source.of_file(str(path)), names[:ANCHOR_ROWS])
    return f" They seem to be at --images {shlex.quote(found)}" if found else ""


def evaluate(embed: Embed, path: Path, folder: Path) -> Scores:
    pairs, folds = read_pairs(path)
    names, first_use, rows = np.unique([pair.images for pair in pairs], return_index=True, return_inverse=True)
    files = list(find_images(names.tolist(), path, folder).values())
    warn_unless_crop(files[0])
    named = [pair.people for pair in pairs if pair.people]
    people = np.ravel(named)[first_use] if len(named) == len(pairs) else None
    same = np.array([pair.same for pair in pairs])
    return score_pairs(embed_all(embed, files, read_image), rows.reshape(-1, 2), same, people, folds)
