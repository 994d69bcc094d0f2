"""Runs and models as released versions wrote them, on made-up data.

Add an archive for each new format, and for each release with new kinds of model. Remake none.
"""

import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from fleetfit import AutoRegressor, load, optimize, refit, tune
from fleetfit.store.run import read_run

STORED = Path(__file__).parent / "stored"
ARCHIVES = sorted(STORED.glob("format-*.zip"))
COMMANDS = {
    "nets": "tune shops.csv --target busy --drop sales --config nets.toml --cv 2 --jobs 1 --out nets",
    "auto": "tune shops.csv --target sales --drop busy --cv 2 --jobs 1 --out auto",
}


@pytest.mark.parametrize("run", COMMANDS)
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_a_stored_run_predicts_reports_and_resumes(fleetfit, archive, run):
    shutil.unpack_archive(archive)
    predicted = fleetfit(f"predict {run} shops.csv {'--probabilities' * (run == 'nets')}")
    assert_frame_equal(pd.read_csv(io.StringIO(predicted.out)), pd.read_csv(f"{run}.csv"), atol=1e-5)
    assert fleetfit(f"report {run}").status == 0
    extended = fleetfit(f"{COMMANDS[run]} --trials 4 --json").json
    assert (extended["trials"], extended["times_scored"]) == (4, 2)


@pytest.mark.parametrize("archive", sorted(STORED.glob("models-*.zip")), ids=lambda path: path.stem)
def test_stored_models_of_each_kind_predict_as_they_did(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path / "models")
    folders = list((tmp_path / "models").iterdir())
    assert folders
    for folder in folders:
        model = load(folder)
        with np.load(folder / "expected.npz") as expected:
            predicted = getattr(model, "predict_proba", model.predict)(expected["X"])
            np.testing.assert_allclose(predicted, expected["predicted"], atol=1e-5, err_msg=folder.name)


def expected_in(name):
    return json.loads(zipfile.ZipFile(STORED / name).read("expected.json"))


def assert_same(predicted, right):
    if np.asarray(right).dtype.kind == "f":
        np.testing.assert_allclose(predicted, right, rtol=1e-4, atol=1e-6)
    else:
        assert list(predicted) == list(right)


@pytest.mark.parametrize(
    ("run", "expected"), expected_in("runs-0.2.0.zip").items(), ids=lambda each: str(each)[:20]
)
def test_runs_of_0_2_0_predict_and_go_on(fleetfit, run, expected):
    shutil.unpack_archive(STORED / "runs-0.2.0.zip")
    assert_same(load(run).predict(pd.read_csv("rows.csv")), expected["predictions"])
    assert_same(
        pd.read_csv(io.StringIO(fleetfit(f"predict {run} rows.csv").out)).prediction, expected["predictions"]
    )
    if command := expected.get("command"):
        assert fleetfit(f"report {run}").status == 0
        shutil.rmtree(f"{run}/model")
        limit = "--trials 6" if command.startswith("tune") else ""
        assert fleetfit(f"{command} {limit} --out {run} --json").json["trials"] == 6 or not limit
        assert len(load(run).predict(pd.read_csv("rows.csv"))) == len(expected["predictions"])


@pytest.mark.parametrize(
    ("name", "expected"), expected_in("python-0.2.0.zip").items(), ids=lambda each: str(each)[:20]
)
def test_models_that_name_the_modules_of_0_2_0_predict_as_they_did(tmp_path, name, expected):
    shutil.unpack_archive(STORED / "python-0.2.0.zip", tmp_path)
    model, rows = load(tmp_path / name), pd.read_parquet(tmp_path / "rows.parquet")[expected["columns"]][:40]
    assert_same(getattr(model, "predict_proba", model.predict)(rows), expected["predictions"])
    assert clone(model).get_params().keys() == model.get_params().keys()


def test_a_run_of_0_2_0_goes_on_with_new_column_types_and_without_its_training_rows(tmp_path):
    shutil.unpack_archive(STORED / "python-0.2.0.zip", tmp_path)
    rows = pd.read_parquet(tmp_path / "data.parquet")
    y, run = rows.pop("y"), tmp_path / "auto_run"
    model = AutoRegressor(None, n_trials=5, cv=2, random_state=0, n_jobs=1, out=run).fit(rows, y)
    assert len(model.trials_) == 5 and model.score(rows, y) > 0.7
    assert [column.name for column in model.features_.dates] == ["when", "day"]
    assert not any(b"kernel_ridge" in file.read_bytes() for file in run.rglob("model.json"))


@pytest.mark.parametrize("run", ["auto_price", "auto_f1"])
def test_repeating_a_finished_command_of_0_2_0_removes_its_training_rows(fleetfit, run):
    shutil.unpack_archive(STORED / "runs-0.2.0.zip")

    def holds_rows():
        return any(b"kernel_ridge" in file.read_bytes() for file in Path(run).rglob("model.json"))

    assert holds_rows()
    trials = len(read_run(run).trials)
    command = expected_in("runs-0.2.0.zip")[run]["command"]
    result = fleetfit(f"{command} --trials {trials} --out {run} --json").json
    assert (result["trials"], result["times_scored"]) == (trials, 1)
    assert not holds_rows()


@pytest.mark.parametrize(
    ("run", "expected"), expected_in("runs-0.3.0.zip").items(), ids=lambda each: str(each)[:20]
)
def test_runs_of_0_3_0_predict_refit_and_go_on(run, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fleetfit.workflows.experiment.__version__", "a later one")
    shutil.unpack_archive(STORED / "runs-0.3.0.zip")
    rows, model, options = pd.read_csv("rows.csv"), load(run), expected["options"]
    assert_same(model.predict(rows[:30]), expected["predictions"])
    is_classifier = hasattr(model, "classes_")
    assert_same(
        model.predict_proba(rows[:30]) if is_classifier else model.predict_interval(rows[:30], 0.8),
        expected["more"],
    )
    assert refit(run, rows).train_rows == len(rows)
    extended = tune(rows, out=run, **options | {"trials": options["trials"] + 1})
    assert (extended.trials, extended.times_scored) == (options["trials"] + 1, 2)


def test_a_study_of_0_3_0_goes_on(tmp_path):
    shutil.unpack_archive(STORED / "runs-0.3.0.zip", tmp_path)
    before = [trial.params["x"] for trial in read_run(tmp_path / "study").trials]
    study = optimize(
        lambda trial: (trial.suggest_float("x", -1, 1) - 0.3) ** 2, n_trials=7, out=tmp_path / "study"
    )
    assert len(before) == 5 and len(study.trials) == 7 and study.trials.param_x.tolist()[:5] == before
