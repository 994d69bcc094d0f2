"""Extremely randomised trees, for narrow tables."""

import math

from fleetfit.automl.portfolio.base import Params, Portfolio
from fleetfit.learners.base import Learner
from fleetfit.learners.problem import Problem

_STARTS = ((32, 5, 0.6), (64, 5, 0.8), (48, 8, 0.6), (96, 5, 0.4))  # trees, rows in a leaf, share of columns
_MIN_TREES = 16
_MAX_INPUTS = 64
_MAX_LEAF_VALUES = 60_000  # in one tree; beyond it, forests are slow and their files large


class ForestPortfolio(Portfolio):
    name = "forest"
    least_share = 0.06
    is_trees = True

    def starts(self) -> list[Params]:
        shape = self.shape
        if shape.source or shape.terms:
            return []
        if shape.inputs > _MAX_INPUTS or shape.rows * shape.outputs > _MAX_LEAF_VALUES or shape.is_pixels:
            return []
        if shape.loss.name == "quantile":  # Its leaves hold means.
            return []
        return [
            {"n_estimators": trees, "min_samples_leaf": leaf, "max_features": share}
            for trees, leaf, share in _STARTS
        ]

    def sized(self, params: Params, rows: int, seconds: float) -> Params:
        affordable = int(seconds / self.step_seconds(params, rows))
        return params | {"n_estimators": min(params["n_estimators"], max(affordable, _MIN_TREES))}

    def steps(self, params: Params, rows: int) -> float:
        return float(params["n_estimators"])

    def step_seconds(self, params: Params, rows: int) -> float:
        depth = math.log2(1 + rows / params["min_samples_leaf"])
        return float(4e-4 + rows * depth * (2 + params["max_features"] * self.shape.inputs) * 8e-9)

    def for_all_rows(self, params: Params) -> tuple[Params, float]:
        return params, min(2 * _MAX_LEAF_VALUES / (self.shape.rows * self.shape.outputs), 1.0)

    def learner(self, problem: Problem) -> Learner:
        from fleetfit.learners.forest import ForestLearner  # scikit-learn's trees are slow to import.

        return ForestLearner(problem)
