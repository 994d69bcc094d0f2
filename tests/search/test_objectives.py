"""`SearchCV` and `tune` with several objectives, and with callbacks."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits, make_classification
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

import fleetfit
from fleetfit import NetClassifier, SearchCV
from fleetfit.errors import InputError
from fleetfit.evaluate.pareto import Front, best_first
from fleetfit.records import FoldScore, Trial
from fleetfit.report.figures import figures

X, y = load_digits(return_X_y=True)


def undominated(points):
    return {
        at
        for at, own in enumerate(points)
        if not any(all(np.greater_equal(each, own)) and each != own for each in points)
    }


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=25))
def test_the_front_is_that_of_the_definition(points):
    trials = [
        Trial(at, {}, "complete", a, a, (FoldScore(0, "complete", a, {"b": b, "c": c}),))
        for at, (a, b, c) in enumerate(points)
    ]
    wanted = undominated(points)
    assert {each.number for each in Front("abc", trials).trials} == wanted
    assert set(best_first(np.array(points, float))[: len(wanted)]) == wanted


@pytest.mark.parametrize("cv", [4, 0.25])
def test_racing_keeps_the_small_nets_of_the_front_and_any_point_is_refitted(cv):
    space = {"hidden": [(2,), (4,), (8,), (32,)], "learning_rate": [0.01, 1e-5, 0.03, 1e-4, 3e-5]}
    options = {
        "objectives": ["size", "log_loss"],
        "cv": cv,
        "n_jobs": 1,
        "random_state": 0,
        "sampler": "grid",
    }
    raced, full = (
        SearchCV(NetClassifier(epochs=32), space, prune=each, **options).fit(X, y) for each in (True, False)
    )
    front = raced.pareto_front_
    pd.testing.assert_frame_equal(front, full.pareto_front_)
    assert (raced.trials_.state == "pruned").sum() >= 6 and (raced.trials_.steps < 32).sum() >= 3
    assert front["size"].tolist() == [4 * (65 * width + (width + 1) * 10) for width in (32, 8, 4, 2)]
    assert front.log_loss.is_monotonic_increasing and front.log_loss[0] == -raced.best_score_
    small = raced.refit_trial(front.number[2], X, y)
    assert small.hidden == (4,) == front.params[2]["hidden"] and small.score(X, y) > 0.7
    np.testing.assert_array_equal(
        raced.refit_trial(front.number[0], X, y).predict_proba(X), raced.predict_proba(X)
    )
    with pytest.raises(InputError, match="is pruned"):
        raced.refit_trial(raced.trials_.query("state == 'pruned'").number.iloc[0], X, y)


def test_any_estimator_with_metrics_of_its_own_latency_and_a_callback(tmp_path):
    rows, labels = make_classification(400, weights=[0.8], flip_y=0.1, random_state=0)
    space, seen = {"max_depth": [1, 3, 8], "class_weight": [None, "balanced"]}, []
    tree, scoring = DecisionTreeClassifier(random_state=0), {"reach": make_scorer(recall_score)}
    options = {"scoring": scoring, "objectives": ["precision", "reach"], "n_jobs": 1, "out": tmp_path}
    first = SearchCV(
        tree, space, prune=False, callbacks=[seen.append, lambda trial: trial.number == 2], **options
    ).fit(rows, labels)
    assert first.stop_reason_ == "callback" and first.refitted_ and len(seen) == 3
    search = SearchCV(tree, space, prune=False, **options).fit(rows, labels)
    peer = (
        GridSearchCV(tree, space, scoring=scoring | {"precision": "precision"}, refit=False)
        .fit(rows, labels)
        .cv_results_
    )
    points = list(zip(peer["mean_test_precision"], peer["mean_test_reach"], strict=True))
    assert set(search.pareto_front_.number) == undominated(points)
    assert seen[1].values == pytest.approx(points[1]) and seen[1].params == peer["params"][1]
    with pytest.raises(InputError, match="Cannot resume"):
        SearchCV(tree, space, **options | {"objectives": ["precision", "size"]}).fit(rows, labels)
    costly = SearchCV(tree, space, objectives=["accuracy", "size", "latency"], n_jobs=1, prune=False).fit(
        rows, labels
    )
    sizes = costly.trials_.groupby("param_max_depth")["size"].mean()
    assert sizes.is_monotonic_increasing and sizes[1] == pytest.approx(
        len(pickle.dumps(costly.refit_trial(0, rows, labels))), rel=0.1
    )
    assert (costly.trials_.latency > 0).all() and len(
        [name for name in costly.figures() if "pareto" in name]
    ) == 3


@pytest.mark.parametrize(
    ("objectives", "cause"),
    [
        (["accuracy"], "two or more"),
        (["size", "latency"], "must be a metric"),
        (["accuracy", "sise"], "Unknown metric 'sise'"),
    ],
)
def test_refusals(objectives, cause):
    with pytest.raises(InputError, match=cause):
        SearchCV(NetClassifier(), {}, objectives=objectives).fit(X, y)


def test_tune_lists_the_front_and_saves_the_point_that_is_picked(tmp_path):
    config = {"space": {"hidden": [[2], [8], [32]]}, "fixed": {"epochs": 20, "learning_rate": 0.01}}
    options = {
        "objectives": "Accuracy, size",
        "config": config,
        "trials": 3,
        "cv": 2,
        "jobs": 1,
        "out": tmp_path,
    }
    run = fleetfit.tune("sklearn:digits", **options)
    assert run.metric == "accuracy" and list(run.model.hidden) == [32] and "Pareto front" in repr(run)
    smallest = run.pareto_front[-1]
    assert smallest["params"] == {"hidden": [2]} and smallest["size"] == 616
    picked = fleetfit.tune("sklearn:digits", pick=smallest["number"], **options)
    assert (
        list(fleetfit.load(tmp_path).hidden) == [2]
        and picked.test_score < run.test_score
        and picked.trials == 3
    )
    assert figures(tmp_path)["pareto"].data[-1].x == (616,)
    with pytest.raises(InputError, match="it was started with objectives="):
        fleetfit.tune("sklearn:digits", **options | {"objectives": None, "metric": "accuracy"})
