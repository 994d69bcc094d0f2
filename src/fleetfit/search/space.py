"""A search space: one or more families of named ranges, laid out as the axes of a unit cube."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fleetfit.errors import InputError
from fleetfit.search.range_forms import as_range
from fleetfit.search.ranges import Choice, Layers, Range, Scalar

Record = dict[str, Any]
"""A candidate's active parameters as plain values, the form in which the run record keeps them."""


@dataclass(frozen=True)
class Axis:
    """One dimension of the cube: a parameter, a net's depth, one layer's width, or the choice of family."""

    name: str
    range: Scalar
    index: int


@dataclass(frozen=True)
class Parameter:
    name: str
    range: Range
    axes: tuple[Axis, ...]
    given: Any

    def build(self, pick: Callable[[Axis], Any]) -> Any:
        if isinstance(self.range, Layers):
            return self.range.build(pick(self.axes[0]), lambda layer: pick(self.axes[1 + layer]))
        return pick(self.axes[0])

    def locate(self, value: Any) -> Iterator[tuple[Axis, Any]]:
        parts = [len(value), *value] if isinstance(self.range, Layers) else [value]
        return zip(self.axes, parts, strict=False)


class Space:
    """The candidates of a search.

    Parameters
    ----------
    given : dict or list of dict
        Parameter names and their ranges, in any form that `as_range` knows. A list holds several families.
    """

    is_open = False  # see `OpenSpace`

    def __init__(self, given: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        self.given = _as_families(given)
        self.axes: list[Axis] = []
        self._axes_by_range: dict[tuple[str, str], tuple[Axis, ...]] = {}
        several = len(self.given) > 1
        self._family_axis = self._add_axis("family", _family_choice(len(self.given))) if several else None
        self.families = [[self._parameter(*item) for item in family.items()] for family in self.given]

    def _parameter(self, name: str, given: Any) -> Parameter:
        try:
            parsed = as_range(given)
        except InputError as error:
            raise InputError(f"Parameter {name!r}: {error}") from None
        # Families that give a parameter the same range share its axes, and so what is learned about it.
        description = parsed.describe()
        key = (name, repr(description if len(description) > 1 else id(given)))
        if key not in self._axes_by_range:
            self._axes_by_range[key] = self._add_axes(name, parsed)
        axes = self._axes_by_range[key]
        return Parameter(name, axes[0].range if len(description) == 1 else parsed, axes, given)

    def _add_axes(self, name: str, parsed: Range) -> tuple[Axis, ...]:
        if isinstance(parsed, Scalar):
            return (self._add_axis(name, parsed),)
        assert isinstance(parsed, Layers)
        depth = self._add_axis(f"{name}.depth", parsed.depth)
        layers = range(1, parsed.free_widths(parsed.deepest) + 1)
        return (depth, *(self._add_axis(f"{name}.width_{layer}", parsed.width) for layer in layers))

    def _add_axis(self, name: str, scalar: Scalar) -> Axis:
        taken = any(axis.name == name for axis in self.axes)
        self.axes.append(Axis(f"{name}#{len(self.axes)}" if taken else name, scalar, len(self.axes)))
        return self.axes[-1]

    @property
    def names(self) -> list[str]:
        """The parameters of all families, each once."""
        return list(dict.fromkeys(name for family in self.given for name in family))

    @cached_property
    def size(self) -> float:
        """The number of candidates (a whole number, perhaps too large for a float), or infinity."""
        sizes = [[parameter.range.size for parameter in family] for family in self.families]
        return math.inf if any(math.inf in family for family in sizes) else sum(map(math.prod, sizes))

    def describe(self) -> list[dict[str, Any]]:
        """The space as JSON can hold it: for each family, each parameter's range."""
        return [{each.name: each.range.describe() for each in family} for family in self.families]

    def build(self, pick: Callable[[Axis], Any]) -> Record:
        """The candidate whose value on each axis is `pick(axis)`. Inactive axes are not asked for."""
        family = self.families[int(pick(self._family_axis)) if self._family_axis else 0]
        return {parameter.name: parameter.build(pick) for parameter in family}

    def at(self, units: Sequence[float]) -> Record:
        """The candidate at a point of the unit cube."""
        return self.build(lambda axis: axis.range.from_unit(units[axis.index]))

    def locate(self, record: Record) -> list[tuple[Axis, Any]] | None:
        """The inverse of `build`: the value on each active axis, or None if the space lacks the candidate."""
        number = self._family_of(record)
        if number is None:
            return None
        located = [pair for each in self.families[number] for pair in each.locate(record[each.name])]
        return [(self._family_axis, str(number)), *located] if self._family_axis else located

    def __contains__(self, record: Record) -> bool:
        return self._family_of(record) is not None

    def _family_of(self, record: Record) -> int | None:
        for number, family in enumerate(self.families):
            same_names = record.keys() == self.given[number].keys()
            if same_names and all(record[each.name] in each.range for each in family):
                return number
        return None

    def params(self, record: Record) -> dict[str, Any]:
        """What the estimator is given for a recorded candidate: tuples for lists, objects for labels."""
        number = self._family_of(record) if self._family_axis else 0
        families = self.families if number is None else [self.families[number]]
        ranges = {each.name: each.range for family in families for each in family}
        return {name: ranges.get(name, _NO_RANGE).live(value) for name, value in record.items()}


class OpenSpace(Space):
    """The parameters that an objective has asked for so far. A trial uses some of them, and may add others.

    So a sampler draws them all, and may repeat itself: unseen parameters could tell two trials apart.
    """

    is_open = True

    def __init__(self, ranges: Mapping[str, Scalar]) -> None:
        super().__init__(ranges)
        self.ranges = dict(ranges)

    def locate(self, record: Record) -> list[tuple[Axis, Any]]:
        return [
            (axis, record[axis.name])
            for axis in self.axes
            if axis.name in record and record[axis.name] in axis.range
        ]

    def params(self, record: Record) -> dict[str, Any]:
        return record


_NO_RANGE = Choice(None)


def _family_choice(count: int) -> Choice:
    """Numbered in text, since families have no order."""
    return Choice([str(number) for number in range(count)])


def _as_families(given: Any) -> list[Mapping[str, Any]]:
    families = [given] if isinstance(given, Mapping) else given
    listed = isinstance(families, Sequence) and len(families) > 0
    if not listed or not all(isinstance(family, Mapping) for family in families):
        raise InputError(
            f"A space is a dict of parameters and ranges, or a list of such dicts, not {given!r}."
        )
    for name in (name for family in families for name in family):
        if not isinstance(name, str):
            raise InputError(f"A parameter's name must be text, not {name!r}.")
    return list(families)
