"""A folder for each person."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from curation import storage
from curation.data.files import File, Source
from curation.data.images import extension
from curation.data.records import NOT_OPENED, Cause, Part, Record, rejected, sized, tables
from curation.data.settings import IngestSettings
from curation.data.tree import Layout, is_image, may_be_image


def files(source: Source, settings: IngestSettings) -> Iterator[File]:
    return (file for file in source.walk() if may_be_image(file.name))


def parts(source: Source, settings: IngestSettings) -> Iterator[Part]:
    images_in: Counter[str] = Counter()
    pieces = []
    walk = source.walk()
    while batch := list(islice(walk, settings.shard_rows)):
        images_in.update(posixpath.dirname(file.name) for file in batch if is_image(file.name))
        pieces.append((storage.digest(batch), "\0".join(file.name for file in batch)))  # one string: little memory
    layout = Layout.of(source.name, images_in, settings.label_depth)
    for stamp, names in pieces:
        yield Part((stamp, layout), partial(_read, source, layout, names, settings.shard_rows))


def _read(source: Source, layout: Layout, names: str, rows: int) -> Iterator[pa.Table]:
    return tables((layout.record(name, partial(read_image, source, name)) for name in names.split("\0")), rows)


def read_image(source: Source, name: str) -> Record:
    if (size := source.file(name).size) < 0:
        return rejected(Cause.MISSING, "no such file")
    try:
        with source.open(name) as file:
            return sized(size, file.read)
    except OSError as error:
        return rejected(Cause.UNREADABLE, NOT_OPENED + (error.strerror or type(error).__name__))


def write(folder: Path, labels: np.ndarray, images: Iterable[bytes]) -> pa.Array:
    """`LABEL/ROW.jpg`."""
    for label in range(labels.max() + 1):
        (folder / str(label)).mkdir()
    keys = []
    for row, (label, image) in enumerate(zip(labels, images, strict=True)):
        keys.append(f"{label}/{row}.{extension(image)}")
        (folder / keys[-1]).write_bytes(image)
    return pa.array(keys)
