"""The outputs of a finished run, as lazy polars frames."""

from pathlib import Path
from typing import Any

import polars as pl

from curation import schema, storage
from curation.errors import CurationError
from curation.runs import records
from curation.runs.run import REPORT, SUMMARY, Run

# Stands for `source` and `key` in joins, which on ten million images then take a tenth of the memory.
IMAGE_HASH = pl.struct("source", "key").hash().alias("image")


class Results:
    """`folder` is the output folder of `curation clean`, or a DVC project. A run that is not whole is refused."""

    def __init__(self, folder: str | Path | Run) -> None:
        self.run = folder if isinstance(folder, Run) else Run.open(Path(folder))
        self._checked: set[tuple[str, int]] = set()

    @property
    def label_map(self) -> pl.LazyFrame:
        """A row for each input image: its new label, what was done and why."""
        return self._scan(self.run.label_map)

    @property
    def judged(self) -> pl.LazyFrame:
        """The label map without the images that could not be read and those of people who were removed."""
        return self.label_map.filter(pl.col("quality").is_not_null())

    @property
    def events(self) -> pl.LazyFrame:
        """Each sub-center that was produced, dropped or merged, and each merge that was refused."""
        return self._scan(self.run.events)

    @property
    def identities(self) -> pl.LazyFrame:
        """A row for each original label."""
        return self._scan(self.run.identities)

    @property
    def review(self) -> pl.LazyFrame:
        """The open questions, by expected gain."""
        return self._scan(self.run.review)

    @property
    def rejects(self) -> pl.LazyFrame:
        """The records that could not be read, with the cause."""
        return self._scan(self.run.rejects, of="ingest")

    @property
    def embeddings(self) -> pl.LazyFrame:
        """For each readable image: `source`, `key`, original `label`, unit `embedding` and its former `norm`."""
        if not (manifest := self.run.manifest("extract")).is_whole():
            remake = "curation stage extract" if self.run.project else "curation clean"
            raise CurationError(f"Embeddings are gone from {self.run.store}: run `{remake}` to make them again.")
        shards = self._scan(*manifest.locations, of="extract").select(schema.embedding_shard(1).names)
        dimension = len(shards.select("embedding").head(1).collect().item()) // 2
        return shards.with_columns(pl.col("embedding").bin.reinterpret(dtype=pl.Array(pl.Float16, dimension)))

    @property
    def sources(self) -> list[str]:
        return sorted(self.identities.select(pl.col("source").unique()).collect()["source"])

    @property
    def summary(self) -> dict[str, Any]:
        self._check(SUMMARY)
        return {name: value for name, value in schema.read_json(self.run.summary).items() if name != records.KEY}

    @property
    def report(self) -> Path:
        self._check(SUMMARY)
        self._check(REPORT)
        return self.run.report

    def _scan(self, *locations: storage.Location, of: str = SUMMARY) -> pl.LazyFrame:
        """Parquet files that were written together, so that the first speaks for all."""
        schema.column_names(locations[0])  # refuses one that is missing, damaged or too new
        self._check(of)
        return pl.scan_parquet([str(location) for location in locations], glob=False, hive_partitioning=False)

    def _check(self, output: str) -> None:
        """Once, and again whenever something has been published to the folder."""
        if (state := (output, self.run.out.stat().st_mtime_ns)) not in self._checked:
            self.run.check(output)
            self._checked.add(state)
