"""Calibrates prediction intervals on rows that the predicting models were not trained on.

This is conformal prediction with normalised residuals (Papadopoulos, Gammerman and Vovk, 2008). The trees
that foresee a row's difficulty are cross-fitted, so no row's score comes from trees that saw its residual.
"""

import math
from dataclasses import replace

import numpy as np

from fleetfit.data.dataset import Dataset
from fleetfit.data.splits import Rows, at_most, folds
from fleetfit.data.targets import unit_weights
from fleetfit.evaluate.losses import Loss
from fleetfit.evaluate.scoring import Scoring
from fleetfit.learners.derived import telling_columns
from fleetfit.learners.lightgbm import LightGBMLearner, table_source
from fleetfit.learners.memory import MemoryBudget
from fleetfit.learners.problem import Problem
from fleetfit.models.intervals import Difficulty, Intervals
from fleetfit.records import Candidate, Stop, Task

USUAL_LEVEL = 0.9
_MAX_ROWS, _MAX_SCORES = 12_000, 1000
_MIN_ROWS_FOR_DIFFICULTY, _MAX_OUTPUTS_FOR_DIFFICULTY = 150, 3
_MAX_NUMBERS, _MAX_CATEGORIES, _MAX_LEVELS = 32, 16, 100
_FOLDS, _STRETCHES_OF_TIME = 3, 12
_POWERS = (0.5, 0.75, 1.0)
_MIN_NARROWING, _LEAST_SHARE_OF_MEAN = 0.995, 0.05
# A forward fold chose the model, and knows nothing of the changes to come. See benchmarks/targets.py.
_MISS_FACTOR_IN_TIME = 0.75
_TREES = {
    "objective": "gamma",
    "n_estimators": 50,
    "early_stopping_round": 6,
    "learning_rate": 0.15,
    "num_leaves": 10,
    "max_bin": 63,
    "lambda_l2": 10.0,
}


def seconds_to_calibrate(data: Dataset, n_rows: int) -> float:
    """Roughly, on one core."""
    if data.classes is not None:
        return 0.0
    width = min(data.schema.width, _MAX_NUMBERS + _MAX_CATEGORIES)
    return min(data.encoded[0].size, _MAX_OUTPUTS_FOR_DIFFICULTY) * (
        0.03 + min(n_rows, _MAX_ROWS) * (8 + width) * 6e-7
    )


def calibrate_intervals(
    data: Dataset, rows: np.ndarray, predictions: np.ndarray, loss: Loss, luck: float = 0.0
) -> list[Intervals]:
    """From the held-out predictions of these rows of typed data.

    `luck` is the log-likelihood that they are thought to have gained by being chosen on these rows.
    """
    if data.classes is not None:
        return []
    kept = at_most(np.arange(len(rows)), _MAX_ROWS)
    held = replace(data, X=None, y=None, groups=data.rows.groups, times=data.rows.times).take(rows[kept])
    targets, predictions = held.encoded.reshape(len(kept), -1), predictions[kept].reshape(len(kept), -1)
    with_trees = targets.shape[1] <= _MAX_OUTPUTS_FOR_DIFFICULTY
    found = (
        _calibrate(held, y, values, loss.name == "quantile", with_trees)
        for y, values in zip(targets.T, predictions.T, strict=True)
    )
    return [
        replace(each, scores=each.scores * math.exp(luck / max(len(rows), 10 * luck, 1))) for each in found
    ]


