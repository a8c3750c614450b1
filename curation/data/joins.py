"""Tables beside the images, which give their labels, landmarks, boxes or other columns by path."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from curation.data import listings, sidecars, splits
from curation.data.columns import Header
from curation.data.files import File, Source, printable, suffix
from curation.data.images import SUFFIXES
from curation.data.records import PATH, Cause, Origin, Record, reject, tables, with_column
from curation.data.settings import IngestSettings
from curation.data.text_tables import read_table
from curation.errors import CurationError

METADATA_FILES = ("metadata.csv", "metadata.jsonl")  # as Hugging Face's image folders have them
ANCHOR_ROWS = 50  # the paths that show where a table's paths start
EXTENSION = rf"(?i)\.({'|'.join(sorted(SUFFIXES))})$"  # tables often leave it out


def is_metadata(name: str) -> bool:
    return posixpath.basename(name).lower() in METADATA_FILES


class Anchor(NamedTuple):
    """A table's path, less `strip` and after `prefix`, is the image's path in the source."""

    strip: str
    prefix: str


def stem(path: str) -> str:
    return path.rpartition(".")[0] if listings.is_path(path) else path


def anchors(paths: Sequence[str], images: Iterable[str]) -> Counter[Anchor]:
    """The ways in which a table's `paths` may name `images`, and how many parts of paths each one matches."""
    by_name = defaultdict(list)
    for path in map(stem, paths):
        by_name[posixpath.basename(path)].append(path)
    found: Counter[Anchor] = Counter()
    for image in map(stem, images):
        for path in by_name.get(posixpath.basename(image), ()):
            common = min(path, image, key=len)
            if all(f"/{whole}".endswith(f"/{common}") for whole in (path, image)):
                found[Anchor(path.removesuffix(common), image.removesuffix(common))] += 1 + common.count("/")
    return found


def read(file: Source, settings: IngestSettings) -> tuple[Origin | None, Iterator[Record]]:
    """Where a table has its labels, if it has any, and its rows."""
    if suffix(file.members[0]) == "jsonl":
        return _read_json_lines(file, settings)
    table = listings.open_list(file, settings)
    if (listing := listings.layout(table, settings)) is None or listing.path is None:
        raise CurationError(
            f"{file} needs a header with a `path` column, or names for its columns in ingest.columns. "
            f"Its first row is: {', '.join(listings.first_row(table))[:200]}"
        )
    return (listing.origin if listing.label else None), listing.records()


def lists_images(file: Source, settings: IngestSettings) -> bool:
    try:
        return next(read(file, settings)[1], None) is not None
    except CurationError:
        return False


def _read_json_lines(file: Source, settings: IngestSettings) -> tuple[Origin | None, Iterator[Record]]:
    table = read_table(file, lambda: file.open(file.members[0]), is_data=lambda cells: False)
    rows = ((line, sidecars.parse(text)) for line, text in table.lines() if text.strip())
    line, first = next(rows, (1, {}))
    path, label = Header(list(first)).find("path"), Header(list(first)).find("label", settings.label_column)

    def record(line: int, fields: dict) -> Record:
        if not (name := sidecars.as_text(fields.get(path))):
            raise table.error(line, "expected a JSON object with a `file_name` or `path`.")
        return {PATH: name.removeprefix("./"), **sidecars.record(fields, label)}

    return (sidecars.origin(first, label) if label else None), (record(*row) for row in chain([(line, first)], rows))


@dataclass(frozen=True)
class Join:
    """One table, tied to a source's images."""

    file: Source
    stamp: File
    anchor: Anchor
    split: str | None = None

    @classmethod
    def beside(cls, source: Source, name: str) -> "Join":
        """A table in the source, whose paths start at its own folder."""
        return cls(source.only(name), source.file(name), Anchor("", printable(name[: name.rfind("/") + 1])))

    @classmethod
    def find(cls, file: Source, source: Source, images: Iterable[str], settings: IngestSettings) -> "Join | None":
        """None, if the table names none of the source's images."""
        paths = [record[PATH] for record in islice(read(file, settings)[1], ANCHOR_ROWS)]
        if not (found := anchors(paths, images)):
            return None
        [(best, most), *others] = found.most_common(2)
        own = Anchor("", posixpath.join(posixpath.relpath(posixpath.dirname(str(file)), source.folder), ""))
        if 2 * found[own := own._replace(prefix=own.prefix.removeprefix("./"))] >= most:
            best = own
        elif others and others[0][1] == most:
            raise CurationError(
                f"The paths of {file}, such as {paths[0]}, fit both {best.prefix or '.'} and "
                f"{others[0][0].prefix or '.'} in {source}: give the folder that they start at as the source."
            )
        return cls(file, file.file(file.members[0]), best)


@lru_cache(1)
def _load(joins: tuple[Join, ...], settings: IngestSettings) -> pl.DataFrame:
    """A row for each path. A worker reads the tables once, for all its parts."""
    frames = [pl.DataFrame(schema={PATH: pl.String, "label": pl.String})]
    for join in joins:
        for table in tables(read(join.file, settings)[1], 1 << 16):
            frame = pl.DataFrame(table).drop("key", "image")
            if "reason" in frame.columns:
                frame = frame.filter(pl.col("reason").ne_missing(Cause.METADATA.value))
            if join.split:
                frame = frame.with_columns(pl.lit(join.split).alias(splits.COLUMN))
            path = join.anchor.prefix + pl.col(PATH).str.strip_prefix(join.anchor.strip).str.replace(EXTENSION, "")
            frames.append(frame.with_columns(path.alias(PATH), pl.col("label").replace("", None)))
    rows = pl.concat(frames, how="diagonal_relaxed").group_by(PATH)
    return rows.agg(pl.all().drop_nulls().first(), _labels=pl.col("label").drop_nulls().n_unique())


def apply(joins: tuple[Join, ...], settings: IngestSettings, table: pa.Table, takes_labels: bool) -> pa.Table:
    """The records with the tables' columns, which win over their own."""
    paths = pl.Series(table[PATH if PATH in table.column_names else "key"]).str.replace(EXTENSION, "")
    rows = paths.to_frame(PATH).join(_load(joins, settings), on=PATH, how="left", maintain_order="left")
    for name in rows.drop(PATH, "label", "_labels").columns:
        values = rows[name].fill_null(pl.Series(table[name])) if name in table.column_names else rows[name]
        table = with_column(table, name, values.to_arrow().cast(_kind(values)))
    if not takes_labels:
        return table
    table = with_column(table, "label", rows["label"].to_arrow().cast(pa.string()))
    return reject(table, (rows["_labels"] > 1).fill_null(False), Cause.DAMAGED_RECORD, "the tables give it two labels")


def _kind(values: pl.Series) -> pa.DataType:
    return pa.list_(pa.float64()) if values.dtype == pl.List else pa.string()
