"""Losses. Each takes one output of one row, and returns its part of the row's loss and that loss's slope."""

from fleetfit.engines.nets.formulas.primitives import Value, expm1, log, maximum, minimum, where


def cross_entropy(
    log_chance: Value, chance: Value, is_label: Value, smoothing: Value, per_output: Value
) -> tuple[Value, Value]:
    """The slope is with respect to the logit. `per_output` is one over the number of outputs."""
    wanted = where(is_label, 1.0 - smoothing, 0.0) + smoothing * per_output
    return -wanted * log_chance, chance - wanted


def squared_error(output: Value, target: Value, unused: Value) -> tuple[Value, Value]:
    error = output - target
    return error * error, 2.0 * error


def pinball(output: Value, target: Value, quantile: Value) -> tuple[Value, Value]:
    slope = where(output > target, 1.0, 0.0) - quantile
    return slope * (output - target), slope


def tweedie(output: Value, target: Value, power: Value) -> tuple[Value, Value]:
    """Half the deviance, for an output that is the mean's logarithm. Power 1 is Poisson, and 2 is gamma."""
    # Kept off 0, these exponents make expm1(a x) / a reach its limit x with no case of its own.
    above, below = maximum(2.0 - power, 1e-12), minimum(1.0 - power, -1e-12)
    log_target = log(maximum(target, 1e-30))
    rise, fall = expm1(above * output), expm1(below * output)
    target_rise = where(target > 0.0, expm1(above * log_target), -1.0)
    loss = (rise - target_rise) / above - target * (fall - expm1(below * log_target)) / below
    return loss, rise + 1.0 - target * (fall + 1.0)


REGRESSION_LOSSES = {each.__name__: each for each in (squared_error, pinball, tweedie)}
LOSSES = ("cross_entropy", *REGRESSION_LOSSES)  # a kernel knows a loss by its position here
