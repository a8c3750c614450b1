"""From the paths that a user gives to named sources, each with its format."""

import hashlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple, cast

from curation import storage
from curation.data import labelling, splits
from curation.data.cuts import Cut
from curation.data.files import Source, is_hidden, printable, suffix
from curation.data.formats import archive, folder, lists, msceleb, npy, parquet, recordio, webdataset
from curation.data.joins import Join
from curation.data.records import Format, Part
from curation.data.settings import IngestSettings
from curation.data.tree import is_image, may_be_image
from curation.errors import CurationError

# By extension. In a folder that holds several of these, the earliest is the data.
FORMATS: dict[str, Format] = {
    "rec": recordio,
    **dict.fromkeys(["parquet", "pq"], parquet),
    **dict.fromkeys(["tar", "tgz", "zip"], archive),
    "npy": npy,
    **dict.fromkeys(["tsv", "lst", "csv", "txt"], lists),
    **dict.fromkeys(npy.RAW_SUFFIXES, npy),
}
KINDS: dict[Format, str] = {
    folder: "a folder of images",
    archive: "an archive of folders",
    lists: "a list of images",
    parquet: "Parquet",
    npy: "an array of embeddings",
    webdataset: "WebDataset",
    recordio: "RecordIO",
    msceleb: "the TSV of MS-Celeb-1M",
}
JOINABLE = (folder, archive, lists)  # they can list their `images`
GROWING = (folder, lists)  # files are added among their old ones, so their `parts` follow a `Cut`
# The formats that each setting means something to.
SETTINGS: dict[str, tuple[Format, ...]] = {
    "label_depth": (folder, archive),
    "label_column": (lists, parquet, npy, webdataset),
    "label_pattern": (folder, archive, lists, parquet, npy, webdataset),
    "image_root": (lists,),
    "columns": (lists, npy),
    "tables": JOINABLE,
    "align": (folder, archive, lists, parquet, webdataset, recordio, msceleb),
}
COMPRESSED_TAR = (".tar.gz", ".tar.bz2", ".tar.xz")
BESIDE_THE_DATA = ("keys.parquet", "labels.npy", "label.npy", ".txt")
TYPICAL_CROP_BYTES = 4000


class Survey(NamedTuple):
    records: int
    size: int  # in bytes
    kind: Literal["images", "embeddings"]
    dimension: int | None
    counted: bool = True  # otherwise `records` is a guess from the size


def real_path(location: storage.Location) -> str:
    """One spelling for each place."""
    if "://" in str(location) and not str(location).startswith("file://"):
        return storage.resolve(location)[1].rstrip("/")
    return os.path.realpath(storage.resolve(_expanded(location))[1])


def _expanded(location: storage.Location) -> str:
    return str(location) if "://" in str(location) else os.path.normpath(Path(location).expanduser().absolute())


