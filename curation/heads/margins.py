"""The losses. Each turns the target's cosine into ψ, and the target's logit is s·ψ."""

import math

import torch
from torch import Tensor, nn

from curation.heads.settings import HeadSettings

MOVING_WEIGHT = 0.01  # of the newest batch in a moving average


def _angle(cosine: Tensor) -> Tensor:
    """θ, with a finite gradient at cosine ±1."""
    limit = 1 - torch.finfo(cosine.dtype).eps
    return cosine.clamp(-limit, limit).acos()


class Margin(nn.Module):
    """ψ = cos(m1·θ + m2) − m3: normalised softmax, SphereFace, ArcFace, CosFace and their combination.

    Where the angle would pass π, at θ = π − m, the first term goes on as cos θ − m·sin m, so that ψ keeps falling.
    """

    def __init__(self, m1: float = 1.0, m2: float = 0.0, m3: float = 0.0) -> None:
        super().__init__()
        self.m1, self.m2, self.m3 = m1, m2, m3

    def observe(self, cosine: Tensor, norm: Tensor) -> None:
        """Update the running statistics, once for each batch and before `forward`."""

    def forward(self, cosine: Tensor, norm: Tensor) -> Tensor:
        """ψ for planes x B target cosines. `norm` holds the B feature lengths."""
        if (self.m1, self.m2) == (1, 0):
            return cosine - self.m3
        angle = self.m1 * _angle(cosine) + self.m2
        m = math.pi - (math.pi - self.m2) / self.m1
        return torch.where(angle <= math.pi, angle.cos(), cosine - m * math.sin(m)) - self.m3

    def negatives(self, cosine: Tensor, target: Tensor) -> tuple[Tensor, Tensor | None]:
        """What the negatives' cosines become, given ψ, and the slope of that change if there is one."""
        return cosine, None


class CurricularFace(Margin):
    """Huang et al. 2020. ArcFace, and a negative above ψ becomes cos θ·(t + cos θ); t follows the target cosine."""

    t: Tensor

    def __init__(self, m: float) -> None:
        super().__init__(m2=m)
        self.register_buffer("t", torch.zeros(()))

    def observe(self, cosine: Tensor, norm: Tensor) -> None:
        self.t.lerp_(cosine.mean(), MOVING_WEIGHT)

    def negatives(self, cosine: Tensor, target: Tensor) -> tuple[Tensor, Tensor | None]:
        hard = cosine > target
        return torch.where(hard, cosine * (self.t + cosine), cosine), torch.where(hard, self.t + 2 * cosine, 1.0)


class AdaFace(Margin):
    """Kim, Jain, Liu 2022. ψ = cos(θ − m·q) − m·(1 + q), where q = clip(h·(norm − μ)/σ, −1, 1) stands for quality.

    μ and σ are plain means of the first 100 batches and moving averages after that, so the margin adapts from the first
    step. A batch of one gives σ its distance from μ.
    """

    H = 0.333
    EPSILON = 1e-3
    NORM_RANGE = (0.001, 100)
    mean: Tensor
    deviation: Tensor
    batches: Tensor

    def __init__(self, m: float) -> None:
        super().__init__()
        self.m = m
        for name in ("mean", "deviation", "batches"):
            self.register_buffer(name, torch.zeros(()))

    def observe(self, cosine: Tensor, norm: Tensor) -> None:
        norm = norm.clamp(*self.NORM_RANGE)
        weight = self.batches.add_(1).reciprocal().clamp(min=MOVING_WEIGHT)
        self.mean.lerp_(norm.mean(), weight)
        self.deviation.lerp_(norm.std() if len(norm) > 1 else (norm[0] - self.mean).abs(), weight)

    def forward(self, cosine: Tensor, norm: Tensor) -> Tensor:
        norm = norm.detach().clamp(*self.NORM_RANGE)
        quality = (self.H * (norm - self.mean) / (self.deviation + self.EPSILON)).clamp(-1, 1)
        angle = (_angle(cosine) - self.m * quality).clamp(self.EPSILON, math.pi - self.EPSILON)
        return angle.cos() - self.m * (1 + quality)


def build_margin(settings: HeadSettings) -> Margin:
    def margin(default: float) -> float:
        return default if settings.margin is None else settings.margin

    match settings.loss:
        case "softmax":
            return Margin()
        case "sphereface":
            return Margin(m1=margin(1.35))
        case "arcface":
            return Margin(m2=margin(0.5))
        case "cosface":
            return Margin(m3=margin(0.35))
        case "combined":
            return Margin(*settings.combined_margins)
        case "curricularface":
            return CurricularFace(margin(0.5))
        case "adaface":
            return AdaFace(margin(0.4))
