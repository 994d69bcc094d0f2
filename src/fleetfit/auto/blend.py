"""The automatic search's model: a weighted mean of fold models, all of which read one plain table."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from fleetfit.data.table import Table


class Predictor(Protocol):
    def predict(self, table: Table) -> np.ndarray:
        """Probabilities of every class, or quantities in the target's units."""


@dataclass(frozen=True, eq=False)
class Squared:
    """A model that was trained on the square root of a skewed target."""

    plain_kind: ClassVar[str] = "squared"

    model: Predictor

    def predict(self, table: Table) -> np.ndarray:
        return from_roots(self.model.predict(table))


def from_roots(roots: np.ndarray) -> np.ndarray:
    return np.square(np.maximum(roots, 0))


@dataclass(frozen=True)
class Calibration:
    """A line through quantities, or through the logarithms of probabilities."""

    plain_kind: ClassVar[str] = "calibration"

    of_probabilities: bool
    slope: float
    offset: float = 0.0

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        if not self.of_probabilities:
            return self.slope * predictions + self.offset
        sharpened = predictions**self.slope
        return sharpened / sharpened.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Blend:
    plain_kind: ClassVar[str] = "blend"

    models: list[Predictor]
    weights: list[float]
    calibration: Calibration | None = None

    def predict(self, table: Table) -> np.ndarray:
        pairs = zip(self.models, self.weights, strict=True)
        mean = sum((weight * model.predict(table) for model, weight in pairs), np.zeros(()))
        return mean if self.calibration is None else self.calibration.apply(mean)
