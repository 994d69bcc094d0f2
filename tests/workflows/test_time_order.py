from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fleetfit
from fleetfit import AutoClassifier, AutoRegressor
from fleetfit.data.dataset import Dataset
from fleetfit.data.leaks import column_warnings
from fleetfit.errors import DataWarning
from fleetfit.store.run import read_run
from fleetfit.workflows import tune as tuning

pytestmark = pytest.mark.usefixtures("in_a_new_folder")
DAYS = pd.date_range("2022-01-01", periods=800)


def shops(n_days=600):
    rng, days = np.random.default_rng(0), DAYS[:n_days]
    levels = [("a", 100, days), ("b", 200, days), ("c", 300, days), ("new", 520, days[-45:])]
    return pd.concat(
        (
            pd.DataFrame({"day": open_, "shop": shop, "sales": rng.normal(level, 10, len(open_))})
            for shop, level, open_ in levels
        ),
        ignore_index=True,
    )


def quick(kind=AutoRegressor, **options):
    return kind(None, n_trials=5, random_state=0, n_jobs=1, **options)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (fleetfit.tune, {"trials": 5}),
        (fleetfit.tune, {"trials": 5, "test_size": 0}),
        (fleetfit.tune, {"time": 3}),
        (
            fleetfit.tune,
            {
                "trials": 2,
                "model": "boost",
                "sampler": "random",
                "set": {"learning_rate": 0.2, "min_child_samples": 5},
            },
        ),
        (fleetfit.train, {"model": "sklearn.linear_model.Ridge"}),
    ],
)
def test_the_saved_model_has_seen_the_newest_rows(command, options):
    table = shops()
    run = command(table, "sales", time_column="day", out="run", jobs=1, **options)
    assert fleetfit.load("run").predict(table[table.shop == "new"]).mean() == pytest.approx(520, abs=30)
    if run.test_rows:
        assert (
            run.refitted_rows == len(table) and run.test_score > 60
        )  # The tested model never saw that shop.
        assert "model before" in repr(run) and "model before" in Path(run.report).read_text()


def test_the_refit_changes_no_score_and_can_be_turned_off_and_on():
    table, options = shops(), {"time_column": "day", "trials": 3, "jobs": 1, "out": "run"}
    runs = [fleetfit.tune(table, "sales", refit=refit, **options) for refit in (None, False, True)]
    assert len({(run.test_score, run.times_scored) for run in runs}) == 1
    assert [run.model.predict(table[-45:]).mean() > 450 for run in runs] == [True, False, True]
    assert fleetfit.tune(table, "sales", trials=2, refit=True).refitted_rows == len(table)


@pytest.mark.parametrize("options", [{}, {"sampler": "random"}])
def test_folds_look_as_far_ahead_as_the_test(options, monkeypatch):
    seen, planned = [], tuning.planned_folds
    for module in ("workflows.tune", "automl.search"):
        monkeypatch.setattr(
            f"fleetfit.{module}.planned_folds", lambda *given: seen.append(planned(*given)) or seen[-1]
        )
    table = pd.DataFrame({"t": np.arange(4000), "x": np.arange(4000) % 7, "y": np.arange(4000) % 7 + 0.5})
    for test_size in (0.1, 0.2):
        run = fleetfit.tune(table, "y", time_column="t", test_size=test_size, trials=1, **options)
        assert {len(fold.val) for fold in seen[-1]} == {run.test_rows}
        assert seen[-1][-1].val[-1] == run.train_rows - 1


