"""Independent, slow versions of what the engines compute, and the cases that every engine must pass."""

import numpy as np
from scipy import special

from fleetfit.engines.nets.blueprint import Blueprint
from fleetfit.engines.nets.cpu.layout import widths_of
from fleetfit.engines.nets.examples import Examples, Split
from fleetfit.engines.nets.initialize import Init, initial_layers
from fleetfit.engines.nets.training import Training

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "selu": lambda x: SELU_SCALE * np.where(x > 0, x, SELU_ALPHA * np.expm1(np.minimum(x, 0))),
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "softplus": lambda x: np.logaddexp(0, x),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "linear": lambda x: x,
    "gelu": lambda x: x * special.ndtr(x),
    "silu": lambda x: x * special.expit(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
}


def _pinball(raw, y, quantile):
    return np.maximum(quantile * (y - raw), (quantile - 1) * (y - raw))


def _half_deviance(raw, y, power):
    mean = np.exp(raw)
    if power == 1:
        return special.xlogy(y, y / mean) - y + mean
    if power == 2:
        return np.log(mean / y) + y / mean - 1
    return (
        y ** (2 - power) / (1 - power) / (2 - power)
        - y * mean ** (1 - power) / (1 - power)
        + mean ** (2 - power) / (2 - power)
    )


REGRESSION_LOSSES = {"pinball": _pinball, "tweedie": _half_deviance}


def outputs(layers, activation, X):
    values = np.asarray(X, np.float64)
    for weights, bias in layers[:-1]:
        values = ACTIVATIONS[activation](values @ weights + bias)
    return values @ layers[-1][0] + layers[-1][1]


def loss(layers, recipe, X, y, weights=None, smoothing=0.0):
    raw = outputs(layers, recipe.activation, X)
    if recipe.loss == "squared_error":
        return np.average(((raw - y) ** 2).mean(axis=1), weights=weights)
    if recipe.loss != "cross_entropy":
        return np.average(
            REGRESSION_LOSSES[recipe.loss](raw, y.astype(float), recipe.loss_parameter).mean(axis=1),
            weights=weights,
        )
    logs = special.log_softmax(raw, axis=1)
    return np.average(
        -(1 - smoothing) * logs[np.arange(len(y)), y] - smoothing * logs.mean(1), weights=weights
    )


def flat(layers):
    return np.concatenate([np.ravel(part) for layer in layers for part in layer]).astype(np.float64)


def shaped_like(layers, vector):
    parts = iter(np.split(vector, np.cumsum([part.size for layer in layers for part in layer])[:-1]))
    return [(next(parts).reshape(weights.shape), next(parts)) for weights, _ in layers]


def distance(layers, expected):
    return np.linalg.norm(flat(layers) - flat(expected)) / np.linalg.norm(flat(expected))


def slope_along(direction, layers, objective, step=1e-6):
    """The derivative of `objective(layers)` along a flat direction, by central differences."""
    ahead, behind = (shaped_like(layers, flat(layers) + sign * step * direction) for sign in (1, -1))
    return (objective(ahead) - objective(behind)) / (2 * step)


def make_case(widths, loss, rows, seed=0, density=1.0, weighted=False):
    """Starting layers, examples, and the arrays behind the examples."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, widths[0])) * (generator.random((rows, widths[0])) < density)
    X = X.astype(np.float32)
    if loss == "cross_entropy":
        y = generator.integers(widths[-1], size=rows)
    else:
        y = generator.normal(size=(rows, widths[-1])).astype(np.float32)
    y = np.maximum(y, 0) if loss == "tweedie" else y
    weights = generator.uniform(0.1, 3, rows).astype(np.float32) if weighted else None
    layers = [
        (matrix, generator.normal(0, 0.3, len(bias)).astype(np.float32))
        for matrix, bias in initial_layers(widths, "glorot", seed=seed)
    ]
    return layers, Examples(X, y, weights), (X, y, weights)


def new_training(recipe, layers, examples, train_rows=None, val_rows=None, threads=1, seed=0):
    blueprint = Blueprint(recipe, widths_of(layers), Init(layers))
    return Training(blueprint, Split(examples, train_rows, val_rows), seed, threads)


def train_with_torch(recipe, layers, X, y):
    """The layers after `recipe.epochs` passes over the rows in order."""
    import torch
    from torch.nn import functional

    activation = {
        "linear": lambda x: x,
        "hard_sigmoid": functional.hardsigmoid,
    }.get(recipe.activation) or getattr(functional, recipe.activation)
    parameters = [[torch.tensor(part, requires_grad=True) for part in layer] for layer in layers]
    optimizers = {name.lower(): getattr(torch.optim, name) for name in dir(torch.optim) if name[0].isupper()}
    optimizer = optimizers[recipe.optimizer](
        [part for layer in parameters for part in layer],
        lr=recipe.rate,
        weight_decay=recipe.weight_decay,
        **({"momentum": recipe.momentum} if recipe.optimizer == "sgd" else {}),
        **({"betas": (0.9, recipe.beta2)} if "adam" in recipe.optimizer else {}),
    )
    batches = list(zip(*(torch.tensor(part).split(recipe.batch_size) for part in (X, y)), strict=True))
    steps = recipe.epochs * len(batches)
    scheduler = {
        "constant": lambda: torch.optim.lr_scheduler.ConstantLR(optimizer, 1.0),
        "cosine": lambda: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps),
        "linear": lambda: torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps),
        "exponential": lambda: torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.01 ** (1 / steps)),
    }[recipe.schedule]()
    for values, targets in batches * recipe.epochs:
        for weights, bias in parameters[:-1]:
            values = activation(values @ weights + bias)
        values = values @ parameters[-1][0] + parameters[-1][1]
        optimizer.zero_grad()
        if recipe.loss == "squared_error":
            functional.mse_loss(values, targets).backward()
        else:
            functional.cross_entropy(values, targets, label_smoothing=recipe.label_smoothing).backward()
        optimizer.step()
        scheduler.step()
    return [tuple(part.detach().numpy() for part in layer) for layer in parameters]
