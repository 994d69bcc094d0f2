import pickle
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score, make_scorer, r2_score
from sklearn.model_selection import RepeatedKFold

from fleetfit import AutoClassifier, AutoRegressor, load
from fleetfit.automl.pool import Pool
from fleetfit.errors import InputError


def quick(kind, n_trials=5, **params):
    """With no time limit, so that the result does not depend on the machine's load."""
    return kind(**{"timeout": None, "n_trials": n_trials, "n_jobs": 1, "random_state": 0, "cv": 2} | params)


def table(rows=400, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"a": random.normal(size=rows), "b": random.normal(size=rows)})
    X["colour"] = random.choice(["red", "green", "blue"], rows)
    signal = X.a + np.sin(2 * X.b) + (X.colour == "red") + random.normal(0, 0.2, rows)
    X.loc[::17, "b"] = np.nan
    return X, signal.to_numpy()


def labels(signal, threshold=0.3):
    return np.where(signal > threshold, "high", "low")


def families(model):
    return {trial.family for trial in model.record_.trials}


def test_a_classifier_tries_every_family_and_loads_as_it_was(tmp_path):
    (X, signal), (X_new, new_signal) = table(), table(seed=1)
    model = quick(AutoClassifier, out=tmp_path, cv=None).fit(X, labels(signal))
    assert families(model) == {"boost", "boost_generated", "net", "forest", "kernel"}
    assert model.score(X_new, labels(new_signal)) > 0.87
    assert sum(member["weight"] for member in model.best_params_["blend"]) == pytest.approx(1)
    probabilities = model.predict_proba(X_new)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    for copy in (load(tmp_path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(X_new[["colour", "b", "a"]]), probabilities)
    assert "<h2>The search" in model.report(tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["auto", "net", "boost"])
def test_a_regressor_learns_a_skewed_target_and_loads_as_it_was(name, tmp_path):
    (X, signal), (X_new, new_signal) = table(), table(seed=1)
    model = quick(AutoRegressor, 8, model=name, out=tmp_path).fit(X, np.exp(signal / 2))
    assert name == "auto" or {each.removesuffix("_generated") for each in families(model)} == {name}
    assert r2_score(np.exp(new_signal / 2), model.predict(X_new)) > 0.8
    np.testing.assert_array_equal(load(tmp_path).predict(X_new), model.predict(X_new))


def test_the_best_score_is_that_of_rows_that_the_fold_models_never_saw():
    random = np.random.default_rng(0)
    model = quick(AutoRegressor, 8).fit(random.normal(size=(300, 5)), y := random.normal(size=300))
    assert -model.best_score_ > 0.95 * y.std()


def test_a_resumed_run_equals_one_made_at_once(tmp_path):
    X, y = table()
    whole = quick(AutoRegressor, 9, cv=None).fit(X[:150], y[:150])
    quick(AutoRegressor, 4, cv=None, out=tmp_path).fit(X[:150], y[:150])
    resumed = quick(AutoRegressor, 9, cv=None, out=tmp_path, random_state=None).fit(X[:150], y[:150])
    assert resumed.best_params_ == whole.best_params_
    np.testing.assert_array_equal(resumed.predict(X), whole.predict(X))


def test_a_finished_run_stays_as_it_is_and_other_data_is_refused(tmp_path):
    X, y = table()
    model = quick(AutoRegressor, out=tmp_path)
    first, manifest = clone(model).fit(X, y), (tmp_path / "model" / "model.json").read_bytes()
    assert clone(model).fit(X, y).record_.notes == first.record_.notes
    with pytest.raises(InputError, match="other data"):
        model.fit(X, y + 1)
    assert (tmp_path / "model" / "model.json").read_bytes() == manifest


def test_lost_members_of_the_blend_are_trained_again(tmp_path):
    X, y = table()
    first = quick(AutoRegressor, out=tmp_path).fit(X, y)
    shutil.rmtree(tmp_path / "members")
    again = quick(AutoRegressor, out=tmp_path).fit(X, y)
    before, after = ([member["trial"] for member in each.best_params_["blend"]] for each in (first, again))
    assert before == after
    # Trials outside the blend stay lost, and they had a small say in its weights.
    np.testing.assert_allclose(again.predict(X), first.predict(X), atol=0.01)
    np.testing.assert_array_equal(load(tmp_path).predict(X), again.predict(X))


def test_a_timed_run_is_extended_on_the_same_folds(tmp_path):
    X, y = table(3000)
    short = quick(AutoRegressor, 2, timeout=4, cv=None, out=tmp_path).fit(X, y)
    longer = quick(AutoRegressor, 3, timeout=1000, cv=None, out=tmp_path).fit(X, y)
    assert len(longer.trials_) == 3
    assert longer.record_.notes["folds_fingerprint"] == short.record_.notes["folds_fingerprint"]


def test_a_time_limit_ends_the_search():
    model = AutoRegressor(timeout=3, n_jobs=2, random_state=0).fit(*table())
    assert model.stop_reason_ == "timeout" and model.score(*table(seed=1)) > 0.7


def test_ctrl_c_leaves_a_blend_of_the_trials_so_far(monkeypatch):
    add = Pool.add

    def add_until_interrupted(pool, trial, results):
        if trial.number == 3:
            raise KeyboardInterrupt
        add(pool, trial, results)

    monkeypatch.setattr(Pool, "add", add_until_interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        model = quick(AutoRegressor, 50).fit(*table())
    assert len(model.trials_) == 3 and model.score(*table(seed=1)) > 0.7


@pytest.mark.parametrize("name", ["auto", "net", "boost"])
def test_single_gives_one_model(name):
    model = quick(AutoRegressor, model=name, single=True).fit(*table())
    assert len(model.model_.predictor.parts()) == len(model.best_params_["blend"]) == 1
    assert model.score(*table(seed=1)) > 0.8
    assert hasattr(model, "to_torch") == (model.model == "net")


def test_max_latency_bounds_the_models_that_are_kept(monkeypatch):
    monkeypatch.setattr("fleetfit.automl.pool._seconds", lambda job: 1.0)  # for the table, and for each model
    X, y = table()
    assert len(quick(AutoRegressor, cv=3).fit(X, y).model_.predictor.model.models) > 3
    assert len(quick(AutoRegressor, cv=3, max_latency=4.5).fit(X, y).model_.predictor.model.models) == 3
    assert len(quick(AutoRegressor, cv=3, max_latency=2.5).fit(X, y).model_.predictor.model.models) == 1
    with pytest.raises(InputError, match="the fastest model found takes 2 s"):
        quick(AutoRegressor, max_latency=1.5).fit(X, y)


def noisy_rare_class(seed):
    X, signal = table(2000, seed)
    return X, labels(signal + np.random.default_rng(seed + 10).normal(0, 1.5, 2000), 3.0)


@pytest.mark.parametrize("scoring", ["balanced_accuracy", make_scorer(f1_score, pos_label="high")])
def test_a_threshold_serves_the_metric_and_is_stored(scoring, tmp_path):
    model = quick(AutoClassifier, 3, scoring=scoring, out=tmp_path).fit(*noisy_rare_class(0))
    X, y = noisy_rare_class(1)
    np.testing.assert_array_equal(load(tmp_path).predict(X), model.predict(X))
    chosen, model.model_ = model.score(X, y), replace(model.model_, class_factors=None)
    assert chosen > model.score(X, y) + 0.05


def test_a_blend_of_nets_with_a_threshold_runs_in_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y = noisy_rare_class(0)
    X = X[["a", "b"]].to_numpy()
    model = quick(AutoClassifier, 2, model="net", scoring="balanced_accuracy").fit(X, y)
    model.to_onnx(tmp_path / "blend.onnx")
    predicted, probabilities = onnxruntime.InferenceSession(tmp_path / "blend.onnx").run(None, {"X": X})
    np.testing.assert_allclose(probabilities, model.predict_proba(X), atol=1e-5)
    assert np.mean(predicted == model.predict(X)) > 0.999


def test_rows_of_no_weight_teach_nothing():
    X, y = table(600)
    weights = np.arange(600) % 3 > 0
    model = quick(AutoRegressor).fit(X, np.where(weights, y, -y + 5), sample_weight=weights)
    assert model.score(*table(seed=1)) > 0.8


def test_groups_keep_a_memorised_group_from_scoring_well():
    random = np.random.default_rng(0)
    groups = np.arange(400) % 40
    X, y = random.normal(size=(40, 6))[groups], random.normal(size=40)[groups]
    assert -quick(AutoRegressor, 3).fit(X, y).best_score_ < 0.3
    assert -quick(AutoRegressor, 3, cv=None).fit(X, y, groups=groups).best_score_ > 0.6


def test_a_far_row_does_not_carry_the_nets_far_past_the_trees():
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 3))
    y = X.sum(axis=1) + random.normal(0, 1.5, 400)
    far = np.full((1, 3), 30.0)
    assert quick(AutoRegressor, 8, model="net", single=True).fit(X, y).predict(far) > 2 * y.max()
    assert quick(AutoRegressor, 8).fit(X, y).predict(far) < 1.5 * y.max()


