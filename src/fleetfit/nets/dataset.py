"""Labelled rows, and their preparation for the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fleetfit.data.encoding import Encoder, EncodingOptions
from fleetfit.data.table import Table
from fleetfit.data.targets import TargetScale, weight_vector
from fleetfit.errors import InputError, unknown_name
from fleetfit.nets.examples import Examples

_MOST_ROWS_PUT_IN_ORDER = 128


@dataclass(frozen=True, eq=False)
class Prepared:
    """All rows of a dataset as the engine takes them, and the way back from its outputs."""

    encoder: Encoder
    target: TargetScale | None
    output_count: int
    examples: Examples


@dataclass(frozen=True, eq=False)
class Dataset:
    table: Table
    truth: np.ndarray  # positions in `classes`, or quantities
    classes: np.ndarray | None
    weights: np.ndarray | None

    def __len__(self) -> int:
        return len(self.truth)

    def take(self, rows: np.ndarray) -> "Dataset":
        weights = None if self.weights is None else self.weights[rows]
        return Dataset(self.table.take(rows), self.truth[rows], self.classes, weights)

    def counted_rows(self) -> np.ndarray:
        """The rows whose weight is not zero."""
        return np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)

    def followed_by(self, other: "Dataset") -> "Dataset":
        if self.truth.size // len(self) != other.truth.size // len(other):
            raise InputError(f"y has shape {self.truth.shape}, but y_val has shape {other.truth.shape}.")
        truth = np.concatenate([self.truth, other.truth.reshape(-1, *self.truth.shape[1:])])
        weights = None if self.weights is None else np.append(self.weights, np.ones(len(other)))
        return Dataset(self.table.followed_by(other.table), truth, self.classes, weights)

    def in_standard_order(self) -> "Dataset":
        """A few rows, sorted by content, with whole weights as repeats. More rows stay as they are.

        On a handful of rows the luck of the shuffle and the split decides much. This way the fit depends
        on the rows alone: not on their order, nor on whether a row comes twice or with a weight of 2.
        """
        counts = np.ones(len(self)) if self.weights is None else self.weights
        if counts.sum() > _MOST_ROWS_PUT_IN_ORDER or (counts % 1).any():
            return self
        repeated = replace(self, weights=None).take(np.repeat(np.arange(len(self)), counts.astype(int)))
        truth_columns = repeated.truth.reshape(len(repeated), -1).T
        return repeated.take(np.lexsort([repeated.table.fingerprints(), *truth_columns]))

    def learn_coding(self, rows: np.ndarray, options: EncodingOptions) -> tuple[Encoder, TargetScale | None]:
        return Encoder.learn(self.table, rows, options), self.learn_target(rows, options)

    def learn_target(self, rows: np.ndarray, options: EncodingOptions) -> TargetScale | None:
        if self.classes is not None:
            return None
        return TargetScale.learn(self.truth[rows], standardise=options.preprocess is not None)

    def prepare(
        self,
        encoder: Encoder,
        target: TargetScale | None,
        class_factors: np.ndarray | None,
        same_inputs: Examples | None = None,
    ) -> Prepared:
        """Encode all rows, unless `same_inputs` holds their inputs already."""
        weights = self.weights
        if class_factors is not None:
            weights = class_factors[self.truth] * (1 if weights is None else weights)
        targets = self.truth if target is None else target.encode(self.truth)
        if same_inputs is None:
            examples = Examples(encoder.transform(self.table), targets, weights, scale=encoder.scale)
        else:
            examples = same_inputs.with_targets(targets, weights)
        output_count = targets.shape[1] if self.classes is None else len(self.classes)
        return Prepared(encoder, target, output_count, examples)

    def class_factors(self, rows: np.ndarray, class_weight: Any) -> np.ndarray | None:
        """Each class's weight. "balanced" gives all classes the same total over `rows`."""
        if class_weight is None or self.classes is None:
            return None
        if isinstance(class_weight, Mapping):
            return _given_class_factors(class_weight, self.classes.tolist())
        weights = None if self.weights is None else self.weights[rows]
        totals = np.bincount(self.truth[rows], weights, len(self.classes))
        return np.divide(
            totals.sum() / np.count_nonzero(totals), totals, np.ones(len(totals)), where=totals > 0
        )


def _given_class_factors(class_weight: Mapping[Any, float], classes: list[Any]) -> np.ndarray | None:
    for label in class_weight:
        if label not in classes:
            raise unknown_name("class in class_weight", label, classes)
    return weight_vector([class_weight.get(label, 1.0) for label in classes], len(classes), "class_weight")
