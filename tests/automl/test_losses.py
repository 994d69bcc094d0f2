import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import fleetfit
from fleetfit import AutoClassifier, AutoRegressor, NetClassifier, NetRegressor
from fleetfit.data.roles import infer_task
from fleetfit.errors import InputError
from fleetfit.evaluate.losses import Loss
from fleetfit.evaluate.metrics import find_metric

REFERENCES = {
    Loss(): metrics.mean_squared_error,
    Loss("squared_log_error"): metrics.mean_squared_log_error,
    Loss("absolute_error"): lambda y, p: metrics.mean_absolute_error(y, p) / 2,
    Loss("quantile", 0.2): lambda y, p: metrics.mean_pinball_loss(y, p, alpha=0.2),
    Loss("poisson"): lambda y, p: metrics.mean_poisson_deviance(y, p) / 2,
    Loss("tweedie", 1.9): lambda y, p: metrics.mean_tweedie_deviance(y, p, power=1.9) / 2,
    Loss("gamma"): lambda y, p: metrics.mean_gamma_deviance(y, p) / 2,
}


def rows(n_rows=1200, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=list("abc")), rng


def quick(**options):
    return AutoRegressor(None, n_trials=2 if options.get("model") else 5, random_state=0, n_jobs=1, **options)


@given(st.sampled_from(list(REFERENCES)), st.integers(0, 100), st.sampled_from([1e-3, 1, 1e6]))
def test_each_loss_is_scikit_learns_and_its_best_constant_is_best(loss, seed, unit):
    rng = np.random.default_rng(seed)
    y, predicted = unit * (rng.poisson(1.5, 50) + 0.3 * (loss.name == "gamma")), unit * rng.lognormal(size=50)
    assert loss.penalties(predicted, y).mean() == pytest.approx(REFERENCES[loss](y, predicted), rel=1e-6)
    best = loss.best_constant(y, None)
    at_best, *nearby = (loss.penalties(np.full(50, best * factor), y).mean() for factor in (1, 0.97, 1.03))
    assert at_best <= min(nearby) * (1 + 1e-9)


@pytest.mark.parametrize(
    ("metric", "loss"),
    [
        ("r2", Loss()),
        ("neg_median_absolute_error", Loss("absolute_error")),
        ("neg_mean_poisson_deviance", Loss("poisson")),
        ("neg_mean_squared_log_error", Loss("squared_log_error")),
        ("rmsle", Loss("squared_log_error")),
        ("gamma", Loss("gamma")),
        ("tweedie:1.2", Loss("tweedie", 1.2)),
        ("pinball:0.25", Loss("quantile", 0.25)),
    ],
)
def test_a_metric_names_its_loss_and_is_found_again_by_its_name(metric, loss):
    assert find_metric(metric).loss == find_metric(find_metric(metric).name).loss == loss


@pytest.mark.parametrize("model", ["auto", "net", "boost"])
@pytest.mark.parametrize("wild", [1e6, -1e12])
def test_a_wild_target_does_no_harm_under_absolute_error(model, wild):
    X, rng = rows()
    y = 2 * X.a + np.sin(2 * X.b) + 0.1 * rng.normal(size=len(X))
    auto = quick(scoring="mae", model=model).fit(X[:900], y[:900].mask(y.index[:900] == 3, wild))
    assert np.abs(auto.predict(X[900:]) - y[900:]).mean() < 0.25


@pytest.mark.parametrize(
    "make",
    [
        lambda q: quick(quantile=q),
        lambda q: quick(quantile=q, model="boost").set_params(n_trials=6),
        lambda q: quick(
            scoring=metrics.make_scorer(metrics.mean_pinball_loss, alpha=q, greater_is_better=False)
        ),
        lambda q: NetRegressor(32, loss="quantile", quantile=q, random_state=0),
    ],
)
@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_a_quantile_is_that_quantile_where_noise_is_small_and_where_it_is_large(make, quantile):
    X, rng = rows(6000)
    y = X.a + np.where(X.b > 0, 3, 0.5) * rng.normal(size=len(X))
    is_below = y[2000:] <= make(quantile).fit(X[:2000], y[:2000]).predict(X[2000:])
    assert is_below.groupby(X.b[2000:] > 0).mean().tolist() == pytest.approx([quantile] * 2, abs=0.055)


