"""Work that Arrow and NumPy do without the GIL, spread over the cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import pyarrow as pa

_MOST_THREADS = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Results in order, with only a few items in memory at a time. A lone item starts no thread."""
    items = iter(items)
    first = deque(islice(items, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    n_threads = min(pa.cpu_count(), _MOST_THREADS)
    with ThreadPoolExecutor(n_threads) as pool:
        running: deque[Future[Result]] = deque(pool.submit(work, first.popleft()) for _ in range(2))
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > n_threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
