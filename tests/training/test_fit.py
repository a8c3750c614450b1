"""The stage's function, from shards to files."""

import csv
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from curation import schema
from curation.config import Config, RuntimeSettings
from curation.errors import CurationError
from curation.heads.settings import EslSettings, UrlSettings
from curation.models import loading
from curation.runs.run import Run
from curation.runtime.fitting import fit
from curation.training.checkpoint import Checkpoint
from curation.training.job import CHECKPOINT_FILE
from curation.training.loop import Trainer
from curation.training.settings import TrainSettings
from curation.training.sources import ShardImages
from curation.training.trained import TrainedHead

TINY = TrainSettings(image_size=16, dimension=16, batch_size=16, steps=16, checkpoint_steps=3, precision="float32")
ESL = replace(TINY, head="esl", sample_rate=0.8, esl=EslSettings(produce_sigmas=0.5, start_cosine=-1, drop_cosine=-1))


@pytest.fixture
def train(tmp_path, write_shards, patterns):
    def train(settings, name="run", labels=None, **runtime):
        run = Run(Config(runtime=RuntimeSettings(**{"device": "cpu", **runtime})), tmp_path / name)
        labels = patterns[1] * 10 if labels is None else labels
        fit(run, settings, write_shards(run.store, patterns[0]), labels, run.path("model"), "label_map.parquet")
        return run.path("model")

    return train


def interrupt(train, settings, step, monkeypatch):
    original = Trainer._step

    def dying(trainer, batch):
        if trainer.position.step == step:
            raise KeyboardInterrupt
        original(trainer, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_step", dying)
        train(settings)


def test_the_files_describe_the_run_and_the_model_is_the_trained_one(train, patterns, write_shards, tmp_path):
    labels = np.concatenate([[-1, 99], patterns[1][2:] * 10])
    out = train(replace(TINY, steps=30), labels=labels)
    summary, state = schema.read_json(out / "training.json"), Checkpoint.load(out / CHECKPOINT_FILE)
    assert [summary[name] for name in ("images", "images_left_out", "labels", "steps")] == [70, 2, 6, 30]
    assert summary["label_map"] == state.origin["label_map"] == "label_map.parquet"
    curves = list(csv.DictReader((out / "curves.csv").read_text().splitlines()))
    assert curves[-1]["step"] == "30" and float(curves[-1]["target_cosine"]) > 0.5
    head = TrainedHead.load(out)
    assert head.subcenters[:2].tolist() == [-1, -1] and not head.dropped.any()
    pixels, _ = ShardImages(write_shards(tmp_path, patterns[0]), 16, TINY).read(np.arange(2, 72), None)
    features = loading.load(out)(pixels).detach().numpy()
    assert (head.center_labels[(features @ head.centers.T).argmax(1)] == labels[2:]).mean() > 0.95


@pytest.mark.parametrize(
    "settings",
    [ESL, replace(TINY, head="url", url=UrlSettings(groups=4, pair_share=0.5))],
    ids=lambda settings: settings.head,
)
def test_a_resumed_run_equals_an_uninterrupted_one(train, settings, monkeypatch):
    whole = train(settings, "whole")
    assert settings.head != "esl" or {"produce", "drop"} <= set(TrainedHead.load(whole).events["kind"].to_pylist())
    for step in (4, 13):
        interrupt(train, settings, step, monkeypatch)
    resumed = train(settings)
    assert {file.name: file.read_bytes() for file in resumed.iterdir()} == {
        file.name: file.read_bytes() for file in whole.iterdir()
    }
    monkeypatch.setattr(Trainer, "_step", None)  # a finished run is not trained again, and other labels are
    train(settings)
    with pytest.raises(TypeError):
        train(settings, labels=np.arange(72) % 6)


def test_ray_train_finishes_on_two_workers_what_one_process_began(train, monkeypatch):
    settings = replace(ESL, freeze_batch_norm=True, learning_rate=0.002)
    alone = train(settings, "alone")
    interrupt(train, settings, 4, monkeypatch)
    together = train(settings, workers=2, cpus=2)
    assert schema.read_json(together / "training.json")["workers"] == 2
    one, two = (Checkpoint.load(out / CHECKPOINT_FILE) for out in (alone, together))
    torch.testing.assert_close(
        (two.network, vars(two.centers), vars(two.images)),
        (one.network, vars(one.centers), vars(one.images)),
        rtol=1e-3,
        atol=1e-3,
    )
    assert len(one.position.events) == len(two.position.events) > 0


def test_a_damaged_image_on_one_of_two_workers_stops_both(tmp_path, write_shards, patterns):
    run = Run(Config(runtime=RuntimeSettings(device="cpu", workers=2, cpus=2)), tmp_path)
    manifest = write_shards(run.store, [b"text", *patterns[0][1:]])
    with pytest.raises(CurationError, match=r"^(?!Ray Train failed).*not an image"):
        fit(run, TINY, manifest, patterns[1], run.path("model"))


def test_training_starts_from_given_weights(train):
    first = train(TINY, "first")
    settings = TrainSettings(start_from=str(first), steps=2, learning_rate=1e-6, freeze_batch_norm=True)
    pixels = torch.rand(4, 3, 16, 16, generator=torch.Generator().manual_seed(0)) * 255
    before, after = (loading.load(out)(pixels) for out in (first, train(settings)))
    assert 0 < (after - before).norm() < 0.01 * before.norm()


def test_a_checkpoint_that_is_damaged_foreign_or_too_new_is_refused(train, tmp_path, monkeypatch):
    path = train(replace(TINY, steps=1)) / CHECKPOINT_FILE
    for content in (path.read_bytes()[:-9], b"", pickle.dumps({"step": 1})):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(CurationError, match="Cannot read the checkpoint"):
            Checkpoint.load(tmp_path / "bad")
    monkeypatch.setattr(schema, "FORMAT_VERSION", 0)
    with pytest.raises(CurationError, match="format version 1"):
        Checkpoint.load(path)
