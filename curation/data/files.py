"""A source's files, on a local disk or at an fsspec URL."""

import os
import posixpath
import stat
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from curation import storage

SYSTEM_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found", "Thumbs.db"}
RUN_ENTRIES = {"curation.json", "ingest"}  # a folder with both is the output of a run


class File(NamedTuple):
    name: str  # relative to the source's folder
    size: int  # -1 if it is missing, or no regular file
    stamp: str  # changes with the content


@dataclass(frozen=True)
class Source:
    name: str
    filesystem: AbstractFileSystem
    folder: str
    members: tuple[str, ...] = ()  # the files in `folder` that hold the records; none for identity folders
    excluded: frozenset[str] = frozenset()  # real paths of folders that are not data
    subfolders: tuple[str, ...] = ()  # the only ones that belong to it, where splits were given one by one
    split: str | None = None  # of the whole source

    @classmethod
    def of_file(cls, location: str) -> "Source":
        filesystem, path = storage.resolve(location)
        return cls(posixpath.basename(path), filesystem, posixpath.dirname(path), (posixpath.basename(path),))

    @classmethod
    def of_folder(cls, location: str) -> "Source":
        filesystem, path = storage.resolve(location)
        return cls(posixpath.basename(path), filesystem, path)

    def __str__(self) -> str:
        return self.path(self.members[0]) if len(self.members) == 1 else self.folder

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    def path(self, name: str) -> str:
        return posixpath.join(self.folder, name)

    def only(self, member: str) -> "Source":
        return replace(self, members=(member,))

    def open(self, name: str) -> BinaryIO:
        if self.is_local:
            return open(self.path(name), "rb")  # noqa: PTH123 (pathlib and fsspec cost more than a small file's read)
        return self.filesystem.open(self.path(name), "rb")

    def open_arrow(self, name: str) -> BinaryIO:
        """For Arrow's readers, whose threads can abort the exit of a process while they hold a Python file."""
        return pa.OSFile(os.fsencode(self.path(name))) if self.is_local else self.open(name)

    def file(self, name: str) -> File:
        try:
            if not self.is_local:
                return _remote_file(name, self.filesystem.info(self.path(name)))
            status = os.stat(self.path(name))  # noqa: PTH116
        except (OSError, ValueError):
            return File(name, -1, "")
        size = status.st_size if stat.S_ISREG(status.st_mode) else -1
        return File(name, size, f"{status.st_mtime_ns} {status.st_ctime_ns}")

    def beside(self) -> list[str]:
        """The names in the source's folder itself."""
        names = (posixpath.basename(path.rstrip("/")) for path in self.filesystem.ls(self.folder, detail=False))
        return sorted(name for name in names if not is_hidden(name))

    def walk(self) -> Iterator[File]:
        """The files at every depth, in a fixed order. Links are followed; hidden folders are not entered."""
        for prefix in [f"{name}/" for name in self.subfolders] or [""]:
            yield from self._walk(prefix, self.excluded) if self.is_local else self._walk_remote(prefix)

    def _walk_remote(self, prefix: str) -> Iterator[File]:
        for path, info in sorted(self.filesystem.find(self.path(prefix).rstrip("/"), detail=True).items()):
            name = posixpath.relpath(path, self.folder)
            if not is_hidden(posixpath.dirname(name)) and not any(path.startswith(f"{x}/") for x in self.excluded):
                yield _remote_file(name, info)

    def _walk(self, prefix: str, closed: frozenset[str]) -> Iterator[File]:
        real = os.path.realpath(self.path(prefix))
        if real in closed:  # excluded, or a link back to a folder above
            return
        with os.scandir(real) as entries:
            is_folder = {
                entry.name: Path(entry).is_dir() if entry.is_symlink() else entry.is_dir() for entry in entries
            }
        if prefix and is_folder.keys() >= RUN_ENTRIES:
            return
        for name in sorted(is_folder):
            if not is_folder[name]:
                yield self.file(prefix + name)
            elif not is_hidden(name):
                yield from self._walk(f"{prefix}{name}/", closed | {real})


def _remote_file(name: str, info: dict) -> File:
    marks = [info.get(field) for field in ("ETag", "etag", "generation", "LastModified", "mtime", "created")]
    return File(name, info["size"] if info["type"] == "file" else -1, str(next(filter(None, marks), "")))


def is_hidden(name: str) -> bool:
    """Whether an operating system or a tool, not the user, put this path there."""
    return any((part.startswith(".") and part.strip(".")) or part in SYSTEM_NAMES for part in name.split("/"))


def suffix(name: str) -> str:
    """The extension in lower case, without its dot."""
    _, dot, extension = name.rpartition("/")[2].rpartition(".")
    return extension.lower() if dot else ""


def printable(name: str) -> str:
    """A file name as valid text: bytes that are not UTF-8 are spelt `\\xNN`."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
