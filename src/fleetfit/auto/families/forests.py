"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), grown by scikit-learn and kept as arrays."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from fleetfit.auto.families.kind import Kind, Params, Unprepared
from fleetfit.auto.trees.arrays import Trees
from fleetfit.auto.trees.models import ExtraTrees, dense_inputs
from fleetfit.auto.trees.sources import Tree, joined
from fleetfit.data.encoding import Encoder, EncodingOptions
from fleetfit.data.features import Features
from fleetfit.data.table import Table
from fleetfit.evaluate.fits import Fit
from fleetfit.evaluate.problem import Problem
from fleetfit.evaluate.protocol import Stop
from fleetfit.nets.model import PARTS
from fleetfit.records import Task

# Thresholds are drawn evenly between a node's extremes, so outliers are reined in first.
_ENCODING = EncodingOptions(scaling="robust", clip=3.0)
# A leaf of one row holds that row's target, and the paths to it in all trees close in on its inputs.
MIN_LEAF_ROWS = 5
_STARTS = ((32, 5, 0.6), (64, 5, 0.8), (48, 8, 0.6), (96, 5, 0.4))  # trees, rows in a leaf, share of columns
_FEWEST_TREES = 16
_MOST_INPUTS = 64
_MOST_LEAF_VALUES = 60_000  # in one tree; beyond it, forests are slow and their files large


@dataclass(frozen=True, eq=False)
class Forest:
    """As fleetfit 0.1 stored extra trees: all nodes in one row, each followed by its left child."""

    plain_kind: ClassVar[str] = "forest"

    encoder: Encoder
    roots: np.ndarray
    columns: np.ndarray  # -1 at a leaf
    thresholds: np.ndarray
    jumps: np.ndarray  # to the right child, or to a leaf's row of values
    values: np.ndarray
    base: np.ndarray
    is_classifier: bool

    def predict(self, table: Table) -> np.ndarray:
        return self._current.predict(table)

    @cached_property
    def _current(self) -> ExtraTrees:
        trees = [self._tree(slice(*ends)) for ends in pairwise([*self.roots, len(self.columns)])]
        return ExtraTrees(self.encoder, joined(trees), self.base, self.is_classifier)

    def _tree(self, nodes: slice) -> Tree:
        columns, jumps = self.columns[nodes], self.jumps[nodes]
        left, right = np.where(columns < 0, -1, np.arange(len(columns)) + 1), jumps - nodes.start
        return Tree.of_nodes(columns, self.thresholds[nodes], left, right, self.values[jumps[columns < 0]])


def _merge_copies(rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Weights with which a row's first copy stands for all. Rows of no weight do not count towards a leaf."""
    whole_rows = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel()
    _, firsts, originals = np.unique(whole_rows, return_index=True, return_inverse=True)
    return np.bincount(firsts[originals], weights, len(rows)).astype(np.float64)


class ForestFit(Fit):
    def __init__(self, problem: Problem, table: Table, task: Task) -> None:
        assert problem.truth is not None
        train, self._held = problem.split(task)
        self._table, self._classes, self._weights = table, problem.classes, problem.weights_of(train)
        self._encoder = Encoder.learn(table, train, _ENCODING)
        self._inputs = np.asfortranarray(dense_inputs(self._encoder, table.take(train)))
        truth = problem.truth[train]
        if self._classes is None:
            # Leaves hold departures from the mean, which float32 keeps well whatever the target's offset.
            self._base = np.asarray(np.average(truth, axis=0, weights=self._weights))
            self._targets = truth - self._base
        else:
            counts = np.bincount(truth, self._weights, len(self._classes))
            self._base, self._targets = (counts / counts.mean() + 1e-3) / len(counts), truth
        self._weights = _merge_copies(np.column_stack([self._inputs, truth]), self._weights)
        self._params = dict(task.candidate.params)
        self._params["min_samples_leaf"] = max(self._params["min_samples_leaf"], MIN_LEAF_ROWS)
        self.total_steps = self._params.pop("n_estimators")
        self._random = np.random.RandomState(task.seed)
        self._trees: list[Tree] = []
        self._forest: ExtraTrees | None = None

    def advance(self, until: int | None, stop: Stop) -> None:
        while not self.finished and self.step != until and not (self.step and stop.is_set()):
            self._trees.append(self._grow())
            self.step, self._forest = len(self._trees), None
            self.finished = self.step >= self.total_steps

    def predictions(self) -> np.ndarray:
        return self.model().predict(self._table.take(self._held))

    def model(self) -> ExtraTrees:
        self._forest = self._forest or self._joined()
        return self._forest

    def _grow(self) -> Tree:
        kind = ExtraTreeRegressor if self._classes is None else ExtraTreeClassifier
        fitted = kind(**self._params, random_state=self._random)
        tree = fitted.fit(self._inputs, self._targets, self._weights, check_input=False).tree_
        values = tree.value[tree.children_left < 0].reshape(tree.n_leaves, -1)
        if self._classes is not None:  # a rare class may be absent from the fold
            values = values @ np.eye(len(self._classes))[fitted.classes_]
        nodes = tree.feature, tree.threshold, tree.children_left, tree.children_right
        return Tree.of_nodes(*nodes, values.astype(np.float32))

    def _joined(self) -> ExtraTrees:
        """For a classifier, the classes' shares count as one more tree, so that no probability is zero."""
        trees = joined(self._trees)
        if self._classes is None:
            trees.values[:] /= len(self._trees)
        return ExtraTrees(self._encoder, trees, self._base, self._classes is not None)


class ForestKind(Kind):
    name = "forest"
    parts = (ExtraTrees, Trees, Forest, *PARTS)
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

    def open(self, problem: Problem, features: Features, table: Table, cache_bytes: int) -> Unprepared:
        return Unprepared(ForestFit, problem, table)
