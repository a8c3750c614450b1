"""What `curation leakage` has found, kept in the output folder for the review app, with the benchmark's faces."""

import base64
import os
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import polars as pl

from curation import schema, storage
from curation.review.catalog import Catalog
from curation.review.wording import Row
from curation.runs import draft
from curation.runs.run import LEAKAGE, Run

SURE, DOUBTFUL, DISMISSED = "sure", "doubtful", "dismissed"  # the last: a reviewer saw two people
COLUMNS = pl.Schema(
    {
        "benchmark": pl.String(),
        "identity": pl.String(),
        "images": pl.Int64(),
        "benchmark_person": pl.String(),
        "cosine": pl.Float32(),
        "probability": pl.Float32(),
        "same_name": pl.Boolean(),
        "status": pl.String(),
        "source": pl.String(),  # with `key`, a typical photo, which finds the person in a later result
        "key": pl.String(),
        "faces": pl.List(pl.Binary()),  # of the benchmark's person, in WebP
    }
)
PAIR = ("benchmark", "source", "key", "benchmark_person")


def load(run: Run) -> pl.DataFrame:
    path = run.path(LEAKAGE)
    return pl.DataFrame(schema.read_table(path, COLUMNS.names())) if path.exists() else COLUMNS.to_frame()


def _write(run: Run, rows: pl.DataFrame) -> None:
    with draft.publishing(run, [LEAKAGE]):
        schema.write_table(run.drafting(LEAKAGE).path(LEAKAGE), rows.to_arrow())


def _people(catalog: Catalog, rows: pl.DataFrame) -> np.ndarray:
    """The person that each row is about now, or -1 if they have gone."""
    photos = catalog.names.with_row_index().filter(pl.col("key").is_in(rows["key"].implode()))
    person = {(source, key): catalog.person[row] for row, source, key, _ in photos.iter_rows()}
    found = (
        now if (now := person.get((source, key), -1)) >= 0 else catalog.number.get(identity, -1)
        for source, key, identity in rows.select("source", "key", "identity").iter_rows()
    )
    return np.fromiter(found, int, len(rows))


def record(catalog: Catalog, benchmark: str, found: pl.DataFrame) -> pl.DataFrame:
    """Replace a benchmark's rows, and return them: the pairs that were dismissed, and each person's first other one."""
    may_write = os.access(catalog.run.out, os.W_OK)
    with draft.locked(catalog.run) if may_write else nullcontext():
        earlier = load(catalog.run)
        dismissed = earlier.filter(benchmark=benchmark, status=DISMISSED)
        pairs = set(zip(map(catalog.name, _people(catalog, dismissed)), dismissed["benchmark_person"], strict=True))
        again = pl.Series(
            [pair in pairs for pair in found.select("identity", "benchmark_person").rows()], dtype=pl.Boolean
        )
        found = found.with_columns(
            benchmark=pl.lit(benchmark), status=pl.when(again).then(pl.lit(DISMISSED)).otherwise("status")
        )
        found = found.filter(
            again | found.select(pl.struct("identity", is_dismissed=again).is_first_distinct()).to_series()
        )
        found = found.select(COLUMNS.names()).cast(COLUMNS)
        if may_write:
            _write(catalog.run, pl.concat([earlier.filter(pl.col("benchmark") != benchmark), found]))
    return found


def set_status(run: Run, leak: "Leak", status: str) -> None:
    with draft.locked(run):
        rows = load(run)
        this = pl.all_horizontal(pl.col(name) == leak.row[name] for name in PAIR)
        _write(run, rows.with_columns(status=pl.when(this).then(pl.lit(status)).otherwise("status")))


@dataclass(frozen=True)
class Leak:
    row: Row  # of COLUMNS
    person: int

    @property
    def id(self) -> str:
        return storage.digest(*(self.row[name] for name in PAIR))

    @property
    def faces(self) -> list[str]:
        return [f"data:image/webp;base64,{base64.b64encode(face).decode()}" for face in self.row["faces"]]


def standing(catalog: Catalog) -> list[Leak]:
    """Those who are still in the set: the doubtful first, then the sure and the dismissed, each by probability."""
    order = pl.col("status").cast(pl.Enum([DOUBTFUL, SURE, DISMISSED]))
    rows = load(catalog.run).sort(order, ~pl.col("same_name"), -pl.col("probability"), "identity")
    return [Leak(row, int(n)) for row, n in zip(rows.to_dicts(), _people(catalog, rows), strict=True) if n >= 0]
