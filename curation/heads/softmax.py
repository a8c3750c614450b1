"""The margin softmax over a table of centers, a block at a time: the matrix of all logits never exists."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from curation.heads.margins import Margin
from curation.heads.process_group import ProcessGroup

BLOCK_LOGITS = {"cpu": 1 << 20, "cuda": 1 << 25}  # the first stays in a CPU's cache
LEFT_OUT = -1024.0  # a cosine whose exponential is 0, yet finite, so that a row with no negatives has no NaN
TINY_NORM = 1e-12


@dataclass(frozen=True)
class Negatives:
    """Which centers count against each of B images, and how. The table is read as groups of `width` rows."""

    margin: Margin
    strength: float  # how much of the margin applies, from 0 to 1
    scale: float
    width: int
    pooled: bool  # a group counts once, with its largest cosine; otherwise each of its rows is in a plane of its own
    own_group: Tensor  # B: the group that is no negative for the image, or -1
    precision: torch.dtype  # of the matrix products
    ignore_above: Tensor | None = None  # for each group: a cosine above this is left out
    zero_above: float | None = None  # a cosine above this counts as 0


@dataclass(frozen=True)
class _Block:
    rows: slice
    units: Tensor  # rows x D
    narrow: Tensor  # the same, in the precision of the products
    inverse_norm: Tensor  # rows x 1
    cosines: Tensor  # groups x width x B
    largest: Tensor  # groups x planes x B: after pooling
    logits: Tensor  # groups x planes x B
    slope: Tensor | None  # of the logits, over s, with respect to `largest`


def _compare(comparison: Any, left: Tensor, right: Tensor | float) -> Tensor:
    """A comparison as 0 and 1 in `left`'s type. On a CPU, boolean masks are several times slower to make and use."""
    return comparison(left, right, out=torch.empty_like(left))


def _blocks(features: Tensor, centers: Tensor, target: Tensor, rule: Negatives) -> Iterator[_Block]:
    batch, width = len(features), rule.width
    groups = max(1, BLOCK_LOGITS[centers.device.type] // (batch * width))
    columns = features.to(rule.precision).T.contiguous()
    images = torch.arange(batch, device=centers.device)
    for first in range(0, len(centers) // width, groups):
        rows = slice(first * width, (first + groups) * width)
        inverse_norm = torch.linalg.vector_norm(centers[rows], dim=1, keepdim=True).clamp_(min=TINY_NORM).reciprocal_()
        units = centers[rows] * inverse_norm
        narrow = units.to(rule.precision)
        cosines = (narrow @ columns).view(-1, width, batch).to(features.dtype)
        largest = cosines.amax(1, keepdim=True) if rule.pooled and width > 1 else cosines
        values, slope = largest, None
        if rule.zero_above is not None:
            slope = _compare(torch.le, values, rule.zero_above)
            values = values * slope
        values, bend = rule.margin.negatives(values, target)
        if bend is not None:
            slope = bend if slope is None else slope * bend
        if rule.ignore_above is None:
            logits = values * rule.scale
        else:
            ignored = _compare(torch.gt, largest, rule.ignore_above[first : first + groups, None, None])
            logits = ignored.mul_(LEFT_OUT * rule.scale).add_(values, alpha=rule.scale)
        own = rule.own_group - first
        inside = own.clamp(0, len(logits) - 1)
        logits[inside, :, images] += (own == inside)[:, None] * (LEFT_OUT * rule.scale)
        yield _Block(rows, units, narrow, inverse_norm, cosines, largest, logits, slope)


class _Pass(torch.autograd.Function):
    """Gives log Σ exp of the negatives' logits (planes x B) and the rows `picked` of the table.

    The backward pass computes each block again. Both outputs come from one function so that the table has one
    gradient, not two to be added.
    """

    @staticmethod
    def forward(
        context: Any, features: Tensor, centers: Tensor, picked: Tensor, target: Tensor, rule: Negatives
    ) -> tuple[Tensor, Tensor]:
        total = torch.full_like(target, 4 * LEFT_OUT * rule.scale)
        for block in _blocks(features, centers, target, rule):
            peak = block.logits.amax(0)
            total = torch.logaddexp(total, _exponential(block.logits.sub_(peak)).sum(0).log_() + peak)
        context.save_for_backward(features, centers, picked, target, total)
        context.rule = rule
        return total, centers[picked]

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        features, centers, picked, target, total = context.saved_tensors
        rule: Negatives = context.rule
        weight = gradients[0] * rule.scale
        narrow = features.to(rule.precision)
        to_features, to_centers = torch.zeros_like(features), torch.empty_like(centers)
        for block in _blocks(features, centers, target, rule):
            to_cosines = _exponential(block.logits.sub_(total)).mul_(weight)
            if block.slope is not None:
                to_cosines *= block.slope
            if block.largest is not block.cosines:
                winners = _compare(torch.eq, block.cosines, block.largest)
                to_cosines = winners.mul_(to_cosines.div_(winners.sum(1, keepdim=True)))
            to_cosines = to_cosines.flatten(0, 1).to(rule.precision)
            to_features += to_cosines.T @ block.narrow
            to_units = (to_cosines @ narrow).to(centers.dtype)
            radial = torch.linalg.vecdot(to_units, block.units)[:, None]
            torch.mul(to_units.addcmul_(block.units, radial, value=-1), block.inverse_norm, out=to_centers[block.rows])
        to_centers.index_add_(0, picked.flatten(), gradients[1].flatten(0, 1))
        return to_features, to_centers, None, None, None


def _exponential(exponents: Tensor) -> Tensor:
    """In place. Terms under e^−60 of the largest count as that, which keeps the slow subnormal numbers away."""
    return exponents.clamp_(min=-60).exp_()


def margin_losses(
    features: Tensor, centers: Tensor, picked: Tensor, rule: Negatives, workers: ProcessGroup
) -> tuple[Tensor, Tensor]:
    """Cross-entropy and target cosine, both planes x B, of B x D raw features.

    `centers` is this worker's part of the table, and `picked` (planes x B) the target rows in it, which count only
    where `rule.own_group` is not -1. Targets and margins are never computed in `rule.precision`.
    """
    units = functional.normalize(features, dim=1)
    held = rule.own_group >= 0

    def target_cosine(rows: Tensor) -> Tensor:
        return torch.linalg.vecdot(functional.normalize(rows, dim=2), units) * held

    def with_margin(cosine: Tensor) -> Tensor:
        return cosine.lerp(rule.margin(cosine, features.norm(dim=1)), rule.strength)

    # ψ comes first, since a loss may shape the negatives by it; its gradient joins the table's in `_Pass`.
    with torch.no_grad():
        known = workers.sum(target_cosine(centers[picked]))
        rule.margin.observe(known, features.norm(dim=1))
        threshold = with_margin(known)
    negatives, rows = _Pass.apply(units, centers, picked, threshold, rule)
    cosine = target_cosine(rows)
    cosine = known + (cosine - cosine.detach())
    negatives = workers.join(negatives[None], workers.size).logsumexp(0)
    gap = negatives - rule.scale * with_margin(cosine)
    return torch.logaddexp(gap, torch.zeros_like(gap)), known
