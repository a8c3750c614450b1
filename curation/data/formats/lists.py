"""Lists that give each image's path and label. Relative paths start at the list's folder, or at `ingest.image_root`."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import pyarrow as pa

from curation import storage
from curation.data import hints, listings
from curation.data.cuts import Cut
from curation.data.files import File, Source
from curation.data.formats.folder import read_image
from curation.data.joins import ANCHOR_ROWS
from curation.data.listings import Listing
from curation.data.records import PATH, Part, Record, member_files, tables
from curation.data.settings import IngestSettings
from curation.errors import CurationError

COMPARED_ROWS = 20_000


def matches(source: Source) -> bool:
    """Whether a file of any name is text that lists images."""
    with suppress(CurationError):
        return listings.has_path(listings.first_row(listings.open_list(source, IngestSettings())))
    return False


def share_people(first: Source, second: Source) -> bool:
    """Whether two lists have a label in common that is more than a number, and a folder of images too."""
    seen = []
    for source in (first, second):
        try:
            records = list(islice(_listing(source, IngestSettings()).records(), COMPARED_ROWS))
        except CurationError:
            return False
        names = {label for record in records if (label := record["label"]) and not label.isdigit()}
        seen.append((names, {posixpath.dirname(record[PATH]) for record in records}))
    return all(ours & theirs for ours, theirs in zip(*seen, strict=True))


def _listing(source: Source, settings: IngestSettings) -> Listing:
    table = listings.open_list(source, settings)
    listing = listings.layout(table, settings)
    if listing and listing.path and (listing.label or settings.sets_labels or settings.tables):
        return listing
    if not (first := next((text for _, text in table.lines() if text.strip()), "")):
        raise CurationError(f"{source} is empty.")
    if listing and listing.path:
        paths = [record[PATH] for record in islice(listing.records(), COMPARED_ROWS)]
        advice = hints.label_pattern(paths) or "If the faces have no labels, set ingest.labels=none"
        raise CurationError(
            f"{source} has no `{settings.label_column or 'label'}` column, only {', '.join(listing.names)}: "
            f"name one with ingest.label_column.\n{advice}"
        )
    cells = listings.first_row(table)
    raise CurationError(
        f"{source} needs a header with the columns `path` and `{settings.label_column or 'label'}` (or set "
        f"ingest.label_column), or names for its {len(cells)} columns in ingest.columns, such as path, label, and "
        f"_ for one to leave out. It begins: {first.strip()[:200]}"
    )


def _root(source: Source, settings: IngestSettings) -> Source:
    if settings.image_root is None:
        return source
    filesystem, folder = storage.resolve(settings.image_root)
    if not filesystem.isdir(folder):
        raise CurationError(f"ingest.image_root is {settings.image_root}, which is not a folder.")
    return replace(source, filesystem=filesystem, folder=folder)


def images(source: Source, settings: IngestSettings) -> Iterator[str]:
    return (record[PATH] for name in source.members for record in _listing(source.only(name), settings).records())


def files(source: Source, settings: IngestSettings) -> Iterator[File]:
    yield from member_files(source, settings)
    yield from map(_root(source, settings).file, images(source, settings))


def parts(source: Source, settings: IngestSettings, cut: Cut | None = None) -> Iterator[Part]:
    root = _root(source, settings)
    paths = list(islice(images(source, settings), ANCHOR_ROWS))
    if all(root.file(path).size < 0 for path in paths) and (found := hints.image_root(source, paths)) not in (
        None,
        root.folder,
    ):
        raise CurationError(
            f"The images of {source}, such as {paths[0]}, are not in {root.folder}: "
            f"add {hints.setting('image_root', found)}"
        )
    made, cut = [], cut or Cut()
    for name in source.members:
        listing = _listing(source.only(name), settings)
        for place, batch in cut.batches(listing.records(), partial(_line, name), settings.shard_rows):
            inputs = storage.digest(batch, [root.file(record[PATH]) for record in batch])
            read = partial(_read, root, next(tables(batch, len(batch))))
            made.append((place, Part(inputs, read, listing.origin, name, (), place.scrape)))
    return (part for _, part in sorted(made, key=lambda pair: pair[0]))


def _line(member: str, record: Record) -> str:
    return f"{member}\0{record[PATH]}"


def _read(root: Source, rows: pa.Table) -> Iterator[pa.Table]:
    def filled(record: Record) -> Record:
        return record if record.get("reason") else record | read_image(root, record[PATH])

    return tables(map(filled, rows.to_pylist()), len(rows))
