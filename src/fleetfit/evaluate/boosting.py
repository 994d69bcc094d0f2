"""LightGBM, a round at a time, on folds that are binned once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import lightgbm as lgb
import numpy as np

from fleetfit.data.table import Table
from fleetfit.evaluate.binning import PATIENCE_NAMES, Binned, BinnedFolds, RowSource, patience_in
from fleetfit.evaluate.fits import Fit
from fleetfit.evaluate.pacing import pauses
from fleetfit.evaluate.problem import Problem, take_rows
from fleetfit.evaluate.protocol import Stop
from fleetfit.records import Task


@dataclass(frozen=True)
class BoosterModel:
    """A booster, cut at its best round, that predicts from what it was trained on."""

    text: bytes  # LightGBM's model format
    classes_: np.ndarray | None

    @cached_property
    def booster(self) -> lgb.Booster:
        """Parsed on first use, since most fold models never predict."""
        return lgb.Booster(model_str=self.text.decode())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "booster"}

    def outputs(self, X: Any, threads: int = 0) -> np.ndarray:
        """Probabilities of every class, or values. With 0 `threads`, OpenMP decides."""
        return _every_class(np.asarray(self.booster.predict(X, num_threads=threads)), self.classes_)


class BoostingFit(Fit):
    """`params` are LightGBM's own, with `n_estimators` and, to stop early, `early_stopping_round`."""

    def __init__(
        self, problem: Problem, task: Task, params: Mapping[str, Any], binned: Binned, source: RowSource
    ) -> None:
        self._problem, self._task, self._source = problem, task, source
        self._params = dict(params)
        self.total_steps = task.steps or self._params["n_estimators"]
        self._patience = patience_in(self._params) if binned.stops_early else None
        for name in ("n_estimators", *PATIENCE_NAMES):
            self._params.pop(name, None)
        self._booster = lgb.Booster(self._params, binned.train)
        self._is_watched = binned.stops_early
        if binned.other is not None:
            self._booster.add_valid(binned.other, "other")
        self._losses: list[float] = []
        self._best_loss = math.inf
        self._outputs = self._best_outputs = np.empty(0)

    def advance(self, until: int | None, stop: Stop) -> None:
        # The first round is always made, so that a fit that runs out of time is still a model.
        while not self.finished and self.step != until and not (self.step and stop.is_set()):
            is_barren = self._booster.update()
            self.step += 1
            if self._is_watched:
                self._watch()
            else:
                self.best_step = self.step
            is_stale = self._patience is not None and self.step - self.best_step >= self._patience
            self.finished = is_stale or self.step >= self.total_steps or (is_barren and not self._is_random())

    def predictions(self) -> np.ndarray:
        if not self._is_watched:
            self._booster.eval_valid(self._capture)
            return _every_class(self._outputs.copy(), self._problem.classes)
        if not self._problem.honest:  # the stopping rows are the held rows
            return _every_class(self._best_outputs, self._problem.classes)
        held = self._source(self._problem.folds[self._task.fold].held)
        threads = self._params.get("num_threads", 0)
        outputs = self._booster.predict(held, num_iteration=self.best_step, num_threads=threads)
        return _every_class(np.asarray(outputs), self._problem.classes)

    def model(self) -> Any:
        text = self._booster.model_to_string(num_iteration=self.best_step)
        return BoosterModel(text.encode(), self._problem.classes)

    def pauses(self) -> Sequence[int]:
        return pauses(max(12, min(self.total_steps // 16, 32)), self.total_steps)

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

    def _is_random(self) -> bool:
        """Whether a round might find a split where the one before found none."""
        shares = (
            "subsample",
            "bagging_fraction",
            "colsample_bytree",
            "feature_fraction",
            "feature_fraction_bynode",
        )
        return bool(self._params.get("extra_trees")) or any(self._params.get(name, 1) < 1 for name in shares)


class BoostingFamily:
    """LightGBM on a table or a numeric matrix, one thread a fit. `categorical` lists the columns of codes.

    `cache_bytes` limits the binned folds, those in use included.
    """

    interruptible = True

    def __init__(
        self, problem: Problem, data: Any, categorical: Sequence[int] = (), cache_bytes: int | None = None
    ) -> None:
        self._problem, self._data, self._categorical = problem, data, [int(each) for each in categorical]
        self._folds = BinnedFolds(problem, data, cache_bytes)

    def start(self, task: Task) -> BoostingFit:
        given = {"seed": task.seed, "num_threads": 1, "force_col_wise": True, **task.candidate.params}
        if given.get("force_row_wise"):
            del given["force_col_wise"]
        params, binned = self._folds.prepare(task, given, self._rows, categorical=self._categorical)
        return BoostingFit(self._problem, task, params, binned, self._rows)

    def _rows(self, rows: np.ndarray) -> Any:
        some = take_rows(self._data, rows)
        return some.matrix() if isinstance(some, Table) else some


def _every_class(outputs: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """For two classes, LightGBM gives the probability of the second alone."""
    return np.column_stack([1 - outputs, outputs]) if classes is not None and outputs.ndim == 1 else outputs
