"""A net's starting weights."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fleetfit.engines.nets.formulas import ACTIVATIONS
from fleetfit.engines.nets.recipe import Layer, check_amount, check_count, check_name
from fleetfit.errors import InputError
from fleetfit.io.limits import check_limit

INITS = ("auto", "he", "glorot", "torch", "truncated_normal")

# Random layers lose the signal at a rate of about one over their width. Once those rates add up to this,
# `auto` starts the inner layers near the identity instead.
_DEEP_AND_NARROW = 0.4
_IDENTITY_NOISE = 0.1


def initial_layers(
    widths: Sequence[int],
    init: str | Sequence[Layer] = "auto",
    activation: str = "relu",
    seed: int = 0,
    std: float = 0.1,
    bias: float = 0.0,
) -> list[Layer]:
    """Float32 layers for a net whose `widths` include its inputs and outputs.

    `std` is the deviation of `"truncated_normal"` before truncation. `bias` is added to every bias, unless
    `init` gives the arrays.
    """
    for width in widths:
        check_count("A layer's width", width)
    _check_size(widths)
    if not isinstance(init, str):
        return _given_layers(widths, init)
    check_name("init", init, INITS)
    check_name("activation", activation, ACTIVATIONS)
    check_amount("init_std", std)
    check_amount("The size of init_bias", abs(bias))
    generator = np.random.default_rng(seed)
    if init == "auto":
        layers = _automatic_layers(widths, activation, generator)
    else:
        layers = [_named_layer(init, shape, std, generator) for shape in pairwise(widths)]
    return [(weights, offsets + np.float32(bias)) for weights, offsets in layers] if bias else layers


def _check_size(widths: Sequence[int]) -> None:
    weights = sum((int(inputs) + 1) * int(outputs) for inputs, outputs in pairwise(widths))
    check_limit("layers in a net", len(widths) - 1)
    check_limit("weights in a net", weights, "Use fewer or narrower layers.")


def _named_layer(init: str, shape: tuple[int, int], std: float, generator: np.random.Generator) -> Layer:
    inputs, outputs = shape
    zeros = np.zeros(outputs, np.float32)
    if init == "he":
        return generator.standard_normal(shape, np.float32) * math.sqrt(2 / inputs), zeros
    if init == "glorot":
        return _uniform(shape, 2 / (inputs + outputs), generator), zeros
    if init == "torch":
        return _uniform(shape, 1 / (3 * inputs), generator), _uniform((outputs,), 1 / (3 * inputs), generator)
    return _truncated_normal(shape, generator) * float(std), zeros


def _uniform(shape: tuple[int, ...], variance: float, generator: np.random.Generator) -> np.ndarray:
    values = generator.random(shape, np.float32)
    values -= 0.5
    values *= math.sqrt(12 * variance)
    return values


def _truncated_normal(shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
    values = generator.standard_normal(shape, np.float32)
    while (outside := np.abs(values) > 2).any():
        values[outside] = generator.standard_normal(np.count_nonzero(outside), np.float32)
    return values


def _automatic_layers(widths: Sequence[int], activation: str, generator: np.random.Generator) -> list[Layer]:
    inner = widths[2:-1]
    if len(inner) > 1 and (len(inner) > 6 or sum(1 / width for width in inner) >= _DEEP_AND_NARROW):
        return _near_identity_layers(widths, activation, generator)
    # Small first and last layers start the net smooth and its outputs near zero.
    gains = [1 / 3, *[ACTIVATIONS[activation].gain] * len(inner), 1 / 3]
    layers = [
        (_uniform(shape, gain / shape[0], generator), np.zeros(shape[1], np.float32))
        for shape, gain in zip(pairwise(widths), gains, strict=False)
    ]
    if len(layers) > 1:
        # With no biases every unit would bend at the centre of the data, which wastes them on few columns.
        layers[0][1][:] = _uniform((widths[1],), gains[0] / widths[0], generator)
    return layers


def _near_identity_layers(
    widths: Sequence[int], activation: str, generator: np.random.Generator
) -> list[Layer]:
    """Every unit starts where its activation is straight, and every inner layer undoes that line.

    The net is then close to a linear model, however deep, and training bends it from there.
    """
    formula, _, straight_at = ACTIVATIONS[activation]
    level, slope = map(float, formula(np.float32(straight_at)))
    first = _uniform((widths[0], widths[1]), 0.1 / widths[0], generator)
    layers = [(first, np.full(widths[1], straight_at, np.float32))]
    noise = _IDENTITY_NOISE / (len(widths) - 3)
    for shape in pairwise(widths[1:-1]):
        weights = _uniform(shape, noise / shape[0], generator) + np.eye(*shape, dtype=np.float32)
        weights[:, shape[0] :] = _uniform((shape[0], max(shape[1] - shape[0], 0)), 1 / shape[0], generator)
        weights /= slope
        layers.append((weights, straight_at - level * weights.sum(axis=0)))
    last = _uniform((widths[-2], widths[-1]), 1 / widths[-2], generator) / slope
    return [*layers, (last, -level * last.sum(axis=0))]


def _given_layers(widths: Sequence[int], given: Sequence[Layer]) -> list[Layer]:
    try:
        layers = [(np.array(weights, np.float32), np.array(bias, np.float32)) for weights, bias in given]
    except (TypeError, ValueError) as error:
        raise InputError("init must be a name or a list of (weights, bias) arrays.") from error
    if len(layers) != len(widths) - 1:
        raise InputError(f"init has {len(layers)} layers, but the net has {len(widths) - 1}.")
    for number, ((weights, bias), shape) in enumerate(zip(layers, pairwise(widths), strict=True), 1):
        if weights.shape != shape or bias.shape != shape[1:]:
            raise InputError(
                f"Layer {number} of init has shapes {weights.shape} and {bias.shape}, but the net needs "
                f"{shape} (inputs × outputs) and {shape[1:]}."
            )
        if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
            raise InputError(f"Layer {number} of init has missing or infinite values.")
    return layers
