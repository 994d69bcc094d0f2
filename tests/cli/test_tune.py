import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, recall_score, root_mean_squared_error

from fleetfit import load, read_table
from fleetfit.estimators.named import InBlocks
from fleetfit.search.session import Session
from fleetfit.store.run import read_run

NETS = """
model = "net"
sampler = "random"
[fixed]
epochs = 30
[space]
hidden = { depth = [1, 2], width = [8, 16] }
learning_rate = { low = 3e-3, high = 3e-2, log = true }
"""
TUNE = "tune shops.csv --target busy --drop sales --config nets.toml --jobs 1 --out run --json"


@pytest.fixture(autouse=True)
def config(tmp_path, shops):
    (tmp_path / "nets.toml").write_text(NETS)


@pytest.fixture
def searched(monkeypatch):
    """The problem of each search, with its rows and folds."""
    problems, make = [], Session.problem

    def spy(*arguments, **options):
        problems.append(make(*arguments, **options))
        return problems[-1]

    monkeypatch.setattr(Session, "problem", spy)
    return problems


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_test_score_is_the_saved_models_on_rows_that_the_search_never_saw(fleetfit, shops, searched):
    result = fleetfit(f"{TUNE} --trials 3 --metric accuracy").json
    unseen = shops[~shops["opened"].isin(searched[0].data.X["opened"])]
    assert len(unseen) == result["test_rows"] == 60
    assert result["test_score"] == accuracy_score(unseen["busy"], load("run").predict(unseen)) > 0.75
    assert result["test_interval"][0] < result["test_score"] < result["test_interval"][1]
    assert [each["name"] for each in result["baselines"]] == ["constant", "untuned"]
    assert (result["task"], result["trials"], result["dropped"]) == (
        "classification",
        3,
        ["id", "country", "sales"],
    )
    assert set(result["best_params"]) == {"hidden", "learning_rate"}
    assert Path("run/report.html").exists()


def test_a_finished_command_changes_nothing_and_a_larger_limit_extends_it(fleetfit, searched):
    first = fleetfit(f"{TUNE} --trials 2 --seed 7").json
    before = contents("run")
    assert fleetfit(f"{TUNE} --trials 2").json == first
    assert contents("run") == before
    extended = fleetfit(f"{TUNE} --trials 4").json
    assert (extended["trials"], extended["times_scored"], extended["seed"]) == (4, 2, 7)
    assert searched[0].data.X.equals(searched[1].data.X)
    assert fleetfit(f"{TUNE} --trials 3").json["times_scored"] == 2


def test_another_experiment_is_refused_and_leaves_the_run_alone(fleetfit):
    assert fleetfit(f"{TUNE} --trials 1").status == 0
    before = contents("run")
    changes = {
        "--seed 3": "--seed is 0",
        "--metric auc": "--metric is log_loss",
        "--target town": "--target is busy",
        "--cv 3": "without --cv",
        "--test-size 0.3": "--test-size",
        "--drop zip": "other data",
        "--set epochs=5": "epochs=30",
    }
    for change, reason in changes.items():
        assert reason in fleetfit(f"{TUNE} --trials 2 {change}").error
    assert contents("run") == before


def test_groups_and_time_hold_in_the_test_split_and_the_folds(fleetfit, shops, searched):
    assert fleetfit(f"{TUNE} --trials 1 --group chain").status == 0
    groups = searched[0].data.groups
    assert shops["chain"].isin(groups).sum() == len(groups)
    assert all(not set(groups[train]) & set(groups[held]) for train, held in searched[0].folds)
    assert fleetfit(f"{TUNE} --trials 1 --time-column opened --out later").status == 0
    times = searched[1].data.times
    assert (shops["opened"] <= times.max()).sum() == len(times) == 240
    assert all(times[train].max() < times[held].min() for train, held in searched[1].folds)


