"""One evaluator for all families, whose fits give models that read the plain table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fleetfit.auto.blend import TARGET_SCALES, Predictor, Rescaled, in_target_units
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
    """Opens a family when it is first needed, once for each scale of the target."""

    interruptible = True

    def __init__(self, kind: Kind, problem: Problem, features: Features, table: Table) -> None:
        self._kind, self._problem, self._features, self._table = kind, problem, features, table
        self._opened: FoldCache[Family] = FoldCache(0, count_bytes)

    def start(self, task: Task) -> Fit:
        params = dict(task.candidate.params)
        scale = params.pop("target", None)
        family = self._opened.get(scale, lambda: self._open(scale))
        candidate = replace(task.candidate, params=self._kind.fit_params(params))
        return _Fit(family.start(replace(task, candidate=candidate)), self._kind, scale)

    def _open(self, scale: str | None) -> Family:
        problem = self._problem
        if scale is not None:
            evened = TARGET_SCALES[scale][0](problem.truth)
            problem = replace(problem, y=evened, truth=evened)
        return self._kind.open(problem, self._features, self._table)


class _Fit(Fit):
    def __init__(self, fit: Fit, kind: Kind, scale: str | None) -> None:
        self._fit, self._kind, self._scale = fit, kind, scale
        self.total_steps = fit.total_steps

    def advance(self, until: int | None, stop: Stop) -> None:
        fit = self._fit
        fit.advance(until, stop)
        self.step, self.best_step, self.finished = fit.step, fit.best_step, fit.finished

    def predictions(self) -> np.ndarray:
        outputs = np.asarray(self._fit.predictions())
        return outputs if self._scale is None else in_target_units(outputs, self._scale)

    def model(self) -> Predictor:
        model = self._kind.predictor(self._fit.model())
        return model if self._scale is None else Rescaled(model, self._scale)

    def curves(self) -> Mapping[str, np.ndarray]:
        return self._fit.curves()
