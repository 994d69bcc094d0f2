"""One copy of an evaluator and its data for all worker processes: a file that each maps into memory."""

import io
import mmap
import pickle
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, Self

import cloudpickle

from fleetfit.records import Result

_ALIGNMENT = 64


@dataclass(frozen=True)
class Shipment:
    """Where a pickle and the arrays that it refers to lie in a file."""

    path: Path
    spans: tuple[tuple[int, int], ...]

    @classmethod
    def write(cls, value: Any, path: Path) -> Self:
        arrays: list[pickle.PickleBuffer] = []
        pickled = cloudpickle.dumps(value, protocol=5, buffer_callback=arrays.append)
        spans = []
        with path.open("wb") as file:
            for part in (pickled, *(array.raw() for array in arrays)):
                file.write(bytes(-file.tell() % _ALIGNMENT))
                spans.append((file.tell(), file.tell() + len(part)))
                file.write(part)
        return cls(path, tuple(spans))

    def read(self) -> Any:
        """The value. Its arrays share the file's pages; writing to one copies just the page."""
        with self.path.open("rb") as file:
            memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        pickled, *arrays = (memory[start:end] for start, end in self.spans)
        return pickle.loads(pickled, buffers=arrays)


def pickled_results(results: list[Result]) -> bytes:
    try:
        return _for_the_caller(results)
    except Exception:  # a fitted model that cannot travel still has a score
        return _for_the_caller([replace(result, model=None) for result in results])


def _for_the_caller(value: Any) -> bytes:
    file = io.BytesIO()
    _HomewardPickler(file).dump(value)
    return file.getvalue()


class _HomewardPickler(cloudpickle.Pickler):
    """Functions of the caller's script or notebook came here as copies, and go back as the originals.

    A model that held a copy could not be pickled, and a copied method would replace that of the user's class.
    """

    def reducer_override(self, value: Any) -> Any:
        if (
            isinstance(value, FunctionType)
            and value.__module__ == "__main__"
            and "<" not in value.__qualname__
        ):
            return _original, (value.__qualname__, value.__code__, cloudpickle.dumps(value))
        return super().reducer_override(value)


def _original(name: str, code: CodeType, pickled_copy: bytes) -> Any:
    """The copy stands in if the name has since been given to something else."""
    with suppress(AttributeError):
        if (
            isinstance(found := attrgetter(name)(sys.modules["__main__"]), FunctionType)
            and found.__code__ == code
        ):
            return found
    return pickle.loads(pickled_copy)
