"""Which views of time a blend gets, and their shares. A small, quick model tries each on the forward folds.

Those folds are one stretch of time, and the next may favour another view. So views that come close share the
blend, and those that a season could flatter carry a handicap.
"""

import math
from collections.abc import Callable, Iterator
from statistics import fmean

import numpy as np

from fleetfit.automl.portfolio.base import Params, Portfolio
from fleetfit.learners.evaluator import FitEvaluator
from fleetfit.learners.problem import Problem
from fleetfit.learners.time_views import TimeView, TimeViews
from fleetfit.records import Candidate, Stop, Task

_HALF_LIVES = (0.4, 0.12)
_MAX_LAG, _LAG_A_FACTOR_OF_E, _MAX_VIEWS = 0.15, 0.1, 3
_HANDICAP, _HANDICAP_OF_A_YOUNG_TREND = 0.02, 0.1
_MIN_DAYS_FOR_A_YEAR = 330
_MIN_ROWS, _N_PROBES = 2000, 8
_PROBE: Params = {"learning_rate": 0.15, "n_estimators": 60, "num_leaves": 24, "feature_fraction": 0.8}


def choose_views(
    problem: Problem,
    evaluator: FitEvaluator,
    portfolio: Portfolio,
    views: TimeViews,
    seconds: float,
    has_time: Callable[[], bool],
) -> dict[TimeView, float]:
    """The best first, and no two with the same clock. The trials are sized for `seconds`."""
    params, rows, n_folds = _probe(portfolio), len(problem.folds[-1].train), len(problem.folds)
    cost = portfolio.seconds(params, rows) + portfolio.setup_seconds(params, rows)
    share = min(max(seconds / (_N_PROBES * n_folds * cost), _MIN_ROWS / rows), 1.0)
    loss_name, has_a_year = list(problem.scoring.scorers)[-1], _spans_a_year(problem, views)
    losses: dict[TimeView, float] = {}

    def try_out(view: TimeView) -> None:
        if view in losses or (losses and not has_time()):
            return
        candidate = Candidate(params | view._asdict(), {}, portfolio.label, share=share)
        results = (
            evaluator.evaluate(Task(0, fold, candidate, problem.seed), Stop()) for fold in range(n_folds)
        )
        loss = -fmean(each.outcome.scores.get(loss_name, each.outcome.score) for each in results)
        losses[view] = loss * (1 + _handicap(view, has_a_year)) if math.isfinite(loss) else math.inf

    def best() -> TimeView:
        return min(losses, key=losses.__getitem__)

    for view in _first_views(problem, views, has_a_year):
        try_out(view)
    if views.dates:
        longest = best()._replace(cycles="yearly" if has_a_year else "monthly")
        try_out(longest if best().cycles == "weekly" else best()._replace(cycles="weekly"))
    for half_life in _HALF_LIVES:
        try_out(best()._replace(half_life=half_life))
        if not best().half_life:
            break
    return _shares(losses, 1 if problem.data.is_large else _MAX_VIEWS)


def _probe(portfolio: Portfolio) -> Params:
    start = portfolio.starts()[0]
    return start | (_PROBE if portfolio.name == "boost" else {"epochs": 8, "embedding_bins": 0})


def _spans_a_year(problem: Problem, views: TimeViews) -> bool:
    """In less, the months to come are ones that no training row has."""
    days = (problem.data.table.numbers[:, parts["days"]] for parts in views.dates)
    return all(np.nanmax(each) - np.nanmin(each) >= _MIN_DAYS_FOR_A_YEAR for each in days)


def _first_views(problem: Problem, views: TimeViews, has_a_year: bool) -> Iterator[TimeView]:
    """A trend is tried beside the yearly cycle, which it could otherwise be taken for."""
    shortest = TimeView(cycles="weekly" if views.dates else "yearly")
    longest = TimeView() if has_a_year else shortest
    if len(views.clocks):
        yield shortest._replace(clock="none")
    yield shortest
    if views.allows_a_trend and problem.data.encoded.min() >= 0:
        yield longest._replace(clock="growth")
    if views.allows_a_trend and problem.scoring.main.loss.is_in_target_units:  # type: ignore[union-attr]
        yield longest._replace(clock="trend")
    if views.dates:
        yield longest._replace(clock="none")


def _handicap(view: TimeView, has_a_year: bool) -> float:
    is_young_trend = view.clock in ("trend", "growth") and not has_a_year
    extras = (view.clock == "level") + (view.cycles == "monthly") + bool(view.half_life)
    return _HANDICAP * extras + _HANDICAP_OF_A_YOUNG_TREND * is_young_trend


def _shares(losses: dict[TimeView, float], most: int) -> dict[TimeView, float]:
    ordered = sorted(losses, key=losses.__getitem__)
    weights, least = {ordered[0]: 1.0}, losses[ordered[0]]
    for view in ordered[1:]:
        is_new = all(view.clock != each.clock for each in weights)
        if is_new and len(weights) < most and losses[view] < (1 + _MAX_LAG) * least:
            weights[view] = math.exp((1 - losses[view] / least) / _LAG_A_FACTOR_OF_E)
    return {view: weight / sum(weights.values()) for view, weight in weights.items()}
