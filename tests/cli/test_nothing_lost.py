"""What a command stores can be used, is rebuilt if damaged, and replaces nothing of the user's."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fleetfit import load
from fleetfit.store.run import read_run

SALES, BUSY = "shops.csv --target sales --drop busy", "shops.csv --target busy --drop sales"
SPACE = "[space]\nmax_depth = [2, 3]"


@pytest.mark.parametrize("data", [SALES, BUSY], ids=["regression", "classification"])
@pytest.mark.parametrize("model", ["net", "boost", "sklearn.ensemble.HistGradientBoosting{}"])
@pytest.mark.parametrize(
    "command",
    ["train", "train --cv 2", "tune --trials 2 --config space.toml", "sweep --seeds 2 --config space.toml"],
)
def test_every_mode_saves_a_model_that_predicts_without_trust(fleetfit, shops, command, model, data):
    Path("space.toml").write_text(SPACE.replace("max_depth", "epochs") if model == "net" else SPACE)
    model = model.format("Regressor" if data == SALES else "Classifier")
    assert fleetfit(f"{command} {data} --model {model} --jobs 1 --out run").status == 0
    assert fleetfit("predict run shops.csv --out predicted.csv").status == 0
    by_command, by_python = pd.read_csv("predicted.csv").prediction, load("run").predict(shops)
    if data == SALES:
        np.testing.assert_allclose(by_command, by_python, rtol=1e-6)
    else:
        assert by_command.tolist() == by_python.tolist()


@pytest.mark.parametrize("setting", ["boosting_type=dart", "objective=huber", "linear_tree=true"])
def test_unusual_boosters_predict_as_they_were_scored(fleetfit, shops, setting):
    run = fleetfit(f"train {SALES} --model boost --set {setting} --test shops.csv --out run --json").json
    errors = load("run").predict(shops) - shops.sales
    assert (
        np.sqrt(np.mean(errors**2))
        == pytest.approx(run["test_score"])
        == pytest.approx(-read_run("run").best.score)
    )


def test_a_booster_is_indifferent_to_the_offset_of_the_target_and_the_scale_of_weights(fleetfit, shops):
    options = "--target sales --drop busy --weight w --model boost --cv 3 --test-size 0.2 --json"
    shops.assign(sales=shops.sales + 1.7e9, w=1e-7 * (1 + shops.id % 2)).to_csv("moved.csv", index=False)
    shops.assign(w=1 + shops.id % 2).to_csv("plain.csv", index=False)
    moved, plain = (fleetfit(f"train {name}.csv {options}").json for name in ("moved", "plain"))
    for score in ("test_score", "oof_score"):
        assert moved[score] == pytest.approx(plain[score], rel=0.03)


@pytest.mark.parametrize(
    ("form", "name"), [("csv", "trials.csv"), ("optuna", "optuna.db"), ("onnx", "model.onnx")]
)
def test_export_replaces_only_its_own_unedited_file(fleetfit, shops, form, name):
    fleetfit(f"tune {SALES} --model net --trials 1 --out .")
    assert fleetfit(f"export . --to {form}").status == 0
    fleetfit(f"tune {SALES} --model net --trials 2 --out .")
    assert fleetfit(f"export . --to {form}").status == 0
    Path(name).write_text("mine")
    assert name in fleetfit(f"export . --to {form}").error and Path(name).read_text() == "mine"


def test_no_input_is_replaced_even_if_named(fleetfit, shops):
    shops.to_csv("test.csv", index=False)
    shops.to_csv("new.csv", index=False)
    fleetfit(f"train {SALES} --test test.csv --out run")
    for name in ("shops.csv", "test.csv"):
        before = Path(name).read_bytes()
        for command in ("export run --to csv", "predict run new.csv"):
            assert "overwritten" in fleetfit(f"{command} --out {name}").error
        assert Path(name).read_bytes() == before


def test_the_users_files_in_a_run_folder_stay(fleetfit, shops):
    Path("run/members/0").mkdir(parents=True)
    Path("run/members/0/notes.txt").write_text("mine")
    fleetfit(f"tune {SALES} --trials 1 --out run")
    Path("run/report.html").write_text("mine")
    assert "report.html" in fleetfit(f"tune {SALES} --trials 2 --out run").error
    assert Path("run/report.html").read_text() == Path("run/members/0/notes.txt").read_text() == "mine"


def test_a_copied_column_keeps_its_values_beside_the_predictions(fleetfit, shops):
    fleetfit(f"train {SALES} --out run")
    shops.assign(prediction="old").to_csv("new.csv", index=False)
    header, first, *_ = fleetfit("predict run new.csv --copy prediction").out.splitlines()
    assert header == "input_prediction,prediction" and first.startswith("old,")


@pytest.mark.parametrize(
    "command", ["tune --trials 3", "tune --trials 2 --sampler random", "train", "train --model boost --cv 2"]
)
@pytest.mark.parametrize("file", ["*.safetensors", "model.json"])
def test_the_same_command_rebuilds_a_damaged_model(fleetfit, shops, command, file):
    first = fleetfit(f"{command} {SALES} --jobs 1 --out run --json").json
    before = load("run").predict(shops)
    for damaged in Path("run").rglob(file):
        damaged.write_bytes(damaged.read_bytes()[:20])
    again = fleetfit(f"{command} {SALES} --jobs 1 --out run --json").json
    np.testing.assert_allclose(
        load("run").predict(shops), before, atol=0.3 if command == "tune --trials 3" else 0
    )
    assert (again["trials"], again["times_scored"]) == (first["trials"], first["times_scored"])


def test_extending_without_the_members_trains_them_again(fleetfit, shops):
    fleetfit(f"tune {SALES} --trials 6 --jobs 1 --out whole")
    shutil.copytree("whole", "bare", ignore=shutil.ignore_patterns("members"))
    whole, bare = (
        fleetfit(f"tune {SALES} --trials 7 --jobs 1 --out {run} --json") for run in ("whole", "bare")
    )
    assert "again" in bare.err and "again" not in whole.err
    assert bare.json["cv_score"] == pytest.approx(whole.json["cv_score"], rel=0.01)


def test_tensorboard_changes_nothing(fleetfit, shops):
    plain, logged = (
        fleetfit(f"tune {SALES} --trials 3 --jobs 1 --json {options}").json
        for options in ("--out a", "--out b --tensorboard")
    )
    assert (logged["best_params"], logged["test_score"]) == (plain["best_params"], plain["test_score"])
    assert list(Path("b/tensorboard").rglob("events*"))


@pytest.mark.skipif(os.name != "posix", reason="it signals a group of processes")
@pytest.mark.parametrize("options", ["", "--model sklearn.linear_model.Ridge --config space.toml --jobs 2"])
def test_sigterm_to_every_process_saves_the_best_so_far(fleetfit, shops, options):
    Path("space.toml").write_text("[space]\nalpha = { low = 0.1, high = 9.0 }")
    command = f"{sys.executable} -m fleetfit tune {SALES} --time 300 --out run --json {options}"
    with subprocess.Popen(command.split(), stdout=subprocess.PIPE, start_new_session=True) as job:
        while job.poll() is None and not (Path("run/run.db").exists() and read_run("run").best):
            time.sleep(0.2)
        os.killpg(job.pid, signal.SIGTERM)
        assert json.loads(job.communicate(timeout=60)[0])["stop_reason"] == "interrupted"
    assert job.returncode == 130 and np.corrcoef(load("run").predict(shops), shops.sales)[0, 1] > 0.7


def test_repeated_rows_are_reported_for_folds_as_for_a_test_set(fleetfit):
    random = np.random.default_rng(0)
    rows = (
        pd.DataFrame(random.normal(size=(300, 3))).add_prefix("x").assign(y=random.choice(["no", "yes"], 300))
    )
    pd.concat([rows, rows[:150]]).to_csv("data.csv", index=False)
    command = "train data.csv --target y --model sklearn.tree.DecisionTreeClassifier --metric accuracy --cv 5"
    run = fleetfit(f"{command} --json").json
    assert run["oof_score"] > 0.7 and run["duplicates"]["score_without"] < 0.62
    assert 0.45 < run["duplicates"]["share"] < 0.6 and "without repeats" in fleetfit(command).out


@pytest.mark.parametrize("options", ["--trials 3", "--trials 2 --model boost --sampler random"])
def test_a_rare_class_gets_fewer_folds(fleetfit, shops, options):
    shops.assign(top=shops.sales.rank() > 295).drop(columns=["sales", "busy"]).to_csv("rare.csv", index=False)
    run = fleetfit(f"tune rare.csv --target top --metric auc {options} --out run --json").json
    assert run["cv_score"] is not None and read_run("run").notes["n_folds"] == 4
    assert "Use fewer folds" in fleetfit(f"tune rare.csv --target top --metric auc {options} --cv 9").error


def test_a_job_that_would_not_fit_is_refused_and_a_tight_one_keeps_less(fleetfit, shops, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 50e6}))
    assert "memory" in fleetfit(f"tune {SALES} --trials 2 --out run").error and not Path("run").exists()
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 140e6}))
    assert fleetfit(f"tune {SALES} --trials 3 --jobs 1 --out run --json").json["trials"] == 3
