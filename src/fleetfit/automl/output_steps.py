"""Steps after a blend's mean, each chosen on its out-of-fold predictions."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import minimize_scalar

from fleetfit.automl.objective import Objective
from fleetfit.models.blend import Calibration

_POWERS = (0.5, 2.0)
_SLOPES = (0.9, 1.15)
_MAX_CELLS = 200_000
# Accuracy wants the likeliest class. The other two would be served by a model that is of no use.
_LEFT_ALONE = ("accuracy", "precision", "recall")
_STEPS = 41
_SMOOTHING_STEPS = 1.5


def calibrate(objective: Objective, predictions: np.ndarray) -> Calibration | None:
    """Fitted on the out-of-fold predictions, and applied only as far as they give evidence for it."""
    if objective.classes is not None:
        return _sharpening(objective, predictions)
    # In time order, the folds' bias is mostly news that a refit on the latest rows has learned.
    if predictions.ndim > 1 or objective.is_in_time:
        return None
    if objective.training_loss.name == "squared_error":
        return _stretch(objective, predictions)
    return _shift(objective, predictions)


def _sharpening(objective: Objective, probabilities: np.ndarray) -> Calibration:
    some = slice(None, None, math.ceil(probabilities.size / _MAX_CELLS))
    logs = np.log(np.maximum(probabilities[some], 1e-12))
    importance = objective.importance[some]
    of_true_class = logs[np.arange(len(logs)), objective.encoded[some]]

    def total_loss(power: float) -> float:
        return float(importance @ (np.log(np.exp(power * logs).sum(axis=1)) - power * of_true_class))

    # In time order, a stretch that was rich in the commonest class would make the model too sure of it.
    powers = (_POWERS[0], 1.0) if objective.is_in_time else _POWERS
    best = minimize_scalar(total_loss, bounds=powers, method="bounded", options={"xatol": 0.01})
    # Each fold's models stopped where their validation rows looked best, which is evidence of nothing.
    power = 1 + _trust(total_loss(1.0) - best.fun, 1 + objective.n_folds) * (float(best.x) - 1)
    # As in Laplace's rule, n validation rows cannot show that an error is much rarer than one in n.
    return Calibration(True, power, offset=1 / probabilities.size)


def _stretch(objective: Objective, values: np.ndarray) -> Calibration | None:
    weights = objective.importance.astype(np.float64) / objective.importance.sum(dtype=np.float64)
    centre, errors = float(weights @ values), objective.encoded - values
    spread, shift = values - centre, float(weights @ errors)
    variance, before = weights @ spread**2, weights @ errors**2
    if not variance or not before:
        return None
    extra = float(np.clip(1 + weights @ (spread * errors) / variance, *_SLOPES)) - 1
    after = weights @ (errors - shift - extra * spread) ** 2
    trust = _trust(len(values) / 2 * (1 - after / before))
    return Calibration(False, 1 + trust * extra, trust * (shift - extra * centre))


def _shift(objective: Objective, values: np.ndarray) -> Calibration | None:
    """Early stopping leaves a quantile too near the middle, and the total of counts a little off."""
    loss, weights = objective.training_loss, objective.importance
    if loss.formula == "pinball":
        slope, offset = 1.0, float(loss.best_constant(objective.encoded - values, weights))
    elif loss.formula == "tweedie":
        ratio = np.average(objective.encoded / values, weights=weights * values ** (2 - loss.parameter))
        slope, offset = float(np.clip(ratio, *_SLOPES)), 0.0
    else:
        return None
    before, after = (
        float(objective.penalties(objective.residuals(each)) @ weights)
        for each in (values, slope * values + offset)
    )
    trust = _trust(len(values) * (1 - after / before)) if before > 0 else 0.0
    return Calibration(False, 1 + trust * (slope - 1), trust * offset)


def _trust(gain: float, by_chance: float = 1) -> float:
    """From a gain in log-likelihood. Chance alone gives a half for each number that is fitted."""
    return float(max(gain, 0) / (max(gain, 0) + by_chance))


def choose_class_factors(objective: Objective, probabilities: np.ndarray) -> np.ndarray | None:
    """Factors on the probabilities, after which the largest names the class. None if the metric needs none.

    One number is chosen, whatever the count of classes, and from a smoothed curve: the best of many
    thresholds on the validation rows is mostly the luckiest.
    """
    if not _depends_on_labels(objective, probabilities):
        return None
    choices = _choices(objective, probabilities.shape[1])
    scores = np.array([objective.score(probabilities * factors) for factors in choices])
    smooth = gaussian_filter1d(np.nan_to_num(scores, nan=np.nanmin(scores)), _SMOOTHING_STEPS, mode="nearest")
    best = np.flatnonzero(np.isclose(smooth, smooth.max(), rtol=1e-9))
    return choices[best[len(best) // 2]]


def _depends_on_labels(objective: Objective, probabilities: np.ndarray) -> bool:
    metric = objective.metric
    if objective.classes is None or metric.name in _LEFT_ALONE or metric.needs == "probabilities":
        return False
    certain = (probabilities.argmax(axis=1)[:, None] == np.arange(probabilities.shape[1])).astype(float)
    return metric.needs == "labels" or objective.score(certain) == objective.score(probabilities)


def _choices(objective: Objective, n_classes: int) -> np.ndarray:
    """From favouring the common classes, past no preference, to more than evening out the classes' shares."""
    counts = np.bincount(objective.encoded, objective.importance, n_classes) + 0.5
    rarity = np.log(counts.max() / counts)
    if n_classes > 2:
        return np.exp(np.outer(np.linspace(-0.4, 1.2, _STEPS), rarity))
    tilt = rarity[1] - rarity[0]
    log_odds = np.linspace(min(tilt, 0) - 2, max(tilt, 0) + 2, _STEPS)
    return np.column_stack([np.ones(_STEPS), np.exp(log_odds)])
