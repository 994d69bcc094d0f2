"""`LGBMClassifier` and `LGBMRegressor`, alone or at the end of a pipeline, evaluated on binned folds."""

from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.class_weight import compute_sample_weight

from fleetfit.evaluate.boosting import PATIENCE_NAMES, BinnedFolds, BoosterModel, BoostingFit, patience_in
from fleetfit.evaluate.estimators import Inputs, PlainFit
from fleetfit.evaluate.fits import Fit
from fleetfit.evaluate.problem import Problem, take_rows
from fleetfit.records import FINAL, Task

_ROUNDS_ALWAYS_MADE = 100
_USUAL_PATIENCE = 50
_NAMES_OF_NO_METRIC = ("None", "na", "null", "custom")
_OTHER_NAMES_OF_ROUNDS = {
    *("num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round", "num_rounds"),
    *("nrounds", "num_boost_round", "max_iter"),
}


class _FoldModel(BaseEstimator):
    """A fold's booster with the methods of a fitted estimator."""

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
        return self.model.outputs(X)


class FoldClassifier(ClassifierMixin, _FoldModel):
    @property
    def classes_(self) -> Any:
        return self.model.classes_

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.model.outputs(X)

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class _EstimatorBoostingFit(BoostingFit):
    inputs: Inputs

    def model(self) -> Any:
        model = super().model()
        return self.inputs.assemble((FoldRegressor if model.classes_ is None else FoldClassifier)(model))


class LightGBMStarter:
    """With `stop_unasked`, a fit of more than 100 rounds stops after 50 that bring no gain."""

    def __init__(self, problem: Problem, cache_bytes: int, stop_unasked: bool) -> None:
        self._problem, self._stop_unasked = problem, stop_unasked
        self._folds = BinnedFolds(problem, cache_bytes)

    def start(self, task: Task, estimator: Any, inputs: Inputs, source_key: Any) -> Fit:
        if not self._suits(estimator, inputs):
            return PlainFit(self._problem, task, estimator, inputs)
        params = self._booster_params(estimator)
        if task.fold == FINAL:
            if patience_in(params):
                switched_off = {name: None for name in PATIENCE_NAMES if name in estimator.get_params()}
                estimator.set_params(n_estimators=task.steps, **switched_off)
            return PlainFit(self._problem, task, estimator, inputs)
        fold = self._problem.split(task)

        def source(rows: np.ndarray) -> Any:
            if np.array_equal(rows, fold.held):
                return inputs.held
            if np.array_equal(rows, fold.train):
                return inputs.train
            return take_rows(inputs.train, pd.Index(fold.train).get_indexer(rows))

        def weigh(rows: np.ndarray) -> np.ndarray | None:
            weights = self._problem.weights_of(rows)
            if getattr(estimator, "class_weight", None) is None:
                return weights
            by_class = compute_sample_weight(estimator.class_weight, take_rows(self._problem.y, rows))
            return by_class if weights is None else by_class * weights

        key = None if source_key is None else (source_key, repr(estimator.class_weight))
        params, binned = self._folds.prepare(task, params, source, source_key=key, weigh=weigh)
        fit = _EstimatorBoostingFit(self._problem, task, params, binned, source)
        fit.inputs = inputs
        return fit

    def _suits(self, estimator: Any, inputs: Inputs) -> bool:
        """Anything beyond the usual is left to LightGBM's own `fit`."""
        problem = self._problem
        usual_kind = lgb.LGBMRegressor if problem.classes is None else lgb.LGBMClassifier
        usual_fit_params = set() if problem.weights is None else {"sample_weight"}
        return (
            type(estimator) is usual_kind
            and problem.truth is not None
            and problem.truth.ndim == 1
            and not callable(estimator.objective)
            and estimator.get_params().get("metric") not in _NAMES_OF_NO_METRIC
            and not isinstance(inputs.train, list)
            and inputs.fit_params.keys() == usual_fit_params
            and _OTHER_NAMES_OF_ROUNDS.isdisjoint(estimator.get_params())
        )

    def _booster_params(self, estimator: Any) -> dict[str, Any]:
        params = {name: value for name, value in estimator.get_params().items() if value is not None}
        for name in ("class_weight", "importance_type"):
            params.pop(name, None)
        params["num_threads"] = max(params.pop("n_jobs", params.get("num_threads", 0)), 0)
        if not isinstance(params.get("random_state", 0), int | np.integer):
            params["random_state"] = int(np.random.default_rng(params["random_state"]).integers(2**31))
        is_long = estimator.n_estimators > _ROUNDS_ALWAYS_MADE and estimator.boosting_type != "dart"
        if self._stop_unasked and is_long and params.keys().isdisjoint(PATIENCE_NAMES):
            params["early_stopping_round"] = _USUAL_PATIENCE
        return params
