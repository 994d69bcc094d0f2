"""A cache for whatever is prepared once for each fold."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

Value = TypeVar("Value")

_SMALLEST_LIMIT = 256 * 2**20


class FoldCache(Generic[Value]):
    """Builds each value once, even when threads ask together, and keeps as many as fit in `limit` bytes.

    A search visits its folds in a cycle, early ones most often, which defeats evicting the least recently
    used. So the oldest entries stay and the newest make room. One entry is kept whatever its size.
    """

    def __init__(self, limit: int, size_of: Callable[[Value], int]) -> None:
        self._limit, self._size_of = limit, size_of
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._building = threading.RLock()  # one build at a time also bounds the peak of memory

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._limit, self._size_of)

    def get(self, key: Hashable, build: Callable[[], Value]) -> Value:
        entry = self._entries.get(key)
        if entry is None:
            with self._building:
                entry = self._entries.get(key) or self._add(key, build)
        return entry[0]

    def _add(self, key: Hashable, build: Callable[[], Value]) -> tuple[Value, int]:
        self._make_room(max((size for _, size in self._entries.values()), default=0))
        value = build()
        entry = value, self._size_of(value)
        self._make_room(entry[1])
        self._entries[key] = entry
        return entry

    def _make_room(self, needed: int) -> None:
        while self._entries and needed + sum(size for _, size in self._entries.values()) > self._limit:
            self._entries.popitem()


def cache_limit(data: Any) -> int:
    """The usual limit: twice the data, but enough that small data never evicts."""
    return max(_SMALLEST_LIMIT, 2 * count_bytes(data))


def count_bytes(data: Any) -> int:
    """The memory held by an array, a frame, a sparse matrix, or a tuple of them."""
    if isinstance(data, tuple):
        return sum(map(count_bytes, data))
    if isinstance(data, pd.DataFrame | pd.Series):
        return int(np.sum(data.memory_usage(index=False)))
    if sparse.issparse(data):
        return data.nnz * (data.dtype.itemsize + 4)
    return getattr(data, "nbytes", 0)
