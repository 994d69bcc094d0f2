"""The rows that nets train on."""

import copy
from typing import Any

import numpy as np

from fleetfit.engines.nets.cpu import structs
from fleetfit.engines.nets.cpu.inputs import Inputs
from fleetfit.errors import InputError


class Examples:
    """Inputs, targets and row weights, ready for an engine. Threads and folds share one, through row numbers.

    Parameters
    ----------
    inputs : 2-D array or SciPy sparse matrix
        Finite numbers. They are multiplied by `scale`.
    targets : array
        Class numbers of shape (rows,), or quantities of shape (rows, outputs).
    weights : array of shape (rows,), optional
    """

    def __init__(
        self, inputs: Any, targets: np.ndarray, weights: np.ndarray | None = None, *, scale: float = 1.0
    ) -> None:
        self.inputs = Inputs(inputs, scale)
        self._set_targets(targets, weights)

    def with_targets(self, targets: np.ndarray, weights: np.ndarray | None = None) -> "Examples":
        """Other targets and weights for the same inputs, which are not copied."""
        other = copy.copy(self)
        other._set_targets(targets, weights)
        return other

    def _set_targets(self, targets: np.ndarray, weights: np.ndarray | None) -> None:
        for name, column in (("targets", targets), ("weights", weights)):
            if column is not None and len(column) != len(self):
                raise InputError(f"There are {len(self)} rows of inputs but {len(column)} {name}.")
        self.targets = np.ascontiguousarray(targets[:, None] if targets.ndim == 1 else targets, np.float32)
        self.weights = None if weights is None else np.ascontiguousarray(weights, np.float32)

    def __len__(self) -> int:
        return self.inputs.count

    @property
    def nbytes(self) -> int:
        return self.inputs.nbytes + self.targets.nbytes + (0 if self.weights is None else self.weights.nbytes)

    def checked_rows(self, rows: np.ndarray | None) -> np.ndarray:
        """`rows` as int32, or all rows for None. Engines do not check bounds."""
        if rows is None:
            return np.arange(len(self), dtype=np.int32)
        rows = np.asarray(rows)
        if len(rows) and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= len(self)):
            raise InputError(f"Row numbers must be whole numbers from 0 to {len(self) - 1}.")
        return np.ascontiguousarray(rows, np.int32)

    def total_weight(self, rows: np.ndarray, what: str) -> float:
        total = len(rows) if self.weights is None else self.weights[rows].sum(dtype=np.float64)
        if not total > 0:
            raise InputError(f"There are no {what} rows with a weight above zero.")
        return float(total)

    def check_fits(self, widths: tuple[int, ...], loss: str) -> None:
        if self.inputs.width != widths[0]:
            raise InputError(f"The net takes {widths[0]} inputs, but the rows have {self.inputs.width}.")
        wanted = 1 if loss == "cross_entropy" else widths[-1]
        if self.targets.shape[1] != wanted:
            raise InputError(f"The net needs {wanted} target columns, but there are {self.targets.shape[1]}.")


class Split:
    """The rows of some examples that train, and those that validate. All nets on a fold share one.

    None means all rows for training, and none for validation.
    """

    def __init__(
        self, examples: Examples, train_rows: np.ndarray | None = None, val_rows: np.ndarray | None = None
    ) -> None:
        self.examples, self.train = examples, examples.checked_rows(train_rows)
        self.val = self.train[:0] if val_rows is None else examples.checked_rows(val_rows)
        self.record = structs.Split(
            *examples.inputs.addresses(),
            targets=examples.targets.ctypes.data,
            target_width=examples.targets.shape[1],
            row_weights=0 if examples.weights is None else examples.weights.ctypes.data,
            train_rows=self.train.ctypes.data,
            train_count=len(self.train),
            val_rows=self.val.ctypes.data,
            val_count=len(self.val),
            train_weight=examples.total_weight(self.train, "training"),
            val_weight=examples.total_weight(self.val, "validation") if len(self.val) else 0.0,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Split, (self.examples, self.train, self.val)
