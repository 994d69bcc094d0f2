"""Workers that are threads of this process, on one shared copy of the data."""

import atexit
import gc
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

import sklearn

from fleetfit.engines.threads import thread_pools
from fleetfit.learners.evaluator import FitEvaluator
from fleetfit.learners.memory import pinning
from fleetfit.records import FoldScore, Result, Stop, Task
from fleetfit.workers.base import Evaluator

if TYPE_CHECKING:
    from fleetfit.engines.nets.fleet import Fleet

_SECONDS_TO_STOP = 0.2
_SECONDS_AT_EXIT = 3.0
# Handing a task to a thread takes as long as training a tiny net, so short ones go in batches.
_SECONDS_A_BATCH, _LARGEST_BATCH = 0.02, 250
# With thousands of nets in flight, Python's usual search for garbage would take a third of the time.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000

Order = tuple[Task, Stop]


def device_of(evaluator: Evaluator) -> str | None:
    """Where it trains nets in fleets, if it can."""
    return evaluator.device if isinstance(evaluator, FitEvaluator) else None


class _Wanted:
    """A trial's unanswered tasks in one lane."""

    def __init__(self) -> None:
        self.stop, self.count = Stop(), 0


class _Lane(threading.Thread):
    """Runs one batch after another. With a thread for each, the allocator would keep memory for many more."""

    def __init__(self, work: Callable[["_Lane"], None], fleet: "Fleet | None") -> None:
        super().__init__(target=copy_context().run, args=(work, self), daemon=True)
        self.inbox: SimpleQueue[list[Order] | None] = SimpleQueue()
        self.fleet = fleet
        self.trials: defaultdict[int, _Wanted] = defaultdict(_Wanted)
        self.n_wanted = self.n_unanswered = 0
        self.task_seconds = math.inf  # the mean in its last batch


