"""Which of a run's images go to a trainer, and under what numbers: the same for an export and for a `Dataset`."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from curation import schema
from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.runs import verdicts
from curation.runs.labels import cleaned, without_test_splits
from curation.runs.run import Run
from curation.stages import ingest


@dataclass(frozen=True)
class Filters:
    """They apply in this order, so that a person is counted by the images that remain."""

    min_confidence: float = 0.0
    copies: bool = True  # false leaves each person one copy of a picture
    min_images: int = 1  # of a person

    def __post_init__(self) -> None:
        if not 0 <= self.min_confidence <= 1:
            raise CurationError(f"The least confidence is {self.min_confidence}: it must be from 0 to 1.")
        if self.min_images < 1:
            raise CurationError(f"The least number of images is {self.min_images}: it must be 1 or more.")


@dataclass(frozen=True)
class Selection:
    manifest: Manifest
    kept: np.ndarray  # a mask over its rows
    labels: np.ndarray  # of the kept rows: dense from 0
    identities: pa.ChunkedArray  # a name for each label


def select(run: Run, filters: Filters) -> Selection:
    """Never a test split or someone who was forgotten, nor anything while a verdict is not applied."""
    verdicts.refuse_unapplied(run)
    manifest = ingest.readable(run)
    labels = without_test_splits(cleaned(manifest, run.label_map), manifest, run.config.ingest)
    if not (kept := (labels >= 0) & ~run.all_forgotten().among(manifest)).any():
        raise CurationError(f"{run.label_map} keeps no image.")
    if not (kept := _filtered(run, labels, kept, filters)).any():
        raise CurationError(f"No image of {run.label_map} passes the filters: lower the least confidence or images.")
    used, dense = np.unique(labels[kept], return_inverse=True)
    if run.config.merge.previous:  # the last people fill the gaps, so that all others keep their numbers
        number = used.copy()
        number[used >= len(used)] = np.setdiff1d(np.arange(len(used)), used)
        used, dense = used[np.argsort(number)], number[dense]
    named = schema.read_table(run.label_map, ["label", "identity"])
    numbers, first = np.unique(np.asarray(named["label"].fill_null(-1)), return_index=True)
    return Selection(manifest, kept, dense, named["identity"].take(first[np.searchsorted(numbers, used)]))


def _filtered(run: Run, labels: np.ndarray, kept: np.ndarray, filters: Filters) -> np.ndarray:
    def read(*columns: str) -> pl.DataFrame:
        """The label map starts with the images, in the manifest's order."""
        return pl.DataFrame(schema.read_table(run.label_map, list(columns))).head(len(labels))

    if filters.min_confidence:
        kept = kept & (read("confidence")["confidence"].to_numpy() >= np.float32(filters.min_confidence))
    if not filters.copies:
        rows = read("label", "source", "key", "duplicate_source", "duplicate_of").with_row_index().filter(kept)
        picture = pl.struct("label", pl.coalesce("duplicate_source", "source"), pl.coalesce("duplicate_of", "key"))
        # A copy stands in for an original that is itself left out.
        originals_first = rows.sort(pl.col("duplicate_of").is_not_null(), "source", "key")
        kept = kept.copy()
        kept[originals_first.filter(~picture.is_first_distinct())["index"].to_numpy()] = False
    return kept & (np.bincount(labels[kept], minlength=labels.max() + 1)[labels] >= filters.min_images)
