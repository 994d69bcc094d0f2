"""Thresholds, explanations and drift in the shell."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

from fleetfit import load, save_model
from fleetfit.report.figures import figures
from fleetfit.store.run import read_run

TUNE = "tune shops.csv --target busy --drop sales --trials 3 --jobs 1 --out run --json"


def table(outcome):
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))


@pytest.mark.parametrize("model", ["", "--model boost --sampler random"])
def test_a_floor_is_stored_tested_changed_refitted_and_overridden(fleetfit, shops, model):
    found = fleetfit(f"{TUNE} {model} --min-precision 0.9 --positive no").json["threshold"]
    assert found["positive"] == "No" and found["is_met"] and found["validation_precision"] >= 0.9
    assert found["precision_interval"][0] <= found["precision"] <= found["precision_interval"][1]
    for command, threshold in (("predict run", found["value"]), ("predict run --threshold 0.99", 0.99)):
        rows = table(fleetfit(f"{command} shops.csv --probabilities"))
        assert_array_equal(rows.prediction == "No", rows.probability_No >= threshold)
    assert fleetfit("score run shops.csv --json").json["threshold"]["value"] == found["value"]
    assert fleetfit("refit run --out again").status == 0 and load("again").threshold_ == found["value"]
    assert figures("run")["precision_recall"].data[-1].y == pytest.approx([found["precision"]], rel=1e-5)

    unmet = fleetfit(f"{TUNE} {model} --min-recall 1 --positive no")
    assert not unmet.json["threshold"]["is_met"] and "cannot be met: the most" in unmet.err
    assert unmet.json["trials"] == 3 and unmet.json["times_scored"] == 2
    assert fleetfit(f"{TUNE} {model}").json["threshold"] is None and load("run").threshold_ == 0.5


def test_test_rows_steer_neither_the_threshold_nor_anything_else_in_the_model(fleetfit, shops, tmp_path):
    shops[:240].to_csv("train.csv", index=False)
    for name, rows in (
        ("a", shops[240:]),
        ("b", shops[240:].assign(size=shops["size"] * 2, busy=shops.busy[:60].to_numpy())),
    ):
        rows.to_csv("test.csv", index=False)
        line = TUNE.replace("shops", "train").replace("run", name)
        assert fleetfit(f"{line} --test test.csv --min-recall 0.8").status == 0
    first, second = (next((tmp_path / name / "model").glob("*.safetensors")).name for name in "ab")
    assert first == second and load("a").threshold_ == load("b").threshold_


def test_explain_and_reasons_agree_with_python_and_names_stay_text(fleetfit, shops):
    shops = shops.rename(columns={"size": "=size"})
    shops.to_csv("shops.csv", index=False)
    assert [each["column"] for each in fleetfit(TUNE).json["importance"][:2]] == ["=size", "town"]
    shops[:40].to_csv("new.csv", index=False)
    wanted = load("run").explain(shops[:40])
    found = table(fleetfit("explain run new.csv --copy id"))
    assert list(found) == ["id", "'=size", *wanted.columns[1:]]
    assert_allclose(found.drop(columns="id"), wanted, atol=1e-6)
    assert_allclose(
        table(fleetfit("explain run new.csv --output no")).sum(axis=1), 1 - wanted.sum(axis=1), atol=1e-6
    )
    reasons, sizes = table(fleetfit("predict run new.csv --reasons 2")), wanted.drop(columns="base").abs()
    assert list(reasons) == ["prediction", "reason_1", "contribution_1", "reason_2", "contribution_2"]
    assert_array_equal(reasons.reason_1, sizes.idxmax(axis=1).replace("=size", "'=size"))
    assert_allclose(reasons.contribution_2.abs(), np.sort(sizes)[:, -2], atol=1e-6)
    shops[:0].to_csv("none.csv", index=False)
    assert table(fleetfit("explain run none.csv")).columns[-1] == "base"
    assert "Unknown class 'maybe'" in fleetfit("explain run new.csv --output maybe").error
    assert "from 0 to 1" in fleetfit("predict run new.csv --threshold 50").error


def test_a_users_own_estimator(fleetfit, shops):
    X = shops[["size", "chain"]]
    save_model(own := LogisticRegression().fit(X, shops.busy), "own")
    chances = own.predict_proba(X)[:, 1]
    assert_allclose(table(fleetfit("explain own shops.csv")).sum(axis=1), chances, atol=1e-6)
    assert_array_equal(
        table(fleetfit("predict own shops.csv --threshold 0.2")).prediction == "Yes", chances >= 0.2
    )


def test_drift_is_noted_by_predict_and_score(fleetfit, shops):
    assert fleetfit("train shops.csv --target sales --drop busy --out run").status == 0
    assert "Drift" not in fleetfit("predict run shops.csv").err
    shops.assign(size=shops["size"] * 10.76, zip=None).to_csv("new.csv", index=False)
    for command in ("predict", "score"):
        notes = [each for each in fleetfit(f"{command} run new.csv").err.splitlines() if "Drift" in each]
        assert len(notes) == 2 and "'size' is outside its training range, 1 to 9," in notes[0]
        assert "'zip' is blank in 100% of the rows" in notes[1]
    assert "two classes" in fleetfit("predict run new.csv --threshold 0.5").error
    assert "is a quantity" in fleetfit("tune shops.csv --target sales --min-recall 0.5").error


def test_the_record_has_the_errors_over_time_and_no_cell_of_a_row(fleetfit, shops):
    shops.assign(size=(sizes := shops["size"] + np.random.default_rng(0).random(300) / 100)).to_csv(
        "shops.csv", index=False
    )
    assert (
        fleetfit("tune shops.csv --target sales --drop busy --time-column opened --trials 2 --out run").status
        == 0
    )
    charts, notes = figures("run"), read_run("run").notes
    assert list(charts)[:2] == ["columns", "effect:size"] and "calibration" in charts
    assert sum(notes["test"]["over_time"]["rows"]) == notes["test"]["rows"]
    assert charts["over_time"].data[0].x[0].startswith("2020-0")
    assert not np.isin(charts["effect:size"].data[0].x, sizes).any()
