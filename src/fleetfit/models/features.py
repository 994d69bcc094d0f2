"""Columns that are generated from a table's own, and a model that reads them. See `learners.features`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fleetfit.data.table import MAX_NUMBER, Table, Terms
from fleetfit.models.predictor import Predictor

SUM, PRODUCT, RATIO = range(3)


@dataclass(frozen=True, eq=False)
class Discrete:
    """A column as whole numbers below `size`: a category, or a number column by its recurring `values`."""

    column: int
    size: int
    values: np.ndarray | None = None  # sorted float32

    def codes(self, table: Table) -> np.ndarray:
        if self.values is None:
            return table.codes[:, self.column] + np.int64(1)
        numbers = table.numbers[:, self.column].astype(np.float32)
        return positions_in(self.values, numbers) + np.isnan(numbers)


@dataclass(frozen=True, eq=False)
class Lookup:
    """Some numbers for each joint level of one to three columns. The last row is for any other level."""

    columns: tuple[Discrete, ...]
    levels: np.ndarray  # sorted, as `joint_codes` gives them
    statistics: np.ndarray

    def find(self, codes: dict[Discrete, np.ndarray]) -> np.ndarray:
        return self.statistics[positions_in(self.levels, joint_codes(self.columns, codes))]


def joint_codes[Codes](columns: tuple[Discrete, ...], codes: dict[Discrete, Codes]) -> Codes:
    joint: Any = codes[columns[0]]
    for column in columns[1:]:
        joint = joint * column.size + codes[column]
    return joint


def positions_in(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """In a sorted array; its length for a value that it lacks."""
    positions = known.searchsorted(values)
    if len(known):
        positions[known.take(positions, mode="clip") != values] = len(known)
    return positions


@dataclass(frozen=True, eq=False)
class LevelStatistics(Predictor):
    """Target and count encodings."""

    lookups: list[Lookup]

    def predict(self, table: Table) -> np.ndarray:
        codes = {
            each: each.codes(table) for each in {each for lookup in self.lookups for each in lookup.columns}
        }
        return np.hstack([lookup.find(codes) for lookup in self.lookups])


@dataclass(frozen=True, eq=False)
class GroupDistances(Predictor):
    """Each of some number columns less its mean in the row's group. `means` has a lookup for each."""

    columns: np.ndarray
    means: LevelStatistics

    def predict(self, table: Table) -> np.ndarray:
        return _finite(table.numbers[:, self.columns].astype(np.float64) - self.means.predict(table))


@dataclass(frozen=True, eq=False)
class Arithmetic(Predictor):
    """Sums, products and ratios of two number columns, the second of them times a factor."""

    operations: np.ndarray
    lefts: np.ndarray
    rights: np.ndarray
    factors: np.ndarray

    def predict(self, table: Table) -> np.ndarray:
        left, right = (
            table.numbers[:, self.lefts].astype(np.float64),
            table.numbers[:, self.rights] * self.factors,
        )
        with np.errstate(all="ignore"):
            for operation, function in ((SUM, np.add), (PRODUCT, np.multiply), (RATIO, np.divide)):
                function(left, right, out=left, where=self.operations == operation)
        return _finite(left)


def _finite(values: np.ndarray) -> np.ndarray:
    values[np.abs(values) > MAX_NUMBER] = np.nan
    return values


@dataclass(frozen=True, eq=False)
class Generated(Predictor):
    """A model of a table's numbers, the `features`' outputs, some categories and the common words."""

    features: list[Predictor]
    categories: np.ndarray
    model: Predictor

    def seen(self, table: Table, outputs: list[np.ndarray] | None = None) -> Table:
        """`outputs` stand in for the features' own."""
        outputs = [each.predict(table) for each in self.features] if outputs is None else outputs
        outputs = [each.astype(np.float32) for each in outputs]  # whatever the table's own width
        numbers = np.hstack([table.numbers, *outputs], dtype=np.result_type(table.numbers.dtype, np.float32))
        terms = tuple(
            Terms(each.held[:, : each.n_common], each.n_common) for each in table.terms if each.n_common
        )
        narrowed = table.narrowed(np.empty(0, int), self.categories)
        return replace(narrowed, numbers=numbers, has_missing=True, terms=terms)

    def predict(self, table: Table) -> np.ndarray:
        return self.model.predict(self.seen(table))


def predict_each(models: Sequence[Predictor], table: Table) -> Iterator[np.ndarray]:
    """Models of one fold have the very same features, which are worked out once."""
    by_features: dict[tuple[object, ...], list[Generated]] = {}
    for model in models:
        if isinstance(model, Generated):
            by_features.setdefault((*model.features, id(model.categories)), []).append(model)
    ready: dict[int, np.ndarray] = {}
    for alike in by_features.values():
        seen = alike[0].seen(table)
        ready |= {id(each): each.model.predict(seen) for each in alike}
    return (ready[id(model)] if id(model) in ready else model.predict(table) for model in models)
