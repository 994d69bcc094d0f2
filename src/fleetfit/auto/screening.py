"""On a wide table, the few columns that each say something about the target.

Among thousands of columns of noise, nets learn the training rows by heart and boosting is slow. So each
family also runs on such a choice (Fan and Lv, 2008), which is made from a fold's training rows alone.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from fleetfit.auto.blend import Predictor
from fleetfit.data.table import Table, row_blocks

_FEWEST_KEPT, _MOST_KEPT = 8, 256
_LEAST_NARROWING = 16
_LET_IN_BY_CHANCE = 4
_MOST_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Screened:
    """A model that was trained on some of the number columns, and on all categories."""

    plain_kind: ClassVar[str] = "screened"

    columns: np.ndarray
    model: Predictor

    def predict(self, table: Table) -> np.ndarray:
        return self.model.predict(narrowed(table, self.columns))


def narrowed(table: Table, columns: np.ndarray) -> Table:
    return replace(table, numbers=table.numbers[:, columns])


def most_kept(n_columns: int) -> int:
    return min(n_columns // _LEAST_NARROWING, _MOST_KEPT)


def telling_columns(
    numbers: np.ndarray, rows: np.ndarray, truth: np.ndarray, has_classes: bool
) -> np.ndarray:
    """Those whose value, or whose distance from its mean, goes with the target more than chance allows."""
    rows, width = rows[:: -(-len(rows) // _MOST_ROWS)], numbers.shape[1]
    target = _class_directions(truth[rows]) if has_classes else _quantity_directions(truth[rows])
    evidence = np.concatenate(
        [_evidence(numbers[rows, some], target) for some in row_blocks(width, len(rows))]
    )
    degrees = max(target.shape[0] - has_classes, 1)
    count = np.count_nonzero(evidence > chdtri(degrees, _LET_IN_BY_CHANCE / (2 * width)))
    count = np.clip(count, _FEWEST_KEPT, most_kept(width))
    return np.sort(np.argsort(-evidence, kind="stable")[:count])


def _evidence(block: np.ndarray, target: Any) -> np.ndarray:
    """For a column of noise, each of the two statistics is chi-squared."""
    values = block.astype(np.float64)
    statistics = []
    for _ in range(2):
        _centre(values)
        variances = np.einsum("ij,ij->j", values, values) / len(values)
        statistics.append(np.square(target @ values).sum(axis=0) / np.where(variances > 0, variances, np.inf))
        np.abs(values, out=values)
    return np.maximum(*statistics)


def _centre(values: np.ndarray) -> None:
    """In place. A missing value counts as the mean."""
    values -= np.fmax.reduce(values)  # so that a constant column becomes exactly 0
    is_missing = np.isnan(values)
    values[is_missing] = 0
    values -= values.sum(axis=0) / np.maximum(len(values) - is_missing.sum(axis=0), 1)
    values[is_missing] = 0


def _class_directions(labels: np.ndarray) -> Any:
    """A row of length 1 for each class, as `_quantity_directions` gives one for each target."""
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return sparse.csc_array((counts[codes] ** -0.5, (codes, np.arange(len(codes)))))


def _quantity_directions(values: np.ndarray) -> np.ndarray:
    centred = (values - values.mean(axis=0)).reshape(len(values), -1).T
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    return centred / np.where(lengths > 0, lengths, 1)
