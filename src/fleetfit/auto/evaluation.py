"""One evaluator for all families, whose fits give models that read the plain table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fleetfit.auto.blend import Predictor, Squared, from_roots
from fleetfit.auto.families.kind import Kind
from fleetfit.auto.screening import Screened, narrowed, telling_columns
from fleetfit.data.features import Features
from fleetfit.data.table import Table
from fleetfit.evaluate.cache import FoldCache, cache_limit
from fleetfit.evaluate.fits import Family, Fit, FitEvaluator
from fleetfit.evaluate.problem import Problem
from fleetfit.evaluate.protocol import Stop
from fleetfit.records import FINAL, Task

_SCREENED_CACHE_BYTES = 32 * 2**20  # over all folds


def make_evaluator(kinds: Sequence[Kind], problem: Problem, features: Features, table: Table) -> FitEvaluator:
    problem = replace(problem, X=None)  # the table stands for it, so a cluster is not sent both
    data = _Data(problem, features, table)
    return FitEvaluator(problem, {kind.label: _Family(kind, data) for kind in kinds})


class _Data:
    """What the families share."""

    def __init__(self, problem: Problem, features: Features, table: Table) -> None:
        self._problem, self._features, self._table = problem, features, table
        self._screened: FoldCache[tuple[np.ndarray, Table]] = FoldCache(0, _no_size)

    def open(self, kind: Kind, on_roots: bool, fold: int | None) -> tuple[Family, np.ndarray | None]:
        """With a `fold`, the family sees only the columns that are chosen there, and those are given too."""
        problem = self._problem
        if on_roots:
            roots = np.sqrt(problem.y)
            problem = replace(problem, y=roots, truth=roots)
        if fold is None:
            cache_bytes = int(kind.cache_share * cache_limit(self._table))
            return kind.open(problem, self._features, self._table, cache_bytes), None
        columns, table = self._screened.get(fold, lambda: self._screen(fold))
        return kind.open(problem, self._features, table, _SCREENED_CACHE_BYTES // len(problem.folds)), columns

    def _screen(self, fold: int) -> tuple[np.ndarray, Table]:
        problem = self._problem
        rows = problem.rows.numbers if fold == FINAL else problem.folds[fold].train
        assert problem.truth is not None
        if problem.weights is not None:
            rows = rows[problem.weights[rows] > 0]
        columns = telling_columns(self._table.numbers, rows, problem.truth, problem.classes is not None)
        return columns, narrowed(self._table, columns)


class _Family:
    """Opens a family when it is first needed: for the target or its root, and for each choice of columns."""

    interruptible = True

    def __init__(self, kind: Kind, data: _Data) -> None:
        self._kind, self._data = kind, data
        self._opened: FoldCache[tuple[Family, np.ndarray | None]] = FoldCache(0, _no_size)

    def start(self, task: Task) -> Fit:
        kind, params = self._kind, dict(task.candidate.params)
        on_roots = params.pop("target", None) == "sqrt"
        fold = task.fold if kind.shape.is_screened else None
        family, columns = self._opened.get((on_roots, fold), lambda: self._data.open(kind, on_roots, fold))
        candidate = replace(task.candidate, params=kind.fit_params(params))
        return _Fit(family.start(replace(task, candidate=candidate)), kind, on_roots, columns)


class _Fit(Fit):
    def __init__(self, fit: Fit, kind: Kind, on_roots: bool, columns: np.ndarray | None) -> None:
        self._fit, self._kind, self._on_roots, self._columns = fit, kind, on_roots, columns
        self.total_steps = fit.total_steps

    def advance(self, until: int | None, stop: Stop) -> None:
        fit = self._fit
        fit.advance(until, stop)
        self.step, self.best_step, self.finished = fit.step, fit.best_step, fit.finished

    def predictions(self) -> np.ndarray:
        outputs = np.asarray(self._fit.predictions())
        return from_roots(outputs) if self._on_roots else outputs

    def model(self) -> Predictor:
        model = self._kind.predictor(self._fit.model())
        model = Squared(model) if self._on_roots else model
        return model if self._columns is None else Screened(self._columns, model)

    def curves(self) -> Mapping[str, np.ndarray]:
        return self._fit.curves()


def _no_size(value: object) -> int:
    """Makes a cache that keeps everything."""
    return 0
