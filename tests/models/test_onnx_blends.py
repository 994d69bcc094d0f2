"""Whatever the automatic search gives, ONNX Runtime predicts as `predict` does."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fleetfit
from fleetfit.automl import search
from fleetfit.data.schema import Schema
from fleetfit.errors import InputError
from fleetfit.models.model import Model
from fleetfit.models.onnx.export import onnx_bytes
from fleetfit.models.serialization import flatten
from fleetfit.models.trees import BoostedTrees

runtime, onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("ignore::fleetfit.errors.DataWarning")
QUICK = {"timeout": None, "n_trials": 12, "cv": 2, "n_jobs": 1, "random_state": 0}


def rows(count, seed, reach=1.0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "a": random.uniform(-1, 1, count) * reach,
            "b": random.normal(size=count) * reach,
            "floor": random.integers(1, 12, count).astype(float),
            "shop": [f"s{each}" for each in random.integers(int(130 * reach), size=count)],
            "kind": random.choice(["x", "y", "z"], count),
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(np.sort(random.integers(900 * reach, size=count)), "D"),
        }
    )
    y = (
        9 * X.a
        + X.b * (X.kind == "x")
        + X.shop.str[1:].astype(int) % 3
        + X.b / X.floor
        + random.normal(0, 0.3 + 3 * (X.floor > 8))
    )
    return X.mask((random.random(X.shape) < 0.05) & (X.columns != "day")), y.to_numpy()


def run(content, X):
    onnx.checker.check_model(content, full_check=True)
    session = runtime.InferenceSession(content)
    if session.get_inputs()[0].name == "X":
        return session.run(None, {"X": np.asarray(X, np.float64)})
    X = X.assign(
        **{name: (X[name] - pd.Timestamp(0)).dt.total_seconds() for name in X.select_dtypes("datetime")}
    )
    columns = {each.name: X[each.name] for each in session.get_inputs()}
    cells = {
        name: each if each.dtype.kind == "f" else each.fillna("").astype(object)
        for name, each in columns.items()
    }
    return session.run(None, {name: each.to_numpy()[:, None] for name, each in cells.items()})


def assert_agree(actual, expected):
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def kinds_in(model):
    return {each["kind"] for each in flatten(model).objects}


@pytest.fixture
def every_trial_blended(monkeypatch):
    def choose(pool, by_clock):
        return [replace(each, weight=1 / len(pool.entries)) for each in pool.entries]

    monkeypatch.setattr(search.Pool, "choose", choose)


@pytest.mark.parametrize("options", [{"min_recall": 0.8}, {"scoring": "balanced_accuracy"}])
def test_a_classifier_of_every_family(every_trial_blended, options):
    (X, y), (new, _) = rows(900, 0), rows(300, 1, reach=1.5)
    labels = np.where(y > 5, "churn", "stay") if "min_recall" in options else np.digitize(y, [-3, 0, 7])
    auto = fleetfit.AutoClassifier(**QUICK, **options).fit(X, labels)
    assert {
        "boosted_trees",
        "net",
        "generated",
        "lookup",
        "linear",
        "random_features",
        "calibration",
    } <= kinds_in(auto.model_)
    predicted, probabilities = run(onnx_bytes(auto.model_), new)
    assert_agree(probabilities, auto.predict_proba(new))
    assert_array_equal(predicted, auto.predict(new))
    assert (predicted != auto.classes_[probabilities.argmax(axis=1)]).any()


@pytest.mark.parametrize(
    ("target", "options", "kinds"),
    [
        (lambda y: y, {}, {"extrapolated", "extra_trees", "arithmetic", "difficulty"}),
        (lambda y: np.exp(y / 4), {}, {"rescaled"}),
        (lambda y: np.exp(y / 8).round(), {"scoring": "poisson"}, set()),
        (lambda y: y, {"quantile": 0.8, "model": "net"}, {"extrapolated"}),
        (lambda y: np.column_stack([y, y**2]), {}, set()),
    ],
    ids=["plain", "skewed", "counts", "quantile", "two"],
)
def test_a_regressor_with_its_intervals(every_trial_blended, target, options, kinds):
    (X, y), (new, _) = rows(600, 0), rows(300, 1, reach=3)
    auto = fleetfit.AutoRegressor(**QUICK, **options).fit(X.drop(columns=["shop", "day"]), target(y))
    assert kinds <= kinds_in(auto.model_)
    predicted, *ends = run(onnx_bytes(auto.model_, interval=0.8), new)
    assert_agree(predicted, auto.predict(new))
    assert_agree(np.stack(ends, axis=-1), auto.predict_interval(new, 0.8))


def test_rows_in_time_order_after_a_refit(tmp_path):
    (X, y), (new, _) = rows(1200, 0), rows(300, 1, reach=2)
    growth = 1 + (X.day - X.day.min()).dt.days / 200
    result = fleetfit.tune(
        X.assign(y=(y + 20) * growth), "y", time_column="day", trials=4, jobs=1, out=tmp_path
    )
    assert {"in_time", "trend"} <= kinds_in(result.model.model_)
    new.loc[::9, "day"] = pd.NaT
    predicted, *ends = run(onnx_bytes(result.model.model_, interval=0.9), new)
    assert_agree(predicted, result.model.predict(new))
    assert_agree(np.stack(ends, axis=-1), result.model.predict_interval(new))


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_wide_array_and_a_table_with_no_numbers(every_trial_blended, is_wide):
    X, y = rows(300, 0)
    X = (
        np.column_stack([X.a, np.random.default_rng(0).normal(size=(300, 299))])
        if is_wide
        else X[["shop", "kind"]]
    )
    auto = fleetfit.AutoClassifier(**QUICK | {"n_trials": 6}).fit(X, np.digitize(y, [-3, 3]))
    assert ("screened" in kinds_in(auto.model_)) == is_wide
    assert_agree(run(onnx_bytes(auto.model_), X)[1], auto.predict_proba(X))


@settings(max_examples=12)
@given(
    seed=st.integers(0, 99),
    n_levels=st.sampled_from([3, 40, 200]),
    n_classes=st.sampled_from([0, 2, 3]),
    gain=st.sampled_from([0, 1e9]),
)
def test_boosted_trees_agree_with_lightgbm(seed, n_levels, n_classes, gain):
    """A large least gain leaves trees of one leaf."""
    import lightgbm

    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"n": random.normal(size=900), "c": [f"c{each}" for each in random.integers(n_levels, size=900)]}
    )
    y = X.n.to_numpy() + random.normal(size=n_levels)[X.c.str[1:].astype(int)]
    X = X.mask(random.random(X.shape) < 0.1)
    schema, table = Schema.learn(X[:600])
    options = {
        "n_estimators": 8,
        "min_data_per_group": 1,
        "cat_smooth": 1,
        "min_child_samples": 2,
        "min_split_gain": gain,
    }
    peer = (lightgbm.LGBMClassifier if n_classes else lightgbm.LGBMRegressor)(**options, verbose=-1, n_jobs=1)
    peer.fit(
        table.matrix(),
        (np.digitize(y, [0, 1][: n_classes - 1]) if n_classes else y)[:600],
        categorical_feature=[1],
    )
    classes = getattr(peer, "classes_", None)
    model = Model(schema, BoostedTrees.of(peer.booster_.model_to_string(), classes), classes)
    expected = (peer.predict_proba if n_classes else peer.predict)(schema.transform(X).matrix())
    assert_agree(run(onnx_bytes(model), X)[-1], expected)


def test_what_cannot_be_exported_is_named(tmp_path):
    X, y = rows(100, 0)
    other = fleetfit.train(X.assign(y=y), "y", model="sklearn.linear_model.Ridge", out=tmp_path / "run").model
    with pytest.raises(InputError, match="another library's"):
        other.to_onnx(tmp_path / "model.onnx")
    with pytest.raises(InputError, match="predicts classes"):
        fleetfit.NetClassifier(epochs=1).fit(X, y > 0).to_onnx(tmp_path / "model.onnx", interval=0.9)
    assert not (tmp_path / "model.onnx").exists()
