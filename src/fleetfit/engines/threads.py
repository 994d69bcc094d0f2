"""How many threads a net or a worker may use."""

import sys
from functools import lru_cache

from threadpoolctl import ThreadpoolController

from fleetfit.io.limits import count_workers


def thread_pools() -> ThreadpoolController:
    """Those of BLAS and OpenMP. Finding them takes milliseconds, and only an import adds one."""
    return _thread_pools(len(sys.modules))


@lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> ThreadpoolController:
    return ThreadpoolController()


def training_threads(n_jobs: int | None) -> int:
    if n_jobs is None or n_jobs == 1:
        return 1
    # Threads of one net wait for each other, so more of them than cores would only slow it.
    return min(count_workers(n_jobs), count_workers(None))


def prediction_threads(n_jobs: int | None) -> int:
    """By default as many as NumPy's own products take, so that the same limits hold for both."""
    if n_jobs is not None:
        return training_threads(n_jobs)
    pools = thread_pools().lib_controllers
    return min((pool.num_threads for pool in pools if pool.user_api == "blas"), default=1)
