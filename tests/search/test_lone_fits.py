"""A fit with no other beside it takes the idle cores."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMRegressor

import fleetfit
from fleetfit import NetClassifier, SearchCV
from fleetfit.engines import threads
from fleetfit.engines.nets.cpu import fleet
from fleetfit.io.limits import count_workers

X = np.random.default_rng(0).normal(size=(700, 40))
y = (X[:, 0] > X[:, 1]).astype(int)
WIDE = {"hidden": (256, 256), "epochs": 2, "batch_size": 256}


@pytest.fixture
def teams(monkeypatch):
    """The size of each team that has trained, on a machine that is taken to be idle."""
    if count_workers(None) < 2:
        pytest.skip("there is one core")
    sizes, run = [], fleet._run_team
    monkeypatch.setattr(threads, "_SECONDS_TO_TELL", np.inf)
    monkeypatch.setattr("fleetfit.search.session.cores_each", lambda count: 2)
    monkeypatch.setattr(fleet, "_run_team", lambda train, size: (sizes.append(size), run(train, size)))
    return sizes


@pytest.mark.parametrize(("available", "expected"), [(0.1, 1), (2.6, 1), (4.1, 2), (7.8, 4), (120, 4)])
def test_only_idle_cores_count(available, expected, monkeypatch):
    monkeypatch.setattr(threads, "_clocks", iter([(10, 50), (12, 50 + available)]).__next__)
    assert threads.IdleCores(4).count() == expected


def test_the_final_net_is_the_same_on_any_cores(teams):
    @given(st.integers(0, 99), st.sampled_from([None, 3]), st.sampled_from([0.0, 0.2]))
    @settings(max_examples=4)
    def check(seed, patience, dropout):
        net, found = NetClassifier(**WIDE, patience=patience), {}
        for jobs in (1, 2):
            teams.clear()
            search = SearchCV(net, {"dropout": [dropout]}, cv=2, n_jobs=jobs, random_state=seed).fit(X, y)
            found[jobs] = search.predict_proba(X)
            assert set(teams) == {jobs} - {1}
        assert np.array_equal(found[1], found[2])

    check()


def test_a_nets_own_limit_holds(teams):
    SearchCV(NetClassifier(**WIDE, n_jobs=1), {"dropout": [0.1]}, cv=2, n_jobs=2).fit(X, y)
    assert not teams


def test_train_gives_one_score_on_any_cores(teams, tmp_path):
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    one = fleetfit.train(table, "y", set=WIDE, jobs=1, out=tmp_path / "one")
    assert not teams
    assert fleetfit.train(table, "y", set=WIDE, jobs=2, out=tmp_path / "two").test_score == one.test_score
    assert set(teams) == {2}


def test_a_short_booster_is_raced_by_rounds():
    booster, space = LGBMRegressor(n_estimators=30, verbose=-1), {"learning_rate": [0.3, 0.001]}
    search = SearchCV(booster, space, sampler="grid", cv=0.3, n_jobs=1).fit(X, X[:, 0])
    assert search.trials_[["state", "steps"]].to_numpy().tolist() == [["complete", 30], ["pruned", 14]]
