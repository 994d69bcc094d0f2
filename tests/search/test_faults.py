"""Trials that misbehave, time limits and Ctrl-C. A hang lasts 600 s: returning at all is the test."""

import math
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import joblib
import pytest
from joblib.externals.loky.backend import get_context
from search_helpers import Probe, X, y
from sklearn.exceptions import FitFailedWarning
from threadpoolctl import threadpool_info

from fleetfit import Float, SearchCV
from fleetfit.errors import FleetfitError, InputError
from fleetfit.search.budget import Budget


def probing(space, estimator=None, **options):
    options = {"sampler": "grid", "n_jobs": 1, "random_state": 0, "cv": 2} | options
    return SearchCV(estimator or Probe(), space, **options)


@pytest.fixture
def time_runs_out_when(monkeypatch):
    """Ends the time limit on an event and not by the clock, which a loaded machine would make flaky."""

    def arrange(condition, leaving=0.0):
        moments = []

        def left(budget):
            if not moments and condition():
                moments.append(time.monotonic())
            return leaving - (time.monotonic() - moments[0]) if moments else 1000.0

        monkeypatch.setattr(Budget, "left", left)

    return arrange


def test_trials_that_misbehave_fail_with_their_cause_and_never_win():
    causes = {
        "raise": "RuntimeError: out of luck",
        "nan": "score is nan",
        "inf": "score is inf",
        "-inf": "score is -inf",
        "die": "died with exit code 3",
    }
    with pytest.warns(FitFailedWarning, match="5 of 6 trials failed"):
        search = probing({"act": [*causes, "well"]}, timeout=1000, prune=False).fit(X, y)
    assert search.best_params_ == {"act": "well"}
    for trial in search.record_.trials[:-1]:
        assert trial.state == "failed"
        assert causes[trial.params["act"]] in trial.error
        assert math.isnan(trial.score)
    assert list(search.cv_results_["rank_test_score"]) == [2, 2, 2, 2, 2, 1]


def test_a_hanging_trial_fails_and_the_search_goes_on():
    with pytest.warns(FitFailedWarning, match="trial_timeout of 1.5 s"):
        search = probing({"act": ["hang", "well"]}, trial_timeout=1.5).fit(X, y)
    assert list(search.trials_["state"]) == ["failed", "complete"]


def test_when_every_trial_fails_one_error_gives_the_commonest_cause():
    space = [{"act": ["raise"], "x": [1, 2]}, {"act": ["nan"]}]
    with pytest.raises(FleetfitError, match=r"All 3 trials failed.*2 of 3.*RuntimeError: out of luck"):
        probing(space).fit(X, y)


def test_a_search_that_only_fails_does_not_use_up_its_time(monkeypatch):
    monkeypatch.setattr(Budget, "is_timed", False)
    with pytest.raises(FleetfitError, match="All 100 trials failed"):
        probing({"x": Float(0, 1)}, Probe(act="raise"), sampler="random", timeout=1000).fit(X, y)


def test_the_time_limit_ends_a_long_trial_and_the_winner_is_still_refitted(tmp_path, time_runs_out_when):
    log = tmp_path / "fits"
    time_runs_out_when(lambda: log.exists() and "0.3 " in log.read_text(), leaving=0.5)
    space = [{"x": [0.9]}, {"x": [0.3], "act": ["hang"]}]
    search = probing(space, Probe(log=log), timeout=1000).fit(X, y)
    assert (search.stop_reason_, search.refitted_, len(search.trials_)) == ("timeout", True, 1)
    assert search.best_estimator_.n_rows_ == 30


def test_a_final_fit_that_overruns_gives_way_to_a_fold_model(tmp_path, time_runs_out_when):
    log = tmp_path / "fits"
    time_runs_out_when(lambda: log.exists() and log.read_text().count("\n") == 2, leaving=2.0)
    with pytest.warns(UserWarning, match="No time was left to refit"):
        search = probing({"x": [0.3]}, Probe(act="hang on all rows", log=log), timeout=1000).fit(X, y)
    assert (search.refitted_, search.best_estimator_.n_rows_) == (False, 15)
    assert search.predict(X)[0] == 0.3


def test_a_long_final_fit_gets_a_process_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr("fleetfit.search.refit.SECONDS_TO_START", 0.0)
    search = probing({}, Probe(log=tmp_path / "fits"), timeout=1000).fit(X, y)
    assert search.best_estimator_.n_rows_ == 30
    assert int((tmp_path / "fits").read_text().split()[-1]) != os.getpid()


