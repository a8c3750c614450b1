"""Files on a local disk or at any fsspec URL, written whole or not at all."""

import errno
import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
from fsspec.implementations.local import LocalFileSystem

Location = str | Path


def resolve(location: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system and the path in it. A local name is taken literally, `::` and `*` included."""
    if "://" in str(location):
        return fsspec.url_to_fs(location)
    return LocalFileSystem(), str(Path(location).expanduser().absolute())


def exists(location: Location) -> bool:
    filesystem, path = resolve(location)
    return filesystem.exists(path)


def open_read(location: Location) -> BinaryIO:
    filesystem, path = resolve(location)
    return filesystem.open(path, "rb")


@contextmanager
def atomic_write(location: Location) -> Iterator[BinaryIO]:
    """A binary file that takes its name only once the block has ended without an error."""
    filesystem, path = resolve(location)
    folder, _, name = path.rpartition("/")
    partial = f"{folder}/.{name[:100]}.{uuid.uuid4().hex[:8]}.partial"
    filesystem.makedirs(folder or "/", exist_ok=True)
    try:
        with filesystem.open(partial, "wb") as file:
            yield file
        filesystem.mv(partial, path)
    except OSError as error:
        if error.errno == errno.ENOSPC:  # the system does not say which file
            error.filename = path
        raise
    finally:
        if filesystem.exists(partial):
            filesystem.rm_file(partial)


def copy(source: Location, target: Location) -> None:
    with open_read(source) as original, atomic_write(target) as duplicate:
        shutil.copyfileobj(original, duplicate)


def write_text(location: Location, text: str) -> None:
    with atomic_write(location) as file:
        file.write(text.encode())


def digest(*values: Any) -> str:
    """A short, stable name for JSON-like values: the key of whatever is computed from them."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:20]


def file_digest(location: Location) -> str:
    with open_read(location) as file:
        content = hashlib.sha256()
        while block := file.read(1 << 20):
            content.update(block)
        return content.hexdigest()[:20]
