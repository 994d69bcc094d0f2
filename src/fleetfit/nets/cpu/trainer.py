"""Advances a training on the CPU, in calls short enough for Python to see Ctrl-C."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import addressof

from fleetfit.nets.cpu.compilation import kernels
from fleetfit.nets.cpu.layout import Plan
from fleetfit.nets.cpu.memory import CACHE_LINE
from fleetfit.nets.cpu.predictor import WORK_A_CALL
from fleetfit.nets.cpu.target import LANES
from fleetfit.nets.state import State, StopFlag, is_paused

# Below this many multiply-adds of a forward pass for each thread, a team waits more than it gains.
_WORK_A_MEMBER = 2_000_000
# A step costs about this many forward passes of one row, besides three for each row of its batch.
_UPDATE_COST = 32


def team_size(threads: int, batch: int, weights: int) -> int:
    return max(1, min(threads, batch // LANES, batch * weights // _WORK_A_MEMBER))


def advance(state: State, plan: Plan, stop: StopFlag) -> None:
    job, net = state.job, plan.bind(state.examples.inputs)
    # A cache line for the barrier, and one for each member's sums.
    shared = ctypes.create_string_buffer((job.team + 1) * CACHE_LINE)
    job.stop, job.barrier, job.tallies = stop.address, addressof(shared), addressof(shared) + CACHE_LINE
    net.keeps += (state, stop, shared)
    step_cost = state.planes.size * (3 * job.batch_size + _UPDATE_COST)
    while not (is_paused(job, state.progress) or stop.is_set()):
        job.batches_left = max(1, job.team * WORK_A_CALL // step_cost)
        _run_team(state, net)


def _run_team(state: State, net: ctypes.Structure) -> None:
    train, team = kernels().train, state.job.team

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
