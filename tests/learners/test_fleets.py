"""Nets that train in fleets, and are scored and raced by their engine, fare as they do one at a time."""

from unittest.mock import patch

import numpy as np
import pytest
from engine_reference import flat
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import FitFailedWarning

from fleetfit import Float, Layers, NetClassifier, NetRegressor, SearchCV
from fleetfit.engines.nets.blueprint import Blueprint
from fleetfit.engines.nets.cpu.fleet import CpuFleet
from fleetfit.engines.nets.examples import Examples, Split
from fleetfit.engines.nets.formulas import ACTIVATIONS, racing
from fleetfit.engines.nets.initialize import INITS, Init, initial_layers
from fleetfit.engines.nets.recipe import Recipe
from fleetfit.engines.nets.training import Training
from fleetfit.learners import net as net_learner

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(130, 5)) * (RANDOM.random((130, 5)) < 0.8)
VALUES = np.exp(X[:, 0]) + RANDOM.random(130)
LABELS = X[:, :3].argmax(axis=1)
WEIGHTS = RANDOM.uniform(0.1, 3, 130)
SPACE = {
    "hidden": Layers(depth=(1, 2), width=(2, 20)),
    "learning_rate": Float(1e-4, 0.3, log=True),
    "batch_size": [8, 60],
}


@given(
    st.lists(st.integers(1, 150), min_size=2, max_size=5),
    st.sampled_from(INITS),
    st.sampled_from(list(ACTIVATIONS)),
    st.integers(0, 2**32 - 1),
    st.sampled_from([0.0, -0.3]),
)
def test_the_engine_draws_the_weights_that_numpy_does(widths, init, activation, seed, bias):
    blueprint = Blueprint(Recipe(activation=activation, patience=1), tuple(widths), Init(init, 0.2, bias))
    training = Training(blueprint, Split(Examples(np.ones((2, widths[0])), np.zeros(2))), seed)
    assert np.array_equal(
        flat(training.layers()), flat(initial_layers(widths, init, activation, seed, 0.2, bias))
    )


def search(metric, seed=0, weights=None, patience=None, **options):
    classifies = metric in ("accuracy", "log_loss", "auc")
    net = (NetClassifier if classifies else NetRegressor)(epochs=20, patience=patience)
    options = {
        "sampler": "random",
        "n_trials": 25,
        "cv": 3,
        "n_jobs": 1,
        "random_state": seed,
        "refit": False,
    } | options
    found = SearchCV(net, SPACE, scoring=metric, keep_predictions=True, keep_fold_model=True, **options)
    return found.fit(X, LABELS if classifies else VALUES, sample_weight=weights)


def assert_same_search(first, second):
    for one, other in zip(first.record_.trials, second.record_.trials, strict=True):
        assert (one.params, one.state) == (other.params, other.state)
        for fold, twin in zip(one.folds, other.folds, strict=True):
            assert (fold.state, fold.step, fold.best_step) == (twin.state, twin.step, twin.best_step)
            assert fold.score == pytest.approx(twin.score, rel=1e-9)
            np.testing.assert_allclose(fold.checkpoints, twin.checkpoints, rtol=1e-9)
            np.testing.assert_equal(dict(fold.curves), dict(twin.curves))
    assert np.array_equal(first.oof_predictions_, second.oof_predictions_)
    assert np.array_equal(first.fold_estimator_.predict(X), second.fold_estimator_.predict(X))


@pytest.mark.parametrize("metric", racing.METRICS)
@settings(max_examples=4)
@given(st.integers(0, 1000), st.booleans(), st.sampled_from([None, 3]))
def test_a_race_in_the_engine_is_the_race_in_python(metric, seed, is_weighted, patience):
    options = {"seed": seed, "weights": WEIGHTS if is_weighted else None, "patience": patience}
    with patch.object(net_learner, "Scorer", side_effect=net_learner.Scorer) as scorers:
        in_engine = search(metric, **options)
    with patch.object(net_learner, "_scorer", return_value=None):
        assert_same_search(in_engine, search(metric, **options))
    assert scorers.called and any(trial.state == "pruned" for trial in in_engine.record_.trials)


@pytest.mark.parametrize("metric", ["rmse", "auc"])
@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_batches_change_no_result(metric, sampler, monkeypatch):
    sizes, run = [], CpuFleet._run
    monkeypatch.setattr("fleetfit.workers.threads._SECONDS_A_BATCH", 100.0)
    monkeypatch.setattr(CpuFleet, "_run", lambda self: (sizes.append(len(self._aboard)), run(self))[1])
    one_at_a_time = search(metric, sampler=sampler, prune=False, trial_timeout=1000)
    assert max(sizes) == 1
    assert_same_search(one_at_a_time, search(metric, sampler=sampler, prune=False))
    assert max(sizes) == 3 if sampler == "tpe" else max(sizes) > 3


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_tasks_that_are_handed_back_change_no_result(sampler, monkeypatch):
    one_at_a_time = search("rmse", sampler=sampler, prune=False, trial_timeout=1000)
    monkeypatch.setattr("fleetfit.workers.threads._SECONDS_A_BATCH", 0.0)
    monkeypatch.setattr("fleetfit.workers.threads.ThreadWorkers.spare", lambda self: 7 * self.free())
    monkeypatch.setattr("fleetfit.engines.nets.cpu.fleet._MOST_NETS", 1)
    assert_same_search(one_at_a_time, search("rmse", sampler=sampler, prune=False))


def test_a_net_that_diverges_in_a_fleet_fails_alone(monkeypatch):
    monkeypatch.setattr("fleetfit.workers.threads._SECONDS_A_BATCH", 100.0)
    net = NetRegressor((8,), optimizer="sgd", epochs=3, random_state=0)
    space = {"learning_rate": [0.01, 1e12, 0.02, 1e13], "batch_size": [8, 16, 24]}
    with pytest.warns(FitFailedWarning, match="diverged"):
        found = SearchCV(net, space, sampler="grid", prune=False, cv=3, n_jobs=1).fit(X, VALUES)
    for trial in found.record_.trials:
        assert trial.state == ("failed" if trial.params["learning_rate"] > 1 else "complete")
    alone = SearchCV(net, {name: [value] for name, value in found.best_params_.items()}, cv=3).fit(X, VALUES)
    assert alone.best_score_ == found.best_score_
