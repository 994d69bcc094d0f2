"""Workers that are processes, each of which can crash or be ended without harm to the others."""

import math
import os
import pickle
import sys
import tempfile
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import cloudpickle
import psutil
import sklearn
from joblib.externals.loky.backend import get_context

from fleetfit.errors import FleetfitError, InputError
from fleetfit.learners.evaluator import failure
from fleetfit.learners.mapped import write_mapped
from fleetfit.records import Result, Task
from fleetfit.workers.base import Evaluator
from fleetfit.workers.child import Assignment, serve

SECONDS_TO_START = 1.5  # about what a new process needs to import scikit-learn
_SECONDS_OF_GRACE = 0.03


class _Worker:
    """A process started afresh by loky, which neither forks nor imports the caller's script.

    It is joblib's copy of loky: importing another would take over joblib's processes, which then leak files.
    """

    def __init__(self) -> None:
        context = get_context("loky")
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=serve, args=(far_end, os.getpid()), daemon=True)
        self.process.start()
        far_end.close()
        self.owner = os.getpid()
        self.has_worked = self.is_ready = False
        self.task: Task | None = None
        self.end_at = math.inf  # when to give up waiting for a cancelled task

    def send(self, message: Any) -> None:
        with suppress(OSError):  # its death shows when its answer is awaited
            self.connection.send_bytes(cloudpickle.dumps(message))

    def end(self) -> None:
        if self.process.is_alive():
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(self.process.pid)
                for each in (process, *process.children(recursive=True)):
                    each.kill()
        self.process.join(0.5)
        self.connection.close()


_idle: list[_Worker] = []  # kept between searches, as starting one costs the import of scikit-learn


def _idle_or_new_worker() -> _Worker:
    with suppress(IndexError):
        while True:
            if (worker := _idle.pop()).owner == os.getpid():
                return worker
    return _Worker()


class ProcessWorkers:
    """Runs up to `count` tasks at once, with BLAS, OpenMP and joblib held to `inner_threads` in each."""

    def __init__(self, evaluator: Evaluator, count: int, inner_threads: int) -> None:
        self._count = count
        self._workers: list[_Worker] = []
        self._folder = tempfile.TemporaryDirectory(prefix="fleetfit-", ignore_cleanup_errors=True)
        file = Path(self._folder.name) / "search"
        try:
            _ship(evaluator, file)
        except BaseException:
            self._folder.cleanup()
            raise
        setting = sys.path, Path.cwd(), sklearn.get_config(), _warning_filters()
        self._assignment = Assignment(file, inner_threads, *setting)

    def free(self) -> int:
        while len(self._workers) < self._count:
            self._workers.append(_idle_or_new_worker())
            self._workers[-1].send(self._assignment)
        return len(self._waiting())

    def spare(self) -> int:
        return 0

    def submit(self, tasks: Sequence[Task]) -> None:
        for worker, task in zip(self._waiting(), tasks, strict=False):
            worker.task = task
            worker.send(task)

    def collect(self, timeout: float) -> list[Result]:
        ready = wait([worker.connection for worker in self._workers], timeout)
        results = []
        for worker in list(self._workers):
            if worker.connection in ready or not worker.process.is_alive():
                results += self._hear(worker)
            elif time.monotonic() > worker.end_at:
                self._dismiss(worker)
        return results

    def cancel(self, trial: int) -> None:
        """A task gets as long to end by itself as it would take to replace its process."""
        for worker in self._workers:
            if worker.task is not None and worker.task.trial == trial:
                worker.end_at = time.monotonic() + SECONDS_TO_START

    def close(self) -> None:
        """A pruned trial's last task is often about to end, and then its worker can serve the next search."""
        deadline = time.monotonic() + _SECONDS_OF_GRACE
        while any(worker.task for worker in self._workers) and (left := deadline - time.monotonic()) > 0:
            with suppress(FleetfitError):
                self.collect(left)
        for worker in self._waiting():
            worker.send(None)
            worker.is_ready = False
            self._workers.remove(worker)
            _idle.append(worker)
        for worker in list(self._workers):
            self._dismiss(worker)
        self._folder.cleanup()

    def _waiting(self) -> list[_Worker]:
        return [worker for worker in self._workers if worker.is_ready and worker.task is None]

    def _dismiss(self, worker: _Worker) -> None:
        self._workers.remove(worker)
        worker.end()

    def _hear(self, worker: _Worker) -> list[Result]:
        try:
            if not worker.connection.poll():
                return self._on_worker_death(worker)
            message = worker.connection.recv_bytes()
        except (EOFError, OSError):
            return self._on_worker_death(worker)
        answer = pickle.loads(message)
        if isinstance(answer, str):
            raise InputError(
                f"A worker process cannot load the estimator, objective or data ({answer}). {_IN_PROCESS}"
            )
        worker.has_worked = worker.is_ready = True
        worker.task, worker.end_at = None, math.inf
        return answer or []

    def _on_worker_death(self, worker: _Worker) -> list[Result]:
        worker.process.join(0.5)
        code = worker.process.exitcode
        self._dismiss(worker)
        how = f"by signal {-code}" if code is not None and code < 0 else f"with exit code {code}"
        if not worker.has_worked:
            raise FleetfitError(f"A worker process ended {how} as it started. {_IN_PROCESS}")
        cause = FleetfitError(f"Its worker process died {how}: a crash, or too little memory.")
        return [] if worker.task is None else [failure(worker.task, cause)]


_IN_PROCESS = "With n_jobs=1 and no time limit, the search needs no worker process."


def _ship(evaluator: Evaluator, path: Path) -> None:
    try:
        write_mapped(evaluator, path)
    except OSError as error:
        raise FleetfitError(f"Cannot write the workers' data to {path.parent}: {error.strerror}.") from error
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"The estimator, objective or data cannot be pickled ({error}). {_IN_PROCESS}"
        ) from error


def _warning_filters() -> list[bytes]:
    """Those that cost a worker no further import. Pickled apart, to load once its threads are limited."""
    homes = ("builtins", "sklearn", "numpy", "scipy", "pandas")
    return [pickle.dumps(each) for each in warnings.filters if each[2].__module__.partition(".")[0] in homes]
