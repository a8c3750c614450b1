"""Settings of the ingest stage."""

from dataclasses import dataclass


@dataclass(frozen=True)
class IngestSettings:
    shard_rows: int = 2048
