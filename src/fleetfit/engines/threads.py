"""How many threads a net or a worker may use."""

import sys
import time
from functools import lru_cache

import psutil
from threadpoolctl import ThreadpoolController

from fleetfit.io.limits import count_workers

_SECONDS_TO_TELL = 0.05  # The system counts idle time in hundredths of a second.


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


class IdleCores:
    """Counts the cores, of `most`, that other programs have left alone since it was made.

    The threads of one fit wait for each other, so on busy cores several are slower than one.
    """

    def __init__(self, most: int = 1) -> None:
        self._most, self._started = most, _clocks() if most > 1 else (0.0, 0.0)

    def count(self) -> int:
        if self._most == 1:
            return 1
        seconds, available = (now - then for now, then in zip(_clocks(), self._started, strict=True))
        return (
            self._most if seconds < _SECONDS_TO_TELL else min(max(round(available / seconds), 1), self._most)
        )


def _clocks() -> tuple[float, float]:
    """The wall's seconds, and those that all cores have spent idle or on this process."""
    return time.monotonic(), psutil.cpu_times().idle + time.process_time()
