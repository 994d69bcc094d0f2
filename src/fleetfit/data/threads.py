"""Work that Arrow and NumPy do without the GIL, spread over the cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

_MOST_THREADS = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in order, with only a few items in memory at a time."""
    n_threads = min(pa.cpu_count(), _MOST_THREADS)
    with ThreadPoolExecutor(n_threads) as pool:
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            del item
            if len(running) >= n_threads:  # The caller's work on a result keeps the freed core busy.
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
