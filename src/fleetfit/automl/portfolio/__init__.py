"""The automatic search's model families. A new one is a `Portfolio` in a file here, and an entry below."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from fleetfit.automl.portfolio.base import Params, Portfolio
from fleetfit.automl.portfolio.boosting import BoostPortfolio
from fleetfit.automl.portfolio.forests import ForestPortfolio
from fleetfit.automl.portfolio.kernel_ridge import KernelPortfolio
from fleetfit.automl.portfolio.nets import NetPortfolio
from fleetfit.automl.portfolio.ridge import LinearPortfolio
from fleetfit.automl.shape import GENERATED, SCREENED, Shape
from fleetfit.errors import InputError
from fleetfit.learners.base import Fit, Learner
from fleetfit.learners.derived import MakeLearner, ScreenedColumns, ScreenedLearner, StandardisedLearner
from fleetfit.learners.evaluator import FitEvaluator
from fleetfit.learners.features import GeneratedFolds, GeneratedLearner
from fleetfit.learners.memory import FoldCache, remembering
from fleetfit.learners.problem import Problem
from fleetfit.learners.time_views import TimeView, TimeViewLearner, TimeViews, pop_view
from fleetfit.records import Task

PORTFOLIOS: tuple[type[Portfolio], ...] = (
    BoostPortfolio,
    NetPortfolio,
    LinearPortfolio,
    ForestPortfolio,
    KernelPortfolio,
)


def portfolios_for(model: str, shape: Shape, is_plain: bool = False) -> list[Portfolio]:
    """The families that take part. A plain net sees the table as it is."""
    shapes = [shape.screened(), shape] if shape.is_wide and not is_plain else [shape]
    portfolios = [
        portfolio(each) for each in shapes for portfolio in PORTFOLIOS if model in ("auto", portfolio.name)
    ]
    if shape.takes_features and model != "net":
        portfolios.insert(1, BoostPortfolio(shape.generated()))
    if shape.takes_features and shape.has_many_levels and model != "boost" and not is_plain:
        portfolios.append(NetPortfolio(shape.generated()))
    if suited := [portfolio for portfolio in portfolios if portfolio.starts()]:
        return suited
    raise InputError(f'The model {model!r} cannot predict a target of several columns. Use "auto" or "net".')


def portfolio_type(family: str) -> type[Portfolio]:
    """A trial's family is its portfolio's name, and then the variant of the table that it saw."""
    return next(each for each in PORTFOLIOS if family.startswith(each.name))


def portfolio_of(family: str, shape: Shape) -> Portfolio:
    """By its label, whether or not it would take part."""
    portfolio = portfolio_type(family)
    variants = {SCREENED: shape.screened, GENERATED: shape.generated, "": lambda: shape}
    return portfolio(variants[family.removeprefix(portfolio.name)]())


def evaluator_for(problem: Problem, portfolios: Iterable[Portfolio], views: TimeViews) -> FitEvaluator:
    screened, generated = ScreenedColumns(problem), GeneratedFolds(problem)
    return FitEvaluator(
        problem,
        {each.label: PortfolioLearner(problem, each, screened, generated, views) for each in portfolios},
    )


def split_params(recorded: Mapping[str, Any]) -> tuple[Params, bool, TimeView | None]:
    """A trial's own configuration, whether it trains on the target's square root, and its view of time."""
    params = dict(recorded)
    return params, params.pop("target", None) == "sqrt", pop_view(params)


class PortfolioLearner(Learner):
    """Fits a portfolio's configurations as they are recorded."""

    def __init__(
        self,
        problem: Problem,
        portfolio: Portfolio,
        screened: ScreenedColumns,
        generated: GeneratedFolds,
        views: TimeViews,
    ) -> None:
        super().__init__(replace(problem, memory=problem.memory.share(portfolio.cache_share)))
        self._portfolio, self._screened, self._generated, self._views = portfolio, screened, generated, views
        self._learners: FoldCache[Learner] = remembering(1 if problem.data.is_large else 2)

    def start(self, task: Task) -> Fit:
        params, on_roots, view = split_params(task.candidate.params)
        candidate = replace(task.candidate, params=self._portfolio.fit_params(params))
        learner = self._learners.get((on_roots, view), partial(self._open, on_roots, view))
        return learner.start(replace(task, candidate=candidate))

    def _open(self, on_roots: bool, view: TimeView | None) -> Learner:
        portfolio = self._portfolio
        make: MakeLearner = portfolio.learner
        if on_roots or not portfolio.standardises:
            make = partial(StandardisedLearner, make, loss=portfolio.shape.loss, on_roots=on_roots)
        if portfolio.shape.is_screened:
            make = partial(ScreenedLearner, make, self._screened, view)
        if portfolio.shape.source:
            make = partial(GeneratedLearner, make, self._generated, view)
        if view is not None:
            make = partial(TimeViewLearner, make, self._views, view)
        return make(self.problem)
