"""Cleaning with no pretrained model."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

import curation
from curation import schema
from curation.runs.deciding import Case
from curation.stages import teacher
from curation.training import self_training
from curation.training.checkpoint import Checkpoint
from curation.training.job import CHECKPOINT_FILE
from curation.training.loop import Trainer
from curation.training.trained import TrainedHead

QUICK = {"teacher.steps": 20, "teacher.image_size": 16, "teacher.rounds": 4, "report.images": False}


def test_a_tenth_is_withheld_and_every_label_keeps_two_images():
    given = np.random.default_rng(0).permutation(np.repeat(np.arange(300), np.arange(300) % 10 + 1))
    unseen = self_training.choose_unseen(given)
    assert unseen.sum() == len(given) // 10
    assert (np.bincount(given[~unseen]) >= np.minimum(np.bincount(given), 2)).all()


@pytest.mark.parametrize(("agreements", "kept"), [([0.3, 0.5, 0.4], 2), ([0.3, 0.301], 2), ([0.5, 0.2], 1)])
def test_rounds_go_on_while_they_help_and_the_best_teacher_is_kept(agreements, kept, demo_faces, tmp_path, monkeypatch):
    scores, first, last, original = iter(agreements), [], [], Trainer.run

    def watch(trainer, after_step):
        first.append(torch.nn.utils.parameters_to_vector(w.contiguous() for w in trainer.weights.values()).detach())
        original(trainer, after_step)
        last.append({name: weight.detach().clone() for name, weight in trainer.weights.items()})

    monkeypatch.setattr(self_training, "agreement", lambda *_: next(scores))
    monkeypatch.setattr(Trainer, "run", watch)
    run = curation.clean(demo_faces / "faces", tmp_path, settings=QUICK).run

    folder = run.path("teacher")
    history = schema.read_json(folder / teacher.DESCRIPTION)
    assert ([step["agreement"] for step in history["rounds"]], history["kept_round"]) == (agreements, kept)
    assert len(last) == len(agreements)
    assert torch.equal(first[1], torch.cat([weight.flatten() for weight in last[0].values()]))
    network = Checkpoint.load(folder / CHECKPOINT_FILE).network
    assert all(torch.equal(network[name], weight) for name, weight in last[kept - 1].items())
    unseen = teacher.unseen(run)
    assert unseen.any() and (TrainedHead.load(folder).subcenters[unseen] < 0).all()


def test_a_teacher_trained_on_few_images_makes_only_sure_changes(demo_faces, tmp_path):
    results = curation.clean(demo_faces / "faces", tmp_path, settings=QUICK | {"teacher.rounds": 1})
    assert "trained on too few images" in results.summary["verdict"].split(". ")[0]
    assert "too few images for that figure" in results.report.read_text()
    changed = pl.col("action") != "keep", pl.col("reason") != "unreadable"
    changes = results.label_map.filter(*changed).collect()
    assert (changes["confidence"] > 0.99).all()
    # Were it trusted, the same evidence would give doubtful changes.
    case = Case.of(results.run)
    trusted = replace(case, evidence=replace(case.evidence, fit=None)).outcome([]).label_map().filter(*changed)
    assert (trusted["confidence"] <= 0.99).any()
    assert len(changes) < len(trusted)
