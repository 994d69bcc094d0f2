"""A run's limits and its clock. Both are totals over all the times that the run was resumed."""

import math
import time
from numbers import Integral, Real

from fleetfit.errors import InputError
from fleetfit.store.run import RunStore


class Budget:
    """`started` is the `time.monotonic()` at which this sitting's clock began; by default, now."""

    def __init__(
        self,
        store: RunStore,
        n_trials: int | None = None,
        timeout: float | None = None,
        trial_timeout: float | None = None,
        started: float | None = None,
    ) -> None:
        check_limits(n_trials, timeout, trial_timeout)
        self.n_trials, self.timeout, self.trial_timeout = n_trials, timeout, trial_timeout
        self.expected_trials = n_trials  # for the progress bar
        self._store = store
        self._spent_before = max(store.get("seconds", 0.0), store.last_moment())
        self._started = time.monotonic() if started is None else started
        self._limits = {"n_trials": n_trials, "timeout": timeout}
        self._is_open = False

    @property
    def is_timed(self) -> bool:
        return self.timeout is not None or self.trial_timeout is not None

    def elapsed(self) -> float:
        return self._spent_before + time.monotonic() - self._started

    def left(self) -> float:
        return math.inf if self.timeout is None else self.timeout - self.elapsed()

    def left_in_this_sitting(self) -> float:
        """As if no time had been spent before."""
        return self.left() + self._spent_before

    def earlier_ending(self) -> str | None:
        """Why the run ended, if it has already run to its end under these very limits."""
        reason = self._store.get("stop_reason")
        has_ended = (
            reason in ("n_trials", "timeout", "exhausted") and self._store.get("limits") == self._limits
        )
        return reason if has_ended else None

    def open(self) -> None:
        """Note that the run is going on."""
        self._store.put(limits=self._limits, stop_reason=None)
        self._is_open = True

    def note(self, reason: str) -> None:
        """Note why the run ended, and its time so far. Call it again after a final fit."""
        if self._is_open:
            self._store.put(stop_reason=reason, seconds=self.elapsed())


def check_limits(n_trials: int | None, timeout: float | None, trial_timeout: float | None) -> None:
    if n_trials is not None and (not isinstance(n_trials, Integral) or n_trials < 1):
        raise InputError(f"n_trials must be a whole number, at least 1, not {n_trials!r}.")
    for name, seconds in (("timeout", timeout), ("trial_timeout", trial_timeout)):
        if seconds is not None and not (isinstance(seconds, Real) and 0 < seconds < math.inf):
            raise InputError(f"{name} must be a positive number of seconds, not {seconds!r}.")


def about(seconds: float, digits: int = 3) -> str:
    """For messages: to a few digits, with no exponent."""
    return f"{float(f'{seconds:.{digits}g}'):,.9g}"
