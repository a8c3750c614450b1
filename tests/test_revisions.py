"""Results that a change of code must not alter unless it raises their revision, or old shards would hide the change.

When one of these fails on purpose, raise the number in curation/runs/revisions.py, and record it here with the figure.
"""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from curation.data.alignment import align
from curation.models import backbones
from curation.models.embedder import Embedder
from curation.models.settings import ExtractSettings
from curation.runs import revisions
from curation.training.settings import TrainSettings
from curation.training.trained import fit_head

PIXELS = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8).repeat(10, 0).repeat(10, 1)


def test_reading():
    crop = align(Image.fromarray(PIXELS), [55, 70, 104, 66, 80, 98, 62, 124, 101, 121])
    assert (revisions.READING, np.asarray(crop)[40:60, 40:60].mean()) == (7, pytest.approx(116.53, abs=0.05))


def test_embedding():
    torch.manual_seed(0)
    Image.fromarray(PIXELS).save(file := io.BytesIO(), "PNG")
    [vector] = Embedder(backbones.build("small", 28).eval(), ExtractSettings(precision="float32"), "cpu")(
        [file.getvalue()]
    )
    assert (revisions.EMBEDDING, vector[:8].sum() / np.linalg.norm(vector)) == (3, pytest.approx(0.1818, abs=1e-3))


@pytest.mark.parametrize(
    ("head", "loss", "cosine"),
    [
        ("plain", "adaface", 0.6031),
        ("plain", "curricularface", 0.6755),
        ("subcenter", "arcface", 0.6982),
        ("skh", "cosface", 0.6744),
        ("esl", "arcface", 0.6963),
    ],
)
def test_training(head, loss, cosine):
    rng, labels = np.random.default_rng(0), np.arange(64) % 8
    vectors = rng.normal(size=(8, 16))[labels] + rng.normal(size=(64, 16))
    trained = fit_head(vectors, labels, TrainSettings(head=head, loss=loss, steps=6, precision="float32"), "cpu")
    assert (revisions.TRAINING, trained.cosines.mean()) == (1, pytest.approx(cosine, abs=1e-3))


def test_cleaning(planted_run):
    found = planted_run.summary["actions"], planted_run.summary["teacher"]["separation"]
    assert (revisions.SEARCHING, revisions.DECIDING, *found) == (
        5,
        4,
        {"keep": 527, "relabel": 20, "split": 9, "merge": 10, "drop": 24},
        pytest.approx(6.38, abs=0.02),
    )
