"""Settings of the ingest stage."""

import re
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class IngestSettings:
    # auto: align whatever a sample does not show to be aligned; always: align crops too; never: all images are crops
    align: Literal["auto", "always", "never"] = "auto"
    # YuNet, for photos without landmarks; fetched only when one is met
    detector: str = "hf://opencv/face_detection_yunet/face_detection_yunet_2023mar.onnx"
    # checked: stop if the labels cannot be people; unchecked: they are; none: there are no labels, so cluster the faces
    labels: Literal["checked", "unchecked", "none"] = "checked"
    label_depth: int | None = None  # the folder level that names people, from 1; by default read from the tree
    label_column: str | None = None  # in a table; by default `label`, `identity` or another usual name
    label_pattern: str | None = None  # a regular expression whose group, in the image's path, is the label
    image_root: str | None = None  # where a list's paths start; by default at its own folder
    columns: tuple[str, ...] | None = None  # names for the columns of a list without a header
    # tables that give the images' labels, landmarks or boxes by path; by default any `metadata.csv` beside them
    tables: tuple[str, ...] | None = None
    keep_test_splits: bool = False  # train on test and validation splits too, and export them
    prefer: Literal["embeddings", "images"] = "embeddings"  # what to take from a Parquet file that has both
    max_rejected_share: float = 0.5  # of the records of a source; past it, ingest stops
    shard_rows: int = 2048  # images in a shard, roughly; a shard of embeddings holds 8 times as many

    def __post_init__(self) -> None:
        if self.shard_rows < 1 or (self.label_depth is not None and self.label_depth < 1):
            raise ValueError("shard_rows and label_depth must be at least 1")
        if not 0 <= self.max_rejected_share <= 1:
            raise ValueError("max_rejected_share must be from 0 to 1")
        if self.label_pattern is not None:
            try:
                groups = re.compile(self.label_pattern).groups
            except re.error as error:
                raise ValueError(f"label_pattern is not a regular expression: {error}") from error
            if groups != 1:
                raise ValueError("label_pattern must have one group in parentheses, which is the label")
        ways = [self.labels == "none", self.label_pattern, self.label_depth or self.label_column]
        if sum(map(bool, ways)) > 1:
            raise ValueError("set only one of labels=none, label_pattern, and label_depth or label_column")

    @property
    def sets_labels(self) -> bool:
        """Whether the labels are made here, so that a source need have none."""
        return self.labels == "none" or self.label_pattern is not None
