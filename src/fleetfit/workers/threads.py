"""Workers that are threads of this process, on one shared copy of the data."""

import atexit
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue

import sklearn

from fleetfit.engines.threads import thread_pools
from fleetfit.records import Result, Stop, Task
from fleetfit.workers.base import Evaluator

_SECONDS_TO_STOP = 0.2
_SECONDS_AT_EXIT = 3.0


class _Lane(threading.Thread):
    """Runs one task after another. With a thread for each, the allocator would keep memory for many more."""

    def __init__(self, work: Callable[["_Lane"], None]) -> None:
        super().__init__(target=copy_context().run, args=(work, self), daemon=True)
        self.inbox: SimpleQueue[Task | None] = SimpleQueue()
        self.trial, self.stop = -1, Stop()


class ThreadWorkers:
    """Runs up to `count` tasks at once, each in a thread of its own.

    A cancelled task gives up its place at once. If its fit does not heed `Stop`, it runs on until it returns.
    `inner_threads` limits BLAS and OpenMP in each; None keeps the caller's.
    """

    def __init__(self, evaluator: Evaluator, count: int = 1, inner_threads: int | None = None) -> None:
        self._evaluator, self._count = evaluator, count
        self._lanes: list[_Lane] = []
        self._running: set[_Lane] = set()
        self._idle: list[_Lane] = []  # The rest run tasks that were cancelled.
        self._answers: SimpleQueue[tuple[_Lane, Result | BaseException]] = SimpleQueue()
        self._restore = ExitStack()
        pools = thread_pools()
        if inner_threads is not None:
            self._restore.enter_context(pools.limit(limits=inner_threads))
        # These two belong to a thread, so each new one must be given them.
        self._openmp = [(pool, pool.num_threads) for pool in pools.select(user_api="openmp").lib_controllers]
        self._config = sklearn.get_config()

    def free(self) -> int:
        return self._count - len(self._running)

    def submit(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            lane = self._idle.pop() if self._idle else self._new_lane()
            lane.trial, lane.stop = task.trial, Stop()
            self._running.add(lane)
            lane.inbox.put(task)

    def collect(self, timeout: float) -> list[Result]:
        results = []
        with suppress(Empty):
            while True:
                (lane, answer), timeout = self._answers.get(timeout=timeout), 0
                self._running.discard(lane)
                self._idle.append(lane)
                if isinstance(answer, BaseException):
                    raise answer
                results.append(answer)
        return results

    def cancel(self, trial: int) -> None:
        for lane in [each for each in self._running if each.trial == trial]:
            lane.stop.set()
            self._running.remove(lane)

    def close(self) -> None:
        for lane in self._lanes:
            lane.stop.set()
            lane.inbox.put(None)
        _join(self._lanes, _SECONDS_TO_STOP)
        self._restore.close()

    def _new_lane(self) -> _Lane:
        self._lanes.append(lane := _Lane(self._work))
        lane.start()
        return lane

    def _work(self, lane: _Lane) -> None:
        sklearn.set_config(**self._config)
        for pool, threads in self._openmp:
            pool.set_num_threads(threads)
        while (task := lane.inbox.get()) is not None:
            self._answers.put((lane, self._answer(task, lane.stop)))

    def _answer(self, task: Task, stop: Stop) -> Result | BaseException:
        try:
            return self._evaluator.evaluate(task, stop)
        except BaseException as error:
            return error


def _join(threads: Iterable[threading.Thread], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for thread in threads:
        if thread.is_alive():
            thread.join(max(deadline - time.monotonic(), 0))


@atexit.register
def _let_abandoned_fits_return() -> None:
    """Native code that is still running can crash an interpreter that shuts down under it."""
    _join([thread for thread in threading.enumerate() if isinstance(thread, _Lane)], _SECONDS_AT_EXIT)
