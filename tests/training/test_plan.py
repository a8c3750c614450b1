import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from curation import config
from curation.errors import CurationError
from curation.training.plan import make_plan, trainable
from curation.training.settings import TrainSettings


def test_labels_under_the_minimum_are_left_out():
    labels, names = trainable(np.array([9, -1, 4, 9, 7, 4, -1]), min_images=2)
    assert (labels.tolist(), names.tolist()) == ([1, -1, 0, 1, -1, 0, -1], [4, 9])


@pytest.mark.parametrize("labels", [[], [-1, -1], [3, 3, 3], [0, 1, 2, 2]])
def test_too_small_a_set_is_refused(labels):
    with pytest.raises(CurationError, match="2 labels with 2 or more images"):
        trainable(np.array(labels, np.int64), min_images=2)


def test_the_rate_warms_up_then_falls_to_nothing():
    plan = make_plan(TrainSettings(steps=100), np.arange(10) % 2)
    rates = [plan.learning_rate(step) for step in range(100)]
    assert plan.batch_size == 10 and rates[0] == pytest.approx(0.01) and max(rates) == pytest.approx(0.1)
    assert rates[10:] == sorted(rates[10:], reverse=True) and 0 < rates[-1] < 1e-4


def test_the_ms1mv0_preset_has_the_papers_schedules():
    preset = config.validate(config.read_yaml(Path(__file__).parents[2] / "configs" / "ms1mv0.yaml"))
    labels, epoch = np.arange(1_024_000) % 10_000, 2000
    schedules = [
        (make_plan(preset.teacher, labels), 240_000, (100_000, 160_000, 220_000)),
        (make_plan(preset.retrain, labels), 26 * epoch, (12 * epoch, 20 * epoch, 24 * epoch)),
    ]
    for plan, steps, falls in schedules:
        assert (plan.steps, plan.batch_size, plan.learning_rate(0), plan.margin_strength(0)) == (steps, 512, 0.1, 1)
        assert [plan.learning_rate(step - 1) / plan.learning_rate(step) for step in falls] == pytest.approx([10] * 3)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"loss": "arcface", "margin": 28.6}, "not degrees"),
        ({"loss": "softmax", "margin": 0.2}, "does not take"),
        ({"head": "url", "sample_rate": 0.1}, "url head"),
        ({"start_from": "model.onnx", "backbone": "ir50"}, "start_from sets"),
        ({"steps": 0}, "steps must be"),
        ({"esl": {"start_share": 20}}, "start_share"),
    ],
)
def test_impossible_settings_are_refused(settings, cause):
    with pytest.raises(CurationError, match=cause):
        config.validate({"retrain": settings})


def test_training_imports_on_a_bare_machine():
    absent = "ray", "dvc", "polars", "faiss", "rich", "onnx", "safetensors", "pydantic"
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import curation.training.job"
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0
