"""How many folds the budget affords, and which trials are not worth all of them."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, geometric_mean

import numpy as np

from fleetfit.automl.objective import LUCK_OF_STOPPING
from fleetfit.automl.pool import Pool
from fleetfit.automl.portfolio.base import Portfolio
from fleetfit.automl.portfolio.boosting import UNTUNED
from fleetfit.data.splits import Fold, Folds, Rows, at_most, folds, forward_folds, holdout
from fleetfit.learners.time_views import clock_of
from fleetfit.records import Candidate, FoldScore, PruningContext, Trial
from fleetfit.search.pruning import Pruner

Plan = dict[str, float]  # as the run records it

DEFAULT_HORIZON, _MAX_HORIZON = 0.25, 1 / 3  # The first is that of the default test rows.
_MAX_FOLDS_IN_TIME, _MIN_MOMENTS_FOR_FOLDS, _MIN_ROWS_AHEAD, _VAL_ROWS_WANTED_IN_TIME = 3, 12, 100, 1000
_TRIALS_WANTED, _MIN_TRIALS = 9, 4
_MAX_FOLDS, _ROWS_FOR_LONGER_FITS = 8, 7000
_MAX_REPEATS, _TRIALS_WANTED_WITH_REPEATS, _ROWS_IN_ALL_REPEATS = 3, 20, 4000
_MAX_VAL_ROWS = 25_000  # in a fold
_MAX_VAL_VALUES = 2_500_000  # rows times classes, in all folds
_VAL_ROWS_WANTED = 1500
_MIN_VAL_ROWS = 3  # in a fold; the folds' stored means differ by that of its rows
_LAG_BEHIND_ALL, _LAG_BEHIND_FAMILY = 0.15, 0.03


def plan_folds(
    portfolios: Sequence[Portfolio], rows: Rows, core_seconds: float, may_repeat: bool = True
) -> Plan:
    """Into how many parts the rows are cut, how many of those are held out in turn, and how often.

    Holding out few of many parts lets every model train on most rows, at the cost of few fits.
    """
    starts = [
        (portfolio, params)
        for portfolio in portfolios
        if portfolio.ranges() and not portfolio.shape.source
        for params in portfolio.starts()[:3]
        if params != UNTUNED
    ]
    n_rows = len(rows)
    # The usual trial, since a family that is much dearer than the others gets its trials cut down.
    seconds = geometric_mean(portfolio.seconds(params, n_rows) for portfolio, params in starts)
    fits = core_seconds / seconds
    # Where one class is most of the rows, the others decide the loss.
    telling_rows = (
        n_rows if rows.labels is None else min(n_rows, 2 * (n_rows - int(np.bincount(rows.labels).max())) + 1)
    )
    # Few rows need several folds before any comparison means much, even at the price of fewer trials.
    needed = min(5 * _VAL_ROWS_WANTED / telling_rows, 5, fits / _MIN_TRIALS)
    # Many rows judge well in one fold, and repay longer fits.
    trials = _TRIALS_WANTED * max(telling_rows / _ROWS_FOR_LONGER_FITS, 1)
    used = min(round(max(fits / trials, needed, 1)), _MAX_FOLDS)
    if any(portfolio.shape.is_long for portfolio in portfolios):
        used = 1  # folds that cannot be in memory together would leave cores idle
    parts = min(max(used * n_rows // _VAL_ROWS_WANTED, used, 5), 10)
    if used == _MAX_FOLDS:
        parts = used
    val_values = used * n_rows * portfolios[0].shape.outputs
    parts = max(parts, math.ceil(n_rows / _MAX_VAL_ROWS), math.ceil(val_values / _MAX_VAL_VALUES))
    parts = max(min(parts, _most_parts(rows)), 2)
    # On few rows further trials would mostly fit the folds' noise, which other cuts average out.
    repeats = min(
        int(fits / (parts * _TRIALS_WANTED_WITH_REPEATS)), _MAX_REPEATS, _ROWS_IN_ALL_REPEATS // n_rows
    )
    return {
        "parts": parts,
        "used": min(used, parts),
        **({"repeats": repeats} if repeats > 1 and used >= parts and may_repeat else {}),
    }


def plan_forward_folds(rows: Rows, horizon: float) -> Plan:
    """For rows in time order. Each fold holds out the share `horizon` of them, or what the rows allow.

    A fold that trains on a short past misleads, so there is a second only where the first has few rows.
    """
    horizon = float(np.clip(horizon, min(_MIN_ROWS_AHEAD / len(rows), DEFAULT_HORIZON), _MAX_HORIZON))
    n_moments = len(np.unique(rows.times))  # type: ignore[arg-type]
    has_room = n_moments >= _MIN_MOMENTS_FOR_FOLDS and rows.groups is None
    wanted = math.ceil(_VAL_ROWS_WANTED_IN_TIME / (horizon * len(rows)))
    return {
        "horizon": horizon,
        "used": min(wanted, int(0.5 / horizon), _MAX_FOLDS_IN_TIME) if has_room else 1,
    }


def planned_folds(rows: Rows, seed: int, plan: Plan) -> Sequence[Fold]:
    used = int(plan["used"])
    if "horizon" in plan:
        found = forward_folds(rows, used, plan["horizon"])
        return Folds(Fold(train, at_most(val, _MAX_VAL_ROWS, seed)) for train, val in found)
    if used == 1:
        return [holdout(rows, 1 / plan["parts"], seed)]
    cuts = (folds(rows, int(plan["parts"]), seed + repeat) for repeat in range(int(plan.get("repeats", 1))))
    return Folds(fold for cut in cuts for fold in cut[-used:])


def fallbacks(plan: Plan) -> Iterator[Plan]:
    """The plan, and then those with larger folds, which a rare class may call for."""
    if "horizon" in plan:
        yield from (plan, {"horizon": _MAX_HORIZON, "used": 1})
    else:
        yield from (
            plan | {"parts": parts, "used": min(plan["used"], parts)}
            for parts in range(int(plan["parts"]), 1, -1)
        )


def _most_parts(rows: Rows) -> int:
    distinct = [len(rows) // _MIN_VAL_ROWS]
    if rows.groups is not None:
        distinct.append(int(rows.groups.max()) + 1)
    return min(distinct)


class BlendPruner(Pruner):
    """Drops a trial that lags too far to help a blend. A near miss stays: its errors may be other ones."""

    def __init__(self, pool: Pool, loss_name: str, val_rows: int) -> None:
        super().__init__()
        self._pool, self._loss_name, self._val_rows = pool, loss_name, val_rows

    def is_on(self, candidate: Candidate) -> bool:
        return False  # all workers take the oldest trial's folds, so that little is lost at the time limit

    def context(self, candidate: Candidate, fold: int) -> PruningContext | None:
        return None

    def is_lost(self, candidate: Candidate, outcomes: Sequence[FoldScore]) -> bool:
        # A small log loss rests on the few rows that are wrong.
        telling = min(self._loss(outcomes), 1.0) if self._loss_name == "log_loss" else 0.5
        noise = 1.5 / math.sqrt(self._val_rows * len(outcomes) * telling + 1e-9)
        # Each view of time has its own share of the blend.
        entries = [
            each for each in self._pool.entries if clock_of(each.trial.params) == clock_of(candidate.params)
        ]
        family = [entry for entry in entries if entry.trial.family == candidate.family]
        luck = LUCK_OF_STOPPING / (self._val_rows * telling + 1e-9)  # which the leader may have had
        for rivals, lag in ((entries, _LAG_BEHIND_ALL + luck), (family, _LAG_BEHIND_FAMILY)):
            if rivals:
                leader = min(rivals, key=lambda entry: entry.loss).trial
                beside = [leader.folds[outcome.fold] for outcome in outcomes]
                if self._loss(outcomes) > self._loss(beside) * (1 + lag + noise):
                    return True
        return False

    def loss_of(self, trial: Trial) -> float:
        """Over all folds. For a pruned trial, the leader's loss times their ratio on shared folds."""
        if trial.state == "complete" or not self._pool.entries:
            return self._loss(trial.folds)
        leader = min(self._pool.entries, key=lambda entry: entry.loss).trial
        beside = self._loss([leader.folds[outcome.fold] for outcome in trial.folds])
        return self._loss(trial.folds) * (self._loss(leader.folds) / beside if beside else 1.0)

    def _loss(self, outcomes: Sequence[FoldScore]) -> float:
        return -fmean(outcome.scores.get(self._loss_name, outcome.score) for outcome in outcomes)
