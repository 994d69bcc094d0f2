"""The calling thread as the only worker, for fits that cannot be asked to stop and have no limit to keep."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

from fleetfit.evaluate.protocol import Evaluator, Stop
from fleetfit.records import Result, Task


class CallingThread:
    """Runs each task within `collect`, so that Ctrl-C and a debugger reach the fit as they would any call."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._tasks: list[Task] = []

    def free(self) -> int:
        return 1 - len(self._tasks)

    def submit(self, tasks: Sequence[Task]) -> None:
        self._tasks += tasks

    def collect(self, timeout: float) -> list[Result]:
        tasks, self._tasks = self._tasks, []
        with _ctrl_c_not_swallowed():
            return [self._evaluator.evaluate(task, Stop()) for task in tasks]

    def cancel(self, trial: int) -> None:
        """No task is running when this can be called."""

    def close(self) -> None:
        pass


@contextmanager
def _ctrl_c_not_swallowed() -> Iterator[None]:
    """Scikit-learn's MLPs catch KeyboardInterrupt and return half trained. That is no result."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    interruptions = []

    def note(number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except KeyboardInterrupt as interruption:
            interruptions.append(interruption)
            raise

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if interruptions:
        raise interruptions[0]