def test_nets_extrapolate_where_trees_fit_badly():
    X = np.random.default_rng(0).normal(size=(400, 3))
    model = quick(AutoRegressor, 8).fit(X, X.sum(axis=1))
    assert model.predict(np.full((1, 3), 4.0)) == pytest.approx(12, abs=1.5)


def test_several_targets():
    X, y = table()
    model = quick(AutoRegressor, 4).fit(X, np.column_stack([y, 3 - 2 * y]))
    assert model.predict(X).shape == (400, 2) and model.score(X, np.column_stack([y, 3 - 2 * y])) > 0.85
    with pytest.raises(InputError, match="several columns"):
        quick(AutoRegressor, model="boost").fit(X, np.column_stack([y, y]))


@pytest.mark.parametrize("form", [lambda X: X.reshape(-1, 8, 8).astype(np.uint8), sparse.csr_array])
def test_images_and_sparse_matrices(form):
    X, y = load_digits(n_class=4, return_X_y=True)
    model = quick(AutoClassifier, 3).fit(form(X[::2]), y[::2])
    assert model.score(form(X[1::2]), y[1::2]) > 0.93


def test_a_class_of_one_row_and_very_few_rows():
    X, signal = table(12)
    y = labels(signal)
    y[0] = "odd"
    model = quick(AutoClassifier, 6, cv=None).fit(X, y)
    assert "failed" not in set(model.trials_["state"])
    assert model.predict_proba(X).shape == (12, 3) and (model.predict_proba(X) > 0).all()


