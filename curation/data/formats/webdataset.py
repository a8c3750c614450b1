"""WebDataset: tar files in which neighbours of one name, such as `001.jpg` and `001.cls`, make a sample."""

import io
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from curation.data.archives import members
from curation.data.columns import Header
from curation.data.files import Source, is_hidden, printable, suffix
from curation.data.images import SUFFIXES, extension
from curation.data.records import Cause, Part, Record, member_files, rejected, tables
from curation.data.settings import IngestSettings

TEXT_MEMBERS = ("json", "txt")  # carried along as columns
SAMPLES_PER_SHARD, MAX_SHARDS = 10_000, 200  # on export; all shards are open at once

files = member_files


def matches(source: Source) -> bool:
    return any(suffix(name) == "cls" for name, _ in islice(members(source.only(source.members[0])), 256))


def parts(source: Source, settings: IngestSettings) -> Iterator[Part]:
    # Where each shard numbers its samples afresh, its own name goes before their keys.
    openers = [next((key for key, sample in _samples(source.only(name)) if sample), name) for name in source.members]
    for file in files(source, settings):
        prefix = f"{printable(file.name)}/" if len(set(openers)) < len(openers) else ""
        yield Part((file, prefix), partial(_read, source.only(file.name), prefix, settings.shard_rows))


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


def _records(key: str, sample: dict[str, Record]) -> Iterator[Record]:
    texts = {
        kind: member["image"].decode("utf-8-sig", "backslashreplace").strip()
        for kind, member in sample.items()
        if "image" in member and suffix(f".{kind}") not in SUFFIXES
    }
    extras = {new: texts[kind] for kind, new in Header([k for k in TEXT_MEMBERS if k in texts]).extras([]).items()}
    images = [kind for kind in sample if suffix(f".{kind}") in SUFFIXES]
    if not images:
        absent = rejected(Cause.MISSING, "no image lies next to this label") if "cls" in texts else {}
        yield {"key": key, "label": texts.get("cls"), **(absent or rejected(Cause.METADATA))}
    for kind in images:
        view = kind.removesuffix(suffix(f".{kind}"))  # "left." of "left.jpg"
        label = texts.get(f"{view}cls", texts.get("cls"))
        content = sample[kind] if label else rejected(Cause.NO_LABEL, "no .cls member lies next to the image")
        yield {"key": key if len(images) == 1 else f"{key}.{kind}", "label": label, **content, **extras}


def _read(source: Source, prefix: str, rows: int) -> Iterator[pa.Table]:
    return tables((record for key, sample in _samples(source) for record in _records(prefix + key, sample)), rows)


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
