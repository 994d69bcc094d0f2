"""What a model of rows in time order is shown of time, and a learner that trains on such a view.

A *clock* is a column that runs with time, such as a date's days, a year or a counter. Trees send every later
row to the leaf of the latest training rows. That is right for a level that wanders, and badly wrong for a
season, so validation on later rows has to choose.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from fleetfit.data.dataset import Dataset
from fleetfit.learners.base import Fit, Learner
from fleetfit.learners.derived import DerivedFit, MakeLearner
from fleetfit.learners.memory import FoldCache, remembering
from fleetfit.learners.problem import Problem
from fleetfit.learners.trends import time_trend
from fleetfit.models.extrapolation import InTime
from fleetfit.records import FINAL, Task

_MAX_SAMPLED_CELLS, _MAX_SAMPLED_ROWS, _MIN_SAMPLED_ROWS = 500_000, 2000, 100
_MIN_CORRELATION = 0.9
_MIN_TICKS_FOR_A_TREND = 8


class TimeView(NamedTuple):
    """A trial's parameters of these names.

    Attributes
    ----------
    clock
        "level" shows the clocks, and later rows look like the latest. The others hide them: "trend" adds a
        line in time to the prediction, and "growth" multiplies by one.
    cycles
        The longest that is shown of the dates that are clocks. "weekly" hides the month and its day.
    half_life
        The share of the rows, counted back from the latest, after which a row weighs half. 0 is off.
    """

    clock: Literal["level", "none", "trend", "growth"] = "level"
    cycles: Literal["yearly", "monthly", "weekly"] = "yearly"
    half_life: float = 0.0


def pop_view(params: dict[str, Any]) -> TimeView | None:
    given = {name: params.pop(name) for name in TimeView._fields if name in params}
    return TimeView(**given) if given else None


def clock_of(params: Mapping[str, Any]) -> str:
    """A trial with no view sees the clocks."""
    return str(params.get("clock", "level"))


class TimeViews:
    """Each view of each fold, made once. Several learners share one."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._views: FoldCache[tuple[InTime, Dataset]] = remembering(views_kept(problem))

    @cached_property
    def clocks(self) -> np.ndarray:
        """The number columns that hardly ever fall, or rise, as time goes on. The finest comes first."""
        data = self._problem.data
        if (
            data.times is None
            or not isinstance(numbers := data.table.numbers, np.ndarray)
            or not numbers.size
        ):
            return np.empty(0, int)
        count = np.clip(_MAX_SAMPLED_CELLS // numbers.shape[1], _MIN_SAMPLED_ROWS, _MAX_SAMPLED_ROWS)
        rows = np.argsort(np.asarray(data.rows.times), kind="stable")[:: len(data) // count + 1]
        ranks = np.nan_to_num(pd.DataFrame(numbers[rows]).rank(pct=True).to_numpy() - 0.5 - 0.5 / len(rows))
        order = np.linspace(-1, 1, len(rows))
        # A column of few values, such as a year, is compared with the most that those values could correlate.
        most = order @ np.sort(ranks, axis=0)
        is_clock = (np.abs(order @ ranks) > _MIN_CORRELATION * most) & (most > 0.05 * order @ order)
        clocks = np.flatnonzero(is_clock)
        return clocks[np.argsort(-most[clocks], kind="stable")]

    @property
    def allows_a_trend(self) -> bool:
        data = self._problem.data
        if data.classes is not None or not len(self.clocks):
            return False
        return len(pd.unique(data.table.numbers[:, self.clocks[0]])) >= _MIN_TICKS_FOR_A_TREND

    @property
    def dates(self) -> list[dict[str, int]]:
        """The parts of the dates that are clocks."""
        return [parts for parts in self._problem.data.schema.date_parts() if parts["days"] in self.clocks]

    def get(self, view: TimeView, fold: int) -> tuple[InTime, Dataset]:
        """The predictor, which lacks its model as yet, and the rows as that model sees them."""
        return self._views.get((view, fold), partial(self._make, view, fold))

    def _make(self, view: TimeView, fold: int) -> tuple[InTime, Dataset]:
        data, table = self._problem.data, self._problem.data.table
        train = data.rows.numbers if fold == FINAL else self._problem.folds[fold].train
        days = [parts["day"] for parts in self.dates if view.cycles == "weekly"]
        months = [parts["month"] for parts in self.dates if view.cycles != "yearly"]
        hidden = [*(self.clocks if view.clock != "level" else ()), *days]
        numbers = np.setdiff1d(np.arange(table.numbers.shape[1]), hidden)
        categories = np.setdiff1d(np.arange(len(table.level_counts)), months)
        is_blind = not (len(numbers) or len(categories))
        numbers = self.clocks[:1] if is_blind else numbers  # A model needs a column, if only a constant one.
        lows, highs = np.full((2, len(numbers)), [[-np.inf], [np.inf]])
        for position in np.flatnonzero(np.isin(numbers, self.clocks)):
            times = table.numbers[train, numbers[position]]
            if not np.isnan(times).all():
                lows[position], highs[position] = (
                    np.nanmax(times) if is_blind else np.nanmin(times),
                    np.nanmax(times),
                )
        outer = InTime(None, numbers, categories, lows, highs, None)  # type: ignore[arg-type]
        seen = replace(data, table=outer.seen(table), weights=_by_recency(data, train, view.half_life))
        if view.clock in ("trend", "growth") and self.allows_a_trend:
            trend = time_trend(table, seen.table, data.encoded, train, self.clocks[0], view.clock == "growth")
            outer, seen = (
                replace(outer, trend=trend),
                replace(seen, encoded=trend.removed(table, data.encoded)),
            )
        return outer, seen


def views_kept(problem: Problem) -> int:
    return 1 if problem.data.is_large else 2 * max(len(problem.folds), 1)


def _by_recency(data: Dataset, train: np.ndarray, half_life: float) -> np.ndarray | None:
    """Rows after the training rows count as the latest."""
    if not half_life or (times := data.rows.times) is None:
        return data.weights
    earlier = np.cumsum(np.bincount(times[train], minlength=times.max() + 1))
    factors = 0.5 ** ((1 - earlier[times] / len(train)) / half_life)
    return factors if data.weights is None else factors * data.weights


class TimeViewLearner(Learner):
    def __init__(self, make_learner: MakeLearner, views: TimeViews, view: TimeView, problem: Problem) -> None:
        super().__init__(problem)
        self._make_learner, self._views, self._view = make_learner, views, view
        self._learners: FoldCache[tuple[InTime, Learner]] = remembering(len(problem.folds) + 1)

    def start(self, task: Task) -> Fit:
        outer, learner = self._learners.get(task.fold, partial(self._open, task.fold))
        val = self.problem.data.table.take(self.problem.split(task).val)
        return DerivedFit(
            learner.start(task), lambda model: replace(outer, model=model), partial(outer.with_trend, val)
        )

    def _open(self, fold: int) -> tuple[InTime, Learner]:
        outer, seen = self._views.get(self._view, fold)
        memory = self.problem.memory.share(1 / views_kept(self.problem))
        return outer, self._make_learner(replace(self.problem, data=seen, memory=memory))
