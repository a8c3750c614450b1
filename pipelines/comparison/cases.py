"""The comparison's cases: real faces, under each teacher and each mix of planted noise."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from curation.data.noise import MIXES
from curation.data.noisy_embeddings import Junk, plant_embeddings


@dataclass(frozen=True)
class Case:
    name: dict[str, Any]  # faces, teacher, mix and seed
    embeddings: np.ndarray
    label: np.ndarray
    truth: np.ndarray


def _matrix(column: pl.Series) -> np.ndarray:
    return np.stack(column.to_numpy()).astype(np.float32)


def cases(params: dict[str, Any], method: dict[str, Any]) -> Iterator[Case]:
    """Of a table with a `verdict` on each label, only the confirmed ones are taken for the truth."""
    junk = pl.read_parquet(Path(params["data"]) / "wild" / "junk.parquet")
    for faces in method.get("faces", params["faces"]):
        spec = params["faces"][faces]
        table = pl.read_parquet(Path(params["data"]) / spec["table"])
        table = table.filter(verdict="confirmed") if "verdict" in table.columns else table
        identity = table["identity"].rank("dense").to_numpy()
        for teacher, other in zip(spec["teachers"], spec["teachers"][::-1], strict=True):
            embeddings, guide, pictures = _matrix(table[teacher]), _matrix(table[other]), None
            if teacher in junk.columns:
                pictures = Junk(*(_matrix(junk.filter(identity=kind)[teacher]) for kind in ("placeholder", "no_face")))
            for mix in (mix for mix in spec["mixes"] if mix in method.get("mixes", MIXES)):
                most = params["max_images"].get(mix, params["max_images"]["default"])
                for seed in range(params["first_seed"], params["first_seed"] + method["seeds"]):
                    vectors, planted = plant_embeddings(embeddings, identity, MIXES[mix], seed, most, guide, pictures)
                    name = {"faces": faces, "teacher": teacher, "mix": mix, "seed": seed}
                    yield Case(name, vectors, planted.label, planted.truth(identity))
