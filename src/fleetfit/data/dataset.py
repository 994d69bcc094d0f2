"""Rows with their target, weights, groups and times: what every search and fit is given."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from fleetfit.data.reading import type_frame
from fleetfit.data.roles import NO_REQUESTS, Requested
from fleetfit.data.schema import Schema
from fleetfit.data.splits import Rows
from fleetfit.data.table import Table, count_rows, take_rows
from fleetfit.data.targets import encode_labels, label_vector, regression_target, weight_vector
from fleetfit.errors import InputError

# Above this, a search keeps within about three times its data: the data, a prepared fold, and room to work.
LARGE_CELLS = 12_500_000
_MAX_ROWS_SORTED = 128


@dataclass(frozen=True, eq=False)
class Dataset:
    """Build it with `Dataset.of` for any estimator, or with `Dataset.typed` for fleetfit's own learners.

    Attributes
    ----------
    X, y, groups, times
        As the user gave them.
    encoded : array or None
        Positions in `classes`, or floats. None for any other kind of target, such as several labels a row.
    classes : array or None
        Sorted.
    schema, table
        What the columns are, and `X` as numbers and codes. Only typed rows have them.
    origins : array or None
        Each row's number among those that the user gave, if rows were left out or reordered.
    """

    X: Any
    y: Any
    encoded: np.ndarray = None  # type: ignore[assignment]
    classes: np.ndarray | None = None
    weights: np.ndarray | None = None
    groups: Any = None
    times: Any = None
    schema: Schema = None  # type: ignore[assignment]
    table: Table = None  # type: ignore[assignment]
    origins: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        is_classification: bool | None,
        sample_weight: Any = None,
        groups: Any = None,
        times: Any = None,
    ) -> Self:
        """`is_classification` is None for an estimator that is neither a classifier nor a regressor."""
        X, y, groups, times = map(_indexable, (X, y, groups, times))
        n_rows = count_rows(X)
        for name, values in (("y", y), ("groups", groups), ("times", times)):
            if values is not None and count_rows(values) != n_rows:
                raise InputError(f"Lengths differ: X has {n_rows} rows and {name} has {count_rows(values)}.")
        data = cls(X, y, weights=weight_vector(sample_weight, n_rows), groups=groups, times=times)
        return data.with_encoded_target(is_classification)

    @classmethod
    def typed(
        cls,
        X: Any,
        y: Any,
        is_classification: bool,
        sample_weight: Any = None,
        groups: Any = None,
        times: Any = None,
        *,
        requested: Requested = NO_REQUESTS,
    ) -> Self:
        """Without the rows of weight 0, and with a schema learned from the others. See `Schema.learn`."""
        y = label_vector(y) if is_classification else regression_target(y)
        data = cls.of(X, y, None, sample_weight, groups, times).without_weightless_rows()
        schema, table = Schema.learn(data.X, requested)
        return replace(data, schema=schema, table=table).with_encoded_target(is_classification)

    def __len__(self) -> int:
        return count_rows(next(part for part in (self.table, self.X, self.y) if part is not None))

    @cached_property
    def rows(self) -> Rows:
        """What every split must respect."""
        labels = None if self.classes is None else self.encoded
        return Rows.of(len(self), labels=labels, groups=self.groups, times=_ordered(self.times))

    @cached_property
    def n_cells(self) -> int:
        """Rows times columns, or the stored values of a sparse matrix."""
        if self.table is not None:
            return self.table.n_cells
        return self.X.nnz if sparse.issparse(self.X) else prod(getattr(self.X, "shape", [len(self)]))

    @property
    def is_large(self) -> bool:
        return self.n_cells > LARGE_CELLS

    def take(self, rows: np.ndarray) -> Self:
        """These rows. The classes and the schema stay as they are."""
        by_row = ("X", "y", "encoded", "weights", "groups", "times", "table")
        origins = rows if self.origins is None else self.origins[rows]
        return replace(
            self, **{name: take_rows(getattr(self, name), rows) for name in by_row}, origins=origins
        )

    def by_given_row(self, values: np.ndarray, n_given: int) -> np.ndarray:
        """A value for each of these rows, in its place among those that the user gave. Others get NaN."""
        placed = np.full((n_given, *values.shape[1:]), np.nan)
        placed[slice(None) if self.origins is None else self.origins] = values
        return placed

    def without_weightless_rows(self) -> Self:
        return self if self.weights is None or self.weights.all() else self.take(np.flatnonzero(self.weights))

    def with_encoded_target(self, is_classification: bool | None) -> Self:
        """With the classes of just these rows."""
        if self.y is None or sparse.issparse(self.y) or is_classification is None:
            return self
        values = np.asarray(self.y)
        if values.shape[1:] == (1,) and self.table is None:
            values = values[:, 0]
        if not is_classification:
            return replace(self, encoded=regression_target(values)) if values.dtype.kind in "biuf" else self
        if values.ndim != 1:
            return self
        classes, encoded = encode_labels(values)
        return replace(self, encoded=encoded, classes=classes)

    def check_classes(self) -> None:
        if self.classes is not None and len(self.classes) < 2:
            raise InputError(f"The target has only one class ({self.classes[0]}); at least two are needed.")

    def in_standard_order(self) -> Self:
        """A few rows, sorted by content, with whole weights as repeats. More rows stay as they are.

        On a handful of rows the luck of the shuffle and the split decides much. This way the fit depends
        on the rows alone: not on their order, nor on whether a row comes twice or with twice the weight.
        """
        counts = np.ones(len(self)) if self.weights is None else (self.weights / self.weights.min()).round(9)
        is_ordered = self.groups is not None or self.times is not None
        if is_ordered or counts.sum() > _MAX_ROWS_SORTED or (counts % 1).any():
            return self
        order = np.lexsort([self.table.fingerprints(), *self.encoded.reshape(len(self), -1).T])
        return replace(self, weights=None).take(np.repeat(order, counts[order].astype(int)))


def _indexable(data: Any) -> Any:
    if sparse.issparse(data):
        return data.tocsr()
    return np.asarray(data) if hasattr(data, "__array__") and not hasattr(data, "__getitem__") else data


def _ordered(times: Any) -> Any:
    """Text is read as dates or numbers, since its alphabetical order is seldom that of time."""
    if times is None or np.ndim(times) != 1:
        return times
    values = pd.Series(np.asarray(times) if not isinstance(times, pd.Series) else times)
    if isinstance(values.dtype, pd.CategoricalDtype) and not values.cat.ordered:
        values = values.astype(object)
    if pd.api.types.infer_dtype(values) != "string":
        return values
    texts = pd.Series(values.dropna().unique(), dtype=object)
    if texts.str.len().nunique() == 1 and texts.str.fullmatch(r"\d+|\d{4}-?[QW]\d+").all():
        return values  # such as 0012 or 2024-Q1, which sort as they are
    typed = type_frame(values.to_frame("times"))
    if typed.columns["times"].kind not in ("date", "number"):
        raise InputError(f"times must be dates or numbers, but holds text such as {texts[0]!r}.")
    return typed.frame["times"]
