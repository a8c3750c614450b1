"""Cleaning with no pretrained model."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest

import curation
from curation.runs.deciding import Case
from curation.runtime import fitting
from curation.stages import teacher
from curation.training.job import CHECKPOINT_FILE
from curation.training.trained import TrainedHead

QUICK = {"teacher.steps": 60, "teacher.image_size": 16, "teacher.rounds": 2, "report.images": False}


def test_a_tenth_is_withheld_and_every_label_keeps_two_images():
    given = np.random.default_rng(0).permutation(np.repeat(np.arange(300), np.arange(300) % 10 + 1))
    unseen = teacher.choose_unseen(given)
    assert unseen.sum() == len(given) // 10
    assert (np.bincount(given[~unseen]) >= np.minimum(np.bincount(given), 2)).all()


@pytest.fixture(scope="module")
def results(demo_faces, tmp_path_factory):
    return curation.clean(demo_faces / "faces", tmp_path_factory.mktemp("run"), settings=QUICK)


def test_one_teacher_is_trained_under_the_evolving_head_without_the_withheld_images(results):
    head, unseen = TrainedHead.load(results.run.path("teacher")), teacher.unseen(results.run)
    assert head.kind == "evolving" and len(head.events)
    assert len(list(Path(results.run.store).glob(f"training/*/{CHECKPOINT_FILE}"))) == 1
    assert unseen.any() and (head.subcenters[unseen] < 0).all()


def test_a_teacher_that_cannot_be_tested_is_announced_before_it_trains(demo_faces, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(fitting, "fit", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        curation.clean(demo_faces / "faces", tmp_path)
    assert "This teacher will change no label" in capsys.readouterr().err


def test_a_teacher_trained_on_few_images_changes_nothing(results):
    assert "too few photos could be withheld" in results.summary["verdict"].split(". ")[0]
    assert "too few images for that figure" in results.report.read_text()
    changed = pl.col("action") != "keep", pl.col("reason") != "unreadable"
    assert results.label_map.filter(*changed).collect().is_empty()
    # Were it merely weak, the same evidence would give changes.
    case = Case.of(results.run)
    tested = replace(case.evidence, fit=replace(case.evidence.fit, untested=False, separation=1.2))
    assert len(replace(case, evidence=tested).outcome([]).label_map().filter(*changed))
