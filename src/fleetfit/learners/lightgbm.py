"""The one way in which fleetfit trains LightGBM: a round at a time, on folds that are binned once."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import lightgbm as lgb
import numpy as np

from fleetfit.learners.base import Fit, Learner, pauses
from fleetfit.learners.binning import BinnedFolds, Source
from fleetfit.learners.problem import Problem
from fleetfit.records import FINAL, Stop, Task

PATIENCE_NAMES = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")


class LightGBMLearner(Learner):
    """On the table, one thread a fit. A candidate has LightGBM's own parameters, and `n_estimators`."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.folds = BinnedFolds(problem)

    def folds_at_once(self) -> int:
        return self.folds.cache.capacity()

    def start(self, task: Task) -> Fit:
        from fleetfit.models.trees import BoostedTrees  # A search over estimators does without Numba.

        model_of = partial(BoostedTrees.of, classes=self.problem.data.classes)
        return self.boost(task, self.params_of(task), table_source(self.problem), model_of)

    def params_of(self, task: Task) -> dict[str, Any]:
        usual = {"seed": task.seed, "num_threads": 1, "force_col_wise": True, "feature_pre_filter": False}
        return usual | dict(task.candidate.params)

    def boost(
        self, task: Task, params: Mapping[str, Any], source: Source, model_of: Callable[[str], Any]
    ) -> Fit:
        """`model_of` makes the fit's model from LightGBM's model text."""
        params = {**_objective(self.problem.data.classes), "n_estimators": 100, "verbosity": -1, **params}
        if self.folds.cache.is_strict() and not params.get("force_row_wise"):
            params["force_col_wise"] = True  # or each booster may copy the bins
        patience = None if task.fold == FINAL and task.steps else patience_in(params)
        return _BoostingFit(self, task, params, patience, source, model_of)


def table_source(problem: Problem) -> Source:
    table = problem.data.table
    return Source(lambda rows: table.take(rows).matrix(), problem.weights_of, (), table.category_positions)


def patience_in(params: Mapping[str, Any]) -> int | None:
    return next((params[name] for name in PATIENCE_NAMES if (params.get(name) or 0) > 0), None)


class _BoostingFit(Fit):
    def __init__(
        self,
        learner: LightGBMLearner,
        task: Task,
        params: dict[str, Any],
        patience: int | None,
        source: Source,
        model_of: Callable[[str], Any],
    ) -> None:
        self._problem, self._task, self._source, self._model_of = learner.problem, task, source, model_of
        self._patience, self.total_steps = patience, task.steps or params["n_estimators"]
        self._params = {
            name: params[name] for name in params if name not in ("n_estimators", *PATIENCE_NAMES)
        }
        binned = learner.folds.get(task, params, source, stops_early=patience is not None)
        self._booster = lgb.Booster(self._params, binned.train)
        if binned.other is not None:
            self._booster.add_valid(binned.other, "other")
        self._losses: list[float] = []
        self._best_loss = math.inf
        self._outputs = self._best_outputs = np.empty(0)

    def advance(self, until: int | None, stop: Stop) -> None:
        # The first round is always made, so that a fit that runs out of time is still a model.
        while not self.finished and self.step != until and not (self.step and stop.is_set()):
            self._booster.update()
            self.step += 1
            if self._patience is None:
                self.best_step = self.step
            else:
                self._watch()
            is_stale = self._patience is not None and self.step - self.best_step >= self._patience
            self.finished = is_stale or self.step >= self.total_steps

    def predictions(self) -> np.ndarray:
        outputs: Any = self._best_outputs  # Unless the problem is honest, a fit stops on its validation rows.
        if self._patience is None:
            self._booster.eval_valid(self._capture)
            outputs = self._outputs.copy()
        elif self._problem.honest:
            rows = self._source.rows(self._problem.folds[self._task.fold].val)
            outputs = self._booster.predict(
                rows, num_iteration=self.best_step, num_threads=self._params["num_threads"]
            )
        is_binary = self._problem.data.classes is not None and outputs.ndim == 1
        return np.column_stack([1 - outputs, outputs]) if is_binary else outputs

    def model(self) -> Any:
        return self._model_of(self._booster.model_to_string(num_iteration=self.best_step))

    def pauses(self) -> Sequence[int]:
        """Early rounds say little. A short fit still pauses twice, as it takes two scores to see a trend."""
        total = self.total_steps
        return pauses(max(min(total // 4, 12), min(total // 16, 32), 5), total)

    def curves(self) -> Mapping[str, np.ndarray]:
        return {"val_loss": np.array(self._losses)} if self._losses else {}

    def _watch(self) -> None:
        """Note the loss on the stopping rows, and keep the outputs there if they are the best so far."""
        measured = self._booster.eval_valid(self._capture)[0]
        self._losses.append(measured.metric_value)
        loss = -measured.metric_value if measured.maximize else measured.metric_value
        if self.step == 1 or loss < self._best_loss - self._params.get("early_stopping_min_delta", 0.0):
            self._best_loss, self.best_step, self._best_outputs = loss, self.step, self._outputs.copy()

    def _capture(self, outputs: np.ndarray, rows: lgb.Dataset) -> list[Any]:
        self._outputs = outputs
        return []


def _objective(classes: np.ndarray | None) -> dict[str, Any]:
    if classes is None:
        return {"objective": "regression"}
    return (
        {"objective": "binary"}
        if len(classes) == 2
        else {"objective": "multiclass", "num_class": len(classes)}
    )