class ThreadWorkers:
    """Runs tasks in up to `count` threads. If it `uses_fleets` on a GPU, one thread keeps the card full.

    A cancelled task gives up its place at once. If its fit does not heed `Stop`, it runs on until it returns.
    `inner_threads` limits BLAS and OpenMP in each; None keeps the caller's. Without `may_queue` no task waits
    behind another, so that a trial's clock measures its own work.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        count: int = 1,
        inner_threads: int | None = None,
        uses_fleets: bool = False,
        may_queue: bool = False,
    ) -> None:
        self._evaluator, self._may_queue = evaluator, may_queue
        self._device = device_of(evaluator) if uses_fleets else None
        self._count = count
        self._lanes: list[_Lane] = []
        self._running: set[_Lane] = set()
        self._idle: list[_Lane] = []  # The rest run tasks that were cancelled.
        self._answers: SimpleQueue[tuple[_Lane, list[Result] | BaseException]] = SimpleQueue()
        self._task_seconds = math.inf
        self._restore = ExitStack()
        pools = thread_pools()
        if inner_threads is not None:
            self._restore.enter_context(pools.limit(limits=inner_threads))
        # These two belong to a thread, so each new one must be given them.
        self._openmp = [(pool, pool.num_threads) for pool in pools.select(user_api="openmp").lib_controllers]
        self._config = sklearn.get_config()
        self._coordinator = None
        if self._device == "cuda":
            self._coordinator = self._new_lane()
            self._restore.callback(gc.set_threshold, *(thresholds := gc.get_threshold()))
            gc.set_threshold(thresholds[0] and max(thresholds[0], _OBJECTS_BETWEEN_COLLECTIONS))

    def free(self) -> int:
        if (lane := self._coordinator) is not None and lane.fleet is not None:
            return max(lane.fleet.nets_at_once() - lane.n_wanted, 0)
        return self._count - len(self._running)

    def spare(self) -> int:
        if self._coordinator is not None or not self._may_queue:
            return 0
        return self.free() * max(min(int(_SECONDS_A_BATCH / self._task_seconds), _LARGEST_BATCH) - 1, 0)

    def submit(self, tasks: Sequence[Task]) -> None:
        n_batches = min(len(tasks), self.free() if self._coordinator is None else 1)
        for index in range(n_batches):
            lane = self._coordinator or (self._idle.pop() if self._idle else self._new_lane())
            batch = tasks[index * len(tasks) // n_batches : (index + 1) * len(tasks) // n_batches]
            self._running.add(lane)
            lane.n_wanted += len(batch)
            lane.n_unanswered += len(batch)
            for task in batch:
                lane.trials[task.trial].count += 1
            lane.inbox.put([(task, lane.trials[task.trial].stop) for task in batch])

    def collect(self, timeout: float) -> list[Result]:
        results = []
        with suppress(Empty):
            while True:
                (lane, answer), timeout = self._answers.get(timeout=timeout), 0
                if isinstance(answer, BaseException):
                    raise answer
                self._settle(lane, answer)
                results += answer
        return results

    def cancel(self, trial: int) -> None:
        for lane in [each for each in self._running if trial in each.trials]:
            wanted = lane.trials.pop(trial)
            wanted.stop.set()
            lane.n_wanted -= wanted.count
            if not lane.n_wanted:
                self._running.remove(lane)

    def close(self) -> None:
        for lane in self._lanes:
            for wanted in lane.trials.values():
                wanted.stop.set()
            lane.inbox.put(None)
        _join(self._lanes, _SECONDS_TO_STOP)
        self._restore.close()

    def _settle(self, lane: _Lane, results: list[Result]) -> None:
        for result in results:
            if (wanted := lane.trials.get(result.trial)) is not None:
                wanted.count -= 1
                lane.n_wanted -= 1
                if not wanted.count:
                    del lane.trials[result.trial]
        lane.n_unanswered -= len(results)
        if not lane.n_wanted:
            self._running.discard(lane)
        if not lane.n_unanswered and lane is not self._coordinator:
            self._idle.append(lane)
            # Quick to shrink a batch, and slow to grow it.
            self._task_seconds = max(lane.task_seconds, min(self._task_seconds, _SECONDS_A_BATCH) / 2)

    def _new_lane(self) -> _Lane:
        fleet = None
        if self._device is not None:
            from fleetfit.engines.nets.training import open_fleet

            fleet = open_fleet(self._device)
        self._lanes.append(lane := _Lane(self._work, fleet))
        lane.start()
        return lane

    def _work(self, lane: _Lane) -> None:
        sklearn.set_config(**self._config)
        for pool, threads in self._openmp:
            pool.set_num_threads(threads)
        while (batch := lane.inbox.get()) is not None:
            try:
                self._answer(lane, batch)
            except BaseException as error:
                self._answers.put((lane, error))

    def _answer(self, lane: _Lane, batch: list[Order]) -> None:
        """Results go back a few times a batch at most, as each time two threads contend for the GIL."""
        started = sent = time.perf_counter()
        waiting, unsent = batch[::-1], list[Result]()
        for results in self._evaluated(lane, waiting):
            unsent += results
            now = time.perf_counter()
            lane.task_seconds = (now - started) / max(len(batch) - len(waiting), 1)
            if now - started > 2 * _SECONDS_A_BATCH and lane is not self._coordinator:
                # They were not so short after all. The loop will share out those that have not begun.
                unsent += [Result(task.trial, FoldScore(task.fold, "stopped")) for task, _ in waiting]
                batch, waiting[:] = batch[: len(batch) - len(waiting)], []
            if unsent and now - sent > _SECONDS_A_BATCH:
                self._answers.put((lane, unsent))
                unsent, sent = [], now
        if unsent:
            self._answers.put((lane, unsent))

    def _evaluated(self, lane: _Lane, waiting: list[Order]) -> Iterator[list[Result]]:
        """Takes the tasks from the end of the list."""
        evaluator = self._evaluator

        def take() -> Order | None:
            if not waiting and lane is self._coordinator and not lane.inbox.empty():
                if (more := lane.inbox.get()) is None:
                    lane.inbox.put(None)
                waiting.extend(reversed(more or ()))
            return waiting.pop() if waiting else None

        if lane.fleet is None or not isinstance(evaluator, FitEvaluator):
            yield from ([evaluator.evaluate(*order)] for order in iter(take, None))
            return
        # With several fits in hand, a thread could wait for room that only it can make.
        with pinning(len(waiting) == 1 and lane is not self._coordinator):
            yield from evaluator.evaluate_many(lane.fleet, take)


def _join(threads: Iterable[threading.Thread], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for thread in threads:
        if thread.is_alive():
            thread.join(max(deadline - time.monotonic(), 0))


@atexit.register
def _let_abandoned_fits_return() -> None:
    """Native code that is still running can crash an interpreter that shuts down under it."""
    _join([thread for thread in threading.enumerate() if isinstance(thread, _Lane)], _SECONDS_AT_EXIT)
