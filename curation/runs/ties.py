"""Tie a verdict to the image that it was about, where its name may come to mean another.

Row numbers shift when rows are deleted, and `name~2` may be someone else in the next run. So a file beside the
overrides keeps the digest of the image that each such name first meant.
"""

from collections import Counter
from collections.abc import Callable, Iterator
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
from curation.data.shards import Manifest, content_column, content_digests
from curation.errors import CurationError
from curation.runs.names import NEW_NAME, UNREAD, Names
from curation.runs.run import Run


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

    def find(self, names: Names) -> Subject:
        return names.find(self.kind, self.cell, self.line.cells[f"source_{self.side}"], self.side)

    @property
    def may_shift(self) -> bool:
        is_number = self.kind == "key" and spellings(self.cell)[-1].isdigit()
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
    key: str  # as last seen
    image: str | None  # its digest; none for a record that could not be read
    label: str | None  # a digest, to tell copies apart
    labels: str  # of all the rows' labels, in order
    first: str  # the digest of the first image, which changes when all are embedded or encoded anew


class Rows:
    """A run's images by content. `images` has their `source`, `key` and `label`."""

    def __init__(self, images: pl.DataFrame, rejects: pl.DataFrame, embeddings: Callable[[], Manifest]) -> None:
        self.images, self.rejects, self.embeddings = images, rejects, cache(embeddings)

    def _digests(self, rows: np.ndarray) -> pl.Series:
        manifest = self.embeddings()
        columns = [content_column(schema.column_names(location)) for location in manifest.locations]
        tables = manifest.take(rows, [schema.FILE_DIGEST if set(columns) == {schema.FILE_DIGEST} else "embedding"])
        return pl.concat([pl.Series(dtype=pl.String), *(pl.Series(content_digests(table)) for table in tables)])

    @cached_property
    def _labels(self) -> str:
        return xxhash.xxh3_64_hexdigest(self.images["label"].str.join("\0").item().encode())

    @cached_property
    def numbered(self) -> set[str]:
        """The sources whose keys count their records. Other numbers are the user's own identifiers, and stay."""
        keys = pl.concat(table.select("source", "key") for table in (self.images, self.rejects))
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
        rows = np.unique([0, *(row for _, row in found if row != UNREAD)])
        digest = dict(zip(rows.tolist(), self._digests(rows), strict=True))

        def made(mention: Mention, row: int) -> Tie:
            if row == UNREAD:
                return Tie(mention.cell, None, None, self._labels, digest[0])
            label = storage.digest(self.images["label"][row])
            return Tie(self.images["key"][row], digest[row], label, self._labels, digest[0])

        return {mention.id: made(mention, row) for mention, row in found}

    def follow(self, ties: list[Tie]) -> dict[Tie, int | None]:
        """The row where each image is now, if anywhere. One whose name still holds, whatever it shows, is left out."""
        if not ties:
            return {}
        images = self.images.with_row_index()
        named = images.filter(pl.col("key").is_in([tie.key for tie in ties]) | (pl.col("index") == 0))
        named = named.with_columns(image=self._digests(named["index"].to_numpy().astype(np.int64)))
        there = {(key, image): row for row, key, image in named.select("index", "key", "image").iter_rows()}
        lost = [tie for tie in ties if (tie.key, tie.image) not in there]
        made_anew = {t for t in lost if t.labels == self._labels and (not t.image or t.first != named["image"][0])}
        if searched := [tie for tie in lost if tie.image]:
            images = images.with_columns(image=self._digests(np.arange(len(images))))
            copies = images.filter(pl.col("image").is_in([tie.image for tie in searched])).partition_by(
                "image", as_dict=True
            )
            taken = {there.get((tie.key, tie.image)) for tie in ties}
            for tie in searched:
                if (tie.key, tie.image) not in there and (tie.image,) in copies:
                    rows = copies[tie.image,].select("index", "label").iter_rows()
                    row = min((storage.digest(label) != tie.label, row in taken, row) for row, label in rows)[-1]
                    taken.add(there.setdefault((tie.key, tie.image), row))
        found = {tie: there.get((tie.key, tie.image)) for tie in ties}
        return {tie: row for tie, row in found.items() if row is not None or tie not in made_anew}


def file_of(overrides: str) -> Path:
    return (path := Path(overrides).expanduser().resolve()).with_name(f"{path.name}.lock")


def load(overrides: str) -> dict[str, Tie]:
    if not (file := file_of(overrides)).exists():
        return {}
    try:
        return {name: Tie(**tie) for name, tie in schema.read_json(file)["ties"].items()}
    except (KeyError, TypeError, AttributeError) as error:
        raise CurationError(f"{file} does not hold the ties that curation writes: move it away.") from error


def save(overrides: str, ties: dict[str, Tie]) -> None:
    if ties != load(overrides):
        try:
            schema.write_json(file_of(overrides), {"ties": {name: asdict(tie) for name, tie in sorted(ties.items())}})
        except OSError as error:
            raise CurationError(
                f"Cannot write {file_of(overrides)}, which ties row numbers to their images ({error.strerror}): "
                "keep the overrides in a folder that you may write to."
            ) from error


def tie_to_last_run(run: Run) -> None:
    """New verdicts were written from the last finished run, so they mean its images, whatever the sources hold now."""
    if not (overrides := run.config.merge.overrides) or not Path(overrides).expanduser().is_file():
        return
    ties = load(overrides)
    if not (new := [m for m in mentions(read_lines(overrides)) if m.may_shift and m.id not in ties]):
        return
    with suppress(CurationError):  # there is no such run, or its store is gone
        (last := Run.open(run.out)).check()
        label_map = pl.DataFrame(
            schema.read_table(last.label_map, ["source", "key", "original_label", "identity", "similarity"])
        )
        rows, manifest = label_map.rename({"original_label": "label"}), last.manifest("extract")
        images, rejects = rows[: manifest.rows], rows[manifest.rows :]
        names = Names(images, np.zeros(len(images), int), rejects, [m.cell for m in new], lambda: label_map)
        found = []
        for mention in new:
            with suppress(ValueError):  # for `merge` to report
                kind, row = mention.find(names)
                found += [(mention, row)] * (kind == "key")
        ties |= Rows(images, rejects, lambda: manifest).tie(found)
    save(overrides, ties)
