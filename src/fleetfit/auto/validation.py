"""How many folds the budget affords, and which trials are not worth all of them."""

import math
from collections.abc import Sequence
from statistics import fmean, geometric_mean

from fleetfit.auto.families.kind import Kind
from fleetfit.auto.objective import LUCK_OF_STOPPING
from fleetfit.auto.pool import Pool
from fleetfit.data.splits import Fold, Rows, folds, holdout
from fleetfit.records import Candidate, FoldScore, Pace, Trial
from fleetfit.search.racing import Race

_TRIALS_WANTED, _FEWEST_TRIALS = 9, 4
_MOST_FOLDS = 8
_MOST_FOLDS_IN_TIME = 3  # earlier ones would train on few and stale rows
_MOST_HELD_ROWS = 25_000  # in a fold
_MOST_HELD_VALUES = 2_500_000  # rows times classes, in all folds
_HELD_ROWS_WANTED = 1500
_LAG_BEHIND_ALL, _LAG_BEHIND_FAMILY = 0.15, 0.03


def plan_folds(kinds: Sequence[Kind], rows: Rows, core_seconds: float) -> dict[str, int]:
    """Into how many parts the rows are cut, and how many of those are held out in turn.

    Holding out few of many parts lets every model train on most rows, at the cost of few fits.
    """
    starts = [(kind, params) for kind in kinds if kind.ranges() for params in kind.starts()[:3]]
    n_rows = len(rows)
    # The usual trial, since a family that is much dearer than the others gets its trials cut down.
    seconds = geometric_mean(
        kind.steps(params, n_rows) * kind.step_seconds(params, n_rows) for kind, params in starts
    )
    fits = core_seconds / seconds
    # Few rows need several folds before any comparison means much, even at the price of fewer trials.
    needed = min(5 * _HELD_ROWS_WANTED / n_rows, 5, fits / _FEWEST_TRIALS)
    used = min(round(max(fits / _TRIALS_WANTED, needed, 1)), _MOST_FOLDS)
    if any(kind.shape.is_long for kind in kinds):
        used = 1  # folds that cannot be in memory together would leave cores idle
    parts = min(max(used * n_rows // _HELD_ROWS_WANTED, used, 5), 10)
    if used == _MOST_FOLDS:
        parts = used
    held_values = used * n_rows * kinds[0].shape.outputs
    parts = max(parts, math.ceil(n_rows / _MOST_HELD_ROWS), math.ceil(held_values / _MOST_HELD_VALUES))
    if rows.times is not None:
        used = min(used, _MOST_FOLDS_IN_TIME)
    parts = max(min(parts, _most_parts(rows)), 2)
    return {"parts": parts, "used": min(used, parts)}


def planned_folds(rows: Rows, seed: int, parts: int, used: int) -> list[Fold]:
    if used == 1:
        return [holdout(rows, 1 / parts, seed)]
    return folds(rows, parts, seed)[-used:]


def _most_parts(rows: Rows) -> int:
    distinct = [len(rows)]
    if rows.groups is not None:
        distinct.append(int(rows.groups.max()) + 1)
    if rows.times is not None:
        distinct.append(int(rows.times.max()))
    return min(distinct) - (rows.groups is not None and rows.times is not None)


class BlendRace(Race):
    """Drops a trial that lags too far to help a blend. A near miss stays: its errors may be other ones."""

    def __init__(self, pool: Pool, loss_name: str, held_rows: int) -> None:
        super().__init__()
        self._pool, self._loss_name, self._held_rows = pool, loss_name, held_rows

    def is_on(self, candidate: Candidate) -> bool:
        return False  # all workers take the oldest trial's folds, so that little is lost at the time limit

    def pace(self, candidate: Candidate, fold: int) -> Pace | None:
        return None

    def is_lost(self, candidate: Candidate, outcomes: Sequence[FoldScore]) -> bool:
        # A small log loss rests on the few rows that are wrong.
        telling = min(self._loss(outcomes), 1.0) if self._loss_name == "log_loss" else 0.5
        noise = 1.5 / math.sqrt(self._held_rows * len(outcomes) * telling + 1e-9)
        entries = self._pool.entries
        family = [entry for entry in entries if entry.trial.family == candidate.family]
        luck = LUCK_OF_STOPPING / (self._held_rows * telling + 1e-9)  # which the leader may have had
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
