"""A run's limits and its clock. Both are totals over all the times that the run was resumed."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real

from fleetfit.errors import InputError
from fleetfit.store.run import RunStore

DEFAULT_SECONDS = 60.0


class Budget:
    """The one budget of time. Its clock starts when it is made."""

    def __init__(
        self,
        store: RunStore,
        n_trials: int | None = None,
        timeout: float | None = None,
        trial_timeout: float | None = None,
    ) -> None:
        self.n_trials, self.timeout, self.trial_timeout = n_trials, timeout, trial_timeout
        self.expected_trials = n_trials  # for the progress bar
        self._store = store
        self._spent_before = max(store.get("seconds", 0.0), store.last_moment())
        self._started = time.monotonic()
        self._is_open = False

    @property
    def _limits(self) -> dict[str, float | None]:
        return {"n_trials": self.n_trials, "timeout": self.timeout}

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The clock stands still inside."""
        started, paused_at = self._started, time.monotonic()
        try:
            yield
        finally:
            self._started = started + time.monotonic() - paused_at

    @property
    def is_timed(self) -> bool:
        return self.timeout is not None or self.trial_timeout is not None

    def elapsed(self) -> float:
        return self._spent_before + time.monotonic() - self._started

    def left(self) -> float:
        return math.inf if self.timeout is None else self.timeout - self.elapsed()

    def left_in_this_session(self) -> float:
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
