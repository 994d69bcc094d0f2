"""Prediction intervals, by conformal calibration of residuals that are scaled by each row's difficulty."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real

import numpy as np

from fleetfit.data.schema import Schema
from fleetfit.data.table import Table, dense
from fleetfit.errors import InputError
from fleetfit.models.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Difficulty:
    """Foresees the size of a row's error from its prediction and columns.

    Attributes
    ----------
    texts : list of bytes
        Boosted trees in LightGBM's form. They are parsed on first use, as most predictions need none.
    numbers, categories : array
        The columns that the trees read.
    level_counts : tuple of int
        Those that the categories had when the trees were fitted.
    recodings : list of array
        If a refit has changed the levels: for each category, from today's code (-1 last) to the one then.
    """

    texts: list[bytes]
    numbers: np.ndarray
    categories: np.ndarray
    level_counts: tuple[int, ...]
    recodings: list[np.ndarray] = field(default_factory=list)

    def inputs(self, table: Table, predictions: np.ndarray) -> Table:
        table = table.narrowed(self.numbers, self.categories)
        codes = table.codes.copy()
        for position, recoding in enumerate(self.recodings):
            codes[:, position] = recoding[codes[:, position]]
        numbers = np.column_stack([predictions, dense(table.numbers)])
        return Table(numbers, codes, self.level_counts, table.has_missing)

    def predict(self, table: Table, predictions: np.ndarray) -> np.ndarray:
        inputs = self.inputs(table, predictions)
        return np.mean([each.predict(inputs) for each in self.trees], axis=0)

    def for_schema(self, old: Schema, new: Schema) -> "Difficulty":
        recodings = []
        for position, column in enumerate(self.categories):
            count = self.level_counts[position]
            codes = np.arange(count)  # The parts of a date keep their codes.
            if column < len(old.categories):
                known = old.categories[column].exact_codes
                codes = np.array([known.get(level, len(known)) for level in new.levels[column]], int)
                codes = self.recodings[position][codes] if self.recodings else codes
            recodings.append(np.append(codes, [count, -1]))
        return replace(self, recodings=recodings)

    @cached_property
    def trees(self) -> list[Predictor]:
        from fleetfit.models.trees import BoostedTrees

        return [BoostedTrees.of(text.decode(), None) for text in self.texts]


@dataclass(frozen=True, eq=False)
class Intervals:
    """For one output. A row's score is the distance of its residual, over its scale, from `centre`.

    Attributes
    ----------
    scores : array
        Evenly spaced quantiles of the calibration rows' scores, the largest last.
    n_units : int
        The calibration rows, or their groups if they have any.
    centre : float
        0, except for a model of a quantile, whose residuals lie to one side.
    difficulty, power
        A row's scale is its difficulty to this power.
    exponent, least
        For a target that is never negative, the scale also grows with this power of the prediction, or of
        `least` if that is more.
    miss_factor : float
        Below 1 for rows in time order, which miss more often than those that calibrated.
    """

    scores: np.ndarray
    n_units: int
    centre: float = 0.0
    difficulty: Difficulty | None = None
    power: float = 0.0
    exponent: float = 0.0
    least: float = 1.0
    miss_factor: float = 1.0

    def bounds(self, table: Table, predictions: np.ndarray, level: float) -> np.ndarray:
        """Of shape (rows, 2)."""
        half_width = self.score_at(level)
        sizes = 1.0 if self.difficulty is None else self.difficulty.predict(table, predictions)
        ends = [self.centre - half_width, self.centre + half_width]
        return predictions[:, None] + np.outer(self.scales(sizes, predictions), ends)

    def scales(self, sizes: np.ndarray | float, predictions: np.ndarray) -> np.ndarray:
        return np.maximum(predictions / self.least, 1) ** self.exponent * sizes**self.power

    def allows(self, level: float) -> bool:
        return self.n_units >= _units_needed(level)

    def score_at(self, level: float) -> float:
        if not (isinstance(level, Real) and 0 < level < 1):
            raise InputError(f"An interval's level lies between 0 and 1, such as 0.9, and not at {level!r}.")
        if not self.allows(level):
            raise InputError(
                f"Too few rows for the level {level:g}: it takes {_units_needed(level):,} to calibrate on, "
                f"and the model had {self.n_units:,} (a group counts once). Lower it, or train on more rows."
            )
        share = 1 - self.miss_factor * (1 - level)
        # The new row counts as one more.
        rank = math.ceil(share * (1 + 1 / self.n_units) * len(self.scores) - 1e-6)
        return float(self.scores[np.clip(rank, 1, len(self.scores)) - 1])

    def for_schema(self, old: Schema, new: Schema) -> "Intervals":
        return replace(self, difficulty=self.difficulty and self.difficulty.for_schema(old, new))


def _units_needed(level: float) -> int:
    return math.ceil(level / (1 - level) - 1e-9)
