"""A thread that works until processes are worth their start, which takes longer than many a whole search."""

import time
from collections.abc import Callable, Sequence

from fleetfit.records import Result, Task
from fleetfit.workers.processes import SECONDS_TO_START
from fleetfit.workers.protocol import Workers

_POLL_SECONDS = 0.002
_SECONDS_TO_JUDGE_THE_PACE = 0.3


class HeadStart:
    """Tasks go to `thread`. If they come to look like long work, processes are opened and take over."""

    def __init__(self, thread: Workers, open_processes: Callable[[], Workers], expected_tasks: float) -> None:
        self._thread, self._open_processes, self._expected_tasks = thread, open_processes, expected_tasks
        self._started, self._n_submitted = time.monotonic(), 0
        self._processes: Workers | None = None
        self._taking = thread

    def free(self) -> int:
        if self._processes is None and self._is_long():
            self._processes = self._open_processes()
        if self._processes is not None and self._processes.free():
            self._taking = self._processes
        return self._taking.free()

    def submit(self, tasks: Sequence[Task]) -> None:
        self._n_submitted += len(tasks)
        self._taking.submit(tasks)

    def collect(self, timeout: float) -> list[Result]:
        if self._processes is None:
            return self._thread.collect(timeout)
        if self._taking is self._thread:
            return self._thread.collect(timeout) + self._processes.collect(0)
        return self._processes.collect(
            timeout if self._thread.free() else _POLL_SECONDS
        ) + self._thread.collect(0)

    def cancel(self, trial: int) -> None:
        self._thread.cancel(trial)
        if self._processes is not None:
            self._processes.cancel(trial)

    def close(self) -> None:
        self._thread.close()
        if self._processes is not None:
            self._processes.close()

    def _is_long(self) -> bool:
        """Whether the work left, at the pace so far, would repay the start. Work that overruns may well."""
        seconds = time.monotonic() - self._started
        left = seconds * max(self._expected_tasks / max(self._n_submitted, 1) - 1, 0.5)
        return seconds > _SECONDS_TO_JUDGE_THE_PACE and left > 1.5 * SECONDS_TO_START
