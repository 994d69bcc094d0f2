"""Work that Arrow and NumPy do without the GIL, spread over the cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

_MOST_THREADS = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], n_waiting: int = 0
) -> Iterator[Result]:
    """Results in order, with one item in memory for each thread, and `n_waiting` more."""
    n_threads = min(pa.cpu_count(), _MOST_THREADS)
    with ThreadPoolExecutor(n_threads) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            del item
            if len(running) >= n_threads + n_waiting:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
