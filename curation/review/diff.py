"""What differs between two runs. Their label numbers and names are arbitrary, so it is the groupings that count."""

from dataclasses import dataclass

import polars as pl

from curation.errors import CurationError
from curation.runs.results import IMAGE_HASH, Results

LISTED = 10
CHANGES = {
    "regrouped": "with another person",
    "dropped": "dropped only by the second",
    "restored": "dropped only by the first",
    "added": "only in the second",
    "gone": "only in the first",
}

BROUGHT = {  # what an image that only the second run has is to the first
    "new_person": "of new people",
    "new_photo": "new photos of known people",
    "copy": "copies of images that the first has",
    "dropped": "dropped",
}


@dataclass(frozen=True)
class Diff:
    changes: pl.DataFrame  # source, key, change (one of CHANGES), identity_a, identity_b, brought (one of BROUGHT)
    same: int  # images with the same fate
    people: tuple[int, int]
    joined: int  # people of the second run who hold the greater part of several in the first
    split: int  # the reverse

    def __str__(self) -> str:
        if self.changes.is_empty():
            return f"The two runs group all {self.same:,} images alike, into {self.people[0]:,} people."
        lines = [
            f"Images: {len(self.changes):,} differ, {self.same:,} do not.",
            f"People: {self.people[0]:,} in the first run, {self.people[1]:,} in the second "
            f"({self.joined:,} joined, {self.split:,} split).",
        ]
        for change, words in CHANGES.items():
            if (rows := self.changes.filter(change=change)).is_empty():
                continue
            lines += ["", f"{len(rows):,} {words}:", *(_brought(rows) if change == "added" else _moves(rows))]
        return "\n".join(lines)


def _moves(rows: pl.DataFrame) -> list[str]:
    sides = (pl.col(name).fill_null("(none)") for name in ("identity_a", "identity_b"))
    return _listed(rows.with_columns(who=pl.concat_str(*sides, separator=" -> ")), "  ")


def _brought(rows: pl.DataFrame) -> list[str]:
    lines = []
    for kind, words in BROUGHT.items():
        if len(some := rows.filter(brought=kind)):
            people = some["identity_b"].drop_nulls().n_unique()
            lines.append(
                f"  {len(some):,} {words}"
                + f" ({people:,} {'person' if people == 1 else 'people'})" * bool(people)
                + ":"
            )
            lines += _listed(some.with_columns(who=pl.col("identity_b").fill_null("(none)")), "    ")
    return lines


def _listed(rows: pl.DataFrame, indent: str) -> list[str]:
    """The largest groups of the column `who`, each with one of its keys."""
    groups = (
        rows.group_by("who")
        .agg(pl.len(), pl.col("key").min())
        .sort("len", "key", "who", descending=[True, False, False])
    )
    lines = [
        f"{who}: {key}" + f" and {count - 1:,} more" * (count > 1)
        for who, count, key in groups.head(LISTED).iter_rows()
    ]
    if len(groups) > LISTED:
        lines.append(f"... and {groups['len'][LISTED:].sum():,} more")
    return [indent + line for line in lines]


def diff(first: Results, second: Results) -> Diff:
    """A person of one run is the same as one of the other when each holds more of the other's images than any else."""
    maps = first.label_map, second.label_map
    # With one source on each side the keys are enough, so the folder may have been renamed in between.
    single = len(first.sources) == len(second.sources) == 1
    image = pl.col("key").hash().alias("image") if single else IMAGE_HASH
    a, b = (
        rows.select(image, pl.col("label").fill_null(-1).alias(side)).collect()
        for rows, side in zip(maps, "ab", strict=True)
    )
    both = a.join(b, "image", how="full", coalesce=True)
    if len(both) == len(a) + len(b):
        raise CurationError(f"{first.run.out} and {second.run.out} have no image in common.")

    overlap = both.filter(pl.col("a") >= 0, pl.col("b") >= 0).group_by("a", "b").agg(pl.len(), pl.col("image").min())
    overlap = overlap.sort("len", "image", descending=True)
    forward, backward = (overlap.filter(pl.col(side).is_first_distinct()) for side in "ab")
    matched = forward.join(backward, ["a", "b"], how="semi")
    change = (
        pl.when(pl.col("a").is_null()).then(pl.lit("added"))
        .when(pl.col("b").is_null()).then(pl.lit("gone"))
        .when(pl.col("a") < 0).then(pl.lit("restored"))
        .when(pl.col("b") < 0).then(pl.lit("dropped"))
        .otherwise(pl.lit("regrouped"))
    )  # fmt: skip
    unmatched = both.join(matched, ["a", "b"], how="anti").filter(
        pl.col("a").ne_missing(-1) | pl.col("b").ne_missing(-1)
    )
    changed = unmatched.select("image", change=change).lazy()
    before, after = (
        rows.select(image, "source", "key", "identity").join(changed, "image", how="semi").collect() for rows in maps
    )
    names = [pl.coalesce(f"{name}_b", name).alias(name) for name in ("source", "key")]
    changes = changed.collect().join(before, "image", how="left").join(after, "image", how="left", suffix="_b")
    changes = changes.join(_novelty(second, image, both, forward["b"]), "image", how="left")
    changes = changes.select(*names, "change", pl.col("identity").alias("identity_a"), "identity_b", "brought").sort(
        "source", "key"
    )
    return Diff(
        changes,
        same=len(both) - len(changes),
        people=(_people(a["a"]), _people(b["b"])),
        joined=_people(forward.filter(pl.col("b").is_duplicated())["b"]),
        split=_people(backward.filter(pl.col("a").is_duplicated())["a"]),
    )


def _novelty(second: Results, image: pl.Expr, both: pl.DataFrame, known: pl.Series) -> pl.DataFrame:
    """`image` and `brought` for the images that only the second run has. `known` are its people that the first had."""
    added = both.filter(pl.col("a").is_null()).select("image", "b")
    pointing = second.label_map.drop_nulls("duplicate_of").select(
        copy=image, source="duplicate_source", key="duplicate_of"
    )
    copies = pointing.select("copy", picture=image).collect()
    pictures = pl.concat([copies, copies.select(copy="picture", picture="picture")])
    had = pictures.filter((~pl.col("copy").is_in(added["image"].implode())).any().over("picture"))["copy"]
    brought = (
        pl.when(pl.col("image").is_in(had.implode())).then(pl.lit("copy"))
        .when(pl.col("b") < 0).then(pl.lit("dropped"))
        .when(pl.col("b").is_in(known.implode())).then(pl.lit("new_photo"))
        .otherwise(pl.lit("new_person"))
    )  # fmt: skip
    return added.select("image", brought=brought)


def _people(labels: pl.Series) -> int:
    return labels.filter(labels >= 0).n_unique()
