"""Predictions on some rows, in whichever form a metric asks for. Class labels are positions in `classes`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin


class Predictions:
    """Class probabilities (rows × classes) or regression values, given as an array."""

    def __init__(self, array: np.ndarray, classes: np.ndarray | None = None) -> None:
        self._array = array
        self.classes = classes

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
        return self._array.argmax(axis=1)

    @property
    def ranking(self) -> np.ndarray:
        """For two classes: any number that grows with the odds of the second."""
        return self.probabilities[:, 1]

    def apply(self, scorer: Callable[..., float], truth: np.ndarray, **weighting: np.ndarray) -> float:
        """What a scikit-learn scorer makes of these predictions."""
        is_classes = truth.dtype.kind in "iu" and self._array.ndim == truth.ndim + 1
        recital = _ClassRecital() if is_classes else _ValueRecital()
        return scorer(recital.fit(self._array), self._array, truth, **weighting)


class ModelPredictions(Predictions):
    """The answers of a fitted estimator, each asked for at most once."""

    def __init__(self, model: Any, X: Any, y: Any, classes: np.ndarray | None) -> None:
        self._model, self._X, self._y = model, X, y
        self.classes = classes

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
        """With a column for every class: those that the model never saw get zero."""
        assert self.classes is not None
        known = np.asarray(self._model.predict_proba(self._X))
        every = np.zeros((len(known), len(self.classes)), dtype=known.dtype)
        every[:, self._positions(self._model.classes_)] = known
        return every

    @cached_property
    def labels(self) -> np.ndarray:
        return self._positions(self.values)

    @cached_property
    def ranking(self) -> np.ndarray:
        if hasattr(self._model, "decision_function"):
            return np.asarray(self._model.decision_function(self._X))
        return self.probabilities[:, 1]

    def apply(self, scorer: Callable[..., float], truth: np.ndarray, **weighting: np.ndarray) -> float:
        return scorer(self._model, self._X, self._y, **weighting)

    def _positions(self, labels: np.ndarray) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(np.ravel(labels))


class _ClassRecital(ClassifierMixin, BaseEstimator):
    """Stands in for a classifier before a scorer: its input is the probabilities that it answers with."""

    def fit(self, probabilities: np.ndarray) -> "_ClassRecital":
        self.classes_ = np.arange(probabilities.shape[1])
        return self

    def predict(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities.argmax(axis=1)

    def predict_proba(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities


class _ValueRecital(RegressorMixin, BaseEstimator):
    def fit(self, values: np.ndarray) -> "_ValueRecital":
        return self

    def predict(self, values: np.ndarray) -> np.ndarray:
        return values
