"""The outputs of a finished run, as lazy polars frames."""

from pathlib import Path
from typing import Any

import polars as pl

from curation import schema, storage
from curation.runs.run import Run

# Stands for `source` and `key` in joins, which on ten million images then take a tenth of the memory.
IMAGE_HASH = pl.struct("source", "key").hash().alias("image")


class Results:
    """`folder` is the output folder of `curation clean`, or a DVC project."""

    def __init__(self, folder: str | Path | Run) -> None:
        self.run = folder if isinstance(folder, Run) else Run.open(Path(folder))

    @property
    def label_map(self) -> pl.LazyFrame:
        """A row for each input image: its new label, what was done and why."""
        return _scan(self.run.label_map)

    @property
    def judged(self) -> pl.LazyFrame:
        """The label map without the images that could not be read and those of people who were removed."""
        return self.label_map.filter(pl.col("quality").is_not_null())

    @property
    def events(self) -> pl.LazyFrame:
        """Each sub-center that was produced, dropped or merged, and each merge that was refused."""
        return _scan(self.run.events)

    @property
    def identities(self) -> pl.LazyFrame:
        """A row for each original label."""
        return _scan(self.run.identities)

    @property
    def review(self) -> pl.LazyFrame:
        """The open questions, most likely fault first."""
        return _scan(self.run.review)

    @property
    def rejects(self) -> pl.LazyFrame:
        """The records that could not be read, with the cause."""
        return _scan(self.run.folder("ingest") / "rejects.parquet")

    @property
    def embeddings(self) -> pl.LazyFrame:
        """For each readable image: `source`, `key`, original `label`, unit `embedding` and its former `norm`."""
        shards = _scan(*self.run.manifest("extract").locations).select(schema.embedding_shard(1).names)
        dimension = len(shards.select("embedding").head(1).collect().item()) // 2
        return shards.with_columns(pl.col("embedding").bin.reinterpret(dtype=pl.Array(pl.Float16, dimension)))

    @property
    def sources(self) -> list[str]:
        return sorted(self.identities.select(pl.col("source").unique()).collect()["source"])

    @property
    def summary(self) -> dict[str, Any]:
        return schema.read_json(self.run.summary)

    @property
    def report(self) -> Path:
        return self.run.report


def _scan(*locations: storage.Location) -> pl.LazyFrame:
    """Parquet files that were written together, so that the first speaks for all."""
    schema.column_names(locations[0])  # refuses one that is missing, damaged or too new
    return pl.scan_parquet([str(location) for location in locations], glob=False, hive_partitioning=False)
