"""The models that are made of trees."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, softmax

from fleetfit.auto.trees.arrays import Trees
from fleetfit.auto.trees.sources import from_lightgbm
from fleetfit.data.encoding import Encoder
from fleetfit.data.table import Table, dense


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    plain_kind: ClassVar[str] = "boosted_trees"

    trees: Trees
    n_classes: int  # 0 for a quantity

    @classmethod
    def of(cls, booster: Any) -> Self:
        return cls(from_lightgbm(booster.text), 0 if booster.classes_ is None else len(booster.classes_))

    def predict(self, table: Table) -> np.ndarray:
        n_outputs = self.n_classes if self.n_classes > 2 else 1
        sums = self.trees.sums(len(table), n_outputs, lambda rows: self._inputs(table, rows))
        if self.n_classes > 2:
            return softmax(sums, axis=1)
        return np.hstack([1 - (second := expit(sums)), second]) if self.n_classes else sums[:, 0]

    def _inputs(self, table: Table, rows: slice) -> np.ndarray:
        """LightGBM saw the numbers, then the codes. No split's set holds a missing or unknown level."""
        used, n_numbers = self.trees.used, table.numbers.shape[1]
        cut = used.searchsorted(n_numbers)
        numbers = table.numbers[rows][:, used[:cut]]
        inputs = np.empty((numbers.shape[0], len(used)), order="F")
        if isinstance(numbers, np.ndarray):
            inputs[:, :cut] = numbers
        else:
            numbers.astype(np.float64, copy=False).toarray(out=inputs[:, :cut])
        inputs[:, cut:] = table.codes[rows, used[cut:] - n_numbers]
        return inputs


@dataclass(frozen=True, eq=False)
class ExtraTrees:
    """A prediction is `base` plus the values of the leaves reached."""

    plain_kind: ClassVar[str] = "extra_trees"

    encoder: Encoder
    trees: Trees
    base: np.ndarray  # of shape () for a target of one dimension
    is_classifier: bool

    def predict(self, table: Table) -> np.ndarray:
        inputs = dense_inputs(self.encoder, table)
        sums = self.trees.sums(len(table), self.base.size, lambda rows: inputs[rows, self.trees.used])
        totals = sums.reshape(len(table), *self.base.shape) + self.base
        return totals / totals.sum(axis=1, keepdims=True) if self.is_classifier else totals


def dense_inputs(encoder: Encoder, table: Table) -> np.ndarray:
    return np.asarray(dense(encoder.transform(table)), np.float32)
