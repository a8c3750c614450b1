"""The stages of the payoff study. Run from this folder, by `dvc repro`."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import faces
import numpy as np
import polars as pl
import rules
import torch
import typer

import curation
from curation import config, schema, storage
from curation.data.noise import Noise
from curation.evaluation.cleaning import label_error
from curation.evaluation.verification import score_identities
from curation.models import loading
from curation.models.embedder import Embedder
from curation.models.face import FaceModel
from curation.models.settings import ExtractSettings

PARAMS = config.read_yaml(Path("params.yaml"))
DATA = Path(os.environ.get("CURATION_TEST_DATA", "../../../shared"))
OUT = Path("outputs")
NOISY = OUT / "noisy"  # a folder for each seed
METRIC = "tar_at_far_1e-3"

app = typer.Typer(add_completion=False)


@app.command()
def gather() -> None:
    faces.gather(DATA, OUT / "faces", OUT / "gathering")


@app.command()
def assemble(seed: int) -> None:
    recipe = PARAMS["faces"]
    faces.assemble(OUT / "faces", NOISY / str(seed), Noise(**recipe["noise"]), recipe["max_images"], seed)


def _settings(section: str, seed: int, changes: dict[str, Any]) -> dict[str, Any]:
    values = {f"{section}.{name}": value for name, value in {**PARAMS["training"], **changes, "seed": seed}.items()}
    return {"runtime.store": str(OUT / str(seed) / "store"), "runtime.cpus": 1, **values}


def _label_map(labels: str, seed: int) -> Path | None:
    if labels in ("noisy", "true"):
        return NOISY / str(seed) / "truth.parquet" if labels == "true" else None
    model = DATA / "models" / "mobilefacenet.onnx" if labels == "shared" else None
    source, out = NOISY / str(seed) / "train.parquet", OUT / str(seed) / f"cleaned-{labels}"
    return curation.clean(source, out, model=model, settings=_settings("teacher", seed, {})).run.label_map


def _label_error(label_map: Path | None, seed: int, model: Path) -> float:
    """Of the labels that the run ended on."""
    truth = pl.read_parquet(NOISY / str(seed) / "truth.parquet").rename({"label": "person"})
    if label_map:
        truth = truth.join(pl.read_parquet(label_map), on="key")
        return label_error(truth["label"].fill_null(-1).to_numpy(), truth["person"].to_numpy())
    centers = pl.read_parquet(model.with_name("assignments.parquet"))["subcenter"]
    return label_error(centers.to_numpy(), truth["person"].to_numpy())


def _scores(model: FaceModel) -> dict[str, list[float]]:
    """On each test set: the estimate, then its bootstrap replicates."""
    embed, found = Embedder(model, ExtractSettings()), {}
    for name in faces.TESTS:
        test = pl.read_parquet(OUT / "faces" / f"{name}.parquet")
        scores = score_identities(embed(test["image"].to_list()), test["label"].to_numpy())
        found[name] = [scores.metrics[METRIC], *scores.replicates[METRIC].tolist()]
    return found


def _train(arm: str, seed: int) -> dict[str, Any]:
    changes = dict(PARAMS["arms"][arm])
    label_map = _label_map(changes.pop("labels"), seed)
    source, settings = NOISY / str(seed) / "train.parquet", _settings("retrain", seed, changes)
    model = curation.train(source, OUT / str(seed) / arm, label_map=label_map, settings=settings)
    return {"label_error": _label_error(label_map, seed, model), **_scores(loading.load(model))}


@app.command()
def train(arm: str) -> None:
    """The seeds side by side, with a thread each."""
    seeds, spawn = list(PARAMS["seeds"]), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(seeds), spawn, torch.set_num_threads, (1,)) as pool:
        schema.write_json(OUT / "scores" / f"{arm}.json", {"seeds": list(pool.map(partial(_train, arm), seeds))})


@app.command()
def watch(head: str) -> None:
    """What the paper's rules see over a long run."""
    settings = config.validate({"retrain": {**PARAMS["training"], **PARAMS["watched"], "head": head}}).retrain
    model, log = rules.watch(NOISY / str(PARAMS["seeds"][0]), OUT / "watching" / head, settings)
    scores = {f"final_tar_{name}": values[0] for name, values in _scores(model).items()}
    table = pl.DataFrame([epoch | scores for epoch in log])
    storage.write_text(OUT / f"rules-{head}.csv", table.write_csv(float_precision=3))


def _interval(values: np.ndarray, style: str) -> str:
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return f"{values[0]:{style}} ({low:{style}} to {high:{style}})"


@app.command()
def tabulate() -> None:
    """Means over seeds. Every run is resampled by the same draws of test people, so differences are paired."""
    runs = {arm: schema.read_json(OUT / "scores" / f"{arm}.json")["seeds"] for arm in PARAMS["arms"]}
    lines = ["| Arm | Label error | CelebA: TAR | By seed | Gap closed | LFW: TAR | Gap closed |", "|---" * 7 + "|"]
    metrics = {}
    for arm, seeds in runs.items():
        metrics[arm] = {"label_error": np.mean([run["label_error"] for run in seeds])}
        cells = [arm, f"{metrics[arm]['label_error']:.3f}"]
        for test in faces.TESTS:
            own, worst, best = (
                np.mean([run[test] for run in runs[x]], 0) for x in (arm, "noisy-labels", "true-labels")
            )
            closed = (own - worst) / (best - worst)
            each = [", ".join(f"{run[test][0]:.3f}" for run in seeds)] * (test == "celeba")
            cells += [f"{own[0]:.3f}", *each, _interval(closed, ".0%")]
            metrics[arm][test] = {METRIC: own[0], "gap_closed": closed[0]}
        lines.append(f"| {' | '.join(cells)} |")
    storage.write_text(OUT / "table.md", "\n".join(lines) + "\n")
    schema.write_json(OUT / "payoff.json", metrics)


if __name__ == "__main__":
    app()