def test_a_given_test_file_with_weights_and_repeated_rows(fleetfit, shops):
    shops[:200].to_csv("train.csv", index=False)
    shops[180:].to_csv("test.csv", index=False, sep=";", decimal=",")
    line = (
        "tune train.csv --test test.csv --target sales --weight chain --config nets.toml --trials 1 --out run"
    )
    result = fleetfit(f"{line} --json").json

    def rmse(rows):
        return root_mean_squared_error(rows["sales"], load("run").predict(rows), sample_weight=rows["chain"])

    assert result["test_score"] == pytest.approx(rmse(shops[180:]))
    share = np.mean(shops[180:].query("chain > 0").index < 200)  # Rows of weight 0 are left out.
    assert result["duplicates"] == pytest.approx({"share": share, "score_without": rmse(shops[200:])})


def test_the_automatic_search_needs_no_settings(fleetfit, shops):
    outcome = fleetfit("tune shops.csv --target sales --drop busy --trials 3 --jobs 1")
    assert "used for selection" in outcome.out and "Dropped: 'id'" in outcome.err
    (folder,) = Path("runs").iterdir()
    assert root_mean_squared_error(shops["sales"], load(folder).predict(shops)) < 1.5


@pytest.mark.parametrize("model", ["boost", "sklearn.ensemble.ExtraTreesClassifier"])
def test_other_models_take_the_same_file(fleetfit, shops, model):
    Path("other.toml").write_text(f'model = "{model}"\n[space]\nn_estimators = [10, 20]')
    result = fleetfit(f"{TUNE} --trials 2 --config other.toml --cv 2").json
    assert list(result["best_params"]) == ["n_estimators"]
    assert accuracy_score(shops["busy"], load("run").predict(read_table("shops.csv"))) > 0.8


@pytest.mark.parametrize(("option", "positive"), [("", "packed"), ("--positive quiet", "quiet")])
@pytest.mark.parametrize("search", ["--config nets.toml", "--model boost"])
def test_recall_is_that_of_the_rarer_or_the_named_class(fleetfit, shops, search, option, positive):
    shops = shops.assign(busy=np.where(shops["sales"] > 8, "packed", "quiet"))
    shops.to_csv("shops.csv", index=False)
    result = fleetfit(
        "tune shops.csv --test shops.csv --target busy --drop sales --metric recall --trials 1 --out run "
        f"--json {search} {option}"
    ).json
    assert result["test_score"] == recall_score(shops["busy"], load("run").predict(shops), pos_label=positive)


def test_images_with_one_hot_labels_and_their_own_test_set(fleetfit):
    random = np.random.default_rng(0)
    labels = random.integers(0, 3, 260)
    images = (random.integers(0, 60, (260, 3, 3)) + 190 * np.eye(3)[labels][:, None]).astype(np.uint8)
    one_hot = np.eye(3)[labels]
    np.savez(
        "images.npz", x_train=images[:200], y_train=one_hot[:200], x_test=images[200:], y_test=one_hot[200:]
    )
    result = fleetfit("tune images.npz --config nets.toml --trials 1 --metric accuracy --out run --json").json
    assert (result["test_rows"], result["test_score"]) == (60, 1.0)
    assert fleetfit("predict run images.npz").out.split() == ["prediction", *map(str, labels[:200])]


def test_train_gives_each_fold_and_the_pooled_score(fleetfit):
    result = fleetfit("train shops.csv --target sales --set hidden=8,8 --cv 5 --out run --json").json
    assert result["best_params"] == {"hidden": [8, 8]} and result["test_score"] is None
    assert result["oof_score"] == pytest.approx(np.sqrt(np.mean(np.square(result["fold_scores"]))))
    assert len(result["fold_scores"]) == 5 and read_run("run").notes["honest"]


