"""What the report says in words: of two runs, of a blend, and of a sweep."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

import fleetfit
from fleetfit.records import FoldScore, RunRecord, Trial
from fleetfit.report.comparison import differences, verdicts
from fleetfit.report.findings import Findings
from fleetfit.search.sweep_plan import SweepPlan, summarise
from fleetfit.store.run import read_run


@pytest.fixture
def trained(tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 4)), columns=["a", "b", "idle", "unknown"])
    rows = X.assign(y=X.a + 0.2 * X.b + X.pop("unknown")).drop(columns="unknown", errors="ignore")

    def train(name, **options):
        run = fleetfit.train(rows, "y", model="sklearn.linear_model.Ridge", out=tmp_path / name, **options)
        return Findings(read_run(run.out))

    return train


def test_a_small_lead_on_the_same_rows_is_beyond_noise_though_the_intervals_overlap(trained):
    runs = {"fewer": trained("fewer", drop="b"), "all": trained("all"), "tidy": trained("tidy", drop="idle")}
    assert runs["all"].test["interval"][1] > runs["fewer"].test["score"]
    close, clear = verdicts(runs)
    assert "within noise" in close and "ahead of fewer by" in clear and "beyond noise" in clear
    assert differences(runs)["columns that not all use"] == ["idle", "b, idle", "b"]
    assert "seed" not in differences(runs)


def test_other_splits_other_metrics_and_no_test_score(trained):
    runs = {
        "a": trained("a"),
        "b": trained("b", seed=1),
        "c": trained("c", metric="mae"),
        "d": Findings(RunRecord({}, ())),
    }
    by_intervals, unranked, untested = verdicts(runs)
    assert "within noise" in by_intervals and "each run's own interval" in by_intervals
    assert "cannot be ranked" in unranked and untested.startswith("No test score: d.")


def test_the_notebook_card_of_a_blend_has_the_blends_score():
    X = np.random.default_rng(0).normal(size=(300, 3))
    auto = fleetfit.AutoRegressor(timeout=None, n_trials=6, n_jobs=1, random_state=0).fit(
        X, np.sign(X[:, 0]) + X[:, 1]
    )
    assert auto.best_score_ != auto.record_.best.score
    assert f"{-auto.best_score_:#.4g}</b> the blend" in auto._repr_html_()


@pytest.mark.parametrize(
    ("seeds", "words"), [(5, "Worse than the base: uniform."), (3, "Every seed of uniform is worse")]
)
def test_a_value_whose_seeds_all_lose_is_not_called_noise(seeds, words):
    plan = SweepPlan(DummyClassifier(), {"strategy": ["prior", "uniform"]}, seeds)
    for number, scores in enumerate([[0.90, 0.91, 0.92, 0.91, 0.9], [0.1, 0.88, 0.87, 0.89, 0.88]]):
        folds = tuple(
            FoldScore(at, "complete", each, {"train": 1, "val": each})
            for at, each in enumerate(scores[:seeds])
        )
        plan.tell(Trial(number, {}, "complete", folds=folds))
    finding = summarise(plan, {"name": "accuracy", "sign": 1})["findings"][0]
    assert words in finding and "The base has prior" in finding and "No difference" not in finding
