"""The part of a search that lives on a Dask cluster: its data on each worker, and the tasks that use it."""

import asyncio
import pickle
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from queue import LifoQueue
from typing import Any, NamedTuple

from distributed import SchedulerPlugin, WorkerPlugin, get_worker

from fleetfit.records import Result, Task
from fleetfit.workers.shipping import pickled_results

_POLL_SECONDS = 0.05
_LONGEST_PACK_SECONDS = 1.0


class Delivery(NamedTuple):
    """What became of a pack. Its tasks from `n_started` on were handed back untouched."""

    pickled_results: bytes
    n_started: int
    seconds: float


class SearchPlugin(WorkerPlugin):
    """One search on one worker. Dask hands a plugin to each worker once, also to those that join later."""

    def __init__(self, pickled_evaluator: bytes) -> None:
        self._pickled_evaluator = pickled_evaluator

    def setup(self, worker: Any) -> None:
        self._cancelled: set[tuple[str, int]] = set()
        self._n_threads = worker.state.nthreads
        self._is_over = False
        self._evaluator: Any = None
        self._loading = threading.Lock()
        self._idle_lanes: LifoQueue[Any] = LifoQueue()

    def teardown(self, worker: Any) -> None:
        self._is_over = True
        while not self._idle_lanes.empty():
            self._idle_lanes.get().close()

    def load(self) -> None:
        """Not part of `setup`, which would hold up the worker's event loop."""
        import sklearn

        from fleetfit.workers.threads import ThreadWorkers, device_of

        with self._loading:
            if self._evaluator is not None:
                return
            (self._evaluator, config), self._pickled_evaluator = pickle.loads(self._pickled_evaluator), b""
            if "fleetfit.learners.net" in sys.modules:  # No trial should be charged for the compilation.
                from fleetfit.engines.nets.training import compile_engine

                compile_engine(device_of(self._evaluator) or "cpu")
            with sklearn.config_context(**config):
                for _ in range(self._n_threads):
                    self._idle_lanes.put(ThreadWorkers(self._evaluator, inner_threads=1, uses_fleets=True))

    def cancel(self, packs_and_trials: Collection[tuple[str, int]]) -> None:
        self._cancelled.update(packs_and_trials)

    def run(self, pack: str, tasks: list[Task]) -> Delivery:
        """The fits have a thread of their own, so that a cancelled one frees Dask's even if it hangs."""
        lane = self._idle_lanes.get()
        started, n_started = time.perf_counter(), 0
        results: list[Result] = []
        running: dict[tuple[int, int], Task] = {}
        try:
            while running or (
                n_started < len(tasks) and time.perf_counter() - started < _LONGEST_PACK_SECONDS
            ):
                taken = tasks[n_started : n_started + lane.free()]
                n_started += len(taken)
                lane.submit(wanted := [task for task in taken if self._is_wanted(pack, task)])
                running |= {(task.trial, task.fold): task for task in wanted}
                for result in lane.collect(_POLL_SECONDS if running else 0):
                    results.append(result)
                    running.pop((result.trial, result.outcome.fold), None)
                for task in [each for each in running.values() if not self._is_wanted(pack, each)]:
                    lane.cancel(task.trial)
                    del running[task.trial, task.fold]
        finally:
            self._idle_lanes.put(lane)
            if self._is_over:
                lane.close()
        return Delivery(pickled_results(results), n_started, time.perf_counter() - started)

    def _is_wanted(self, pack: str, task: Task) -> bool:
        return not self._is_over and (pack, task.trial) not in self._cancelled


def load(search: str) -> None:
    _loaded_plugin(search)


def run_pack(search: str, pack: str, pickled_tasks: bytes) -> Delivery:
    if search not in get_worker().plugins:  # The search ended while this pack waited.
        return Delivery(pickled_results([]), 0, 0.0)
    return _loaded_plugin(search).run(pack, pickle.loads(pickled_tasks))


def _loaded_plugin(search: str) -> SearchPlugin:
    plugin = get_worker().plugins[search]
    assert isinstance(plugin, SearchPlugin)
    plugin.load()
    return plugin


def cancel(search: str, packs_and_trials: list[tuple[str, int]], dask_worker: Any) -> None:
    dask_worker.plugins[search].cancel(packs_and_trials)


class CleanupPlugin(SchedulerPlugin):
    """Clears a search off the cluster if its coordinator vanishes, killed or cut off."""

    def __init__(self, search: str, client: str) -> None:
        self._search, self._client = search, client

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            self._clearing = asyncio.ensure_future(self._clear(scheduler))

    async def _clear(self, scheduler: Any) -> None:
        with suppress(ValueError):
            await scheduler.unregister_worker_plugin(None, self._search)
        with suppress(ValueError):
            scheduler.remove_plugin(self._search)