def test_train_on_a_holdout_fits_once(fleetfit):
    result = fleetfit("train shops.csv --target sales --out run --json").json
    (fold,) = read_run("run").trials[0].folds
    assert result["test_score"] == pytest.approx(-fold.score, rel=1e-4)
    assert result["test_score"] < result["baselines"][0]["score"] / 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tune shops.csv", "--target"),
        ("tune shops.csv --target bussy", "Did you mean 'busy'"),
        ("tune absent.csv --target busy", "no file"),
        ("tune empty.csv --target busy", "is empty"),
        ("tune few.csv --target busy", "Too few rows"),
        ("tune shops.csv --target country", "only one class"),
        ("tune shops.csv --target busy --metric acuracy", "Did you mean 'accuracy'"),
        ("tune shops.csv --target busy --metric rmse", "is for regression"),
        ("tune shops.csv --target busy --config key.toml", "Did you mean 'sampler'"),
        ("tune shops.csv --target busy --set hiden=3", "Did you mean 'hidden'"),
        ("train shops.csv --target busy --model json.loads", "not a scikit-learn estimator"),
        ("tune shops.csv --target busy --time 0", "--time must be a positive"),
        ("tune shops.csv --target busy --model xgboost", "Unknown model"),
        ("tune shops.csv --target busy --model svc", "sklearn.svm.SVC"),
        ("tune shops.csv --target busy --time-column town", "dates or numbers"),
        ("train shops.csv --target busy --config nets.toml", "use `tune`"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(fleetfit, shops, line, message):
    Path("empty.csv").touch()
    shops[:6].to_csv("few.csv", index=False)
    Path("key.toml").write_text('samplr = "tpe"')
    assert message in fleetfit(f"{line} --out run").error
    assert not Path("run").exists()


def test_a_net_that_cannot_fit_is_refused(fleetfit):
    assert "Too many weights" in fleetfit("train shops.csv --target busy --set hidden=200000,200000").error


def test_other_files_in_the_folder_are_kept(fleetfit):
    Path("run").mkdir()
    Path("run/report.html").write_text("mine")
    assert "would be replaced" in fleetfit(f"{TUNE} --trials 1").error
    Path("run/report.html").rename("run/notes.html")
    assert fleetfit(f"{TUNE} --trials 1").status == 0
    assert Path("run/notes.html").read_text() == "mine"


def test_a_time_may_have_a_unit(fleetfit):
    assert fleetfit(f"{TUNE} --trials 1 --time 1.5m --test-size 0").status == 0
    assert read_run("run").notes["limits"]["timeout"] == 90
    outcome = fleetfit(f"{TUNE} --time 5weeks")
    assert outcome.status == 2 and "90s, 5m or 2h" in outcome.err


def test_the_baseline_is_a_net_where_trees_would_use_up_the_time(fleetfit):
    random = np.random.default_rng(0)
    np.savez("wide.npz", X=random.normal(size=(120, 1100)), y=np.arange(120) % 10)
    result = fleetfit(
        "tune wide.npz --model boost --set n_estimators=1 --trials 1 --cv 0.2 --jobs 1 --json"
    ).json
    assert result["baselines"][1]["label"].startswith("untuned net")


def test_a_corrected_setting_may_follow_failed_trials(fleetfit):
    line = "train shops.csv --target busy --model sklearn.svm.SVC --jobs 1 --out run"
    assert "kernel" in fleetfit(f"{line} --set kernel=round").error
    assert fleetfit(f"{line} --set kernel=rbf --json").json["test_score"] > 0.7


def test_a_missing_extra_is_named_before_any_work(fleetfit, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    message = fleetfit("train absent.csv --tensorboard").error
    assert "fleetfit[tensorboard]" in message and '-m pip install "tensorboardx' in message.lower()


def test_a_large_table_is_prepared_in_blocks_to_the_same_effect(fleetfit, shops, monkeypatch):
    line = "train shops.csv --target sales --model sklearn.linear_model.Ridge --jobs 1"
    assert fleetfit(f"{line} --out whole").status == 0
    monkeypatch.setattr("fleetfit.data.dataset.LARGE_CELLS", 0)
    monkeypatch.setattr("fleetfit.estimators.named._CELLS_AT_ONCE", 1000)
    assert fleetfit(f"{line} --out blocks").status == 0
    assert isinstance(load("blocks").estimator_[0], InBlocks)
    assert load("blocks").predict(shops) == pytest.approx(load("whole").predict(shops), abs=1e-3)


def test_none_may_be_a_choice(fleetfit):
    Path("nets.toml").write_text('[fixed]\nepochs = 2\n[space]\npatience = ["none", 3]')
    assert fleetfit(f"{TUNE} --trials 2").status == 0
    trials = read_run("run").trials
    assert {each.params["patience"] for each in trials if each.state != "failed"} == {None, 3}
