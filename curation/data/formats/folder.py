"""A folder of images: a folder for each person, or a `.json` or `metadata.csv` beside them that names the people."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from curation import storage
from curation.data import hints, sidecars
from curation.data.cuts import Cut
from curation.data.files import File, Source, is_hidden, suffix
from curation.data.images import extension
from curation.data.joins import Join, is_metadata, lists_images
from curation.data.records import NOT_OPENED, Cause, Part, Record, rejected, sized, tables
from curation.data.settings import IngestSettings
from curation.data.tree import Layout, is_image, may_be_image
from curation.errors import CurationError


def files(source: Source, settings: IngestSettings) -> Iterator[File]:
    return (file for file in source.walk() if may_be_image(file.name) or describes_images(file) or _may_list(file))


def images(source: Source, settings: IngestSettings) -> Iterator[str]:
    return (file.name for file in source.walk() if is_image(file.name))


def describes_images(file: File) -> bool:
    return (suffix(file.name) == "json" or is_metadata(file.name)) and not is_hidden(file.name)


def _may_list(file: File) -> bool:
    return hints.may_be_table(file) and not is_hidden(file.name)


def parts(source: Source, settings: IngestSettings, cut: Cut | None = None) -> Iterator[Part]:
    images_in: Counter[str] = Counter()
    pieces, tables_found = [], []
    for place, batch in (cut or Cut()).batches(source.walk(), lambda file: file.name, settings.shard_rows):
        others = [file for file in batch if not is_image(file.name)]
        images_in.update(posixpath.dirname(file.name) for file in batch if is_image(file.name))
        tables_found += [file for file in others if _may_list(file) or is_metadata(file.name)]
        pieces.append((place, storage.digest(batch), "\0".join(file.name for file in batch)))  # one string: less memory
    pieces.sort()
    tables_found.sort()

    def listed() -> Iterator[str]:
        return (name for _, _, names in pieces for name in names.split("\0") if is_image(name))

    layout = Layout.of(images_in, settings.label_depth)
    fields = {} if settings.sets_labels or settings.label_depth else first_sidecar(source, listed())
    field = sidecars.label_field(fields, settings.label_column)
    metadata = [file.name for file in tables_found if settings.tables is None and is_metadata(file.name)]
    has_people = len({layout.label(f"{name}/") for name in images_in}) > 1
    if has_people:  # the folders will do, so a file of that name which lists no images is the user's own business
        metadata = [name for name in metadata if lists_images(source.only(name), settings)]
    origin = sidecars.origin(fields, field) if field or (fields and not has_people) else layout.origin
    if field and has_people:
        change = f"{origin.change} If the folders name the people, add {hints.setting('label_depth', layout.level)}"
        origin = origin._replace(change=f"{change}\n")
    if fields and settings.label_column and not field:
        raise CurationError(f"The .json files of {source} have no `{settings.label_column}`. {origin.change}")
    if settings.tables is None and not (metadata or field):
        nearby = tables_found if has_people else [*tables_found, *hints.tables_above(source)]
        hints.refuse_unused_tables(source, nearby, listed, images_in.total(), layout, settings)
    joined = tuple(Join.beside(source, name) for name in metadata)
    for place, stamp, names in pieces:
        # An image's .json may be in another part.
        jsons = field and storage.digest(field, [source.file(_sidecar_name(name)) for name in names.split("\0")])
        read = partial(_read, source, layout, field, names, settings.shard_rows)
        yield Part((stamp, layout, jsons), read, origin, tables=joined, scrape=place.scrape)


def first_sidecar(source: Source, names: Iterable[str]) -> dict[str, Any]:
    return next(filter(None, (sidecars.parse(sidecar(source, name)) for name in islice(names, 8))), {})


def _sidecar_name(image: str) -> str:
    return f"{image.rpartition('.')[0]}.json"


def sidecar(source: Source, name: str) -> str:
    content = read_image(source, _sidecar_name(name)).get("image", b"")
    return content.decode("utf-8-sig", "backslashreplace").strip()


def _read(source: Source, layout: Layout, field: str | None, names: str, rows: int) -> Iterator[pa.Table]:
    def read(name: str) -> Record:
        record = read_image(source, name)
        if field:
            record |= sidecars.record(sidecars.parse(text := sidecar(source, name)), field) | {"json": text}
        return record

    return tables((layout.record(name, partial(read, name)) for name in names.split("\0")), rows)


def read_image(source: Source, name: str) -> Record:
    if (size := source.file(name).size) < 0:
        return rejected(Cause.MISSING, "no such file")
    try:
        with source.open(name) as file:
            return sized(size, file.read)
    except OSError as error:
        return rejected(Cause.UNREADABLE, NOT_OPENED + (error.strerror or type(error).__name__))


def write(folder: Path, labels: np.ndarray, images: Iterable[bytes]) -> pa.Array:
    """`LABEL/ROW.jpg`. Labels have leading zeros, since loaders number the folders in the order of their names."""
    digits = len(str(labels.max()))
    for label in range(labels.max() + 1):
        (folder / f"{label:0{digits}}").mkdir()
    keys = []
    for row, (label, image) in enumerate(zip(labels, images, strict=True)):
        keys.append(f"{label:0{digits}}/{row}.{extension(image)}")
        (folder / keys[-1]).write_bytes(image)
    return pa.array(keys)
