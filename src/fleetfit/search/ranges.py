"""The ranges that a parameter is searched over.

Every range speaks in *plain* values, which JSON can hold, and maps them to and from the unit interval,
where the samplers work.
"""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np

from fleetfit.errors import InputError

_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_ROUNDING = 1e-9
_MAX_LAYERS = 1000


def plain(value: Any) -> Any:
    """`value` as JSON can hold it. An object becomes a label that is the same in every process."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    name = getattr(value, "__qualname__", None)
    return name or " ".join(_MEMORY_ADDRESS.sub("", repr(value)).split())


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | Real) and not isinstance(value, bool)


class Range(ABC):
    """The values that one parameter may take."""

    @property
    @abstractmethod
    def size(self) -> float:
        """How many values there are, or infinity."""

    @abstractmethod
    def __contains__(self, value: Any) -> bool: ...

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The range as it is kept in the run record."""

    def points(self) -> Iterator[Any]:
        """Every value of a finite range."""
        raise NotImplementedError

    def live(self, value: Any) -> Any:
        """What the estimator is given for a plain value."""
        return tuple(map(self.live, value)) if isinstance(value, list) else value


class Scalar(Range):
    """A range that takes one dimension of the unit cube."""

    @abstractmethod
    def from_unit(self, unit: float) -> Any: ...

    @abstractmethod
    def to_unit(self, value: Any) -> float: ...

    @property
    def unordered_size(self) -> int:
        """The number of values if they have no order, else 0."""
        return 0


def _stretch(unit: float, low: float, high: float, log: bool) -> float:
    return low * (high / low) ** unit if log else low + unit * (high - low)


def _shrink(value: float, low: float, high: float, log: bool) -> float:
    if low == high:
        return 0.5
    return math.log(value / low) / math.log(high / low) if log else (value - low) / (high - low)


def _cell(unit: float, size: float) -> int:
    return min(int(unit * size), int(size) - 1)


def _check_bounds(bounded: "Float | Int") -> None:
    if not all(is_number(end) and math.isfinite(end) for end in (bounded.low, bounded.high)):
        raise InputError(f"{bounded}: low and high must be finite numbers.")
    if bounded.low > bounded.high:
        raise InputError(f"{bounded}: low is above high.")
    if not isinstance(bounded.log, bool | np.bool_):
        raise InputError(f"{bounded}: log must be true or false.")
    if bounded.log and bounded.low <= 0:
        raise InputError(f"{bounded}: a log scale needs low above 0.")
    if bounded.step is not None and not (is_number(bounded.step) and 0 < bounded.step < math.inf):
        raise InputError(f"{bounded}: step must be a number above 0.")


@dataclass(frozen=True)
class Float(Scalar):
    """Real numbers from `low` to `high`, both included.

    Parameters
    ----------
    low, high : float
        The ends of the range.
    log : bool, default=False
        Give each decade the same share of the trials.
    step : float, default=None
        Take only ``low``, ``low + step``, and so on. Not with `log`.

    Examples
    --------
    >>> from fleetfit import Float
    >>> space = {"learning_rate": Float(1e-4, 1e-1, log=True), "dropout": Float(0, 0.5, step=0.1)}
    >>> 0.3 in space["dropout"], 0.35 in space["dropout"]
    (True, False)
    """

    low: float
    high: float
    log: bool = False
    step: float | None = None

    def __post_init__(self) -> None:
        _check_bounds(self)
        if self.log and self.step is not None:
            raise InputError(f"{self}: a log scale cannot have a step.")

    @property
    def size(self) -> float:
        if self.step is None:
            return 1 if self.low == self.high else math.inf
        return math.floor((self.high - self.low) / self.step + _ROUNDING) + 1

    def points(self) -> Iterator[float]:
        return map(self._nth, range(int(self.size)))

    def _nth(self, index: int) -> float:
        # Rounding turns 0.1 + 0.2 into the 0.3, and -0.3 + 3 * 0.1 into the 0, that the user means.
        step = self.step or 0
        digits = 9 - math.floor(math.log10(step)) if step else None
        return float(round(self.low + index * step, digits) + 0.0 if step else self.low)

    def from_unit(self, unit: float) -> float:
        if self.step is not None:
            return self._nth(_cell(unit, self.size))
        return float(min(max(_stretch(unit, self.low, self.high, self.log), self.low), self.high))

    def to_unit(self, value: float) -> float:
        if self.step is not None:
            return (round((value - self.low) / self.step) + 0.5) / self.size
        return _shrink(value, self.low, self.high, self.log)

    def __contains__(self, value: Any) -> bool:
        if not is_number(value):
            return False
        if self.step is None:
            return self.low <= value <= self.high
        steps = (value - self.low) / self.step
        return abs(steps - round(steps)) < 1e-6 and 0 <= round(steps) < self.size

    def describe(self) -> dict[str, Any]:
        ends = {"low": float(self.low), "high": float(self.high)}
        return {"kind": "float", **ends, "log": bool(self.log), "step": plain(self.step)}


