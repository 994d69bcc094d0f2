"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), grown by scikit-learn and kept as arrays."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numba import njit
from scipy import sparse
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from fleetfit.auto.families.kind import Kind, Params
from fleetfit.data.encoding import Encoder, EncodingOptions
from fleetfit.data.features import Features
from fleetfit.data.table import Table, row_blocks
from fleetfit.errors import InputError
from fleetfit.evaluate.fits import Fit
from fleetfit.evaluate.problem import Problem
from fleetfit.evaluate.protocol import Stop
from fleetfit.nets.model import PARTS
from fleetfit.records import Task

# Thresholds are drawn evenly between a node's extremes, so outliers are reined in first.
_ENCODING = EncodingOptions(scaling="robust", clip=3.0)
_STARTS = ((32, 1, 0.6), (64, 1, 0.8), (48, 3, 0.6), (96, 1, 0.4))  # trees, rows in a leaf, share of columns
_FEWEST_TREES = 16
_MOST_INPUTS = 64
_MOST_LEAF_VALUES = 60_000  # in one tree; beyond it, forests are slow and their files large
_LEAF = -1


@dataclass(frozen=True, eq=False)
class Forest:
    """All trees' nodes in one row. A prediction is `base` plus the values of the leaves reached."""

    plain_kind: ClassVar[str] = "forest"

    encoder: Encoder
    roots: np.ndarray
    columns: np.ndarray  # -1 at a leaf
    thresholds: np.ndarray
    jumps: (
        np.ndarray
    )  # the node for values above the threshold (others go to the next); a leaf's row of values
    values: np.ndarray
    base: np.ndarray  # of shape () for a target of one dimension
    is_classifier: bool

    def __post_init__(self) -> None:
        """The compiled walk checks no index, so a file's arrays are checked here."""
        is_leaf, nodes = self.columns == _LEAF, np.arange(len(self.columns))
        lowest = np.where(is_leaf, 0, nodes + 1)
        ends = np.where(is_leaf, len(self.values), len(nodes))
        if not (
            self.thresholds.shape == self.jumps.shape == nodes.shape
            and ((self.jumps >= lowest) & (self.jumps < ends)).all()
            and ((self.columns >= _LEAF) & (self.columns < self.encoder.width)).all()
            and ((self.roots >= 0) & (self.roots < len(nodes))).all()
        ):
            raise InputError("The forest is damaged: its nodes do not form trees.")

    def predict(self, table: Table) -> np.ndarray:
        totals = np.zeros((len(table), self.values.shape[1]))
        arrays = self.roots, self.columns, self.thresholds, self.jumps, self.values
        for block in row_blocks(len(table), self.encoder.width):
            compiled_walk()(_inputs(self.encoder, table.take(block)), *arrays, totals[block])
        totals = totals.reshape(len(table), *self.base.shape) + self.base
        return totals / totals.sum(axis=1, keepdims=True) if self.is_classifier else totals


def _add_leaves(
    inputs: Any, roots: Any, columns: Any, thresholds: Any, jumps: Any, values: Any, totals: Any
) -> None:
    for root in roots:
        for row in range(len(inputs)):
            node = root
            while columns[node] != _LEAF:
                node = jumps[node] if inputs[row, columns[node]] > thresholds[node] else node + 1
            for output in range(values.shape[1]):
                totals[row, output] += values[jumps[node], output]


@cache
def compiled_walk() -> Any:
    walk = njit(nogil=True)(_add_leaves)
    with suppress(RuntimeError):  # no folder is writable, so every process compiles
        walk.enable_caching()
    walk.compile("(f4[:, ::1], i4[::1], i2[::1], f4[::1], i4[::1], f4[:, ::1], f8[:, ::1])")
    return walk


def _inputs(encoder: Encoder, table: Table) -> np.ndarray:
    inputs = encoder.transform(table)
    return np.require(inputs.toarray() if sparse.issparse(inputs) else inputs, np.float32, ["C", "W"])


