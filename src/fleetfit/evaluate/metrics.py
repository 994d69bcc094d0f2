"""Metrics by name. The common ones are computed here, without the checks that slow down scikit-learn."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names

from fleetfit.errors import unknown_name
from fleetfit.evaluate.metadata import WEIGHTS, taken_by
from fleetfit.evaluate.predictions import Predictions

Weights = np.ndarray | None


@dataclass(frozen=True)
class Metric:
    """A measure of predictions against the truth, which is class positions or regression values.

    Predictions are a `Predictions`, or an array: probabilities with a column for every class, or values.
    """

    name: str
    sign: int  # -1 for a loss: its score is its value negated
    needs: Literal["labels", "probabilities", "values", "any"]
    formula: Callable[[np.ndarray, Predictions, Weights], float]
    positive: Any = None  # the label that the caller named as the positive class

    def scorer(self) -> Callable[..., float]:
        """Scikit-learn's scorer of the same thing, for targets that the formula does not cover."""
        name = next((long for long, short in _ALIASES.items() if short == self.name), self.name)
        return get_scorer(name if self.sign > 0 else f"neg_{name}")

    def value(
        self, truth: np.ndarray, predictions: Predictions | np.ndarray, weights: Weights = None
    ) -> float:
        """In the metric's natural sign."""
        if not isinstance(predictions, Predictions):
            predictions = Predictions(predictions)
        return float(self.formula(truth, predictions, weights))

    def score(
        self, truth: np.ndarray, predictions: Predictions | np.ndarray, weights: Weights = None
    ) -> float:
        """In scikit-learn's sign: higher is better."""
        return self.sign * self.value(truth, predictions, weights)


def find_metric(name: str, positive: Any = None) -> Metric:
    """A metric by its short name or by any of scikit-learn's scorer names, with or without `neg_`.

    `positive` is the label that f1, precision, recall and average_precision measure. Others ignore it.
    """
    bare = name.removeprefix("neg_")
    if (metric := METRICS.get(_ALIASES.get(bare, bare))) is not None:
        if positive is None or metric.name not in _OF_ONE_CLASS:
            return metric
        return replace(
            metric, formula=partial(_OF_ONE_CLASS[metric.name], positive=positive), positive=positive
        )
    scorer_names = get_scorer_names()
    for scorer_name, sign in ((bare, 1), (f"neg_{bare}", -1)):
        if scorer_name in scorer_names:
            return Metric(bare, sign, "any", partial(_by_scorer, get_scorer(scorer_name), sign))
    raise unknown_name("metric", name, [*METRICS, *(each for each in scorer_names if each not in METRICS)])


def _by_scorer(
    scorer: Any, sign: int, truth: np.ndarray, predictions: Predictions, weights: Weights
) -> float:
    return sign * predictions.apply(scorer, truth, **taken_by(scorer, {WEIGHTS: weights}))


def _mean(values: np.ndarray, weights: Weights) -> Any:
    if weights is None:
        return values.sum(axis=0, dtype=np.float64) / len(values)
    return np.average(values, axis=0, weights=weights)


def _accuracy(truth: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    return _mean(truth == predictions.labels, weights)


def _class_counts(truth: np.ndarray, predictions: Predictions, weights: Weights) -> list[np.ndarray]:
    """For each class, the weight of its rows, of the rows predicted as it, and of those that are both."""
    labels = predictions.labels
    n_classes = max(truth.max(), labels.max(), 1) + 1
    weights = np.ones(len(truth)) if weights is None else weights
    counted = ((truth, weights), (labels, weights), (truth, weights * (truth == labels)))
    return [np.bincount(rows, each, n_classes) for rows, each in counted]


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)


