"""Boosted trees. Time is traded for quality through the learning rate."""

import math
from collections.abc import Mapping
from statistics import fmean

import numpy as np

from fleetfit.automl.portfolio.base import Params, Portfolio
from fleetfit.automl.shape import Shape
from fleetfit.learners.lightgbm import LightGBMLearner
from fleetfit.learners.problem import Problem
from fleetfit.records import Trial
from fleetfit.search.ranges import Choice, Float, Int, Scalar

_HIGHEST_RATE = 0.25
_MAX_LEAVES, _LONG_PATH = 512, 25.0  # rounds times rate, beyond which the trees seem too small
_MIN_LEAVES = 16  # that a large tree is cut down to
_MIN_LEAF_ROWS = 3  # also for a trial that an earlier release recorded with fewer
_MIN_ROUNDS, _MAX_ROUNDS = 80, 10_000
_ROWS_TO_BIN_BY, _CELLS_TO_BIN_BY = 50_000, 2_500_000
_MAX_COLUMNS_FINELY_BINNED = 500
_HISTOGRAM_MEGABYTES = 64

_USUAL: Params = {
    "learning_rate": 0.04,
    "n_estimators": _MAX_ROUNDS,
    "num_leaves": 31,
    "min_data_in_leaf": 10,
    "feature_fraction": 0.6,
    "bagging_fraction": 1.0,
    "lambda_l2": 1.0,
    "path_smooth": 0.0,
    "extra_trees": False,
    "max_bin": 255,
    "max_cat_to_onehot": 8,
}
# LightGBM's defaults. They are always tried first, and as they are.
UNTUNED: Params = _USUAL | {
    "learning_rate": 0.1,
    "n_estimators": 100,
    "min_data_in_leaf": 20,
    "feature_fraction": 1.0,
    "lambda_l2": 0.0,
    "max_cat_to_onehot": 4,
    "min_data_per_group": 100,
}
_ESTIMATOR_NAMES = {
    "min_data_in_leaf": "min_child_samples",
    "feature_fraction": "colsample_bytree",
    "bagging_fraction": "subsample",
    "bagging_freq": "subsample_freq",
    "lambda_l2": "reg_lambda",
    "bin_construct_sample_cnt": "subsample_for_bin",
}


