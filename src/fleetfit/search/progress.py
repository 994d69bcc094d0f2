"""The live progress bar, on standard error."""

import sys
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from fleetfit.records import Trial, TrialState
from fleetfit.search.budget import Budget, about

_SECONDS_BETWEEN_FRAMES = 0.1
_SECONDS_BETWEEN_LOG_LINES = 10.0


class Silence:
    def show(self, counts: Counter[TrialState], best: Trial | None) -> None:
        pass

    def close(self) -> None:
        pass


class Progress(Silence):
    """A bar on a terminal or in a notebook. In a log, a line now and then."""

    def __init__(self, budget: Budget, metric: Mapping[str, Any] | None, is_live: bool) -> None:
        from rich import progress
        from rich.console import Console

        self._budget, self._metric = budget, metric or {"name": "score", "sign": 1}
        self._console = Console(stderr=True, force_jupyter=False, force_terminal=is_live)
        columns = progress.BarColumn(bar_width=20), progress.TextColumn("{task.description}", markup=False)
        self._bar = progress.Progress(
            *columns, console=self._console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )
        self._row = self._bar.add_task("", total=1.0 if budget.expected_trials or budget.timeout else None)
        self._is_live = is_live
        self._interval = _SECONDS_BETWEEN_FRAMES if is_live else _SECONDS_BETWEEN_LOG_LINES
        self._last_frame = time.monotonic()
        self._counts: Counter[TrialState] = Counter()
        self._best: Trial | None = None
        if is_live:
            self._bar.start()

    def show(self, counts: Counter[TrialState], best: Trial | None) -> None:
        self._counts, self._best = counts, best
        if time.monotonic() - self._last_frame >= self._interval:
            self._last_frame = time.monotonic()
            self._draw(self._share_done())

    def close(self) -> None:
        self._draw(1.0)
        if self._is_live:
            self._bar.stop()

    def _draw(self, share: float) -> None:
        if self._is_live:
            self._bar.update(self._row, completed=share, description=self._status(), refresh=True)
        else:
            self._console.out(self._status(), highlight=False)

    def _share_done(self) -> float:
        budget = self._budget
        return max(
            self._counts.total() / budget.expected_trials if budget.expected_trials else 0.0,
            budget.elapsed() / budget.timeout if budget.timeout else 0.0,
        )

    def _status(self) -> str:
        counts, budget = self._counts, self._budget
        seconds = f"{budget.elapsed():.0f}" + (f"/{about(budget.timeout)}" if budget.timeout else "")
        trials = f"{counts.total()}" + (f"/{budget.expected_trials}" if budget.expected_trials else "")
        parts = [f"{seconds} s", f"{trials} trial{'s' * (trials != '1')}"]
        parts += [f"{counts[state]} {state}" for state in ("pruned", "failed") if counts[state]]
        if self._best is not None:
            parts.append(f"best {self._metric['name']} {self._metric['sign'] * self._best.score:.5g}")
        return ", ".join(parts)


def open_progress(verbose: int | None, budget: Budget, metric: Mapping[str, Any] | None) -> Silence:
    """With `verbose` None, progress is shown only where someone is watching."""
    is_live = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__)
    return Progress(budget, metric, is_live) if verbose or (verbose is None and is_live) else Silence()
