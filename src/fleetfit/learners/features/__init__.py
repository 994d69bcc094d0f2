"""Features that are generated on each fold's training rows, and a learner that trains another on them."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fleetfit.data.dataset import Dataset
from fleetfit.data.splits import Fold
from fleetfit.learners.base import Fit, Learner
from fleetfit.learners.crossfit import CrossFit
from fleetfit.learners.derived import DerivedFit, MakeLearner
from fleetfit.learners.features.arithmetic import learn_arithmetic
from fleetfit.learners.features.levels import (
    MAX_LEVELS_KEPT,
    discrete_columns,
    learn_level_statistics,
    most_joint_columns,
)
from fleetfit.learners.features.scores import learn_linear_scores
from fleetfit.learners.memory import FoldCache
from fleetfit.learners.problem import Problem
from fleetfit.models.features import Generated
from fleetfit.records import FINAL, Task

_MAX_CELLS = 24_000_000


class GeneratedFold(NamedTuple):
    outer: Generated  # it lacks its model as yet
    data: Dataset  # as that model sees them: the training rows, and then the validation rows
    fold: Fold


def most_columns(n_rows: int) -> int:
    """Of each kind of feature."""
    return _MAX_CELLS // (2 * n_rows)


def expected_columns(n_rows: int, n_numbers: int, level_counts: tuple[int, ...]) -> int:
    encodings = 2 * sum(count > MAX_LEVELS_KEPT for count in level_counts) + min(
        len(level_counts) ** 2, most_joint_columns(n_rows, level_counts)
    )
    return 1 + min(encodings, most_columns(n_rows)) + min(3 * n_numbers, 24, most_columns(n_rows))


def generate(data: Dataset, fold: Fold, seed: int) -> GeneratedFold:
    """The training rows get cross-fitted values, and the validation rows those that new rows would."""
    data = replace(data, X=None, y=None, groups=data.rows.groups, times=data.rows.times)
    train, val = data.take(fold.train), data.table.take(fold.val)
    cross, most = CrossFit.of(train.rows, train.weights, seed), most_columns(len(train))
    discrete = discrete_columns(train.table)
    learned = [
        *learn_linear_scores(train, cross),
        *learn_level_statistics(train, cross, discrete, most),
        *learn_arithmetic(train, discrete, most, seed),
    ]
    categories = np.flatnonzero(np.array(train.table.level_counts, int) <= MAX_LEVELS_KEPT)
    outer = Generated([feature for feature, _ in learned], categories, None)  # type: ignore[arg-type]
    table = outer.seen(train.table, [values for _, values in learned])
    if len(val):
        table = table.followed_by(outer.seen(val))
    both = replace(data, table=None).take(np.concatenate(fold))  # type: ignore[arg-type]
    return GeneratedFold(
        outer, replace(both, table=table), Fold(*np.split(np.arange(len(table)), [len(train)]))
    )


class GeneratedFolds:
    """Each fold's features, made once. Several learners share one."""

    def __init__(self, problem: Problem) -> None:
        self._folds = FoldCache(problem.memory, _size_of)

    def get(self, problem: Problem, task: Task, key: Hashable) -> GeneratedFold:
        """Learners whose problems have the same rows and target give the same key."""
        return self._folds.get(
            (task.fold, task.candidate.share, key),
            lambda: generate(problem.data, problem.split(task), problem.seed),
        )


def _size_of(fold: GeneratedFold) -> int:
    return fold.data.table.nbytes


class GeneratedLearner(Learner):
    def __init__(
        self, make_learner: MakeLearner, folds: GeneratedFolds, key: Hashable, problem: Problem
    ) -> None:
        super().__init__(problem)
        self._make_learner, self._folds, self._key = make_learner, folds, key
        self._learners = FoldCache(problem.memory, _size_with_inputs)

    def start(self, task: Task) -> Fit:
        outer, learner = self._learners.get((task.fold, task.candidate.share), partial(self._open, task))
        inner = replace(
            task, fold=FINAL if task.fold == FINAL else 0, candidate=replace(task.candidate, share=1.0)
        )
        return DerivedFit(learner.start(inner), lambda model: replace(outer, model=model))

    def _open(self, task: Task) -> tuple[Generated, Learner]:
        """The learner keeps one prepared form of its one fold."""
        outer, data, fold = self._folds.get(self.problem, task, self._key)
        memory = replace(self.problem.memory, cache_bytes=0, data_bytes=data.table.nbytes)
        return outer, self._make_learner(replace(self.problem, data=data, folds=[fold], memory=memory))


def _size_with_inputs(opened: tuple[Generated, Learner]) -> int:
    return 4 * opened[1].problem.data.table.nbytes
