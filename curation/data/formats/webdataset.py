"""WebDataset: tar files in which neighbours of one name, such as `001.jpg` and `001.cls`, make a sample."""

import io
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from curation.data import sidecars
from curation.data.archives import members
from curation.data.columns import Header
from curation.data.files import Source, is_hidden, printable, suffix
from curation.data.images import SUFFIXES, extension
from curation.data.records import Cause, Origin, Part, Record, member_files, rejected, tables
from curation.data.settings import IngestSettings
from curation.errors import CurationError

TEXT_MEMBERS = ("json", "txt")  # carried along as columns
SAMPLES_TRIED = 128  # to see what kind of archive it is
SAMPLES_PER_SHARD, MAX_SHARDS = 10_000, 200  # on export; all shards are open at once

files = member_files


def matches(source: Source) -> bool:
    """It has `.cls` members, or `.json` members that name the person or that no folder stands in for."""
    for key, sample in islice(_samples(source.only(source.members[0])), SAMPLES_TRIED):
        fields = _fields(sample) if SUFFIXES & sample.keys() else {}
        if "cls" in map(suffix, (f".{kind}" for kind in sample)) or sidecars.label_field(fields, None):
            return True
        if fields and "/" not in key:
            return True
    return False


def _fields(sample: dict[str, Record]) -> dict[str, Any]:
    return sidecars.parse(sample.get("json", {}).get("image", b""))


def _label_field(source: Source, settings: IngestSettings) -> tuple[str | None, Origin]:
    """The field of the `.json` members that is the label; None for the `.cls` member."""
    samples = [sample for _, sample in islice(_samples(source.only(source.members[0])), SAMPLES_TRIED)]
    fields = next((found for sample in samples if SUFFIXES & sample.keys() and (found := _fields(sample))), {})
    field = sidecars.label_field(fields, settings.label_column)
    origin = sidecars.origin(fields, field)
    if settings.label_column and fields and not field:
        raise CurationError(f"The .json members of {source} have no `{settings.label_column}`. {origin.change}")
    if (settings.label_column and field) or not any(kind.endswith("cls") for sample in samples for kind in sample):
        return field, origin
    return None, Origin("the .cls members", origin.change if fields else "", "no .cls member lies next to the image")


def parts(source: Source, settings: IngestSettings) -> Iterator[Part]:
    field, origin = _label_field(source, settings)
    # Where each shard numbers its samples afresh, its own name goes before their keys.
    openers = [next((key for key, sample in _samples(source.only(name)) if sample), name) for name in source.members]
    for file in files(source, settings):
        prefix = f"{printable(file.name)}/" if len(set(openers)) < len(openers) else ""
        read = partial(_read, source.only(file.name), prefix, field, settings.shard_rows)
        yield Part((file, prefix, field), read, origin, file.name)


def _samples(source: Source) -> Iterator[tuple[str, dict[str, Record]]]:
    """Each key with its members by extension. A hidden file comes as a key with none."""
    key = ""
    sample: dict[str, Record] = {}
    for name, read in members(source):
        if is_hidden(name):
            yield printable(name), {}
            continue
        folder, slash, base = printable(name).rpartition("/")
        stem, _, kind = base.partition(".")
        if sample and (folder + slash + stem != key or kind.lower() in sample):
            yield key, sample
            sample = {}
        key = folder + slash + stem
        sample[kind.lower()] = read() if suffix(name) in (*SUFFIXES, *TEXT_MEMBERS, "cls") else {}
    if sample:
        yield key, sample


def _records(key: str, sample: dict[str, Record], field: str | None) -> Iterator[Record]:
    texts = {
        kind: member["image"].decode("utf-8-sig", "backslashreplace").strip()
        for kind, member in sample.items()
        if "image" in member and suffix(f".{kind}") not in SUFFIXES
    }
    extras: Record = {
        new: texts[kind] for kind, new in Header([k for k in TEXT_MEMBERS if k in texts]).extras([]).items()
    }
    if field:
        extras |= sidecars.record(_fields(sample), field)
    images = [kind for kind in sample if suffix(f".{kind}") in SUFFIXES]
    if not images:
        absent = rejected(Cause.MISSING, "no image lies next to this label") if "cls" in texts else {}
        yield {"key": key, "label": texts.get("cls"), **(absent or rejected(Cause.METADATA))}
    for kind in images:
        view = kind.removesuffix(suffix(f".{kind}"))  # "left." of "left.jpg"
        label = texts.get(f"{view}cls", texts.get("cls"))
        yield {"key": key if len(images) == 1 else f"{key}.{kind}", "label": label, **sample[kind], **extras}


def _read(source: Source, prefix: str, field: str | None, rows: int) -> Iterator[pa.Table]:
    return tables(
        (record for key, sample in _samples(source) for record in _records(prefix + key, sample, field)), rows
    )


def write(folder: Path, labels: np.ndarray, images: Iterable[bytes]) -> pa.Array:
    """Images are dealt to the shards in turn, so that each shard is a sample of the whole set."""
    count = min(-(-len(labels) // SAMPLES_PER_SHARD), MAX_SHARDS)
    with ExitStack() as stack:
        shards = [stack.enter_context(tarfile.open(folder / f"shard-{n:06}.tar", "w")) for n in range(count)]
        for row, (label, image) in enumerate(zip(labels, images, strict=True)):
            for kind, content in ((extension(image), image), ("cls", b"%d" % label)):
                info = tarfile.TarInfo(f"{row}.{kind}")
                info.size = len(content)
                shards[row % count].addfile(info, io.BytesIO(content))
            shards[row % count].members.clear()  # type: ignore[attr-defined]  # or it would keep them all
    return pa.array(np.arange(len(labels))).cast(pa.string())
