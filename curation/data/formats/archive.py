"""A zip or tar of identity folders."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from curation.data.archives import members
from curation.data.files import Source
from curation.data.records import Part, member_files, tables
from curation.data.settings import IngestSettings
from curation.data.tree import Layout, is_image

files = member_files


def parts(source: Source, settings: IngestSettings) -> list[Part]:
    return [Part(file, partial(_read, source.only(file.name), settings)) for file in files(source, settings)]


def _read(source: Source, settings: IngestSettings) -> Iterator[pa.Table]:
    images_in = Counter(posixpath.dirname(name) for name, _ in members(source) if is_image(name))
    layout = Layout.of(source.name, images_in, settings.label_depth)
    return tables((layout.record(name, read) for name, read in members(source)), settings.shard_rows)
