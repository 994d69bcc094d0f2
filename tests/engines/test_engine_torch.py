"""From the same weights and batches, the engine takes the same 20 steps as PyTorch."""

import pytest
from engine_reference import distance, flat, make_case, new_training, train_with_torch
from numpy.linalg import norm

from fleetfit.engines.nets.formulas import ACTIVATIONS, OPTIMIZERS
from fleetfit.engines.nets.recipe import Recipe

pytest.importorskip("torch", reason="PyTorch is the reference here")


def check_against_torch(widths=(11, 17, 6, 3), rows=76, density=1.0, **settings):
    recipe = Recipe(**{"batch_size": 8, "epochs": 2, "shuffle": False, **settings})
    layers, examples, (X, y, _) = make_case(widths, recipe.loss, rows, density=density)
    training = new_training(recipe, layers, examples)
    training.advance()
    expected = train_with_torch(recipe, layers, X, y)
    assert distance(training.layers(), expected) < 1e-5
    # Weights move little in 20 steps, so the movement itself is the sharper test.
    assert norm(flat(training.layers()) - flat(expected)) < 1e-3 * norm(flat(expected) - flat(layers))


@pytest.mark.parametrize("loss", ["cross_entropy", "squared_error"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_and_optimizer(activation, optimizer, loss):
    check_against_torch(activation=activation, optimizer=optimizer, loss=loss)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_weight_decay_and_momentum(optimizer):
    check_against_torch(optimizer=optimizer, weight_decay=0.1, momentum=0.9)


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "adamax", "nadam"])
def test_beta2(optimizer):
    check_against_torch(optimizer=optimizer, beta2=0.8)


@pytest.mark.parametrize("schedule", ["cosine", "linear", "exponential"])
def test_schedules(schedule):
    check_against_torch(schedule=schedule, rows=80)


def test_label_smoothing():
    check_against_torch(label_smoothing=0.2)


@pytest.mark.parametrize("widths", [(500, 7, 10), (300, 150, 70, 20)])
def test_sparse_inputs(widths):
    check_against_torch(widths, rows=300, density=0.1, batch_size=32, activation="tanh")
