"""The models that are made of trees."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, softmax

from fleetfit.data.encoding import Encoder
from fleetfit.data.table import Table, dense
from fleetfit.engines.trees.arrays import Trees, from_lightgbm
from fleetfit.models.predictor import Predictor

_OBJECTIVES = r"regression(_l1)?|quantile|poisson|tweedie|gamma|binary sigmoid:1|multiclass num_class:\d+"


@dataclass(frozen=True, eq=False)
class BoostedTrees(Predictor):
    trees: Trees
    n_classes: int  # 0 for a quantity
    is_log: bool = False  # whether the trees add up to the quantity's logarithm

    @classmethod
    def of(cls, text: str, classes: np.ndarray | None) -> Self:
        """From LightGBM's model text."""
        is_log = any(f"\nobjective={name}\n" in text for name in ("poisson", "tweedie", "gamma"))
        return cls(from_lightgbm(text.encode()), 0 if classes is None else len(classes), is_log)

    @staticmethod
    def can_hold(text: str) -> bool:
        """Whether the text is of plain trees, whose sum goes through the usual link function."""
        is_usual = re.search(rf"^objective=({_OBJECTIVES})$", text, re.M)
        return bool(is_usual) and not re.search(
            r"^(average_output|is_linear=1|.zero_as_missing: 1)", text, re.M
        )

    def predict(self, table: Table) -> np.ndarray:
        n_outputs = self.n_classes if self.n_classes > 2 else 1
        sums = self.trees.sums(len(table), n_outputs, lambda rows: self._inputs(table, rows))
        if self.n_classes > 2:
            return softmax(sums, axis=1)
        if self.n_classes:
            return np.hstack([1 - (second := expit(sums)), second])
        return np.exp(sums[:, 0]) if self.is_log else sums[:, 0]

    def _inputs(self, table: Table, rows: slice) -> np.ndarray:
        """LightGBM saw `Table.matrix`. No split's set holds a missing or unknown level."""
        used, n_numbers = self.trees.used, table.numbers.shape[1]
        first_word = n_numbers + table.codes.shape[1]
        cut, end = used.searchsorted([n_numbers, first_word])
        numbers = table.numbers[rows][:, used[:cut]]
        inputs = np.empty((numbers.shape[0], len(used)), order="F")
        if isinstance(numbers, np.ndarray):
            inputs[:, :cut] = numbers
        else:
            numbers.astype(np.float64, copy=False).toarray(out=inputs[:, :cut])
        inputs[:, cut:end] = table.codes[rows, used[cut:end] - n_numbers]
        if end < len(used):
            inputs[:, end:] = table.take(rows).common_words()[:, used[end:] - first_word]
        return inputs


@dataclass(frozen=True, eq=False)
class ExtraTrees(Predictor):
    """A prediction is `base` plus the values of the leaves reached."""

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
