"""Mixed precision against NumPy on rounded operands. With FLEETFIT_ALWAYS_MIX=1 any processor runs these."""

import os
import subprocess
import sys
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from engine_reference import distance, flat, make_case, new_training
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetfit import NetClassifier
from fleetfit.engines.nets import blueprint
from fleetfit.engines.nets.cpu import choices, structs
from fleetfit.engines.nets.cpu.target import IS_X86, MIXES
from fleetfit.engines.nets.examples import Examples
from fleetfit.engines.nets.recipe import Recipe
from fleetfit.errors import InputError

if_it_mixes = pytest.mark.skipif(not MIXES, reason="this processor gains nothing from bfloat16")
MIXED = Recipe(
    activation="silu", batch_size=70, epochs=3, dropout=(0.1, 0.1), averaging=1.0, precision="mixed"
)


def trained(recipe, case, *rows, threads=1):
    training = new_training(recipe, *case[:2], *rows, threads=threads)
    training.advance()
    return training


def bfloat16(values):
    """The nearest number with eight significant bits."""
    fraction, exponent = np.frexp(np.float32(values).astype(np.float64))
    return np.ldexp(np.sign(fraction) * np.floor(np.abs(fraction) * 256 + 0.5) / 256, exponent)


def rounded_step(layers, X, y, rate):
    """Of gradient descent on the squared error of a tanh net."""
    matrices = [np.vstack(layer).astype(np.float64) for layer in layers]
    rounders = [bfloat16 if min(len(X), *weights.shape) >= 32 else np.asarray for weights, _ in layers]
    sources, values = [], X
    for matrix, rounded in zip(matrices, rounders, strict=True):
        sources.append(np.column_stack([np.tanh(values) if sources else values, np.ones(len(X))]))
        values = rounded(sources[-1]) @ rounded(matrix)
    deltas, stepped = 2 * (values - y) / y.size, []
    for matrix, rounded, source in list(zip(matrices, rounders, sources, strict=True))[::-1]:
        after = matrix - rate * rounded(source).T @ rounded(deltas)
        stepped.insert(0, (np.float32(after[:-1]), np.float32(after[-1])))
        deltas = rounded(deltas) @ rounded(matrix[:-1]).T * (1 - source[:, :-1] ** 2)
    return stepped


@if_it_mixes
@settings(max_examples=60)
@given(st.lists(st.integers(28, 150), min_size=2, max_size=4), st.integers(32, 131), st.integers(1, 2))
def test_steps_are_those_of_rounded_operands(widths, rows, epochs):
    layers, _, (X, y, _) = case = make_case(widths, "squared_error", rows)
    recipe = Recipe("squared_error", "tanh", "sgd", 1.0, batch_size=rows, epochs=epochs, shuffle=False)
    expected = layers
    for _ in range(epochs):
        expected = rounded_step(expected, X, y, 1.0)
    mixed, plain = (
        flat(trained(replace(recipe, precision=each), case).layers()) for each in ("mixed", "float32")
    )
    step, error = np.linalg.norm(flat(expected) - flat(layers)), np.linalg.norm(mixed - flat(expected))
    # A sum that differs in its last bit now and then rounds to the next bfloat16.
    assert error < 1e-3 * step
    assert error < 0.5 * np.linalg.norm(plain - flat(expected)) or np.array_equal(mixed, plain)


@if_it_mixes
@pytest.mark.parametrize("activation", ["silu", "relu"])
def test_pauses_and_threads_change_nothing(activation):
    case, rows = make_case((90, 150, 70, 3), "cross_entropy", 600), (np.arange(501), np.arange(501, 600))
    recipe = replace(MIXED, activation=activation, dropout=(0.5, 0.1), learning_rate=0.02, epochs=8)
    expected = trained(recipe, case, *rows).layers()
    assert not np.array_equal(
        flat(expected), flat(trained(replace(recipe, precision="float32"), case, *rows).layers())
    )
    with patch.object(blueprint, "WORK_A_CALL", 1), patch.object(choices, "_WORK_A_THREAD", 1):
        for threads in (1, 2):
            assert np.array_equal(
                flat(trained(recipe, case, *rows, threads=threads).layers()), flat(expected)
            )


@if_it_mixes
def test_a_layer_goes_back_to_bfloat16_when_its_zeros_end():
    layers, _, (X, y, _) = make_case((300, 130, 2), "squared_error", 40 * 128)
    X[: 10 * 128] *= np.random.default_rng(0).random((10 * 128, 300)) < 0.02
    recipe = Recipe("squared_error", "tanh", batch_size=128, shuffle=False, precision="mixed")
    case = layers, Examples(X, y)
    early, whole = trained(recipe, case, np.arange(10 * 128)), trained(recipe, case)
    first_layers = (
        structs.Layer.from_buffer(each.block, each.blueprint.block.layers) for each in (early, whole)
    )
    assert [layer.mixes_forward for layer in first_layers] == [False, True]
    assert distance(whole.layers(), trained(replace(recipe, precision="float32"), case).layers()) < 0.005


@if_it_mixes
def test_a_mixed_net_that_diverges_says_so():
    case = make_case((64, 64, 64), "squared_error", 640)
    assert trained(Recipe("squared_error", "linear", "sgd", 1e6, epochs=5, precision="mixed"), case).diverged


@pytest.mark.parametrize("widths", [(20, 20, 20, 3), (90, 150, 70, 3)])
def test_it_is_float32_where_nothing_would_be_gained(widths):
    case = make_case(widths, "cross_entropy", 200)
    mixed, plain = (trained(replace(MIXED, precision=each), case).layers() for each in ("mixed", "float32"))
    assert np.array_equal(flat(mixed), flat(plain)) == (widths[0] == 20 or not MIXES)


def test_an_unknown_precision_is_a_clear_error():
    with pytest.raises(InputError, match=r"Unknown precision 'bf16'.*mixed"):
        NetClassifier(precision="bf16").fit(np.eye(4), [0, 1, 0, 1])


COMPILE_FOR_ZEN_4 = """
from numba import njit
from fleetfit.engines.nets.cpu import mixed
from fleetfit.engines.nets.cpu.memory import floats_at
from fleetfit.engines.nets.cpu.structs import layer_at, net_at

@njit("void(int64, int64)")
def multiply(address, count):
    mixed.multiply_panel(net_at(address, 0), layer_at(address, 0), floats_at(address), count, count, count)

print(multiply.inspect_asm(multiply.signatures[0]).count("vdpbf16ps"))
"""


@pytest.mark.skipif(not IS_X86, reason="it compiles for another x86 processor")
def test_the_tiles_compile_to_the_instruction():
    environment = os.environ | {"NUMBA_CPU_NAME": "znver4", "NUMBA_CPU_FEATURES": "+avx512bf16,+sse4a"}
    environment.pop("FLEETFIT_ALWAYS_MIX", None)
    done = subprocess.run(
        [sys.executable, "-c", COMPILE_FOR_ZEN_4], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert int(done.stdout) > 100
