"""A thread that works until processes are worth their start, which takes longer than many a whole search."""

from collections.abc import Callable, Sequence

from fleetfit.records import Result, Task
from fleetfit.workers.protocol import Workers

_POLL_SECONDS = 0.002


class HeadStart:
    """Tasks go to `thread`. Once `is_long()`, processes are opened, and take over when one is ready."""

    def __init__(
        self, thread: Workers, open_processes: Callable[[], Workers], is_long: Callable[[], bool]
    ) -> None:
        self._thread, self._open_processes, self._is_long = thread, open_processes, is_long
        self._processes: Workers | None = None
        self._taking = thread

    def free(self) -> int:
        if self._processes is None and self._is_long():
            self._processes = self._open_processes()
        if self._processes is not None and self._processes.free():
            self._taking = self._processes
        return self._taking.free()

    def submit(self, tasks: Sequence[Task]) -> None:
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
