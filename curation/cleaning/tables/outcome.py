"""Decisions joined with names: the label map, the events and the table of original labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from curation import schema
from curation.arrays.grouping import best_of, cells, lookup
from curation.cleaning.constants import MIN_DOUBT
from curation.cleaning.decide.decisions import Decisions
from curation.cleaning.evidence import Evidence
from curation.cleaning.model.scores import sigmoid
from curation.schema import ACTIONS, REASONS, Action, Reason


def pick(values: pl.Series, index: np.ndarray) -> pl.Series:
    """values[index], with null where the index is -1."""
    return values.gather(nullable(index))


def nullable(numbers: np.ndarray) -> pl.Series:
    return pl.Series(numbers, dtype=pl.Int64).replace(-1, None)


@dataclass(frozen=True)
class Outcome:
    images: pl.DataFrame  # source, key, label, norm
    rejects: pl.DataFrame  # source, key, label, reason
    evidence: Evidence
    decisions: Decisions
    retired: frozenset[str] = frozenset()  # the names of removed people, which pass to nobody else

    @cached_property
    def removed(self) -> np.ndarray:
        return self.decisions.because(Reason.REMOVED)

    @cached_property
    def face(self) -> np.ndarray:
        """For each sub-center, the most typical image from its own label; -1 if none is left."""
        subcenter, rows = self.decisions.subcenter, np.flatnonzero(self.decisions.subcenter >= 0)
        typical = np.nan_to_num(self.evidence.placement["similarity"]) - 2 * self.decisions.did(Action.RELABEL)
        return lookup(rows, best_of(subcenter[rows], typical[rows], len(self.decisions.subcenter_label)))

    @cached_property
    def namesake(self) -> np.ndarray:
        """For each new label, an image with the original label that most of its images had."""
        label, given = self.decisions.label, self.evidence.given
        new, old, count = cells(label, given)
        name = old[best_of(new, count, label.max() + 1)]
        rows = np.flatnonzero(lookup(name, label) == given)
        return rows[best_of(label[rows], np.nan_to_num(self.evidence.placement["similarity"][rows]), len(name))]

    @cached_property
    def identity(self) -> pl.Series:
        """A unique name for each new label. The plain name goes to the main person of the label that had it."""
        names = self.images["label"].gather(self.namesake)
        main = self.decisions.main[self.evidence.given[self.namesake]] == np.arange(len(names))
        table = pl.DataFrame({"name": names, "main": main}).with_row_index().sort(~pl.col("main"), "index")
        taken, last, unique = {*self.images["label"].unique(), *self.retired}, dict[str, int](), names.to_list()
        for name, index in table.filter(~pl.col("name").is_first_distinct()).select("name", "index").iter_rows():
            while unique[index] in taken:
                last[name] = last.get(name, 1) + 1
                unique[index] = f"{name}~{last[name]}"
        return pl.Series(unique, dtype=pl.String)

    def describe(self, image: np.ndarray, other: np.ndarray) -> dict[str, pl.Series]:
        """The columns that name two images."""
        first = {"source": "source", "key": "key", "original_label": "label"}
        second = {"other_source": "source", "other_key": "key", "other_label": "label"}
        return {
            name: pick(self.images[column], np.where(lookup(self.removed, rows, True), -1, rows))
            for rows, columns in ((image, first), (other, second))
            for name, column in columns.items()
        }

    def label_map(self) -> pl.DataFrame:
        evidence, decisions, hidden = self.evidence, self.decisions, self.removed
        nearest = lookup(decisions.subcenter_label, evidence.placement["rival"])
        moved = decisions.did(Action.RELABEL) | decisions.did(Action.MERGE)
        counterpart = np.select(
            [hidden, moved, decisions.did(Action.SPLIT), decisions.did(Action.DROP)],
            [-1, decisions.label, decisions.main[evidence.given], nearest],
            -1,
        )
        original = np.where((evidence.original == np.arange(len(hidden))) | hidden, -1, evidence.original)
        reason = np.where((decisions.reason < 0) & (original >= 0), REASONS.index(Reason.DUPLICATE), decisions.reason)
        numbers = {
            "confidence": decisions.confidence,
            "similarity": evidence.placement["similarity"],
            "quality": self.images["norm"].to_numpy(),
        }
        read = self.images.select("source", "key", original_label="label").with_columns(
            label=nullable(decisions.label),
            identity=pick(self.identity, decisions.label),
            action=pick(pl.Series([str(action) for action in ACTIONS]), decisions.action),
            reason=pick(pl.Series([str(reason) for reason in REASONS]), reason),
            **{name: pl.Series(np.where(hidden, np.nan, x), nan_to_null=True) for name, x in numbers.items()},
            subcenter=nullable(decisions.subcenter),
            counterpart=pick(self.identity, counterpart),
            duplicate_source=pick(self.images["source"], original),
            duplicate_of=pick(self.images["key"], original),
        )
        unread = self.rejects.select("source", "key", "reason", original_label="label", action=pl.lit(str(Action.DROP)))
        return pl.concat([read, unread], how="diagonal").select(schema.LABEL_MAP.names)

    def events(self) -> pl.DataFrame:
        lives, people = self.evidence.lives, self.decisions.people
        last, number, dropped = len(self.evidence.rounds), np.arange(len(lives)), lives["dropped"]
        born = pl.DataFrame(
            {"round": lives["produced"], "subcenter": number, "images": lives["images"]}
            | self.describe(lives["image"], np.full(len(lives), -1))
        )
        parts = [
            born.with_columns(event=pl.lit("produce"), score="images", threshold=2),
            born.with_columns(event=pl.lit("drop"), round=dropped, threshold=2).filter(dropped >= 0),
        ]
        refused = people.refused[sigmoid(people.refused["log_odds"]) >= MIN_DOUBT]
        for event, links in (("merge", people.joins), ("refuse", refused)):
            columns = {"subcenter": links["a"], "other_subcenter": links["b"], "cosine": links["cosine"]}
            columns |= {"score": sigmoid(links["log_odds"])}
            table = pl.DataFrame(columns | self.describe(self.face[links["a"]], self.face[links["b"]]))
            parts.append(table.with_columns(event=pl.lit(event), round=last, threshold=self.decisions.threshold))
        return pl.concat(parts, how="diagonal_relaxed").select(schema.EVENTS.names).sort("round", maintain_order=True)

    def identities(self, label_map: pl.DataFrame) -> pl.DataFrame:
        """N|K^C for each original label: its people, those with two images or more, and those also so elsewhere."""
        given, decisions, labels = self.evidence.given, self.decisions, len(self.decisions.main)
        old, new, count = cells(given, decisions.label)
        cluster = count > 1
        conflict = cluster & (np.bincount(new, cluster)[new] > 1)
        strangers = cells(np.where((decisions.label < 0) & ~self.removed, given, -1), self.evidence.photo)[0]
        found = self.images.select("source", original_label="label")[np.unique(given, return_index=True)[1]]
        found = found.with_columns(
            identity=pick(self.identity, decisions.main),
            subcenter=nullable(decisions.anchor),
            N=np.bincount(old, minlength=labels) + np.bincount(strangers, minlength=labels),
            K=np.bincount(old[cluster], minlength=labels),
            C=np.bincount(old[conflict], minlength=labels),
        )
        names = ["source", "original_label"]
        groups = label_map.drop_nulls("original_label").group_by(names)
        counts = groups.agg(images=pl.len(), **{str(a): (pl.col("action") == str(a)).sum() for a in ACTIONS})
        table = counts.join(found, names, how="left").with_columns(pl.col("N", "K", "C").fill_null(0))
        return table.select(schema.IDENTITIES.names).sort(names)
