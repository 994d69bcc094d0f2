import os
import sqlite3
import subprocess
import sys
import time
from collections import Counter

import psutil
import pytest
from search_helpers import Probe, X, y
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from fleetfit import Float, SearchCV
from fleetfit.errors import FleetfitError, InputError
from fleetfit.store.run import RunStore, read_run


def probing(out, space=None, estimator=None, **options):
    options = {"sampler": "random", "n_trials": 10, "n_jobs": 1, "random_state": 0, "cv": 3} | options
    return SearchCV(estimator or Probe(), space or {"x": Float(0, 1)}, out=out, **options)


def essentials(trials):
    return [(each.number, each.params, each.state, [fold.score for fold in each.folds]) for each in trials]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_until(condition):
    for _ in range(5000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("waited in vain")


@pytest.mark.parametrize("sampler", ["random", "sobol", "tpe", "de"])
def test_a_resumed_run_has_the_trials_of_one_made_at_once(tmp_path, sampler):
    for n_trials in (3, 10, 13, 20):
        resumed = probing(tmp_path / "resumed", sampler=sampler, n_trials=n_trials, refit=False).fit(X, y)
    at_once = probing(tmp_path / "at once", sampler=sampler, n_trials=20).fit(X, y)
    assert essentials(resumed.record_.trials) == essentials(at_once.record_.trials)


def test_running_a_finished_search_again_changes_nothing(tmp_path):
    first = probing(tmp_path, random_state=None).fit(X, y)
    before = contents(tmp_path)
    again = probing(tmp_path, random_state=None).fit(X, y)
    assert contents(tmp_path) == before
    assert again.best_estimator_.get_params() == first.best_estimator_.get_params()


@pytest.mark.parametrize(
    ("options", "data", "reason"),
    [
        ({}, (X + 1, y), "other data"),
        ({}, (X, y[::-1]), "other data"),
        ({"cv": 4}, (X, y), "3 folds, not 4"),
        ({"cv": KFold(3, shuffle=True, random_state=0)}, (X, y), "other rows"),
        ({"scoring": "mae"}, (X, y), "not mae"),
        ({"random_state": 1}, (X, y), "seed is 0, not 1"),
        ({"estimator": Probe(seconds=1e-9)}, (X, y), "seconds=0.0, not 1e-09"),
        ({"space": {"x": Float(0, 1), "act": ["nicely"]}}, (X, y), "act=well"),
    ],
)
def test_resuming_another_experiment_is_refused_and_touches_nothing(tmp_path, options, data, reason):
    space = {"x": Float(0, 1), "act": ["well"]}
    probing(tmp_path, space, n_trials=2, refit=False).fit(X, y)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=reason):
        probing(tmp_path, **{"space": space} | options).fit(*data)
    assert contents(tmp_path) == before


def test_a_value_that_old_trials_rely_on_cannot_change_once_it_is_searched(tmp_path):
    probing(tmp_path, n_trials=2, refit=False).fit(X, y)
    wider = {"x": Float(0, 1), "seconds": [0.0, 1e-9]}
    for n_trials in (4, 6):
        with pytest.raises(InputError, match=r"seconds=0\.0, not 1e-08"):
            probing(tmp_path, wider, Probe(seconds=1e-8), n_trials=n_trials).fit(X, y)
        probing(tmp_path, wider, n_trials=n_trials, refit=False).fit(X, y)


def test_a_value_that_one_family_relies_on_cannot_change(tmp_path):
    families = [{"x": Float(0, 1)}, {"seconds": [0.0]}]
    probing(tmp_path, families, n_trials=4, refit=False).fit(X, y)
    with pytest.raises(InputError, match=r"x=0\.0, not 0\.3"):
        probing(tmp_path, families, Probe(x=0.3)).fit(X, y)


def test_a_run_whose_trials_all_failed_takes_a_corrected_setting(tmp_path):
    with pytest.raises(FleetfitError, match="All 10 trials failed"):
        probing(tmp_path, estimator=Probe(act="raise")).fit(X, y)
    assert len(read_run(tmp_path).trials) == 10
    corrected, fresh = (probing(out, refit=False).fit(X, y) for out in (tmp_path, tmp_path / "fresh"))
    assert essentials(corrected.record_.trials) == essentials(fresh.record_.trials)


def test_two_searches_cannot_share_a_folder(tmp_path):
    with RunStore(tmp_path), pytest.raises(InputError, match="Another search is running"):
        probing(tmp_path).fit(X, y)
    assert not read_run(tmp_path).trials


