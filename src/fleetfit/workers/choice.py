"""Which workers a search gets."""

from multiprocessing import current_process
from typing import Any

from fleetfit.engines.threads import thread_pools
from fleetfit.io.limits import count_workers
from fleetfit.workers.base import Evaluator, Workers
from fleetfit.workers.processes import ProcessWorkers
from fleetfit.workers.threads import ThreadWorkers


def open_workers(
    evaluator: Evaluator,
    n_jobs: int | None,
    client: Any = None,
    is_timed: bool = False,
    may_queue: bool = True,
) -> Workers:
    """A cluster if there is a client, else processes or threads.

    Without `may_queue`, no task is taken before it can start.
    """
    if client is not None:
        from fleetfit.workers.dask import DaskWorkers

        return DaskWorkers(evaluator, client, may_queue=may_queue)
    count = count_workers(n_jobs)
    if needs_processes(evaluator, count, is_timed):
        return ProcessWorkers(evaluator, count, cores_each(count))
    return (
        ThreadWorkers(evaluator, count, 1, True, may_queue)
        if evaluator.interruptible
        else ThreadWorkers(evaluator)
    )


def cores_each(count: int) -> int:
    """The threads that each of so many workers may use, within any limit that the caller has set."""
    callers_limits = (pool.num_threads for pool in thread_pools().lib_controllers)
    return min([max(count_workers(None) // count, 1), *callers_limits])


def needs_processes(evaluator: Evaluator, count: int, is_timed: bool) -> bool:
    """For fits that hold the GIL or cannot be stopped, unless a lone worker has no time limit to keep.

    A daemon, such as a worker of `multiprocessing.Pool`, may start none.
    """
    return not evaluator.interruptible and (count > 1 or is_timed) and not current_process().daemon
