"""The head that the cleaner evolves, on vectors that a linear network has to learn from."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from curation.evaluation.cleaning import label_error
from curation.heads.centers import Centers
from curation.heads.process_group import ProcessGroup
from curation.training import evolving
from curation.training.checkpoint import Checkpoint
from curation.training.drafts import Draft, follow
from curation.training.loop import Trainer, first_checkpoint
from curation.training.plan import make_plan
from curation.training.settings import TrainSettings
from curation.training.sources import Embeddings
from curation.training.trained import TrainedHead

PEOPLE, WIDTH = 60, 40  # more people than dimensions, or the network could make any two of them alike at no cost
SETTINGS = TrainSettings(head="evolving", epochs=8, batch_size=64, precision="float32", rounds=3)


@pytest.fixture(scope="module")
def planted():
    """People 0 and 1 share a label, person 2 has two, a fifth are misfiled, and the last 100 images are strangers."""
    random = np.random.default_rng(0)
    person = np.r_[np.arange(PEOPLE).repeat(30), PEOPLE + np.arange(100)]
    labels = np.where(person == 1, 0, person)
    labels[np.flatnonzero(person == 2)[::2]] = 1
    wrong = (random.random(len(person)) < 0.2) | (person >= PEOPLE)
    labels[wrong] = random.integers(PEOPLE, size=wrong.sum())
    labels[100::50] = -1
    inputs = random.normal(size=(PEOPLE + 100, WIDTH))[person] + 0.5 * random.normal(size=(len(person), WIDTH))
    return inputs, labels, person


def start(planted, settings=SETTINGS, checkpoint=None):
    inputs, labels, _ = planted
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(WIDTH, 64, bias=False), nn.BatchNorm1d(64, affine=False))
    plan = make_plan(settings, labels)
    first = checkpoint or first_checkpoint(network, 64, labels, plan, {})
    return Trainer(network, Embeddings(inputs), plan, first, ProcessGroup())


@pytest.fixture(scope="module")
def finished(planted):
    (trainer := start(planted)).run()
    return trainer.checkpoint()


def test_it_parts_joins_moves_and_drops(planted, finished):
    _, labels, person = planted
    head, used = TrainedHead.of(finished, labels, np.arange(PEOPLE) * 7), labels >= 0
    assert label_error(labels[used], person[used]) > 0.35
    assert label_error(head.subcenters[used], person[used]) < 0.03
    assert len({np.median(head.subcenters[used & (person == who)]) for who in range(PEOPLE)}) == PEOPLE
    assert head.dropped[used & (person >= PEOPLE)].mean() > 0.8 and head.dropped[person < PEOPLE].mean() < 0.02
    assert (head.subcenters[~used] == -1).all() and not head.dropped[~used].any()
    assert (head.center_labels[head.subcenters[used & (person == 9)]] == 63).mean() > 0.9
    assert len(set(head.events["round"].to_pylist())) <= SETTINGS.rounds


def test_the_events_account_for_every_center(finished):
    alive = Counter(range(PEOPLE))
    for event in finished.position.events:
        alive[event["subcenter"]] += 1 if event["kind"] == "produce" else -1
    assert {event["kind"] for event in finished.position.events} >= {"produce", "merge"}
    assert min(alive.values()) == 0 and sorted(alive.elements()) == sorted(finished.centers.ids.tolist())


@pytest.mark.parametrize("step", [5, 60, 130])  # before any round, at one, and between two
def test_a_resumed_run_ends_as_an_unbroken_one_does(planted, finished, step, tmp_path):
    trainer = start(planted)
    trainer.run(lambda: trainer.position.step == step and trainer.checkpoint().save(tmp_path / "saved"))
    (resumed := start(planted, checkpoint=Checkpoint.load(tmp_path / "saved"))).run()
    found = resumed.checkpoint()
    assert found.position == finished.position
    parts = ([s.network, s.evolver, vars(s.centers), vars(s.images)] for s in (found, finished))
    torch.testing.assert_close(*parts, rtol=0, atol=0)


def test_a_pretrained_network_starts_on_cleaned_labels_and_their_centers(planted):
    trainer = start(planted, replace(SETTINGS, start_from="model.onnx", steps=1))
    trainer.run()
    assert label_error(trainer.images.labels.numpy(), planted[2]) < 0.1
    assert trainer.position.curves[0]["target_cosine"] > 0.7


def test_a_draft_with_one_person_is_not_followed(planted, monkeypatch):
    def one_person(images, *_):
        everyone = torch.zeros(len(images.label), dtype=torch.int64)
        return Draft(everyone, everyone + 1.0, everyone[:1], torch.ones(1, 64))

    monkeypatch.setattr(evolving, "make_draft", one_person)
    (trainer := start(planted, replace(SETTINGS, epochs=2))).run()
    assert (trainer.images.labels.numpy() == planted[1]).all()


def test_an_epoch_keeps_its_length_and_draws_each_image_by_its_weight():
    evolver = evolving.Evolver(nn.Identity(), torch.tensor([-1, *[0] * 30, -1]), {})
    evolver.weight[1:31] = torch.tensor([0, 0.5, 1]).repeat(10)
    for epoch in range(5):
        assert np.bincount(evolver.draw(0, epoch), minlength=32).tolist() == [0, *[0, 1, 2] * 10, 0]


def test_a_person_keeps_their_center_and_its_momentum():
    centers = replace(Centers.of(2 * torch.eye(4), torch.arange(4)), velocity=torch.rand(4, 4))
    before, after = [0, 0, 0, 0, 0, 1, 1, 1, 2, 2, 3, 3], [0, 0, 0, 1, 1, 2, 2, 2, 2, 2, -1, -1]
    draft = Draft(torch.tensor(after), torch.ones(12), torch.tensor([0, 0, 1]), torch.full((3, 4), 0.5))
    table, events = follow(draft, centers, np.array(before), np.arange(4), next_id=9)
    assert table.ids.tolist() == [0, 9, 1] and table.labels.tolist() == [0, 1, 2]
    assert torch.equal(table.velocity[[0, 2]], centers.velocity[:2]) and table.vectors[1].tolist() == [1] * 4
    found = [(event.kind, event.subcenter, event.other_subcenter, event.images) for event in events]
    assert found == [("produce", 9, 0, 2), ("drop", 3, None, 2), ("merge", 2, 1, 2)]
