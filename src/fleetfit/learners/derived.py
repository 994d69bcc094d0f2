"""Learners that run another on a changed problem: a standardised target, or fewer columns."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from fleetfit.data.table import Table, row_blocks
from fleetfit.data.targets import TargetScale, unit_weights
from fleetfit.evaluate.losses import SQUARED_ERROR, Loss
from fleetfit.learners.base import Fit, Learner
from fleetfit.learners.memory import FoldCache, remembering
from fleetfit.learners.problem import Problem
from fleetfit.models.blend import Rescaled, Screened
from fleetfit.models.predictor import Predictor
from fleetfit.records import FINAL, Stop, Task

_MIN_KEPT, _MAX_KEPT = 8, 256
_MIN_NARROWING = 16
_LET_IN_BY_CHANCE = 4
_MAX_ROWS = 20_000
MakeLearner = Callable[[Problem], Learner]
_SCREENED_SHARE_OF_MEMORY = 1 / 8  # over all folds


def most_kept(n_columns: int) -> int:
    return min(n_columns // _MIN_NARROWING, _MAX_KEPT)


def telling_columns(
    numbers: np.ndarray, rows: np.ndarray, encoded: np.ndarray, has_classes: bool, most: int
) -> np.ndarray:
    """Those whose value, or whose distance from its mean, goes with the target more than chance allows.

    Among thousands of columns of noise, nets learn the training rows by heart and boosting is slow. So each
    family also runs on such a choice (Fan and Lv, 2008).
    """
    rows, width = rows[:: -(-len(rows) // _MAX_ROWS)], numbers.shape[1]
    target = _class_directions(encoded[rows]) if has_classes else _target_directions(encoded[rows])
    evidence = np.concatenate(
        [_evidence(numbers[rows, some], target) for some in row_blocks(width, len(rows))]
    )
    degrees = max(target.shape[0] - has_classes, 1)
    count = np.count_nonzero(evidence > chdtri(degrees, _LET_IN_BY_CHANCE / (2 * width)))
    count = np.clip(count, _MIN_KEPT, most)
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
    """A row of length 1 for each class, as `_target_directions` gives one for each target."""
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return sparse.csc_array((counts[codes] ** -0.5, (codes, np.arange(len(codes)))))


def _target_directions(values: np.ndarray) -> np.ndarray:
    centred = (values - values.mean(axis=0)).reshape(len(values), -1).T
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    return centred / np.where(lengths > 0, lengths, 1)


class StandardisedLearner(Learner):
    """Trains with weights of mean 1 on a target that is scaled for the loss, so that units change nothing.

    With `on_roots`, it trains on the square root of each target's distance from the least.
    """

    def __init__(
        self, make_learner: MakeLearner, problem: Problem, loss: Loss = SQUARED_ERROR, on_roots: bool = False
    ) -> None:
        super().__init__(problem)
        data = replace(problem.data, weights=unit_weights(problem.data.weights))
        self._target: TargetScale | None = None
        if data.classes is None:
            y = loss.tamed(data.encoded)
            target = _on_roots(y) if on_roots else loss.scale(y)
            data = replace(data, encoded=target.encode(y).reshape(y.shape))
            if target.link == "log":  # These learners predict the mean itself, and not its logarithm.
                target = replace(target, mean=0 * target.mean, deviation=np.exp(target.mean), link="identity")
            self._target = target
        self._learner = make_learner(replace(problem, data=data))

    def start(self, task: Task) -> Fit:
        fit, target = self._learner.start(task), self._target
        return fit if target is None else DerivedFit(fit, partial(Rescaled, target=target), target.decode)


def _on_roots(y: np.ndarray) -> TargetScale:
    columns = y.reshape(len(y), -1)
    least = columns.min(axis=0)
    return TargetScale(np.zeros(len(least)), np.sqrt(columns.std(axis=0)), y.ndim == 1, "sqrt", least)


class ScreenedColumns:
    """The columns chosen on each fold's training rows, and the table of them. Several learners share one."""

    def __init__(self, problem: Problem) -> None:
        self._folds: FoldCache[tuple[np.ndarray, Table]] = remembering(len(problem.folds) + 1)

    def get(self, problem: Problem, fold: int, key: Hashable) -> tuple[np.ndarray, Table]:
        """Learners whose problems have the same rows and target give the same key."""
        return self._folds.get((fold, key), partial(_screen, problem, fold))


def _screen(problem: Problem, fold: int) -> tuple[np.ndarray, Table]:
    data, numbers = problem.data, problem.data.table.numbers
    rows = data.rows.numbers if fold == FINAL else problem.folds[fold].train
    columns = telling_columns(
        numbers, rows, data.encoded, data.classes is not None, most_kept(numbers.shape[1])
    )
    return columns, data.table.narrowed(columns)


class ScreenedLearner(Learner):
    def __init__(
        self, make_learner: MakeLearner, screened: ScreenedColumns, key: Hashable, problem: Problem
    ) -> None:
        super().__init__(problem)
        self._make_learner, self._screened, self._key = make_learner, screened, key
        self._learners: FoldCache[Learner] = remembering(len(problem.folds) + 1)

    def start(self, task: Task) -> Fit:
        problem = self.problem
        columns, table = self._screened.get(problem, task.fold, self._key)

        def open_learner() -> Learner:
            memory = problem.memory.share(_SCREENED_SHARE_OF_MEMORY / max(len(problem.folds), 1))
            memory = replace(memory, data_bytes=table.nbytes, is_tight=False)
            return self._make_learner(
                replace(problem, data=replace(problem.data, table=table), memory=memory)
            )

        return DerivedFit(self._learners.get(task.fold, open_learner).start(task), partial(Screened, columns))


class DerivedFit(Fit):
    """`wrap` turns the inner fit's predictor into one for the original problem, and `decode` its outputs."""

    def __init__(
        self,
        fit: Fit,
        wrap: Callable[[Any], Predictor],
        decode: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        self._fit, self._wrap, self._decode, self.total_steps = fit, wrap, decode, fit.total_steps
        self.training = fit.training

    def advance(self, until: int | None, stop: Stop) -> None:
        fit = self._fit
        fit.advance(until, stop)
        self.step, self.best_step, self.finished = fit.step, fit.best_step, fit.finished

    def predictions(self) -> np.ndarray:
        return self._decode(np.asarray(self._fit.predictions()))

    def model(self) -> Predictor:
        return self._wrap(self._fit.model())

    def curves(self) -> Mapping[str, np.ndarray]:
        return self._fit.curves()
