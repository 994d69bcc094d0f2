"""How many threads one net may use."""

from functools import cache
from numbers import Integral
from typing import Any

from fleetfit.errors import InputError


def training_threads(n_jobs: Any) -> int:
    if n_jobs is None or n_jobs == 1:
        return 1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be a whole number other than 0, or None, not {n_jobs!r}.")
    from loky import cpu_count

    # Threads of one net wait for each other, so more of them than cores would only slow it.
    return min(int(n_jobs), cpu_count()) if int(n_jobs) > 0 else max(cpu_count() + 1 + int(n_jobs), 1)


def prediction_threads(n_jobs: Any) -> int:
    """By default as many as NumPy's own products take, so that the same limits hold for both."""
    if n_jobs is not None:
        return training_threads(n_jobs)
    return min((library.num_threads for library in _blas_libraries()), default=1)


@cache
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