class ForestFit(Fit):
    def __init__(self, problem: Problem, table: Table, task: Task) -> None:
        assert problem.truth is not None
        train, self._held = problem.split(task)
        self._table, self._classes, self._weights = table, problem.classes, problem.weights_of(train)
        self._encoder = Encoder.learn(table, train, _ENCODING)
        self._inputs = np.asfortranarray(_inputs(self._encoder, table.take(train)))
        truth = problem.truth[train]
        if self._classes is None:
            # Leaves hold departures from the mean, which float32 keeps well whatever the target's offset.
            self._base = np.asarray(np.average(truth, axis=0, weights=self._weights))
            self._targets = truth - self._base
        else:
            counts = np.bincount(truth, self._weights, len(self._classes))
            self._base, self._targets = (counts / counts.mean() + 1e-3) / len(counts), truth
        self._params = dict(task.candidate.params)
        self.total_steps = self._params.pop("n_estimators")
        self._random = np.random.RandomState(task.seed)
        self._trees: list[tuple[np.ndarray, ...]] = []
        self._forest: Forest | None = None

    def advance(self, until: int | None, stop: Stop) -> None:
        while not self.finished and self.step != until and not (self.step and stop.is_set()):
            self._trees.append(self._grow())
            self.step, self._forest = len(self._trees), None
            self.finished = self.step >= self.total_steps

    def predictions(self) -> np.ndarray:
        return self.model().predict(self._table.take(self._held))

    def model(self) -> Forest:
        self._forest = self._forest or self._joined()
        return self._forest

    def _grow(self) -> tuple[np.ndarray, ...]:
        """A tree's columns, thresholds, right children and leaf values. Nodes come in depth-first order."""
        kind = ExtraTreeRegressor if self._classes is None else ExtraTreeClassifier
        fitted = kind(**self._params, random_state=self._random)
        tree = fitted.fit(self._inputs, self._targets, self._weights, check_input=False).tree_
        is_leaf = tree.children_right < 0
        values = tree.value[is_leaf].reshape(tree.n_leaves, -1)
        if self._classes is not None:  # a rare class may be absent from the fold
            values = values @ np.eye(len(self._classes))[fitted.classes_]
        columns = np.where(is_leaf, _LEAF, tree.feature).astype(np.int16)
        return (
            columns,
            _rounded_down(tree.threshold),
            tree.children_right.astype(np.int32),
            values.astype(np.float32),
        )

    def _joined(self) -> Forest:
        """For a classifier, the classes' shares count as one more tree, so that no probability is zero."""
        columns, thresholds, children, values = map(np.concatenate, zip(*self._trees, strict=True))
        sizes = [len(tree[0]) for tree in self._trees]
        roots = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        is_leaf = columns == _LEAF
        jumps = np.where(is_leaf, np.cumsum(is_leaf, dtype=np.int32) - 1, children + np.repeat(roots, sizes))
        if self._classes is None:
            values /= len(roots)
        is_classifier = self._classes is not None
        return Forest(self._encoder, roots, columns, thresholds, jumps, values, self._base, is_classifier)


def _rounded_down(thresholds: np.ndarray) -> np.ndarray:
    """As float32 that split float32 inputs alike."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


@dataclass(frozen=True)
class ForestFamily:
    problem: Problem
    table: Table
    interruptible = True

    def start(self, task: Task) -> ForestFit:
        return ForestFit(self.problem, self.table, task)


class ForestKind(Kind):
    name = "forest"
    parts = (Forest, *PARTS)
    least_share = 0.06

    def starts(self) -> list[Params]:
        shape = self.shape
        if shape.inputs > _MOST_INPUTS or shape.rows * shape.outputs > _MOST_LEAF_VALUES or shape.is_pixels:
            return []
        return [
            {"n_estimators": trees, "min_samples_leaf": leaf, "max_features": share}
            for trees, leaf, share in _STARTS
        ]

    def sized(self, params: Params, rows: int, seconds: float) -> Params:
        affordable = int(seconds / self.step_seconds(params, rows))
        return params | {"n_estimators": min(params["n_estimators"], max(affordable, _FEWEST_TREES))}

    def steps(self, params: Params, rows: int) -> float:
        return float(params["n_estimators"])

    def step_seconds(self, params: Params, rows: int) -> float:
        depth = math.log2(1 + rows / params["min_samples_leaf"])
        return float(4e-4 + rows * depth * (2 + params["max_features"] * self.shape.inputs) * 8e-9)

    def setup_seconds(self, params: Params, rows: int) -> float:
        return rows * self.shape.inputs * 3e-8

    def open(self, problem: Problem, features: Features, table: Table) -> ForestFamily:
        return ForestFamily(problem, table)
