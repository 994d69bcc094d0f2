import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from fleetfit.automl.objective import scoring_for
from fleetfit.automl.portfolio import evaluator_for, portfolio_of
from fleetfit.automl.shape import Shape
from fleetfit.data.dataset import Dataset
from fleetfit.data.splits import Rows, folds, holdout
from fleetfit.learners.crossfit import CrossFit, target_columns
from fleetfit.learners.features import generate
from fleetfit.learners.features.levels import discrete_columns, learn_level_statistics
from fleetfit.learners.linear import Ridges
from fleetfit.learners.problem import Problem
from fleetfit.learners.time_views import TimeViews
from fleetfit.models.features import RATIO, Arithmetic, GroupDistances, LevelStatistics, predict_each
from fleetfit.records import Candidate, Stop, Task

SEEDS = st.integers(0, 2**31)
ORDERS = st.sampled_from([(), ("groups",), ("times",), ("groups", "times")])


def shops(random, n):
    """Columns of many levels, a text and two numbers."""
    words = [
        f"{first}{second}" for first in ("red", "blue", "old", "new") for second in ("car", "hat", "box")
    ]
    levels = {
        name: [f"{name}{each}" for each in random.integers(count, size=n)]
        for name, count in (("a", 40), ("b", 25), ("c", n // 3))
    }
    text = [" ".join(random.choice(words, 5)) for _ in range(n)]
    return pd.DataFrame(levels | {"text": text, "x": random.random(n), "z": random.integers(20, size=n)})


def orders_of(random, n, names):
    times = np.sort(random.integers(60, size=n))
    return {
        name: {"times": times, "groups": times // 3 * 3 + random.integers(3, size=n)}[name] for name in names
    }


@given(SEEDS, ORDERS)
def test_no_row_is_taught_by_itself_its_group_or_its_future(seed, names):
    rows = Rows.of(200, **orders_of(np.random.default_rng(seed), 200, names))
    cross = CrossFit.of(rows, None, seed)
    teaches = cross.weights[:, cross.fit_of_row] > 0  # a row for each teacher
    assert teaches.any()
    assert not teaches.diagonal().any()
    assert rows.groups is None or not (teaches & (rows.groups[:, None] == rows.groups)).any()
    assert rows.times is None or not (teaches & (rows.times[:, None] >= rows.times)).any()


def test_one_group_teaches_nothing():
    cross = CrossFit.of(Rows.of(50, groups=np.zeros(50)), None, 0)
    assert not cross.weights[:, cross.fit_of_row].any()


@given(SEEDS, st.booleans())
def test_ridges_are_those_of_scikit_learn(seed, is_sparse):
    random = np.random.default_rng(seed)
    inputs = (random.random((80, 12)) * (random.random((80, 12)) < 0.4)).astype(np.float32)
    targets, weights = (
        random.normal(3, 1, (80, 2)).astype(np.float32),
        random.integers(3, size=(80, 3)).astype(np.float32),
    )
    ridges = Ridges(
        sparse.csr_array(inputs) if is_sparse else inputs, np.full(12, 2, np.float32), targets, weights
    )
    for _ in range(25):
        ridges.step()
    coefficients, intercepts, fitted = ridges.solution()
    for fit, own in enumerate(weights.T):
        reference = Ridge(2).fit(inputs, targets, own)
        assert fitted[:, fit] == pytest.approx(reference.predict(inputs), abs=1e-3)
    assert (coefficients.T, intercepts) == (
        pytest.approx(reference.coef_, abs=1e-3),
        pytest.approx(reference.intercept_, abs=1e-3),
    )


@settings(max_examples=8)
@given(SEEDS, ORDERS)
def test_encodings_are_smoothed_means_of_the_teaching_rows(seed, names):
    random = np.random.default_rng(seed)
    X = shops(random, 300)[["c"]]
    data = Dataset.typed(
        X, random.normal(size=300), False, random.random(300) + 0.5, **orders_of(random, 300, names)
    )
    cross, y = CrossFit.of(data.rows, data.weights, 0), target_columns(data, 1)[:, 0]
    ((feature, values),) = learn_level_statistics(data, cross, discrete_columns(data.table), 10)

    def plain(row, fit):
        weights = cross.weights[:, fit] * (X["c"] == X["c"][row])
        if np.count_nonzero(weights) < 2:
            return 0
        return weights @ (y - np.average(y, weights=cross.weights[:, fit])) / (weights.sum() + 15)

    assert values[:, 0] == pytest.approx(
        [plain(row, fit) for row, fit in enumerate(cross.fit_of_row)], abs=1e-5
    )
    assert feature.predict(data.table)[:, 0] == pytest.approx(
        [plain(row, -1) for row in range(300)], abs=1e-5
    )


@settings(max_examples=6)
@given(SEEDS, ORDERS)
def test_validation_targets_change_no_feature(seed, names):
    random = np.random.default_rng(seed)
    X = shops(random, 400)
    data = Dataset.typed(X, X["x"] * X["z"] + random.normal(size=400), False, **orders_of(random, 400, names))
    fold, other = holdout(data.rows, 0.3), data.encoded.copy()
    other[fold.val] = random.normal(9, 9, len(fold.val))
    first, second = (generate(each, fold, 0).data.table for each in (data, replace(data, encoded=other)))
    assert first.numbers.shape[1] > data.table.numbers.shape[1]
    assert np.array_equal(first.numbers, second.numbers, equal_nan=True)


def out_of_fold(data, family):
    problem = Problem.of(data, scoring_for(None, data.classes).for_target(data), folds(data.rows, 3, 0))
    portfolio = portfolio_of(family, Shape.of(data))
    evaluator, params = evaluator_for(problem, [portfolio], TimeViews(problem)), portfolio.starts()[0]
    candidate = Candidate(portfolio.sized(params, len(data), 0.1), {}, family)
    results = [
        evaluator.evaluate(Task(0, fold, candidate, 0, None, -math.inf, True), Stop()) for fold in range(3)
    ]
    for fold, result in zip(problem.folds, results, strict=True):
        assert result.model.predict(data.table.take(fold.val)) == pytest.approx(result.predictions, abs=1e-4)
    return [
        (data.encoded[fold.val], each.predictions) for fold, each in zip(problem.folds, results, strict=True)
    ]


@settings(max_examples=4)
@pytest.mark.parametrize("family", ["boost_generated", "net_generated", "linear"])
@given(SEEDS, ORDERS)
def test_random_labels_lift_no_validation_score(family, seed, names):
    random = np.random.default_rng(seed)
    data = Dataset.typed(
        shops(random, 2400), random.integers(2, size=2400), True, **orders_of(random, 2400, names)
    )
    scored = out_of_fold(data, family)
    assert np.mean([roc_auc_score(y, predictions[:, 1]) for y, predictions in scored]) < 0.55
    assert (
        np.mean([-np.log(predictions[np.arange(len(y)), y]).mean() for y, predictions in scored])
        > math.log(2) - 0.005
    )


def test_a_label_that_belongs_to_a_group_lifts_no_score_on_other_groups():
    random = np.random.default_rng(0)
    X = shops(random, 3000)
    y = random.integers(2, size=1000)[groups := pd.factorize(X["c"])[0]]
    scored = out_of_fold(Dataset.typed(X, y, True, groups=groups), "boost_generated")
    assert np.mean(
        [-np.log(predictions[np.arange(len(y)), y]).mean() for y, predictions in scored]
    ) == pytest.approx(math.log(2), abs=0.02)


def test_the_pair_that_matters_is_found():
    random = np.random.default_rng(0)
    X = shops(random, 12_000).drop(columns="text")
    effects = random.normal(size=1000)[pd.factorize(X["a"] + X["b"])[0]]
    data = Dataset.typed(X, effects + random.normal(0, 0.3, len(X)), False)
    errors = {
        family: np.mean([np.std(y - predictions) for y, predictions in out_of_fold(data, family)])
        for family in ("linear", "boost_generated")
    }
    assert errors["boost_generated"] < 0.5 < 0.95 < errors["linear"]


def test_the_ratio_and_the_group_that_matter_are_found():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.lognormal(size=(3000, 6))).assign(shop=random.choice(list("abcdefghijkl"), 3000))
    X[4] = (own := random.normal(size=3000)) + 3 * pd.factorize(X["shop"])[0]
    data = Dataset.typed(X, 2 * (X[1] > 2 * X[3]) + (own > 0), False)
    features = {type(each): each for each in generate(data, holdout(data.rows, 0.2), 0).outer.features}
    formulas = features[Arithmetic]
    ratios = [
        {*pair}
        for *pair, operation in zip(formulas.lefts, formulas.rights, formulas.operations, strict=True)
        if operation == RATIO
    ]
    assert {1, 3} in ratios
    distances = features[GroupDistances].predict(data.table)[:, features[GroupDistances].columns == 4]
    assert distances[:, 0] == pytest.approx(own, abs=0.25)
    assert LevelStatistics in features


def test_models_that_share_features_predict_as_they_do_alone():
    random = np.random.default_rng(0)
    X = shops(random, 600)
    data = Dataset.typed(X, X["x"] * X["z"], False)
    problem = Problem.of(data, scoring_for(None, None), folds(data.rows, 2, 0))
    portfolios = [
        portfolio_of(family, Shape.of(data)) for family in ("boost_generated", "linear", "net_generated")
    ]
    evaluator = evaluator_for(problem, portfolios, TimeViews(problem))
    models = [
        evaluator.evaluate(
            Task(
                0,
                fold,
                Candidate(each.sized(each.starts()[0], 300, 0.01), {}, each.label),
                0,
                None,
                -math.inf,
            ),
            Stop(),
        ).model
        for each in portfolios
        for fold in range(2)
    ]
    assert models[0].features == models[4].features != models[1].features
    assert np.array_equal(
        list(predict_each(models, data.table)), [each.predict(data.table) for each in models]
    )
