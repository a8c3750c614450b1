"""Data that was given as a frame or an array. It is written to the output folder, and read from there as a source."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from curation import schema, storage
from curation.data import sources
from curation.data.forgotten import placeholder_key
from curation.data.records import Cause
from curation.errors import CurationError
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


def _draft(run: Run, frame: pl.DataFrame) -> Path:
    with storage.atomic_write(path := file(run.out / DRAFT)) as parquet:
        frame.write_parquet(parquet)
    return path


def reading(run: Run, frame: pl.DataFrame) -> Run:
    """The run with the frame as its source, in the draft: if the run fails, the last one keeps its own."""
    return replace(run, config=replace(run.config, sources=(str(_draft(run, frame)),)))


def blank_forgotten(run: Run) -> None:
    """Empty the rows that ingest found to be forgotten. They stay, so that the others keep their numbers."""
    path = Path(sources.real_path(run.config.sources[0]))
    if path not in (file(run.out).resolve(), file(run.out / DRAFT).resolve()):
        return
    rejects = pl.DataFrame(schema.read_table(run.rejects))
    if not (gone := set(rejects.filter(reason=Cause.FORGOTTEN.value)["key"])):
        return
    [(source, found)] = sources.recognise([str(path)])
    tables = (table for part in found.parts(source, run.config.ingest) for table in part.read())
    kept = [placeholder_key(source.name, key) not in gone for table in tables for key in table["key"].to_pylist()]
    _draft(run, pl.read_parquet(path, glob=False).select(pl.when(pl.Series(kept)).then(pl.all()).name.keep()))
