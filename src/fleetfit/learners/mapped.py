"""Large values in files that are mapped into memory, so that all who read one share a single copy."""

import hashlib
import mmap
import pickle
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle

_ALIGNMENT = 64
_LONGEST_WAIT_SECONDS = 1e6

# In a worker process: the folder of the file that holds its search, and that file's memory.
_search: tuple[Path, mmap.mmap] | None = None


def write_mapped(value: Any, path: Path) -> None:
    """The file holds the sizes of its parts, a pickle, and the arrays that the pickle refers to."""
    arrays: list[pickle.PickleBuffer] = []
    pickled = cloudpickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    parts = [memoryview(pickled), *(array.raw() for array in arrays)]
    with path.open("wb") as file:
        pickle.dump([len(part) for part in parts], file)
        for part in parts:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            file.write(part)


def read_mapped(path: Path) -> tuple[Any, mmap.mmap]:
    """The value, and its memory. Its arrays share the file's pages; writing to one copies just the page."""
    with path.open("rb") as file:
        sizes, end = pickle.load(file), file.tell()
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    parts = []
    for size in sizes:
        start = end + -end % _ALIGNMENT
        end = start + size
        parts.append(memoryview(memory)[start:end])
    return pickle.loads(parts[0], buffers=parts[1:]), memory


@contextmanager
def joined_search(path: Path) -> Iterator[Any]:
    """For a worker process: the value in a file that the other workers read too."""
    global _search
    value, memory = read_mapped(path)
    _search = path.parent, memory
    try:
        yield value
    finally:
        _search = None


def is_among_workers() -> bool:
    return _search is not None


def release_search_pages() -> None:
    """Hand back the pages of a worker's data that it has read. Without this call, the system does in time."""
    if _search is not None and hasattr(mmap, "MADV_DONTNEED"):
        _search[1].madvise(mmap.MADV_DONTNEED)


class FileCache:
    """Builds each value once for all worker processes, and keeps as many as fit in `limit` bytes.

    Each caller gets a value that it may write to. As in `FoldCache`, the newest entries make room, and large
    values are built `one_at_a_time`.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._limit,)

    def get(self, key: Hashable, build: Callable[[], Any], one_at_a_time: bool = False) -> Any:
        path = self._folder() / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.fold"
        with suppress(OSError):
            return read_mapped(path)[0]
        with _locked(path.with_name("folds.lock") if one_at_a_time else path.with_suffix(".lock")):
            with suppress(OSError):
                return read_mapped(path)[0]
            self._make_room(path.parent)
            value = build()
            # A full disk, or a step that cannot be pickled, costs only the sharing.
            with suppress(OSError, pickle.PicklingError, TypeError):
                write_mapped(value, path.with_suffix(".part"))
                value = read_mapped(path.with_suffix(".part").replace(path))[0]
            path.with_suffix(".part").unlink(missing_ok=True)
            return value

    def _folder(self) -> Path:
        return self._own_folder if _search is None else _search[0]

    @cached_property
    def _own_folder(self) -> Path:
        folder = tempfile.mkdtemp(prefix="fleetfit-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def _make_room(self, folder: Path) -> None:
        with suppress(OSError):  # Another worker may be at it too, and Windows keeps a file that is mapped.
            files = sorted(folder.glob("*.fold"), key=lambda file: file.stat().st_mtime)
            sizes = [file.stat().st_size for file in files]
            while files and max(sizes) + sum(sizes[: len(files)]) > self._limit:
                files.pop().unlink()


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """SQLite's lock works on every system, and dies with its process."""
    with closing(sqlite3.connect(path, timeout=_LONGEST_WAIT_SECONDS)) as lock:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
        yield
