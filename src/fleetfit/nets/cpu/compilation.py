"""Compiles the engine once for a machine, and loads it from Numba's cache after that."""

import hashlib
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from numba import njit, types
from numba.core import event

from fleetfit.nets.cpu import entries
from fleetfit.nets.cpu.target import LANES

_lock = threading.Lock()


class Kernels(NamedTuple):
    """The compiled functions of `entries`."""

    train: Callable[..., int]
    predict: Callable[..., int]
    compress: Callable[..., int]


class _Announcer(event.Listener):
    """Numba reports a compilation only when its cache has missed."""

    announced = False

    def on_start(self, compilation: Any) -> None:
        if not self.announced:
            self.announced = True
            print(
                "fleetfit: compiling the net engine for this processor (once)...", file=sys.stderr, flush=True
            )

    def on_end(self, compilation: Any) -> None:
        pass


def kernels() -> Kernels:
    with _lock:
        return _compile_all()


def ensure_compiled() -> float:
    """Compiles or loads the engine now. Returns the seconds that it took."""
    start = time.perf_counter()
    kernels()
    return time.perf_counter() - start


@cache
def _compile_all() -> Kernels:
    digest = source_digest("cpu", "formulas")
    with event.install_listener("numba:compile", _Announcer()):
        return Kernels(*(_compile(getattr(entries, name), digest) for name in Kernels._fields))


def _compile(entry: Any, digest: str) -> Any:
    # Numba names cache files after the function, and notices changes to that function's own file only.
    entry.__qualname__ = f"{entry.__name__}_{LANES}_{digest}"
    compiled = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(entry)
    with suppress(RuntimeError):  # no folder is writable, so every process compiles
        compiled.enable_caching()
    compiled.compile(types.int64(*[types.int64] * entry.__code__.co_argcount))
    compiled.disable_compile()
    return compiled


@cache
def source_digest(*folders: str) -> str:
    nets = Path(__file__).parent.parent
    sources = sorted(path for folder in folders for path in (nets / folder).glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]
