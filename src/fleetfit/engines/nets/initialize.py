"""A net's starting weights."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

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


class Init(NamedTuple):
    """`std` is the deviation of "truncated_normal" before truncation. `bias` is added to every bias, unless
    `method` gives the arrays.
    """

    method: str | Sequence[Layer] = "auto"
    std: float = 0.1
    bias: float = 0.0

    def check(self, widths: Sequence[int]) -> None:
        for width in widths:
            check_count("A layer's width", width)
        _check_size(widths)
        if isinstance(self.method, str):
            check_name("init", self.method, INITS)
            check_amount("init_std", self.std)
            check_amount("The size of init_bias", abs(self.bias))


class Draw(NamedTuple):
    """A layer's weights or biases, drawn uniformly from a range of this width around zero."""

    layer: int
    is_bias: bool
    spread: float


def initial_layers(
    widths: Sequence[int],
    init: str | Sequence[Layer] = "auto",
    activation: str = "relu",
    seed: int = 0,
    std: float = 0.1,
    bias: float = 0.0,
) -> list[Layer]:
    """Float32 layers for a net whose `widths` include its inputs and outputs. See `Init`."""
    Init(init, std, bias).check(widths)
    if not isinstance(init, str):
        return _given_layers(widths, init)
    check_name("activation", activation, ACTIVATIONS)
    generator = np.random.default_rng(seed)
    if draws := uniform_draws(widths, init, activation):
        layers = [(np.empty(shape, np.float32), np.zeros(shape[1], np.float32)) for shape in pairwise(widths)]
        for layer, is_bias, spread in draws:
            part = layers[layer][is_bias]
            part[:] = _uniform(part.shape, spread, generator)
    elif init == "auto":
        layers = _near_identity_layers(widths, activation, generator)
    else:
        layers = [_normal_layer(init, shape, std, generator) for shape in pairwise(widths)]
    return [(weights, offsets + np.float32(bias)) for weights, offsets in layers] if bias else layers


def uniform_draws(widths: Sequence[int], init: str | Sequence[Layer], activation: str) -> list[Draw]:
    """In order, for a start that consists of nothing else. An engine makes those by itself."""
    shapes = list(enumerate(pairwise(widths)))
    if not isinstance(init, str) or init in ("he", "truncated_normal"):
        return []
    if init == "glorot":
        return [Draw(layer, False, _spread(2 / sum(shape))) for layer, shape in shapes]
    if init == "torch":
        spreads = [(layer, _spread(1 / (3 * shape[0]))) for layer, shape in shapes]
        return [Draw(layer, is_bias, spread) for layer, spread in spreads for is_bias in (False, True)]
    inner = widths[2:-1]
    if len(inner) > 1 and (len(inner) > 6 or sum(1 / width for width in inner) >= _DEEP_AND_NARROW):
        return []
    # Small first and last layers start the net smooth and its outputs near zero.
    gains = [1 / 3, *[ACTIVATIONS[activation].gain] * len(inner), 1 / 3]
    draws = [Draw(layer, False, _spread(gains[layer] / shape[0])) for layer, shape in shapes]
    # With no biases every unit would bend at the centre of the data, which wastes them on few columns.
    return [*draws, Draw(0, True, draws[0].spread)] if len(draws) > 1 else draws


def _check_size(widths: Sequence[int]) -> None:
    weights = sum((int(inputs) + 1) * int(outputs) for inputs, outputs in pairwise(widths))
    check_limit("layers in a net", len(widths) - 1)
    check_limit("weights in a net", weights, "Use fewer or narrower layers.")


def _normal_layer(init: str, shape: tuple[int, int], std: float, generator: np.random.Generator) -> Layer:
    zeros = np.zeros(shape[1], np.float32)
    if init == "he":
        return generator.standard_normal(shape, np.float32) * math.sqrt(2 / shape[0]), zeros
    return _truncated_normal(shape, generator) * float(std), zeros


def _spread(variance: float) -> float:
    return math.sqrt(12 * variance)


def _uniform(shape: tuple[int, ...], spread: float, generator: np.random.Generator) -> np.ndarray:
    values = generator.random(shape, np.float32)
    values -= 0.5
    values *= spread
    return values


def _truncated_normal(shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
    values = generator.standard_normal(shape, np.float32)
    while (outside := np.abs(values) > 2).any():
        values[outside] = generator.standard_normal(np.count_nonzero(outside), np.float32)
    return values


def _near_identity_layers(
    widths: Sequence[int], activation: str, generator: np.random.Generator
) -> list[Layer]:
    """Every unit starts where its activation is straight, and every inner layer undoes that line.

    The net is then close to a linear model, however deep, and training bends it from there.
    """
    formula, _, straight_at = ACTIVATIONS[activation]
    level, slope = map(float, formula(np.float32(straight_at)))
    first = _uniform((widths[0], widths[1]), _spread(0.1 / widths[0]), generator)
    layers = [(first, np.full(widths[1], straight_at, np.float32))]
    noise = _IDENTITY_NOISE / (len(widths) - 3)
    for shape in pairwise(widths[1:-1]):
        weights = _uniform(shape, _spread(noise / shape[0]), generator) + np.eye(*shape, dtype=np.float32)
        added = shape[0], max(shape[1] - shape[0], 0)
        weights[:, shape[0] :] = _uniform(added, _spread(1 / shape[0]), generator)
        weights /= slope
        layers.append((weights, straight_at - level * weights.sum(axis=0)))
    last = _uniform((widths[-2], widths[-1]), _spread(1 / widths[-2]), generator) / slope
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
