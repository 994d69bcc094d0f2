"""What workers expect of an evaluator."""

import threading
from collections.abc import Callable
from typing import Protocol

from fleetfit.records import Result, Task


class Stop:
    """A request to stop, made by another thread. Poll it, or have it raise a kernel's own flag."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_set = False
        self._callbacks: list[Callable[[], object]] = []

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        with self._lock:
            self._is_set = True
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback()

    def on_set(self, callback: Callable[[], object]) -> None:
        """Call `callback` when the request is made, or now if it has been."""
        with self._lock:
            if not self._is_set:
                self._callbacks.append(callback)
                return
        callback()


class Evaluator(Protocol):
    """Turns tasks into results. It holds the data, is pickled once a process, and is shared by threads."""

    @property
    def interruptible(self) -> bool:
        """Whether it releases the GIL and heeds `stop` promptly, so that threads can run it."""

    def evaluate(self, task: Task, stop: Stop) -> Result:
        """A task's failure is a result, not an exception."""
