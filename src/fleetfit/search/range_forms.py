"""Lists, a config file's tables, and SciPy's and Optuna's distributions, each as a `Range`."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fleetfit.errors import InputError, unknown_name
from fleetfit.search.ranges import Choice, Float, Int, Layers, Range, Scalar, is_number, plain

_TAIL = 1e-12  # Quantiles 0 and 1 can be infinite, or lie outside the support.
_NUMBER_KEYS = ("low", "high", "log", "step")
_LAYERS_KEYS = ("depth", "width", "log", "same_width")


class Quantiles(Scalar):
    """A SciPy distribution of one variable, searched along its quantiles."""

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution
        self._inverse_cdf = getattr(distribution, "icdf", None) or distribution.ppf
        self._discrete = hasattr(distribution, "pmf") and not hasattr(distribution, "icdf")
        self._low, self._high = map(float, distribution.support())
        if math.isnan(self._low):
            raise InputError("The distribution's arguments are not valid.")

    @property
    def size(self) -> float:
        if not (self._discrete and math.isfinite(self._high - self._low)):
            return math.inf
        return len(self._support())

    def points(self) -> Iterator[Any]:
        return map(self._number, self._support())

    def _support(self) -> Sequence[Any]:
        return getattr(self._distribution, "xk", range(int(self._low), int(self._high) + 1))

    def _number(self, value: Any) -> float:
        return int(value) if self._discrete and value == int(value) else float(value)

    def from_unit(self, unit: float) -> float:
        return self._number(self._inverse_cdf(min(max(unit, _TAIL), 1 - _TAIL)))

    def to_unit(self, value: float) -> float:
        own_share = self._distribution.pmf(value) if self._discrete else 0
        return min(max(float(self._distribution.cdf(value) - own_share / 2), 0.0), 1.0)

    def __contains__(self, value: Any) -> bool:
        return is_number(value) and self._low <= value <= self._high

    def describe(self) -> dict[str, Any]:
        return {"kind": "distribution"}


class Drawn(Scalar):
    """Any object with `rvs`. Nothing is known of its values, so the unit only seeds a draw."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._objects: dict[str, Any] = {}

    @property
    def size(self) -> float:
        return math.inf

    def from_unit(self, unit: float) -> Any:
        return self.keep(self._source.rvs(random_state=np.random.RandomState(int(unit * (2**32 - 1)))))

    def keep(self, value: Any) -> Any:
        """The plain form of a drawn value, from which `live` finds the value again."""
        label = plain(value)
        if isinstance(label, str | list):
            self._objects[json.dumps(label)] = value
        return label

    def to_unit(self, value: Any) -> float:
        return 0.5

    def __contains__(self, value: Any) -> bool:
        return True

    def live(self, value: Any) -> Any:
        return self._objects.get(json.dumps(value), super().live(value))

    def describe(self) -> dict[str, Any]:
        return {"kind": "drawn"}


def as_range(given: Any) -> Range:
    if isinstance(given, Range):
        return given
    if isinstance(given, Mapping):
        return _from_table(given)
    if isinstance(given, range) and len(given) > 0 and given.step > 0:
        return Int(given[0], given[-1], step=given.step)
    if isinstance(given, Sequence | np.ndarray) and not isinstance(given, str | bytes):
        return Choice(given)
    if _comes_from(given, "optuna"):
        return from_optuna(given)
    if _comes_from(given, "scipy") and hasattr(given, "support"):
        return _from_scipy(given)
    if hasattr(given, "rvs"):
        return Drawn(given)
    raise InputError(
        f"{given!r} is not a range. Give a list of values, such as [{given!r}], "
        "or a Float, Int, Layers or distribution."
    )


def _comes_from(value: Any, package: str) -> bool:
    """Told by module name, so that a space of lists imports neither Optuna nor SciPy's statistics."""
    return type(value).__module__.partition(".")[0] == package


def _from_table(table: Mapping[str, Any]) -> Range:
    keys = _LAYERS_KEYS if "depth" in table or "width" in table else _NUMBER_KEYS
    for key in table:
        if key not in keys:
            raise unknown_name("key", key, keys)
    if not all(key in table for key in keys[:2]):
        raise InputError(f"The range needs both {keys[0]!r} and {keys[1]!r}.")
    if keys is _LAYERS_KEYS:
        parts = {key: _from_table(part) if isinstance(part, Mapping) else part for key, part in table.items()}
        return Layers(**parts)  # type: ignore[arg-type]
    whole = all(isinstance(table.get(key, 1), int) for key in ("low", "high", "step"))
    return Int(**table) if whole else Float(**table)


def from_optuna(distribution: Any) -> Scalar:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if isinstance(distribution, CategoricalDistribution):
        return Choice(distribution.choices)
    if isinstance(distribution, IntDistribution):
        return Int(distribution.low, distribution.high, distribution.log, distribution.step)
    if isinstance(distribution, FloatDistribution):
        return Float(distribution.low, distribution.high, distribution.log, distribution.step)
    raise InputError(f"{distribution!r} is not one of Optuna's distributions.")


def _from_scipy(distribution: Any) -> Scalar:
    """The three common distributions become our own ranges, whose scale and ends the report can show."""
    try:
        low, high = (np.asarray(end).item() for end in distribution.support())
    except (TypeError, ValueError) as error:
        raise InputError("A SciPy distribution needs one value for each of its arguments.") from error
    name = getattr(getattr(distribution, "dist", None), "name", None)
    if math.isnan(low):
        name = None
    if name == "uniform":
        return Float(low, high)
    if name == "randint":
        return Int(low, high)
    if name in ("loguniform", "reciprocal") and len(distribution.args) < 3 and "loc" not in distribution.kwds:
        return Float(low, high, log=True)
    return Quantiles(distribution)