@pytest.mark.parametrize("kind", ["growth", "trend", "level", "season"])
def test_forward_validation_finds_what_the_date_is_good_for(kind):
    rng, day = np.random.default_rng(0), np.arange(800).repeat(4)
    X = pd.DataFrame({"day": DAYS[day], "shop": np.tile(list("abcd"), 800)})
    base = np.tile([50, 100, 200, 400], 800)
    y = {
        "growth": base * (1 + day / 400),
        "trend": base + 0.3 * day,
        "level": base + np.tile([80, -30, -60, 10], 800) * (day > 400),
        "season": base + 40 * np.isin(X.day.dt.month, [1, 2, 7, 12]),
    }[kind] + rng.normal(0, 3, len(day))
    past = day < 680
    auto = quick().fit(X[past], y[past], times=X.day[past])
    view = auto.record_.notes["time_views"][0][0]
    assert view["cycles"] == "yearly" if kind == "season" else view["clock"] == kind
    assert np.sqrt(np.mean((auto.predict(X[~past]) - y[~past]) ** 2)) < 9
    wild = auto.predict(X[-4:].assign(day=pd.Timestamp("2222-01-01")))
    assert (np.abs(wild) < 2 * y.max()).all()


def test_a_column_that_runs_with_time_does_not_pin_the_future_to_the_last_season():
    rng, day = np.random.default_rng(0), np.arange(400).repeat(5)
    usual = 100 + 60 * np.cos(2 * np.pi * day / 365)
    X = pd.DataFrame(
        {"day": DAYS[day], "year_fraction": 2022 + day / 365, "usual": usual + rng.normal(0, 12, len(day))}
    )
    y, past = usual + rng.normal(0, 3, len(day)), day < 290
    auto = quick().fit(X[past], y[past], times=X.day[past])
    assert np.abs(auto.predict(X[~past]) - y[~past]).mean() < 16


def test_recent_rows_weigh_more_where_the_rule_has_changed():
    rng, times = np.random.default_rng(0), np.arange(3000)
    X = rng.normal(size=(3000, 2))
    y = X[:, 0] * np.where(times < 1500, 1, -1) + 0.2 * rng.normal(size=3000) > 0
    auto = quick(AutoClassifier).fit(X[:2700], y[:2700], times=times[:2700])
    assert auto.record_.notes["time_views"][0][0]["half_life"] > 0
    assert auto.score(X[2700:], y[2700:]) > 0.85


def test_a_table_of_just_dates_groups_and_few_moments_are_taken():
    rng = np.random.default_rng(0)
    series = pd.DataFrame({"day": DAYS[:300], "y": 0.5 * np.arange(300) + rng.normal(size=300)})
    assert fleetfit.tune(series, "y", time_column="day", trials=4, jobs=1).test_score < 3
    table = shops(60).assign(
        quarter=lambda rows: rows.day.dt.day // 8, visit=lambda rows: rows.day.dt.day_of_year
    )
    for options in ({"time_column": "quarter"}, {"time_column": "day", "group": "visit"}):
        assert fleetfit.tune(table, "sales", trials=3, **options).refitted_rows == len(table)


def test_a_target_that_drifts_with_a_date_is_named_and_one_that_does_not_is_not():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": DAYS, "z": rng.normal(size=800)})
    walk = rng.normal(size=800).cumsum()
    assert any("time_column=" in each for each in fleetfit.inspect(X.assign(y=walk), "y").warnings)
    with pytest.warns(DataWarning, match="drifts with 'day'.*times="):
        quick(AutoClassifier).fit(X, walk + 5 * rng.normal(size=800) > np.median(walk))
    assert not any(
        "drifts" in each for each in fleetfit.inspect(X.assign(y=walk), "y", time_column="day").warnings
    )
    for _ in range(20):
        assert not list(column_warnings(Dataset.typed(X, X.z + rng.normal(size=800), False)))


def test_untuned_lightgbm_is_a_candidate_and_losing_to_it_is_said_first(homes):
    table = homes(3000)
    trial = read_run(fleetfit.tune(table, "price", trials=1).out).trials[0]
    assert [trial.params[name] for name in ("n_estimators", "learning_rate", "num_leaves")] == [100, 0.1, 31]
    config = {"space": {"n_estimators": [2, 3]}}
    run = fleetfit.tune(table, "price", model="boost", config=config, trials=2)
    assert "clearly worse than the untuned LightGBM" in repr(run).splitlines()[0]
    for page in (run._repr_html_(), Path(run.report).read_text()):
        assert 0 < page.index("clearly worse") < page.index("Test rmse")
    assert fleetfit.tune(table, "price", trials=4).alert is None
