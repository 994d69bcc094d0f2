"""The engine's ways around zeros. None of them may change a result."""

import threading
from dataclasses import replace
from unittest.mock import patch

import engine_reference as reference
import numpy as np
import pytest
from engine_reference import flat, make_case, new_training
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetfit.engines.nets import blueprint
from fleetfit.engines.nets.cpu import choices
from fleetfit.engines.nets.formulas import OPTIMIZERS
from fleetfit.engines.nets.network import Network
from fleetfit.engines.nets.recipe import Recipe
from fleetfit.records import Stop

wide = st.sampled_from([2, 20, 49, 63, 64, 65, 100, 128, 129, 200, 270])


def mostly_off(layers):
    """Low biases leave few ReLU units on, so that skipping is chosen."""
    return [(weights, bias - 0.3) for weights, bias in layers]


def relu_gradient(layers, X, y):
    values = [X.astype(np.float64)]
    for weights, bias in layers[:-1]:
        values.append(np.maximum(values[-1] @ weights + bias, 0))
    deltas, gradient = 2 * (reference.outputs(layers, "relu", X) - y) / y.size, []
    for (weights, _), inputs in zip(layers[::-1], values[::-1], strict=True):
        gradient.insert(0, (inputs.T @ deltas, deltas.sum(axis=0)))
        deltas = deltas @ weights.T * (inputs > 0)
    return gradient


@settings(max_examples=80)
@given(
    st.lists(wide, min_size=3, max_size=4), st.sampled_from([16, 63, 65, 130, 300]), st.sampled_from([1, 0.2])
)
def test_wide_relu_gradients_match_plain_backpropagation(widths, rows, density):
    layers, examples, (X, y, _) = make_case(widths, "squared_error", rows, density=density)
    layers = mostly_off(layers)
    recipe = Recipe("squared_error", optimizer="sgd", learning_rate=1000.0, batch_size=rows)
    training = new_training(recipe, layers, examples)
    training.advance()
    for before, after, expected in zip(layers, training.layers(), relu_gradient(layers, X, y), strict=True):
        np.testing.assert_allclose((flat([before]) - flat([after])) / 1000, flat([expected]), atol=2e-6)


@given(st.lists(wide, min_size=3, max_size=4), st.sampled_from([1, 0.2]))
def test_a_batch_that_skips_zeros_has_the_bits_of_single_rows(widths, density):
    layers, _, (X, _, _) = make_case(widths, "squared_error", 210, density=density)
    network = Network(mostly_off(layers), "relu")
    assert np.array_equal(network.outputs(X), np.concatenate([network.outputs(row[None]) for row in X]))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_skipping_zeros_skips_nothing_else(bad):
    layers, _, (X, _, _) = make_case((100, 128, 2), "squared_error", 96, density=0.1)
    X[50, 70] = bad
    with pytest.raises(ValueError, match="not finite"):
        Network(layers, "relu").outputs(X)


def start(recipe, case, defers, threads=1):
    with (
        patch.object(choices, "deferring_pays", lambda *_: defers),
        patch.object(choices, "_WORK_A_THREAD", 1),
    ):
        return new_training(recipe, *case[:2], np.arange(1, 300), np.arange(300, 330), threads)


def finished(training):
    training.advance()
    return np.append(flat(training.layers()), training.history["loss"])


@settings(max_examples=40)
@given(
    st.sampled_from([(1,), (3, 5), (10, 2), (36, 2), (70, 9, 2), (128, 2)]),
    st.sampled_from([511, 512, 1001]),
    st.sampled_from(list(OPTIMIZERS)),
    st.sampled_from([1, 3, 40]),
    st.sampled_from([0.0, 1.0]),
)
def test_deferred_updates_have_the_bits_of_prompt_ones(later, inputs, optimizer, batch_size, averaging):
    case = make_case((inputs, *later), "squared_error", 330, density=0.003)
    recipe = Recipe("squared_error", optimizer=optimizer, batch_size=batch_size, averaging=averaging)
    recipe = replace(recipe, epochs=2, momentum=0.5, weight_decay=0.01, schedule="cosine", input_dropout=0.1)
    assert np.array_equal(finished(start(recipe, case, True)), finished(start(recipe, case, False)))


def test_threads_and_pauses_leave_no_update_undone():
    case = make_case((3000, 70, 3), "cross_entropy", 330, density=0.002)
    recipe = Recipe(batch_size=32, epochs=12)
    expected = finished(start(recipe, case, False))
    team = start(recipe, case, True, threads=2)
    assert team.job.team == 2
    np.testing.assert_allclose(finished(team), expected, rtol=1e-12)
    with patch.object(blueprint, "WORK_A_CALL", 1):
        assert np.array_equal(finished(start(recipe, case, True)), expected)
    stopped = start(recipe, case, True)
    while not stopped.finished:
        stop = Stop()
        threading.Timer(0.002, stop.set).start()
        stopped.advance(stop=stop)
    assert np.array_equal(finished(stopped), expected)


def test_a_column_of_many_levels_is_deferred_and_pixels_are_not():
    def bands(inputs, density):
        return new_training(
            Recipe(), *make_case((inputs, 128, 2), "cross_entropy", 50, density=density)[:2]
        ).plan.net.bands

    assert bands(5000, 0.002) > 0 and bands(5000, 0.2) == 0


@settings(max_examples=10)
@given(st.integers(256, 500), st.integers(64, 140), st.integers(256, 300), st.sampled_from([1, 2]))
def test_a_large_dense_layer_has_the_plain_gradient(inputs, outputs, rows, threads):
    layers, examples, (X, y, _) = make_case((inputs, outputs), "squared_error", rows)
    recipe = Recipe("squared_error", optimizer="sgd", learning_rate=1000.0, batch_size=rows)
    training = new_training(recipe, layers, examples, threads=threads)
    training.advance()
    gradient = (flat(layers) - flat(training.layers())) / 1000
    np.testing.assert_allclose(gradient, flat(relu_gradient(layers, X, y)), atol=2e-6)
