"""Predictors that are made of others."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fleetfit.data.table import Table
from fleetfit.data.targets import TargetScale
from fleetfit.models.features import predict_each
from fleetfit.models.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Rescaled(Predictor):
    """A predictor that was trained on an encoded target."""

    model: Predictor
    target: TargetScale

    def predict(self, table: Table) -> np.ndarray:
        return self.target.decode(self.model.predict(table))


@dataclass(frozen=True, eq=False)
class Screened(Predictor):
    """A model that was trained on some of the number columns, and on all categories."""

    columns: np.ndarray
    model: Predictor

    def predict(self, table: Table) -> np.ndarray:
        return self.model.predict(table.narrowed(self.columns))


@dataclass(frozen=True)
class Calibration:
    """A line through quantities, or through the logarithms of probabilities."""

    of_probabilities: bool
    slope: float
    offset: float = 0.0  # added to a quantity, or to each sharpened probability

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        if not self.of_probabilities:
            return self.slope * predictions + self.offset
        sharpened = predictions**self.slope
        sharpened /= sharpened.sum(axis=1, keepdims=True)
        return (sharpened + self.offset) / (1 + self.offset * predictions.shape[1])


@dataclass(frozen=True, eq=False)
class Blend(Predictor):
    """A weighted mean of fold models."""

    models: list[Predictor]
    weights: list[float]
    calibration: Calibration | None = None
    anchor_weights: list[float] | None = None  # of a second mean, that of its trees
    slack: float = 0.0  # how far from it a prediction may lie

    def predict(self, table: Table) -> np.ndarray:
        return self.combine(predict_each(self.models, table))

    def parts(self) -> list[tuple[float, Predictor]]:
        members = zip(self.weights, self.models, strict=True)
        return [(weight, Blend([model], [1.0], self.calibration)) for weight, model in members]

    def combine(self, predictions: Iterable[np.ndarray]) -> np.ndarray:
        """From each model's predictions in turn."""
        mean, anchor = self.means(predictions)
        if self.anchor_weights is not None:
            mean = mean.clip(anchor - self.slack, anchor + self.slack)
        return mean if self.calibration is None else self.calibration.apply(mean)

    def means(self, predictions: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        mean = anchor = np.zeros(())
        for position, each in enumerate(predictions):
            mean = mean + self.weights[position] * each
            if self.anchor_weights is not None:
                anchor = anchor + self.anchor_weights[position] * each
        return mean, anchor


@dataclass(frozen=True, eq=False)
class Member:
    """What a run folder keeps of a trial, so that a resumed run can still blend it."""

    models: list[Predictor]
    predictions: np.ndarray  # on the validation rows of each fold in turn
    seconds: float  # for one of its models to predict; 0 if that was not measured
