"""Files on a local disk or at any fsspec URL, written whole or not at all."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import fsspec
from fsspec.implementations.local import LocalFileSystem

from curation.errors import CurationError

Location = str | Path


def resolve(location: Location) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system and the path in it, with `/` on any system. A local name is literal, `::` and `*` included."""
    if "://" in str(location):
        return fsspec.url_to_fs(location)
    return LocalFileSystem(), Path(location).expanduser().absolute().as_posix()


def exists(location: Location) -> bool:
    filesystem, path = resolve(location)
    return filesystem.exists(path)


def has_content(location: Location) -> bool:
    """A machine that loses power can leave an empty file under a finished one's name."""
    return exists(location) and size(location) > 0


def size(location: Location) -> int:
    filesystem, path = resolve(location)
    return filesystem.size(path)


def require_bucket(url: str) -> None:
    filesystem, path = resolve(url)
    if filesystem.async_impl and not filesystem.exists(bucket := path.partition("/")[0]):
        raise CurationError(f"{url}: there is no bucket {bucket} that you may use. Check its name, or create it first.")


def files_under(location: str) -> list[str]:
    filesystem, path = resolve(location)
    return [location + name.removeprefix(path) for name in filesystem.find(path)]


def remove(location: Location) -> None:
    filesystem, path = resolve(location)
    filesystem.rm_file(path)


def open_read(location: Location, *, read_ahead: bool = True) -> BinaryIO:
    """Without `read_ahead`, only the bytes that are asked for are fetched from a remote file."""
    filesystem, path = resolve(location)
    return filesystem.open(path, "rb", **({} if read_ahead else {"cache_type": "none"}))


@contextmanager
def atomic_write(location: Location) -> Iterator[BinaryIO]:
    """A binary file that takes its name only once the block has ended without an error."""
    filesystem, path = resolve(location)
    folder, _, name = path.rpartition("/")
    partial = f"{folder}/.{name[:100]}.{uuid.uuid4().hex[:8]}.partial"
    if not filesystem.async_impl:  # an object store has no folders, and would make a bucket
        filesystem.makedirs(folder or "/", exist_ok=True)
    try:
        with filesystem.open(partial, "wb") as file:
            yield file
        (os.replace if isinstance(filesystem, LocalFileSystem) else filesystem.mv)(partial, path)
    except OSError as error:
        if error.errno == errno.ENOSPC:  # the system does not say which file
            error.filename = path
        raise
    finally:
        if filesystem.exists(partial):
            filesystem.rm_file(partial)


def link(file: Location, location: Location) -> None:
    """A second name for a file that never changes, or a copy where there cannot be one."""
    if "://" not in f"{file} {location}":
        Path(location).parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):  # another disk, or a name that is taken
            return Path(location).hardlink_to(Path(file).resolve())
    with open_read(file) as original, atomic_write(location) as copy:
        shutil.copyfileobj(original, copy)


def rewrite(file: Path, content: bytes) -> None:
    """A user's own file, which keeps its mode, and stays where a symbolic link to it points."""
    file = file.resolve()
    with atomic_write(file) as new:
        if file.exists():
            shutil.copymode(file, new.name)
        new.write(content)


def write_text(location: Location, text: str) -> None:
    with atomic_write(location) as file:
        file.write(text.encode())


def digest(*values: Any) -> str:
    """A short, stable name for JSON-like values: the key of whatever is computed from them."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:20]


def file_digest(location: Location, method: Callable[[], Any] = hashlib.sha256) -> str:
    with open_read(location) as file:
        content = method()
        while block := file.read(1 << 20):
            content.update(block)
        return content.hexdigest()[:20]


def content_digest(location: Location) -> str:
    """Several times quicker than SHA-256, for digests that every reader checks."""
    import xxhash  # which a bare GPU machine lacks

    return file_digest(location, xxhash.xxh3_128)
