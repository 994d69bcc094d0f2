"""From probabilities to labels, for metrics that the likeliest class does not serve best."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from fleetfit.auto.objective import Objective

# Accuracy wants the likeliest class. The other two would be served by a model that is of no use.
_LEFT_ALONE = ("accuracy", "precision", "recall")
_STEPS = 41
_SMOOTHING_STEPS = 1.5


def choose_class_factors(objective: Objective, probabilities: np.ndarray) -> np.ndarray | None:
    """Factors on the probabilities, after which the largest names the class. None if the metric needs none.

    One number is chosen, whatever the count of classes, and from a smoothed curve: the best of many
    thresholds on the held rows is mostly the luckiest.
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
    counts = np.bincount(objective.truth, objective.importance, n_classes) + 0.5
    rarity = np.log(counts.max() / counts)
    if n_classes > 2:
        return np.exp(np.outer(np.linspace(-0.4, 1.2, _STEPS), rarity))
    tilt = rarity[1] - rarity[0]
    log_odds = np.linspace(min(tilt, 0) - 2, max(tilt, 0) + 2, _STEPS)
    return np.column_stack([np.ones(_STEPS), np.exp(log_odds)])
