"""Predictors that decide what happens outside the range of the training rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fleetfit.data.table import Table
from fleetfit.models.predictor import Predictor

LEAST_GROWTH_FACTOR = 0.2


@dataclass(frozen=True, eq=False)
class Extrapolated(Predictor):
    """Holds each number within its training range, and carries clean trends on from there.

    A trend goes on for one more width of that range, so that a wild value moves a prediction only so far.

    Attributes
    ----------
    lows, highs : array
        For each number column. Infinite for one that is left as it is.
    trending : array
        The columns that have a trend.
    slopes : array of shape (2, trending columns) or (2, trending columns, outputs)
        Below the range, and above it.
    """

    model: Predictor
    lows: np.ndarray
    highs: np.ndarray
    trending: np.ndarray
    slopes: np.ndarray

    def predict(self, table: Table) -> np.ndarray:
        predictions = self.model.predict(clamped(table, self.lows, self.highs))
        for position, column in enumerate(self.trending):
            values, low, high = table.numbers[:, column], self.lows[column], self.highs[column]
            values = values if isinstance(values, np.ndarray) else values.toarray()
            below = np.nan_to_num((values - low).clip(low - high, 0))
            above = np.nan_to_num((values - high).clip(0, high - low))
            for distances, slope in zip((below, above), self.slopes[:, position], strict=True):
                predictions = predictions + np.multiply.outer(distances, slope)
        return predictions

    def parts(self) -> list[tuple[float, Predictor]]:
        return [(weight, replace(self, model=part)) for weight, part in self.model.parts()]


def clamped(table: Table, lows: np.ndarray, highs: np.ndarray) -> Table:
    numbers = table.numbers
    if not sparse.issparse(numbers):
        is_outside = ((numbers < lows) | (numbers > highs)).any()
        return replace(table, numbers=numbers.clip(lows, highs)) if is_outside else table
    values = numbers.data.clip(lows[numbers.indices], highs[numbers.indices])
    return replace(table, numbers=sparse.csr_array((values, numbers.indices, numbers.indptr), numbers.shape))


@dataclass(frozen=True)
class Trend:
    """A line in one number column, which is added to a prediction or, as growth, multiplies it."""

    column: int
    centre: float
    slope: float
    low: float  # the line is flat beyond these
    high: float
    is_growth: bool

    def removed(self, table: Table, y: np.ndarray) -> np.ndarray:
        return (y.T / self._line(table) if self.is_growth else y.T - self._line(table)).T

    def restored(self, table: Table, predictions: np.ndarray) -> np.ndarray:
        return (predictions.T * self._line(table) if self.is_growth else predictions.T + self._line(table)).T

    def _line(self, table: Table) -> np.ndarray:
        times = table.numbers[:, self.column].astype(np.float64).clip(self.low, self.high)
        line = np.nan_to_num(self.slope * (times - self.centre))
        return np.maximum(1 + line, LEAST_GROWTH_FACTOR) if self.is_growth else line


@dataclass(frozen=True, eq=False)
class InTime(Predictor):
    """A model of rows in time order, which sees some of their columns. See `learners.time_views`.

    `lows` and `highs` are for the number columns that it sees. They make later rows look like the latest.
    """

    model: Predictor
    numbers: np.ndarray
    categories: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    trend: Trend | None

    def seen(self, table: Table) -> Table:
        return clamped(table.narrowed(self.numbers, self.categories), self.lows, self.highs)

    def predict(self, table: Table) -> np.ndarray:
        return self.with_trend(table, self.model.predict(self.seen(table)))

    def with_trend(self, table: Table, predictions: np.ndarray) -> np.ndarray:
        return predictions if self.trend is None else self.trend.restored(table, predictions)
