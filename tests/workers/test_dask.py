"""Searches on a real scheduler and real worker processes, all on the loopback address."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from itertools import count
from pathlib import Path

import cloudpickle
import numpy as np
import psutil
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier

import fleetfit
from fleetfit import SearchCV
from fleetfit.errors import FleetfitError
from fleetfit.store.run import read_run

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::sklearn.exceptions.FitFailedWarning")

X, y = np.arange(20.0)[:, None], np.arange(20.0)
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Scripted(RegressorMixin, BaseEstimator):
    """Leaves a file named after its level and process at each fit, then does as `act` says."""

    def __init__(self, log="", level=0, act=None):
        self.log, self.level, self.act = log, level, act

    def fit(self, X, y):
        log = Path(self.log)
        (log / f"{self.level} {os.getpid()} {time.time_ns()}.fit").touch()
        if self.act == "crash" and self.level == 1:
            os._exit(1)
        while self.act == "hang" and self.level == 1 and not (log / "go").exists():
            time.sleep(0.02)
        self.fitted_ = True
        return self

    def predict(self, X):
        return X[:, 0] + self.level


def fits(log):
    """The level and process of each fit so far."""
    return [tuple(map(int, path.name.split()[:2])) for path in log.glob("*.fit")]


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return outcome


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        contact = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", contact)
        text = wait_for(
            lambda: contact.exists() and contact.read_text().strip().endswith("}") and contact.read_text()
        )
        self.address = json.loads(text)["address"]
        self.client = distributed.Client(self.address, set_as_default=False, timeout=60)

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK]
        # This very fleetfit, even if it is not installed.
        environment = os.environ | {"PYTHONPATH": str(Path(fleetfit.__file__).parents[1])}
        with (self.folder / "log.txt").open("a") as log:
            process = subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def add_worker(self, *options):
        return self._start(
            "worker", self.address, "--nthreads", 1, "--no-nanny", "--memory-limit", 0, *options
        )

    def fill(self, n_workers):
        wait_for(lambda: len(self.client.nthreads()) <= self.count_workers())
        for _ in range(n_workers - self.count_workers()):
            self.add_worker()
        wait_for(lambda: len(self.client.nthreads()) == self.count_workers())

    def count_workers(self):
        return sum(process.poll() is None for process in self.processes[1:])

    def searches_held(self):
        held = self.client.run(lambda dask_worker: list(dask_worker.plugins)).values()
        return [name for names in held for name in names if name.startswith("fleetfit")]

    def close(self):
        self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.fill(2)
    return shared_cluster


def scripted_search(client, log, act=None, levels=6, **options):
    options = {
        "sampler": "grid",
        "cv": 0.25,
        "prune": False,
        "refit": False,
        "verbose": 0,
        "random_state": 0,
    } | options
    return SearchCV(Scripted(str(log), act=act), {"level": list(range(levels))}, client=client, **options)


def meanwhile(action):
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    return thread


def hanging_process(log):
    return wait_for(lambda: [process for level, process in fits(log) if level == 1])[0]


def states(search):
    return [trial.state for trial in search.record_.trials]


def test_scores_and_model_equal_a_local_searchs_and_nothing_is_left_behind(cluster):
    data = load_iris(return_X_y=True)
    space = {"max_depth": range(1, 9), "min_samples_leaf": [1, 5, 20]}
    local = SearchCV(
        DecisionTreeClassifier(random_state=0), space, sampler="grid", prune=False, n_jobs=1, verbose=0
    )
    remote = clone(clone(local).set_params(client=cluster.client)).fit(*data)
    local.fit(*data)
    assert np.array_equal(remote.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])
    assert np.array_equal(remote.predict(data[0]), local.predict(data[0]))
    wait_for(lambda: not cluster.searches_held())


def test_data_travels_once_and_short_tasks_travel_in_packs(cluster, tmp_path):
    def note_arrival(rows, log):
        (log / f"{os.getpid()} {time.time_ns()}.arrival").touch()
        return rows

    class Traveller:
        def __reduce__(self):
            return note_arrival, (None, tmp_path)

    def count_tasks(dask_worker):
        return dask_worker.state.executed_count

    traveller = Traveller()
    before = sum(cluster.client.run(count_tasks).values())
    search = scripted_search(cluster.address, tmp_path, levels=200, refit=True)
    search.set_params(scoring=lambda model, X, y: -model.level if traveller is None else 0).fit(X, y)
    arrivals = Counter(path.name.split()[0] for path in tmp_path.glob("*.arrival"))
    assert arrivals and set(arrivals.values()) == {1}
    assert states(search) == ["complete"] * 200
    assert sum(cluster.client.run(count_tasks).values()) - before < 150


def test_a_hanging_trial_fails_and_frees_its_worker(cluster, tmp_path):
    search = scripted_search(cluster.client, tmp_path, "hang", trial_timeout=2).fit(X, y)
    assert states(search) == ["complete", "failed", *["complete"] * 4]
    wait_for(
        lambda: not any(cluster.client.run(lambda dask_worker: dask_worker.state.executing_count).values())
    )


def test_a_killed_worker_loses_nothing_and_a_late_one_gets_work(cluster, tmp_path):
    early = list(cluster.processes[1:])

    def replace_every_worker():
        hanging_process(tmp_path)
        for process in early:
            process.kill()
            process.wait()
        (tmp_path / "go").touch()
        cluster.add_worker()

    meanwhile(replace_every_worker)
    search = scripted_search(cluster.client, tmp_path, "hang").fit(X, y)
    assert states(search) == ["complete"] * 6
    late = psutil.Process(cluster.processes[-1].pid)
    assert any((1, each.pid) in fits(tmp_path) for each in (late, *late.children()))


def test_a_trial_that_always_kills_its_worker_fails_alone(cluster, tmp_path):
    cluster.add_worker(), cluster.add_worker()
    search = scripted_search(cluster.client, tmp_path, "crash", levels=12).fit(X, y)
    assert states(search) == ["complete", "failed", *["complete"] * 10]
    assert "Dask worker died" in search.record_.trials[1].error


def test_a_worker_with_another_version_is_a_clear_error(shared_cluster, tmp_path):
    shared_cluster.fill(1)
    pretend = "import fleetfit; fleetfit.__version__ = {!r}".format
    worker = [next(iter(shared_cluster.client.nthreads()))]
    shared_cluster.client.run(exec, pretend("0.0.1"), workers=worker)
    try:
        with pytest.raises(FleetfitError, match=r"has fleetfit 0\.0\.1, and this process has fleetfit"):
            scripted_search(shared_cluster.client, tmp_path).fit(X, y)
    finally:
        shared_cluster.client.run(exec, pretend(fleetfit.__version__), workers=worker)


def test_a_vanished_coordinator_leaves_no_data_on_the_workers(shared_cluster, tmp_path):
    shared_cluster.fill(1)
    client = distributed.Client(shared_cluster.address, set_as_default=False)
    meanwhile(lambda: hanging_process(tmp_path) and client.close())
    with pytest.raises(FleetfitError, match="Lost the Dask scheduler"):
        scripted_search(client, tmp_path, "hang").fit(X, y)
    wait_for(lambda: not shared_cluster.searches_held())


def test_a_result_that_died_with_its_worker_holds_up_no_other(shared_cluster, tmp_path, monkeypatch):
    shared_cluster.fill(2)
    gather, calls, is_over = distributed.Client.gather, count(), threading.Event()

    def first_waits_for_ever(client, futures, **options):
        if next(calls) == 0:
            next(each for each in shared_cluster.processes[1:] if each.poll() is None).kill()
            is_over.wait()
        return gather(client, futures, **options)

    monkeypatch.setattr(distributed.Client, "gather", first_waits_for_ever)
    try:
        assert states(scripted_search(shared_cluster.client, tmp_path).fit(X, y)) == ["complete"] * 6
    finally:
        is_over.set()


def test_the_run_resumes_after_the_scheduler_is_lost(shared_cluster, tmp_path):
    shared_cluster.fill(1)
    (tmp_path / "doomed").mkdir()
    with closing(Cluster(tmp_path / "doomed")) as doomed:
        doomed.fill(1)
        options = {"act": "hang", "out": tmp_path / "run"}
        is_under_way = lambda: hanging_process(tmp_path) and read_run(options["out"]).trials  # noqa: E731
        meanwhile(lambda: wait_for(is_under_way) and doomed.scheduler.kill())
        with pytest.raises(FleetfitError, match="Lost the Dask scheduler"):
            scripted_search(doomed.address, tmp_path, **options).fit(X, y)
    (tmp_path / "go").touch()
    search = scripted_search(shared_cluster.client, tmp_path, **options).fit(X, y)
    assert states(search) == ["complete"] * 6
    assert [level for level, _ in fits(tmp_path)].count(0) == 1


def test_an_unreachable_scheduler_is_a_clear_error(monkeypatch, tmp_path):
    monkeypatch.setattr("fleetfit.workers.dask_link._CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(FleetfitError, match=f"Cannot reach a Dask scheduler at {address}"):
            scripted_search(address, tmp_path).fit(X, y)
