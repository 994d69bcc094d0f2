"""Activations, with the constants of `torch.nn.functional`. Each returns its value and its slope."""

from collections.abc import Callable
from typing import NamedTuple

from fleetfit.engines.nets.formulas.primitives import (
    Value,
    absolute,
    exp,
    expm1,
    log,
    maximum,
    minimum,
    where,
)

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def relu(x: Value) -> tuple[Value, Value]:
    off = x <= 0.0  # false for NaN, which must reach the loss
    return where(off, 0.0, x), where(off, 0.0, 1.0)


def leaky_relu(x: Value) -> tuple[Value, Value]:
    slope = where(x > 0.0, 1.0, 0.01)
    return x * slope, slope


def elu(x: Value) -> tuple[Value, Value]:
    below = expm1(minimum(x, 0.0))
    return where(x > 0.0, x, below), below + 1.0


def selu(x: Value) -> tuple[Value, Value]:
    value, slope = elu(x)
    scale = where(x > 0.0, SELU_SCALE, SELU_SCALE * SELU_ALPHA)
    return scale * value, scale * slope


def tanh(x: Value) -> tuple[Value, Value]:
    grown = expm1(minimum(x + x, 40.0))
    value = grown / (grown + 2.0)
    return value, 1.0 - value * value


def sigmoid(x: Value) -> tuple[Value, Value]:
    value = 1.0 / (1.0 + exp(-x))
    return value, value * (1.0 - value)


def hard_sigmoid(x: Value) -> tuple[Value, Value]:
    value = minimum(maximum(x * (1.0 / 6.0) + 0.5, 0.0), 1.0)
    return value, where(absolute(x) < 3.0, 1.0 / 6.0, 0.0)


def softplus(x: Value) -> tuple[Value, Value]:
    small = exp(-absolute(x))
    return maximum(x, 0.0) + log(1.0 + small), where(x > 0.0, 1.0, small) / (1.0 + small)


def softsign(x: Value) -> tuple[Value, Value]:
    shrink = 1.0 / (1.0 + absolute(x))
    return x * shrink, shrink * shrink


def linear(x: Value) -> tuple[Value, Value]:
    return x, x * 0.0 + 1.0


def gelu(x: Value) -> tuple[Value, Value]:
    """The exact form. The normal tail is Abramowitz and Stegun's 26.2.17, good to 7.5e-8."""
    density = 0.3989422804014327 * exp(-0.5 * x * x)
    t = 1.0 / (1.0 + 0.2316419 * absolute(x))
    series = 0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429)))
    tail = density * t * series
    below = where(x > 0.0, 1.0 - tail, tail)
    return x * below, below + x * density


def silu(x: Value) -> tuple[Value, Value]:
    gate, gate_slope = sigmoid(x)
    return x * gate, gate + x * gate_slope


def mish(x: Value) -> tuple[Value, Value]:
    """x tanh(softplus(x)), rearranged to need one exponential and one division."""
    grown = exp(minimum(x, 20.0))
    squared = grown * (grown + 2.0)
    shrink = 1.0 / (squared + 2.0)
    gate = squared * shrink
    return x * gate, gate + 4.0 * x * (grown * shrink) * ((grown + 1.0) * shrink)


class Activation(NamedTuple):
    formula: Callable[[Value], tuple[Value, Value]]
    gain: float  # `init="auto"` draws weights of variance gain / inputs
    straight_at: float  # an input around which the activation is nearly a straight line


ACTIVATIONS = {
    "relu": Activation(relu, 2.0, 2.0),
    "elu": Activation(elu, 1.5, 0.5),
    "selu": Activation(selu, 1.0, 1.0),
    "tanh": Activation(tanh, 1.0, 0.0),
    "sigmoid": Activation(sigmoid, 4.0, 0.0),
    "hard_sigmoid": Activation(hard_sigmoid, 4.0, 0.0),
    "softplus": Activation(softplus, 2.0, 4.0),
    "softsign": Activation(softsign, 1.5, 0.0),
    "linear": Activation(linear, 1.0, 0.0),
    "leaky_relu": Activation(leaky_relu, 2.0, 2.0),
    "gelu": Activation(gelu, 2.0, 3.0),
    "silu": Activation(silu, 2.0, 4.0),
    "mish": Activation(mish, 2.0, 3.0),
}
ACTIVATION_NUMBERS = {name: number for number, name in enumerate(ACTIVATIONS)}  # as kernels know them
