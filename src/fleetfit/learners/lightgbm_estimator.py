"""`LGBMClassifier` and `LGBMRegressor`, alone or at the end of a pipeline.

Settings that are known to give LightGBM's own result train on shared bins. All else goes to its own `fit`.
"""

import io
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import lightgbm as lgb
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.class_weight import compute_sample_weight

from fleetfit.data.table import take_rows
from fleetfit.evaluate.metrics import WEIGHTS
from fleetfit.learners.base import Fit
from fleetfit.learners.binning import LEAF_SIZE_NAMES, Source
from fleetfit.learners.estimator_fits import Inputs, PlainFit, with_rows_to_watch, within
from fleetfit.learners.lightgbm import PATIENCE_NAMES, LightGBMLearner, patience_in
from fleetfit.learners.memory import release_free_memory
from fleetfit.learners.problem import Problem
from fleetfit.models.third_party import lightgbm_estimator
from fleetfit.records import FINAL, Stop, Task

_SERVED = {
    *("num_leaves", "max_depth", "learning_rate", "n_estimators", "min_split_gain", "min_child_weight"),
    *("subsample", "subsample_freq", "colsample_bytree", "reg_alpha", "reg_lambda", "class_weight"),
    *(
        "bagging_fraction",
        "bagging_freq",
        "feature_fraction",
        "feature_fraction_bynode",
        "lambda_l1",
        "lambda_l2",
    ),
    *("min_gain_to_split", "min_sum_hessian_in_leaf", "max_delta_step", "path_smooth", "extra_trees"),
    *("cat_smooth", "cat_l2", "min_data_per_group", "max_cat_to_onehot", "max_cat_threshold"),
    *("max_bin", "min_data_in_bin", "subsample_for_bin", "is_unbalance", "scale_pos_weight", "random_state"),
    *("force_col_wise", "force_row_wise", "deterministic", "importance_type", "verbose", "verbosity"),
    *(*LEAF_SIZE_NAMES, *PATIENCE_NAMES, "early_stopping_min_delta"),
}
_SERVED_IN_PART = {"boosting_type", "objective", "n_jobs"}
_REGRESSION_OBJECTIVES = ("regression", "l2", "regression_l1", "l1", "huber", "poisson", "tweedie")
_OTHER_NAMES_OF_ROUNDS = {
    *("num_iterations", "num_iteration", "n_iter", "num_tree", "num_trees", "num_round", "num_rounds"),
    *("nrounds", "num_boost_round", "max_iter"),
}