def test_a_model_that_cannot_leave_its_process_is_refitted_here(monkeypatch):
    class Locking(Probe):
        def fit(self, X, y):
            self.lock_ = threading.Lock()
            return super().fit(X, y)

    monkeypatch.setattr("fleetfit.search.refit.SECONDS_TO_START", 0.0)
    assert probing({}, Locking(), timeout=1000).fit(X, y).best_estimator_.n_rows_ == 30


def test_if_no_candidate_finishes_the_error_says_how_long_one_needs(tmp_path, time_runs_out_when):
    log = tmp_path / "fits"
    time_runs_out_when(lambda: log.exists() and log.read_text().count("\n") > 1)
    with pytest.raises(
        FleetfitError, match=r"No candidate finished within .* 0.5 s. One needs about [\d.]+ s"
    ):
        probing({}, Probe(seconds=0.2, log=log), timeout=0.5, cv=30).fit(X, y)


@pytest.mark.parametrize("trial_timeout", [None, 1000], ids=["thread", "process"])
def test_ctrl_c_returns_the_best_so_far(tmp_path, trial_timeout):
    log = tmp_path / "fits"

    def interrupt():
        while not (log.exists() and "0.3 " in log.read_text()):
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    space = [{"x": [0.9, 0.5]}, {"x": [0.3], "act": ["hang"]}]
    with pytest.warns(UserWarning, match="interrupted"):
        search = probing(space, Probe(log=log), trial_timeout=trial_timeout, prune=False).fit(X, y)
    assert (search.stop_reason_, search.predict(X)[0]) == ("interrupted", 0.5)


def test_ctrl_c_waits_for_no_long_call_and_raises_nothing_inside_it():
    gate, fits, went_on = threading.Lock(), [], []

    class Blocking(Probe):
        def fit(self, X, y):
            if self.x == 0.3:
                fits.append(threading.current_thread())
                signal.raise_signal(signal.SIGINT)
                with gate:
                    went_on.append(sum(step for step in range(1000)))
            return super().fit(X, y)

    with gate, pytest.warns(UserWarning, match="interrupted"):
        search = probing({"x": [0.9, 0.3]}, Blocking(), prune=False).fit(X, y)
    fits[0].join()
    assert (search.best_params_, went_on) == ({"x": 0.9}, [499_500])


def test_a_fit_that_swallows_ctrl_c_still_ends_the_search_and_is_not_recorded():
    class Swallowing(Probe):  # as scikit-learn's MLPs do
        def fit(self, X, y):
            if self.x == 0.3:
                with suppress(KeyboardInterrupt):
                    signal.raise_signal(signal.SIGINT)
            return super().fit(X, y)

    with pytest.warns(UserWarning, match="interrupted"):
        search = probing({"x": [0.9, 0.3, 0.5]}, Swallowing(), prune=False, refit=False).fit(X, y)
    assert list(search.trials_["param_x"]) == [0.9]


SCRIPT_WITH_ITS_OWN_PARTS = """
import pickle
from search_helpers import Probe, X, y
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from fleetfit import SearchCV

def double(X):
    return 2 * X

class Local(Probe):
    def predict(self, X):
        return super().predict(X) + offset

offset = 0
model = make_pipeline(FunctionTransformer(double), Local())
search = SearchCV(model, {}, cv=2, timeout=1000, n_jobs=1, keep_fold_model=True).fit(X, y)
offset = 5
assert pickle.loads(pickle.dumps(search)).fold_estimator_.predict(X)[0] == 5
"""


def test_a_model_from_a_worker_process_holds_the_scripts_own_functions():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", SCRIPT_WITH_ITS_OWN_PARTS], env=environment, check=True)


def test_worker_processes_share_the_cores():
    def most_threads(model, X, y):
        return max(joblib.cpu_count(), *(pool["num_threads"] for pool in threadpool_info()))

    search = probing({}, scoring=most_threads, n_jobs=2).fit(X, y)
    assert search.best_score_ <= max(joblib.cpu_count() // 2, 1)


def test_what_cannot_reach_a_worker_process_is_named():
    lock = threading.Lock()
    with pytest.raises(InputError, match=r"cannot be pickled.*n_jobs=1"):
        probing({}, scoring=lambda model, X, y: lock.locked(), n_jobs=2).fit(X, y)


@pytest.mark.parametrize("context", [get_context("loky"), multiprocessing.get_context("spawn")])
def test_a_process_can_search_and_then_exit_though_it_left_an_idle_worker(context):
    process = context.Process(target=probing({}, timeout=1000).fit, args=(X, y))
    process.start()
    process.join(120)
    assert process.exitcode == 0
