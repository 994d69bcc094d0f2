"""Trains a fleet's nets one after another on one core, in calls short enough for Python to see Ctrl-C."""

import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from fleetfit.engines.nets.cpu import entries
from fleetfit.engines.nets.cpu.compilation import compiled
from fleetfit.engines.nets.cpu.layout import aligned_bytes
from fleetfit.engines.nets.fleet import Fleet, prepare, table_of

if TYPE_CHECKING:
    from fleetfit.engines.nets.training import Training

# In multiply-adds: a few milliseconds, so that a small net's result does not wait long for its company.
_WORK_ABOARD = 400_000_000
_MOST_NETS = 20  # More would keep so many objects alive that Python would look for garbage among them.


class CpuFleet(Fleet):
    """Its nets share one workspace. A net with a team of threads must be the only one."""

    device = "cpu"

    def __init__(self) -> None:
        self._aboard: list[Training] = []
        self._work = 0
        self._workspace, self._workspace_address = np.empty(0), 0
        self._train = compiled(entries.train)

    def has_room(self) -> bool:
        return self._work < _WORK_ABOARD and len(self._aboard) < _MOST_NETS

    def add(self, training: "Training") -> None:
        training.board()
        member, job = training.member, training.job
        member.block.address, job.split = training.address, training.split.record
        if training.scorer is not None:
            member.scorer = training.scorer.record
        self._aboard.append(training)
        steps = (job.until_epoch - training.epoch) * (len(training.split.train) // job.batch_size)
        self._work += steps * training.step_cost

    def _run(self) -> list["Training"]:
        nets, self._aboard, self._work = self._aboard, [], 0
        if (needed := 4 * max([net.plan.floats for net in nets])) > len(self._workspace):
            self._workspace, self._workspace_address = aligned_bytes(needed, np.empty)
        table, steps_before = table_of(nets), [net.progress.step for net in nets]
        started = time.perf_counter()
        prepare(nets)
        train = partial(self._train, *table.buffer_info(), self._workspace_address)
        if (team := nets[0].job.team) == 1:
            train(0)
        else:
            ctypes.c_int64.from_address(self._workspace_address + 4 * nets[0].plan.net.tallies).value = 0
            _run_team(train, team)
        seconds = time.perf_counter() - started
        works = [
            (net.progress.step - step + 1) * net.step_cost
            for net, step in zip(nets, steps_before, strict=True)
        ]
        seconds /= sum(works)
        for net, work in zip(nets, works, strict=True):
            net.seconds += seconds * work
        return nets


def _run_team(train: Callable[[int], int], team: int) -> None:
    """Its threads wait for each other inside the kernel, so either all of them enter it or none does."""
    all_started = threading.Barrier(team)
    with ThreadPoolExecutor(team) as pool:
        try:
            list(pool.map(lambda _: train(all_started.wait()), range(team)))
        finally:
            all_started.abort()
