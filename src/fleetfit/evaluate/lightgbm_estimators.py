"""`LGBMClassifier` and `LGBMRegressor`, alone or at the end of a pipeline, evaluated on binned folds."""

import io
import warnings
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout, suppress
from copy import deepcopy
from functools import partial
from typing import Any

import lightgbm as lgb
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.utils.class_weight import compute_sample_weight

from fleetfit.evaluate.binning import PATIENCE_NAMES, BinnedFolds, RowSource, patience_in
from fleetfit.evaluate.boosting import BoosterModel, BoostingFit
from fleetfit.evaluate.cache import release_free_memory
from fleetfit.evaluate.estimators import Inputs, PlainFit, configured, seeded
from fleetfit.evaluate.fits import Fit
from fleetfit.evaluate.metadata import WEIGHTS, is_routing
from fleetfit.evaluate.problem import Problem, take_rows
from fleetfit.evaluate.protocol import Stop
from fleetfit.records import FINAL, Task

_ROUNDS_ALWAYS_MADE = 100
_USUAL_PATIENCE = 50
_NAMES_OF_NO_METRIC = ("None", "na", "null", "custom")
_OTHER_NAMES_OF_ROUNDS = {
    *("num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round", "num_rounds"),
    *("nrounds", "num_boost_round", "max_iter"),
}
_NAMES_OF_THREADS = {"n_jobs", "num_threads", "num_thread", "nthread", "nthreads"}


class _FoldModel(BaseEstimator):
    """A fold's booster with the methods of a fitted estimator."""

    threads = 0

    def __init__(self, model: BoosterModel) -> None:
        self.model = model

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any, y: Any) -> "_FoldModel":
        raise TypeError(
            "A fold's booster cannot be fitted again. Fit the search's estimator with best_params_."
        )

    @property
    def booster_(self) -> lgb.Booster:
        return self.model.booster


class FoldRegressor(RegressorMixin, _FoldModel):
    def predict(self, X: Any) -> np.ndarray:
        return self.model.outputs(X, self.threads)


class FoldClassifier(ClassifierMixin, _FoldModel):
    @property
    def classes_(self) -> Any:
        return self.model.classes_

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.model.outputs(X, self.threads)

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class _EstimatorBoostingFit(BoostingFit):
    inputs: Inputs

    def model(self) -> Any:
        booster = super().model()
        model = (FoldRegressor if booster.classes_ is None else FoldClassifier)(booster)
        model.threads = self._params["num_threads"]
        return self.inputs.assemble(model)


class _Stopped(Exception):
    pass


class _FinalFit(PlainFit):
    """LightGBM's own `fit`, so that the winner is the user's kind of estimator."""

    def advance(self, until: int | None, stop: Stop) -> None:
        def heed(progress: Any) -> None:
            if stop.is_set():
                raise _Stopped

        with suppress(_Stopped):
            self._estimator.fit(
                self._inputs.train, self._inputs.y, callbacks=[heed], **self._inputs.fit_params
            )
            self.finished = True


