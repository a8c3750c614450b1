"""Pair lists: LFW's `pairs.txt`, and lines of `path path 0|1`."""

import logging
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from curation.data.alignment import CROP_SIZE
from curation.data.text_tables import read_table
from curation.errors import CurationError
from curation.evaluation.crops import IMAGE_SUFFIXES, Embed, embed_all, read_image
from curation.evaluation.roc import Scores
from curation.evaluation.verification import score_pairs

FOLDS = 10
_FORMS = "`name i j`, `name i name j` or `path path 0|1`"
_VERDICTS = {"1": True, "true": True, "0": False, "false": False, "-1": False}


@dataclass(frozen=True)
class Pair:
    images: tuple[str, str]  # relative to the image folder; LFW's have no suffix
    people: tuple[str, str] | None
    same: bool


def _whole(field: str) -> int | None:
    return int(match[1]) if (match := re.fullmatch(r"(\d{1,9})(\.0*)?", field)) else None


def _pair(fields: list[str]) -> Pair | None:
    if len(fields) == 3 and _whole(fields[1]) is not None:
        fields = [fields[0], fields[1], fields[0], fields[2]]
    if len(fields) == 4 and None not in (numbers := (_whole(fields[1]), _whole(fields[3]))):
        first, second = (f"{name}/{name}_{number:04d}" for name, number in zip(fields[::2], numbers, strict=True))
        return Pair((first, second), (fields[0], fields[2]), fields[0] == fields[2])
    if len(fields) == 3 and fields[2].lower() in _VERDICTS and all(Path(name).suffix for name in fields[:2]):
        return Pair((fields[0].replace("\\", "/"), fields[1].replace("\\", "/")), None, _VERDICTS[fields[2].lower()])
    return None


def _fields(cells: list[str]) -> list[str]:
    return [field for cell in cells if (field := cell.strip())]


def _looks_like_a_pair(cells: list[str]) -> bool:
    """Whole or damaged: it names an image, or has a word and a number as small as an image's."""
    words = re.findall(r'[^\s,;|"]+', " ".join(cells))
    if any(word.lower().endswith(IMAGE_SUFFIXES) for word in words):
        return True
    numbers = [_whole(word) for word in words]
    return None in numbers and any(number is not None and number < 1000 for number in numbers) and len(words) <= 4


def read_pairs(path: Path) -> tuple[list[Pair], int]:
    """The pairs, and the number of folds. Titles and column names may stand above the first pair."""
    table = read_table(path, is_data=lambda cells: bool(_pair(_fields(cells))) or _looks_like_a_pair(cells))
    header: list[int] = []
    pairs: list[Pair] = []
    for row in chain(table.titles, table.rows()):
        fields = _fields(row.cells)
        fields = fields[0].split() if len(fields) == 1 else fields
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
        )
    return {name: file for name, file in found.items() if file}


def evaluate(embed: Embed, path: Path, folder: Path) -> Scores:
    pairs, folds = read_pairs(path)
    names, first_use, rows = np.unique([pair.images for pair in pairs], return_index=True, return_inverse=True)
    files = list(find_images(names.tolist(), path, folder).values())
    if (size := read_image(files[0]).size) != (CROP_SIZE, CROP_SIZE):
        logging.getLogger(__name__).warning(
            "%s is %d x %d. Images are resized, not aligned: faces that are not aligned score far lower.",
            files[0],
            *size,
        )
    named = [pair.people for pair in pairs if pair.people]
    people = np.ravel(named)[first_use] if len(named) == len(pairs) else None
    same = np.array([pair.same for pair in pairs])
    return score_pairs(embed_all(embed, files, read_image), rows.reshape(-1, 2), same, people, folds)
