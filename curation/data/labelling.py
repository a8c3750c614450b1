"""What is done to the records of any format: tables are joined, labels taken from paths, and splits marked."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from curation.data import joins, splits
from curation.data.files import Source
from curation.data.joins import Join
from curation.data.records import PATH, Cause, Origin, Part, reject, with_column
from curation.data.settings import IngestSettings
from curation.errors import CurationError


def finish(parts: Sequence[Part], source: Source, tables: tuple[Join, ...], settings: IngestSettings) -> list[Part]:
    """The same parts, whose records have their final labels."""
    tables, chosen = tables or (parts[0].tables if parts else ()), None
    if settings.labels == "none":
        chosen = Origin("nowhere (ingest.labels is none)", "")
    elif settings.label_pattern:
        change, is_tree = "Change ingest.label_pattern.", any(part.origin.is_tree for part in parts[:1])
        chosen = Origin(
            f"ingest.label_pattern {settings.label_pattern}", change, "ingest.label_pattern does not match", is_tree
        )
    from_tables = None if chosen or settings.label_depth else _origin_in(tables, settings)
    if tables and settings.label_column and not from_tables and parts[0].origin.is_tree and not settings.label_depth:
        raise CurationError(f"{tables[0].file} has no `{settings.label_column}`, which ingest.label_column names.")
    split_of = splits.of_siblings(source.members)
    stamps = [(str(join.file), join.stamp, join.anchor, join.split) for join in tables]

    def finished(part: Part) -> Part:
        origin, split = chosen or from_tables or part.origin, split_of.get(part.member, source.split)
        read = partial(_read, part.read, tables, from_tables is not None, origin, split, settings)
        return replace(part, inputs=(part.inputs, stamps, split), read=read, origin=origin)

    return list(map(finished, parts))


def _origin_in(tables: tuple[Join, ...], settings: IngestSettings) -> Origin | None:
    if not (origins := [origin for join in tables if (origin := joins.read(join.file, settings)[0])]):
        return None
    what = " and ".join(list(dict.fromkeys(origin.what for origin in origins))[:3])
    return Origin(
        what,
        f"{origins[0].change} With ingest.label_depth, folders name the people.",
        f"the image has no label in {what}",
    )


def _read(
    read: Callable[[], Iterator[pa.Table]],
    tables: tuple[Join, ...],
    takes_labels: bool,
    origin: Origin,
    split: str | None,
    settings: IngestSettings,
) -> Iterator[pa.Table]:
    for table in read():
        if tables:
            table = joins.apply(tables, settings, table, takes_labels)
        if settings.labels == "none":
            table = with_column(table, "label", table["key"])
        elif settings.label_pattern:
            search = re.compile(settings.label_pattern).search
            paths = table[PATH if PATH in table.column_names else "key"].to_pylist()
            labels = [match[1] if (match := search(path or "")) else None for path in paths]
            table = with_column(table, "label", pa.array(labels, pa.string()))
        if split:
            table = with_column(table, splits.COLUMN, pa.repeat(split, len(table)))
        for name, cause, detail in (
            ("key", Cause.NO_KEY, "the key is empty"),
            ("label", Cause.NO_LABEL, origin.absent),
        ):
            table = reject(table, pc.equal(pc.utf8_trim_whitespace(table[name]), "").fill_null(True), cause, detail)
        yield table.drop_columns([PATH] if PATH in table.column_names else [])
