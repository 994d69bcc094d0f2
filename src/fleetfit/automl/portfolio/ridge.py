"""Ridge regression, for texts and categories of many levels."""

from fleetfit.automl.portfolio.base import Params, Portfolio
from fleetfit.learners.linear import LINK_FOLDS, LinearLearner
from fleetfit.learners.problem import Problem

_ALPHAS = (1.5, 0.3, 6.0)
_MIN_STEPS, _USUAL_STEPS, _MAX_STEPS = 8, 25, 50
_MAX_COEFFICIENTS = 4_000_000


class LinearPortfolio(Portfolio):
    name = "linear"
    least_share = 0.1

    def starts(self) -> list[Params]:
        shape = self.shape
        is_suited = (
            shape.has_many_levels and not shape.variant and shape.loss.name != "quantile"
        )  # It gives means.
        is_small = (shape.inputs + shape.terms) * shape.outputs <= _MAX_COEFFICIENTS
        return [{"alpha": alpha, "max_iter": _MAX_STEPS} for alpha in _ALPHAS if is_suited and is_small]

    def sized(self, params: Params, rows: int, seconds: float) -> Params:
        affordable = int(seconds / self.step_seconds(params, rows))
        return params if affordable >= _USUAL_STEPS else params | {"max_iter": max(affordable, _MIN_STEPS)}

    def steps(self, params: Params, rows: int) -> float:
        return float(min(params["max_iter"], _USUAL_STEPS))

    def step_seconds(self, params: Params, rows: int) -> float:
        shape = self.shape
        columns = (
            (1 if shape.outputs == 2 else shape.outputs) * (LINK_FOLDS + 1)
            if shape.is_classification
            else shape.outputs
        )
        products = rows * (shape.filled + shape.terms_a_row) * (2 + 0.3 * columns) * 1e-9
        return 1e-4 + products + (rows + shape.inputs + shape.terms) * columns * 5e-9

    def setup_seconds(self, params: Params, rows: int) -> float:
        return 0.005 + rows * (self.shape.filled + self.shape.terms_a_row + 10) * 2e-8

    def learner(self, problem: Problem) -> LinearLearner:
        return LinearLearner(problem)
