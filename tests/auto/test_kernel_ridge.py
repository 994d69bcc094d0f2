import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import kernel_ridge
from sklearn.gaussian_process.kernels import Matern

from fleetfit.auto.families.kernel_ridge import KernelFit
from fleetfit.auto.objective import scoring_for
from fleetfit.data.features import Features
from fleetfit.evaluate.problem import Problem
from fleetfit.evaluate.protocol import Stop
from fleetfit.records import Candidate, Task


def fitted(X, y, weights=None):
    classes = np.unique(y) if y.dtype.kind == "i" else None
    scoring = scoring_for(None, classes)
    problem = Problem.of(
        X, y, is_classification=classes is not None, scoring=scoring, cv=2, sample_weight=weights
    )
    table = Features.learn(X)[1]
    fit = KernelFit(problem, table, Task(0, 0, Candidate({"bandwidth": 1, "ridge": 0.3, "solves": 3}, {}), 0))
    fit.advance(None, Stop())
    return fit.model(), table, problem.folds[0].train


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([(), (2,)]))
def test_it_predicts_as_scikit_learns_weighted_kernel_ridge_on_its_scaled_inputs(seed, outputs):
    random = np.random.default_rng(seed)
    X, y, weights = (
        random.normal(size=(80, 4)),
        random.normal(size=(80, *outputs)),
        random.uniform(0.2, 3, 80),
    )
    model, table, train = fitted(X, y, weights)
    inputs, weights = model.encoder.to_dense(table) * model.scales, weights[train] / weights[train].mean()
    kernel, mean = Matern(np.sqrt(3), nu=1.5)(inputs, inputs[train]), np.average(y[train], 0, weights)
    reference = kernel_ridge.KernelRidge(0.3, kernel="precomputed").fit(
        kernel[train], y[train] - mean, weights
    )
    np.testing.assert_allclose(model.predict(table), reference.predict(kernel) + mean, atol=1e-4)


def test_inputs_that_do_not_matter_shrink():
    X = np.random.default_rng(0).normal(size=(400, 8))
    scales = fitted(X, np.sin(X[:, 0]) + np.abs(X[:, 1]))[0].scales
    assert scales[:2].min() > 3 * scales[2:].max()


def test_probabilities_come_near_the_true_ones():
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 3))
    chance = expit(3 * X[:, 0] - 1)
    model, table, _ = fitted(X, (random.random(1000) < chance).astype(int))
    assert np.abs(model.predict(table)[:, 1] - chance).mean() < 0.04


@pytest.mark.parametrize("X", [np.ones((20, 2)), np.arange(40.0).reshape(20, 2)])
def test_constant_inputs_and_targets(X):
    model, table, _ = fitted(X, np.full(20, 7.0))
    np.testing.assert_array_equal(model.predict(table), 7)