@pytest.mark.parametrize("sampler", ["random", "tpe", "de"])
def test_a_wider_space_keeps_the_old_trials(tmp_path, sampler):
    old = probing(tmp_path, {"x": Float(0.8, 1), "act": ["well"]}, sampler=sampler, refit=False).fit(X, y)
    wider = {"x": Float(0, 1), "act": ["well", "nicely"]}
    new = probing(tmp_path, wider, sampler=sampler, n_trials=30, refit=False).fit(X, y)
    assert essentials(new.record_.trials[:10]) == essentials(old.record_.trials)
    assert new.best_score_ > old.best_score_
    assert "nicely" in set(new.trials_["param_act"])


def test_a_full_disk_is_a_clear_error_and_earlier_trials_are_intact(tmp_path, monkeypatch):
    probing(tmp_path, refit=False).fit(X, y)
    connect = sqlite3.connect

    def connect_to_a_full_disk(*args, **options):
        database = connect(*args, **options)
        if str(args[0]).endswith("run.db"):
            database.execute("PRAGMA max_page_count = 1")  # no more than it has
        return database

    with monkeypatch.context() as patch, pytest.raises(FleetfitError, match="disk is full"):
        patch.setattr(sqlite3, "connect", connect_to_a_full_disk)
        probing(tmp_path, n_trials=500, refit=False).fit(X, y)
    assert 10 <= len(read_run(tmp_path).trials) < 500
    resumed, at_once = (
        probing(out, n_trials=100, refit=False).fit(X, y) for out in (tmp_path, tmp_path / "at once")
    )
    assert essentials(resumed.record_.trials) == essentials(at_once.record_.trials)


def test_a_read_only_run_is_a_clear_error_and_can_still_be_read(tmp_path, monkeypatch):
    probing(tmp_path, refit=False).fit(X, y)
    connect = sqlite3.connect
    # Permissions would not stop a test that runs as root.
    monkeypatch.setattr(
        sqlite3, "connect", lambda path, **more: connect(f"{path.as_uri()}?mode=ro", uri=True, **more)
    )
    with pytest.raises(FleetfitError, match="read-only"):
        probing(tmp_path, n_trials=20).fit(X, y)
    assert len(read_run(tmp_path).trials) == 10


SCRIPT_WITH_NO_MAIN_GUARD = """
import sys
from search_helpers import Probe, X, y
from fleetfit import Float, SearchCV

class Local(Probe):
    pass

model = Local(seconds=0.02, log=sys.argv[1] + "/fits")
options = {"sampler": "random", "n_trials": 10**6, "cv": 3, "n_jobs": 2}
SearchCV(model, {"x": Float(0, 1)}, out=sys.argv[1], **options).fit(X, y)
"""


def test_a_killed_search_loses_and_repeats_nothing_and_leaves_no_process(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT_WITH_NO_MAIN_GUARD)
    out, temporary = tmp_path / "run", tmp_path / "temporary"
    temporary.mkdir()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(temporary)}
    script = subprocess.Popen([sys.executable, tmp_path / "script.py", out], env=environment)
    try:
        wait_until(lambda: (out / "fits").exists() and len(read_run(out).trials) >= 8)  # read while it runs
        with pytest.raises(InputError, match="Another search"):
            RunStore(out)
        workers = psutil.Process(script.pid).children(recursive=True)
    finally:
        script.kill()
        script.wait()
    wait_until(lambda: not any(map(is_running, workers)))
    assert not list(temporary.glob("fleetfit-*"))

    kept, fits_before = read_run(out).trials, (out / "fits").read_text().count("\n")
    model = type("Local", (Probe,), {})(seconds=0.02, log=f"{out}/fits")
    n_trials = kept[-1].number + 4
    resumed = probing(out, estimator=model, n_trials=n_trials, random_state=None, refit=False).fit(X, y)
    trials = resumed.record_.trials
    assert [trial.number for trial in trials] == list(range(n_trials))
    assert essentials(trials[trial.number] for trial in kept) == essentials(kept)
    fitted_after = Counter(
        float(line.split()[0]) for line in (out / "fits").read_text().splitlines()[fits_before:]
    )
    assert fitted_after.keys() == {trial.params["x"] for trial in trials} - {
        trial.params["x"] for trial in kept
    }


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_default_that_a_new_scikit_learn_changed_does_not_stop_a_run(tmp_path):
    def resume(**params):
        return SearchCV(Ridge(**params), {"alpha": Float(0.1, 1)}, n_trials=2, n_jobs=1, out=tmp_path).fit(
            X, y
        )

    resume(tol=0.5)
    with pytest.raises(InputError, match="tol"):
        resume()
    with RunStore(tmp_path) as store:  # As if 0.5 had been an earlier release's default.
        store.put(settings_release="1.0.0")
    with pytest.raises(InputError, match="tol"):
        resume(tol=0.1)
    assert len(resume().trials_) == 2
