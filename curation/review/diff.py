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


@dataclass(frozen=True)
class Diff:
    changes: pl.DataFrame  # source, key, change (one of CHANGES), identity_a, identity_b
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
            if (rows := self.changes.filter(pl.col("change") == change)).is_empty():
                continue
            moves = rows.group_by("identity_a", "identity_b").agg(pl.len(), pl.col("key").min())
            moves = moves.sort("len", "key", "identity_a", descending=[True, False, False])
            lines += ["", f"{len(rows):,} {words}:"]
            for a, b, count, key in moves.head(LISTED).iter_rows():
                lines.append(f"  {a or '(none)'} -> {b or '(none)'}: {key}" + f" and {count - 1:,} more" * (count > 1))
            if len(moves) > LISTED:
                lines.append(f"  ... and {moves['len'][LISTED:].sum():,} more")
        return "\n".join(lines)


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
    names = {name: pl.coalesce(f"{name}_b", name) for name in ("source", "key")}
    changes = changed.collect().join(before, "image", how="left").join(after, "image", how="left", suffix="_b")
    changes = changes.with_columns(**names, identity_a="identity").select(*names, "change", "identity_a", "identity_b")
    changes = changes.sort("source", "key")
    return Diff(
        changes,
        same=len(both) - len(changes),
        people=(_people(a["a"]), _people(b["b"])),
        joined=_people(forward.filter(pl.col("b").is_duplicated())["b"]),
        split=_people(backward.filter(pl.col("a").is_duplicated())["a"]),
    )


def _people(labels: pl.Series) -> int:
    return labels.filter(labels >= 0).n_unique()
