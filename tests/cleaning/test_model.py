"""The model against sets that were drawn from it, and what must not change its result."""

import ast
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch

from curation import arrays, cleaning
from curation.cleaning import constants
from curation.cleaning.cleaner import clean, gather_evidence
from curation.cleaning.constants import CROWD_SHARE, TAIL_SIGMAS
from curation.cleaning.evolve import candidates
from curation.cleaning.model import fit, photos
from curation.cleaning.model.crowding import Cohort, tail_steepness
from curation.cleaning.model.labels import tilt_ratios
from curation.cleaning.model.scores import NORMAL, Match, ScoreModel, Side, log_impostor
from curation.cleaning.settings import EvolveSettings
from curation.data.noise import KINDS, MIXES, Noise
from curation.data.noisy_embeddings import plant_embeddings
from curation.data.shards import unit_vectors
from curation.evaluation.cleaning import label_error


def noisy_set(world, noise, people=150, strangers=400):
    vectors, person = world.crowd(people)
    vectors = np.r_[vectors, world.directions(strangers)]
    person = np.r_[person, people + np.arange(strangers)]
    vectors, planted = plant_embeddings(vectors, person, noise)
    return vectors, planted, planted.truth(person)


def fitted(vectors, label):
    return gather_evidence(photos.Images(*unit_vectors(vectors), label), EvolveSettings()).fit


def test_the_likelihoods_are_densities():
    z = np.linspace(-10, 30, 40_001)
    assert np.trapezoid(np.exp(log_impostor(z, 1)), z) == pytest.approx(1, abs=0.002)
    model, side = ScoreModel(0.1, 1.2, 0.15), Side.of_photos(np.zeros(len(z)), 0.1)
    genuine = np.exp(model.log_ratio(Match(0.1 * z, side, side)) + log_impostor(z, 1))
    assert np.trapezoid(genuine[z >= 0], z[z >= 0]) == pytest.approx(1, abs=0.002)
    assert np.trapezoid((genuine * 0.1 * z)[z >= 0], z[z >= 0]) == pytest.approx(1.2, abs=0.002)
    assert np.allclose(tilt_ratios(z, 1)[:, 0], 1)


@pytest.mark.parametrize("alike", [0, 0.9])
def test_the_fit_finds_the_rates_and_the_tilt_that_were_planted(world, alike):
    vectors, planted, _ = noisy_set(world, Noise(flip=0.2, outlier=0.15, alike=alike))
    model = fitted(vectors, planted.label).model
    assert model.converged
    for shares, kind in ((model.labels.flips, "flip"), (model.labels.strangers, "outlier")):
        assert sum(shares) == pytest.approx((planted.kind == KINDS.index(kind)).mean(), abs=0.02)
    assert (np.dot(model.labels.tilts, constants.TILTS) > 0.8) == bool(alike)


def test_a_fit_that_does_not_settle_says_so():
    assert fit.converge(lambda x: x / 2, 1.0)[1]
    assert not fit.converge(lambda x: -x, 1.0)[1]


def test_faces_in_a_crowd_get_a_wider_sigma(world):
    centers = np.r_[world.directions(300), world.photos(world.directions(1), 40, 0.35)]
    people = np.arange(340)
    sigma = Cohort(torch.from_numpy(centers).float(), people, 128**-0.5).sigma(centers, people, people)
    assert np.median(sigma[:300]) == pytest.approx(128**-0.5, rel=0.1)
    assert sigma[300:].min() > 1.5 * 128**-0.5


def test_row_order_and_label_names_change_nothing(world):
    vectors, planted, _ = noisy_set(world, MIXES["scrape"])
    order, names = world.rng.permutation(len(vectors)), world.rng.permutation(planted.label.max() + 1).astype(str)
    first, second = clean(vectors, planted.label), clean(vectors[order], names[planted.label[order]])
    assert np.array_equal(second.label, first.label[order])
    assert np.array_equal(second.confidence, first.confidence[order])


def test_the_path_of_a_large_set_is_as_good_as_the_exact_one(world, monkeypatch):
    pytest.importorskip("faiss")
    vectors, planted, truth = noisy_set(world, MIXES["mixed"], people=2200, strangers=3000)
    exact = label_error(clean(vectors, planted.label, EvolveSettings(search="exact")).label, truth)

    indexes, approximate = [], arrays.search._approximate
    monkeypatch.setattr(arrays.search, "_approximate", lambda *given: indexes.append(1) or approximate(*given))
    monkeypatch.setattr(candidates, "APPROXIMATE_PAIRS", 0)  # each photo is searched for once
    monkeypatch.setattr(photos, "SAMPLE_PHOTOS", 1000)  # the weakest directions are left out
    monkeypatch.setattr(arrays.vectors, "IN_MEMORY_BYTES", 0)
    large = label_error(clean(vectors, planted.label, EvolveSettings(search="approximate")).label, truth)
    assert indexes and exact < 0.005 and large < exact + 0.002


def test_the_constants_are_few_named_and_marked():
    lines = re.findall(r"^[A-Z_]+ = .*", Path(constants.__file__).read_text(), re.MULTILINE)
    assert len(lines) < 40
    assert [line for line in lines if not re.search("  # (derived|numerical|tuned)", line)] == []
    inline = [
        (file.name, node.value)
        for package in ("model", "evolve", "decide/decisions.py", "tables")
        for root in [Path(cleaning.__file__).parent / package]
        for file in [root, *root.rglob("*")]
        if file.suffix == ".py"
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float) and node.value not in (0, 0.5, 1, 2)
    ]
    assert inline == []


def test_a_large_set_finds_people_that_were_produced_after_the_first_search(world, monkeypatch):
    vectors, person = world.crowd(60, 10)
    scattered = world.photos(world.directions(20).repeat(6, 0), 120)
    vectors, truth = np.r_[vectors, scattered], np.r_[person, 60 + np.arange(120) // 6]
    label = np.r_[person, np.arange(120) % 60]
    small = label_error(clean(vectors, label).label, truth)
    monkeypatch.setattr(candidates, "APPROXIMATE_PAIRS", 0)
    assert label_error(clean(vectors, label).label, truth) <= small + 0.002 < 0.04


def test_the_tail_is_steep_unless_other_people_score_above_its_level():
    def steepness(doubles):
        """Each face has its own center, and the first `doubles` have a second one just above their level."""
        faces, sigma, center_sigma = torch.eye(200, 400), np.full(200, 0.05), np.linspace(0.04, 0.06, 6000)
        centers = torch.eye(400)[200 + torch.arange(6000) % 200]
        centers[:200] = faces
        beyond = math.log(NORMAL.pdf(TAIL_SIGMAS) / TAIL_SIGMAS * 6000 / CROWD_SHARE) / TAIL_SIGMAS
        level = torch.tensor(np.tanh(np.sqrt(sigma * center_sigma[-200:]) * (TAIL_SIGMAS + beyond))).float()
        centers[-200:] += faces * (level + torch.where(torch.arange(200) < doubles, 1e-4, -1e-4))[:, None]
        return (tail_steepness(faces, sigma, centers, center_sigma) - 1) * (1 + TAIL_SIGMAS * beyond)

    assert [steepness(doubles) for doubles in (0, 2, 50)] == pytest.approx([math.log(5), math.log(5 / 3), 0])
