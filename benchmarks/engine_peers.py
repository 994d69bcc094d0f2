"""The data and the peers of the engine benchmarks. A `_job` function prepares some training steps."""

import warnings
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import torch
from sklearn.neural_network import MLPClassifier

from fleetfit import read_table
from fleetfit.engines.nets.initialize import initial_layers

RATES = {"adam": 0.001, "sgd": 0.01}
TORCH_NAMES = {"relu": "ReLU", "silu": "SiLU", "gelu": "GELU"}
JAX_NAMES = {"linear": "identity", "softsign": "soft_sign"}


@dataclass
class Case:
    name: str
    X: np.ndarray
    y: np.ndarray
    hidden: tuple[int, ...]
    optimizer: str
    batch: int
    activation: str = "relu"

    @property
    def widths(self):
        return (self.X.shape[1], *self.hidden, int(self.y.max()) + 1)

    @property
    def steps(self):
        return len(self.X) // self.batch

    @property
    def dense_flops(self):
        """Of one step's products, with zero inputs counted like any other."""
        sizes = [inputs * outputs for inputs, outputs in pairwise(self.widths)]
        return self.batch * (6 * sum(sizes) - 2 * sizes[0])


def generated(rows, columns, classes, generator):
    X = generator.normal(size=(rows, columns)).astype(np.float32)
    return X, (X @ generator.normal(size=(columns, classes))).argmax(axis=1)


def mnist(folder):
    images = read_table(folder / "mnist")
    digits = images.pop("target").to_numpy(int)
    return np.multiply(images.to_numpy(), 1 / 255, dtype=np.float32, order="C"), digits


def jax_job(case, steps, epochs, nets, mixed=False):
    """Each epoch is one jitted `lax.scan` over shuffled batches, `vmap`ped if there are several nets.

    The nets share their batches, which lets XLA merge their first layers into one product.
    If `mixed`, products and the values between layers are bfloat16, and the weights and optimizer float32.
    """
    name = JAX_NAMES.get(case.activation, case.activation)
    activation = (lambda x: jax.nn.gelu(x, approximate=False)) if name == "gelu" else getattr(jax.nn, name)
    rate = RATES[case.optimizer]

    def loss(layers, values, labels):
        if mixed:
            layers, values = jax.tree.map(lambda part: part.astype(jnp.bfloat16), (layers, values))
        for weights, bias in layers[:-1]:
            values = activation(values @ weights + bias)
        logs = jax.nn.log_softmax((values @ layers[-1][0] + layers[-1][1]).astype(jnp.float32))
        return -jnp.take_along_axis(logs, labels[:, None], axis=1).mean()

    def epoch(state, X, y, batches):
        def step(state, rows):
            layers, means, squares, count = state
            value, gradients = jax.value_and_grad(loss)(layers, X[rows], y[rows])
            if case.optimizer == "sgd":
                return (jax.tree.map(lambda w, g: w - rate * g, layers, gradients), None, None, count), value
            count += 1
            means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
            squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, gradients)
            a, b = rate / (1 - 0.9**count), 1 / (1 - 0.999**count)
            layers = jax.tree.map(
                lambda w, m, v: w - a * m / (jnp.sqrt(v * b) + 1e-8), layers, means, squares
            )
            return (layers, means, squares, count), value

        return jax.lax.scan(step, state, batches)

    layers = initial_layers(case.widths, "auto", case.activation)
    zeros = jax.tree.map(np.zeros_like, layers) if case.optimizer == "adam" else None
    start = (layers, zeros, zeros, np.float32(0))
    if nets > 1:
        start = jax.tree.map(lambda part: np.stack([part] * nets), start)
        epoch = jax.vmap(epoch, in_axes=(0, None, None, None))
    start, X, y = jax.device_put((start, case.X, case.y.astype(np.int32)))
    generator = np.random.default_rng(0)

    def shuffled():
        return generator.permutation(len(X))[: steps * case.batch].astype(np.int32).reshape(steps, -1)

    orders = jax.device_put([shuffled() for _ in range(epochs)])
    compiled = jax.jit(epoch).lower(start, X, y, orders[0]).compile()

    def job():
        state = start
        for order in orders:
            state, _ = compiled(state, X, y, order)
        jax.block_until_ready(state)

    return job


def torch_job(case, steps, device="cpu", mixed=False):
    """A plain loop over tensors in memory, with no DataLoader, and the fused optimizer. `mixed` autocasts."""
    activation = getattr(torch.nn, TORCH_NAMES[case.activation])
    modules = [
        module for shape in pairwise(case.widths) for module in (torch.nn.Linear(*shape), activation())
    ]
    net = torch.nn.Sequential(*modules[:-1]).to(device)
    kind = torch.optim.Adam if case.optimizer == "adam" else torch.optim.SGD
    optimizer = kind(net.parameters(), lr=RATES[case.optimizer], fused=True)
    X, y = torch.from_numpy(case.X).to(device), torch.from_numpy(case.y.astype(np.int64)).to(device)

    def job():
        for rows in torch.randint(len(X), (steps, case.batch), device=device):
            optimizer.zero_grad()
            with torch.autocast(X.device.type, torch.bfloat16) if mixed else nullcontext():
                loss = torch.nn.functional.cross_entropy(net(X[rows]), y[rows])
            loss.backward()
            optimizer.step()
        next(net.parameters()).cpu()  # waits for a GPU

    return job


def sklearn_job(case, steps):
    net = MLPClassifier(
        case.hidden,
        solver=case.optimizer,
        batch_size=case.batch,
        learning_rate_init=RATES[case.optimizer],
        momentum=0,
        max_iter=1,
    )

    def job():
        with warnings.catch_warnings(action="ignore"):
            net.fit(case.X[: steps * case.batch], case.y[: steps * case.batch])

    return job