@contextmanager
def reading(what: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CurationError(f"Cannot read {what}: {error}") from error


def are_absent(locations: Sequence[str]) -> bool:
    """Whether all are local paths, and none is on this machine."""
    return bool(locations) and not any("://" in name or storage.exists(name) for name in locations)


def recognise(locations: Sequence[str], exclude: Iterable[storage.Location] = ()) -> list[tuple[Source, Format]]:
    """A source is named after its file or folder; a later one of the same name gets its parent folders as well.

    The folders of `exclude` are not data, though they may lie inside a source.
    """
    if not locations:
        raise CurationError("No source is given: name a folder or a file of faces.")
    excluded = frozenset(map(real_path, exclude))
    found: list[tuple[Source, Format]] = []
    paths = []
    for number, location in enumerate(locations):
        real = PurePosixPath(real_path(location))
        if str(real) in excluded:
            raise CurationError(f"{location} is both a source and the output folder or store: write elsewhere.")
        for other in locations[:number]:
            if real.is_relative_to(real_path(other)) or PurePosixPath(real_path(other)).is_relative_to(real):
                raise CurationError(f"The sources {other} and {location} overlap, so images would count twice.")
        with reading(location):
            filesystem, path = storage.resolve(_expanded(location))
            if not filesystem.exists(path):
                raise CurationError(f"{location} does not exist.")
            paths.append(path.rstrip("/"))
            steps = printable(path).strip("/").split("/")
            names = ["/".join(steps[-count:]) for count in range(1, len(steps) + 1)] + [f"{steps[-1]}~{number + 1}"]
            name = next(name for name in names if all(name != source.name for source, _ in found))
            if filesystem.isdir(path):
                found.append(_in_folder(Source(name, filesystem, path.rstrip("/"), excluded=excluded)))
            else:
                found.append(_as_files(Source(name, filesystem, posixpath.dirname(path), (posixpath.basename(path),))))
    return _gather(found, paths) if len(found) > 1 else found


def _gather(found: list[tuple[Source, Format]], paths: list[str]) -> list[tuple[Source, Format]]:
    """Splits and lists of one set that were given one by one become one source, so that a name is one label."""
    parents, names = zip(*map(posixpath.split, paths), strict=True)
    split_of = splits.of_siblings(names)
    (first, _), *others = found
    if len(set(parents)) == 1:
        whole = replace(first, name=printable(posixpath.basename(parents[0])) or first.name, folder=parents[0])
        if all(kind is lists and source.folder == whole.folder for source, kind in found):
            if split_of or all(lists.share_people(first, other) for other, _ in others):
                return [(replace(whole, members=names), lists)]
        elif split_of and all(kind in (folder, lists) and source.folder != whole.folder for source, kind in found):
            return [(replace(whole, members=(), subfolders=names), folder)]
    return [
        (replace(source, split=split_of.get(name)), kind) for (source, kind), name in zip(found, names, strict=True)
    ]


def _extension(name: str) -> str:
    return "tar" if name.lower().endswith(COMPRESSED_TAR) else suffix(name)


def _as_files(source: Source) -> tuple[Source, Format]:
    if (found := FORMATS.get(_extension(source.members[0])) or (lists if lists.matches(source) else None)) is None:
        raise CurationError(f"{source} is in no known format: give a folder, or one of .{', .'.join(FORMATS)}.")
    if found is archive and webdataset.matches(source):
        return source, webdataset
    if found is lists and len(source.members) == 1 and msceleb.matches(source):
        return source, msceleb
    if len(source.members) > 1 and found not in (parquet, archive):
        raise CurationError(f"{source} holds {', '.join(source.members[:5])}: name the file or files to read.")
    return source, found


def _in_folder(source: Source) -> tuple[Source, Format]:
    """Images in two folders or more are identity folders. Otherwise the data is in files of another format."""
    image_folders = set()
    holders = defaultdict(list)
    for file in source.walk():
        if is_image(file.name):
            image_folders.add(posixpath.dirname(file.name))
            if len(image_folders - {""}) > 1:
                return source, folder
        elif not is_hidden(file.name):
            holders[_extension(file.name)].append(file.name)
    for extension, kind in FORMATS.items():
        if names := [name for name in holders[extension] if not name.lower().endswith(BESIDE_THE_DATA)]:
            if kind is parquet and (image_folders or holders["tar"]) and not parquet.holds_faces(source.only(names[0])):
                continue
            if image_folders and ((kind is lists and len(names) > 1) or extension in npy.RAW_SUFFIXES):
                break
            if len(names) == 1:  # paths in a list start at its own folder
                source = replace(source, folder=posixpath.dirname(source.path(names[0])))
                names = [posixpath.basename(names[0])]
            return _as_files(replace(source, members=tuple(names)))
    return source, folder


def check_settings(found: Sequence[tuple[Source, Format]], settings: IngestSettings) -> None:
    """A setting that no source has a use for was meant for something else."""

    def applies(name: str, source: Source, kind: Format) -> bool:
        if name in ("label_column", "columns") and settings.tables:
            return True
        if name == "label_column" and kind is folder:
            return any(map(folder.describes_images, source.walk()))
        if name == "align" and kind is parquet:
            return parquet.shape(source, settings)[1] is None
        return kind in SETTINGS[name]

    for name in SETTINGS:
        value = getattr(settings, name)
        if value and value != getattr(IngestSettings, name) and not any(applies(name, *each) for each in found):
            kinds = " or ".join(dict.fromkeys(KINDS[kind] for _, kind in found))
            names = ", ".join(str(source) for source, _ in found)
            raise CurationError(f"ingest.{name} is set, but cannot apply to {names}, which is read as {kinds}.")


def parts(
    source: Source, found: Format, settings: IngestSettings, alone: bool = True, cut: Cut | None = None
) -> list[Part]:
    """All records of a source, with their final labels. A source that is not `alone` need not be in every table."""
    with reading(source):
        joined = []
        for file in _tables(settings) if found in JOINABLE else []:
            images = cast(Any, found).images(source, settings)
            if join := Join.find(file, source, images, _for_tables(found, settings)):
                joined.append(join)
            elif alone:
                raise CurationError(f"{file}, in ingest.tables, names none of the images of {source}.")
        split_of = splits.of_siblings([join.stamp.name for join in joined])
        tables = tuple(replace(join, split=split_of.get(join.stamp.name)) for join in joined)
        made = cast(Any, found).parts(source, settings, cut) if found in GROWING else found.parts(source, settings)
        return labelling.finish(list(made), source, tables, _for_tables(found, settings))


def _tables(settings: IngestSettings) -> list[Source]:
    return [Source.of_file(location) for location in settings.tables or ()]


def _for_tables(found: Format, settings: IngestSettings) -> IngestSettings:
    """`columns` names those of the source, if that is a list."""
    return replace(settings, columns=None) if found is lists else settings


def signature(source: Source, found: Format, settings: IngestSettings) -> str:
    """A digest of the names, sizes and times of a source's files."""
    content = hashlib.sha256()
    with reading(source):
        tables = [file.file(file.members[0]) for file in _tables(settings)]
        for name, size, stamp in chain(found.files(source, settings), tables):
            content.update(f"{name}\0{size}\0{stamp}\0".encode(errors="surrogateescape"))
    return content.hexdigest()


def detector_stamp(settings: IngestSettings) -> str | None:
    """The digest of a detector that is a local file."""
    path = Path(settings.detector).expanduser()
    return storage.file_digest(path) if path.is_file() else None


def fingerprint(
    sources: Sequence[str], exclude: Iterable[storage.Location] = (), settings: IngestSettings | None = None
) -> str:
    """Changes when a raw file changes. Reads no image."""
    settings = settings or IngestSettings()
    signatures = [(source.name, signature(source, found, settings)) for source, found in recognise(sources, exclude)]
    return storage.digest(signatures, detector_stamp(settings))


def survey(
    sources: Sequence[str], exclude: Iterable[storage.Location] = (), settings: IngestSettings | None = None
) -> Survey:
    """Roughly how much there is to ingest. Reads no image."""
    settings = settings or IngestSettings()
    records = size = 0
    dimension, counted = None, True
    for source, found in recognise(sources, exclude):
        with reading(source):
            files = (file for file in found.files(source, settings) if found is not folder or may_be_image(file.name))
            sizes = [max(file.size, 0) for file in files]
            if found in (parquet, npy):
                count, dimension = (parquet.shape if found is parquet else npy.shape)(source, settings)
            elif found in (folder, lists):
                count = len(sizes) - len(source.members)
            else:
                count, counted = sum(sizes) // TYPICAL_CROP_BYTES, False
        records, size = records + count, size + sum(sizes)
    return Survey(records, size, "images" if dimension is None else "embeddings", dimension, counted)
