"""Estimating the model from the set's own noisy labels, by EM."""

import math
from collections.abc import Callable
from dataclasses import astuple, replace
from typing import Any, TypeVar

import numpy as np

from curation.arrays.grouping import lookup, totals
from curation.cleaning.constants import (
    EPSILON,
    LOGISTIC_SIGMAS,
    MIN_ALIASES,
    MIN_STRANGERS,
    PRIOR_COUNT,
    TILTS,
    TOLERANCE,
)
from curation.cleaning.model.labels import LabelModel
from curation.cleaning.model.posterior import Comparisons, Model, Posterior, posterior
from curation.cleaning.model.scores import NORMAL, Match, ScoreModel, logit, sigmoid

State = TypeVar("State")


def converge(
    step: Callable[[State], State], state: State, numbers: Callable[[Any], np.ndarray] = np.atleast_1d
) -> tuple[State, bool]:
    """Repeat `step` until none of the state's `numbers` moves by more than the tolerance, and say if that happened."""
    for _ in range(round(1 / TOLERANCE)):
        before, state = numbers(state), step(state)
        if np.abs(numbers(state) - before).max(initial=0) <= TOLERANCE:
            return state, True
    return state, False


def fit_pairs(match: Match, impostor_spread: float) -> ScoreModel:
    """A first fit, on pairs of photos under one label. It needs no centers, but takes look-alikes for hard photos."""
    high = float(np.quantile(match.u, NORMAL.cdf(1))) if len(match.u) else 0
    start = ScoreModel(impostor_spread, max(high, 2 * impostor_spread), 2 * impostor_spread)

    def step(state: tuple[ScoreModel, float]) -> tuple[ScoreModel, float]:
        scores, share = state
        genuine = sigmoid(scores.log_ratio(match) + logit(share))
        return _refit_scores(scores, start, match, genuine), float((genuine.sum() + 1) / (len(genuine) + 2))

    return converge(step, (start, 0.5), lambda state: np.append(astuple(state[0]), state[1]))[0][0]


def fit_model(seen: Comparisons, label: np.ndarray, start: Model) -> Model:
    """The fit on photos against people. `label` is that of each photo."""

    def step(model: Model) -> Model:
        found = posterior(seen, model)
        scores = _refit_scores(model.scores, start.scores, seen.match, found.home + found.flip)
        return Model(scores, _refit_labels(model.labels, seen, label, found))

    model, converged = converge(step, start, lambda model: np.hstack([astuple(model.scores), *astuple(model.labels)]))
    return replace(model, converged=converged)


def fit_prior(log_ratio: np.ndarray, pairs: float) -> float:
    """The log-odds that any one of so many pairs is one person, from the few that are near enough to be."""

    def step(log_odds: float) -> float:
        matches = float(sigmoid(log_ratio + log_odds).sum())
        if pairs <= len(log_ratio):
            return math.log((matches + 0.5) / (len(log_ratio) - matches + 0.5))
        # A match that a search has picked out cannot be the evidence for its own prior.
        return math.log((max(matches - 1, 0) + MIN_ALIASES * math.sqrt(2 * pairs)) / (pairs - matches))

    return converge(step, math.log((len(log_ratio) + 1) / (2 * pairs + 1)))[0]


def fit_shares(ratio: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
    """The share of each group's photos that show their label's person, from each photo's likelihood ratio for that."""
    count = totals(group, groups)

    def step(share: np.ndarray) -> np.ndarray:
        prior = lookup(share, group, 0)
        return (totals(group, groups, prior * ratio / (prior * ratio + 1 - prior)) + 0.5) / (count + 1)

    return converge(step, np.full(groups, 0.5))[0]


def _refit_scores(model: ScoreModel, prior: ScoreModel, match: Match, genuine: np.ndarray) -> ScoreModel:
    """One step of reweighted least squares for the logistic distribution. `genuine` is each score's probability."""
    residual = match.u - model.expected(match)
    distance = np.abs(residual) * (LOGISTIC_SIGMAS / model.genuine_spread) + EPSILON
    weight = genuine * np.tanh(distance / 2) / distance * LOGISTIC_SIGMAS**2
    design = np.stack(np.broadcast_arrays(np.ones_like(residual), match.quality, match.tightness))
    now = np.array([model.genuine_mean, model.quality_slope, model.tightness_slope])
    weighted, pull = design * weight, PRIOR_COUNT * (np.array([prior.genuine_mean, 0, 0]) - now)
    now += np.linalg.solve(weighted @ design.T + PRIOR_COUNT * np.eye(len(now)), weighted @ residual + pull)
    mean, quality, tightness = now.clip([model.impostor_spread / 2, 0, 0]).tolist()
    variance = (weight @ residual**2 + PRIOR_COUNT * prior.genuine_spread**2) / (genuine.sum() + PRIOR_COUNT)
    spread = max(math.sqrt(variance), model.impostor_spread)
    return replace(model, genuine_mean=mean, genuine_spread=spread, quality_slope=quality, tightness_slope=tightness)


def _refit_labels(model: LabelModel, seen: Comparisons, label: np.ndarray, found: Posterior) -> LabelModel:
    housed, tilt, flip = seen.housed, seen.tilt[seen.housed], seen.per_photo(found.flip) + found.missed
    made_up = 0.5 / (1 + np.array(TILTS)) ** 2  # photos of each kind, fewer for a stronger tilt
    flips, strangers = (
        ((chance[housed] / (tilt @ shares)) @ tilt * shares + made_up) / (len(tilt) + 2 * PRIOR_COUNT)
        for shares, chance in ((model.flips, flip), (model.strangers, found.stranger))
    )
    strangers[0] = max(strangers[0], min(MIN_STRANGERS, (1 - flips.sum() - strangers[1:].sum()) / 2))
    known = (flip[~housed].sum() + PRIOR_COUNT * flips.sum()) / ((~housed).sum() + PRIOR_COUNT)
    unevenness = _correlation((flip + found.stranger)[housed], label[housed], flips.sum() + strangers.sum())
    return LabelModel(tuple(flips.tolist()), tuple(strangers.tolist()), float(known), unevenness)


def _correlation(wrong: np.ndarray, label: np.ndarray, mean: float) -> float:
    """The correlation within labels, by moments. A label counts by its photos, not by its pairs."""
    sizes, deviation = np.bincount(label), wrong - mean
    products = (np.bincount(label, deviation) ** 2 - np.bincount(label, deviation**2)) / np.maximum(sizes, 1)
    covariance = products.sum() / (np.maximum(sizes - 1, 0).sum() + PRIOR_COUNT)
    return float(np.clip(covariance / (mean * (1 - mean)), 0, 0.5))
