"""What the loop learns, with networks small enough for a test."""

import copy
import io
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter
from torch import nn

from curation.errors import CurationError
from curation.heads.process_group import ProcessGroup
from curation.heads.settings import EslSettings, LossName, UrlSettings
from curation.models.face import FaceModel, Preprocessing
from curation.training import augment
from curation.training.loop import Trainer, first_checkpoint
from curation.training.plan import make_plan
from curation.training.settings import TrainSettings
from curation.training.sources import Embeddings, ShardImages
from curation.training.trained import TrainedHead, fit_head

PEOPLE, IMAGES, SIDE, COMPONENTS = 10, 48, 56, 80


def linear(inputs, dimension):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Flatten(), nn.Linear(inputs, dimension, bias=False), nn.BatchNorm1d(dimension, affine=False)
    )


def start(network, dimension, source, labels, settings):
    plan = make_plan(replace(settings, precision="float32"), labels)
    return Trainer(network, source, plan, first_checkpoint(network, dimension, labels, plan, {}), ProcessGroup())


@pytest.fixture(scope="module")
def faces(lfw):
    """Encoded crops, their labels with a quarter held out as -1, and their true labels."""
    folders = [files for folder in sorted(lfw.iterdir()) if len(files := sorted(folder.iterdir())) >= IMAGES]
    truth = np.repeat(np.arange(PEOPLE), IMAGES)
    images = [file.read_bytes() for files in folders[:PEOPLE] for file in files[:IMAGES]]
    return images, np.where(np.arange(len(truth)) % 4, truth, -1), truth


@pytest.fixture(scope="module")
def pixels(faces):
    """Whitened, or a linear network would spend its few steps on the lighting."""
    grey = np.stack([np.ravel(Image.open(io.BytesIO(image)).convert("L").reduce(4)) for image in faces[0]])
    return np.linalg.svd(grey - grey.mean(0), full_matrices=False)[0][:, :COMPONENTS] * len(grey) ** 0.5


@pytest.mark.parametrize("head", ["plain", "evolving", "subcenter", "skh", "esl"])
@pytest.mark.parametrize("loss", get_args(LossName))
def test_every_loss_and_head_learns_real_faces(faces, pixels, loss, head):
    _, labels, truth = faces
    trainer = start(linear(COMPONENTS, 32), 32, Embeddings(pixels), labels, TrainSettings(loss, head, epochs=8))
    trainer.run()
    result = TrainedHead.of(trainer.checkpoint(), labels, np.arange(PEOPLE))
    unseen = np.flatnonzero(labels < 0)
    guesses = result.center_labels[(trainer.embed(torch.tensor(unseen)).numpy() @ result.centers.T).argmax(1)]
    assert (guesses == truth[unseen]).mean() > 0.5  # chance is 0.1


def test_url_learns_real_faces_and_trusts_blurred_and_occluded_ones_less(faces, write_shards, tmp_path):
    images, labels, truth = faces
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 4, 4), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.BatchNorm2d(32)]
    model = FaceModel(nn.Sequential(*layers, nn.ReLU(), linear(32 * 6 * 6, 64)), Preprocessing(SIDE), 64)
    url = UrlSettings(groups=8, margin=10, pair_share=0.2)
    settings = TrainSettings(head="url", augment="url", steps=300, url=url)
    source = ShardImages(write_shards(tmp_path, images, 500), SIDE, settings)
    trainer = start(model, 64, source, labels, settings)
    trainer.run()
    unseen, random = np.flatnonzero(labels < 0), np.random.default_rng(0)

    def describe(change):
        crops = np.stack([change(Image.open(io.BytesIO(images[row])), random) for row in unseen])
        return trainer.head.describe(model.eval()(torch.from_numpy(crops).permute(0, 3, 1, 2)))

    units, clear = describe(lambda image, _: image)
    centers = nn.functional.normalize(trainer.head.vectors.view(PEOPLE, 8, 8), dim=2)
    assert ((units.flatten(1) @ centers.flatten(1).T).argmax(1).numpy() == truth[unseen]).mean() > 0.7
    for change in (lambda image, _: image.filter(ImageFilter.GaussianBlur(4)), augment.occlude):
        assert (describe(change)[1].mean(1) < clear.mean(1)).float().mean() > 0.7


