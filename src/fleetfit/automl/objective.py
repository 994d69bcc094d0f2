"""What the search minimises on the validation rows.

Blends are chosen by a smooth loss whatever the metric, since a choice by accuracy or AUC follows noise.
"""

from typing import Any, cast

import numpy as np
import pandas as pd

from fleetfit.data.roles import REGRESSION
from fleetfit.errors import InputError
from fleetfit.evaluate.losses import Loss
from fleetfit.evaluate.metrics import Metric, find_metric, metric_of_loss, metric_of_scorer
from fleetfit.evaluate.predictions import Predictions
from fleetfit.evaluate.scoring import Scoring
from fleetfit.learners.problem import Problem

_MIN_PROBABILITY = 1e-7
# The log-likelihood that a fit gains on its validation rows by the luck of stopping where they look best.
LUCK_OF_STOPPING = 1.5


def scoring_for(scoring: Any, classes: np.ndarray | None) -> Scoring:
    """The user's metric, and beside it the loss that goes with it."""
    if scoring is None:
        scoring = "rmse" if classes is None else "log_loss"
    if not (isinstance(scoring, str | Metric) or callable(scoring)):
        raise InputError(f"scoring must be a metric's name or one scorer, not {scoring!r}.")
    metric = _metric(scoring, classes)
    loss = find_metric("log_loss") if classes is not None else metric_of_loss(metric.loss)
    return Scoring.of(metric if metric.name == loss.name else {metric.name: metric, loss.name: loss})


def _metric(scoring: Any, classes: np.ndarray | None) -> Metric:
    if callable(scoring):
        return metric_of_scorer(Scoring.of(scoring).describe()["name"], scoring)
    metric = scoring if isinstance(scoring, Metric) else find_metric(scoring)
    if metric.task == REGRESSION and classes is not None:
        raise InputError(f"The metric {metric.name!r} is for regression, but this is classification.")
    return metric


class Objective:
    """The validation rows of all folds, each once, and the loss on them.

    A model's *residuals* are all that the loss needs of its predictions: the probability given to each row's
    true class, each error, or for a loss of ratios the prediction. A blend's are the mean of its members'.
    """

    def __init__(self, problem: Problem) -> None:
        self._places, val = pd.factorize(np.concatenate([fold.val for fold in problem.folds]))
        self.rows, self.repeats = val, len(self._places) // len(val)
        self.encoded, self.weights, self.classes = (
            problem.data.encoded[val],
            problem.weights_of(val),
            problem.data.classes,
        )
        self.metric: Any = problem.scoring.main
        self._loss = cast(Metric, list(problem.scoring.scorers.values())[-1])
        weights = np.ones(len(val)) if self.weights is None else self.weights
        self.importance = np.repeat(weights / weights.mean(), self.encoded[0].size).astype(np.float32)
        self.n_folds = len(problem.folds) // self.repeats  # of one cut
        self.training_loss: Loss = self._loss.loss
        self.is_in_time = problem.data.times is not None
        self.floor = None if self.classes is not None else self.training_loss.floor(problem.data.encoded)
        # Residuals are float32, so they are taken in a unit that suits the target.
        target, is_difference = self.training_loss.tamed(self.encoded), self.training_loss.is_in_target_units
        self._origin = target if is_difference else 0.0
        self._unit = 1.0 if self.training_loss.name == "squared_log_error" else float(target.std()) or 1.0
        self._wanted = np.ravel((target - self._origin) / self._unit).astype(np.float32)

    @property
    def loss_name(self) -> str:
        return str(self._loss.name)

    def by_row(self, predictions: np.ndarray) -> np.ndarray:
        """From those of each fold in turn. A row that several folds hold gets their mean."""
        if len(predictions) == len(self.rows):
            return predictions
        sums = np.zeros((len(self.rows), *predictions.shape[1:]))
        np.add.at(sums, self._places, predictions)
        return (sums.T / np.bincount(self._places)).T.astype(predictions.dtype)

    def score(self, predictions: np.ndarray) -> float:
        """By the user's metric, in scikit-learn's sign."""
        return float(self.metric.score(self.encoded, Predictions(predictions, self.classes), self.weights))

    def loss(self, predictions: np.ndarray) -> float:
        return float(self._loss.value(self.encoded, Predictions(predictions, self.classes), self.weights))

    def floored(self, predictions: np.ndarray) -> np.ndarray:
        return predictions if self.floor is None else np.maximum(predictions, self.floor)

    def residuals(self, predictions: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return ((predictions - self._origin) / self._unit).ravel().astype(np.float32)
        of_true_class = predictions[np.arange(len(predictions)), self.encoded]
        return np.maximum(of_true_class, _MIN_PROBABILITY, dtype=np.float32)

    def penalties(self, residuals: np.ndarray) -> np.ndarray:
        if self.classes is not None:
            return -np.log(residuals)
        return self.training_loss.penalties(residuals, self._wanted)

    def luck_of_stopping(self, residuals: np.ndarray) -> float:
        """How far early stopping has lowered the sum of a model's penalties. It matters on few rows."""
        luck = LUCK_OF_STOPPING * self.n_folds
        if self.classes is not None:
            return luck
        usual_penalty = float(self.penalties(residuals) @ self.importance) / len(residuals)
        return luck * usual_penalty * (1 if self.training_loss.formula == "pinball" else 2)