class LightGBMEstimatorLearner(LightGBMLearner):
    """`threads` are for a fold's fit, if its estimator names no number. With 0, OpenMP decides."""

    def __init__(self, problem: Problem, estimator: Any, threads: int = 0) -> None:
        super().__init__(problem)
        self._type, self._settings, self._threads = type(estimator), estimator.get_params(), threads

    @staticmethod
    def suits_threads(estimator: Any, problem: Problem, searched: Iterable[str]) -> bool:
        """Whether all candidates of an estimator with no pipeline around it are likely to be served."""
        is_served = _is_served(type(estimator), estimator.get_params(), problem, problem.data.X)
        return (
            is_served
            and _SERVED.issuperset(searched)
            and problem.fit_params.keys() <= {"categorical_feature"}
        )

    def start(self, task: Task) -> Fit:
        """For an estimator with no pipeline around it. Rows are copied only if the fold has to be binned."""
        problem, data = self.problem, self.problem.data
        settings = self._settings | dict(task.candidate.params)  # A clone would take as long as a small fit.
        if task.fold != FINAL:  # LightGBM has one number of threads for the whole process.
            settings["n_jobs"] = self._threads_for(settings)
        rows_of = partial(take_rows, data.X)
        if self._can_share_bins(task, self._type, settings, data.X):
            return self._on_shared_bins(
                task, settings, rows_of, (), Inputs(None, None, None, problem.fit_params)
            )
        train, val = problem.split(task)
        fit_params = ({} if data.weights is None else {WEIGHTS: data.weights[train]}) | dict(
            problem.fit_params
        )
        inputs = Inputs(
            data.X if task.fold == FINAL else rows_of(train),
            rows_of(val),
            take_rows(data.y, train),
            fit_params,
        )
        return self._own_fit(task, self._type(**settings), inputs)

    def start_last_step(self, task: Task, estimator: Any, inputs: Inputs, key: Hashable | None) -> Fit:
        """On a fold's rows as a pipeline has transformed them. Equal keys stand for equal rows."""
        fold, settings = self.problem.split(task), estimator.get_params()
        usual = set() if self.problem.data.weights is None else {WEIGHTS}
        is_usual = inputs.fit_params.keys() - {"categorical_feature"} == usual
        is_usual = is_usual and not any(name.endswith(WEIGHTS) for name in self.problem.fit_params)
        if not (is_usual and self._can_share_bins(task, type(estimator), settings, inputs.train)):
            return self._own_fit(task, estimator, inputs)

        def rows_of(rows: np.ndarray) -> Any:
            if np.array_equal(rows, fold.val):
                return inputs.val
            return (
                inputs.train
                if np.array_equal(rows, fold.train)
                else take_rows(inputs.train, within(fold.train, rows))
            )

        return self._on_shared_bins(task, settings, rows_of, key, inputs)

    def _threads_for(self, settings: Mapping[str, Any]) -> int:
        return settings["n_jobs"] if (settings["n_jobs"] or 0) > 0 else self._threads

    def _can_share_bins(self, task: Task, kind: type, settings: Mapping[str, Any], X: Any) -> bool:
        """The final fit is always LightGBM's own. So is one that lacks a class, which has other outputs."""
        data = self.problem.data
        if task.fold == FINAL or not _is_served(kind, settings, self.problem, X):
            return False
        train = (self.problem.stopping_split if patience_in(settings) else self.problem.split)(task).train
        return data.classes is None or bool(
            np.bincount(data.encoded[train], minlength=len(data.classes)).all()
        )

    def _on_shared_bins(
        self,
        task: Task,
        settings: dict[str, Any],
        rows_of: Callable[[np.ndarray], Any],
        key: Hashable | None,
        inputs: Inputs,
    ) -> Fit:
        data, class_weight = self.problem.data, settings["class_weight"]

        def weights_of(rows: np.ndarray) -> np.ndarray | None:
            weights = self.problem.weights_of(rows)
            if class_weight is None:
                return weights
            by_class = compute_sample_weight(class_weight, data.classes[data.encoded[rows]])  # type: ignore[index]
            return by_class if weights is None else by_class * weights

        def model_of(text: str) -> Any:
            return inputs.assemble(lightgbm_estimator(text, data.classes, settings))

        others = ("class_weight", "importance_type", "n_jobs")
        params = {name: value for name, value in settings.items() if value is not None and name not in others}
        params["num_threads"] = self._threads_for(settings)
        categorical = inputs.fit_params.get("categorical_feature", "auto")
        source = Source(rows_of, weights_of, None if key is None else (key, repr(class_weight)), categorical)
        return self.boost(task, params, source, model_of)

    def _own_fit(self, task: Task, estimator: Any, inputs: Inputs) -> Fit:
        """If it is to stop early and was given no rows for that, it gets the fold's."""
        if task.fold == FINAL:  # The number of threads must not change under a running fit.
            self.folds.cache.clear()
            release_free_memory()
        settings, problem = estimator.get_params(), self.problem
        if not patience_in(settings) or inputs.fit_params.keys() & {"eval_set", "eval_X"}:
            return _OwnFit(problem, task, estimator, inputs)
        if task.fold == FINAL:
            rounds = dict.fromkeys(settings.keys() & {"n_estimators", *_OTHER_NAMES_OF_ROUNDS}, task.steps)
            estimator.set_params(**rounds, **dict.fromkeys(settings.keys() & PATIENCE_NAMES))
            return _OwnFit(problem, task, estimator, inputs)
        inputs, X, y, weights = with_rows_to_watch(problem, task, inputs)
        watching = {"eval_X": X, "eval_y": y}
        watching["eval_sample_weight"] = None if weights is None else [weights]
        return _OwnFit(
            problem, task, estimator, replace(inputs, fit_params={**inputs.fit_params, **watching})
        )


class _Stopped(Exception):
    pass


class _OwnFit(PlainFit):
    def advance(self, until: int | None, stop: Stop) -> None:
        def heed(progress: Any) -> None:
            if stop.is_set():
                raise _Stopped

        estimator, inputs = self._estimator, self._inputs
        callbacks = [*(inputs.fit_params.get("callbacks") or ()), heed]
        with suppress(_Stopped):
            estimator.fit(inputs.train, inputs.y, **{**inputs.fit_params, "callbacks": callbacks})
            self.step = self.best_step = estimator.best_iteration_ or estimator.n_iter_
            self.finished = True


def _is_served(kind: type, settings: Mapping[str, Any], problem: Problem, X: Any) -> bool:
    data = problem.data
    if data.encoded is None or kind is not (
        lgb.LGBMRegressor if data.classes is None else lgb.LGBMClassifier
    ):
        return False
    if data.classes is None:
        has_usual_loss = (
            settings["objective"] in (None, *_REGRESSION_OBJECTIVES) and not settings["class_weight"]
        )
    else:
        has_usual_loss = settings["objective"] in (None, "binary" if len(data.classes) == 2 else "multiclass")
    counts = (settings.get(name, 1) for name in ("n_estimators", *LEAF_SIZE_NAMES))
    is_array = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"
    return (
        has_usual_loss
        and data.encoded.ndim == 1
        and settings.keys() <= _SERVED | _SERVED_IN_PART
        and settings["boosting_type"] == "gbdt"
        and isinstance(settings["random_state"], Integral | None)
        and all(isinstance(count, Integral) and int(count) > 0 for count in counts)
        and (
            is_array
            or isinstance(X, pd.DataFrame)
            or (sparse.issparse(X) and X.format == "csr" and X.dtype.kind == "f")
        )
    )


def is_parameter(name: str) -> bool:
    """Whether LightGBM knows this name or alias. It only warns of others, and has no public list."""
    with redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings(action="ignore"):
        lgb.Dataset(np.eye(2), params={name: "", "verbosity": 0}).construct()
    return "Unknown parameter" not in printed.getvalue()
