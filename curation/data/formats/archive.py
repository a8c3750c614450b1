"""A zip or tar of identity folders."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from curation.data.archives import members
from curation.data.files import Source
from curation.data.joins import is_metadata
from curation.data.records import Part, member_files, tables
from curation.data.settings import IngestSettings
from curation.data.tree import Layout, is_image

files = member_files


def images(source: Source, settings: IngestSettings) -> Iterator[str]:
    return (name for member in source.members for name, _ in members(source.only(member)) if is_image(name))


def parts(source: Source, settings: IngestSettings) -> Iterator[Part]:
    for file in files(source, settings):
        member = source.only(file.name)
        images_in: Counter[str] = Counter()
        unread = ""
        for name, _ in members(member):
            if is_image(name):
                images_in[posixpath.dirname(name)] += 1
            elif is_metadata(name):
                unread = f"If {name} names the people, unpack the archive and give its folder. "
        layout = Layout.of(images_in, settings.label_depth)
        origin = layout.origin._replace(change=unread + layout.origin.change)
        yield Part(file, partial(_read, member, layout, settings.shard_rows), origin, file.name)


def _read(source: Source, layout: Layout, rows: int) -> Iterator[pa.Table]:
    return tables((layout.record(name, read) for name, read in members(source)), rows)
