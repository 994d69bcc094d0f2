"""Results on their way back from a worker process."""

import io
import pickle
import sys
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from fleetfit.records import Result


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