class BoostPortfolio(Portfolio):
    name = "boost"
    least_share = 0.2
    size_names = ("num_leaves",)
    cache_share = 0.4
    is_trees = steps_grow_with_rows = stops_early = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self._trees_a_round = shape.outputs if shape.outputs > 2 else 1
        self._path_factor = 1.0
        self._rows_to_bin_by = int(np.clip(_CELLS_TO_BIN_BY / max(shape.filled, 1), 500, _ROWS_TO_BIN_BY))

    def starts(self) -> list[Params]:
        has_several_targets = not self.shape.is_classification and self.shape.outputs > 1
        return [] if has_several_targets else [UNTUNED] * (not self.shape.source) + self.measured_starts()

    def traits(self, params: Params) -> set[str]:
        leaves = params["num_leaves"]
        size = "small" if leaves < 16 else "large" if leaves > 40 else "middling"
        return {size, "random" if params["extra_trees"] else "greedy"}

    def ranges(self) -> Mapping[str, Scalar]:
        return {
            "learning_rate": Float(0.01, 0.08, log=True),
            "num_leaves": Int(3, _MAX_LEAVES, log=True),
            "min_data_in_leaf": Int(_MIN_LEAF_ROWS, 200, log=True),
            "feature_fraction": Float(0.15, 1.0),
            "bagging_fraction": Float(0.5, 1.0),
            "lambda_l2": Float(0.01, 30.0, log=True),
            "path_smooth": Choice(0.0, 3.0, 15.0),
            "extra_trees": Choice(False, True),
            "max_bin": Choice(63, 255, 1023),
            "max_cat_to_onehot": Choice(4, 8, 64),
        }

    def follow_up(self, trial: Trial) -> Params:
        rate = min(trial.params["learning_rate"], 0.03)
        params = {name: value for name, value in trial.params.items() if name != "min_data_per_group"}
        return params | {"learning_rate": rate, "n_estimators": _MAX_ROUNDS}

    def enlarged(self, trial: Trial) -> Params | None:
        path = fmean(fold.best_step for fold in trial.folds) * trial.params["learning_rate"]
        if path < _LONG_PATH or trial.params["num_leaves"] >= _MAX_LEAVES:
            return None
        return self.follow_up(trial) | {"num_leaves": min(4 * trial.params["num_leaves"], _MAX_LEAVES)}

    def sized(self, params: Params, rows: int, seconds: float) -> Params:
        params, is_untuned = dict(params), params == UNTUNED
        if self.shape.columns > _MAX_COLUMNS_FINELY_BINNED and not self.shape.is_sparse:
            params["max_bin"] = 63
        elif self.shape.is_large:  # there is room for one binning
            params["max_bin"] = _USUAL["max_bin"]
        while not is_untuned and (needed := self.seconds(params, rows)) > seconds:
            smaller = params | {"num_leaves": params["num_leaves"] // 2}
            if params["learning_rate"] < _HIGHEST_RATE:
                params["learning_rate"] = min(round(params["learning_rate"] * 1.15, 4), _HIGHEST_RATE)
            elif smaller["num_leaves"] >= _MIN_LEAVES and self.seconds(smaller, rows) < 0.9 * needed:
                params = smaller  # On many rows it is not so, as small trees need more rounds.
            else:
                affordable = int(seconds / self.step_seconds(params, rows))
                return params | {"n_estimators": max(affordable, _MIN_ROUNDS)}
        return params

    def steps(self, params: Params, rows: int) -> float:
        to_converge = self._path_factor * _path(params, rows) / params["learning_rate"] + _patience(params)
        return float(min(to_converge, params["n_estimators"]))

    def step_seconds(self, params: Params, rows: int) -> float:
        leaves = max(min(params["num_leaves"], rows / params["min_data_in_leaf"] / 1.5), 2)
        words = self.shape.common_words / 8  # They have two bins, and are mostly 0.
        columns, filled = (
            params["feature_fraction"] * (each + words) for each in (self.shape.columns, self.shape.filled)
        )
        splitting = leaves * (5 + columns * (0.3 if params["extra_trees"] else 0.8)) * 1e-6
        summing = rows * (8 + math.log2(leaves) * (1.2 + 0.35 * filled)) * 1e-9
        return 4e-5 + self._trees_a_round * (2e-5 + splitting + summing)

    def setup_seconds(self, params: Params, rows: int) -> float:
        cells = self.shape.filled if self.shape.is_sparse else (self.shape.filled + self.shape.columns) / 2
        return (cells + self.shape.common_words / 4) * (
            3e-5 + rows * 4e-8 + min(rows, self._rows_to_bin_by) * 1e-7
        )

    def observe(self, trial: Trial, rows: int) -> None:
        """Learn how long boosting goes on here. A fit that ran out of time gives only a lower bound."""
        params = dict(trial.params)
        path = fmean(fold.best_step for fold in trial.folds) * params["learning_rate"]
        factor = max(path, 1.0) / _path(params, rows)
        has_converged = all(fold.step - fold.best_step >= _patience(params) for fold in trial.folds)
        factor *= 1 if has_converged or params == UNTUNED else 1.5
        if has_converged or factor > self._path_factor:
            self._path_factor = factor**0.75 * self._path_factor**0.25

    def learner(self, problem: Problem) -> LightGBMLearner:
        return LightGBMLearner(problem)

    def fit_params(self, params: Params) -> Params:
        return params | {
            "early_stopping_round": _patience(params),
            # Where the classes can be told apart for certain, the loss would never stop falling.
            "early_stopping_min_delta": 1e-5 if self.shape.is_classification else 0.0,
            "min_data_in_leaf": max(params["min_data_in_leaf"], _MIN_LEAF_ROWS),
            "bagging_freq": int(params["bagging_fraction"] < 0.95),
            "min_data_per_group": params.get("min_data_per_group", 20),
            "bin_construct_sample_cnt": self._rows_to_bin_by,
            "histogram_pool_size": _HISTOGRAM_MEGABYTES,
            # Bounds a leaf's step, which for a rare class would otherwise be huge.
            "max_delta_step": 4.0 if self.shape.is_classification else 0.0,
            **({} if self.shape.is_classification else self.shape.loss.lightgbm_params()),
        }

    def settings(self, params: Params, steps: int) -> Params:
        """For `LGBMClassifier` or `LGBMRegressor`."""
        settings = self.fit_params(params) | {"n_estimators": steps}
        unneeded = ("early_stopping_round", "early_stopping_min_delta", "histogram_pool_size")
        return {
            _ESTIMATOR_NAMES.get(name, name): each for name, each in settings.items() if name not in unneeded
        }


def _path(params: Params, rows: int) -> float:
    """Rounds times rate until the loss stops falling: longer for more rows, shorter for larger trees."""
    randomness = 2 if params["extra_trees"] else 1
    return float(randomness * 0.22 * math.sqrt(rows) * (20 / params["num_leaves"]) ** 0.4)


def _patience(params: Params) -> int:
    return round(10 + 2 / params["learning_rate"])
