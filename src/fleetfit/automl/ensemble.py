"""From the trials to a blend, by greedy ensemble selection (Caruana and others, 2004)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fleetfit.automl.objective import Objective
from fleetfit.automl.output_steps import calibrate, choose_class_factors
from fleetfit.models.blend import Blend
from fleetfit.models.predictor import Predictor
from fleetfit.records import Trial

Penalties = Callable[[np.ndarray], np.ndarray]

_PICKS = 20
_MAX_BAGS = 16
_ROWS_IN_ALL_BAGS = 50_000
_MIN_WEIGHT = 0.03
_SLACKS = (3, 4, 5, 7)  # times the usual disagreement
_MAX_LAG = 2.0  # beyond it, trees fit the data too badly to be believed
_MAX_HARM = 1.005


def greedy_weights(
    residuals: np.ndarray,
    importance: np.ndarray,
    penalties: Penalties,
    handicaps: np.ndarray | float = 0.0,
    costs: np.ndarray | None = None,
    most_cost: float = math.inf,
    picks: int = _PICKS,
) -> np.ndarray:
    """Add, with replacement, the model that lowers the loss most, and keep the best blend met on the way.

    `residuals` has a row for each model. Their `handicaps` add to the loss by their weights. The `costs` of
    the models in the blend stay within `most_cost`, which at least one of them must allow.
    """
    costs = np.zeros(len(residuals)) if costs is None else costs
    counts, total = np.zeros(len(residuals)), np.zeros_like(residuals[0])
    best_loss, best_counts = math.inf, counts
    for size in range(1, picks + 1):
        trial = residuals + total
        trial *= 1 / size
        losses = penalties(trial) @ importance + (np.sum(counts * handicaps) + handicaps) / size
        losses[(counts == 0) & (costs + costs[counts > 0].sum() > most_cost)] = np.inf
        pick = int(losses.argmin())
        counts[pick] += 1
        total += residuals[pick]
        if losses[pick] < best_loss or size == 1:
            best_loss, best_counts = losses[pick], counts.copy()
    return best_counts / best_counts.sum()


def bagged_weights(
    residuals: np.ndarray, importance: np.ndarray, penalties: Penalties, handicaps: np.ndarray | float = 0.0
) -> np.ndarray:
    """The mean of greedy choices on resampled rows, so that no model gets far on the luck of a few rows.

    Many rows leave little to luck, and get few resamples.
    """
    random = np.random.default_rng(0)
    bags = min(_ROWS_IN_ALL_BAGS // len(importance), _MAX_BAGS)
    draws = [random.exponential(size=len(importance)).astype(np.float32) for _ in range(bags)]
    weights = np.mean(
        [greedy_weights(residuals, importance * each, penalties, handicaps) for each in (1, *draws)], axis=0
    )
    weights[weights < min(_MIN_WEIGHT, weights.max())] = 0  # not worth their time in prediction
    return weights / weights.sum()


@dataclass(eq=False)
class Entry:
    """A trial that may enter the blend."""

    trial: Trial
    models: list[Predictor]  # as many as the bound on latency allows
    predictions: np.ndarray
    residuals: np.ndarray
    loss: float
    handicap: float  # for having stopped early on the rows that judge it
    latency: float
    nbytes: int
    weight: float = 0.0


@dataclass(frozen=True)
class Assembled:
    blend: Blend
    class_factors: np.ndarray | None
    score: float  # out of fold, of the model as it will predict
    members: list[dict[str, Any]]


def assemble(objective: Objective, candidates: Sequence[Entry], is_plain: bool) -> Assembled:
    """Blend the candidates by their weights. A plain blend is their mean and nothing more."""
    mean = sum((entry.weight * entry.predictions for entry in candidates if entry.weight), np.zeros(()))
    anchors, slack = ({}, 0.0) if is_plain else choose_tether(objective, mean, candidates)
    entries = [entry for entry in candidates if entry.weight or entry in anchors]
    entries.sort(key=lambda entry: -entry.weight)
    shares = [(entry, model, 1 / len(entry.models)) for entry in entries for model in entry.models]
    blend = Blend(
        models=[model for _, model, _ in shares],
        weights=[entry.weight * share for entry, _, share in shares],
        anchor_weights=[anchors.get(entry, 0.0) * share for entry, _, share in shares] if anchors else None,
        slack=slack,
    )
    predictions = blend.combine(entry.predictions for entry, _, _ in shares)
    if not is_plain and (calibration := calibrate(objective, predictions)):
        blend, predictions = replace(blend, calibration=calibration), calibration.apply(predictions)
    factors = choose_class_factors(objective, predictions)
    score = objective.score(predictions if factors is None else predictions * factors)
    return Assembled(blend, factors, score, [_describe(entry) for entry in entries if entry.weight])


def _describe(entry: Entry) -> dict[str, Any]:
    trial = entry.trial
    return {
        "trial": trial.number,
        "family": trial.family,
        "weight": entry.weight,
        "params": dict(trial.params),
    }


def choose_tether(
    objective: Objective, blended: np.ndarray, candidates: Sequence[Entry]
) -> tuple[dict[Entry, float], float]:
    """The weights of the trees to stay near, and the shortest distance that does no harm out of fold.

    Nets extrapolate without bound, and validation rows seldom show it. So where nets and trees disagree by
    much more than out of fold, the trees are believed. There are none if the blend is best left free.
    """
    boosted = [entry for entry in candidates if entry.trial.family.startswith("boost")]
    has_nets = any(entry.weight and entry.trial.family.startswith("net") for entry in candidates)
    if objective.classes is not None or not boosted or not has_nets:
        return {}, 0.0
    total = sum(entry.weight for entry in boosted)
    anchors = {entry: entry.weight / total for entry in boosted if entry.weight}
    anchors = anchors or {min(boosted, key=lambda entry: entry.loss): 1.0}
    anchor = sum((weight * entry.predictions for entry, weight in anchors.items()), np.zeros(()))
    loss, gaps = objective.loss(blended), np.abs(blended - anchor)
    if objective.loss(anchor) > _MAX_LAG * loss:
        return {}, 0.0
    for slack in np.sqrt(np.mean(gaps**2)) * np.array(_SLACKS):
        if objective.loss(blended.clip(anchor - slack, anchor + slack)) <= _MAX_HARM * loss:
            return anchors, float(slack)
    return anchors, float(gaps.max())
