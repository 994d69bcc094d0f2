"""How long the next trial of the automatic search may take."""

import math
from collections.abc import Callable
from typing import Literal

# A family's first trial, one that looks elsewhere, or one that builds on what is known.
Effort = Literal["quick", "probe", "full"]

# What a run with no time limit sizes its trials by, in seconds of one core.
UNTIMED_SECONDS = 120.0

_SLICES, _SLICES_BEFORE_A_REFIT = 6, 12  # A refit can train only a few slices again.
_QUICK_SECONDS = 0.7
_TRAINING_SHARE = 0.88  # of a fold's time; the rest goes to predicting and handing over the model
_PLANNED_SHARE_OF_LIMIT = 0.8  # a net that is cut off misses the end of its schedule


class Schedule:
    """`left` gives the seconds that remain for trials."""

    def __init__(
        self,
        timeout: float | None,
        left: Callable[[], float],
        n_workers: int,
        n_folds: int,
        is_refitted: bool = False,
        is_reinforced: bool = False,
    ) -> None:
        self.is_timed = timeout is not None
        self._left, self._n_folds = left, n_folds
        self._rounds = math.ceil(n_folds / n_workers)
        self.slice_seconds = core_seconds(timeout, n_workers) / (
            _SLICES_BEFORE_A_REFIT if is_refitted else _SLICES
        )
        if timeout is not None:
            self.slice_seconds = min(self.slice_seconds, timeout / 3 * n_folds / self._rounds)
        self.full_fold_seconds = self.slice_seconds / n_folds
        # Less could add nothing to the blend, or less than the further models that follow the search.
        self.least_fold_seconds = self.full_fold_seconds / (3 if is_reinforced else 20)
        self._fold_limits: dict[int, float] = {}

    def fold_seconds(self, effort: Effort) -> tuple[float, float]:
        """What one fold of the next trial should take, and the most that lets the trial end in time."""
        limit = self._limit() if self.is_timed else math.inf
        aim = self.full_fold_seconds
        if effort != "full":
            aim /= 2
        if effort == "quick":
            aim = min(aim, _QUICK_SECONDS / self._n_folds)
        planned = _PLANNED_SHARE_OF_LIMIT * limit
        # The last trial takes what is left, unless that is enough for two.
        return planned if planned < (1.4 if effort == "full" else 1) * aim else aim, limit

    def begin(self, trial: int, fold_seconds: float, fold_limit: float) -> float:
        """Note that a trial runs. Gives the seconds foreseen for all its folds."""
        self._fold_limits[trial] = min(1.3 * fold_seconds, fold_limit)
        return fold_seconds * self._n_folds

    def end(self, trial: int) -> None:
        self._fold_limits.pop(trial, None)

    def _limit(self) -> float:
        """One worker is free now, and each of the others once it has ended its fold."""
        left, busy = self._left(), max(self._fold_limits.values(), default=0.0)
        return _TRAINING_SHARE * max(left / self._n_folds, (left - busy) / self._rounds, 1e-3)


def core_seconds(timeout: float | None, n_workers: int) -> float:
    return UNTIMED_SECONDS if timeout is None else timeout * n_workers
