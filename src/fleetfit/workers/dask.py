"""Workers on a Dask cluster.

A round trip costs about as much as a small fit, so short tasks travel in packs, and a second pack waits
behind each running one. Packs are pinned to workers: when one dies, it is known which tasks may be to blame.
"""

import math
import pickle
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty
from typing import Any

from fleetfit.errors import FleetfitError, import_extra
from fleetfit.learners.evaluator import failure
from fleetfit.records import Result, Task
from fleetfit.workers.base import Evaluator
from fleetfit.workers.threads import device_of

import_extra("distributed", "dask")

from fleetfit.workers.dask_link import Delivered, Joined, Left, Link  # noqa: E402

_PACK_SECONDS = (0.1, 0.8)
_PACKS_A_SECOND = 150  # Packs grow with the cluster, to keep the coordinator's round trips near this.
_LARGEST_PACK = 256
_SHORT_TASK_SECONDS = 1.0
_LOSSES_TO_FAIL = 3
_SECONDS_WITHOUT_WORKERS = 60


@dataclass
class _Pack:
    worker: str
    tasks: list[Task]
    is_alone: bool  # it has its worker to itself
    cancelled: set[int] = field(default_factory=set)

    def wanted(self, start: int = 0) -> list[Task]:
        return [task for task in self.tasks[start:] if task.trial not in self.cancelled]


class DaskWorkers:
    """`client` is a `distributed.Client` or a scheduler's address.

    Without `may_queue` no task waits behind another, so that a trial's clock measures its own work.
    """

    def __init__(self, evaluator: Evaluator, client: Any, may_queue: bool = True) -> None:
        self._link = Link(evaluator, client)
        self._may_queue, self._is_for_gpus = may_queue, device_of(evaluator) == "cuda"
        self._lanes: dict[str, int] = {}  # for each ready worker, how many packs it runs at once
        self._packs: dict[str, _Pack] = {}
        self._waiting: deque[Task] = deque()
        self._suspects: deque[Task] = deque()  # lost with a worker; each is run again alone
        self._losses: Counter[tuple[int, int]] = Counter()
        self._task_seconds = math.inf
        self._last_had_workers = time.monotonic()

    def free(self) -> int:
        return max(len(self._open_slots()) * self._pack_size() - len(self._waiting), 0)

    def spare(self) -> int:
        return 0  # `free` counts whole packs.

    def submit(self, tasks: Sequence[Task]) -> None:
        self._waiting.extend(tasks)
        self._dispatch()

    def collect(self, timeout: float) -> list[Result]:
        results = []
        with suppress(Empty):
            while True:
                message, timeout = self._link.messages.get(timeout=timeout), 0
                results += self._hear(message)
        self._require_workers()
        self._dispatch()
        return results

    def cancel(self, trial: int) -> None:
        self._waiting = deque(task for task in self._waiting if task.trial != trial)
        self._suspects = deque(task for task in self._suspects if task.trial != trial)
        for name, pack in self._packs.items():
            if any(task.trial == trial for task in pack.tasks):
                pack.cancelled.add(trial)
                self._link.cancel(pack.worker, name, trial)

    def close(self) -> None:
        self._link.close()

    def _pack_size(self) -> int:
        if self._is_for_gpus:  # A pack's nets all train at once there.
            return _LARGEST_PACK
        if not self._may_queue:
            return 1
        shortest, longest = _PACK_SECONDS
        seconds = min(max(sum(self._lanes.values()) / _PACKS_A_SECOND, shortest), longest)
        return min(max(int(seconds / self._task_seconds), 1), _LARGEST_PACK)

    def _open_slots(self) -> list[str]:
        """A worker for each pack that could be sent now, the idlest first."""
        depth = (
            2 if self._may_queue and self._task_seconds < _SHORT_TASK_SECONDS and not self._is_for_gpus else 1
        )
        load = Counter(pack.worker for pack in self._packs.values())
        closed = {self._quarantine(load)}
        slots = [
            (taken // n_lanes, taken, worker)
            for worker, n_lanes in self._lanes.items()
            if worker not in closed
            for taken in range(load[worker], depth * n_lanes)
        ]
        return [worker for _, _, worker in sorted(slots)]

    def _quarantine(self, load: Counter[str]) -> str | None:
        """The one worker that is kept for suspects, while there are any."""
        in_use = next((pack.worker for pack in self._packs.values() if pack.is_alone), None)
        return in_use or (min(self._lanes, key=load.__getitem__, default=None) if self._suspects else None)

    def _dispatch(self) -> None:
        if self._suspects:
            load = Counter(pack.worker for pack in self._packs.values())
            if (worker := self._quarantine(load)) and not load[worker]:
                self._send(_Pack(worker, [self._suspects.popleft()], is_alone=True))
        slots = self._open_slots() if self._waiting else []
        for position, worker in enumerate(slots[: len(self._waiting)]):
            size = min(math.ceil(len(self._waiting) / (len(slots) - position)), self._pack_size())
            self._send(_Pack(worker, [self._waiting.popleft() for _ in range(size)], is_alone=False))

    def _send(self, pack: _Pack) -> None:
        self._packs[self._link.send(pack.worker, pack.tasks)] = pack

    def _hear(self, message: Joined | Left | Delivered | Exception) -> list[Result]:
        if isinstance(message, Exception):
            raise message
        if isinstance(message, Joined):
            self._lanes[message.worker] = message.n_lanes
            return []
        if isinstance(message, Left):
            self._lanes.pop(message.worker, None)
            names = [name for name, pack in self._packs.items() if pack.worker == message.worker]
            return [result for name in names for result in self._lose(self._take_back(name))]
        return self._receive(message) if message.pack in self._packs else []

    def _take_back(self, name: str) -> _Pack:
        self._link.forget(name)
        return self._packs.pop(name)

    def _receive(self, message: Delivered) -> list[Result]:
        pack, delivery = self._take_back(message.pack), message.outcome
        if delivery is None:
            return self._lose(pack)
        if isinstance(delivery, Exception):
            return [failure(task, delivery) for task in pack.wanted()]
        self._waiting.extendleft(reversed(pack.wanted(delivery.n_started)))
        seconds = max(delivery.seconds / max(delivery.n_started, 1), 1e-6)
        is_first = self._task_seconds == math.inf
        self._task_seconds = seconds if is_first else 0.8 * self._task_seconds + 0.2 * seconds
        return pickle.loads(delivery.pickled_results)

    def _lose(self, pack: _Pack) -> list[Result]:
        failed = []
        for task in pack.wanted():
            self._losses[task.trial, task.fold] += 1
            if self._losses[task.trial, task.fold] >= _LOSSES_TO_FAIL:
                cause = f"Its Dask worker died {_LOSSES_TO_FAIL} times: a crash, or too little memory."
                failed.append(failure(task, FleetfitError(cause)))
            elif pack.is_alone:
                self._suspects.appendleft(task)  # A verdict on it spares its trial's other folds.
            else:
                self._suspects.append(task)
        return failed

    def _require_workers(self) -> None:
        if self._lanes or self._link.has_workers:
            self._last_had_workers = time.monotonic()
        elif time.monotonic() - self._last_had_workers > _SECONDS_WITHOUT_WORKERS:
            address = self._link.address
            raise FleetfitError(
                f"The Dask scheduler at {address} has had no worker for {_SECONDS_WITHOUT_WORKERS} s. "
                f"Start one with `dask worker {address}`, then repeat the call."
            )
