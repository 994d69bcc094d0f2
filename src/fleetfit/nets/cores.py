"""How many threads one net may use."""

from functools import cache
from typing import Any

from fleetfit.io.limits import count_workers


def training_threads(n_jobs: Any) -> int:
    if n_jobs is None or n_jobs == 1:
        return 1
    # Threads of one net wait for each other, so more of them than cores would only slow it.
    return min(count_workers(n_jobs), count_workers(None))


def prediction_threads(n_jobs: Any) -> int:
    """By default as many as NumPy's own products take, so that the same limits hold for both."""
    if n_jobs is not None:
        return training_threads(n_jobs)
    return min((library.num_threads for library in _blas_libraries()), default=1)


@cache
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
