"""How well `curation leakage` finds shared people, with the benchmark's names and without them.

    python benchmarks/leakage.py TRAINING.parquet --benchmark BENCHMARK.parquet
    python benchmarks/leakage.py FACES.parquet --column w600k

The tables have `key`, `identity` and a column of embeddings. People with one name are taken to be one. Without
--benchmark, the table is cut in two: a fifth of its people are in both parts, with one or two photos in the benchmark.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import curation


def read(path: Path, column: str) -> pl.DataFrame:
    rows = pl.read_parquet(path)
    rows = rows.filter(verdict="confirmed") if "verdict" in rows.columns else rows
    return rows.select("key", label=pl.col("identity").cast(pl.String).str.to_lowercase(), embedding=column)


def cut(rows: pl.DataFrame, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    rows = rows.filter(pl.len().over("label") >= 4).sample(fraction=1, shuffle=True, seed=seed)
    person = rows["label"].rank("dense").to_numpy() - 1
    part, photos = (np.random.default_rng([seed, high]).integers(high, size=len(rows))[person] for high in (5, 2))
    is_early = rows.select(pl.int_range(pl.len()).over("label")).to_series().to_numpy() <= photos
    return rows.filter((part < 2) | ((part == 2) & ~is_early)), rows.filter((part >= 2) & is_early)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faces", type=Path)
    parser.add_argument("--benchmark", type=Path)
    parser.add_argument("--column", default="embedding")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    rows = read(given.faces, given.column)
    training, benchmark = (rows, read(given.benchmark, given.column)) if given.benchmark else cut(rows, given.seed)
    shared = pl.col("identity").is_in(both := set(training["label"]) & set(benchmark["label"]))
    people, others = (part["label"].n_unique() for part in (training, benchmark))
    print(f"{people:,} people, {others:,} in the benchmark, {len(both):,} in both")
    with tempfile.TemporaryDirectory() as folder:
        curation.clean(training, run := Path(folder, "run"))
        for title, names in (("names", pl.col("label")), ("no names", "someone " + pl.col("label"))):
            benchmark.with_columns(label=names).write_parquet(file := Path(folder, "benchmark.parquet"))
            found = curation.leakage(run, file)
            counts = (
                len(found.filter(who, status=status)) for who in (shared, ~shared) for status in ("sure", "doubtful")
            )
            print("With {}: shared people {} sure, {} doubtful; others {} sure, {} doubtful".format(title, *counts))
            print(
                "  Others who are sure:",
                *found.filter(~shared, status="sure").select("identity", "benchmark_person").rows(),
            )


if __name__ == "__main__":
    main()
