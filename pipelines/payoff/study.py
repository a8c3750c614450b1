"""The stages of the payoff study. Run from this folder, by `dvc repro`."""

import os
from pathlib import Path
from typing import Any

import faces
import numpy as np
import polars as pl
import typer

import curation
from curation import config, schema, storage
from curation.data.noise import Noise
from curation.evaluation.cleaning import label_error
from curation.evaluation.verification import score_identities
from curation.models import loading
from curation.models.embedder import Embedder
from curation.models.settings import ExtractSettings

PARAMS = config.read_yaml(Path("params.yaml"))
DATA = Path(os.environ.get("CURATION_TEST_DATA", "../../../shared"))
OUT = Path("outputs")
METRIC = "tar_at_far_1e-3"

app = typer.Typer(add_completion=False)


@app.command()
def assemble(seed: int) -> None:
    recipe = PARAMS["faces"]
    faces.assemble(DATA, OUT / str(seed) / "faces", Noise(**recipe["noise"]), recipe["max_images"], seed)


def _settings(section: str, seed: int, changes: dict[str, Any]) -> dict[str, Any]:
    values = {**PARAMS["training"], **changes, "seed": seed}
    return {"runtime.store": str(OUT / "store"), **{f"{section}.{name}": value for name, value in values.items()}}


def _label_map(labels: str, folder: Path, seed: int) -> Path | None:
    if labels in ("noisy", "true"):
        return folder / "faces" / "truth.parquet" if labels == "true" else None
    model = DATA / "models" / "mobilefacenet.onnx" if labels == "shared" else None
    source, settings = folder / "faces" / "train.parquet", _settings("teacher", seed, {})
    return curation.clean(source, folder / f"cleaned-{labels}", model=model, settings=settings).run.label_map


def _label_error(label_map: Path | None, folder: Path) -> float:
    if label_map is None:
        return schema.read_json(folder / "faces" / "faces.json")["label_error"]
    truth = pl.read_parquet(folder / "faces" / "truth.parquet").rename({"label": "person"})
    rows = truth.join(pl.read_parquet(label_map), on="key")
    return label_error(rows["label"].fill_null(-1).to_numpy(), rows["person"].to_numpy())


@app.command()
def train(seed: int, arm: str) -> None:
    folder, changes = OUT / str(seed), dict(PARAMS["arms"][arm])
    label_map = _label_map(changes.pop("labels"), folder, seed)
    settings = _settings("retrain", seed, changes)
    model = curation.train(folder / "faces" / "train.parquet", folder / arm, label_map=label_map, settings=settings)
    test = pl.read_parquet(folder / "faces" / "test.parquet")
    features = Embedder(loading.load(model), ExtractSettings())(test["image"].to_list())
    scores = score_identities(features, test["person"].to_numpy())
    result = {"label_error": _label_error(label_map, folder), "replicates": scores.replicates[METRIC].tolist()}
    schema.write_json(OUT / "scores" / f"{arm}.{seed}.json", scores.metrics | result)


def _interval(values: np.ndarray, style: str) -> str:
    """`values` holds the estimate, then its bootstrap replicates."""
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return f"{values[0]:{style}} ({low:{style}} to {high:{style}})"


@app.command()
def tabulate() -> None:
    """Means over seeds. Every run is resampled by the same draws of test people, so differences are paired."""
    runs = {
        arm: [schema.read_json(OUT / "scores" / f"{arm}.{seed}.json") for seed in PARAMS["seeds"]]
        for arm in PARAMS["run"]
    }
    tar = {arm: np.mean([[run[METRIC], *run["replicates"]] for run in seeds], axis=0) for arm, seeds in runs.items()}
    lines = ["| Arm | Label error | TAR at FAR 1e-3 | By seed | Gap closed |", "|---|---|---|---|---|"]
    metrics = {}
    for arm, seeds in runs.items():
        closed = (tar[arm] - tar["noisy-labels"]) / (tar["true-labels"] - tar["noisy-labels"])
        error = np.mean([run["label_error"] for run in seeds])
        each = ", ".join(f"{run[METRIC]:.3f}" for run in seeds)
        lines.append(f"| {arm} | {error:.3f} | {_interval(tar[arm], '.3f')} | {each} | {_interval(closed, '.0%')} |")
        metrics[arm] = {"label_error": error, METRIC: tar[arm][0], "gap_closed": closed[0]}
    storage.write_text(OUT / "table.md", "\n".join(lines) + "\n")
    schema.write_json(OUT / "payoff.json", metrics)


if __name__ == "__main__":
    app()
