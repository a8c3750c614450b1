"""What truthful answers to the first questions gain, and whether the audit's interval holds the true error.

    python benchmarks/review.py CASE.parquet [QUESTIONS]

CASE is made by wildbench.py, with its truth beside it.
"""

import sys
import tempfile
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

import curation
from curation.commands.review import open_session
from curation.evaluation.cleaning import label_error
from curation.review import cards
from curation.review.answers import Answer, Drop, GiveBack, Place, Relate
from curation.review.audit import Audit
from curation.review.catalog import Catalog
from curation.review.wording import Row

AUDITED = 300


class Reviewer:
    """Knows who is in each photo, and takes a group for the person whom most of its photos show."""

    def __init__(self, catalog: Catalog, truth: np.ndarray) -> None:
        self.catalog, self.truth = catalog, truth

    def who(self, rows: np.ndarray) -> int:
        people, counts = np.unique(self.truth[rows], return_counts=True)
        return people[counts.argmax()] if 2 * counts.max() >= len(rows) and len(rows) else -1

    def shows(self, row: int, others: np.ndarray) -> bool:
        others = others[others != row]
        return (
            len(others) > 0
            and self.truth[row] >= 0
            and 2 * (self.truth[others] == self.truth[row]).sum() >= len(others)
        )

    def is_true(self, answer: Answer) -> bool:
        match answer:
            case Relate(first, second, same):
                return same == (self.who(first) == self.who(second) >= 0)
            case Place(rows, person):
                return self.shows(rows[0], self.catalog.members(person))
            case GiveBack(rows):
                return self.shows(rows[0], self.catalog.under([self.catalog.given[rows[0]]]))
        return False

    def choose(self, card: cards.Card) -> Answer:
        answers = [answer for _, answer in card.choices]
        return next(filter(self.is_true, answers), None) or next(a for a in answers if isinstance(a, Drop))

    def is_right(self, row: int) -> bool:
        """As the audit asks: a kept photo shows its person, and a dropped one does not show its label's."""
        catalog = self.catalog
        if catalog.person[row] < 0:
            return not self.shows(row, catalog.members(catalog.main[catalog.given[row]]))
        return len(members := catalog.side(row)) == 1 or self.shows(row, members)


def by_doubt(questions: Iterable[Row]) -> list[Row]:
    """The order of release 0.1.0."""
    return sorted(questions, key=lambda question: -question["confidence"])


def main(case: Path, count: int, folder: Path) -> None:
    for name, order in (("by doubt", by_doubt), ("by gain", iter)):
        (folder / "overrides.csv").write_text("")
        keys = curation.clean(case, folder / "run", overrides=folder / "overrides.csv").judged.select("key").collect()
        truth = keys.join(pl.read_parquet(case.with_suffix(".truth.parquet")), "key", maintain_order="left")["person"]
        session = open_session(folder / "run")
        reviewer = Reviewer(
            session.catalog, np.where(truth < 0, -1 - np.arange(len(truth)), truth)
        )  # nobody: each apart
        before = label_error(session.catalog.person, reviewer.truth)
        if name == "by doubt":
            audit(reviewer, folder)
        with session.current():
            for question in islice(order(session.questions()), count):
                answer = reviewer.choose(cards.question(session.catalog, question))
                if plan := session.answer(answer, ""):
                    session.answer(answer, "", confirmed=plan.id)
            session.apply()
        after = label_error(session.catalog.person, reviewer.truth)
        print(f"{name}: error {before:.4f} -> {after:.4f}, {before - after:.4f} removed by {count} answers")


def audit(reviewer: Reviewer, folder: Path) -> None:
    right = [reviewer.is_right(row) for row in range(len(reviewer.truth))]
    error, held = 1 - np.mean(right), 0
    for seed in range(10):
        sample = Audit(reviewer.catalog, folder / f"audit{seed}", seed)
        for _ in range(AUDITED):
            sample.answer(row := sample.next(), bool(right[row]))
        low, high = sample.estimate().interval
        held += low <= error <= high
    print(f"audit of {AUDITED}: the interval holds the true {error:.4f} in {held} of 10 seeds")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 200, Path(scratch))
