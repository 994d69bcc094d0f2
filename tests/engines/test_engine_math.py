"""The engine's outputs and gradients against plain float64 NumPy."""

import engine_reference as reference
import numpy as np
import pytest
from engine_reference import flat, make_case, new_training
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special

from fleetfit.engines.nets.cpu import inputs
from fleetfit.engines.nets.examples import Examples
from fleetfit.engines.nets.formulas import ACTIVATIONS
from fleetfit.engines.nets.network import Network
from fleetfit.engines.nets.recipe import Recipe
from fleetfit.errors import InputError

odd_widths = st.lists(st.sampled_from([1, 2, 3, 8, 15, 16, 17, 33, 64, 65, 130]), min_size=2, max_size=5)
odd_rows = st.sampled_from([1, 2, 7, 16, 17, 49, 100])
SMOOTH = ["tanh", "softplus", "gelu", "silu", "mish", "linear"]


def one_step_gradient(recipe, layers, examples):
    training = new_training(recipe, layers, examples)
    training.advance()
    return flat(layers) - flat(training.layers())


def full_batch_descent(**settings):
    return Recipe(optimizer="sgd", learning_rate=1.0, batch_size=1000, **settings)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_hold_from_tiny_to_huge_inputs(activation):
    sizes = np.logspace(-6, 8, 400)
    X = np.concatenate([-sizes, [0], sizes, np.linspace(-8, 8, 400)]).astype(np.float32)[:, None]
    identity = (np.ones((1, 1), np.float32), np.zeros(1, np.float32))
    expected = reference.ACTIVATIONS[activation](X.astype(np.float64))
    np.testing.assert_allclose(Network([identity] * 2, activation).outputs(X), expected, rtol=2e-6, atol=3e-7)


@pytest.mark.parametrize("loss", ["cross_entropy", "squared_error"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_weight_gets_its_finite_difference(activation, loss):
    recipe = full_batch_descent(activation=activation, loss=loss)
    layers, examples, data = make_case((4, 5, 3, 2), loss, rows=9, weighted=True)
    expected = [
        reference.slope_along(direction, layers, lambda trial: reference.loss(trial, recipe, *data))
        for direction in np.eye(len(flat(layers)))
    ]
    np.testing.assert_allclose(one_step_gradient(recipe, layers, examples), expected, atol=2e-6)


@settings(max_examples=120)
@given(
    odd_widths,
    odd_rows,
    st.sampled_from(SMOOTH),
    st.sampled_from(["cross_entropy", "squared_error"]),
    st.sampled_from([1.0, 0.1]),
)
def test_gradients_of_odd_shapes(widths, rows, activation, loss, density):
    recipe = full_batch_descent(activation=activation, loss=loss, label_smoothing=0.1)
    layers, examples, data = make_case(widths, loss, rows, density=density, weighted=True)
    gradient = one_step_gradient(recipe, layers, examples)
    for direction in np.random.default_rng(0).normal(size=(2, len(gradient))):
        expected = reference.slope_along(direction, layers, lambda at: reference.loss(at, recipe, *data, 0.1))
        assert gradient @ direction == pytest.approx(expected, abs=2e-5 * (1 + np.linalg.norm(gradient)))


@given(odd_widths, odd_rows, st.sampled_from(list(ACTIVATIONS)))
def test_outputs_of_odd_shapes(widths, rows, activation):
    layers, _, (X, _, _) = make_case(widths, "cross_entropy", rows)
    network, expected = Network(layers, activation), reference.outputs(layers, activation, X)
    np.testing.assert_allclose(network.outputs(X), expected, atol=2e-5)
    np.testing.assert_allclose(network.probabilities(X), special.softmax(expected, axis=1), atol=1e-5)


@given(odd_widths, st.sampled_from([1, 5, 32, 200]), st.sampled_from([60, 700]))
def test_sparse_and_dense_inputs_train_to_the_same_bits(widths, batch_size, width):
    layers, compressed, (X, y, _) = make_case([width, *widths], "cross_entropy", 70, density=0.1)
    dense = Examples(X, y)
    dense.inputs = inputs.Inputs(X, may_compress=False)
    assert compressed.inputs.columns is not None and dense.inputs.columns is None
    dropout = (0.2,) * (len(widths) - 1)
    recipe = Recipe(batch_size=batch_size, epochs=2, dropout=dropout, input_dropout=0.1, input_noise=0.1)
    results = []
    for examples in (dense, compressed, Examples(sparse.coo_array(X), y)):
        training = new_training(recipe, layers, examples)
        training.advance()
        results.append(flat(training.layers()))
    assert np.array_equal(results[0], results[1]) and np.array_equal(results[0], results[2])


def test_a_row_is_predicted_alike_in_any_form_and_company():
    layers, _, (X, _, _) = make_case((300, 128, 4), "cross_entropy", 2500, density=0.1)
    network = Network(layers, "relu")
    expected = np.concatenate([network.outputs(X[row : row + 1]) for row in range(len(X))])
    for form in (X, np.asfortranarray(X, np.float64), sparse.csr_matrix(X), sparse.csc_array(X)):
        assert np.array_equal(network.outputs(form), expected)


def test_unsorted_and_repeated_sparse_entries_are_summed():
    layers, _, _ = make_case((100, 5, 2), "cross_entropy", 1)
    messy = sparse.csr_array(([1.0, 2.0, 3.0], [70, 4, 70], [0, 3, 3]), shape=(2, 100))
    network = Network(layers, "tanh")
    assert np.array_equal(network.outputs(messy), network.outputs(messy.toarray()))
    assert messy.nnz == 3


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("activation", ["relu", "linear"])
def test_outputs_that_are_not_finite_are_refused(activation, bad):
    layers, _, (X, _, _) = make_case((3, 8, 2), "cross_entropy", 4)
    X[2, 1] = bad
    with pytest.raises(InputError, match="not finite"):
        Network(layers, activation).probabilities(X)


@pytest.mark.parametrize(
    ("loss", "parameter"),
    [("pinball", 0.5), ("pinball", 0.9), ("tweedie", 1), ("tweedie", 1.3), ("tweedie", 1.95), ("tweedie", 2)],
)
def test_the_other_regression_losses_and_their_gradients(loss, parameter):
    recipe = full_batch_descent(activation="tanh", loss=loss, loss_parameter=parameter)
    layers, examples, (X, y, weights) = make_case((4, 5, 3), loss, rows=37, weighted=True)
    y = y + np.float32(0.01) if parameter == 2 else y
    training = new_training(recipe, layers, examples.with_targets(y, weights))
    training.advance()

    def objective(at):
        return reference.loss(at, recipe, X, y, weights)

    assert training.history["loss"][0] == pytest.approx(objective(layers), rel=1e-4)
    expected = [
        reference.slope_along(direction, layers, objective) for direction in np.eye(len(flat(layers)))
    ]
    np.testing.assert_allclose(
        (flat(layers) - flat(training.layers())) / recipe.rate, expected, atol=1e-4, rtol=1e-3
    )
