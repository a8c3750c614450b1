"""The plain, sub-center, SKH and ESL heads: one table of centers, sharded over workers by label (Partial FC)."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.sgd import sgd

from curation.heads.margins import build_margin
from curation.heads.process_group import ProcessGroup
from curation.heads.settings import PAPER_SCALE, HeadSettings
from curation.heads.softmax import Negatives, margin_losses
from curation.models.hardware import upload

START_DEVIATION = 0.01


@dataclass(frozen=True)
class Centers:
    """The whole table, on the CPU: S rows, sorted by label."""

    vectors: Tensor  # S x D
    velocity: Tensor  # S x D: the momentum of SGD
    labels: Tensor
    ids: Tensor  # names that last while ESL adds and removes rows
    ignore_above: Tensor  # ESL's μ + λ1·σ, or infinity

    @classmethod
    def of(cls, vectors: Tensor, labels: Tensor, first_id: int = 0) -> "Centers":
        ids = torch.arange(first_id, first_id + len(labels))
        return cls(vectors, torch.zeros_like(vectors), labels, ids, torch.full_like(vectors[:, 0], math.inf))

    @classmethod
    def random(cls, classes: int, dimension: int, settings: HeadSettings, seed: int) -> "Centers":
        labels = torch.arange(classes).repeat_interleave(
            settings.subcenters if settings.head in ("subcenter", "skh", "esl") else 1
        )
        generator = torch.Generator().manual_seed(seed)
        return cls.of(torch.empty(len(labels), dimension).normal_(0, START_DEVIATION, generator=generator), labels)

    def take(self, rows: Tensor) -> "Centers":
        return Centers(**{name: column[rows] for name, column in vars(self).items()})

    def extended(self, more: "Centers") -> "Centers":
        return Centers(**{name: torch.cat([column, getattr(more, name)]) for name, column in vars(self).items()})


@dataclass(frozen=True)
class Step:
    """What a head is told besides the features and the labels."""

    random: np.random.Generator  # the same on every worker
    margin_strength: float = 1.0
    variations: Tensor | None = None  # for URL, B x variations: 1, 0, or NaN where unknown
    pairs: bool = False  # for URL: the batch is made of pairs


@dataclass(frozen=True)
class HeadOutput:
    loss: Tensor  # the mean over the whole batch, the same on every worker
    subcenters: Tensor  # B: the row of the table that each image was assigned to
    cosines: Tensor  # B: to that row


class CenterHead(nn.Module):
    """Every worker is given the whole batch, and holds the centers of a range of labels.

    plain      one center for each label. The evolving head is this, under labels that change: see `training.evolving`.
    subcenter  a label's cosine is the largest of its K, as a target and as a negative (Deng et al. 2020).
    skh        M separate classifiers; an image's loss is the smallest of its M losses (Liu et al. 2021).
    esl        the target is the label's nearest sub-center; every other one is a negative, siblings included, unless
               its cosine is above its `ignore_above` (Ma et al. 2022).
    """

    def __init__(self, centers: Centers, settings: HeadSettings, workers: ProcessGroup, precision: torch.dtype) -> None:
        super().__init__()
        self.settings, self.workers, self.precision = settings, workers, precision
        self.margin = build_margin(settings).to(workers.device, centers.vectors.dtype)
        self.hold(centers)

    def hold(self, centers: Centers) -> None:
        """Take this worker's part of the table."""
        self.labels, self.ids, self.ignore_above = centers.labels, centers.ids, centers.ignore_above
        self.classes, self.counts = centers.labels.unique_consecutive(return_counts=True)
        ends = torch.cat([self.counts.new_zeros(1), self.counts.cumsum(0)])
        part = self.workers.part(len(self.classes))
        self.own = slice(int(ends[part.start]), int(ends[part.stop]))
        self.vectors, self.velocity = (
            table[self.own].detach().to(self.workers.device, copy=self.workers.size > 1)
            for table in (centers.vectors, centers.velocity)
        )
        self.own_ignore_above = centers.ignore_above[self.own].to(self.workers.device)

    def gather(self) -> Centers:
        """The whole table. Every worker must call this."""
        vectors, velocity = self.workers.concatenate(self.vectors), self.workers.concatenate(self.velocity)
        return Centers(vectors, velocity, self.labels, self.ids, self.ignore_above)

    def _sample(self, labels: Tensor, random: np.random.Generator) -> Tensor:
        """This worker's rows of the batch's labels and of random others. Every worker draws the same."""
        priority = torch.from_numpy(random.random(len(self.classes)))
        priority[torch.searchsorted(self.classes, labels)] = 2
        wanted = max(math.ceil(self.settings.sample_rate * len(self.classes)), len(labels.unique()))
        chosen = torch.zeros_like(self.classes, dtype=torch.bool)
        chosen[priority.topk(wanted, sorted=False).indices] = True
        return chosen.repeat_interleave(self.counts)[self.own].nonzero()[:, 0]

    def _in_use(self, own: Tensor) -> Tensor:
        """The rows of this worker's that the step uses."""
        return own if self.sampled is None else own[self.sampled]

    def forward(self, features: Tensor, labels: Tensor, step: Step) -> HeadOutput:
        """B x D raw features and, on the CPU, their labels. The centers' gradient is left in `self.used.grad`."""
        kind, device = self.settings.head, self.workers.device
        row_labels = self.labels[self.own]
        self.sampled = None
        if self.settings.sample_rate < 1:
            rows = self._sample(labels, step.random)
            row_labels, self.sampled = row_labels[rows], upload(rows, device)
        table = self.used = self._in_use(self.vectors).detach().requires_grad_()
        if not len(row_labels):  # a stand-in that counts for nothing keeps this worker in step with the others
            table = torch.cat([table, table.new_ones(1, table.shape[1])])

        first, end = (torch.searchsorted(row_labels, labels, right=right) for right in (False, True))
        held = upload(end > first, device)
        siblings = first + torch.arange(max(1, int((end - first).max())))[:, None]
        picked = upload(siblings.minimum(end - 1).clamp(min=0), device)
        if kind == "skh":
            picked = picked.expand(self.settings.subcenters, -1)
        elif len(picked) > 1:
            closeness = torch.linalg.vecdot(functional.normalize(table.detach()[picked], dim=2), features.detach())
            picked = picked.gather(0, closeness.argmax(0, keepdim=True))

        width = self.settings.subcenters if kind in ("subcenter", "skh") else 1
        ignore_above = self._in_use(self.own_ignore_above) if kind == "esl" else None
        if not len(row_labels):
            ignore_above = table.new_full((1,), -math.inf)
        rule = Negatives(
            margin=self.margin,
            strength=step.margin_strength,
            scale=self.settings.scale or PAPER_SCALE,
            width=width,
            pooled=kind != "skh",
            own_group=torch.where(held, picked[0] // width, -1),
            precision=self.precision,
            ignore_above=ignore_above,
            zero_above=self.settings.noise_filter_cosine,
        )
        losses, cosines = margin_losses(features, table, picked, rule, self.workers)
        loss, plane = losses.min(0, keepdim=True)
        target = picked.gather(0, plane)[0]
        if self.sampled is not None and len(self.sampled):
            target = self.sampled[target]
        subcenters = self.workers.sum((target + self.own.start) * held)
        return HeadOutput(loss.mean(), subcenters, cosines.gather(0, plane)[0])

    def feature_gradient(self, features: Tensor) -> Tensor | None:
        """After `backward`. Each worker has only the part that came through its own centers."""
        return None if features.grad is None else self.workers.sum(features.grad)

    @torch.no_grad()
    def update(self, learning_rate: float, momentum: float, weight_decay: float) -> None:
        """One step of SGD on the centers that the last batch used. The others, and their momentum, stand still."""
        velocity = self._in_use(self.velocity)
        sgd_step([self.used], [velocity], learning_rate, momentum, weight_decay)
        if self.sampled is not None:
            self.vectors[self.sampled], self.velocity[self.sampled] = self.used, velocity


@torch.no_grad()
def sgd_step(
    weights: list[Tensor], velocities: list[Tensor], learning_rate: float, momentum: float, weight_decay: float
) -> None:
    """One step of SGD, in place, which uses up the gradients."""
    pairs = [
        (weight, velocity) for weight, velocity in zip(weights, velocities, strict=True) if weight.grad is not None
    ]
    sgd(
        [weight for weight, _ in pairs],
        [weight.grad for weight, _ in pairs],  # type: ignore[misc]
        [velocity if momentum else None for _, velocity in pairs],
        fused=True,
        weight_decay=weight_decay,
        momentum=momentum,
        lr=learning_rate,
        dampening=0,
        nesterov=False,
        maximize=False,
    )
    for weight in weights:
        weight.grad = None
