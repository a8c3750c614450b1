"""Settings of the ingest stage."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class IngestSettings:
    # auto: align whatever is not a crop already; always: align crops too; never: all square images are aligned
    align: Literal["auto", "always", "never"] = "auto"
    # YuNet, for photos without landmarks; fetched only when one is met
    detector: str = "hf://opencv/face_detection_yunet/face_detection_yunet_2023mar.onnx"
    label_depth: int | None = None  # the folder level that names people, from 1; by default read from the tree
    label_column: str | None = None  # in a table; by default `label`, `identity` or another usual name
    prefer: Literal["embeddings", "images"] = "embeddings"  # what to take from a Parquet file that has both
    max_rejected_share: float = 0.5  # of the records of a source; past it, ingest stops
    shard_rows: int = 2048  # images in a shard, roughly; a shard of embeddings holds 8 times as many

    def __post_init__(self) -> None:
        if self.shard_rows < 1 or (self.label_depth is not None and self.label_depth < 1):
            raise ValueError("shard_rows and label_depth must be at least 1")
        if not 0 <= self.max_rejected_share <= 1:
            raise ValueError("max_rejected_share must be from 0 to 1")
