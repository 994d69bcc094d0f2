import math
import tracemalloc
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC

import fleetfit
from fleetfit.data.schema import Schema
from fleetfit.errors import InputError
from fleetfit.explain.effects import effect_curve
from fleetfit.explain.shapley import Explainer
from fleetfit.models.blend import Blend
from fleetfit.models.model import Model
from fleetfit.models.predictor import Predictor

QUICK = {"timeout": None, "n_trials": 4, "cv": 3, "n_jobs": 1, "random_state": 0}
ORDER = ["tenure", "note", "joined", "plan", "noise"]


def exact_shapley(predict, row, background):
    """By the definition, on raw frames."""
    names, values = list(background), {}
    subsets = [each for size in range(len(names) + 1) for each in combinations(names, size)]
    mixed = pd.concat([background.assign(**{name: row[name] for name in each}) for each in subsets])
    values = dict(
        zip(map(frozenset, subsets), predict(mixed).reshape(len(subsets), -1).mean(axis=1), strict=True)
    )
    return [
        sum(
            (values[each | {name}] - value) / (len(names) * math.comb(len(names) - 1, len(each)))
            for each, value in values.items()
            if name not in each
        )
        for name in names
    ]


class Formula(Predictor):
    def __init__(self, function):
        self.function = function

    def predict(self, table):
        return self.function(table.numbers)


@given(seed=st.integers(0, 999), width=st.integers(1, 5), n_members=st.sampled_from([1, 2, 4]))
def test_interactions_of_two_columns_are_exact_and_a_blend_is_its_members(seed, width, n_members):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.integers(3, size=(11, width)).astype(float)).add_prefix("x")
    pairs, (schema, table) = random.normal(size=(width, width)), Schema.learn(X)

    def formula(x):
        return ((x @ pairs) * np.sin(x)).sum(axis=1)

    members = [Formula(lambda x, shift=shift: formula(x) + shift) for shift in range(n_members)]
    model = Model(schema, Blend(members, [1 / n_members] * n_members))
    found = Explainer(model, table, table.take(slice(8)), samples=8).explain(table.take(slice(8, None)))
    wanted = [exact_shapley(lambda rows: formula(rows.to_numpy()), X.loc[row], X[:8]) for row in (8, 9, 10)]
    assert_allclose(found.drop(columns="base"), wanted, atol=1e-9)


@pytest.mark.filterwarnings("ignore::fleetfit.errors.DriftWarning")
def test_contributions_are_near_the_exact_ones_and_sum_to_the_prediction(regressor, customers):
    (X, _), (new, _) = customers(1500), customers(40, seed=1)
    new.loc[0, ["tenure", "joined", "note"]], new.loc[1, "plan"] = None, "unheard of"
    found = regressor.explain(new.set_axis(range(100, 140))[ORDER])
    assert list(found) == [*X, "base"] and found.index[0] == 100
    assert_allclose(found.sum(axis=1), regressor.predict(new), atol=1e-9)
    wanted = [exact_shapley(regressor.predict, new.loc[row], X[:400]) for row in (1, 2, 3)]
    assert np.abs(found[list(X)][1:4].to_numpy() - wanted).max() < 0.05 * regressor.predict(X).std()
    assert_allclose(regressor.explain(new[7:8]), found[7:8], atol=1e-5)


def test_importance_ranks_the_known_effects(regressor, customers):
    new, y = customers(600, seed=1)
    found = regressor.importance(new, y)
    assert list(found.index) == ORDER and list(found) == ["importance", "low", "high"]
    assert (found.low[:4] > 0).all() and abs(found.importance["noise"]) < 0.02
    peer = permutation_importance(regressor, new, y, scoring="neg_root_mean_squared_error", random_state=0)
    assert_allclose(found.importance[list(new)], peer.importances_mean, rtol=0.08, atol=0.02)


