"""What was read as labels, in words; and the shapes that people's labels never have."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from curation.data import hints, splits
from curation.data.records import Origin
from curation.errors import CurationError

MIN_IMAGES = 10  # so few may well be of one person, or each of another
MAX_DIFFERENT_SHARE = 0.98  # LFW, with 4,069 single images, has 0.43 labels for each image
EXAMPLES = 3


@dataclass(frozen=True)
class LabelShape:
    source: str
    origin: Origin
    sizes: pl.DataFrame  # `label` and `len`, largest first
    keys: Sequence[str]  # a few thousand of them

    @classmethod
    def of(cls, source: str, origin: Origin, labels: pl.Series, keys: Sequence[str]) -> "LabelShape":
        return cls(
            source,
            origin,
            labels.alias("label").value_counts(name="len").sort("len", "label", descending=[True, False]),
            keys,
        )

    @property
    def images(self) -> int:
        return int(self.sizes["len"].sum())

    def __str__(self) -> str:
        sizes = self.sizes["len"].to_list()
        shown = self.sizes.gather_every(-(-len(sizes) // EXAMPLES)).rows()
        examples = ", ".join(f"{label[:60]!r} ({size:,})" for label, size in shown)
        spread = f"{sizes[-1]:,} to {sizes[0]:,} images each, with a median of {sizes[len(sizes) // 2]:,}"
        count = f"{len(sizes):,} label{'s' * (len(sizes) > 1)}"
        return f"{count} from {self.origin.what}, such as {examples}" + (f"; {spread}" if sizes[0] > sizes[-1] else "")

    def refusal(self, why: str, advice: str | None = None) -> CurationError:
        return CurationError(
            f"The labels of {self.source} are not people: {why}. It has {self}.\n"
            f"{advice or how_to_label(self.origin, self.keys, set(self.sizes['label']))}\n"
            "To clean these labels all the same, make ingest.labels `unchecked`."
        )


def how_to_label(origin: Origin, keys: Sequence[str], refused: Collection[str] = ()) -> str:
    pattern = hints.label_pattern(keys, refused) if origin.is_tree else None
    sentences = [pattern and f"{pattern}\n", origin.change and f"{origin.change} ".replace("\n ", "\n")]
    return "".join(filter(None, sentences)) + "If the faces have no labels, ingest.labels=none clusters them."


def check(shapes: Sequence[LabelShape]) -> None:
    """Stop at a single label, or at labels that are all different. One source of several may be one person."""
    for shape in shapes:
        if shape.images < MIN_IMAGES:
            continue
        if len(shape.sizes) == len(shapes) == 1:
            raise shape.refusal("all images have the same one")
        if len(shape.sizes) > MAX_DIFFERENT_SHARE * shape.images:
            raise shape.refusal("hardly any two images share one")


def describe_splits(values: pl.Series, keep_test: bool) -> str:
    counts = values.drop_nulls().value_counts(name="len").sort(values.name).rows()[:8]
    held = not keep_test and any(splits.is_test(name) for name, _ in counts)
    rule = ". Test and validation splits are left out of training and exports, unless ingest.keep_test_splits is true"
    return "splits " + ", ".join(f"{name} ({count:,})" for name, count in counts) + (rule if held else "")
