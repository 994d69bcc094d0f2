"""What the search minimises on the held rows.

Blends are chosen by a smooth loss whatever the metric, since a choice by accuracy or AUC follows noise.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from fleetfit.errors import InputError
from fleetfit.evaluate.metrics import Metric, find_metric
from fleetfit.evaluate.predictions import Predictions
from fleetfit.evaluate.problem import Problem
from fleetfit.evaluate.scoring import Scoring, call_scorer

_LEAST_PROBABILITY = 1e-7
# The log-likelihood that a fit gains on a fold's held rows, by luck, from stopping where they look best.
LUCK_OF_STOPPING = 1.5


def scoring_for(scoring: Any, classes: np.ndarray | None) -> Scoring:
    """The user's metric, and beside it the loss that goes with it."""
    if scoring is None:
        scoring = "rmse" if classes is None else "log_loss"
    if not (isinstance(scoring, str | Metric) or callable(scoring)):
        raise InputError(f"scoring must be a metric's name or one scorer, not {scoring!r}.")
    metric = _metric(scoring, classes)
    is_absolute = metric.name == "mae" or "absolute" in metric.name
    loss = find_metric("log_loss" if classes is not None else "mae" if is_absolute else "rmse")
    return Scoring.of(metric if metric is loss else {metric.name: metric, loss.name: loss})


def _metric(scoring: Any, classes: np.ndarray | None) -> Metric:
    if callable(scoring):
        return Metric(Scoring.of(scoring).describe()["name"], 1, "any", partial(_by_scorer, scoring, classes))
    metric = scoring if isinstance(scoring, Metric) else find_metric(scoring)
    if metric.needs == "values" and classes is not None:
        raise InputError(f"The metric {metric.name!r} is for regression, but this is classification.")
    return metric


def _by_scorer(
    scorer: Callable[..., float], classes: Any, truth: np.ndarray, predictions: Predictions, weights: Any
) -> float:
    """A blend is scored before it exists as a model, so the scorer gets one that recites its predictions."""
    model, y = (_Values(), truth) if classes is None else (_Classes().fit(classes), classes[truth])
    return call_scorer("score", scorer, model, predictions.array, y, weights)["score"]


class _Values(RegressorMixin, BaseEstimator):
    def predict(self, values: np.ndarray) -> np.ndarray:
        return values


class _Classes(ClassifierMixin, BaseEstimator):
    def fit(self, classes: np.ndarray) -> Self:
        self.classes_ = classes
        return self

    def predict(self, probabilities: np.ndarray) -> np.ndarray:
        return self.classes_[probabilities.argmax(axis=1)]

    def predict_proba(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities


class Objective:
    """The held rows of all folds in turn, and the loss on them.

    A model's *evidence* is all that the loss needs of its predictions: the probability given to each row's
    true class, or each error. A blend's evidence is the weighted mean of its members'.
    """

    def __init__(self, problem: Problem) -> None:
        assert problem.truth is not None
        held = np.concatenate([fold.held for fold in problem.folds])
        self.truth, self.weights, self.classes = (
            problem.truth[held],
            problem.weights_of(held),
            problem.classes,
        )
        self.metric: Any = problem.scoring.main
        self._loss: Any = list(problem.scoring.scorers.values())[-1]
        weights = np.ones(len(held)) if self.weights is None else self.weights
        self.importance = np.repeat(weights / weights.mean(), self.truth[0].size).astype(np.float32)
        self.n_folds = len(problem.folds)
        self._unit = float(self.truth.std()) or 1.0

    @property
    def loss_name(self) -> str:
        return str(self._loss.name)

    def score(self, predictions: np.ndarray) -> float:
        """By the user's metric, in scikit-learn's sign."""
        return float(self.metric.score(self.truth, Predictions(predictions, self.classes), self.weights))

    def loss(self, predictions: np.ndarray) -> float:
        return float(self._loss.value(self.truth, predictions, self.weights))

    def evidence(self, predictions: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return ((predictions - self.truth) / self._unit).ravel().astype(np.float32)
        of_truth = predictions[np.arange(len(predictions)), self.truth]
        return np.maximum(of_truth, _LEAST_PROBABILITY, dtype=np.float32)

    def penalties(self, evidence: np.ndarray) -> np.ndarray:
        if self.classes is not None:
            return -np.log(evidence)
        return np.abs(evidence) if self.loss_name == "mae" else np.square(evidence)

    def luck_of_stopping(self, evidence: np.ndarray) -> float:
        """How far early stopping has lowered the sum of a model's penalties. It matters on few rows."""
        luck = LUCK_OF_STOPPING * self.n_folds
        if self.classes is not None:
            return luck
        usual_penalty = float(self.penalties(evidence) @ self.importance) / len(evidence)
        return luck * usual_penalty * (1 if self.loss_name == "mae" else 2)
