"""Whether a search fits into the memory that is free. benchmarks/admission.py checks the estimate."""

from dataclasses import replace

from fleetfit.data.dataset import Dataset
from fleetfit.io.limits import check_memory, free_bytes
from fleetfit.learners.memory import MemoryBudget
from fleetfit.learners.problem import Problem

_BYTES_TO_FINISH = 70e6  # the test score, saving and the report
_BYTES_A_PROCESS = 300e6
_MAX_EMBEDDED_BYTES, _MAX_HISTOGRAM_BYTES, _MAX_KERNEL_ROWS = 160e6, 64e6, 2500
_CACHES_OF_AUTOMATIC_SEARCH = 3  # nets and trees, each on the target and on its root
_MIN_SHARE_OF_POOL = 0.25
_ALLOCATOR_FACTOR = 1.25


def admitted(problem: Problem, n_workers: int, n_processes: int, is_automatic: bool) -> MemoryBudget:
    """The problem's budget, cut down to what is free. A job that cannot fit with nothing kept is refused."""
    data, n_folds, budget = problem.data, max(len(problem.folds), 1), problem.memory
    fold, n_caches = _fold_bytes(data, is_automatic), _CACHES_OF_AUTOMATIC_SEARCH if is_automatic else 1
    cached = n_caches * min(budget.cache_bytes, 5 * n_folds * fold)
    pooled = min(budget.pool_bytes, n_folds * (5e6 + 5000 * len(data))) if is_automatic else 0.0
    in_use = (min(n_workers, n_folds) + is_automatic) * fold + n_workers * _fit_bytes(data, is_automatic)
    needed = _ALLOCATOR_FACTOR * (in_use + _MIN_SHARE_OF_POOL * pooled) + _BYTES_TO_FINISH
    needed += n_processes * (_BYTES_A_PROCESS + 16 * data.n_cells)
    check_memory(needed, "This job", "Use fewer rows, columns or --jobs.")
    wanted = _ALLOCATOR_FACTOR * (cached + (1 - _MIN_SHARE_OF_POOL) * pooled)
    if (spare := max(free_bytes() - needed, 0)) >= wanted:
        return replace(budget, spare_bytes=spare - wanted)
    share = spare / wanted
    pool_bytes = pooled * (_MIN_SHARE_OF_POOL + (1 - _MIN_SHARE_OF_POOL) * share)
    return replace(
        budget, cache_bytes=int(share * cached / n_caches), pool_bytes=int(pool_bytes), spare_bytes=0
    )


def _fold_bytes(data: Dataset, is_automatic: bool) -> float:
    """Of one prepared fold. The automatic search embeds the numbers of a table that is not large."""
    rows, cells = len(data), data.n_cells
    if data.is_large:
        return 4 * cells + 16 * rows
    embedded = min(_MAX_EMBEDDED_BYTES, 3200 * rows, cells * min(400, rows / 10)) if is_automatic else 0
    return 8 * cells + 16 * rows + embedded


def _fit_bytes(data: Dataset, is_automatic: bool) -> float:
    """What one fit holds besides its fold: outputs, histograms, a copy of its rows, and a kernel matrix."""
    rows, cells = len(data), data.n_cells
    outputs = (
        1 if data.encoded is None else data.encoded[0].size if data.classes is None else len(data.classes)
    )
    kernel = 12 * rows**2 if is_automatic and rows <= _MAX_KERNEL_ROWS else 0
    copied = 0 if data.is_large else 8 * cells
    return 10e6 + 40 * rows * outputs + min(_MAX_HISTOGRAM_BYTES, 50 * cells) + copied + kernel
