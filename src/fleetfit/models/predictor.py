"""What a model asks of its fitted part."""

import math
from abc import ABC, abstractmethod

import numpy as np

from fleetfit.data.table import Table

_BLOCK_ROWS = 3968


class Predictor(ABC):
    """From a numeric table to outputs. A row's outputs depend on no other row, and threads may share one."""

    @abstractmethod
    def predict(self, table: Table) -> np.ndarray:
        """Probabilities of every class, or values in the target's units."""

    def predict_labels(self, table: Table) -> np.ndarray:
        """The position of each row's class."""
        return self.predict(table).argmax(axis=1)

    def parts(self) -> list[tuple[float, "Predictor"]]:
        """Cheaper predictors whose weighted mean is this one, or is close to it."""
        return [(1.0, self)]

    def useful_threads(self, n_rows: int) -> int:
        return math.ceil(n_rows / _BLOCK_ROWS)

    def block_rows(self, n_rows: int, threads: int) -> int:
        """How many rows it is best given at a time."""
        return math.ceil(n_rows / math.ceil(n_rows / _BLOCK_ROWS))
