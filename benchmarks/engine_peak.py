"""What a core can do, and how much of that a training step needs."""

import numpy as np
from harness import median_seconds
from numba import njit

from fleetfit.engines.nets.cpu.target import LANES
from fleetfit.engines.nets.cpu.vectors import as_floats, lane_sum

ROUNDS, CHAINS = 10_000_000, 12


@njit
def _advance(chains, factor):
    a, b, c, d = chains
    return a * factor + factor, b * factor + factor, c * factor + factor, d * factor + factor


@njit
def _start(first):
    return as_floats(first), as_floats(first + 1), as_floats(first + 2), as_floats(first + 3)


@njit
def _multiply_add(rounds, number):
    """Twelve independent chains of multiply-adds, all in registers."""
    factor, left, middle, right = as_floats(number), _start(0.0), _start(4.0), _start(8.0)
    for _ in range(rounds):
        left, middle, right = _advance(left, factor), _advance(middle, factor), _advance(right, factor)
    total = factor
    for chain in left + middle + right:
        total = total + chain
    return lane_sum(total)


def peak_gflops():
    _multiply_add(1, 0.5)
    return 2 * LANES * CHAINS * ROUNDS / median_seconds(lambda: _multiply_add(ROUNDS, 0.5), 9) / 1e9


def nonzero_flops(net, case):
    """Of one step's products for this ReLU net, leaving out terms whose input or delta is zero."""
    values, total = case.X[:2000], 0.0
    for index, (weights, bias) in enumerate(zip(net.coefs_, net.intercepts_, strict=True)):
        is_last, inputs_on = index == len(net.coefs_) - 1, np.mean(values != 0)
        values = np.maximum(values @ weights + bias, 0)
        deltas_on = 0 if index == 0 else 1 if is_last else np.mean(values != 0)
        total += 2 * weights.size * (2 * inputs_on + deltas_on)
    return case.batch * total
