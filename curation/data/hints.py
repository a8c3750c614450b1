"""Where a source would be misread as it is, find the setting that reads it."""

import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from curation.data import joins, listings, splits
from curation.data.files import File, Source, suffix
from curation.data.joins import Join
from curation.data.records import PATH, Record
from curation.data.settings import IngestSettings
from curation.data.tree import Layout
from curation.errors import CurationError

TABLE_SUFFIXES = ("csv", "tsv", "lst", "txt", "jsonl", "")
MAX_TABLES, TABLE_ROWS = 12, 2000  # the largest files are tried, by their first rows
ANNOTATION_FOLDER = re.compile("anno|meta|label|list", re.IGNORECASE)
MAX_SEARCHED_FILES = 500_000
FOLDER_PATTERN = "([^/]+)/[^/]+$"


def setting(name: str, value: object) -> str:
    return f"--set {shlex.quote(f'ingest.{name}={value}')}"


def label_pattern(paths: Sequence[str], refused: Collection[str] = ()) -> str | None:
    """Advice on the part of these paths that takes most values, without being different for each.

    A part that gives only the `refused` labels again is no advice.
    """
    patterns = [FOLDER_PATTERN, "([^/]+)[_-][^/_-]+$"]
    patterns += [f"(?:^|/)(?:[^/_]+_){{{skipped}}}([^/_.]+)[^/]*$" for skipped in range(4)]
    found = []
    for pattern in patterns:
        labels = [match[1] for path in paths if (match := re.search(pattern, path))]
        if all(label in refused for label in labels):
            continue
        if len(labels) >= 0.9 * len(paths) and 2 < len(set(labels)) < 0.8 * len(paths):
            found.append((len(set(labels)), pattern, list(dict.fromkeys(labels))[:3]))
    if not found:
        return None
    _, pattern, examples = max(found, key=lambda candidate: candidate[0])
    return f"If {', '.join(examples)} are people, add {setting('label_pattern', pattern)}"


def image_root(source: Source, paths: Sequence[str]) -> str | None:
    """The folder, near a list, at which its paths start."""
    for folder in (source.folder, posixpath.dirname(source.folder)):
        with suppress(OSError):
            files = islice(replace(source, folder=folder, members=()).walk(), MAX_SEARCHED_FILES)
            for (strip, prefix), _ in joins.anchors(paths, (file.name for file in files)).most_common(1):
                root = posixpath.join(folder, prefix)
                if f"{root}".endswith(f"/{strip}"):
                    return posixpath.normpath(root.removesuffix(strip))
    return None


def may_be_table(file: File) -> bool:
    return file.size > 0 and suffix(file.name) in TABLE_SUFFIXES and file.name.count("/") <= 1


@dataclass(frozen=True)
class _Table:
    file: Source
    rows: dict[str, Record]  # by the image's path in the source

    @property
    def labels(self) -> dict[str, str]:
        return {path: row["label"] for path, row in self.rows.items() if row.get("label")}

    def has(self, column: str) -> bool:
        return any(row.get(column) for row in self.rows.values())


def refuse_unused_tables(
    source: Source,
    files: Iterable[File],
    images: Callable[[], Iterable[str]],
    count: int,
    layout: Layout,
    settings: IngestSettings,
) -> None:
    """Stop if tables among a folder's `count` images say what its folders do not: who, or where, the faces are."""
    found = list(_tables(source, files, images))
    labelling: list[_Table] = []  # of those that label the same images, the one with most labels names people
    for table in sorted(found, key=lambda table: -len(set(table.labels.values()))):
        if table.labels and not any(table.labels.keys() & other.labels.keys() for other in labelling):
            labelling.append(table)
    pairs = {(label, layout.label(path)) for table in labelling for path, label in table.labels.items()}
    regroups = any(len({pair[side] for pair in pairs}) < len(pairs) for side in (0, 1))
    divides = layout.split_level is None and splits.of_siblings([table.file.members[0] for table in labelling])
    placing = [table for table in found if table.has("landmarks") or table.has("box")]

    wanted, gives = [], ""
    if (regroups or divides) and not (settings.sets_labels or settings.label_depth):
        wanted, gives = labelling, "other labels" if regroups else "splits"
    elif placing and settings.align == "auto":
        wanted, gives = [max(placing, key=lambda table: table.has("landmarks"))], "landmarks or boxes"
    if sum(len(table.rows) for table in wanted) >= max(min(count / 2, TABLE_ROWS / 2), 1):
        names = [str(table.file) for table in sorted(wanted, key=lambda table: str(table.file))]
        raise CurationError(
            f"The images of {source} have {gives} in {' and '.join(map(posixpath.basename, names))}.\nTo use them, add "
            f"{setting('tables', listings.spelt(names))}\nTo read the folders alone, make ingest.tables an empty list."
        )


def _tables(source: Source, files: Iterable[File], images: Callable[[], Iterable[str]]) -> Iterator[_Table]:
    for file in sorted(files, key=lambda file: -file.size)[:MAX_TABLES]:
        with suppress(CurationError):  # it is some other file
            if join := Join.find(source.only(file.name), source, images(), IngestSettings()):
                strip, prefix = join.anchor
                rows = islice(joins.read(join.file, IngestSettings())[1], TABLE_ROWS)
                yield _Table(join.file, {prefix + row[PATH].removeprefix(strip): row for row in rows})


def tables_above(source: Source) -> Iterator[File]:
    """What may be tables beside a source, or in a folder of annotations up to two levels above it, as in CelebA."""
    parent, grandparent = (replace(source, folder=posixpath.normpath(source.path(up))) for up in ("..", "../.."))
    folders = [parent]
    for above in (parent, grandparent):
        with suppress(OSError):
            folders += [
                replace(above, folder=above.path(name)) for name in filter(ANNOTATION_FOLDER.match, above.beside())
            ]
    for folder in folders:
        with suppress(OSError):
            files = (folder.file(name) for name in folder.beside() if suffix(name) in TABLE_SUFFIXES)
            yield from (file._replace(name=folder.path(file.name)) for file in files if may_be_table(file))
