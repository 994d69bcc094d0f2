"""The trials' parameters as axes to draw: numbers on their own scale, anything else as levels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from fleetfit.records import Trial
from fleetfit.report import wording

INACTIVE = object()
_MAX_LEVELS = 12  # Beyond this many layer lists, depth and width say more than the lists do.
_MAX_LAYERS_SHOWN = 4
_MAX_TICKS = 8
_MAX_LOG_TICKS = 6
_LOG_RATIO = 20


@dataclass(frozen=True)
class Dimension:
    """One axis. For each trial, `values` has a number, a position in `levels`, or NaN if it is inactive."""

    name: str
    values: np.ndarray
    levels: tuple[str, ...] = ()
    log: bool = False
    ends: tuple[float, float] | None = None  # of the range that was searched, if that is known

    @cached_property
    def active(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @cached_property
    def distinct(self) -> np.ndarray:
        return np.unique(self.values[self.active])

    @property
    def span(self) -> tuple[float, float]:
        low, high = self.ends or (math.inf, -math.inf)
        return min(low, self.distinct[0]), max(high, self.distinct[-1])

    @property
    def is_whole(self) -> bool:
        return bool((self.distinct == self.distinct.round()).all())

    def to_unit(self, values: Any) -> np.ndarray:
        """How far along the axis each value lies, from 0 to 1."""
        scale = np.log if self.log else np.asarray
        low, high = scale(self.span)
        return (scale(values) - low) / (high - low) if high > low else np.asarray(values) * 0 + 0.5

    def text(self, value: float) -> str:
        return self.levels[int(value)] if self.levels else wording.number(value)

    def ticks(self) -> np.ndarray:
        """Round values along the axis, or the values themselves if they are few and stand apart."""
        apart = len(self.distinct) <= _MAX_TICKS and (np.diff(self.to_unit(self.distinct)) > 0.06).all()
        repeated = len(self.distinct) < self.active.sum() or len(self.distinct) == 1
        if self.levels or (apart and repeated):
            return self.distinct[:: math.ceil(len(self.distinct) / 20)]
        ticks = _log_ticks(*self.span) if self.log else round_ticks(*self.span)
        whole = ticks[ticks == ticks.round()]
        return whole if self.is_whole and len(whole) > 1 else ticks


def round_ticks(low: float, high: float) -> np.ndarray:
    if not high > low:
        return np.array([low])
    decade = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(each * decade for each in (1, 2, 5, 10, 20) if (high - low) / (each * decade) <= 6)
    return np.arange(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1) * step


def _log_ticks(low: float, high: float) -> np.ndarray:
    decades = 10.0 ** np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for multiples in ([1], [1, 3], [1, 2, 5]):
        ticks = np.outer(decades, multiples).ravel()
        ticks = ticks[(ticks >= low * 0.999) & (ticks <= high * 1.001)]
        if len(ticks) >= 3:
            return ticks[:: math.ceil(len(ticks) / _MAX_LOG_TICKS)]
    return round_ticks(low, high)


def dimensions_of(trials: Sequence[Trial], space: Any) -> list[Dimension]:
    """An axis for each parameter that varies, or several for a list of layer widths."""
    family = _levels("family", [trial.family for trial in trials])
    found = [
        each for column in _columns(trials) for each in _dimensions(*column[1:], _described(space, column[0]))
    ]
    if len(family.distinct) > 1:
        return [family, *(each for each in found if len(each.distinct) > 1)]
    # A parameter with one value still tells trials apart if some lack it.
    return [each for each in found if len(each.distinct) > 1 or 0 < each.active.sum() < len(trials)]


def _columns(trials: Sequence[Trial]) -> Iterator[tuple[str, str, list[Any]]]:
    """Name, label and values. A net's learning rate is not a booster's, so families share no column."""
    owners: dict[str, dict[str, None]] = {}
    for trial in trials:
        for name in trial.params:
            owners.setdefault(name, {})[trial.family] = None
    for name, label in wording.short_names(list(owners)).items():
        for family in owners[name]:
            values = [
                each.params.get(name, INACTIVE) if each.family == family else INACTIVE for each in trials
            ]
            yield name, f"{family} {label}" if len(owners[name]) > 1 else label, values


def _described(space: Any, name: str) -> list[Mapping[str, Any]]:
    families = space if isinstance(space, list) else []
    return [family[name] for family in families if name in family]


def _dimensions(name: str, values: list[Any], ranges: list[Mapping[str, Any]]) -> Iterator[Dimension]:
    active = [value for value in values if value is not INACTIVE]
    if all(map(_is_number, active)):
        yield _numbers(name, values, ranges)
    elif _are_layers(active, ranges):
        yield from _layers(name, values, [each for each in ranges if each.get("kind") == "layers"])
    else:
        yield _levels(name, values)


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _are_layers(values: list[Any], ranges: list[Mapping[str, Any]]) -> bool:
    if not all(isinstance(value, list) and all(map(_is_number, value)) for value in values):
        return False
    listed = bool(ranges) and all(each.get("kind") == "choice" for each in ranges)
    return (bool(ranges) and not listed) or len(set(map(tuple, values))) > _MAX_LEVELS


def _layers(name: str, values: list[Any], ranges: list[Mapping[str, Any]]) -> Iterator[Dimension]:
    nets: list[list[int]] = [[] if value is INACTIVE else value for value in values]
    widths = [each["width"] for each in ranges]
    depths = [INACTIVE if value is INACTIVE else len(value) for value in values]
    yield _numbers(f"{name}: depth", depths, [each["depth"] for each in ranges])
    deepest = max(map(len, nets))
    if all(len(set(net)) <= 1 for net in nets):
        yield _numbers(f"{name}: width", [net[0] if net else INACTIVE for net in nets], widths)
        return
    for layer in range(deepest if deepest <= _MAX_LAYERS_SHOWN else 1):
        layer_widths = [net[layer] if layer < len(net) else INACTIVE for net in nets]
        yield _numbers(f"{name}: width {layer + 1}", layer_widths, widths)
    if deepest > _MAX_LAYERS_SHOWN:
        yield _numbers(f"{name}: mean width", [fmean(net) if net else INACTIVE for net in nets], widths)


def _numbers(name: str, values: list[Any], ranges: list[Mapping[str, Any]]) -> Dimension:
    numbers = np.array([math.nan if value is INACTIVE else value for value in values], dtype=float)
    seen = numbers[~np.isnan(numbers)]
    ends = [end for each in ranges for end in _ends(each)]
    positive = len(seen) > 0 and min([seen.min(), *ends]) > 0
    if ranges and all("log" in each for each in ranges):
        log = positive and any(each["log"] for each in ranges)
    else:
        log = positive and looks_logarithmic(seen)
    return Dimension(name, numbers, log=log, ends=(min(ends), max(ends)) if len(set(ends)) > 1 else None)


def _ends(described: Mapping[str, Any]) -> list[float]:
    if "low" in described:
        return [described["low"], described["high"]]
    return [value for value in described.get("values", ()) if _is_number(value)]


def looks_logarithmic(values: Any) -> bool:
    """Wide, and the median lies nearer the middle on a log scale than on a linear one."""
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    if low <= 0 or high < _LOG_RATIO * low:
        return False
    off_centre = abs((middle - low) / (high - low) - 0.5)
    return bool(abs(math.log(middle / low) / math.log(high / low) - 0.5) < off_centre)


def _levels(name: str, values: list[Any]) -> Dimension:
    texts = [None if value is INACTIVE else wording.setting(value) for value in values]
    examples = {text: value for text, value in zip(texts, values, strict=True) if text is not None}
    levels = sorted(examples, key=lambda text: _level_order(examples[text]))
    positions = {None: math.nan} | {text: position for position, text in enumerate(levels)}
    return Dimension(name, np.array([positions[text] for text in texts], dtype=float), tuple(levels))


def _level_order(value: Any) -> tuple[int, Any]:
    if _is_number(value):
        return 0, value
    is_layers = isinstance(value, list) and all(map(_is_number, value))
    return (1, (len(value), value)) if is_layers else (2, str(value))
