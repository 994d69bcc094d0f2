"""Which views of time get the search's trials. A small, quick model tries each on the forward folds."""

import math
from collections.abc import Callable, Iterator
from statistics import fmean

from fleetfit.automl.portfolio.base import Params, Portfolio
from fleetfit.learners.evaluator import FitEvaluator
from fleetfit.learners.problem import Problem
from fleetfit.learners.time_views import TimeView, TimeViews
from fleetfit.records import Candidate, Stop, Task

_HALF_LIVES = (0.4, 0.12)
_MAX_LAG, _MAX_VIEWS = 0.04, 3
_MIN_GAIN_FOR_RECENCY = 0.01
_MIN_ROWS, _N_PROBES = 2000, 8
_PROBE: Params = {"learning_rate": 0.15, "n_estimators": 60, "num_leaves": 24, "feature_fraction": 0.8}


def choose_views(
    problem: Problem,
    evaluator: FitEvaluator,
    portfolio: Portfolio,
    views: TimeViews,
    seconds: float,
    has_time: Callable[[], bool],
) -> list[TimeView]:
    """The best, and those that come close. The trials are sized for `seconds`, and end with `has_time`."""
    params, rows = _probe(portfolio), len(problem.folds[-1].train)
    cost = portfolio.steps(params, rows) * portfolio.step_seconds(params, rows) + portfolio.setup_seconds(
        params, rows
    )
    share = min(max(seconds / (_N_PROBES * len(problem.folds) * cost), _MIN_ROWS / rows), 1.0)
    loss_name = list(problem.scoring.scorers)[-1]
    losses: dict[TimeView, float] = {}

    def try_out(view: TimeView) -> None:
        if view in losses or (losses and not has_time()):
            return
        candidate = Candidate(params | view._asdict(), {}, portfolio.label, share=share)
        outcomes = [
            evaluator.evaluate(Task(0, fold, candidate, problem.seed), Stop()).outcome
            for fold in range(len(problem.folds))
        ]
        loss = -fmean(each.scores.get(loss_name, each.score) for each in outcomes)
        losses[view] = (loss if math.isfinite(loss) else math.inf) * (
            1 + _MIN_GAIN_FOR_RECENCY * bool(view.half_life)
        )

    def best() -> TimeView:
        return min(losses, key=losses.__getitem__)

    for view in _first_views(problem, views):
        try_out(view)
    if views.dates:
        try_out(best()._replace(cycles="yearly" if best().cycles == "weekly" else "weekly"))
    for half_life in _HALF_LIVES:
        try_out(best()._replace(half_life=half_life))
        if not best().half_life:
            break
    close = sorted(
        (view for view in losses if losses[view] <= (1 + _MAX_LAG) * losses[best()]), key=losses.__getitem__
    )
    return close[: 1 if problem.data.is_large else _MAX_VIEWS]


def _probe(portfolio: Portfolio) -> Params:
    start = portfolio.starts()[0]
    return start | (_PROBE if portfolio.name == "boost" else {"epochs": 8, "embedding_bins": 0})


def _first_views(problem: Problem, views: TimeViews) -> Iterator[TimeView]:
    """A trend is tried beside the yearly cycle, which it could otherwise be taken for."""
    short = TimeView(cycles="weekly" if views.dates else "yearly")
    if len(views.clocks):
        yield short._replace(clock="none")
    yield short
    if views.allows_a_trend:
        if problem.data.encoded.min() >= 0:
            yield TimeView("growth")
        if problem.scoring.main.loss.is_in_target_units:  # type: ignore[union-attr]
            yield TimeView("trend")
    if views.dates:
        yield TimeView("none")
