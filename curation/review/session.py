"""One review of one run: its open questions, the answers given so far, and applying them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import RLock

import numpy as np
import polars as pl

from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.review.answers import Answer
from curation.review.audit import Audit
from curation.review.book import Book, Change, Plan
from curation.review.catalog import Catalog
from curation.review.wording import Row
from curation.runs import draft, records, verdicts
from curation.runs.run import LEAKAGE, SUMMARY, Run

BATCH = 200  # questions read at a time


@dataclass(frozen=True)
class Step:
    id: int
    text: str  # what the answer was
    page: str  # where it was given
    change: Change


class Session:
    """`merge` reruns the stages that follow from the overrides, and `embeddings` gives a run's."""

    def __init__(
        self, out: Path, file: Path, merge: Callable[[Run], None], embeddings: Callable[[Run], Manifest]
    ) -> None:
        self.out, self.file, self.merge, self.embeddings = out, file, merge, embeddings
        self.lock, self.version = RLock(), ""
        self.inputs: object = None  # of the label map
        self.steps: list[Step] = []
        self.answers = self.shown = 0
        self.moved: pl.DataFrame | None = None  # by the last Apply: `row`, `before` and `after`
        self._load()

    def _load(self) -> None:
        with Run.open(self.out).whole() as run:
            version, record = records.digest(run.summary) or "", records.read(run.summary)
            if (inputs := record and record.inputs) != self.inputs:  # other photos have these rows now
                self.steps, self.moved, self.inputs = [], None, inputs
            shown = self.shown
            for part in ("catalog", "book", "audit"):  # so that two results are never in memory together
                vars(self).pop(part, None)
            self.catalog = Catalog(run)
            self.catalog.prepare()
            self.shown = int(self.catalog.shown.sum())
            if self.shown < shown:  # they may name someone who has been removed since
                self.steps, self.moved = [], None
        self.book, self.version = Book(self.catalog, self.file, self.embeddings), version
        self.audit = Audit(self.catalog, self.file.with_name(f"{self.file.name}.audit"))

    @contextmanager
    def current(self) -> Iterator[None]:
        """For each request: one at a time, on the run and the file as they are now."""
        with self.lock:
            if records.digest(self.out / SUMMARY) != self.version:
                self.version = ""
                self._load()
            self.book.refresh()
            yield

    @property
    def is_applied(self) -> bool:
        record = records.read(self.catalog.run.summary)
        if applied := record and record.files.get("merge.overrides"):
            return applied == records.digest(self.file)
        return len(self.book.standing) == self.catalog.results.summary["overrides"]

    @property
    def has_leakage(self) -> bool:
        return (self.out / LEAKAGE).exists()

    def questions(self, start: int = 1) -> Iterator[Row]:
        """From this rank on, those that no verdict in the file answers."""
        fates, are_related = self.book.fates, self.book.relations()
        while rows := self._ranks(start, BATCH):
            for row in rows:
                is_pair = row["kind"] in ("same_person", "two_people")
                if (not is_pair and row["row"] not in fates) or (
                    is_pair and not self._settled(row, fates) and not are_related(row["row"], row["other_row"])
                ):
                    yield row
            start += BATCH

    def _settled(self, pair: Row, fates: dict) -> bool:
        """Whether one side has been placed photo by photo."""
        return any(all(row in fates for row in self.catalog.side(pair[end]).tolist()) for end in ("row", "other_row"))

    def question(self, rank: int) -> Row:
        if rank < 1 or not (rows := self._ranks(rank, 1)):
            raise CurationError(f"There is no question {rank}.")
        return rows[0]

    def _ranks(self, start: int, count: int) -> list[Row]:
        table = self.catalog.results.review.slice(min(start, 1 << 31) - 1, count).collect()
        if "row" not in table.columns:  # as release 0.1.0 wrote it
            rows = self.catalog.names.select(pl.col("source").cast(pl.String), "key").with_row_index("row")
            table = table.join(rows, ["source", "key"], "left", maintain_order="left").with_columns(images=1)
            others = rows.select(pl.all().name.prefix("other_"))
            table = table.join(others, ["other_source", "other_key"], "left", maintain_order="left")
        return table.to_dicts()

    def answer(self, answer: Answer, text: str, page: str = "", confirmed: str | None = None) -> Plan | None:
        """Save it. If it replaces verdicts, return its plan instead, until `confirmed` is the id of that."""
        with draft.locked(self.catalog.run):
            verdicts.adopt(Run.open(self.out), self.file)
            self.book.refresh()
            if (plan := self.book.plan(answer)).replaced and confirmed != plan.id:
                return plan
            if plan.added or plan.replaced or plan.widened:
                self.answers += 1
                self.steps.append(Step(self.answers, text, page, self.book.write(plan)))
        return None

    def undo(self) -> Step:
        with draft.locked(self.catalog.run):
            self.book.refresh()
            self.book.undo(self.steps[-1].change)
        return self.steps.pop()

    def apply(self) -> None:
        person, names = self.catalog.person, self.catalog.identity
        self.merge(verdicts.adopt(Run.open(self.out), self.file))
        self._load()
        self.book.refresh()
        now = np.array([*(self.catalog.number.get(name, -2) for name in names), -1])[person]
        rows = np.flatnonzero((now != self.catalog.person) & self.catalog.shown)
        sides = {"before": (names, person), "after": (self.catalog.identity, self.catalog.person)}
        named = {name: text.gather(pl.Series(number[rows]).replace(-1, None)) for name, (text, number) in sides.items()}
        self.moved = pl.DataFrame({"row": rows, **named})
