"""Compiles a function once for a machine, and loads it from Numba's cache after that."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from numba import njit
from numba.core import event


def compile_cached(function: Any, signatures: Sequence[Any], what: str) -> Any:
    """The function, for these signatures alone and without the GIL. If it has to compile, it says so."""

    def build(cache: bool, how_often: str) -> Any:
        message = f"fleetfit: compiling {what} for this processor ({how_often})..."
        decorate = njit(list(signatures), cache=cache, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
        with event.install_listener("numba:compile", _Announcer(message)):
            return decorate(function)

    try:
        return build(True, "once")
    except RuntimeError:
        return build(False, "in every process, since no cache folder is writable: set NUMBA_CACHE_DIR")


class _Announcer(event.Listener):
    """Numba reports a compilation only when its cache has missed."""

    def __init__(self, message: str) -> None:
        self._message = message

    def on_start(self, compilation: Any) -> None:
        _say_once(self._message)

    def on_end(self, compilation: Any) -> None:
        pass


@lru_cache
def _say_once(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
