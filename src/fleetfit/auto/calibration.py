"""A last correction of a blend, since a mean of models that stopped early is usually too timid."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from fleetfit.auto.blend import Calibration
from fleetfit.auto.objective import Objective

_POWERS = (0.5, 2.0)
_SLOPES = (0.9, 1.15)
_MOST_CELLS = 200_000


def calibrate(objective: Objective, predictions: np.ndarray) -> Calibration | None:
    """Fitted on the out-of-fold predictions, and applied only as far as they give evidence for it."""
    if objective.classes is not None:
        return _sharpening(objective, predictions)
    if objective.loss_name == "rmse" and predictions.ndim == 1:
        return _stretch(objective, predictions)
    return None


def _sharpening(objective: Objective, probabilities: np.ndarray) -> Calibration:
    some = slice(None, None, math.ceil(probabilities.size / _MOST_CELLS))
    logs = np.log(np.maximum(probabilities[some], 1e-12))
    importance = objective.importance[some]
    of_truth = logs[np.arange(len(logs)), objective.truth[some]]

    def total_loss(power: float) -> float:
        return float(importance @ (np.log(np.exp(power * logs).sum(axis=1)) - power * of_truth))

    best = minimize_scalar(total_loss, bounds=_POWERS, method="bounded", options={"xatol": 0.01})
    # Each fold's models stopped where their held rows looked best, which is evidence of nothing.
    power = 1 + _trust(total_loss(1.0) - best.fun, 1 + objective.n_folds) * (float(best.x) - 1)
    # As in Laplace's rule, n held rows cannot show that an error is much rarer than one in n.
    return Calibration(True, power, offset=1 / probabilities.size)


def _stretch(objective: Objective, values: np.ndarray) -> Calibration | None:
    weights = objective.importance.astype(np.float64) / objective.importance.sum(dtype=np.float64)
    centre, errors = float(weights @ values), objective.truth - values
    spread, shift = values - centre, float(weights @ errors)
    variance, before = weights @ spread**2, weights @ errors**2
    if not variance or not before:
        return None
    extra = float(np.clip(1 + weights @ (spread * errors) / variance, *_SLOPES)) - 1
    after = weights @ (errors - shift - extra * spread) ** 2
    trust = _trust(len(values) / 2 * (1 - after / before))
    return Calibration(False, 1 + trust * extra, trust * (shift - extra * centre))


def _trust(gain: float, by_chance: float = 1) -> float:
    """From a gain in log-likelihood. Chance alone gives a half for each number that is fitted."""
    return float(max(gain, 0) / (max(gain, 0) + by_chance))
