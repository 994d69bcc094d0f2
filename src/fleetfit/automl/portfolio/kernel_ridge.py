"""Kernel ridge regression, for small tables."""

from fleetfit.automl.portfolio.base import Params, Portfolio
from fleetfit.learners.kernel import KernelLearner, distillation_sizes
from fleetfit.learners.problem import Problem

_STARTS: tuple[Params, ...] = (
    {"bandwidth": 0.5, "ridge": 0.1, "solves": 3, "target": "sqrt"},
    {"bandwidth": 1.0, "ridge": 0.3, "solves": 3, "target": "sqrt"},
    {"bandwidth": 0.5, "ridge": 0.03, "solves": 4, "target": "sqrt"},
    {"bandwidth": 1.0, "ridge": 0.02, "solves": 3},
)
_MAX_ROWS, _MAX_INPUTS, _MAX_OUTPUTS = 2500, 500, 12


class KernelPortfolio(Portfolio):
    name = "kernel"
    least_share = 0.1

    def starts(self) -> list[Params]:
        shape = self.shape
        is_small = shape.rows <= _MAX_ROWS and shape.inputs <= _MAX_INPUTS and shape.outputs <= _MAX_OUTPUTS
        is_small &= not (shape.source or shape.terms)
        return list(_STARTS) if is_small and shape.loss.name != "quantile" else []  # It gives means.

    def steps(self, params: Params, rows: int) -> float:
        return float(params["solves"])

    def step_seconds(self, params: Params, rows: int) -> float:
        products = self.shape.inputs * (1 + (self.shape.outputs if self.shape.outputs > 2 else 1))
        solving = 5e-4 + rows**2 * (3e-9 + products * 1.2e-11 + rows * 3e-12)
        planes, samples = distillation_sizes(rows)
        inputs = self.shape.inputs
        distilling = samples * ((planes + inputs) ** 2 * 2.5e-11 + rows * (2e-9 + inputs * 2e-11))
        return solving + distilling / self.steps(params, rows)  # which is done once, after the last step

    def for_all_rows(self, params: Params) -> tuple[Params, float]:
        return params, min(1.5 * _MAX_ROWS / self.shape.rows, 1.0)

    def learner(self, problem: Problem) -> KernelLearner:
        return KernelLearner(problem)