def test_a_constant_target():
    X, _ = table(40)
    np.testing.assert_allclose(quick(AutoRegressor, 6).fit(X, np.full(40, 7.0)).predict(X), 7)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"model": "nets"}, "Did you mean 'net'"),
        ({"n_trials": None}, "give timeout or n_trials"),
        ({"timeout": -1}, "timeout must be"),
        ({"max_latency": 0}, "max_latency= must be"),
        ({"scoring": "rmse"}, "for regression"),
        ({"scoring": ["f1", "auc"]}, "one scorer"),
    ],
)
def test_bad_settings_are_named(params, message):
    X, signal = table(40)
    with pytest.raises(InputError, match=message):
        quick(AutoClassifier, **params).fit(X, labels(signal))


def test_with_no_limit_the_search_stops_when_more_time_would_not_help(tmp_path, monkeypatch):
    monkeypatch.setattr("fleetfit.automl.plateau._MIN_SECONDS", 0.0)
    X, y = np.random.default_rng(0).normal(size=(60, 2)), np.random.default_rng(1).normal(size=60)
    model = AutoRegressor(out=tmp_path, cv=2, n_jobs=1, random_state=0)
    first, again = (clone(model).fit(X, y) for _ in range(2))
    assert first.stop_reason_ == again.stop_reason_ == "converged"
    assert len(first.trials_) == len(again.trials_)
    np.testing.assert_array_equal(again.predict(X), first.predict(X))
    assert load(tmp_path).timeout == "auto"
    assert "more time was unlikely to help" in first.report(tmp_path / "report.html").read_text(
        encoding="utf-8"
    )
    extended = clone(model).set_params(n_trials=len(first.trials_) + 2).fit(X, y)
    assert extended.stop_reason_ == "n_trials"


def test_the_last_of_the_time_trains_members_on_all_rows_and_that_model_stays(tmp_path):
    X, y = table()
    X["late"] = 0.0
    X.loc[:39, "late"], y = 1.0, y + 50 * (np.arange(len(y)) < 40)
    held_out = [
        (np.arange(40, len(y) - 80), np.arange(len(y) - 80, len(y)))
    ]  # No fold trains on the first rows.
    model = AutoRegressor(3, model="boost", cv=held_out, out=tmp_path, n_jobs=1, random_state=0)
    first, again = (clone(model).fit(X, y) for _ in range(2))
    assert np.mean(first.predict(X[:40])) > 20
    np.testing.assert_array_equal(again.predict(X), first.predict(X))
    np.testing.assert_array_equal(load(tmp_path).predict(X), first.predict(X))


def test_a_row_that_several_folds_hold_counts_once():
    X, y = table()
    model = quick(AutoRegressor, 3, cv=RepeatedKFold(n_splits=2, n_repeats=3, random_state=0)).fit(X, y)
    assert model.model_.intervals[0].n_units == len(y)
    assert model.score(X, y) > 0.8


def test_short_of_memory_no_features_are_generated(monkeypatch):
    monkeypatch.setattr("fleetfit.search.admission.free_bytes", lambda: 0)
    assert families(quick(AutoRegressor, 4).fit(*table())) == {"boost", "net", "forest", "kernel"}
