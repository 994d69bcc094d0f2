"""Exponentials and logarithms of vectors, and the formulas bound to them."""

import math

from fleetfit.engines.nets.cpu import vectors
from fleetfit.engines.nets.cpu.jit import inline
from fleetfit.engines.nets.cpu.vectors import bits_of, from_bits, maximum, minimum, to_float
from fleetfit.engines.nets.formulas.binding import Binder
from fleetfit.engines.nets.formulas.primitives import Value

# Adding this rounds a float to an integer, which then sits in the low bits with the exponent's bias.
_ROUNDER = 1.5 * 2**23 + 127
# ln 2 in two parts. The first has so few bits that its products are exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
_ONE_BITS = 127 << 23
_SQRT_HALF_BITS = 0x3F3504F3


@inline
def _split_exp(x: Value) -> tuple[Value, Value]:
    """`power` and `rest` with exp(x) = power (1 + rest). x is clamped to where float32 is finite."""
    x = minimum(maximum(x, -87.0), 88.0)
    rounded = x * 1.4426950408889634 + _ROUNDER
    twos = rounded - _ROUNDER
    r = x - twos * _LN2_HIGH - twos * _LN2_LOW
    square = r * r
    series = (1 / 2 + r * (1 / 6)) + square * ((1 / 24 + r * (1 / 120)) + square * (1 / 720 + r * (1 / 5040)))
    return from_bits(bits_of(rounded) << 23), r + square * series


@inline
def exp(x: Value) -> Value:
    power, rest = _split_exp(x)
    return power * rest + power


@inline
def expm1(x: Value) -> Value:
    power, rest = _split_exp(x)
    return power * rest + (power - 1.0)


@inline
def log(x: Value) -> Value:
    """For x above 0: x = 2**twos m with m near 1, and log m = 2 artanh((m - 1) / (m + 1))."""
    exponent = (bits_of(x) + (_ONE_BITS - _SQRT_HALF_BITS)) >> 23
    m = from_bits(bits_of(x) + _ONE_BITS - (exponent << 23))
    s = (m - 1.0) / (m + 1.0)
    square = s * s
    series = 2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9))))
    return (to_float(exponent) - 127.0) * 0.6931471805599453 + s * series


@inline
def _choose(condition: bool, chosen: float, otherwise: float) -> float:
    return chosen if condition else otherwise


_REGISTER_PRIMITIVES = ("absolute", "maximum", "minimum", "sqrt", "to_float", "where")

on_vectors = Binder(
    {"exp": exp, "expm1": expm1, "log": log}
    | {name: getattr(vectors, name) for name in _REGISTER_PRIMITIVES},
    inline,
)
on_scalars = Binder(
    {"absolute": abs, "maximum": max, "minimum": min, "where": _choose}
    | {name: getattr(math, name) for name in ("cos", "exp", "log", "sqrt")},
    inline,
)
