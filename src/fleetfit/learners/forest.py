"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), grown by scikit-learn and kept as arrays."""

import numpy as np
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from fleetfit.data.encoding import Encoder, EncodingOptions
from fleetfit.engines.trees.arrays import Tree, joined
from fleetfit.learners.base import Fit, Learner
from fleetfit.learners.problem import Problem
from fleetfit.models.trees import ExtraTrees, dense_inputs
from fleetfit.records import Stop, Task

# Thresholds are drawn evenly between a node's extremes, so outliers are reined in first.
_ENCODING = EncodingOptions(scaling="robust", clip=3.0)
# A leaf of one row holds that row's target, and the paths to it in all trees close in on its inputs.
MIN_LEAF_ROWS = 5


def _merge_copies(rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Weights with which a row's first copy stands for all. Rows of no weight do not count towards a leaf."""
    whole_rows = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel()
    _, firsts, originals = np.unique(whole_rows, return_index=True, return_inverse=True)
    return np.bincount(firsts[originals], weights, len(rows)).astype(np.float64)


class ForestFit(Fit):
    def __init__(self, problem: Problem, task: Task) -> None:
        table = problem.data.table
        train, self._val = problem.split(task)
        self._table, self._classes, self._weights = table, problem.data.classes, problem.weights_of(train)
        self._encoder = Encoder.learn(table, train, _ENCODING)
        self._inputs = np.asfortranarray(dense_inputs(self._encoder, table.take(train)))
        encoded = problem.data.encoded[train]
        if self._classes is None:
            # Leaves hold departures from the mean, which float32 keeps well whatever the target's offset.
            self._base = np.asarray(np.average(encoded, axis=0, weights=self._weights))
            self._targets = encoded - self._base
        else:
            counts = np.bincount(encoded, self._weights, len(self._classes))
            self._base, self._targets = (counts / counts.mean() + 1e-3) / len(counts), encoded
        self._weights = _merge_copies(np.column_stack([self._inputs, encoded]), self._weights)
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
        return self.model().predict(self._table.take(self._val))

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


class ForestLearner(Learner):
    def start(self, task: Task) -> Fit:
        return ForestFit(self.problem, task)