@pytest.mark.parametrize("metric", ["poisson", "tweedie", "rmsle", "gamma"])
@pytest.mark.parametrize(
    ("command", "options"),
    [(fleetfit.tune, {"trials": 5}), (fleetfit.train, {}), (fleetfit.train, {"model": "boost", "cv": 2})],
)
def test_every_command_trains_on_the_loss_of_counts(metric, command, options, tmp_path):
    X, rng = rows()
    y = rng.poisson(np.exp(1.3 * X.a)) + 0.5 * (metric == "gamma")
    run = command(X.assign(y=y), "y", metric=metric, test_size=0.25, out=tmp_path, jobs=1, **options)
    assert run.task == "regression" and run.test_score < 0.7 * run.baselines[0]["score"]
    predicted = fleetfit.load(tmp_path).predict(pd.concat([X, 50 * X]))
    assert predicted.min() >= 0 and np.isfinite(predicted).all()
    assert metric == "rmsle" or predicted[: len(X)].sum() == pytest.approx(y.sum(), rel=0.15)


@pytest.mark.parametrize("model", [quick(), quick(model="net"), NetRegressor(8, random_state=0)])
def test_a_target_that_is_never_negative_is_never_predicted_so(model):
    X, _ = rows()
    assert model.fit(X, np.maximum(X.a, 0)).predict(5 * X).min() == 0
    assert model.fit(X, X.a).predict(X).min() < -1


def test_partial_fit_lifts_the_floor_when_a_negative_target_comes():
    X, _ = rows()
    net = NetRegressor(8, learning_rate=0.02, random_state=0).partial_fit(X[X.a > 0], X.a[X.a > 0])
    assert net.predict(X).min() >= 0 > net.partial_fit(X, X.a).predict(X).min()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (quick(scoring="poisson"), "never negative"),
        (quick(scoring="rmsle"), "never negative"),
        (quick(quantile=90), "between 0 and 1"),
        (quick(quantile=0), "between 0 and 1"),
        (quick(quantile=0.9, scoring="mae"), "no other metric"),
        (quick(scoring="tweedie:3"), "between 1 and 2"),
        (quick(scoring="pinball:high"), "a number after the colon"),
        (AutoClassifier(quantile=0.5), "is for regression"),
        (NetRegressor(loss="poisson"), "never negative"),
        (NetRegressor(loss="mae"), "Unknown loss"),
        (NetRegressor(quantile=0.9), 'loss="quantile"'),
        (NetClassifier(loss="poisson"), "for regressors"),
    ],
)
def test_a_loss_that_cannot_be_had_is_refused(model, cause):
    X, _ = rows(50)
    with pytest.raises(InputError, match=cause):
        model.fit(X, np.sign(X.a))


@given(st.integers(0, 1000), st.sampled_from([0.4, 0.8, 1.5, 2.5]))
def test_small_counts_are_quantities(seed, mean):
    rng = np.random.default_rng(seed)
    counts = pd.Series(rng.poisson(mean * rng.lognormal(0, 0.5, 1000)).clip(max=9))
    assert infer_task("y", counts)[0] == "regression"


@pytest.mark.parametrize(
    "sizes", [[900, 80, 20], [200] * 5, [4913, 329, 28, 88, 115], [50, 90, 200, 400, 600]]
)
def test_codes_and_ratings_stay_classes_and_the_output_names_the_option(sizes):
    y = np.arange(len(sizes)).repeat(sizes)
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=len(y)), "y": y})
    found = fleetfit.inspect(table, "y")
    assert found.task == "classification" and "--task regression" in found.to_dict()["warnings"][0]
    assert not fleetfit.inspect(table, "y", task="classification").warnings
