"""One copy of an evaluator and its data for all worker processes: a file that each maps into memory."""

import mmap
import pickle
from dataclasses import dataclass, replace
from pathlib import Path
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
        return cloudpickle.dumps(results)
    except Exception:  # a fitted model that cannot travel still has a score
        return cloudpickle.dumps([replace(result, model=None) for result in results])
