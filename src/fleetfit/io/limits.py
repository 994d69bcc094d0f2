"""The largest jobs that fleetfit takes on, and the memory and cores that it has for them."""

from collections.abc import Iterator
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
MAX_CELL_CHARACTERS = 1_000_000
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By a line's controllers (none in cgroup v2): the folder, the limit, the use and the reclaimable cache.
_CGROUP_FILES = {
    "": ("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": (
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def check_limit(what: str, count: int, advice: str = "") -> None:
    if count > LIMITS[what]:
        raise InputError(f"Too many {what}: {count:,}, and the limit is {LIMITS[what]:,}. {advice}".strip())


def check_memory(needed_bytes: float, job: str, advice: str) -> None:
    """Refuse a job whose estimated need is more than the memory that is free."""
    free = free_bytes()
    if needed_bytes > free:
        amounts = f"about {needed_bytes / 1e9:,.2f} GB more memory, and {free / 1e9:,.2f} GB is free"
        raise InputError(f"{job} needs {amounts}. {advice}")


def free_bytes() -> int:
    """In a container or a Slurm job, the machine's own figure can be far too high."""
    return max(min([psutil.virtual_memory().available, *_free_in_cgroups()]), 0)


def _free_in_cgroups() -> Iterator[int]:
    """What is left under the limit of this process's cgroup, and under that of each one around it."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        for mount, limit, use, caches in (
            _CGROUP_FILES[each] for each in controllers.split(",") if each in _CGROUP_FILES
        ):
            own = Path(path.lstrip("/"))
            for folder in (_CGROUP_ROOT / mount / each for each in (own, *own.parents)):
                with suppress(OSError, ValueError):  # There is none, or it is "max".
                    yield int((folder / limit).read_text()) - _used_bytes(folder / use, caches)


def _used_bytes(file: Path, caches: tuple[str, ...]) -> int:
    """By all processes in the cgroup, and at least by this one."""
    used = 0
    with suppress(OSError, ValueError):
        statistics = dict(line.split() for line in file.with_name("memory.stat").read_text().splitlines())
        used = int(file.read_text()) - sum(int(statistics.get(name, 0)) for name in caches)
    return max(used, psutil.Process().memory_info().rss)


def count_workers(n_jobs: int | None) -> int:
    """None and -1 mean every core that this process may use, -2 all but one, and so on."""
    from joblib import cpu_count

    if n_jobs is None:
        return cpu_count()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be a whole number other than 0, or None, not {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(cpu_count() + 1 + int(n_jobs), 1)
