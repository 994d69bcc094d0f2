"""Which workers a search gets."""

from multiprocessing import current_process
from typing import Any

from loky import cpu_count
from threadpoolctl import threadpool_info

from fleetfit.data.limits import count_workers
from fleetfit.evaluate.protocol import Evaluator
from fleetfit.workers.caller import CallingThread
from fleetfit.workers.processes import ProcessWorkers
from fleetfit.workers.protocol import Workers
from fleetfit.workers.threads import ThreadWorkers


def open_workers(
    evaluator: Evaluator,
    n_jobs: int | None,
    client: Any = None,
    is_timed: bool = False,
    may_queue: bool = True,
) -> Workers:
    """A cluster if there is a client, else processes, threads or the calling thread.

    Without `may_queue`, a cluster takes no task before it can start it.
    """
    if client is not None:
        from fleetfit.workers.dask import DaskWorkers

        return DaskWorkers(evaluator, client, may_queue=may_queue)
    count = count_workers(n_jobs)
    if needs_processes(evaluator, count, is_timed):
        callers_limits = (pool["num_threads"] for pool in threadpool_info())
        return ProcessWorkers(evaluator, count, min([max(cpu_count() // count, 1), *callers_limits]))
    if evaluator.interruptible:
        return ThreadWorkers(evaluator, count, inner_threads=1)
    return ThreadWorkers(evaluator) if is_timed else CallingThread(evaluator)


def needs_processes(evaluator: Evaluator, count: int, is_timed: bool) -> bool:
    """For fits that hold the GIL or cannot be stopped, unless a lone worker has no time limit to keep.

    A daemon, such as a worker of `multiprocessing.Pool`, may start none.
    """
    return not evaluator.interruptible and (count > 1 or is_timed) and not current_process().daemon
