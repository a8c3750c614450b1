"""Decisions joined with names: the label map, the events and the table of original labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from curation import schema
from curation.arrays.grouping import best_of, cells, lookup, pair_codes
from curation.cleaning.constants import MIN_DOUBT
from curation.cleaning.decide.decisions import Decisions
from curation.cleaning.evidence import Evidence
from curation.cleaning.model.scores import sigmoid
from curation.cleaning.tables.numbering import Earlier, Numbering, number_people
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
    previous: Earlier | None = None  # whose people keep their numbers and names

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
    def numbering(self) -> Numbering:
        given, similarity = self.evidence.given, self.evidence.placement["similarity"]
        return number_people(self.decisions, given, self.images["label"], similarity, self.previous, self.retired)

    @cached_property
    def source(self) -> np.ndarray:
        """Of each image, as a number."""
        return (
            self.images["source"]
            .cast(pl.Enum(self.images["source"].unique().sort()))
            .to_physical()
            .to_numpy()
            .astype(int)
        )

    @cached_property
    def own_label(self) -> np.ndarray:
        """Each image's label within its source, dense from 0. `Evidence.given` may join those of several sources."""
        given = self.evidence.given
        return np.unique(pair_codes(given, self.source), return_inverse=True)[1] if self.source.any() else given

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
            label=nullable(lookup(self.numbering.number, decisions.label)),
            identity=pick(self.numbering.name, decisions.label),
            action=pick(pl.Series([str(action) for action in ACTIONS]), decisions.action),
            reason=pick(pl.Series([str(reason) for reason in REASONS]), reason),
            **{name: pl.Series(np.where(hidden, np.nan, x), nan_to_null=True) for name, x in numbers.items()},
            subcenter=nullable(decisions.subcenter),
            counterpart=pick(self.numbering.name, counterpart),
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
        own, decisions, first = self.own_label, self.decisions, np.unique(self.own_label, return_index=True)[1]
        given, labels = self.evidence.given[first], len(first)
        old, new, count = cells(own, decisions.label)
        cluster = count > 1
        conflict = cluster & (np.bincount(cells(new[cluster], given[old[cluster]])[0], minlength=len(new))[new] > 1)
        strangers = cells(np.where((decisions.label < 0) & ~self.removed, own, -1), self.evidence.photo)[0]
        found = self.images.select("source", original_label="label")[first]
        found = found.with_columns(
            identity=pick(self.numbering.name, decisions.main[given]),
            subcenter=nullable(decisions.anchor[given]),
            N=np.bincount(old, minlength=labels) + np.bincount(strangers, minlength=labels),
            K=np.bincount(old[cluster], minlength=labels),
            C=np.bincount(old[conflict], minlength=labels),
        )
        names = ["source", "original_label"]
        groups = label_map.drop_nulls("original_label").group_by(names)
        counts = groups.agg(images=pl.len(), **{str(a): (pl.col("action") == str(a)).sum() for a in ACTIONS})
        table = counts.join(found, names, how="left").with_columns(pl.col("N", "K", "C").fill_null(0))
        return table.select(schema.IDENTITIES.names).sort(names)
