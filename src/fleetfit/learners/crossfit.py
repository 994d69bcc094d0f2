"""Folds within a fit's training rows, so that what is learned from the target can be used on those rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fleetfit.data.dataset import Dataset
from fleetfit.data.splits import Fold, Rows, folds
from fleetfit.data.targets import unit_weights
from fleetfit.errors import InputError

_N_FOLDS = 7


@dataclass(frozen=True, eq=False)
class CrossFit:
    """A row gets its value from a fit that saw neither it, nor its group, nor anything as late as it.

    Attributes
    ----------
    weights : float32 array of shape (rows, fits)
        Each row's weight in each fit, or 0. The last fit has all rows, and serves for new ones.
    fit_of_row : array
    """

    weights: np.ndarray
    fit_of_row: np.ndarray

    @classmethod
    def of(cls, rows: Rows, weights: np.ndarray | None, seed: int, n_folds: int = _N_FOLDS) -> Self:
        inner = list(_folds(replace(rows, numbers=np.arange(len(rows))), n_folds, seed))
        fit_of_row = np.full(len(rows), len(inner))
        for number, fold in enumerate(inner):
            fit_of_row[fold.val] = number
        # The earliest rows have no past, so theirs is a fit on no rows.
        teaches = np.zeros((len(rows), fit_of_row.max() + 2), np.float32)
        for number, fold in enumerate(inner):
            teaches[fold.train, number] = 1
        teaches[:, -1] = 1
        if (weights := unit_weights(weights)) is not None:
            teaches *= weights[:, None]
        return cls(teaches, fit_of_row)

    def take(self, rows: np.ndarray) -> "CrossFit":
        return CrossFit(self.weights[rows], self.fit_of_row[rows])

    def held_out(self, by_fit: np.ndarray) -> np.ndarray:
        """From values of shape (rows, fits, ...)."""
        return by_fit[np.arange(len(by_fit)), self.fit_of_row]


def _folds(rows: Rows, most: int, seed: int) -> Sequence[Fold]:
    """As many as the groups and times allow, which may be none."""
    for count in range(most, 1, -1):
        with suppress(InputError):
            return folds(rows, count, seed)
    return []


def target_columns(data: Dataset, most: int) -> np.ndarray:
    """The first targets, or indicators of the commonest classes, with mean 0 and a total variance of 1."""
    if data.classes is None:
        columns = data.encoded.reshape(len(data), -1)[:, :most]
    else:
        commonest = np.argsort(-np.bincount(data.encoded), kind="stable")
        columns = data.encoded[:, None] == commonest[: 1 if len(commonest) <= 2 else most]
    centred = columns - np.average(columns, axis=0, weights=data.weights)
    return (centred / (np.sqrt(centred.var(axis=0).sum()) or 1)).astype(np.float32)
