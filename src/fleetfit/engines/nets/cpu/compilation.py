"""The compiled functions of `entries`. A process that only predicts compiles only what that needs."""

import hashlib
import threading
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import types

from fleetfit.engines.caching import compile_cached
from fleetfit.engines.nets.cpu import entries
from fleetfit.engines.nets.cpu.target import LANES, MIXES

_lock = threading.Lock()


def compiled(entry: Callable[..., int]) -> Callable[..., int]:
    with _lock:
        return _compile(entry)


def ensure_compiled() -> float:
    """Compiles or loads the whole engine now. Returns the seconds that it took."""
    start = time.perf_counter()
    for entry in (entries.prepare, entries.train, entries.predict, entries.compress):
        compiled(entry)
    return time.perf_counter() - start


@cache
def _compile(entry: Any) -> Any:
    # Numba names cache files after the function, and notices changes to that function's own file only.
    entry.__qualname__ = f"{entry.__name__}_{LANES}{'m' * MIXES}_{source_digest('cpu', 'formulas')}"
    signature = types.int64(*[types.int64] * entry.__code__.co_argcount)
    return compile_cached(entry, [signature], "the net engine")


@cache
def source_digest(*folders: str) -> str:
    nets = Path(__file__).parent.parent
    sources = sorted(path for folder in folders for path in (nets / folder).glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]
