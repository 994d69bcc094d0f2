import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.metrics import log_loss, precision_score, recall_score

import fleetfit
from fleetfit.errors import InputError
from fleetfit.evaluate.thresholds import Floor

MEASURES = {"precision": precision_score, "recall": recall_score}
QUICK = {"timeout": None, "n_trials": 3, "n_jobs": 1, "random_state": 0}


def scored(count, seed):
    random = np.random.default_rng(seed)
    probabilities = expit(2 * random.normal(size=count) - 2)
    return random.random(count) < probabilities, probabilities


@given(
    seed=st.integers(0, 999),
    measure=st.sampled_from(list(MEASURES)),
    value=st.floats(0.05, 1),
    is_weighted=st.booleans(),
)
def test_its_figures_are_scikit_learns_and_a_met_floor_is_met(seed, measure, value, is_weighted):
    truth, probabilities = scored(150, seed)
    probabilities, weights = (
        probabilities.round(1),
        np.random.default_rng(0).random(150) if is_weighted else None,
    )
    found = Floor(measure, value).choose(truth, probabilities, weights)
    for name, function in MEASURES.items():
        assert getattr(found, name) == pytest.approx(
            function(truth, probabilities >= found.value, sample_weight=weights)
        )
    assert found.shortfall or getattr(found, measure) >= value


@pytest.mark.parametrize(("measure", "value"), [("precision", 0.7), ("recall", 0.8)])
def test_a_floor_holds_on_new_rows_and_gives_little_away(measure, value):
    truth, probabilities = scored(100_000, 999)
    chosen = [Floor(measure, value).choose(*scored(1500, seed), None).value for seed in range(40)]
    reached = np.array([MEASURES[measure](truth, probabilities >= each) for each in chosen])
    assert np.mean(reached < value) <= 0.25 and reached.min() > value - 0.05
    assert value < reached.mean() < value + 0.06


def test_the_estimator_keeps_its_threshold_and_its_out_of_fold_predictions(tmp_path):
    truth, probabilities = scored(900, 0)
    X, y, weights = probabilities[:, None], np.where(truth, "churn", "stay"), np.arange(900) % 10 > 0
    auto = fleetfit.AutoClassifier(**QUICK, cv=3, min_recall=0.9, out=tmp_path).fit(X, y, weights)
    held_out = auto.oof_predictions_
    assert_array_equal(np.isnan(held_out[:, 0]), ~weights)
    assert log_loss(y[weights], held_out[weights]) == pytest.approx(-auto.best_score_, rel=1e-5)
    assert recall_score(truth[weights], held_out[weights, 0] >= auto.threshold_) >= 0.9
    loaded, chances = fleetfit.load(tmp_path), auto.predict_proba(X)[:, 0]
    assert_array_equal(loaded.predict(X) == "churn", chances >= auto.threshold_)
    assert_array_equal(loaded.predict(X, threshold=chances[0]) == "churn", chances >= chances[0])
    assert clone(loaded).min_recall == 0.9 and not hasattr(loaded, "oof_predictions_")
    with pytest.warns(UserWarning, match=r"precision of 0.999 cannot be met: the most .* is 0\.\d"):
        fleetfit.AutoClassifier(**QUICK, min_precision=0.999).fit(X, y)


def test_a_regressors_out_of_fold_predictions_are_nan_outside_its_holdout():
    _, y = scored(200, 0)
    auto = fleetfit.AutoRegressor(**QUICK, cv=0.25).fit(np.log(y)[:, None], y)
    errors = auto.oof_predictions_ - y
    assert np.isfinite(errors).sum() == 50
    assert_allclose(np.sqrt(np.nanmean(errors**2)), -auto.best_score_, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "n_classes", "cause"),
    [
        ({"min_precision": 0.5, "min_recall": 0.5}, 2, "not both"),
        ({"min_precision": 80}, 2, "a share above 0"),
        ({"min_recall": 0.5}, 3, "two classes, but this one has 3"),
    ],
)
def test_refusals(options, n_classes, cause):
    with pytest.raises(InputError, match=cause):
        fleetfit.AutoClassifier(**options).fit(np.arange(30.0)[:, None] % 7, np.arange(30) % n_classes)
