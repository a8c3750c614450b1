"""Score the retrained model on people that it was not trained on."""

import csv
import io
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from curation import schema, storage
from curation.config import Config
from curation.evaluation import benchmarks, verification
from curation.evaluation.crops import Embed
from curation.evaluation.roc import Scores
from curation.progress import console
from curation.runs.run import Run
from curation.runtime import gpus
from curation.stages import ingest, retrain

SELF_LABELLED = "self-labelled: held-out people from the label map, not comparable between runs"


def _embedder(model: str | Path, config: Config) -> AbstractContextManager[Embed]:
    from curation.models import loading
    from curation.models.embedder import Embedder

    return gpus.near_a_gpu(
        partial(Embedder, loading.load(model), config.extract, config.runtime.device), config.runtime
    )


def on_benchmark(model: str | Path, config: Config) -> Scores:
    with _embedder(model, config) as embed:
        return benchmarks.evaluate(embed, config.evaluate)


def _on_held_out(model: Path, run: Run) -> Scores:
    held_out = schema.read_table(retrain.held_out_file(run))
    chosen = np.sort(verification.sample_identities(held_out["label"].to_numpy()))
    shards = ingest.manifest(run).take(held_out["row"].to_numpy()[chosen], ["image"])
    with _embedder(model, run.config) as embed:
        features = np.concatenate([embed(shard["image"].to_pylist()) for shard in shards])
    return verification.score_identities(features, held_out["label"].to_numpy()[chosen])


def _score(run: Run) -> tuple[dict[str, Any], list[dict[str, float]]]:
    folder, settings = run.path("retrain"), run.config.evaluate
    if reason := schema.read_json(folder / "training.json").get("skipped"):
        return {"skipped": reason}, []
    if not settings.pairs and not len(schema.read_table(retrain.held_out_file(run))):
        return {"skipped": "There are too few people to hold some out: set evaluate.pairs to score the model."}, []

    def score(model: Path) -> Scores:
        return on_benchmark(model, run.config) if settings.pairs else _on_held_out(model, run)

    scores = score(folder / "model.onnx")
    metrics = {"benchmark": Path(settings.pairs).name if settings.pairs else SELF_LABELLED, **scores.metrics}
    if settings.baseline:
        metrics[retrain.BASELINE] = score(folder / retrain.BASELINE / "model.onnx").metrics
    return metrics, scores.roc


def describe(metrics: dict[str, Any]) -> str:
    if "skipped" in metrics:
        return f"No model was scored. {metrics['skipped']}"
    before = metrics.get(retrain.BASELINE)
    comparison = f", against {before['accuracy']:.2%} on the original labels" if before else ""
    return f"Accuracy {metrics['accuracy']:.2%}{comparison} ({metrics['benchmark']})."


def run(run: Run) -> None:
    metrics, roc = _score(run)
    writer = csv.DictWriter(text := io.StringIO(), ["far", "tar", "threshold"], lineterminator="\n")
    writer.writeheader()
    writer.writerows(roc)
    storage.write_text(run.path("roc.csv"), text.getvalue())
    schema.write_json(run.path("metrics.json"), metrics)
    console.print(describe(metrics))
