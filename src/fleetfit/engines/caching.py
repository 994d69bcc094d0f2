"""Compiles a function once for a machine, and loads it from Numba's cache after that."""

import hashlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event

from fleetfit.io.limits import check_memory

_BYTES_TO_COMPILE = 300e6


def compile_cached(function: Callable[..., Any], signatures: Sequence[Any], what: str) -> Any:
    """The function, for these signatures alone and without the GIL. If it has to compile, it says so."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        compiled, how_often = njit(function, cache=True, **options), "once"
    except RuntimeError:
        compiled = njit(function, **options)
        how_often = "in every process, since no cache folder is writable: set NUMBA_CACHE_DIR"
    message = f"fleetfit: compiling {what} for this processor ({how_often})..."
    with event.install_listener("numba:compile", _Announcer(message)), _checked_cache(compiled):
        for signature in signatures:
            try:
                compiled.compile(signature)
            except Exception:  # Unpickling a damaged index can raise anything. A true fault is raised again.
                compiled.recompile()  # empties the index
                compiled.compile(signature)
    compiled.disable_compile()
    return compiled


@contextmanager
def _checked_cache(compiled: Any) -> Iterator[None]:
    """Numba runs whatever machine code it finds, so a digest is kept beside each file of it."""
    folder = compiled.stats.cache_path

    def digests() -> dict[Path, bytes]:
        files = Path(folder).glob(f"*.{compiled.py_func.__qualname__}-*.nbc") if folder else ()
        return {file: hashlib.sha256(file.read_bytes()).digest() for file in files}

    with suppress(OSError):  # Another process may be at it too.
        for file, digest in digests().items():
            if (noted := file.with_suffix(".sha256")).exists() and noted.read_bytes() != digest:
                file.unlink()
    yield
    with suppress(OSError):
        for file, digest in digests().items() if compiled.stats.cache_misses else ():
            file.with_suffix(".sha256").write_bytes(digest)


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
    check_memory(_BYTES_TO_COMPILE, "The one-time compilation", "Run any small job once with more memory.")
    print(message, file=sys.stderr, flush=True)
