from pathlib import Path

import pytest

from fleetfit import load

SWEEP = "sweep shops.csv --target sales --seeds 3 --jobs 1 --out run --set epochs=15 --set hidden=8,4"


def test_a_sweep_reports_each_value_and_delivers_the_best_together(fleetfit, shops):
    line = f"{SWEEP} --vary width=1,32 --vary depth=1,2 --vary activation=relu,tanh --json"
    summary = fleetfit(line).json
    rows = summary["sweep"]["rows"]
    assert [row["value"] for row in rows] == [1, 32, 1, 2, "relu", "tanh"]
    assert [row["verdict"] for row in rows if row["value"] in (2, "relu")] == ["base", "base"]
    assert summary["best_params"]["width"] == 32
    assert load("run").hidden == (32,) * summary["best_params"]["depth"]
    assert summary["test_score"] < summary["baselines"][0]["score"]
    assert "The best values together" in Path("run/report.html").read_text(encoding="utf-8")
    assert fleetfit(line).json["times_scored"] == 1


def test_factors_come_from_a_file_or_in_brackets_and_are_printed(fleetfit, shops):
    Path("sweep.toml").write_text("[space]\ndropout = [0.0, 0.5]\n")
    printed = fleetfit(f"{SWEEP} --config sweep.toml --vary hidden=[4,4],[16]").out
    assert all(words in printed for words in ("[4, 4]", "dropout: the best is", "Test rmse"))


def test_other_models_are_swept_too(fleetfit, shops):
    line = "sweep shops.csv --target busy --model sklearn.linear_model.LogisticRegression --jobs 1 --json"
    assert fleetfit(f"{line} --vary alpha=10000,1").json["best_params"] == {"alpha": 1}


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("--vary width", "name=value"),
        ("--vary widht=1,2", "widht"),
        ("--seeds 1", "2 seeds"),
        ("--model auto", "one"),
    ],
)
def test_a_bad_request_leaves_no_folder(fleetfit, shops, more, cause):
    assert cause in fleetfit(f"{SWEEP} {more}").error
    assert not Path("run").exists()