def test_the_intervals_of_importance_cover_and_weights_count():
    def rows(count, seed):
        random = np.random.default_rng(seed)
        X = random.normal(size=(count, 2))
        return X, X @ [2, 1] + random.normal(size=count)

    net = fleetfit.NetRegressor(hidden=(), epochs=1).fit(*rows(50, 0))
    net.model_ = replace(net.model_, predictor=Formula(lambda x: x @ [2, 1]))
    truth = np.sqrt([1 + 8, 1 + 2]) - 1
    found = [net.importance(*rows(200, seed)).sort_index() for seed in range(100)]
    assert 0.91 <= np.mean([(each.low <= truth) & (truth <= each.high) for each in found]) <= 0.99
    X, y = rows(400, 0)
    wrecked = np.append(y[:200], -y[200:])
    weighted = net.importance(X, wrecked, np.repeat([1, 1e-6], 200)).sort_index()
    assert_allclose(weighted.importance, truth, rtol=0.25)


def test_an_effect_curve_follows_the_true_effect(regressor, customers):
    table = regressor.features_.transform(customers(1500)[0])
    noise, plan, _, note, tenure = (effect_curve(regressor.model_, table, column, 128) for column in range(5))
    assert note is None and np.ptp(noise["lines"][""]) < 0.3
    assert np.polyfit(tenure["places"], tenure["lines"][""], 1)[0] == pytest.approx(-0.25, rel=0.1)
    by_plan = dict(zip(plan["places"], plan["lines"][""], strict=True))
    assert by_plan["pro"] - by_plan["basic"] == pytest.approx(1.5, abs=0.3)


@pytest.mark.parametrize("cuts", [[-3], [-10, -5]])
def test_a_classifier_explains_the_positive_class_or_the_predicted_one(customers, cuts):
    X, y = customers(400)
    X, labels = (
        X.drop(columns="note").rename(columns={"plan": "base"}),
        np.array(["c", "b", "a"])[np.digitize(y, cuts)],
    )
    auto = fleetfit.AutoClassifier(**QUICK).fit(X, labels)
    probabilities, found = auto.predict_proba(X[:9]), auto.explain(X[:9])
    assert list(found) == [*X, "base_"]
    assert_allclose(found.sum(axis=1), probabilities[:, 0] if len(cuts) == 1 else probabilities.max(axis=1))
    assert_allclose(auto.explain(X[:9], output="c").sum(axis=1), probabilities[:, -1])
    assert auto.importance(X, labels).index[0] == "tenure"
    with pytest.raises(InputError, match="'d' is not among the classes"):
        auto.explain(X, output="d")


@pytest.mark.parametrize("last_step", [LogisticRegression(max_iter=999), SVC()])
def test_a_search_over_a_users_own_pipeline(customers, last_step):
    X, y = customers(200)
    X, labels = X[["noise", "plan", "tenure"]], y > -7
    steps = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["plan"]), remainder="passthrough"), last_step
    )
    search = fleetfit.SearchCV(steps, {f"{steps.steps[-1][0]}__C": [1, 9]}, n_jobs=1, cv=2).fit(X, labels)
    wanted = search.predict_proba(X)[:, 1] if hasattr(search, "predict_proba") else search.predict(X)
    assert_allclose(search.explain(X[:30], samples=16).sum(axis=1), wanted[:30], atol=1e-9)
    assert_allclose(search.explain(X[:1], background=X).sum(axis=1), wanted[:1], atol=1e-9)
    assert search.importance(X, labels).index[0] == "tenure"
    with pytest.raises(InputError, match="at least 20, or typical rows as background"):
        search.explain(X[:3])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_arrays_and_several_targets(form):
    X = np.random.default_rng(0).integers(2, size=(300, 3)).astype(float)
    net = fleetfit.NetRegressor(hidden=(8,), random_state=0).fit(form(X), X[:, 1:] * [1, 5])
    assert list(net.importance(form(X), X[:, 1:] * [1, 5]).index) == [2, 1, 0]
    assert_allclose(net.explain(form(X), output=1).sum(axis=1), net.predict(form(X))[:, 1], atol=1e-5)
    for options, cause in (({}, "with output="), ({"output": 0, "samples": 1}, "from 2 to")):
        with pytest.raises(InputError, match=cause):
            net.explain(form(X), **options)


def test_memory_does_not_grow_with_the_rows():
    X = np.random.default_rng(0).normal(size=(4000, 6))
    net, peaks = fleetfit.NetRegressor(hidden=(4,), epochs=1, n_jobs=1).fit(X, X[:, 0]), []
    for count in (1000, 4000):
        tracemalloc.start()
        net.explain(X[:count])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]
