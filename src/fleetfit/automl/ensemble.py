"""From the trials to a blend, by greedy ensemble selection (Caruana and others, 2004)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fleetfit.automl.objective import Objective
from fleetfit.automl.output_steps import calibrate, choose_class_factors
from fleetfit.automl.portfolio import portfolio_type
from fleetfit.models.blend import Blend
from fleetfit.models.predictor import Predictor
from fleetfit.records import Trial

Penalties = Callable[[np.ndarray], np.ndarray]

_PICKS = 20
_MAX_BAGS = 16
_ROWS_IN_ALL_BAGS = 50_000
_MIN_WEIGHT = 0.03
_SHARES_LEFT_ALONE, _MAX_HARM, _BEYOND_THE_WIDEST_GAP = (0.98, 0.99, 0.995, 0.998), 1.002, 1.5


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
    predictions: np.ndarray  # out of fold, as the model will predict
    score: float


def assemble(objective: Objective, entries: Sequence[Entry], is_plain: bool) -> Assembled:
    """Blend the entries by their weights. A plain blend is their mean and nothing more."""
    blend = blend_of([(each.trial.family, each.weight, each.models) for each in entries])
    by_model = [entry.predictions for entry in entries for _ in entry.models]
    if is_plain or objective.classes is not None or objective.is_in_time:
        blend = replace(blend, anchor_weights=None)
    elif blend.anchor_weights is not None:
        blend = replace(blend, slack=_slack(objective, *blend.means(by_model)))
    predictions = blend.combine(by_model)
    if not is_plain and (calibration := calibrate(objective, predictions)):
        blend, predictions = replace(blend, calibration=calibration), calibration.apply(predictions)
    predictions = objective.floored(predictions)
    factors = choose_class_factors(objective, predictions)
    score = objective.score(predictions if factors is None else predictions * factors)
    return Assembled(blend, factors, predictions, score)


def blend_of(members: Sequence[tuple[str, float, Sequence[Predictor]]]) -> Blend:
    """From each member's family, its weight, and the models that share that. Its trees are the anchor."""
    models = [model for _, _, own in members for model in own]
    weights = np.array([weight / len(own) for _, weight, own in members for _ in own])
    of_trees = weights * [portfolio_type(family).is_trees for family, _, own in members for _ in own]
    anchor = (of_trees / of_trees.sum()).tolist() if 0 < np.count_nonzero(of_trees) < len(models) else None
    return Blend(models, (weights / weights.sum()).tolist(), anchor_weights=anchor)


def _slack(objective: Objective, mean: np.ndarray, anchor: np.ndarray) -> float:
    """How far the blend may stray from its trees: the shortest distance that costs nothing out of fold.

    A row can be wild though each of its values is in range. Nets then overshoot, and trees cannot.
    """
    gaps, loss = np.abs(mean - anchor), objective.loss(mean)
    for slack in np.quantile(gaps, _SHARES_LEFT_ALONE):
        if objective.loss(mean.clip(anchor - slack, anchor + slack)) <= _MAX_HARM * loss:
            return float(slack)
    return _BEYOND_THE_WIDEST_GAP * float(gaps.max())