@dataclass(frozen=True)
class Int(Scalar):
    """Whole numbers from `low` to `high`, both included.

    Parameters
    ----------
    low, high : int
        The ends of the range.
    log : bool, default=False
        Give each doubling about the same share of the trials.
    step : int, default=1
        Take only ``low``, ``low + step``, and so on. Not with `log`.

    Examples
    --------
    >>> from fleetfit import Int
    >>> space = {"batch_size": Int(16, 512, log=True), "epochs": Int(10, 50, step=10)}
    >>> space["epochs"].size
    5
    """

    low: int
    high: int
    log: bool = False
    step: int = 1

    def __post_init__(self) -> None:
        _check_bounds(self)
        for field in ("low", "high", "step"):
            value = getattr(self, field)
            if value is None or value != int(value):
                raise InputError(f"{self}: {field} must be a whole number.")
            object.__setattr__(self, field, int(value))
        if self.log and self.step != 1:
            raise InputError(f"{self}: a log scale cannot have a step.")

    @property
    def size(self) -> int:
        return (self.high - self.low) // self.step + 1

    def points(self) -> Iterator[int]:
        return iter(range(self.low, self.high + 1, self.step))

    def from_unit(self, unit: float) -> int:
        if not self.log:
            return self.low + self.step * _cell(unit, self.size)
        return min(max(round(_stretch(unit, self.low - 0.5, self.high + 0.5, True)), self.low), self.high)

    def to_unit(self, value: int) -> float:
        if not self.log:
            return ((value - self.low) // self.step + 0.5) / self.size
        return _shrink(value, self.low - 0.5, self.high + 0.5, True)

    def __contains__(self, value: Any) -> bool:
        return type(value) is int and value in range(self.low, self.high + 1, self.step)

    def describe(self) -> dict[str, Any]:
        return {"kind": "int", "low": self.low, "high": self.high, "log": bool(self.log), "step": self.step}


class Choice(Scalar):
    """One of several values of any type: names, numbers, tuples, estimators. A list means the same.

    Parameters
    ----------
    *values
        The values, in one list or one by one.

    Examples
    --------
    >>> from fleetfit import Choice
    >>> Choice("relu", "tanh")
    Choice(['relu', 'tanh'])
    """

    def __init__(self, *values: Any) -> None:
        listed = len(values) == 1 and isinstance(values[0], Iterable) and not isinstance(values[0], str)
        self.values: list[Any] = []
        self._plain_values: list[Any] = []
        self._positions: dict[str, int] = {}
        for value in values[0] if listed else values:
            self._add(value.item() if isinstance(value, np.generic) else value)
        if not self.values:
            raise InputError("A choice needs at least one value.")

    def _add(self, value: Any) -> None:
        label = plain(value)
        if label in self:
            earlier = self.live(label)
            if earlier is value or (_is_data(earlier) and _is_data(value)):
                return
            label = f"{label} #{len(self.values) + 1}"  # Two lambdas print alike, yet differ.
        self._positions[json.dumps(label)] = len(self.values)
        self._plain_values.append(label)
        self.values.append(value)

    def __repr__(self) -> str:
        return f"Choice({self.values!r})"

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def unordered_size(self) -> int:
        values = self._plain_values
        ordered = all(map(is_number, values)) and sorted(values) in (values, values[::-1])
        return 0 if ordered else self.size

    def points(self) -> Iterator[Any]:
        return iter(self._plain_values)

    def from_unit(self, unit: float) -> Any:
        return self._plain_values[_cell(unit, self.size)]

    def to_unit(self, value: Any) -> float:
        return (self._positions[json.dumps(value)] + 0.5) / self.size

    def __contains__(self, value: Any) -> bool:
        return json.dumps(value) in self._positions

    def live(self, value: Any) -> Any:
        position = self._positions.get(json.dumps(value))
        return super().live(value) if position is None else self.values[position]

    def describe(self) -> dict[str, Any]:
        return {"kind": "choice", "values": self._plain_values}


def _is_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return value is None or isinstance(value, str | Real)


class Layers(Range):
    """Tuples of layer widths, of varying length.

    Parameters
    ----------
    depth, width : (low, high), int, Int or Choice
        The number of layers, and the width of each. Both ends of a pair are included.
        A depth runs from 0 to 1,000.
    log : bool, default=False
        Put a `width` that is given as a pair on a log scale.
    same_width : bool, default=False
        Give all layers one width. Otherwise each has its own.

    Examples
    --------
    >>> from fleetfit import Choice, Layers
    >>> space = {"hidden": Layers(depth=(1, 3), width=Choice(32, 64), same_width=True)}
    >>> space["hidden"].size
    6
    """

    def __init__(self, depth: Any, width: Any, *, log: bool = False, same_width: bool = False) -> None:
        self.depth = _whole_numbers("depth", depth, least=0, log=False)
        self.width = _whole_numbers("width", width, least=1, log=log)
        self.same_width = bool(same_width)
        self.deepest = _ends(self.depth)[1]
        if self.deepest > _MAX_LAYERS:
            raise InputError(f"Layers: depth can be {_MAX_LAYERS} at most, not {self.deepest}.")

    def __repr__(self) -> str:
        shared = ", same_width=True" if self.same_width else ""
        return f"Layers(depth={self.depth}, width={self.width}{shared})"

    def free_widths(self, depth: int) -> int:
        """How many widths are chosen for a net of this depth."""
        return min(depth, 1) if self.same_width else depth

    def build(self, depth: int, width_of: Callable[[int], int]) -> list[int]:
        widths = [width_of(layer) for layer in range(self.free_widths(depth))]
        return widths * depth if self.same_width else widths

    @property
    def size(self) -> int:
        return sum(self.width.size ** self.free_widths(depth) for depth in self.depth.points())

    def points(self) -> Iterator[list[int]]:
        for depth in self.depth.points():
            for widths in product(self.width.points(), repeat=self.free_widths(depth)):
                yield self.build(depth, widths.__getitem__)

    def __contains__(self, value: Any) -> bool:
        if not isinstance(value, list) or len(value) not in self.depth:
            return False
        return all(width in self.width for width in value) and not (self.same_width and len(set(value)) > 1)

    def describe(self) -> dict[str, Any]:
        parts = {"depth": self.depth.describe(), "width": self.width.describe()}
        return {"kind": "layers", **parts, "same_width": self.same_width}


def _ends(numbers: Int | Choice) -> tuple[int, int]:
    if isinstance(numbers, Int):
        return numbers.low, numbers.high
    return min(numbers.values), max(numbers.values)


def _whole_numbers(name: str, given: Any, least: int, log: bool) -> Int | Choice:
    if isinstance(given, Integral):
        given = (given, given)
    if isinstance(given, Sequence) and len(given) == 2 and all(map(is_number, given)) and given[0] >= least:
        given = Int(given[0], given[1], log=log)
    whole = isinstance(given, Int) or (
        isinstance(given, Choice) and all(type(value) is int for value in given.values)
    )
    if not whole or _ends(given)[0] < least:
        raise InputError(
            f"Layers: {name} must be a whole number from {least} up, a (low, high) pair of them, "
            f"an Int or a Choice, not {given!r}."
        )
    return given
