"""Workers that are threads of this process, on one shared copy of the data."""

import ctypes
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

import sklearn
from threadpoolctl import ThreadpoolController

from fleetfit.evaluate.protocol import Evaluator, Stop
from fleetfit.records import Result, Task

_SECONDS_TO_STOP = 0.2


class _Abandoned(BaseException):
    """Raised inside a thread whose fit does not heed a request to stop."""


@dataclass(eq=False)
class _Batch:
    tasks: Sequence[Task]
    wanted: set[int]  # its trials that have not been cancelled
    stop: Stop = field(default_factory=Stop)


class ThreadWorkers:
    """Runs up to `count` batches at once, each in a thread of its own.

    `inner_threads` limits BLAS and OpenMP in each; None leaves them as the caller has them.
    """

    def __init__(self, evaluator: Evaluator, count: int = 1, inner_threads: int | None = None) -> None:
        self._evaluator, self._count = evaluator, count
        self._running: dict[_Batch, threading.Thread] = {}
        self._messages: SimpleQueue[Result | _Batch | BaseException] = SimpleQueue()
        self._restore = ExitStack()
        pools = ThreadpoolController()
        if inner_threads is not None:
            self._restore.enter_context(pools.limit(limits=inner_threads))
        # These two belong to a thread, so each new one must be given them.
        self._openmp = [(pool, pool.num_threads) for pool in pools.select(user_api="openmp").lib_controllers]
        self._config = sklearn.get_config()

    def free(self) -> int:
        return (self._count - len(self._running)) * self._evaluator.batch_size

    def submit(self, tasks: Sequence[Task]) -> None:
        size = self._evaluator.batch_size
        for start in range(0, len(tasks), size):
            some = tasks[start : start + size]
            batch = _Batch(some, {task.trial for task in some})
            self._running[batch] = threading.Thread(target=self._work, args=(batch,), daemon=True)
            self._running[batch].start()

    def collect(self, timeout: float) -> list[Result]:
        results = []
        with suppress(Empty):
            while True:
                message, timeout = self._messages.get(timeout=timeout), 0
                if isinstance(message, Result):
                    results.append(message)
                elif isinstance(message, _Batch):
                    self._running.pop(message, None)
                else:
                    raise message
        return results

    def cancel(self, trial: int) -> None:
        for batch in list(self._running):
            batch.wanted.discard(trial)
            if not batch.wanted:
                self._abandon(batch)

    def close(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_STOP
        for thread in [self._abandon(batch) for batch in list(self._running)]:
            if thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))
        self._restore.close()

    def _abandon(self, batch: _Batch) -> threading.Thread:
        """Free the batch's place at once. A foreign fit ends as soon as it next runs Python code."""
        thread = self._running.pop(batch)
        batch.stop.set()
        if not self._evaluator.interruptible and thread.is_alive() and thread.ident is not None:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident), ctypes.py_object(_Abandoned)
            )
        return thread

    def _work(self, batch: _Batch) -> None:
        with suppress(_Abandoned):
            try:
                sklearn.set_config(**self._config)
                for pool, threads in self._openmp:
                    pool.set_num_threads(threads)
                for result in self._evaluator.evaluate(batch.tasks, batch.stop):
                    self._messages.put(result)
            except (Exception, KeyboardInterrupt) as error:
                self._messages.put(error)
            self._messages.put(batch)
