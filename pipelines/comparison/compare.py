"""Score one cleaning method on real faces under planted noise: `python compare.py METHOD`."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from curation import schema
from curation.cleaning.cleaner import clean
from curation.cleaning.settings import EvolveSettings
from curation.config import read_yaml
from curation.data.noise import MIXES, Noise, plant
from curation.evaluation.cleaning import label_error
from curation.training.trained import head_for


def attempts(method: str, embeddings: np.ndarray, label: np.ndarray) -> Iterator[np.ndarray]:
    if method == "nothing":
        yield label
    elif method in ("esl", "esl-published", "subcenter", "skh"):
        yield clean(embeddings, label, EvolveSettings(method=method), train_head=head_for).label
    else:
        from peers import PEERS

        yield from PEERS[method](embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True), label)


def cases(params: dict[str, Any], faces: str) -> dict[str, Noise]:
    """The named mixes and, for one set of faces, `heavy` scaled by each of the levels."""
    levels = params["sweep"]["levels"] if faces == params["sweep"]["faces"] else []
    heavy = asdict(MIXES["heavy"])
    scaled = {f"level {level}": Noise(**{kind: level * share for kind, share in heavy.items()}) for level in levels}
    return {mix: MIXES[mix] for mix in params["mixes"]} | scaled


def main(method: str) -> None:
    params, rows = read_yaml(Path("params.yaml")), []
    for faces in params["faces"]:
        table = pl.read_parquet(Path(params["data"]) / "faces" / f"{faces}.parquet")
        embeddings = np.stack(table["embedding"].to_numpy()).astype(np.float32)
        identity = table["identity"].rank("dense").to_numpy()
        for case, noise in cases(params, faces).items():
            for seed in range(params["first_seed"], params["first_seed"] + params["seeds"][method]):
                used, label, kind = plant(identity, noise, seed, params["max_images"])
                error = min(label_error(new, identity[used]) for new in attempts(method, embeddings[used], label))
                rows.append((method, faces, case, seed, (kind >= 0).mean(), error))
    results = pl.DataFrame(rows, ["method", "faces", "case", "seed", "noise", "error"], orient="row")
    schema.write_table(Path("results") / f"{method}.parquet", results.to_arrow())


if __name__ == "__main__":
    main(sys.argv[1])
