"""Learning-rate schedules. Each maps the share of training done, from 0 to 1, to a factor on the rate."""

from math import pi

from fleetfit.engines.nets.formulas.primitives import Value, cos, exp, minimum

WARM_UP = 0.1


def constant(done: Value) -> Value:
    return done * 0.0 + 1.0


def cosine(done: Value) -> Value:
    return 0.5 + 0.5 * cos(pi * done)


def linear(done: Value) -> Value:
    return 1.0 - done


def exponential(done: Value) -> Value:
    """Ends at a hundredth of the rate."""
    return exp(-4.605170185988091 * done)


def warmup_cosine(done: Value) -> Value:
    """Rises from a twenty-fifth of the rate over the first tenth of training, then follows the cosine."""
    return minimum(0.04 + done / WARM_UP, cosine(done))


SCHEDULES = {
    "constant": constant,
    "cosine": cosine,
    "linear": linear,
    "exponential": exponential,
    "warmup_cosine": warmup_cosine,
}
