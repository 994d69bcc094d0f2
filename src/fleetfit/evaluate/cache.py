"""A cache for whatever is prepared once for each fold, and the memory that it may take."""

import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from fleetfit.data.table import matrix_bytes

Value = TypeVar("Value")

# Above this, a search keeps within three times its data: the data, a prepared fold, and room to work.
LARGE_BYTES = 100e6
_LIMIT_FOR_SMALL_DATA = 256 * 2**20

_pins: ContextVar[ExitStack | None] = ContextVar("pins", default=None)


@contextmanager
def pinning(is_interruptible: bool = True) -> Iterator[None]:
    """What this thread takes from any cache counts as in use until the block ends.

    Not so for a fit that cannot be stopped: it may hang, and then others would wait for ever.
    """
    with ExitStack() as pins:
        pins.callback(_pins.reset, _pins.set(pins if is_interruptible else None))
        yield


@dataclass
class _Entry(Generic[Value]):
    value: Value
    size: int
    users: int = 0


class FoldCache(Generic[Value]):
    """Builds each value once, even when threads ask together, and keeps as many as fit in `limit` bytes.

    A search visits its folds in a cycle, early ones most often, which defeats evicting the least recently
    used. So the oldest entries stay and the newest make room. One entry is kept whatever its size.

    An entry in use (see `pinning`) is not evicted, as that would free nothing. If the data or the entries
    are large, a new entry waits until there is room for it.
    """

    def __init__(self, limit: int, size_of: Callable[[Value], int], data_bytes: int = 0) -> None:
        self._limit, self._size_of, self._data_bytes = limit, size_of, data_bytes
        self._entries: dict[Hashable, _Entry[Value]] = {}
        self._largest: int | None = None
        self._building = threading.RLock()  # one build at a time also bounds the peak of memory
        self._changed = threading.Condition()
        self._is_draining = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._limit, self._size_of, self._data_bytes)

    def capacity(self) -> int:
        """How many entries can be in use at once with no wait."""
        size = self._data_bytes if self._largest is None else self._largest
        return max(self._limit // max(size, 1), 1) if self.is_strict() else sys.maxsize

    def get(self, key: Hashable, build: Callable[[], Value]) -> Value:
        entry = self._find(key)
        if entry is None:
            with self._building:
                entry = self._find(key) or self._add(key, build)
        return entry.value

    def clear(self) -> None:
        """Drop every entry, once none is in use."""
        with self._building, self._changed:
            self._changed.wait_for(lambda: not any(entry.users for entry in self._entries.values()))
            self._entries.clear()

    def is_strict(self) -> bool:
        """Whether the data or an entry is large."""
        return is_large(max(self._data_bytes, self._largest or 0))

    def _find(self, key: Hashable) -> _Entry[Value] | None:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_draining)  # or a waiting build might never get room
            entry = self._entries.get(key)
            return entry and self._pinned(entry)

    def _add(self, key: Hashable, build: Callable[[], Value]) -> _Entry[Value]:
        with self._changed:
            self._is_draining = True
            self._changed.wait_for(lambda: self._make_room(self._largest or 0) or not self.is_strict())
            self._is_draining = False
            self._changed.notify_all()
        value = build()
        entry = _Entry(value, self._size_of(value))
        with self._changed:
            self._largest = max(self._largest or 0, entry.size)
            self._make_room(entry.size)
            self._entries[key] = entry
            return self._pinned(entry)

    def _make_room(self, needed: int) -> bool:
        """Whether it could be made."""
        excess = needed + sum(entry.size for entry in self._entries.values()) - self._limit
        for key in [key for key, entry in reversed(self._entries.items()) if not entry.users]:
            if excess > 0:
                excess -= self._entries.pop(key).size
        return excess <= 0 or not self._entries

    def _pinned(self, entry: _Entry[Value]) -> _Entry[Value]:
        if (pins := _pins.get()) is not None:
            entry.users += 1
            pins.callback(self._unpin, entry)
        return entry

    def _unpin(self, entry: _Entry[Value]) -> None:
        with self._changed:
            entry.users -= 1
            self._changed.notify_all()


def is_large(n_bytes: int) -> bool:
    return n_bytes > LARGE_BYTES


def cache_limit(data: Any) -> int:
    """The usual limit: a little more than large data, and enough that small data seldom evicts."""
    n_bytes = count_bytes(data)
    return n_bytes * 5 // 4 if is_large(n_bytes) else _LIMIT_FOR_SMALL_DATA


def cache_for(data: Any, size_of: Callable[[Value], int], limit: int | None = None) -> FoldCache[Value]:
    """A cache for what is made from this data, by default with the usual limit."""
    return FoldCache(cache_limit(data) if limit is None else limit, size_of, count_bytes(data))


def count_bytes(data: Any) -> int:
    """The memory held by an array, a frame, a sparse matrix, a table, or a tuple of them."""
    if isinstance(data, tuple):
        return sum(map(count_bytes, data))
    if isinstance(data, pd.DataFrame | pd.Series):
        return int(np.sum(data.memory_usage(index=False)))
    if sparse.issparse(data):
        return matrix_bytes(data if data.format in ("csr", "csc") else data.tocsr())
    return getattr(data, "nbytes", 0)
