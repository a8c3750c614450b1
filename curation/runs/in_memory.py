"""Data that was given as a frame or an array. It is written to the output folder, and read from there as a source."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from curation import schema, storage
from curation.data import sources
from curation.data.forgotten import placeholder_key
from curation.data.records import Cause
from curation.errors import CurationError
from curation.runs import draft
from curation.runs.run import DRAFT, IN_MEMORY, Run


def file(out: Path) -> Path:
    return out / IN_MEMORY / "input.parquet"


def as_frame(data: Any, labels: Any, settings: Mapping[str, Any]) -> pl.DataFrame:
    if isinstance(data, pl.DataFrame):
        if labels is not None:
            raise CurationError("A frame carries its labels in its `label` column.")
        return data
    vectors = np.asarray(data)
    if labels is None and settings.get("ingest.labels") == "none":
        labels = np.arange(len(vectors))
    if labels is None or vectors.ndim != 2 or len(labels) != len(vectors):
        raise CurationError(f"Give N x D embeddings with N labels; the array has shape {vectors.shape}.")
    return pl.DataFrame({"key": np.arange(len(vectors)), "label": labels, "embedding": vectors})


def write(run: Run, frame: pl.DataFrame) -> None:
    with draft.publishing(run, [IN_MEMORY]), storage.atomic_write(file(run.out / DRAFT)) as parquet:
        frame.write_parquet(parquet)


def blank_forgotten(run: Run) -> None:
    """Empty the rows that ingest found to be forgotten. They stay, so that the others keep their numbers."""
    if not (path := file(run.out)).exists() or sources.real_path(path) not in map(
        sources.real_path, run.config.sources
    ):
        return
    rejects = pl.DataFrame(schema.read_table(run.path("ingest") / "rejects.parquet"))
    if not (gone := set(rejects.filter(reason=Cause.FORGOTTEN.value)["key"])):
        return
    [(source, found)] = sources.recognise([str(path)])
    tables = (table for part in found.parts(source, run.config.ingest) for table in part.read())
    kept = [placeholder_key(source.name, key) not in gone for table in tables for key in table["key"].to_pylist()]
    write(run, pl.read_parquet(path, glob=False).select(pl.when(pl.Series(kept)).then(pl.all()).name.keep()))
