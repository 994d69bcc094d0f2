"""A worker process. It imports little, so that it is soon deaf to Ctrl-C and watching its parent."""

import gc
import os
import pickle
import shutil
import signal
import sys
import threading
import time
import warnings
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from multiprocessing import current_process
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil
from threadpoolctl import threadpool_limits

from fleetfit.learners.mapped import joined_search
from fleetfit.records import Stop
from fleetfit.workers.shipping import pickled_results

IDLE_SECONDS = 300


@dataclass(frozen=True)
class Assignment:
    """What a worker needs to join a search, in the setting that the caller has."""

    evaluator_file: Path
    inner_threads: int
    module_path: list[str]
    directory: Path
    sklearn_config: dict[str, Any]
    warning_filters: list[bytes]


def serve(connection: Connection, parent_id: int) -> None:
    """Serve one search after another, until the parent hangs up or has had no work for a while.

    A search is: an `Assignment`, answered by None or by why it failed; tasks, each answered by
    a list that holds its result; then None.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    current_process().daemon = False  # the parent ends it as a daemon, but its estimators may start processes
    folders: list[Path] = []
    # A scheduler signals every process of a job. One in a search stays until its parent has ended that.
    is_terminated = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: is_terminated.set() if folders else _exit(folders))
    threading.Thread(target=_exit_with, args=(parent_id, folders), daemon=True).start()
    with suppress(EOFError, OSError):
        while not is_terminated.is_set() and connection.poll(IDLE_SECONDS):
            assignment = pickle.loads(connection.recv_bytes())
            folders[:] = [assignment.evaluator_file.parent]
            _serve_search(connection, assignment)
            if folders[0].exists():  # Windows deletes no file that is mapped, so the last to leave does it.
                gc.collect()
            shutil.rmtree(folders.pop(), ignore_errors=True)
    _exit(folders)


def _serve_search(connection: Connection, assignment: Assignment) -> None:
    with ExitStack() as joined:
        try:
            _adopt_setting(assignment)
            evaluator = joined.enter_context(joined_search(assignment.evaluator_file))
        except Exception as error:
            connection.send(f"{type(error).__name__}: {error}")
            return
        joined.enter_context(threadpool_limits(assignment.inner_threads))
        connection.send(None)
        while (task := pickle.loads(connection.recv_bytes())) is not None:
            connection.send_bytes(pickled_results([evaluator.evaluate(task, Stop())]))


def _adopt_setting(assignment: Assignment) -> None:
    sys.path[:] = assignment.module_path
    os.chdir(assignment.directory)
    # The first is what joblib, and so `n_jobs=-1` and LightGBM, take for the number of cores.
    for name in ("LOKY_MAX_CPU_COUNT", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(assignment.inner_threads)
    import sklearn

    sklearn.set_config(**assignment.sklearn_config)
    warnings.resetwarnings()
    for action, message, category, module, line in map(pickle.loads, assignment.warning_filters):
        message, module = (getattr(each, "pattern", each) or "" for each in (message, module))
        warnings.filterwarnings(action, message, category, module, line, append=True)


def _exit_with(parent_id: int, folders: list[Path]) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_id)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    _exit(folders)


def _exit(folders: list[Path]) -> None:
    """A search that was never ended leaves its data behind, unless a worker removes it."""
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)
