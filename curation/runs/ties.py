"""Tie a verdict to the image that it was about, where its name may come to mean another.

Row numbers shift when rows are deleted, and `name~2` may be someone else in the next run. So a file beside the
overrides keeps the digest of the image that each such name first meant. A new source may repeat any name, so the file
also keeps the source that each was in.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import polars as pl
import xxhash

from curation import schema, storage
from curation.cleaning.decide.override_file import Line, read_lines, spellings
from curation.cleaning.decide.verdicts import VERDICTS, Subject
from curation.data.shards import Manifest, content_digests
from curation.errors import CurationError
from curation.runs.names import NEW_NAME, UNREAD, Names
from curation.runs.run import Run

FORGOTTEN = ".forgotten"  # ends the name of a tie that marks a verdict on someone who was forgotten
OF_IMAGES = ("key", "group")  # the kinds of subject that are named by an image


@dataclass(frozen=True)
class Mention:
    """One side of a verdict."""

    id: str  # the same for as long as the line says the same
    line: Line
    side: str
    kind: str  # as in VERDICTS

    @property
    def cell(self) -> str:
        return self.line.cells[self.side]

    @property
    def source(self) -> str:
        return self.line.cells[f"source_{self.side}"]

    def find(self, names: Names, tied_source: str = "") -> Subject:
        return names.find(self.kind, self.cell, self.source if self.source.strip() else tied_source, self.side)

    def tie_to_source(self, names: Names, tied_source: str = "") -> "dict[str, Tie]":
        """Nothing for a line that states its source."""
        place = None if self.source.strip() else names.source_of(self.kind, self.cell, tied_source)
        return {self.id: Tie(source=place[0])} if place else {}

    @property
    def may_shift(self) -> bool:
        is_number = self.kind in OF_IMAGES and spellings(self.cell)[-1].isdigit()
        return is_number or (self.kind == "person" and bool(NEW_NAME.search(self.cell)))


def mentions(lines: list[Line]) -> Iterator[Mention]:
    seen: Counter[tuple[str, ...]] = Counter()
    for line in lines:
        seen[said := (line.verdict, *(spellings(line.cells[side])[-1] for side in "ab"))] += 1
        for kind, side in zip(VERDICTS.get(line.verdict, ()) if line.is_verdict else (), "ab", strict=False):
            source = line.cells[f"source_{side}"].strip()
            yield Mention(storage.digest(said, seen[said], side, source), line, side, kind)


@dataclass(frozen=True)
class Tie:
    key: str = ""  # as last seen
    image: str | None = None  # its digest; none for a record that could not be read, or if the store was gone
    label: str | None = None  # a digest, to tell copies apart
    labels: str = ""  # the digest of all the rows' labels, in order
    ends: tuple[str | None, ...] = ()  # of the first and last image, which change when all are embedded anew
    source: str = ""


class Rows:
    """A run's images by content. `images` has their `source`, `key` and `label`."""

    def __init__(self, images: pl.DataFrame, rejects: pl.DataFrame, embeddings: Callable[[], Manifest]) -> None:
        self.images, self.rejects, self.embeddings = images, rejects, cache(embeddings)
        self.last = len(images) - 1
        self._known: dict[int, str] = {}  # digests, by row

    def _digests(self, rows: np.ndarray) -> pl.Series:
        tables = self.embeddings().take(rows, [self._content])
        return pl.concat([pl.Series(dtype=pl.String), *(pl.Series(content_digests(table)) for table in tables)])

    @cached_property
    def _content(self) -> str:
        has_files = all(schema.FILE_DIGEST in schema.column_names(name) for name in self.embeddings().locations)
        return schema.FILE_DIGEST if has_files else "embedding"

    @cached_property
    def _labels(self) -> str:
        return xxhash.xxh3_64_hexdigest(self.images["label"].cast(pl.String).str.join("\0").item().encode())

    @cached_property
    def sources(self) -> set[str]:
        return {*self.images["source"].unique(), *self.rejects["source"].unique()}

    @cached_property
    def numbered(self) -> set[str]:
        """The sources whose keys count their records. Other numbers are the user's own identifiers, and stay."""
        keys = pl.concat(table.select(pl.col("source").cast(pl.String), "key") for table in (self.images, self.rejects))
        last = keys.group_by("source").agg(counts=pl.col("key").cast(pl.Int64, strict=False).max() <= pl.len())
        return set(last.filter("counts")["source"])

    def tie(self, found: list[tuple[Mention, int]]) -> dict[str, Tie]:
        """For those of the mentions, each with its image, whose name may shift."""
        found = [
            (mention, row)
            for mention, row in found
            if mention.may_shift
            and (row == UNREAD or "~" in mention.cell or self.images["source"][row] in self.numbered)
        ]
        if not found:
            return {}
        rows, digest = sorted({0, self.last, *(row for _, row in found)} - {UNREAD, *self._known}), self._known
        with suppress(CurationError):  # the store is gone: the ties then hold only while the rows stay as they are
            digest.update(zip(rows, self._digests(np.array(rows, int)), strict=True))

        named, ends = self.images.select("source", "key", "label"), (digest.get(0), digest.get(self.last))

        def made(mention: Mention, row: int) -> Tie:
            source, key, label = named.row(row) if row != UNREAD else ("", mention.cell, None)
            return Tie(key, digest.get(row), storage.digest(label), self._labels, ends, source)

        return {mention.id: made(mention, row) for mention, row in found}

    def _with_digests(self, which: pl.Expr) -> pl.DataFrame:
        rows = self.images.with_row_index().filter(which)
        return rows.with_columns(image=self._digests(rows["index"].to_numpy().astype(np.int64)))

    def follow(self, ties: list[Tie]) -> dict[Tie, int]:
        """The row where each image is now, for those that are found."""
        if not (ties := [tie for tie in ties if tie.image]):
            return {}
        found: dict[Tie, int] = {}
        for source in sorted({tie.source for tie in ties}):  # which may have been renamed
            within = pl.col("source") == source if source in self.sources else pl.lit(True)
            found |= self._follow([tie for tie in ties if tie.source == source], within)
        return found | self._follow([tie for tie in ties if tie not in found], pl.lit(True))

    def _follow(self, ties: list[Tie], within: pl.Expr) -> dict[Tie, int]:
        named = self._with_digests(within & pl.col("key").is_in([tie.key for tie in ties])).reverse()
        there = {(key, image): row for row, key, image in named.select("index", "key", "image").iter_rows()}
        if moved := [tie for tie in ties if (tie.key, tie.image) not in there]:
            copies = self._with_digests(within).filter(pl.col("image").is_in([tie.image for tie in moved]))
            copies_of = copies.partition_by("image", as_dict=True)
            taken = {there.get((tie.key, tie.image)) for tie in ties}
            for tie in (tie for tie in moved if (tie.key, tie.image) not in there and (tie.image,) in copies_of):
                rows = copies_of[tie.image,].select("index", "label").iter_rows()
                row = min((storage.digest(label) != tie.label, row in taken, row) for row, label in rows)[-1]
                taken.add(there.setdefault((tie.key, tie.image), row))
        return {tie: there[tie.key, tie.image] for tie in ties if (tie.key, tie.image) in there}

    def are_in_place(self, tie: Tie) -> bool:
        """Whether an image that is not found still has its name: the rows are the same, only embedded anew."""
        return tie.labels == self._labels and (not tie.image or not {*tie.ends} & self._ends)

    @cached_property
    def _ends(self) -> set[str]:
        return set(self._digests(np.unique([0, self.last])))


