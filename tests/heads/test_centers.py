"""The heads against their formulas, written out one image at a time in float64."""

import math
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from curation.heads import softmax
from curation.heads.centers import CenterHead, Centers, Step
from curation.heads.process_group import ProcessGroup
from curation.heads.settings import HeadSettings, LossName

LOSSES, HEADS = get_args(LossName), ("plain", "subcenter", "skh", "esl")
CLASSES, DIMENSION, BATCH = 7, 5, 12  # few dimensions, so that cosines cover −1 to 1


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    monkeypatch.setitem(softmax.BLOCK_LOGITS, "cpu", 6 * BATCH)


def problem(settings, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    centers = Centers.random(CLASSES, DIMENSION, settings, seed=1)
    centers = Centers.of(centers.vectors.to(dtype) * 50, centers.labels)
    if settings.head == "esl":
        centers = centers.take(torch.tensor([0, 3, 4, 5, 6, 7, 9, 10, 11, 12, 15, 16, 17, 18, 20]))
        centers = replace(centers, ignore_above=torch.linspace(0.1, 1.2, len(centers.ids), dtype=dtype))
    features = torch.randn(BATCH, DIMENSION, generator=generator, dtype=torch.float64).to(dtype) * 9
    labels = torch.arange(BATCH) % CLASSES
    features[0] = 0.1 * features[0] - 40 * normalize(centers.vectors[0], dim=0)  # beyond θ + m = π
    return centers, features, labels


def run(settings, centers, features, labels, precision=None, device="cpu", seed=0):
    head = CenterHead(centers, settings, ProcessGroup(torch.device(device)), precision or features.dtype)
    features = features.to(device, copy=True).requires_grad_()
    output = head(features, labels, Step(np.random.default_rng(seed)))
    output.loss.backward()
    return head, output, (output.loss.detach().cpu(), features.grad.cpu(), head.used.grad.cpu())


def with_gradients(loss_of, features, vectors):
    features, vectors = features.clone().requires_grad_(), vectors.clone().requires_grad_()
    loss = loss_of(features, vectors)
    return loss.detach(), *torch.autograd.grad(loss, (features, vectors))


def psi(loss, cosine, quality):
    theta = torch.acos(cosine)
    if loss == "adaface":
        return torch.cos(torch.clip(theta - 0.4 * quality, 0.001, math.pi - 0.001)) - 0.4 * (1 + quality)
    margins = {"softmax": (1, 0, 0), "sphereface": (1.35, 0, 0), "cosface": (1, 0, 0.35), "combined": (1, 0.3, 0.2)}
    m1, m2, m3 = margins.get(loss, (1, 0.5, 0))
    if m1 * theta + m2 <= math.pi:
        return torch.cos(m1 * theta + m2) - m3
    m = math.pi - (math.pi - m2) / m1
    return cosine - m * math.sin(m) - m3


def formula(settings, centers, labels):
    def problems(cosines, label):
        """(target, negatives) for each softmax that an image takes part in."""
        if settings.head == "esl":
            nearest = max((centers.labels == label).nonzero()[:, 0].tolist(), key=lambda row: cosines[row].item())
            rows = [row for row, cosine in enumerate(cosines) if row != nearest and cosine <= centers.ignore_above[row]]
            return [(cosines[nearest], cosines[rows])]
        table = cosines.view(CLASSES, -1)
        planes = table.T if settings.head == "skh" else [table.max(1).values]
        return [(plane[label], plane[torch.arange(CLASSES) != label]) for plane in planes]

    def loss_of(features, vectors):
        norms = features.detach().norm(dim=1)
        qualities = torch.clip(0.333 * (norms - norms.mean()) / (norms.std() + 0.001), -1, 1)
        cosines = (features / features.norm(dim=1, keepdim=True)) @ (vectors / vectors.norm(dim=1, keepdim=True)).T
        images = [problems(row, label) for row, label in zip(cosines, labels, strict=True)]
        t = 0.01 * np.mean([target.item() for image in images for target, _ in image])
        total = 0
        for image, quality in zip(images, qualities, strict=True):
            losses = []
            for target, negatives in image:
                target = psi(settings.loss, target, quality)
                if settings.noise_filter_cosine:
                    negatives = torch.where(negatives > settings.noise_filter_cosine, 0, negatives)
                if settings.loss == "curricularface":
                    negatives = torch.where(negatives > target, negatives * (t + negatives), negatives)
                losses.append(-torch.log_softmax(64 * torch.cat([target[None], negatives]), 0)[0])
            total = total + min(losses)
        return total / len(features)

    return loss_of


@pytest.mark.parametrize("noise_filter", [None, 0.4])
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("loss", LOSSES)
def test_value_and_gradients_match_the_formula(loss, head, noise_filter):
    settings = HeadSettings(loss, head, noise_filter_cosine=noise_filter)
    centers, features, labels = problem(settings)
    expected = with_gradients(formula(settings, centers, labels), features, centers.vectors)
    torch.testing.assert_close(run(settings, centers, features, labels)[2], expected, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(
    ("loss", "head", "name", "options"),
    [
        ("softmax", "plain", "NormalizedSoftmaxLoss", {"temperature": 1 / 64}),
        ("cosface", "plain", "CosFaceLoss", {"margin": 0.35}),
        ("arcface", "plain", "ArcFaceLoss", {"margin": math.degrees(0.5)}),
        ("arcface", "subcenter", "SubCenterArcFaceLoss", {"margin": math.degrees(0.5), "sub_centers": 3}),
    ],
)
def test_pytorch_metric_learning_agrees(loss, head, name, options):
    losses = pytest.importorskip("pytorch_metric_learning.losses")
    settings = HeadSettings(loss, head)
    centers, features, labels = problem(settings)
    oracle = getattr(losses, name)(num_classes=CLASSES, embedding_size=DIMENSION, **options)

    def loss_of(features, vectors):
        return torch.func.functional_call(oracle, {"W": vectors.T}, (features, labels))

    expected = with_gradients(loss_of, features, centers.vectors)
    torch.testing.assert_close(run(settings, centers, features, labels)[2], expected, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("loss", LOSSES)
def test_finite_at_cosine_one_and_minus_one_on_a_batch_of_one(loss, head, precision):
    settings = HeadSettings(loss, head)
    centers = Centers.random(2, 4, settings, seed=0)
    centers.vectors[:] = torch.eye(4)[0]
    for sign in (1, -1, 0):
        results = run(settings, centers, sign * torch.eye(4)[:1], torch.tensor([0]), precision)[2]
        assert all(result.isfinite().all() for result in results)


def test_an_image_with_every_negative_ignored_has_no_loss():
    settings = HeadSettings("arcface", "esl")
    centers, features, labels = problem(settings)
    centers.ignore_above[:] = -2
    assert all(not result.any() for result in run(settings, centers, features, labels)[2])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("head", HEADS)
def test_bfloat16_is_near_float32_and_the_target_is_exact(head, device):
    settings = HeadSettings("arcface", head)
    case = problem(settings, torch.float32)
    (_, exact, expected), (_, output, results) = run(settings, *case), run(settings, *case, torch.bfloat16, device)
    torch.testing.assert_close(output.cosines.cpu(), exact.cosines)
    for result, truth in zip(results, expected, strict=True):
        assert (result - truth).norm() < 0.05 * truth.norm()


@pytest.mark.parametrize("head", HEADS)
def test_sampling_is_the_dense_head_on_the_sampled_labels(head):
    settings = HeadSettings("cosface", head, sample_rate=0.5)
    centers, features, labels = problem(settings)
    labels = labels % 2 * 5
    before = centers.vectors.clone()
    sampler, _, results = run(settings, centers, features, labels)
    chosen = centers.labels[sampler.sampled].unique()
    assert len(chosen) == 4 and torch.isin(labels, chosen).all()
    used = torch.isin(centers.labels, chosen)
    assert sampler.sampled.tolist() == used.nonzero()[:, 0].tolist()
    torch.testing.assert_close(results, run(replace(settings, sample_rate=1), centers.take(used), features, labels)[2])
    assert any(
        not torch.equal(run(settings, centers, features, labels, seed=seed)[0].sampled, sampler.sampled)
        for seed in (1, 2, 3)
    )
    sampler.update(0.1, 0.9, 0.01)
    assert torch.equal((sampler.gather().vectors != before).any(1), used)
    assert torch.equal(sampler.gather().velocity.any(1), used)


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_the_update_is_pytorchs_sgd(momentum):
    settings = HeadSettings("cosface", "subcenter")
    centers, features, labels = problem(settings)
    reference = centers.vectors.clone().requires_grad_()
    optimizer = torch.optim.SGD([reference], lr=0.01, momentum=momentum, weight_decay=0.1)
    head = CenterHead(centers, settings, ProcessGroup(), torch.float64)
    for _ in range(3):
        head(features, labels, Step(np.random.default_rng(0))).loss.backward()
        reference.grad = head.used.grad.clone()
        head.update(0.01, momentum, 0.1)
        optimizer.step()
    torch.testing.assert_close(head.gather().vectors, reference.detach())


def test_running_statistics_weigh_a_new_batch_by_a_hundredth():
    adaface, curricular = (
        CenterHead(problem(HeadSettings())[0], HeadSettings(loss), ProcessGroup(), torch.float64).margin
        for loss in ("adaface", "curricularface")
    )
    cosines, norms = torch.tensor([[0.4, 0.6]]).double(), torch.tensor([10.0, 30.0]).double()
    for _ in range(150):
        adaface.observe(cosines, norms)
        curricular.observe(cosines, norms)
    adaface.observe(cosines, torch.tensor([500.0, 500.0]).double())
    assert adaface.mean.item() == pytest.approx(0.99 * 20 + 0.01 * 100)
    assert adaface.deviation.item() == pytest.approx(0.99 * math.sqrt(200))
    assert curricular.t.item() == pytest.approx(0.5 * (1 - 0.99**150))
