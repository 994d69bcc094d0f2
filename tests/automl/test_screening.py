import numpy as np
import pytest
from sklearn.feature_selection import f_classif

from fleetfit import AutoClassifier, AutoRegressor, load
from fleetfit.learners.derived import telling_columns

QUICK = {"timeout": None, "n_trials": 3, "n_jobs": 1, "random_state": 0, "cv": 2}


def wide(rows, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 600))
    return X, X[:, 5] + 2 * np.abs(X[:, 300]) + random.normal(0, 0.3, rows)


@pytest.mark.parametrize("has_classes", [False, True])
def test_straight_and_bent_columns_are_found_among_noise_gaps_and_constants(has_classes):
    X, y = wide(400)
    X[::9, 5], X[:, 6], X[:, 7] = np.nan, np.nan, 0.1
    truth = np.digitize(y, [1, 2]) if has_classes else y
    kept = set(telling_columns(X, np.arange(400), truth, has_classes, 25).tolist())
    assert {5, 300} <= kept and not {6, 7} & kept and len(kept) < 16


def test_it_keeps_the_columns_that_an_analysis_of_variance_ranks_first():
    random = np.random.default_rng(0)
    y = random.integers(5, size=500)
    X = random.normal(size=(500, 400))
    X[:, ::20] += 0.5 * random.normal(size=(5, 20))[y]
    best = np.argsort(-f_classif(X, y)[0])[:10]
    assert set(best) <= set(telling_columns(X, np.arange(500), y, True, 25))


def test_a_wide_table_is_learned_and_loads_as_it_was(tmp_path):
    model = AutoRegressor(**QUICK, out=tmp_path).fit(*wide(400))
    X, y = wide(300, seed=1)
    assert model.best_params_["blend"][0]["family"].endswith("_screened") and model.score(X, y) > 0.8
    np.testing.assert_array_equal(load(tmp_path).predict(X), model.predict(X))


def test_a_run_on_a_wide_table_resumes_for_a_single_model(tmp_path):
    AutoRegressor(**QUICK, out=tmp_path).fit(*wide(400))
    model = AutoRegressor(**QUICK, out=tmp_path, single=True).fit(*wide(400))
    assert len(model.model_.predictor.parts()) == 1 and model.score(*wide(300, seed=1)) > 0.8


def test_held_rows_do_not_steer_the_choice_of_columns():
    random = np.random.default_rng(0)
    model = AutoClassifier(**QUICK).fit(random.normal(size=(80, 3000)), np.arange(80) % 2)
    assert -model.best_score_ > 0.63  # chance is 0.69; a choice from all rows gives about 0.45
