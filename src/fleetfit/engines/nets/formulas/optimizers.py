"""Optimizers, with the formulas and default constants of `torch.optim`.

An optimizer is two pure functions. `factors(step, momentum, log_beta2, carry)` runs once a step, in double
precision, and gives three numbers and the next `carry`, a running product that starts at 1. `update` gets
those numbers as `a`, `b` and `c`, with a gradient, two state values (which start at 0) and `fade`, which is
1 - beta2. It returns the change to subtract from the weight, per unit of learning rate, and the new state.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from fleetfit.engines.nets.formulas.primitives import Value, absolute, exp, maximum, sqrt

BETA1 = 0.9
EPSILON = 1e-8
LOG_BETA1 = math.log(BETA1)
NADAM_LOG_DECAY = 0.004 * math.log(0.96)


def momentum_factors(step: Value, momentum: Value, log_beta2: Value, carry: Value) -> Value:
    return momentum, momentum, momentum, carry


def adam_factors(step: Value, momentum: Value, log_beta2: Value, carry: Value) -> Value:
    """The corrections for both averages having started at zero."""
    first = 1.0 / (1.0 - exp(step * LOG_BETA1))
    second = 1.0 / sqrt(1.0 - exp(step * log_beta2))
    return first, second, momentum, carry


def nadam_factors(step: Value, momentum: Value, log_beta2: Value, carry: Value) -> Value:
    """`carry` is the product of the momenta so far."""
    now = BETA1 * (1.0 - 0.5 * exp(step * NADAM_LOG_DECAY))
    upcoming = BETA1 * (1.0 - 0.5 * exp((step + 1.0) * NADAM_LOG_DECAY))
    product = carry * now
    _, second, _, _ = adam_factors(step, momentum, log_beta2, carry)
    return upcoming / (1.0 - product * upcoming), second, (1.0 - now) / (1.0 - product), product


def blend(average: Value, value: Value, kept: Value) -> Value:
    return kept * average + (1.0 - kept) * value


def descent(gradient: Value, first: Value, second: Value, a: Value, b: Value, c: Value, fade: Value) -> Value:
    return gradient, first, second


def sgd(gradient: Value, velocity: Value, second: Value, a: Value, b: Value, c: Value, fade: Value) -> Value:
    velocity = a * velocity + gradient
    return velocity, velocity, second


def adam(gradient: Value, mean: Value, square: Value, a: Value, b: Value, c: Value, fade: Value) -> Value:
    """Kingma and Ba, 2015."""
    mean = blend(mean, gradient, BETA1)
    square = (1.0 - fade) * square + fade * (gradient * gradient)
    return a * mean / (sqrt(square) * b + EPSILON), mean, square


def adamax(gradient: Value, mean: Value, peak: Value, a: Value, b: Value, c: Value, fade: Value) -> Value:
    """Kingma and Ba, 2015."""
    mean = blend(mean, gradient, BETA1)
    peak = maximum((1.0 - fade) * peak, absolute(gradient) + EPSILON)
    return a * mean / peak, mean, peak


def nadam(gradient: Value, mean: Value, square: Value, a: Value, b: Value, c: Value, fade: Value) -> Value:
    """Dozat, 2016."""
    mean = blend(mean, gradient, BETA1)
    square = (1.0 - fade) * square + fade * (gradient * gradient)
    return (a * mean + c * gradient) / (sqrt(square) * b + EPSILON), mean, square


def adagrad(gradient: Value, total: Value, second: Value, a: Value, b: Value, c: Value, fade: Value) -> Value:
    """Duchi, Hazan and Singer, 2011."""
    total = total + gradient * gradient
    return gradient / (sqrt(total) + 1e-10), total, second


def adadelta(
    gradient: Value, square: Value, moved: Value, a: Value, b: Value, c: Value, fade: Value
) -> Value:
    """Zeiler, 2012."""
    square = blend(square, gradient * gradient, 0.9)
    change = sqrt((moved + 1e-6) / (square + 1e-6)) * gradient
    return change, square, blend(moved, change * change, 0.9)


def rmsprop(
    gradient: Value, square: Value, second: Value, a: Value, b: Value, c: Value, fade: Value
) -> Value:
    """Tieleman and Hinton, 2012."""
    square = blend(square, gradient * gradient, 0.99)
    return gradient / (sqrt(square) + EPSILON), square, second


def decayed(weight: Value, gradient: Value, coupled: Value, shrink: Value) -> tuple[Value, Value]:
    """Weight decay: added to the gradient, or (Loshchilov and Hutter, 2019) taken off the weight."""
    return weight * shrink, gradient + coupled * weight


def average_share(count: Value, span: Value) -> Value:
    """The newest of `count` values' share in their exponential average, which fades by e every `span`."""
    return (1.0 - exp(-1.0 / span)) / (1.0 - exp(-count / span))


class Rule(NamedTuple):
    update: Callable[..., Value]
    factors: Callable[..., Value]
    states: int  # how many of the two state values `update` uses


class Optimizer(NamedTuple):
    rule: Rule
    usual_rate: float
    decouples_decay: bool = False


OPTIMIZERS = {
    "sgd": Optimizer(Rule(sgd, momentum_factors, 1), 0.01),
    "adam": Optimizer(Rule(adam, adam_factors, 2), 0.001),
    "adamw": Optimizer(Rule(adam, adam_factors, 2), 0.001, decouples_decay=True),
    "adamax": Optimizer(Rule(adamax, adam_factors, 2), 0.002),
    "nadam": Optimizer(Rule(nadam, nadam_factors, 2), 0.002),
    "adagrad": Optimizer(Rule(adagrad, momentum_factors, 1), 0.01),
    "adadelta": Optimizer(Rule(adadelta, momentum_factors, 2), 1.0),
    "rmsprop": Optimizer(Rule(rmsprop, momentum_factors, 1), 0.001),
}
# SGD without momentum, which spares the memory traffic of a velocity.
DESCENT = Rule(descent, momentum_factors, 0)
RULES = list(dict.fromkeys([DESCENT, *(optimizer.rule for optimizer in OPTIMIZERS.values())]))
