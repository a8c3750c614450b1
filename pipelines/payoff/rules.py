"""What the rules of ESL's paper see after each epoch, beside the planted truth."""

from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch.nn import functional

from curation import schema
from curation.arrays.grouping import commonest
from curation.data.shards import Manifest, Shard
from curation.heads.evolution import Statistics
from curation.heads.process_group import ProcessGroup
from curation.models.face import FaceModel
from curation.training.loop import Trainer, first_checkpoint
from curation.training.plan import make_plan
from curation.training.settings import TrainSettings
from curation.training.sources import ShardImages
from curation.training.start import starting_model


def _median(values: torch.Tensor) -> float:
    return float(values.float().median())


def observe(trainer: Trainer, given: np.ndarray, person: np.ndarray) -> dict[str, float]:
    """An image is right if it shows the main person of its given label. Twins are two sub-centers of one person."""
    images, centers, esl = trainer.images, trainer.head.gather(), trainer.settings.esl
    known, rows = Statistics.of(images, len(centers.ids)), images.subcenters
    is_right = (commonest(given, person, given.max() + 1)[given] == person) & (np.bincount(person)[person] > 1)
    right, wrong = (torch.from_numpy(kind) & (rows >= 0) for kind in (is_right, ~is_right))
    produced = images.cosines < known.above(-esl.produce_sigmas).nan_to_num(posinf=-1)[rows]
    dropped = (known.mean <= esl.drop_cosine)[rows]

    shown = torch.from_numpy(commonest(rows.numpy(), person, len(centers.ids)))
    filled = known.count >= 4
    a, b = ((shown[:, None] == shown) & filled[:, None] & filled).triu(1).nonzero().T
    cosine = functional.cosine_similarity(centers.vectors[a], centers.vectors[b])
    bar = torch.maximum(*known.above(esl.merge_sigmas)[torch.stack([a, b])])
    return {
        "epoch": trainer.position.epoch + 1,
        "subcenters": len(centers.ids),
        "images": int((images.labels >= 0).sum()),
        "merges": sum(event["kind"] == "merge" for event in trainer.position.events),
        "cosine_right": _median(images.cosines[right]),
        "cosine_wrong": _median(images.cosines[wrong]),
        "produce_finds_wrong": float(produced[wrong].float().mean()),
        "produce_takes_right": float(produced[right].float().mean()),
        "drop_finds_wrong": float(dropped[wrong].float().mean()),
        "drop_takes_right": float(dropped[right].float().mean()),
        "twin_cosine": _median(cosine),
        "merge_bar": _median(bar),
        "merge_finds_twins": float((cosine >= bar.clamp(max=esl.max_merge_cosine or 1)).float().mean()),
    }


def watch(faces: Path, scratch: Path, settings: TrainSettings) -> tuple[FaceModel, list[dict[str, float]]]:
    """Train on the noisy labels in `faces`, and give the model and what `observe` found before each round."""
    train, log = pl.read_parquet(faces / "train.parquet"), []
    given = train["label"].cast(pl.Int64).to_numpy()
    person = pl.read_parquet(faces / "truth.parquet")["label"].to_numpy()

    class Watched(Trainer):
        def between_epochs(self) -> None:
            log.append(observe(self, given, person))
            super().between_epochs()

    plan, (model, _) = make_plan(settings, given), starting_model(settings)
    schema.write_table(scratch / "crops", train.select("image").to_arrow(), compression="none")
    shards = Manifest(str(scratch), "images", (Shard("crops", len(train)),))
    source = ShardImages(shards, model.preprocessing.size, plan.settings)
    Watched(model, source, plan, first_checkpoint(model, model.dimension, given, plan, {}), ProcessGroup()).run()
    return model.eval(), log
