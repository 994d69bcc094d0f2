"""Models as plain data: a JSON document that refers to arrays and byte strings.

A class takes part by having an entry in `registry.KINDS`. It is stored as its dataclass fields, or, if it
has `to_plain()` and the class method `from_plain(state)`, as the dict that these exchange.
The values may be None, booleans, numbers, text, bytes, arrays, lists, tuples, dicts, and other such objects.
Other estimators go through skops. An object or array that occurs twice is stored once.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from fleetfit.errors import InputError
from fleetfit.models.registry import kind_of
from fleetfit.models.third_party import SkopsArchive


@dataclass
class Plain:
    """`root` and `objects` are JSON. An object refers only to objects before it."""

    root: Any = None
    objects: list[dict[str, Any]] = field(default_factory=list)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    blobs: list[bytes] = field(default_factory=list)


def flatten(value: Any) -> Plain:
    flattener = _Flattener()
    flattener.plain.root = flattener.flat(value)
    return flattener.plain


def restore(plain: Plain, build: Callable[[str, dict[str, Any]], Any]) -> Any:
    """The value that was flattened. `build(kind, state)` makes each object."""
    objects: list[Any] = []
    for stored in plain.objects:
        objects.append(build(stored["kind"], _restored(stored["state"], plain, objects)))
    return _restored(plain.root, plain, objects)


class _Flattener:
    def __init__(self) -> None:
        self.plain = Plain()
        self._seen: dict[int, tuple[Any, Any]] = {}  # holds each value too, so that its id is not reused

    def flat(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.flat(each) for each in value]
        if isinstance(value, tuple):
            return {"$tuple": self.flat(list(value))}
        if isinstance(value, dict):
            return self._flat_dict(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, self._reference(value)
        return self._seen[id(value)][1]

    def _flat_dict(self, value: dict[Any, Any]) -> dict[str, Any]:
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: self.flat(each) for key, each in value.items()}
        return {"$pairs": [self.flat([_plain_label(key), each]) for key, each in value.items()]}

    def _reference(self, value: Any) -> dict[str, Any]:
        if isinstance(value, bytes):
            self.plain.blobs.append(value)
            return {"$bytes": len(self.plain.blobs) - 1}
        if isinstance(value, np.ndarray):
            return self._array_reference(value)
        if kind_of(value) is None:
            if not hasattr(value, "get_params"):
                raise InputError(f"A model file cannot hold {value!r}, which is a {type(value).__name__}.")
            value = SkopsArchive.of(value)
        if hasattr(value, "to_plain"):
            state = value.to_plain()
        else:
            state = {each.name: getattr(value, each.name) for each in fields(value)}
        self.plain.objects.append({"kind": kind_of(value), "state": self.flat(state)})
        return {"$object": len(self.plain.objects) - 1}

    def _array_reference(self, array: np.ndarray) -> dict[str, Any]:
        if array.dtype.kind not in "biuf":
            values = array.astype(np.int64) if array.dtype.kind in "Mm" else array
            labels = [_plain_label(each) for each in values.tolist()]
            return {"$values": [array.dtype.str, self.flat(labels)]}
        name = str(len(self.plain.arrays))
        self.plain.arrays[name] = np.asarray(array, order="C")
        return {"$array": name}


def _plain_label(label: Any) -> Any:
    """A label that is not plain data, such as an interval, is stored as its text."""
    return (
        label
        if isinstance(label, bool | int | float | str | bytes | list | tuple | np.generic | None)
        else str(label)
    )


def _restored(value: Any, plain: Plain, objects: list[Any]) -> Any:
    if isinstance(value, list):
        return [_restored(each, plain, objects) for each in value]
    match value:
        case {"$object": position}:
            return objects[position]
        case {"$array": name}:
            return plain.arrays[name]
        case {"$bytes": position}:
            return plain.blobs[position]
        case {"$values": [dtype, values]}:
            return np.array(_restored(values, plain, objects), dtype)
        case {"$tuple": values}:
            return tuple(_restored(values, plain, objects))
        case {"$pairs": pairs}:
            return dict(_restored(pairs, plain, objects))
        case dict():
            return {key: _restored(each, plain, objects) for key, each in value.items()}
    return value