class LightGBMStarter:
    """With `stop_unasked`, a fit of more than 100 rounds stops after 50 that bring no gain.

    `threads` are for a fold's fit, if its estimator names no number. With 0, OpenMP decides.
    """

    def __init__(
        self, problem: Problem, cache_bytes: int | None, stop_unasked: bool, threads: int = 0
    ) -> None:
        self._problem, self._stop_unasked, self._threads = problem, stop_unasked, threads
        self.folds = BinnedFolds(problem, problem.X, cache_bytes)

    def start(self, task: Task, estimator: Any, inputs: Inputs, source_key: Any) -> Fit:
        """On a fold's rows as a pipeline has transformed them."""
        if not _is_usual(estimator, self._problem, inputs.train, inputs.fit_params):
            return PlainFit(self._problem, task, estimator, inputs)
        if task.fold == FINAL:
            return self.start_final(task, estimator, inputs)
        fold = self._problem.split(task)

        def source(rows: np.ndarray) -> Any:
            if np.array_equal(rows, fold.held):
                return inputs.held
            if np.array_equal(rows, fold.train):
                return inputs.train
            order = np.argsort(fold.train)
            return take_rows(inputs.train, order[np.searchsorted(fold.train, rows, sorter=order)])

        return self.start_on(source, source_key, task, estimator.get_params(), inputs)

    def start_on(
        self, source: RowSource, source_key: Any, task: Task, settings: Mapping[str, Any], inputs: Inputs
    ) -> Fit:
        """With an estimator's parameters. `source` is asked for rows only if the fold has to be binned."""
        class_weight = settings["class_weight"]

        def weigh(rows: np.ndarray) -> np.ndarray | None:
            weights = self._problem.weights_of(rows)
            if class_weight is None:
                return weights
            by_class = compute_sample_weight(class_weight, take_rows(self._problem.y, rows))
            return by_class if weights is None else by_class * weights

        params, binned = self.folds.prepare(
            *(task, self._booster_params(settings), source),
            source_key=None if source_key is None else (source_key, repr(class_weight)),
            categorical=inputs.fit_params.get("categorical_feature", "auto"),
            weigh=weigh,
        )
        fit = _EstimatorBoostingFit(self._problem, task, params, binned, source)
        fit.inputs = inputs
        return fit

    def start_final(self, task: Task, estimator: Any, inputs: Inputs) -> Fit:
        # LightGBM has one number of threads for the whole process, which must not change under a running fit.
        self.folds.clear()
        release_free_memory()
        if patience_in(self._booster_params(estimator.get_params())):
            switched_off = {name: None for name in PATIENCE_NAMES if name in estimator.get_params()}
            estimator.set_params(n_estimators=task.steps, **switched_off)
        return _FinalFit(self._problem, task, estimator, inputs)

    def _booster_params(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        params = {name: value for name, value in settings.items() if value is not None}
        for name in ("class_weight", "importance_type"):
            params.pop(name, None)
        threads = max((params.pop(name, 0) for name in _NAMES_OF_THREADS), default=0)
        params["num_threads"] = threads if threads > 0 else self._threads
        if not isinstance(params.get("random_state", 0), int | np.integer):
            params["random_state"] = int(
                np.random.default_rng(deepcopy(params["random_state"])).integers(2**31)
            )
        is_long = settings["n_estimators"] > _ROUNDS_ALWAYS_MADE and settings["boosting_type"] != "dart"
        if self._stop_unasked and is_long and params.keys().isdisjoint(PATIENCE_NAMES):
            params["early_stopping_round"] = _USUAL_PATIENCE
        return params


class LightGBMFamily:
    """An estimator with no pipeline around it. Threads can run its fits, on one set of binned folds."""

    interruptible = True

    def __init__(
        self, estimator: Any, problem: Problem, cache_bytes: int | None, stop_unasked: bool, threads: int
    ) -> None:
        self._estimator, self._problem = clone(estimator), problem
        self._settings = self._estimator.get_params()
        self._starter = LightGBMStarter(problem, cache_bytes, stop_unasked, threads)

    @staticmethod
    def suits(estimator: Any, problem: Problem, searched: Iterable[str]) -> bool:
        """Whether every candidate will be of the usual kind, with the same number of threads."""
        unusual = {"objective", "metric", *_OTHER_NAMES_OF_ROUNDS, *_NAMES_OF_THREADS}
        is_routed = is_routing() or WEIGHTS in problem.fit_params
        return (
            not is_routed
            and unusual.isdisjoint(searched)
            and _is_usual(estimator, problem, problem.X, _fit_params(problem))
        )

    def folds_at_once(self) -> int:
        return self._starter.folds.folds_at_once()

    def start(self, task: Task) -> Fit:
        problem = self._problem
        all_rows = Inputs(problem.X, None, problem.y, _fit_params(problem))
        if task.fold == FINAL:
            return self._starter.start_final(
                task, seeded(configured(self._estimator, task), task.seed), all_rows
            )
        settings = self._settings | dict(task.candidate.params)  # A clone would take as long as a small fit.
        if settings["random_state"] is None:
            settings["random_state"] = task.seed
        return self._starter.start_on(partial(take_rows, problem.X), (), task, settings, all_rows)


def _fit_params(problem: Problem) -> dict[str, Any]:
    return ({} if problem.weights is None else {WEIGHTS: problem.weights}) | dict(problem.fit_params)


def _is_usual(estimator: Any, problem: Problem, X: Any, fit_params: Mapping[str, Any]) -> bool:
    """Anything beyond the usual is left to LightGBM's own `fit`."""
    return (
        type(estimator) is (lgb.LGBMRegressor if problem.classes is None else lgb.LGBMClassifier)
        and problem.truth is not None
        and problem.truth.ndim == 1
        and not callable(estimator.objective)
        and estimator.get_params().get("metric") not in _NAMES_OF_NO_METRIC
        and not isinstance(X, list)
        and fit_params.keys() - {"categorical_feature"} == (set() if problem.weights is None else {WEIGHTS})
        and _OTHER_NAMES_OF_ROUNDS.isdisjoint(estimator.get_params())
    )


def is_parameter(name: str) -> bool:
    """Whether LightGBM knows this name or alias. It only warns of others, and has no public list."""
    with redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings(action="ignore"):
        lgb.Dataset(np.eye(2), params={name: "", "verbosity": 0}).construct()
    return "Unknown parameter" not in printed.getvalue()
