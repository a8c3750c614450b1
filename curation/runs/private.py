"""Keep faces from git and from the machine's other users."""

import os
import re
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from curation import storage

IGNORE_FILE, EVERYTHING = ".gitignore", "*"
OWN = ".curation."  # how the names of the lock, the draft and other housekeeping start


def restrict(path: Path, shared: bool) -> None:
    """Only its owner may read it; if it is shared, whoever the umask lets."""
    os.umask(umask := os.umask(0o077))
    others = (0o077 if path.is_dir() else 0o066) & ~umask if shared else 0
    with suppress(PermissionError):  # a teammate's
        path.chmod(path.stat().st_mode & ~0o077 | others)


def pattern(name: str) -> str:
    """What matches just this path in an ignore file."""
    return "/" + re.sub(r"([][*?\\ ])", r"\\\1", name)


def ignore(file: Path, patterns: Iterable[str]) -> None:
    """Add the lines that an ignore file lacks."""
    present = file.read_bytes() if file.exists() else b""
    lines = set(present.splitlines())
    added = [line for line in dict.fromkeys(map(os.fsencode, patterns)) if line not in lines]
    if added and EVERYTHING.encode() not in lines:
        storage.rewrite(file, present + b"\n" * (present[-1:] not in b"\n") + b"\n".join(added) + b"\n")


def guard(folder: Path, names: Collection[str], shared: bool, *, whole: bool = False) -> None:
    """Make a folder fit to hold faces under these names. If it holds the user's files too, those are left alone."""
    folder.mkdir(parents=True, exist_ok=True)
    others = [entry.name for entry in folder.iterdir() if entry.name not in names and not entry.name.startswith(OWN)]
    own_rule = IGNORE_FILE in others and (folder / IGNORE_FILE).read_bytes().strip() == EVERYTHING.encode()
    if whole or own_rule or not others:
        restrict(folder, shared)
        ignore(folder / IGNORE_FILE, [EVERYTHING])
    else:
        ignore(folder / IGNORE_FILE, [f"/{OWN}*", *map(pattern, sorted(names))])
    for name in names:
        if (folder / name).exists():
            restrict(folder / name, shared)


def guard_file(draft: Path, file: Path, shared: bool) -> None:
    """For a draft that is about to become a file among the user's own."""
    restrict(draft, shared)
    if any((folder / ".git").exists() for folder in file.parents):
        ignore(file.with_name(IGNORE_FILE), [pattern(file.name)])


@contextmanager
def removed_after(folder: Path) -> Iterator[Path]:
    """A private folder that goes when the block ends, be it by SIGTERM, which otherwise skips all clearing up."""
    catch = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if catch:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        guard(folder, (), shared=False)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        if catch:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def scratch(parent: Path | None = None) -> Iterator[Path]:
    with removed_after(Path(tempfile.mkdtemp(prefix=OWN, dir=parent))) as folder:
        yield folder
