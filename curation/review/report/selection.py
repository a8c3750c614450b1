"""Which few of the decisions the report shows, and the faces that stand for each person."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from curation.review.wording import Row
from curation.runs.results import IMAGE_HASH, Results
from curation.schema import Action, Reason

PORTRAIT_FACES, LABEL_FACES, SAMPLE = 3, 6, 50
LABEL, IMAGE = ["source", "original_label"], ["source", "key"]
_TYPICAL_FIRST = [pl.col("duplicate_of").is_not_null(), -pl.col("similarity").fill_null(-1), *map(pl.col, IMAGE)]


def _did(action: Action) -> pl.Expr:
    return pl.col("action") == str(action)


@dataclass(frozen=True)
class Picked:
    """The first rows of a ranking, and how many it has."""

    rows: list[Row]
    total: int


def _pick(rows: pl.LazyFrame, count: int, *order: pl.Expr | str) -> Picked:
    first, total = pl.collect_all([rows.sort(*order, *IMAGE).head(count), rows.select(pl.len())])
    return Picked(first.to_dicts(), total.item())


def _firsts(rows: pl.LazyFrame, groups: list[pl.Expr], count: int) -> list[Row]:
    """The most typical rows of each group, each with its group's `size`."""
    ordered = rows.collect().sort(_TYPICAL_FIRST).with_columns(size=pl.len().over(groups))
    return ordered.filter(pl.int_range(pl.len()).over(groups) < count).to_dicts()


def select(results: Results, cards: int) -> dict[str, Picked]:
    """Rows of the label map for each gallery, least sure first. A row about two images has the second as `other`."""
    judged, ruled = results.judged, pl.col("reason").eq_missing(str(Reason.OVERRIDE))
    open_, original = judged.filter(~ruled), pl.col("duplicate_of").is_null()
    doubt = pl.col("confidence").fill_null(1)
    refused = results.events.filter(
        pl.col("event") == "refuse", pl.col("key").is_not_null(), pl.col("other_key").is_not_null()
    )
    copies = open_.filter(~original).with_columns(other_source="duplicate_source", other_key="duplicate_of")
    picked = {
        "questions": _pick(results.review.rename({"confidence": "doubt"}).drop("action"), cards, "rank"),
        "sample": _pick(open_.filter(~_did(Action.KEEP)), min(cards, SAMPLE), IMAGE_HASH),
        "merges": _pick(_groups(open_.filter(_did(Action.MERGE))), cards, doubt),
        "splits": _pick(_groups(open_.filter(_did(Action.SPLIT))), cards, doubt),
        "relabels": _pick(open_.filter(_did(Action.RELABEL), original), cards, doubt),
        "drops": _pick(open_.filter(_did(Action.DROP), original), cards, doubt),
        "refused": _pick(refused, cards, -pl.col("score"), "other_key"),
        "duplicates": _pick(copies, cards, _did(Action.KEEP), IMAGE_HASH),
        "overrides": _pick(judged.filter(ruled), cards, IMAGE_HASH),
    }
    keys = {row.get(column) for ranking in picked.values() for row in ranking.rows for column in ("key", "other_key")}
    named = judged.filter(pl.col("key").is_in(list(keys - {None}))).collect()
    faces = {(row["source"], row["key"]): row for row in named.iter_rows(named=True)}

    def complete(row: Row) -> Row:
        other = faces.get((row.get("other_source"), row.get("other_key")))
        return {**faces[row["source"], row["key"]], **row, "other": other}

    return {name: Picked(list(map(complete, ranking.rows)), ranking.total) for name, ranking in picked.items()}


def _groups(rows: pl.LazyFrame) -> pl.LazyFrame:
    """The most typical image of each group that went from one label to one person, with the group's confidence."""
    typical = pl.col("key").filter(pl.col("similarity").eq_missing(pl.col("similarity").max())).min()
    return rows.group_by(*LABEL, "label").agg(typical, pl.col("confidence").max())


def worst_labels(results: Results, count: int) -> Picked:
    """Rows of the table of labels, most changed first, each with `faces`: some for each thing that befell it."""
    changed = results.judged.group_by(LABEL).agg(changed=(~_did(Action.KEEP)).sum().cast(pl.Int64)).collect()
    worst = changed.sort(-pl.col("changed"), *LABEL).head(count).lazy()
    faces = defaultdict(list)
    for face in _firsts(results.judged.join(worst, LABEL, how="semi"), [*map(pl.col, [*LABEL, "action"])], LABEL_FACES):
        faces[face["source"], face["original_label"]].append(face)
    rows = worst.join(results.identities, LABEL, maintain_order="left").collect().to_dicts()
    return Picked([{**row, "faces": faces[row["source"], row["original_label"]]} for row in rows], len(changed))


class People:
    """The people whom some rows of the label map concern: those that the images went to, and their labels' own."""

    def __init__(self, results: Results, rows: Iterable[Row]) -> None:
        shown = [face for row in rows for face in (row, row["other"]) if face]
        self._main: dict[tuple[str, str], str | None] = {}
        self._label: dict[str, tuple[str, str]] = {}
        table = results.identities.sort(pl.col("identity") != pl.col("original_label"), -pl.col("images"), *LABEL)
        for source, label, identity in table.select(*LABEL, "identity").collect().iter_rows():
            self._main[source, label] = identity
            self._label.setdefault(identity, (source, label))
        wanted = {name for face in shown for name in (face["identity"], self.main(face)) if name is not None}
        moved = _did(Action.RELABEL)
        parts = [pl.col("identity"), *(pl.when(~moved).then(name).alias(name) for name in LABEL)]
        self._faces: dict[str, list[Row]] = defaultdict(list)
        for face in _firsts(results.judged.filter(pl.col("identity").is_in(list(wanted))), parts, PORTRAIT_FACES):
            self._faces[face["identity"]].append(face)

    def main(self, face: Row) -> str | None:
        """The main person of the image's original label."""
        return self._main[label_of(face)]

    def label(self, identity: str) -> tuple[str, str] | None:
        """A source and an original label that stand for this person in an override, if any do."""
        return self._label.get(identity)

    def portrait(self, identity: str | None, beside: Row, but_label: bool = False) -> list[Row]:
        """Typical faces of a person, those filed under the person's own name first, to set beside an image."""
        faces = [
            face
            for face in self._faces.get(identity or "", [])
            if image_of(face) != image_of(beside) and not (but_label and label_of(face) == label_of(beside))
        ]
        return sorted(faces, key=lambda f: (f["action"] == Action.RELABEL, f["action"] == Action.MERGE))[
            :PORTRAIT_FACES
        ]

    def group(self, face: Row) -> list[Row]:
        """The image, and typical ones that went with it from its original label to its person."""
        return [face, *(mate for mate in self._mates(face) if image_of(mate) != image_of(face))][:PORTRAIT_FACES]

    def size(self, face: Row) -> int:
        """The number of images in the whole of that group."""
        return next((mate["size"] for mate in self._mates(face)), 1)

    def _mates(self, face: Row) -> list[Row]:
        faces = self._faces.get(face["identity"], [])
        return [mate for mate in faces if label_of(mate) == label_of(face) and mate["action"] != Action.RELABEL]


def image_of(face: Row) -> tuple[str, str]:
    return face["source"], face["key"]


def label_of(face: Row) -> tuple[str, str]:
    return face["source"], face["original_label"]
