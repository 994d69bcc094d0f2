import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score, f1_score, log_loss

from fleetfit.automl.ensemble import bagged_weights, greedy_weights
from fleetfit.automl.objective import Objective, scoring_for
from fleetfit.automl.output_steps import calibrate, choose_class_factors
from fleetfit.data.dataset import Dataset
from fleetfit.data.splits import Fold
from fleetfit.learners.problem import Problem


def objective_for(y, metric=None, weights=None):
    data = Dataset.of(y, y, y.dtype.kind == "i", weights)
    all_rows = Fold(np.arange(0), np.arange(len(y)))
    return Objective(Problem.of(data, scoring_for(metric, data.classes), [all_rows]))


def two_columns(second):
    return np.column_stack([1 - second, second])


@given(st.integers(0, 1000), st.integers(1, 6))
def test_greedy_weights_come_near_the_exact_optimum(seed, n_models):
    random = np.random.default_rng(seed)
    errors = random.normal(size=200) + random.normal(size=(n_models, 200)) * random.uniform(
        0.5, 2, (n_models, 1)
    )
    weights = greedy_weights(errors.astype(np.float32), np.ones(200, np.float32), np.square)

    def loss(each):
        return np.mean((each @ errors) ** 2)

    sums_to_one = {"type": "eq", "fun": lambda each: each.sum() - 1}
    exact = minimize(loss, weights, bounds=[(0, 1)] * n_models, constraints=sums_to_one)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert loss(weights) <= min(1.02 * exact.fun, min(map(loss, np.eye(n_models))) + 1e-6)


@given(st.integers(0, 1000))
def test_a_blend_stays_within_its_cost(seed):
    random = np.random.default_rng(seed)
    errors, costs = random.normal(size=(8, 50)), random.uniform(0.2, 1, 8)
    weights = greedy_weights(errors, np.ones(50), np.square, costs=costs, most_cost=1.2)
    assert 0 < costs[weights > 0].sum() <= 1.2


def test_bagging_overfits_less_than_one_greedy_choice():
    """The models are equally good, so on new rows the most even weights are best."""
    errors = np.random.default_rng(0).normal(size=(20, 30, 25)).astype(np.float32)
    ones = np.ones(25, np.float32)
    expected_loss = {
        choose: np.mean([np.sum(choose(each + each[0] * 3, ones, np.square) ** 2) for each in errors])
        for choose in (greedy_weights, bagged_weights)
    }
    assert expected_loss[bagged_weights] < expected_loss[greedy_weights]


def test_residuals_give_the_weighted_log_loss():
    random = np.random.default_rng(0)
    y, weights, probabilities = random.integers(3, size=90), random.random(90), random.dirichlet([1] * 3, 90)
    objective = objective_for(y, weights=weights)
    total = objective.penalties(objective.residuals(probabilities)) @ objective.importance
    assert total / 90 == pytest.approx(log_loss(y, probabilities, sample_weight=weights), rel=1e-5)


def test_calibration_undoes_timid_probabilities_and_leaves_true_ones():
    random = np.random.default_rng(0)
    log_odds = random.normal(0, 2, 5000)
    objective = objective_for((random.random(5000) < expit(log_odds)).astype(int))
    assert calibrate(objective, two_columns(expit(log_odds / 1.5))).slope == pytest.approx(1.5, abs=0.08)
    assert calibrate(objective, two_columns(expit(log_odds))).slope == pytest.approx(1, abs=0.05)


def test_calibration_stretches_shrunken_quantities():
    random = np.random.default_rng(0)
    signal = random.normal(50, 5, 4000)
    timid = 49 + (signal - 50) / 1.1
    corrected = calibrate(objective_for(signal + random.normal(size=4000)), timid).apply(timid)
    assert np.abs(corrected - signal).max() < 0.2


@pytest.mark.parametrize(
    ("metric", "reference"),
    [("f1", f1_score), ("balanced_accuracy", balanced_accuracy_score), ("jaccard", f1_score)],
)
def test_the_threshold_is_nearly_the_best_one_on_new_rows(metric, reference):
    random = np.random.default_rng(0)
    chance = expit(random.normal(-3, 1.5, (2, 8000)))
    y = (random.random(chance.shape) < chance).astype(int)
    factors = choose_class_factors(objective_for(y[0], metric), two_columns(chance[0]))
    reached = reference(y[1], (two_columns(chance[1]) * factors).argmax(axis=1))
    best = max(reference(y[1], chance[1] > threshold) for threshold in np.geomspace(0.02, 0.5, 12))
    assert reached > best - 0.02
    assert reached > reference(y[1], chance[1] > 0.5) + 0.05


@pytest.mark.parametrize("metric", ["accuracy", "log_loss", "auc", "average_precision", "recall"])
def test_other_metrics_get_no_threshold(metric):
    random = np.random.default_rng(0)
    objective = objective_for(random.integers(2, size=60), metric)
    assert choose_class_factors(objective, two_columns(random.random(60))) is None


def test_a_handicap_tips_the_choice_between_equal_models():
    errors, ones = np.tile(np.random.default_rng(0).normal(size=50), (2, 1)), np.ones(50)
    assert greedy_weights(errors, ones, np.square, np.array([1.0, 0.0])).tolist() == [0, 1]
    assert greedy_weights(errors * [[1], [2]], ones, np.square, np.array([1.0, 0.0])).tolist() == [1, 0]


def test_few_rows_without_an_error_do_not_make_a_blend_certain():
    y = np.arange(100) % 2
    probabilities = two_columns(np.where(y, 0.999, 0.001))
    corrected = calibrate(objective_for(y), probabilities).apply(probabilities)
    assert 0.003 < corrected.min() < 0.01
    np.testing.assert_allclose(corrected.sum(axis=1), 1)
