"""URL (Shi et al. 2020): sub-embeddings with a confidence each, decorrelated by variation, and their pair score."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from curation.errors import CurationError
from curation.heads.centers import Centers, HeadOutput, Step, sgd_step
from curation.heads.process_group import ProcessGroup
from curation.heads.settings import UrlSettings
from curation.models.hardware import upload

HIDDEN = 64  # the width of the confidence branch
START_CONFIDENCE = 64.0
MAX_LOG_CONFIDENCE = 10.0
MAX_GRADIENT_NORM = 1.0  # of the confidence branch, whose output is an exponent


def pair_score(first: tuple[Tensor, Tensor], second: tuple[Tensor, Tensor]) -> Tensor:
    """How likely two faces are one person, from what `UrlHead.describe` gives; the shapes broadcast.

    −½·Σ_k ‖f_k(i) − f_k(j)‖²/v_k − (D/2K)·Σ_k log v_k, where v_k = 1/s_k(i) + 1/s_k(j).
    """
    variance = 1 / first[1] + 1 / second[1]
    distance = (first[0] - second[0]).square().sum(-1)
    return -(distance / variance + first[0].shape[-1] * variance.log()).sum(-1) / 2


def _variation_masks(variations: int, groups: int) -> Tensor:
    """Variations x groups: half of the groups for each, and no two alike."""
    if variations > math.comb(groups, groups // 2):
        raise CurationError(f"{variations} variations need more than {groups} url.groups.")
    random = np.random.default_rng(0)
    draws = (tuple(random.permutation(groups) < groups // 2) for _ in itertools.count())
    masks: dict[tuple[bool, ...], None] = {}
    while len(masks) < variations:
        masks[next(draws)] = None
    return torch.tensor(np.array(list(masks)), dtype=torch.float32)


class UrlHead(nn.Module):
    """L = L_id + λ_reg·L_reg + λ_cls·L_cls + λ_adv·L_adv. Every worker holds the whole head.

    The confidence branch reads the backbone's raw embedding and its groups' lengths, not its last feature map, so that
    any backbone will do. It learns a factor of the squared length, since noise turns a short vector further.
    """

    masks: Tensor
    velocities: Tensor

    def __init__(self, centers: Centers, settings: UrlSettings, workers: ProcessGroup) -> None:
        super().__init__()
        dimension, groups = centers.vectors.shape[1], settings.groups
        if dimension % groups or dimension < 2 * groups:
            raise CurationError(f"An embedding of {dimension} does not split into {groups} url.groups of 2 or more.")
        self.settings, self.centers, self.labels = settings, centers, centers.labels
        self.vectors, self.velocity = centers.vectors.to(workers.device), centers.velocity.to(workers.device)
        self.register_buffer("masks", _variation_masks(len(settings.variations), groups))
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            last = nn.Linear(HIDDEN, groups)
            self.confidence = nn.Sequential(nn.Linear(dimension + groups, HIDDEN), nn.ReLU(), last)
            self.discriminator = nn.Linear(dimension, len(settings.variations))
        nn.init.zeros_(last.weight)
        nn.init.constant_(last.bias, math.log(START_CONFIDENCE))
        self.register_buffer("velocities", torch.zeros(sum(weight.numel() for weight in self.parameters())))
        self.to(workers.device, centers.vectors.dtype)

    def gather(self) -> Centers:
        return Centers(
            **{**vars(self.centers), "vectors": self.vectors.detach().cpu(), "velocity": self.velocity.cpu()}
        )

    def describe(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """B x D raw features as B x K unit sub-embeddings, and their B x K confidences."""
        groups = features.unflatten(1, (self.settings.groups, -1))
        energy = (groups.square().mean(2) + 1e-6).log()
        standard = functional.normalize(features, dim=1) * math.sqrt(features.shape[1])
        exponents = self.confidence(torch.cat([standard, energy], dim=1)) + energy.mean(1, keepdim=True).detach()
        return functional.normalize(groups, dim=2), exponents.clamp(-MAX_LOG_CONFIDENCE, MAX_LOG_CONFIDENCE).exp()

    def forward(self, features: Tensor, labels: Tensor, step: Step) -> HeadOutput:
        settings, labels = self.settings, upload(labels, features.device)
        units, confidence = self.describe(features)
        centers = functional.normalize(self.vectors.requires_grad_().unflatten(1, (settings.groups, -1)), dim=2)
        cosines = (units * centers[labels]).sum(2).mean(1).detach()
        if step.pairs:  # the second half of the batch shows the people of the first; only the confidence learns
            half = len(features) // 2
            units, confidence = self.describe(features.detach())
            scores = pair_score(*((units[at : at + half], confidence[at : at + half]) for at in (0, half)))
            return HeadOutput(-scores.mean() / units.shape[2], labels, cosines)
        logits = (units * confidence[..., None]).flatten(1) @ centers.flatten(1).T / settings.groups
        margins = logits.new_full((len(labels), 1), -settings.margin * step.margin_strength)
        loss = functional.cross_entropy(logits.scatter_add(1, labels[:, None], margins), labels)
        loss = loss + settings.confidence_weight * confidence.square().mean()
        assert step.variations is not None
        return HeadOutput(loss + self._decorrelation(units, step.variations), labels, cosines)

    def _decorrelation(self, units: Tensor, variations: Tensor) -> Tensor:
        """λ_cls·L_cls + λ_adv·L_adv. The discriminator's own loss adds its gradient and nothing to the value."""
        parts = (units[:, None] * self.masks[..., None]).flatten(2)  # B x masks x D
        known, truth = ~variations.isnan()[:, None], variations.nan_to_num()[:, None].expand(-1, len(self.masks), -1)
        cross_entropy = functional.binary_cross_entropy_with_logits
        learning = (cross_entropy(self.discriminator(parts.detach()), truth, reduction="none") * known).sum((1, 2))
        guesses = functional.linear(parts, self.discriminator.weight.detach(), self.discriminator.bias.detach())
        own = torch.eye(len(self.masks), dtype=torch.bool, device=units.device)
        weights = torch.where(
            own, known.to(units.dtype) * self.settings.variation_weight, self.settings.adversary_weight
        )
        losses = (cross_entropy(guesses, torch.where(own, truth, 0.5), reduction="none") * weights).sum((1, 2))
        return (losses + learning - learning.detach()).mean()

    def feature_gradient(self, features: Tensor) -> Tensor | None:
        return features.grad

    def update(self, learning_rate: float, momentum: float, weight_decay: float) -> None:
        nn.utils.clip_grad_norm_(self.confidence.parameters(), MAX_GRADIENT_NORM)
        weights: list[Tensor] = list(self.parameters())
        pieces = self.velocities.split([weight.numel() for weight in weights])
        velocities = [piece.view_as(weight) for piece, weight in zip(pieces, weights, strict=True)]
        sgd_step([self.vectors, *weights], [self.velocity, *velocities], learning_rate, momentum, weight_decay)
