"""The largest jobs that fleetfit takes on, and the memory and cores that it has for them."""

from contextlib import suppress
from numbers import Integral
from pathlib import Path

import psutil

from fleetfit.errors import InputError

LIMITS = {
    "rows": 50_000_000,
    "columns": 20_000,
    "classes": 1_000,
    "layers in a net": 1_000,
    "weights in a net": 100_000_000,
}
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_limit(what: str, count: int, advice: str = "") -> None:
    if count > LIMITS[what]:
        raise InputError(f"Too many {what}: {count:,}, and the limit is {LIMITS[what]:,}. {advice}".strip())


def check_memory(needed_bytes: float, job: str, advice: str) -> None:
    """Refuse a job whose estimated need is more than the memory that is free."""
    free = _free_bytes()
    if needed_bytes > free:
        amounts = f"about {needed_bytes / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free"
        raise InputError(f"{job} needs {amounts}. {advice}")


def _free_bytes() -> int:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # In a container, the machine's figure can be far too high.
        free = min(free, int(_CONTAINER_LIMIT.read_bytes()) - psutil.Process().memory_info().rss)
    return free


def count_workers(n_jobs: int | None) -> int:
    """None and -1 mean every core that this process may use, -2 all but one, and so on."""
    from joblib import cpu_count

    if n_jobs is None:
        return cpu_count()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be a whole number other than 0, or None, not {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(cpu_count() + 1 + int(n_jobs), 1)
