"""Workers that are threads of this process, on one shared copy of the data."""

import atexit
import ctypes
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from contextvars import copy_context
from functools import lru_cache
from queue import Empty, SimpleQueue

import sklearn
from threadpoolctl import ThreadpoolController

from fleetfit.evaluate.protocol import Evaluator, Stop
from fleetfit.records import Result, Task

_SECONDS_TO_STOP = 0.2
_SECONDS_AT_EXIT = 3.0


class _Job(threading.Thread):
    trial: int
    stop: Stop

    def interrupt(self) -> None:
        """End the thread when it next runs Python code, as Ctrl-C would end a call in the main thread."""
        if self.is_alive() and self.ident is not None:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self.ident), ctypes.py_object(SystemExit)
            )


def thread_pools() -> ThreadpoolController:
    """Those of BLAS and OpenMP. Finding them takes milliseconds, and only an import adds one."""
    return _thread_pools(len(sys.modules))


@lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    return ThreadpoolController()


class ThreadWorkers:
    """Runs up to `count` tasks at once, each in a thread of its own.

    A cancelled task gives up its place at once. If its fit does not heed `Stop`, it runs on until it returns
    or the workers are closed. `inner_threads` limits BLAS and OpenMP in each; None keeps the caller's.
    """

    def __init__(self, evaluator: Evaluator, count: int = 1, inner_threads: int | None = None) -> None:
        self._evaluator, self._count = evaluator, count
        self._running: set[_Job] = set()
        self._abandoned: set[_Job] = set()
        self._answers: SimpleQueue[tuple[threading.Thread, Result | BaseException]] = SimpleQueue()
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
            stop = Stop()
            job = _Job(target=copy_context().run, args=(self._work, task, stop), daemon=True)
            job.trial, job.stop = task.trial, stop
            self._running.add(job)
            job.start()

    def collect(self, timeout: float) -> list[Result]:
        results = []
        with suppress(Empty):
            while True:
                (job, answer), timeout = self._answers.get(timeout=timeout), 0
                self._running.discard(job)
                self._abandoned.discard(job)
                if isinstance(answer, BaseException):
                    raise answer
                results.append(answer)
        return results

    def cancel(self, trial: int) -> None:
        self._abandon([job for job in self._running if job.trial == trial])

    def close(self) -> None:
        self._abandon(list(self._running))
        jobs, self._abandoned = self._abandoned, set()
        for job in () if self._evaluator.interruptible else jobs:
            job.interrupt()
        _join(jobs, _SECONDS_TO_STOP)
        self._restore.close()

    def _abandon(self, jobs: Iterable[_Job]) -> None:
        for job in jobs:
            job.stop.set()
            self._running.remove(job)
            self._abandoned.add(job)

    def _work(self, task: Task, stop: Stop) -> None:
        answer: Result | BaseException
        try:
            sklearn.set_config(**self._config)
            for pool, threads in self._openmp:
                pool.set_num_threads(threads)
            answer = self._evaluator.evaluate(task, stop)
        except BaseException as error:
            answer = error
        self._answers.put((threading.current_thread(), answer))


def _join(threads: Iterable[threading.Thread], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for thread in threads:
        if thread.is_alive():
            thread.join(max(deadline - time.monotonic(), 0))


@atexit.register
def _let_abandoned_fits_return() -> None:
    """Native code that is still running can crash an interpreter that shuts down under it."""
    _join([thread for thread in threading.enumerate() if isinstance(thread, _Job)], _SECONDS_AT_EXIT)
