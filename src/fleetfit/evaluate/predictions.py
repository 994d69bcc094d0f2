"""Predictions on some rows, in whichever form a metric asks for. Class labels are positions in `classes`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from fleetfit.data.targets import class_positions


class Predictions:
    """Class probabilities (rows × classes) or regression values.

    `labels` and `ranking` are given where a model's own differ from what its probabilities say.
    """

    def __init__(
        self,
        array: np.ndarray,
        classes: np.ndarray | None = None,
        labels: np.ndarray | None = None,
        ranking: np.ndarray | None = None,
    ) -> None:
        self._array, self.classes, self._labels, self._ranking = array, classes, labels, ranking

    @property
    def array(self) -> np.ndarray | None:
        """What is worth keeping for a blend: probabilities or values."""
        return self._array

    @property
    def values(self) -> np.ndarray:
        return self._array

    @property
    def probabilities(self) -> np.ndarray:
        return self._array

    @property
    def labels(self) -> np.ndarray:
        return self._array.argmax(axis=1) if self._labels is None else self._labels

    @property
    def ranking(self) -> np.ndarray:
        """For two classes: any number that grows with the odds of the second."""
        return self.probabilities[:, 1] if self._ranking is None else self._ranking

    def take(self, rows: np.ndarray) -> "Predictions":
        extras = (None if part is None else part[rows] for part in (self._labels, self._ranking))
        return Predictions(self._array[rows], self.classes, *extras)

    def apply(self, scorer: Callable[..., float], encoded: np.ndarray, **metadata: np.ndarray) -> float:
        """What a scikit-learn scorer makes of these predictions. It sees the user's own labels."""
        if self.classes is not None:
            return scorer(_FixedClassifier(self), self._array, self.classes[encoded], **metadata)
        if encoded.dtype.kind in "iu" and self._array.ndim > encoded.ndim:  # probabilities of unnamed classes
            numbered = Predictions(self._array, np.arange(self._array.shape[1]), self._labels, self._ranking)
            return numbered.apply(scorer, encoded, **metadata)
        return scorer(_FixedRegressor(self), self._array, encoded, **metadata)


class ModelPredictions(Predictions):
    """The answers of a fitted estimator, each asked for at most once."""

    def __init__(self, model: Any, X: Any, y: Any, classes: np.ndarray | None) -> None:
        self._model, self._X, self._y, self.classes = model, X, y, classes

    @property
    def array(self) -> np.ndarray | None:
        if self.classes is not None and hasattr(self._model, "predict_proba"):
            return self.probabilities
        return self.values if self.classes is None and hasattr(self._model, "predict") else None

    @cached_property
    def values(self) -> np.ndarray:
        return np.asarray(self._model.predict(self._X))

    @cached_property
    def probabilities(self) -> np.ndarray:
        assert self.classes is not None
        return for_all_classes(
            np.asarray(self._model.predict_proba(self._X)), self._model.classes_, self.classes
        )

    @cached_property
    def labels(self) -> np.ndarray:
        assert self.classes is not None
        return class_positions(self.classes, self.values)

    @cached_property
    def ranking(self) -> np.ndarray:
        if hasattr(self._model, "decision_function"):
            return np.asarray(self._model.decision_function(self._X))
        return self.probabilities[:, 1]

    def apply(self, scorer: Callable[..., float], encoded: np.ndarray, **metadata: np.ndarray) -> float:
        return scorer(self._model, self._X, self._y, **metadata)


def for_all_classes(probabilities: np.ndarray, known: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """From a column for each `known` class to one for each of `classes`. The others get zero."""
    every = np.zeros((len(probabilities), len(classes)), probabilities.dtype)
    every[:, class_positions(classes, known)] = probabilities[:, : len(known)]
    return every


class _FixedRegressor(RegressorMixin, BaseEstimator):
    """Stands in for a model before a scorer, where only its predictions are at hand."""

    def __init__(self, predictions: Predictions) -> None:
        self.predictions = predictions

    def predict(self, X: Any) -> np.ndarray:
        return self.predictions.values


class _FixedClassifier(ClassifierMixin, BaseEstimator):
    def __init__(self, predictions: Predictions) -> None:
        self.predictions = predictions

    @property
    def classes_(self) -> Any:
        return self.predictions.classes

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predictions.labels]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.predictions.probabilities

    @available_if(lambda self: self.predictions._ranking is not None)
    def decision_function(self, X: Any) -> np.ndarray:
        return self.predictions.ranking
