"""One evaluator for all families, whose fits give models that read the plain table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fleetfit.auto.blend import Predictor, Squared, from_roots
from fleetfit.auto.families.kind import Kind
from fleetfit.data.features import Features
from fleetfit.data.table import Table
from fleetfit.evaluate.cache import FoldCache, count_bytes
from fleetfit.evaluate.fits import Family, Fit, FitEvaluator
from fleetfit.evaluate.problem import Problem
from fleetfit.evaluate.protocol import Stop
from fleetfit.records import Task


def make_evaluator(kinds: Sequence[Kind], problem: Problem, features: Features, table: Table) -> FitEvaluator:
    problem = replace(problem, X=None)  # the table stands for it, so a cluster is not sent both
    return FitEvaluator(problem, {kind.name: _Family(kind, problem, features, table) for kind in kinds})


class _Family:
    """Opens a family when it is first needed, once for the target and once for its square root."""

    interruptible = True

    def __init__(self, kind: Kind, problem: Problem, features: Features, table: Table) -> None:
        self._kind, self._problem, self._features, self._table = kind, problem, features, table
        self._opened: FoldCache[Family] = FoldCache(0, count_bytes)

    def start(self, task: Task) -> Fit:
        params = dict(task.candidate.params)
        on_roots = params.pop("target", None) == "sqrt"
        family = self._opened.get(on_roots, lambda: self._open(on_roots))
        candidate = replace(task.candidate, params=self._kind.fit_params(params))
        return _Fit(family.start(replace(task, candidate=candidate)), self._kind, on_roots)

    def _open(self, on_roots: bool) -> Family:
        problem = self._problem
        if on_roots:
            roots = np.sqrt(problem.y)
            problem = replace(problem, y=roots, truth=roots)
        return self._kind.open(problem, self._features, self._table)


class _Fit(Fit):
    def __init__(self, fit: Fit, kind: Kind, on_roots: bool) -> None:
        self._fit, self._kind, self._on_roots = fit, kind, on_roots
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
        return Squared(model) if self._on_roots else model

    def curves(self) -> Mapping[str, np.ndarray]:
        return self._fit.curves()
