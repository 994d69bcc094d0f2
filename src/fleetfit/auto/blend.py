"""The automatic search's model: a weighted mean of fold models, all of which read one plain table."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from threadpoolctl import threadpool_limits

from fleetfit.data.table import Table, map_blocks
from fleetfit.nets.cores import prediction_threads

_BLOCK_ROWS = 3968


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
    offset: float = 0.0  # added to a quantity, or to each sharpened probability

    def apply(self, predictions: np.ndarray) -> np.ndarray:
        if not self.of_probabilities:
            return self.slope * predictions + self.offset
        sharpened = predictions**self.slope
        sharpened /= sharpened.sum(axis=1, keepdims=True)
        return (sharpened + self.offset) / (1 + self.offset * predictions.shape[1])


@dataclass(frozen=True, eq=False)
class Blend:
    plain_kind: ClassVar[str] = "blend"

    models: list[Predictor]
    weights: list[float]
    calibration: Calibration | None = None
    anchor_weights: list[float] | None = None  # of a second mean; see `tethering`
    slack: float = 0.0  # how far from it a prediction may lie

    def predict(
        self, table: Table, n_jobs: int | None = 1, then: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> np.ndarray:
        """A block of rows at a time, of which only the result of `then` is kept. Threads change nothing."""

        def predict_block(block: Table) -> np.ndarray:
            return then(self.combine(model.predict(block) for model in self.models))

        if len(table) <= _BLOCK_ROWS:
            return predict_block(table)
        size = math.ceil(len(table) / math.ceil(len(table) / _BLOCK_ROWS))
        threads = prediction_threads(n_jobs)
        with threadpool_limits(1, user_api="blas"):
            return map_blocks(predict_block, table, size, threads)

    def combine(self, predictions: Iterable[np.ndarray]) -> np.ndarray:
        """From each model's predictions in turn."""
        mean = anchor = np.zeros(())
        for position, each in enumerate(predictions):
            mean = mean + self.weights[position] * each
            if self.anchor_weights is not None:
                anchor = anchor + self.anchor_weights[position] * each
        if self.anchor_weights is not None:
            mean = mean.clip(anchor - self.slack, anchor + self.slack)
        return mean if self.calibration is None else self.calibration.apply(mean)
