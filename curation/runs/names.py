"""What the names in a verdict stand for: images, original labels, and the people that cleaning found."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property

import numpy as np
import polars as pl
import xxhash

from curation.cleaning import evidence_file
from curation.cleaning.decide.override_file import spellings
from curation.cleaning.decide.verdicts import Subject
from curation.runs.run import Run

UNREAD = -1  # the number of an image that ingest rejected, or of a label that has no other
NEW_NAME = re.compile(r"~\d+\s*$")
NAMED_BY = {"person": "label", "group": "key"}  # kinds of subject that go by the name of another


def tag(text: str) -> Subject:
    return "tag", xxhash.xxh3_64_intdigest(text.encode())


class Unknown(ValueError):
    """The run has nothing of that name."""


class Names:
    """`images` and `rejects` have `source`, `key` and `label`, and `given` numbers the labels of `images`.

    Only the cells in `wanted` can be looked up. `label_map` is called for if one of them is a new name, and the
    evidence of `run` if one is a label of several sources.
    """

    def __init__(
        self,
        images: pl.DataFrame,
        given: np.ndarray,
        rejects: pl.DataFrame,
        wanted: Iterable[str],
        label_map: Callable[[], pl.DataFrame],
        run: Run,
    ) -> None:
        self.images, self.run, self.label_map = images, run, cache(label_map)
        self.known: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        texts = [text for cell in wanted for text in spellings(cell)]
        for kind, numbers in (("key", np.arange(len(images))), ("label", given)):
            for table in (rejects.with_columns(number=UNREAD), images.with_columns(number=numbers)):
                named = table.filter(pl.col(kind).is_in(texts)).select("source", kind, "number").unique()
                for source, name, number in named.iter_rows():
                    self.known[kind, name][source] = number

    def has(self, cell: str) -> bool:
        return any((kind, text) in self.known for kind in ("key", "label") for text in spellings(cell))

    @cached_property
    def _shared(self) -> set[str]:
        """The names that are one label in all sources that have them."""
        labels = self.images.select("label", given=evidence_file.given(self.run.path("evolve"))).unique()
        return set(labels.filter(pl.col("label").is_unique())["label"])

    def source_of(self, kind: str, cell: str, source: str = "", side: str = "a") -> tuple[str, int] | None:
        """The source and the number of a key or label, if there is one of that name."""
        own = NAMED_BY.get(kind, kind)
        if (name := next((text for text in spellings(cell) if (own, text) in self.known), None)) is None:
            return None
        places = self.known[own, name]
        if not source.strip() and (len(places) == 1 or (own == "label" and name in self._shared)):
            return min(places.items(), key=lambda place: (place[1] == UNREAD, place[0]))
        if found := next((text for text in spellings(source) if text in places), None):
            return found, places[found]
        raise ValueError(f"{own} {cell!r} is in {', '.join(sorted(places))}: source_{side} must name one of these")

    def find(self, kind: str, cell: str, source: str = "", side: str = "a") -> Subject:
        """`kind` is as in VERDICTS. A person is a label, or else a new name, for its most typical image."""
        if kind == "tag" and cell.strip():
            return tag(spellings(cell)[-1])
        if place := self.source_of(kind, cell, source, side):
            return "label" if kind == "person" else kind, place[1]
        own = NAMED_BY.get(kind, kind)
        if kind == "person" and NEW_NAME.search(cell):
            rows = self.label_map().with_row_index().filter(pl.col("identity").is_in(spellings(cell)))
            if len(rows):
                return "key", rows.sort("similarity", "index")["index"][-1]
        raise Unknown(f"there is no {own} {cell!r}" if cell.strip() else f"column {side} needs a {own}")
