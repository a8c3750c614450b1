"""The members of zip and tar files, read in place: nothing is unpacked."""

import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from curation.data.files import Source, suffix
from curation.data.records import Cause, Record, rejected, sized
from curation.errors import CurationError

MAX_EXPANSION, FREE_BYTES = 100, 256 << 20  # an archive may unpack to 100 times its size, and 256 MiB more
MAX_TAR_HEADER_BYTES = 1 << 20
# RuntimeError: an encrypted member, or an unknown compression.
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

Member = tuple[str, Callable[[], Record]]  # the name, and what reads it, until the next member is taken


def members(source: Source) -> Iterator[Member]:
    """The files in an archive, in its own order."""
    read = _zip_members if suffix(source.members[0]) == "zip" else _tar_members
    with _stop_if_damaged(source):
        for name, content in read(source):
            yield posixpath.normpath(name).lstrip("/"), content


@contextmanager
def _stop_if_damaged(source: Source) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise CurationError(f"{source} is damaged, cut short or no archive: {error}") from error


def _limit(source: Source) -> Callable[[int], None]:
    most = MAX_EXPANSION * source.file(source.members[0]).size + FREE_BYTES

    def check(unpacked_bytes: int) -> None:
        if unpacked_bytes > most:
            raise CurationError(
                f"{source} unpacks to more than {MAX_EXPANSION} times its size, which is the limit. "
                "If you trust it, unpack it and give the folder."
            )

    return check


def _zip_members(source: Source) -> Iterator[Member]:
    def read(info: zipfile.ZipInfo) -> Record:
        try:
            with archive.open(info) as file:
                return sized(info.file_size, partial(file.read, info.file_size))
        except DAMAGE as error:
            return rejected(Cause.DAMAGED_RECORD, str(error))

    with source.open(source.members[0]) as file, zipfile.ZipFile(file) as archive:
        _limit(source)(sum(info.file_size for info in archive.infolist()))
        for info in archive.infolist():
            # Without the UTF-8 flag, which macOS leaves out, take the name's bytes as a file system would.
            name = (
                info.filename
                if info.flag_bits & 0x800
                else info.filename.encode("cp437").decode(errors="surrogateescape")
            )
            if not name.endswith(("/", "\\")):
                yield name.replace("\\", "/"), partial(read, info)


def _tar_members(source: Source) -> Iterator[Member]:
    check = _limit(source)

    class Checked(tarfile.TarInfo):
        def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
            check(self.offset + self.size)
            if self.size < 0 or (not self.isfile() and self.size > MAX_TAR_HEADER_BYTES):
                raise tarfile.ReadError(f"a header claims {self.size:,} bytes")
            return super()._proc_member(archive)  # type: ignore[misc]

    def read(info: tarfile.TarInfo) -> Record:
        with _stop_if_damaged(source):
            if info.isfile() and (content := archive.extractfile(info)):
                return sized(info.size, content.read)
        return rejected(Cause.MISSING, "a link, not a file: pack with `tar --dereference --hard-dereference`")

    with (
        source.open(source.members[0]) as file,
        tarfile.open(fileobj=file, tarinfo=Checked, encoding="utf-8") as archive,
    ):
        unpacked = 0
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # or it would keep them all
            check(unpacked := unpacked + info.size)
            if not info.isdir():
                yield info.name, partial(read, info)
        # tarfile ends in silence at a damaged header. A whole archive has zeros to its end, and only zeros.
        rest = 0
        while block := archive.fileobj.read(1 << 20):
            check(rest := rest + len(block))
            if block.strip(b"\0"):
                raise tarfile.ReadError(f"no header at byte {archive.offset:,}")
        if not rest:
            raise tarfile.ReadError("its end is missing")