def planted(seed):
    """24 people and strangers (-1), as noisy vectors. People 0 and 1 share a label, and person 2 has two."""
    random = np.random.default_rng(seed)
    person = np.concatenate([np.repeat(np.arange(24), 300), np.full(2400, -1)])
    looks = np.where(person[:, None] < 0, random.normal(size=(len(person), 48)), random.normal(size=(24, 48))[person])
    labels = np.where(person < 0, random.integers(24, size=len(person)), np.where(person == 1, 0, person))
    labels[np.flatnonzero(person == 2)[::2]] = 1
    return looks + 0.7 * random.normal(size=looks.shape), labels, person


def evolve(seed, **changes):
    inputs, labels, person = planted(seed)
    settings = TrainSettings("arcface", "esl", **{"epochs": 10, "batch_size": 256, "scale": 32, **changes})
    trainer = start(linear(48, 64), 64, Embeddings(inputs), labels, settings)
    trainer.run()
    return TrainedHead.of(trainer.checkpoint(), labels, np.arange(24)), person


def test_esl_parts_two_people_joins_two_labels_and_drops_strangers():
    result, person = evolve(0)
    homes = [np.bincount(result.subcenters[(person == who) & ~result.dropped]).argmax() for who in range(24)]
    assert len(set(homes)) == 24
    for who in (0, 1, 2):
        assert (result.subcenters[person == who] == homes[who]).mean() > 0.85
        assert (person[result.subcenters == homes[who]] == who).mean() > 0.9
    assert result.dropped[person < 0].mean() > 0.7 and result.dropped[person >= 0].mean() < 0.02


@pytest.mark.parametrize("operation", ["produce", "drop", "merge"])
def test_each_operation_of_esl_can_be_switched_off(operation):
    result, _ = evolve(0, epochs=3, batch_size=512, esl=EslSettings(merge_sigmas=0, **{operation: False}))
    assert set(result.events["kind"].to_pylist()) == {"produce", "drop", "merge"} - {operation}


@pytest.mark.parametrize("head", ["subcenter", "skh", "esl"])
def test_a_head_learns_on_frozen_embeddings_and_reads_back(head, tmp_path):
    inputs, _, person = planted(0)
    result = fit_head(inputs.astype(np.float16), person * 7, TrainSettings("arcface", head, epochs=3), "cpu")
    assert (result.subcenters[person < 0] == -1).all() and not result.dropped[person < 0].any()
    nearest = result.center_labels[(inputs @ result.centers.T).argmax(1)]
    assert (nearest == person * 7)[person >= 0].mean() > 0.95
    assert TrainedHead.load(tmp_path) is None
    result.save(tmp_path)
    saved = TrainedHead.load(tmp_path)
    np.testing.assert_equal({**vars(saved), "events": None}, {**vars(result), "events": None})
    assert saved.events.equals(result.events)


def test_a_loss_that_is_not_finite_stops_before_the_update():
    inputs, labels, _ = planted(0)
    trainer = start(linear(48, 8), 8, Embeddings(inputs), labels, TrainSettings(steps=20))
    good = []

    def weights():
        return trainer.weights, trainer.velocity, vars(trainer.head.gather())

    def spoil():
        good[:] = copy.deepcopy(weights())
        if trainer.position.step == 2:
            inputs[:] = np.nan

    with pytest.raises(CurationError, match="stopped before the update"):
        trainer.run(spoil)
    torch.testing.assert_close(list(weights()), good, rtol=0, atol=0)
