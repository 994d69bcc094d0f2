from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fleetfit
from fleetfit import AutoClassifier, AutoRegressor, NetRegressor
from fleetfit.data.dataset import Dataset
from fleetfit.errors import InputError
from fleetfit.evaluate.losses import Loss
from fleetfit.learners.conformal import calibrate_intervals

pytestmark = pytest.mark.usefixtures("in_a_new_folder")


def quick(**options):
    return AutoRegressor(None, n_trials=4, random_state=0, n_jobs=1, **options)


def coverage(model, X, y, level=0.9):
    low, high = np.moveaxis(model.predict_interval(X, level), -1, 0)
    return np.mean((low <= y) & (y <= high))


@given(st.integers(20, 140), st.sampled_from([0.5, 0.8, 0.9, 0.95]), st.integers(0, 99))
def test_a_constant_width_is_the_order_statistic_of_split_conformal_prediction(n_rows, level, seed):
    y = np.random.default_rng(seed).normal(size=n_rows)
    data = Dataset.typed(np.ones((n_rows, 1)), y, False)
    (intervals,) = calibrate_intervals(data, np.arange(n_rows), np.zeros(n_rows), Loss())
    assert intervals.score_at(level) == np.sort(np.abs(y))[int(np.ceil(round((n_rows + 1) * level, 9))) - 1]


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (fleetfit.tune, {"trials": 4}),
        (fleetfit.tune, {"trials": 3, "quantile": 0.8}),
        (fleetfit.tune, {"trials": 2, "sampler": "random"}),
        (fleetfit.train, {"model": "sklearn.linear_model.Ridge", "cv": 3, "test_size": 0.2}),
        (fleetfit.train, {"model": "boost", "test_size": 0.5}),
    ],
)
def test_intervals_cover_and_are_wider_where_the_noise_is(homes, command, options):
    run, fresh = command(homes(2500), "price", out="run", jobs=1, **options), homes(5000, seed=1)
    model = fleetfit.load("run")
    for level in (0.5, 0.9):
        assert coverage(model, fresh, fresh.price, level) == pytest.approx(level, abs=0.035)
    widths = np.diff(model.predict_interval(fresh))[:, 0]
    assert widths[fresh["size"] > 7].mean() > 2 * widths[fresh["size"] < 3].mean()
    np.testing.assert_allclose(
        model.predict_interval(fresh[7:8]), model.predict_interval(fresh)[7:8], rtol=1e-5
    )
    if options.get("test_size") == 0.5:  # Its test rows calibrated them, so they cannot also judge them.
        assert run.interval_coverage is None
    else:
        assert f"covered {run.interval_coverage['share']:.1%}" in Path(run.report).read_text()


def test_the_test_rows_do_not_steer_the_intervals(homes):
    train, test = homes(), homes(200, seed=1)
    one, other = (
        fleetfit.tune(train, "price", test=test.assign(price=factor * test.price), trials=3, jobs=1).model
        for factor in (1, 3)
    )
    np.testing.assert_array_equal(one.predict_interval(test), other.predict_interval(test))


def test_they_cover_new_groups_and_pure_noise():
    rng, groups = np.random.default_rng(0), np.arange(1000).repeat(8)
    X = rng.normal(size=(1000, 3))[groups]
    y = 3 * rng.normal(size=1000)[groups] + 0.1 * rng.normal(size=8000)
    model = quick().fit(X[:2400], y[:2400], groups=groups[:2400])
    assert coverage(model, X[2400:], y[2400:]) > 0.85
    with pytest.raises(InputError, match=r"takes 999 .* had 300"):
        model.predict_interval(X, 0.999)


def test_several_targets_each_get_their_own_and_a_floor_holds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    y = np.column_stack([X[:, 0] + 5 * rng.normal(size=3000), rng.poisson(0.5, 3000)])
    bounds = (model := quick().fit(X[:1000], y[:1000])).predict_interval(X)
    assert bounds.shape == (3000, 2, 2) and bounds[:, 1].min() == 0 > bounds[:, 0].min()
    assert coverage(model, X[1000:], y[1000:]) == pytest.approx(0.9, abs=0.03)


def test_what_has_no_interval_says_why(homes):
    X = homes(15)
    y = X.pop("price")
    model = quick().fit(X, y)
    for level, cause in ((0.95, "Too few rows"), (90, "between 0 and 1"), ("high", "between 0 and 1")):
        with pytest.raises(InputError, match=cause):
            model.predict_interval(X, level)
    with pytest.raises(InputError, match="no calibrated intervals"):
        NetRegressor(4).fit(X, y).predict_interval(X)
    assert not hasattr(AutoClassifier(), "predict_interval")