def _calibrate(
    held: Dataset, y: np.ndarray, predictions: np.ndarray, is_off_centre: bool, with_trees: bool
) -> Intervals:
    n_units = len(y) if held.groups is None else len(np.unique(held.groups))
    plain = Intervals(np.empty(0), n_units, miss_factor=1.0 if held.times is None else _MISS_FACTOR_IN_TIME)
    residuals = y - predictions
    count = min(len(y), _MAX_SCORES)

    def quantiles(values: np.ndarray, shares: np.ndarray | float) -> np.ndarray:
        return np.quantile(values, shares, weights=held.weights, method="inverted_cdf")

    def scored(intervals: Intervals, sizes: np.ndarray | float) -> tuple[float, Intervals]:
        """With its mean width at the usual level."""
        scales = intervals.scales(sizes, predictions)
        centre = float(quantiles(residuals / scales, 0.5)) if is_off_centre else 0.0
        scores = np.abs(residuals / scales - centre)
        width = float(quantiles(scores, USUAL_LEVEL) * np.average(scales, weights=held.weights))
        shares = np.arange(1, count + 1) / count - 1e-12
        return width, replace(intervals, scores=quantiles(scores, shares), centre=centre)

    choices = [scored(plain, 1.0)]
    if len(y) < _MIN_ROWS_FOR_DIFFICULTY or not residuals.any():
        return choices[0][1]
    if y.min() >= 0 and predictions.mean() > 0:
        plain = _growing(plain, predictions, np.abs(residuals))
        # Later rows may lie far above these, so in time order a constant width is no choice.
        choices = [*(choices if held.times is None else ()), scored(plain, 1.0)]
    if with_trees and n_units >= 2 * _FOLDS:
        difficulty, sizes = _fit_difficulty(
            held, predictions, np.abs(residuals) / plain.scales(1.0, predictions)
        )
        choices += [scored(replace(plain, difficulty=difficulty, power=power), sizes) for power in _POWERS]
    width, best = min(choices, key=lambda each: each[0])
    return best if width < _MIN_NARROWING * choices[0][0] else choices[0][1]


def _growing(intervals: Intervals, predictions: np.ndarray, errors: np.ndarray) -> Intervals:
    """With the power of the prediction by which errors grow. Trees could not carry that past their rows."""
    least = float(_LEAST_SHARE_OF_MEAN * predictions.mean())
    sizes = np.log(np.maximum(predictions, least))
    if sizes.std() < 1e-6:
        return intervals
    slope = np.cov(sizes, np.log(errors + 0.1 * errors.mean()), bias=True)[0, 1] / sizes.var()
    return replace(intervals, exponent=float(np.clip(slope, 0, 1)), least=least)


def _fit_difficulty(
    held: Dataset, predictions: np.ndarray, errors: np.ndarray
) -> tuple[Difficulty, np.ndarray]:
    """With each row's difficulty by the trees that did not see it."""
    table = held.table
    errors = Loss("absolute_error").tamed(errors)
    errors = errors / errors.mean() + 0.05  # The gamma loss cannot take a 0.
    numbers = np.arange(table.numbers.shape[1] if isinstance(table.numbers, np.ndarray) else 0)
    if len(numbers) > _MAX_NUMBERS:
        numbers = telling_columns(table.numbers, held.rows.numbers, np.log(errors), False, _MAX_NUMBERS)
    categories = np.flatnonzero(np.array(table.level_counts) <= _MAX_LEVELS)[:_MAX_CATEGORIES]
    difficulty = Difficulty([], numbers, categories, tuple(table.level_counts[each] for each in categories))
    data = Dataset(
        None, None, errors, weights=unit_weights(held.weights), table=difficulty.inputs(table, predictions)
    )
    problem = Problem(data, folds(_units(held), _FOLDS, 0), Scoring.of("rmse"), 0, MemoryBudget.of(data, 0))
    learner, sizes = LightGBMLearner(problem), np.empty(len(errors))
    for number, fold in enumerate(problem.folds):
        task = Task(0, number, Candidate(_TREES | {"min_data_in_leaf": max(20, len(errors) // 150)}, {}), 0)
        fit = learner.boost(task, learner.params_of(task), table_source(problem), str.encode)
        fit.advance(None, Stop())
        sizes[fold.val] = np.asarray(fit.predictions())
        difficulty.texts.append(fit.model())
    return difficulty, sizes


def _units(held: Dataset) -> Rows:
    """Rows of one group, or close in time, err alike. So they stay together."""
    groups = held.groups
    if groups is None and held.times is not None:
        stretches = np.searchsorted(np.sort(held.times), held.times) * _STRETCHES_OF_TIME // len(held)
        groups = stretches if len(np.unique(stretches)) >= _FOLDS else None
    return Rows.of(len(held), groups=groups)
