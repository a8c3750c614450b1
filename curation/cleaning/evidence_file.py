"""Evidence on disk, between the evolve and merge stages: its arrays in one file, and the rest as JSON."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter, ValidationError

from curation import schema, storage
from curation.cleaning.evidence import Evidence, Fit, Round
from curation.cleaning.evolve.agglomerate import Graph
from curation.cleaning.model.pairs import PairModel
from curation.cleaning.model.scores import Side
from curation.errors import CurationError


@dataclass(frozen=True)
class _Notes:
    method: str
    rounds: list[Round]
    thresholds: dict[str, float]
    fit: Fit | None
    pair_model: PairModel | None


def save(evidence: Evidence, folder: Path) -> None:
    graph = evidence.graph
    content = vars(evidence) | vars(graph) | vars(graph.side) | {"sums": graph.sums.cpu().numpy()}
    with storage.atomic_write(folder / "evidence.npz") as file:
        np.savez(file, allow_pickle=False, **{k: v for k, v in content.items() if isinstance(v, np.ndarray)})
    notes = _Notes(evidence.method, evidence.rounds, evidence.thresholds, evidence.fit, graph.model)
    schema.write_json(folder / "evidence.json", TypeAdapter(_Notes).dump_python(notes, mode="json"))


def given(folder: Path) -> np.ndarray:
    """`Evidence.given` alone."""
    with np.load(folder / "evidence.npz", allow_pickle=False) as file:
        return file["given"]


def load(folder: Path) -> Evidence:
    try:
        notes = TypeAdapter(_Notes).validate_python(schema.read_json(folder / "evidence.json"))
    except ValidationError as error:
        raise CurationError(f"{folder} was written by another release: clean again first.") from error
    with np.load(folder / "evidence.npz", allow_pickle=False) as file:
        arrays = dict(file)
    side = Side(arrays.pop("size"), arrays.pop("quality"), arrays.pop("sigma"))
    sums = torch.from_numpy(arrays.pop("sums"))
    graph = Graph(sums, side, arrays.pop("homes"), arrays.pop("natives"), arrays.pop("edges"), notes.pair_model)
    return Evidence(
        notes.method, graph=graph, rounds=notes.rounds, thresholds=notes.thresholds, fit=notes.fit, **arrays
    )
