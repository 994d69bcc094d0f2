"""Advances a training on the CPU, in calls short enough for Python to see Ctrl-C."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import addressof

from fleetfit.engines.nets.cpu import entries
from fleetfit.engines.nets.cpu.compilation import compiled
from fleetfit.engines.nets.cpu.inputs import Inputs
from fleetfit.engines.nets.cpu.layout import Plan, Planes
from fleetfit.engines.nets.cpu.memory import CACHE_LINE
from fleetfit.engines.nets.cpu.predictor import WORK_A_CALL
from fleetfit.engines.nets.cpu.target import LANES
from fleetfit.engines.nets.state import State, StopFlag, is_paused

# Below this many multiply-adds in a step for each thread, a team waits more than it gains.
_WORK_A_MEMBER = 6_000_000
# Updating a weight takes about as long as this many multiply-adds.
_UPDATE_COST = 16


def team_size(threads: int, planes: Planes, inputs: Inputs, batch: int) -> int:
    return max(1, min(threads, batch // LANES, _step_cost(planes, inputs, batch) // _WORK_A_MEMBER))


def _step_cost(planes: Planes, inputs: Inputs, batch: int) -> int:
    """In multiply-adds. A compressed input costs about three times what a dense one does."""
    skipped = planes.widths[0] * planes.widths[1] * max(0.0, 1 - 3 * inputs.density)
    return round(3 * batch * (planes.size - skipped)) + _UPDATE_COST * planes.size


def advance(state: State, plan: Plan, stop: StopFlag) -> None:
    job, net = state.job, plan.bind(state.examples.inputs)
    # A cache line for the barrier, and one for each member's sums.
    shared = ctypes.create_string_buffer((job.team + 1) * CACHE_LINE)
    job.stop, job.barrier, job.tallies = stop.address, addressof(shared), addressof(shared) + CACHE_LINE
    net.keeps += (state, stop, shared)
    step_cost = _step_cost(state.planes, state.examples.inputs, job.batch_size)
    while not (is_paused(job, state.progress) or stop.is_set()):
        job.batches_left = max(1, job.team * WORK_A_CALL // step_cost)
        _run_team(state, net)


def _run_team(state: State, net: ctypes.Structure) -> None:
    train, team = compiled(entries.train), state.job.team

    def run(member: int) -> None:
        train(addressof(net), addressof(state.job), addressof(state.progress), member)

    if team == 1:
        run(0)
        return
    # Members wait for each other inside the kernel, so either all of them enter it or none does.
    all_started = threading.Barrier(team)
    with ThreadPoolExecutor(team) as pool:
        try:
            list(pool.map(lambda _: run(all_started.wait()), range(team)))
        finally:
            all_started.abort()
