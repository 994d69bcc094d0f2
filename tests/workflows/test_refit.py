import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.linear_model import Ridge

import fleetfit
from fleetfit import AutoRegressor, NetRegressor, SearchCV
from fleetfit.errors import InputError

pytestmark = pytest.mark.usefixtures("in_a_new_folder")
SPACE = {"space": {"alpha": [0.1, 10.0]}}
MODES = {
    "blend": (fleetfit.tune, {"trials": 6}),
    "single": (fleetfit.tune, {"trials": 3, "single": True}),
    "nets": (fleetfit.tune, {"trials": 2, "model": "net"}),
    "net space": (fleetfit.tune, {"trials": 2, "sampler": "random"}),
    "ridge": (fleetfit.tune, {"model": "sklearn.linear_model.Ridge", "config": SPACE, "trials": 2}),
    "net": (fleetfit.train, {}),
    "boost": (fleetfit.train, {"model": "boost", "set": {"n_estimators": 5000, "early_stopping_round": 5}}),
    "folds": (fleetfit.train, {"model": "boost", "cv": 3}),
}


def digests(folder):
    return {
        path: hashlib.sha256(path.read_bytes()).digest() for path in Path(folder).rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("mode", MODES)
def test_every_kind_of_run_is_refitted_on_its_own_file_and_on_a_newer_one(homes, mode):
    command, options = MODES[mode]
    homes().to_csv("homes.csv", index=False, sep=";", decimal=",")
    run, fresh = command("homes.csv", "price", out="run", jobs=1, **options), homes(2000, seed=1)
    before = digests("run")

    whole = fleetfit.refit("run")
    assert (whole.train_rows, whole.test_score, Path(whole.out).name) == (800, None, "run-refit")
    assert fleetfit.score(whole, fresh).test_score < 1.08 * fleetfit.score(run, fresh).test_score
    assert fleetfit.score(whole.out, "homes.csv").trained_share > 0.85

    newer = homes(seed=2, towns=("Alder", "Elm", "Oak"))
    newer.loc[newer.town == "Alder", "price"] += 30
    fleetfit.refit(whole, newer, out="newer")
    model, is_new = fleetfit.load("newer"), newer.town == "Alder"
    assert model.features_.levels == [["Alder", "Elm", "Oak"]]
    assert abs((model.predict(newer) - newer.price)[is_new].mean()) < 2
    low, high = model.predict_interval(newer).T
    assert np.mean((low <= newer.price) & (newer.price <= high)) > 0.8
    assert "A refit" in Path("newer/report.html").read_text()
    assert digests("run") == before


def test_a_refit_keeps_the_members_calibration_and_threshold(homes):
    table = homes().assign(dear=lambda rows: np.where(rows.pop("price") > 66, "dear", "usual"))
    run = fleetfit.tune(table, "dear", metric="f1", trials=6, jobs=1, out="run")
    again = fleetfit.refit(run, table, jobs=1)
    for key in ("trial", "weight"):
        assert [each[key] for each in again.best_params["blend"]] == pytest.approx(
            [each[key] for each in run.best_params["blend"]]
        )
    np.testing.assert_array_equal(again.model.class_factors_, run.model.class_factors_)
    assert again.model.model_.predictor.calibration == run.model.model_.predictor.calibration
    np.testing.assert_array_equal(
        fleetfit.refit(run, table, jobs=2).model.predict_proba(table), again.model.predict_proba(table)
    )

    table.loc[table["size"] < 2, "dear"] = "cheap"
    other = fleetfit.refit(run, table)
    assert other.model.classes_.tolist() == ["cheap", "dear", "usual"] and "thresholds" in other.warnings[0]
    assert np.mean(other.model.predict(table) == table.dear) > 0.9


@pytest.mark.parametrize(("model", "kind"), [("net", NetRegressor), ("boost", LGBMRegressor)])
def test_the_reported_settings_rebuild_a_member(homes, model, kind):
    X = homes().astype({"town": "category"})
    y = X.pop("price")
    auto = AutoRegressor(None, model=model, n_trials=4, random_state=0, n_jobs=1).fit(X, y)
    for member in auto.best_params_["blend"]:
        rebuilt = kind(**member["params"], **({"verbose": -1} if model == "boost" else {})).fit(X, y)
        assert rebuilt.score(X, y) > 0.9
        folds = auto.record_.trials[member["trial"]].folds
        assert member["steps"] == round(np.mean([fold.best_step for fold in folds]))
        assert model == "net" or rebuilt.n_estimators == member["steps"]


def test_runs_from_python_know_a_named_target_and_take_an_unnamed_one(homes):
    table = homes()
    AutoRegressor(None, n_trials=3, out="auto").fit(table.drop(columns="price"), table.price)
    assert fleetfit.score(fleetfit.refit("auto", table), homes(seed=1)).test_score < 3
    numbers = table[["size", "age", "price"]]
    for name, X in (("frame", numbers[["size", "age"]]), ("array", numbers.to_numpy()[:, :2])):
        for estimator, space in ((Ridge(), {"alpha": [1.0]}), (NetRegressor(8), {"epochs": [30]})):
            out = f"{name} {type(estimator).__name__}"
            SearchCV(estimator, space, n_jobs=1, out=out, scoring="mae", random_state=0).fit(
                X, table.price.to_numpy()
            )
            with pytest.raises(InputError, match="target="):
                fleetfit.refit(out, numbers)
            result = fleetfit.score(fleetfit.refit(out, numbers, "price").out, numbers)
            assert result.metric == "mae" and result.test_score < 6


def test_what_cannot_be_refitted_is_refused_and_nothing_is_replaced(homes):
    table = homes().assign(w=1.0)
    fleetfit.train(table, "price", out="other")
    run = fleetfit.tune(table, "price", weight="w", metric="poisson", trials=2, out="run")
    before = digests(".")
    for data, out, cause in [
        (None, "new", "not made from files"),
        (table.drop(columns="town"), "new", "lacks the column 'town'"),
        (table.drop(columns="price"), "new", "lacks the column 'price'"),
        (table.drop(columns="w"), "new", "lacks the column 'w'"),
        (table.assign(price=-table.price), "new", "never negative"),
        (table[:4], "new", "Too few rows"),
        (table, "run", "as it is"),
        (table, "run/members", "as it is"),
        (table, "other", "another run"),
    ]:
        with pytest.raises(InputError, match=cause):
            fleetfit.refit(run, data, out=out)
    assert digests(".") == before
    fleetfit.refit(run, table, out="new")
    with pytest.raises(InputError, match="holds a refit"):
        fleetfit.train(table, "price", out="new")


def test_a_test_file_and_arrays_are_part_of_a_run_s_own_rows(homes):
    homes().to_csv("train.csv", index=False)
    homes(100, seed=1).to_parquet("test.parquet")
    assert fleetfit.refit(fleetfit.train("train.csv", "price", test="test.parquet")).train_rows == 900
    images = np.random.default_rng(0).integers(256, size=(200, 8, 8), dtype=np.uint8)
    np.savez("images.npz", X=images, y=images[:, 0, 0] > 127)
    again = fleetfit.refit(fleetfit.tune("images.npz", trials=2))
    assert again.train_rows == 200 and fleetfit.score(again, "images.npz").trained_share > 0.75


def test_score_agrees_with_the_run_and_says_which_rows_were_trained_on(homes):
    train, test = homes(), homes(600, seed=1)
    run = fleetfit.tune(train, "price", test=test, metric="mae", trials=3)
    for model in (run, run.model, run.out, Path(run.out, "model")):
        result = fleetfit.score(model, test)
        assert (result.metric, result.test_score, result.test_interval) == (
            "mae",
            run.test_score,
            run.test_interval,
        )
        assert (result.trained_share, result.warnings, result.interval_coverage) == (
            0,
            [],
            run.interval_coverage,
        )
    mixed = fleetfit.score(run, pd.concat([test, train[:200]]).rename(columns=str.upper).iloc[::-1, ::-1])
    assert mixed.trained_share == pytest.approx(0.25, abs=0.1) and "trained on about" in mixed.warnings[0]
    assert "trained on" in fleetfit.score(run, train[:60].astype({"age": float})).warnings[0]
    with pytest.raises(InputError, match="is for classification"):
        fleetfit.score(run, test, metric="auc")


def test_score_reads_labels_as_training_did_and_names_new_ones(homes):
    def labelled(rows, words):
        return rows.assign(price=np.where(rows.price > 60, *words))

    run = fleetfit.tune(labelled(homes(), ("Dear", "Usual")), "price", metric="recall", trials=2)
    fresh = homes(seed=1)
    expected = np.mean(run.model.predict(fresh)[fresh.price > 60] == "Dear")
    assert fleetfit.score(run, labelled(fresh, (" dear", "USUAL"))).test_score == pytest.approx(expected)
    result = fleetfit.score(run, labelled(fresh, ("Lavish", "Usual")), metric="accuracy")
    assert "Lavish" in result.warnings[0] and result.test_score <= np.mean(fresh.price <= 60)
