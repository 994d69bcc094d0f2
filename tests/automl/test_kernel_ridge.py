import numpy as np
import pytest
from scipy.special import expit
from sklearn import kernel_ridge
from sklearn.gaussian_process.kernels import Matern

from fleetfit.automl.objective import scoring_for
from fleetfit.data.dataset import Dataset
from fleetfit.learners.kernel import KernelFit
from fleetfit.learners.problem import Problem, make_folds
from fleetfit.records import Candidate, Stop, Task


def fitted(X, y, weights=None):
    data = Dataset.typed(X, y, y.dtype.kind == "i", weights)
    problem = Problem.of(data, scoring_for(None, data.classes), make_folds(data, 2, 0))
    fit = KernelFit(problem, Task(0, 0, Candidate({"bandwidth": 1, "ridge": 0.3, "solves": 3}, {}), 0))
    fit.advance(None, Stop())
    return fit.model(), data.table, problem.folds[0].train


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("outputs", [(), (2,)])
def test_it_imitates_scikit_learns_weighted_kernel_ridge_on_its_scaled_inputs(seed, outputs):
    random = np.random.default_rng(seed)
    X, weights = random.normal(size=(400, 3)), random.exponential(size=400) ** 2
    y = np.sin(X @ random.normal(size=(3, *outputs))) + random.normal(0, 0.5, (400, *outputs))
    model, table, train = fitted(X, y, weights)
    inputs, weights = model.encoder.to_dense(table) * model.scales, weights[train] / weights[train].mean()
    kernel, mean = Matern(np.sqrt(3), nu=1.5)(inputs, inputs[train]), np.average(y[train], 0, weights)

    def gap(weights):
        reference = kernel_ridge.KernelRidge(0.3, kernel="precomputed")
        expected = reference.fit(kernel[train], y[train] - mean, weights).predict(kernel) + mean
        return np.sqrt(np.mean((model.predict(table) - expected) ** 2))

    assert gap(weights) < min(0.1 * y.std(), gap(None) / 2)


def test_a_row_predicts_the_same_alone_and_in_a_batch():
    X = np.random.default_rng(0).normal(size=(300, 20))
    model, table, _ = fitted(X, np.sin(X[:, 0]))
    alone = [model.predict(table.take(np.array([row])))[0] for row in range(20)]
    np.testing.assert_allclose(alone, model.predict(table)[:20], rtol=0, atol=1e-12)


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
