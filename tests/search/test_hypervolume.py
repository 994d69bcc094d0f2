import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna._hypervolume import compute_hypervolume
from scipy.optimize import approx_fprime
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import fleetfit
from fleetfit import Choice, Float, Int, Layers
from fleetfit.records import FoldScore, Trial
from fleetfit.search.samplers import gaussian_process, hypervolume, make_sampler
from fleetfit.search.space import Space

OBJECTIVES = ["first", "second"]


@given(st.integers(0, 1000), st.integers(1, 20), st.integers(1, 4))
def test_predictions_and_gradient_match_references(seed, rows, columns):
    rng = np.random.default_rng(seed)
    X, y, new = rng.random((rows, columns)), rng.normal(size=rows), rng.random((5, columns))
    logs = rng.normal(size=columns + 2)
    *lengths, variance, noise = np.exp(logs)
    ours = gaussian_process.GaussianProcess(gaussian_process.Kernel(np.array(lengths), variance, noise), X, y)
    kernel = variance * kernels.Matern(lengths, nu=2.5) + kernels.WhiteKernel(noise)
    theirs = GaussianProcessRegressor(kernel, optimizer=None).fit(X, y)
    np.testing.assert_allclose(ours.predict(new), theirs.predict(new, return_std=True), atol=1e-7)
    numeric = approx_fprime(logs, lambda at: gaussian_process.negative_log_posterior(at, X, y)[0])
    np.testing.assert_allclose(gaussian_process.negative_log_posterior(logs, X, y)[1], numeric, atol=1e-3)


def test_the_fitted_kernel_finds_the_input_that_matters():
    X = np.random.default_rng(0).random((40, 6))
    assert gaussian_process.fit_kernel(X, np.sin(6 * X[:, 4])).lengths.argmin() == 4


@pytest.mark.parametrize("n_objectives", [2, 3])
def test_the_improvement_is_in_proportion_to_the_exact_one(n_objectives, monkeypatch):
    class Certain(int):
        def predict(self, features):
            return features[:, self], np.zeros(len(features))

    monkeypatch.setattr(hypervolume, "_RAYS", 20_000)
    rng = np.random.default_rng(0)
    points, new = rng.random((6, n_objectives)), 0.8 + 0.4 * rng.random((5, n_objectives))
    improvement = hypervolume._Improvement(list(map(Certain, range(n_objectives))), points, rng)
    reference = improvement._reference
    volumes = [
        compute_hypervolume(-np.maximum([*points, *more], reference), -reference)
        for more in [[], *new[:, None]]
    ]
    exact, estimated = np.subtract(volumes[1:], volumes[0]), improvement(new)
    np.testing.assert_allclose(estimated / estimated.sum(), exact / exact.sum(), atol=0.01)


def search(sampler, score, numbers):
    trials = []
    for number in numbers:
        record = sampler.ask(number).recorded
        first, second = score(record)
        folds = (FoldScore(0, "complete", first, {"first": first, "second": second}),)
        trials.append(Trial(number, record, "complete", first, first, folds))
        sampler.tell(trials[-1])
    return trials


def test_a_resumed_search_goes_on_as_it_would_have(monkeypatch):
    monkeypatch.setattr(hypervolume, "_MAX_TRIALS", 20)
    monkeypatch.setattr(hypervolume, "_LATEST_KEPT", 5)
    space = Space(
        [{"hidden": Layers((1, 9), (2, 30)), "noise": norm()}, {"kind": Choice("a", "b"), "x": Float(0, 1)}]
    )

    def score(record):
        return (
            (sum(record["hidden"]) ** 0.5, -sum(record["hidden"]))
            if "hidden" in record
            else (record["x"], -9)
        )

    whole, resumed = (make_sampler("auto", space, 3, objectives=OBJECTIVES) for _ in range(2))
    trials = search(whole, score, range(36))
    for trial in trials[:28]:
        resumed.tell(trial)
    assert [each.params for each in search(resumed, score, range(28, 36))] == [
        each.params for each in trials[28:]
    ]


@pytest.mark.parametrize(
    "score",
    [
        lambda x: (1.0, 1.0),
        lambda x: (np.nan, np.nan),
        lambda x: (x, -x) if x > 50 else (np.nan, np.nan),
        lambda x: (-1e300 if x % 3 else x, 1e-300 * x),
        lambda x: (1.0, -x),
    ],
)
@pytest.mark.filterwarnings("error")
def test_any_scores_give_new_candidates(score):
    sampler = make_sampler("auto", Space({"x": Int(0, 99), "fixed": [1]}), 0, objectives=OBJECTIVES)
    trials = search(sampler, lambda record: score(record["x"]), range(25))
    assert len({each.params["x"] for each in trials}) == 25


def test_auto_reaches_a_front_that_tpe_does_not():
    def objective(trial):
        first, *rest = (trial.suggest_float(f"x{at}", 0, 1) for at in range(6))
        return first, (1 + 9 * np.mean(rest)) * (1 - (first / (1 + 9 * np.mean(rest))) ** 0.5)

    def volume(sampler):
        study = fleetfit.optimize(
            objective, directions=["minimize"] * 2, sampler=sampler, n_trials=60, random_state=0
        )
        points = [each.values for each in study.to_optuna().trials]
        return compute_hypervolume(np.minimum(points, 3), np.array([3.0, 3.0]))

    assert volume("auto") > 8 > volume("tpe")  # The true front has 8.67.
