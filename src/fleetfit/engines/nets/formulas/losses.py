"""Losses. Each takes one output of one row, and returns its part of the row's loss and that loss's slope."""

from fleetfit.engines.nets.formulas.primitives import Value, where

LOSSES = ("cross_entropy", "squared_error")


def cross_entropy(
    log_chance: Value, chance: Value, is_label: Value, smoothing: Value, per_output: Value
) -> tuple[Value, Value]:
    """The slope is with respect to the logit. `per_output` is one over the number of outputs."""
    wanted = where(is_label, 1.0 - smoothing, 0.0) + smoothing * per_output
    return -wanted * log_chance, chance - wanted


def squared_error(output: Value, target: Value, per_output: Value) -> tuple[Value, Value]:
    error = output - target
    return error * error * per_output, 2.0 * per_output * error