def _balanced_accuracy(truth: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    actual, _, hits = _class_counts(truth, predictions, weights)
    return _ratio(hits, actual)[actual > 0].mean()


def _positive_position(classes: Any, positive: Any) -> int | None:
    """None stands for the mean over the classes: there are more than two, and none was named."""
    labels = list(classes)
    if positive is not None:
        if positive not in labels:
            raise unknown_name("positive class", positive, labels)
        return labels.index(positive)
    if len(labels) > 2:
        return None
    return 0 if labels[0] == 1 or str(labels[0]).casefold() in ("yes", "true") else 1


def _f_measure(
    recall_share: float,
    truth: np.ndarray,
    predictions: Predictions,
    weights: Weights,
    positive: Any = None,
    is_macro: bool = False,
) -> float:
    """Precision (share 0), F1 (0.5) or recall (1)."""
    actual, predicted, hits = _class_counts(truth, predictions, weights)
    by_class = _ratio(hits, recall_share * actual + (1 - recall_share) * predicted)
    position = _positive_position(
        range(len(hits)) if predictions.classes is None else predictions.classes, positive
    )
    if is_macro or position is None:
        return by_class[actual + predicted > 0].mean()
    return by_class[position] if position < len(by_class) else 0.0


def _log_loss(truth: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    probabilities = predictions.probabilities
    tiny = np.finfo(probabilities.dtype).eps
    of_truth = probabilities[np.arange(len(truth)), truth].astype(np.float64)
    return -_mean(np.log(of_truth.clip(tiny, 1 - tiny)), weights)


def _brier(truth: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    errors = predictions.probabilities.astype(np.float64)
    errors[np.arange(len(truth)), truth] -= 1
    return _mean(np.square(errors).sum(axis=1), weights) / (2 if errors.shape[1] == 2 else 1)


def _of_ranking(
    area: Callable[[np.ndarray, np.ndarray], float],
    truth: np.ndarray,
    predictions: Predictions,
    weights: Weights,
    positive: Any = None,
) -> float:
    """An area under a curve: the positive class's, or the mean of each class present against the rest."""
    classes = (
        range(predictions.probabilities.shape[1]) if predictions.classes is None else predictions.classes
    )
    position = _positive_position(classes, positive)
    weights = np.ones(len(truth)) if weights is None else weights
    areas = []
    for each in np.unique(truth) if position is None else [position]:
        ranking = (
            (2 * each - 1) * predictions.ranking if len(classes) == 2 else predictions.probabilities[:, each]
        )
        _, level = np.unique(-ranking, return_inverse=True)
        by_level = (
            np.bincount(level, weights * (truth == each)),
            np.bincount(level, weights * (truth != each)),
        )
        areas.append(math.nan if np.isnan(ranking).any() else area(*by_level))
    return float(np.mean(areas))


def _area_under_roc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """From the weights of both kinds of row at each distinct rank, the highest first."""
    pairs = positives.sum() * negatives.sum()
    return (negatives * (positives.cumsum() - positives / 2)).sum() / pairs if pairs else math.nan


def _average_precision(positives: np.ndarray, negatives: np.ndarray) -> float:
    precisions = _ratio(positives.cumsum(), (positives + negatives).cumsum())
    return (positives * precisions).sum() / positives.sum() if positives.any() else 0.0


def _errors(truth: np.ndarray, predictions: Predictions) -> np.ndarray:
    """Rows × outputs."""
    return np.subtract(predictions.values.reshape(len(truth), -1), truth.reshape(len(truth), -1), dtype=float)


def _mse(truth: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    return _mean(np.square(_errors(truth, predictions)), weights).mean()


def _rmse(truth: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    return np.sqrt(_mean(np.square(_errors(truth, predictions)), weights)).mean()


def _mae(truth: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    return _mean(np.abs(_errors(truth, predictions)), weights).mean()


def _r2(truth: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    columns = truth.reshape(len(truth), -1)
    unexplained = _mean(np.square(_errors(truth, predictions)), weights)
    variance = _mean(np.square(columns - _mean(columns, weights)), weights)
    return np.where(variance > 0, 1 - _ratio(unexplained, variance), 1.0 - np.sign(unexplained)).mean()


_OF_ONE_CLASS = {
    "f1": partial(_f_measure, 0.5),
    "precision": partial(_f_measure, 0.0),
    "recall": partial(_f_measure, 1.0),
    "average_precision": partial(_of_ranking, _average_precision),
}
METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", 1, "labels", _accuracy),
        Metric("balanced_accuracy", 1, "labels", _balanced_accuracy),
        *(Metric(name, 1, "labels", _OF_ONE_CLASS[name]) for name in ("f1", "precision", "recall")),
        Metric("f1_macro", 1, "labels", partial(_f_measure, 0.5, is_macro=True)),
        Metric("average_precision", 1, "probabilities", _OF_ONE_CLASS["average_precision"]),
        Metric("log_loss", -1, "probabilities", _log_loss),
        Metric("brier", -1, "probabilities", _brier),
        Metric("auc", 1, "probabilities", partial(_of_ranking, _area_under_roc)),
        Metric("rmse", -1, "values", _rmse),
        Metric("mse", -1, "values", _mse),
        Metric("mae", -1, "values", _mae),
        Metric("r2", 1, "values", _r2),
    )
}
_ALIASES = {
    "brier_score": "brier",
    "roc_auc": "auc",
    "roc_auc_ovr": "auc",
    "root_mean_squared_error": "rmse",
    "mean_squared_error": "mse",
    "mean_absolute_error": "mae",
}
