"""What each stage's outputs were made from, kept inside those outputs so that DVC moves the two together."""

import functools
import json
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from curation import schema, storage
from curation.errors import CurationError

FILE, KEY = "made.json", "made"  # in an output that is a folder; in one that is a JSON file
_COMMENT = re.compile(rb"\n<!-- made (\{.*\}) -->\n\Z")  # at the end of a page
LARGE_BYTES = 1 << 20
LITTER = (".DS_Store", "._", "Thumbs.db")


@dataclass(frozen=True)
class Record:
    revisions: list[int]
    settings: dict[str, Any]  # by dotted name, without paths
    files: dict[str, str | None]  # for each path setting, the digest of what it names
    inputs: dict[str, str | None] = field(default_factory=dict)  # the digests of earlier outputs, by name
    outputs: dict[str, str | None] = field(default_factory=dict)  # and of the stage's others

    def has_origin_of(self, other: "Record") -> bool:
        return storage.digest(asdict(replace(self, outputs={}))) == storage.digest(asdict(replace(other, outputs={})))


def attach(output: Path, record: Record) -> None:
    """Put the record into a folder, a JSON file or a page."""
    if output.suffix == ".json":
        schema.write_json(output, schema.read_json(output) | {KEY: asdict(record)})
    elif output.suffix == ".html":
        with output.open("a") as page:
            page.write(f"\n<!-- made {json.dumps(asdict(record))} -->\n")
    else:
        schema.write_json(output / FILE, {KEY: asdict(record)})


def read(output: Path) -> Record | None:
    """None for an output that is missing, that carries none, or that release 0.1.0 wrote."""
    if not (file := output / FILE if output.is_dir() else output).is_file():
        return None
    if file.suffix == ".html":
        content = (comment := _COMMENT.search(file.read_bytes())) and json.loads(comment[1])
    else:
        content = schema.read_json(file).get(KEY) if file.suffix == ".json" else None
    try:
        return Record(**content) if content else None
    except TypeError as error:
        raise CurationError(f"Cannot read {file}: its `{KEY}` is damaged.") from error


def files_of(output: Path) -> list[Path]:
    """Without those that a file manager leaves."""
    return [
        file for file in (output, *sorted(output.rglob("*"))) if file.is_file() and not file.name.startswith(LITTER)
    ]


def file_digest(file: Path) -> str:
    status = file.stat()
    if status.st_size < LARGE_BYTES:
        return storage.content_digest(file)
    return _large_digest(file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(256)
def _large_digest(file: Path, *status: int) -> str:
    return storage.content_digest(file)


def digest(output: Path) -> str | None:
    """Of a file, or of a folder apart from its record."""
    if not output.is_dir():
        return file_digest(output) if output.exists() else None
    files = (file for file in files_of(output) if file != output / FILE)
    return storage.digest({file.relative_to(output).as_posix(): file_digest(file) for file in files})