def file_of(overrides: str) -> Path:
    return (path := Path(overrides).expanduser().resolve()).with_name(f"{path.name}.lock")


def load(overrides: str) -> dict[str, Tie]:
    if not (file := file_of(overrides)).exists():
        return {}
    try:
        return {
            name: Tie(**tie | {"ends": tuple(tie.get("ends", ()))})
            for name, tie in schema.read_json(file)["ties"].items()
        }
    except (KeyError, TypeError, AttributeError) as error:
        raise CurationError(f"{file} does not hold the ties that curation writes: move it away.") from error


def save(overrides: str, ties: dict[str, Tie]) -> None:
    if ties == (saved := load(overrides)):
        return
    stated = {name: {k: v for k, v in asdict(tie).items() if v} for name, tie in sorted(ties.items())}
    try:
        schema.write_json(file_of(overrides), {"ties": stated})
    except OSError as error:
        # Without its source, a name that comes to be in two is an error, and so never lands on the wrong one.
        if any(tie.key or tie.image for _, tie in ties.items() ^ saved.items()):
            raise CurationError(
                f"Cannot write {file_of(overrides)}, which ties row numbers to their images ({error.strerror}): "
                "keep the overrides in a folder that you may write to."
            ) from error


def mark_forgotten(overrides: str, lines: set[int], digest: str) -> None:
    """Tie these lines to a forgotten image, so that a run that has forgotten it passes them over."""
    ties = load(overrides)
    for mention in (mention for mention in mentions(read_lines(overrides)) if mention.line.number in lines):
        ties[f"{mention.id}{FORGOTTEN}"] = Tie(image=digest)
    save(overrides, ties)


def standing(ties: dict[str, Tie], said: Iterable[Mention]) -> dict[str, Tie]:
    """Without the ties of lines that have gone."""
    wanted = {mention.id for mention in said}
    return {name: tie for name, tie in ties.items() if name.removesuffix(FORGOTTEN) in wanted}


def tie_to_last_run(run: Run) -> None:
    """New verdicts were written from the last finished run, so they mean its images, whatever the sources hold now."""
    if not (overrides := run.config.merge.overrides) or not Path(overrides).expanduser().is_file():
        return
    ties = standing(load(overrides), said := list(mentions(read_lines(overrides))))
    open_ = (mention for mention in said if mention.may_shift or not (mention.source.strip() or mention.kind == "tag"))
    if not (new := [mention for mention in open_ if mention.id not in ties]):
        return save(overrides, ties)
    with suppress(CurationError):  # there is no such run
        (last := Run.open(run.out)).check()
        label_map = pl.DataFrame(
            schema.read_table(last.label_map, ["source", "key", "original_label", "identity", "similarity"])
        )
        rows, manifest = label_map.rename({"original_label": "label"}), last.manifest("extract")
        images, rejects = rows[: manifest.rows], rows[manifest.rows :]
        names = Names(images, np.zeros(len(images), int), rejects, [m.cell for m in new], lambda: label_map, last)
        found = []
        for mention in new:
            with suppress(ValueError):  # for `merge` to report
                kind, row = mention.find(names)
                ties |= mention.tie_to_source(names)
                found += [(mention, row)] * (kind in OF_IMAGES)
        ties |= Rows(images, rejects, lambda: manifest).tie(found)
    save(overrides, ties)
