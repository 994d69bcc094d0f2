"""The automatic search's model families. A new one is a `Portfolio` in a file here, and an entry below."""

from dataclasses import replace
from functools import partial

from fleetfit.automl.portfolio.base import Portfolio
from fleetfit.automl.portfolio.boosting import BoostPortfolio
from fleetfit.automl.portfolio.forests import ForestPortfolio
from fleetfit.automl.portfolio.kernel_ridge import KernelPortfolio
from fleetfit.automl.portfolio.nets import NetPortfolio
from fleetfit.automl.shape import Shape
from fleetfit.errors import InputError
from fleetfit.learners.base import Fit, Learner
from fleetfit.learners.derived import MakeLearner, ScreenedColumns, ScreenedLearner, StandardisedLearner
from fleetfit.learners.memory import FoldCache, remembering
from fleetfit.learners.problem import Problem
from fleetfit.records import Task

PORTFOLIOS: tuple[type[Portfolio], ...] = (BoostPortfolio, NetPortfolio, ForestPortfolio, KernelPortfolio)


def portfolios_for(model: str, shape: Shape) -> list[Portfolio]:
    """The families that take part. Nets alone are meant for export, so they screen no columns."""
    shapes = [shape.screened(), shape] if shape.is_wide and model != "net" else [shape]
    portfolios = [
        portfolio(each) for each in shapes for portfolio in PORTFOLIOS if model in ("auto", portfolio.name)
    ]
    if suited := [portfolio for portfolio in portfolios if portfolio.starts()]:
        return suited
    raise InputError(f'The model {model!r} cannot predict a target of several columns. Use "auto" or "net".')


class PortfolioLearner(Learner):
    """Fits a portfolio's configurations as they are recorded, on the target or on its square root."""

    def __init__(self, problem: Problem, portfolio: Portfolio, screened: ScreenedColumns) -> None:
        super().__init__(replace(problem, memory=problem.memory.share(portfolio.cache_share)))
        self._portfolio, self._screened = portfolio, screened
        self._learners: FoldCache[Learner] = remembering(2)

    def start(self, task: Task) -> Fit:
        params = dict(task.candidate.params)
        on_roots = params.pop("target", None) == "sqrt"
        candidate = replace(task.candidate, params=self._portfolio.fit_params(params))
        return self._learners.get(on_roots, partial(self._open, on_roots)).start(
            replace(task, candidate=candidate)
        )

    def _open(self, on_roots: bool) -> Learner:
        portfolio = self._portfolio
        make: MakeLearner = portfolio.learner
        if portfolio.shape.is_screened:
            make = partial(ScreenedLearner, make, self._screened)
        if on_roots or not portfolio.standardises:
            make = partial(StandardisedLearner, make, on_roots=on_roots)
        return make(self.problem)
