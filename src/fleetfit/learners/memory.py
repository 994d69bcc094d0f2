"""A run's one budget of memory, and the cache that keeps prepared folds within it."""

import ctypes
import math
import platform
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Self

from fleetfit.data.dataset import Dataset
from fleetfit.data.table import count_bytes

_CACHE_BYTES_FOR_SMALL_DATA = 256 * 2**20
_MIN_CACHE_BYTES_FOR_LARGE_DATA = 125_000_000
_POOL_BYTES = 256 * 2**20

_LARGE_ENTRY_BYTES = 100e6
_HAS_GLIBC = sys.platform == "linux" and platform.libc_ver()[0] == "glibc"

_pins: ContextVar[ExitStack | None] = ContextVar("pins", default=None)


@dataclass(frozen=True)
class MemoryBudget:
    """Less of it means that folds are prepared again more often, and that fewer trials wait for a blend.

    Attributes
    ----------
    cache_bytes : int
        For prepared folds, those in use included.
    data_bytes : int
        The size of the data, which is the first guess at that of a prepared fold.
    is_tight : bool
        Whether a fold must wait for room before it is prepared.
    pool_bytes : int
        For the trials that may enter a blend.
    spare_bytes : float
        What is free beyond all that.
    """

    cache_bytes: int
    data_bytes: int = 0
    is_tight: bool = False
    pool_bytes: int = _POOL_BYTES
    spare_bytes: float = math.inf

    @classmethod
    def of(cls, data: Dataset, cache_bytes: int | None = None) -> Self:
        """By default a little more than large data, and enough that small data seldom evicts."""
        data_bytes = count_bytes(data.X if data.table is None else data.table)
        if cache_bytes is None:
            for_large_data = max(data_bytes * 5 // 4, _MIN_CACHE_BYTES_FOR_LARGE_DATA)
            cache_bytes = for_large_data if data.is_large else _CACHE_BYTES_FOR_SMALL_DATA
        return cls(cache_bytes, data_bytes, data.is_large)

    def share(self, fraction: float) -> Self:
        return replace(self, cache_bytes=int(fraction * self.cache_bytes))


@contextmanager
def pinning(is_safe: bool = True) -> Iterator[None]:
    """What this thread takes from any cache counts as in use until the block ends.

    That is not safe for a fit that cannot be stopped: it may hang, and then others would wait for ever.
    """
    with ExitStack() as pins:
        pins.callback(_pins.reset, _pins.set(pins if is_safe else None))
        yield


@dataclass
class _Entry[Value]:
    value: Value
    size: int
    users: int = 0


class FoldCache[Value]:
    """Builds each value once, even when threads ask together, and keeps as many as fit in the budget.

    A search visits its folds in a cycle, early ones most often, which defeats evicting the least recently
    used. So the oldest entries stay and the newest make room. One entry is kept whatever its size.

    An entry in use (see `pinning`) is not evicted, as that would free nothing. If the data or the entries
    are large, entries are built one at a time, and each waits until there is room for it. The first entry is
    built alone if it `may_expand` to more than the data.
    """

    def __init__(
        self, budget: MemoryBudget, size_of: Callable[[Value], int], may_expand: bool = True
    ) -> None:
        self._budget, self._limit, self._size_of = budget, budget.cache_bytes, size_of
        self._may_expand = may_expand
        self._entries: dict[Hashable, _Entry[Value]] = {}
        self._largest: int | None = None
        self._building: set[Hashable] = set()
        self._changed = threading.Condition()
        self._is_draining = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._budget, self._size_of, self._may_expand)

    def capacity(self) -> int:
        """How many entries can be in use at once with no wait."""
        size = self._budget.data_bytes if self._largest is None else self._largest
        return max(self._limit // max(size, 1), 1) if self.is_strict() else sys.maxsize

    def get(self, key: Hashable, build: Callable[[], Value]) -> Value:
        if _pins.get() is None and (entry := self._entries.get(key)) is not None:
            return entry.value
        with self._changed:
            self._changed.wait_for(lambda: self._is_turn_of(key))
            if key in self._entries:
                return self._pinned(self._entries[key])
            self._building.add(key)
        try:
            return self._add(key, build)
        finally:
            with self._changed:
                self._building.remove(key)
                self._changed.notify_all()

    def clear(self) -> None:
        """Drop every entry, once none is in use."""
        with self._changed:
            entries = self._entries.values()
            self._changed.wait_for(lambda: not self._building and not any(each.users for each in entries))
            self._entries.clear()

    def is_strict(self) -> bool:
        """Whether the data or an entry is large."""
        return self._budget.is_tight or (self._largest or 0) > _LARGE_ENTRY_BYTES

    def _is_turn_of(self, key: Hashable) -> bool:
        if self._is_draining or key in self._building:  # New users would keep a waiting build from its room.
            return False
        is_known_to_be_small = not (self.is_strict() or (self._may_expand and self._largest is None))
        return key in self._entries or is_known_to_be_small or not self._building

    def _add(self, key: Hashable, build: Callable[[], Value]) -> Value:
        with self._changed:
            self._is_draining = True
            self._changed.wait_for(lambda: self._make_room(self._largest or 0) or not self.is_strict())
            self._is_draining = False
            self._changed.notify_all()
        if self.is_strict():
            release_free_memory()
        value = build()
        if self.is_strict():
            release_free_memory()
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

    def _pinned(self, entry: _Entry[Value]) -> Value:
        if (pins := _pins.get()) is not None:
            entry.users += 1
            pins.callback(self._unpin, entry)
        return entry.value

    def _unpin(self, entry: _Entry[Value]) -> None:
        with self._changed:
            entry.users -= 1
            self._changed.notify_all()


def remembering(count: int) -> FoldCache[Any]:
    """A cache of so many small values."""
    return FoldCache(MemoryBudget(count), _one)


def _one(value: object) -> int:
    return 1


def release_free_memory() -> None:
    """Of the usual allocators, glibc's keeps freed arrays of up to 32 MB unless it is asked not to."""
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
