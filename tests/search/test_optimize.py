import math
import os
import signal
import subprocess
import sys
import time
from itertools import product

import numpy as np
import optuna
import pytest
from pandas.testing import assert_frame_equal

import fleetfit
from fleetfit import optimize
from fleetfit.errors import InputError
from fleetfit.report.figures import figures
from fleetfit.search.failures import NoResultError
from fleetfit.store.run import read_run

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
NAMES = ["auto", "random", "sobol", "tpe", "de"]
OPTUNAS = {
    "TPESampler": lambda: optuna.samplers.TPESampler(seed=0),
    "NSGAIISampler": lambda: optuna.samplers.NSGAIISampler(population_size=8, seed=0),
    "QMCSampler": lambda: optuna.samplers.QMCSampler(seed=0, warn_independent_sampling=False),
    "DESampler": lambda: fleetfit.DESampler(0),
}


def branching(trial):
    """As for Optuna: a loop, a branch, a range that hangs on another value, reports and attributes."""
    loss = sum(
        abs(trial.suggest_int(f"units_{layer}", 4, 64, log=True) - 20) / 40
        for layer in range(trial.suggest_int("layers", 1, 3))
    )
    if trial.suggest_categorical("optimizer", ["adam", "sgd", None]) == "sgd":
        loss += 1 - trial.suggest_float("momentum", 0, 0.9, step=0.1)
    low = trial.suggest_float("low", 1e-4, 1, log=True)
    loss += trial.suggest_float("high", low, 2) - low
    trial.set_user_attr("seen", {"number": np.int64(trial.number), "shape": (1, 2)})
    for epoch in range(4):
        trial.report(loss + 1 / (1 + epoch), epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return loss


def outcome(study):
    return study.trials.drop(columns=["seconds", "ended"])


@pytest.mark.parametrize("name", [*NAMES, *OPTUNAS])
def test_an_optuna_objective_runs_as_it_is_and_resumes_exactly(name, tmp_path):
    make = OPTUNAS.get(name, lambda: name)
    whole = optimize(branching, sampler=make(), n_trials=50, random_state=1)
    for count in (2, 17, 50):
        resumed = optimize(branching, sampler=make(), n_trials=count, random_state=1, out=tmp_path)
    assert_frame_equal(outcome(resumed), outcome(whole))
    trials = resumed.trials
    assert set(trials.state) == {"complete", "pruned"} and trials.param_low.nunique() > 10
    assert (trials.param_high >= trials.param_low).all()
    assert (trials.param_momentum.notna() == (trials.param_optimizer == "sgd")).all()
    assert (trials.param_units_2.notna() == (trials.param_layers == 3)).all()
    assert trials.user_attr_seen[7] == {"number": 7, "shape": [1, 2]}
    assert (
        branching(optuna.trial.FixedTrial(resumed.best_params))
        == resumed.best_value
        == trials[trials.state == "complete"].value.min()
    )


@pytest.mark.parametrize("sampler", ["auto", "tpe", "de"])
@pytest.mark.parametrize(("direction", "sign"), [("minimize", 1), ("maximize", -1)])
def test_adaptive_samplers_close_in_from_either_side(sampler, direction, sign):
    def bowl(trial):
        return sign * sum((trial.suggest_float(name, -5, 5) - 1) ** 2 for name in "abc")

    study = optimize(bowl, direction=direction, sampler=sampler, n_trials=200, random_state=0)
    assert (sign * study.trials.value)[-30:].median() < 4  # 27 at random


@pytest.mark.parametrize("prune", [True, False])
def test_it_prunes_the_very_trials_that_optunas_default_does(prune):
    curves = np.random.default_rng(0).random((40, 1)) + np.random.default_rng(1).normal(0, 0.2, (40, 6))

    def objective(trial):
        for step, value in enumerate(curves[trial.number]):
            trial.report(value, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    peer = optuna.create_study(direction="maximize", pruner=None if prune else optuna.pruners.NopPruner())
    peer.optimize(objective, 40)
    ours = optimize(objective, direction="maximize", n_trials=40, prune=prune).to_optuna()
    assert ours.direction == peer.direction and ours.best_value == peer.best_value
    assert [(each.state, each.intermediate_values) for each in ours.trials] == [
        (each.state, each.intermediate_values) for each in peer.trials
    ]


def tree(trial):
    if (depth := trial.suggest_int("depth", 1, 3)) == 1:
        return len(trial.suggest_categorical("shape", ["a", "bb", (1, 2, 3)]))
    return trial.suggest_int("width", 1, depth) + trial.suggest_float("rate", 0, 1, step=0.5)


@pytest.mark.parametrize(
    ("sampler", "n_jobs"), [("grid", 1), ("grid", 2), (optuna.samplers.BruteForceSampler(), 1)]
)
def test_a_grid_visits_each_leaf_once(sampler, n_jobs, tmp_path):
    optimize(tree, sampler=sampler, n_trials=7, out=tmp_path, n_jobs=n_jobs)
    study = optimize(tree, sampler=sampler, out=tmp_path, n_jobs=n_jobs)
    leaves = {repr(each.params) for each in study.record_.trials}
    assert len(leaves) == len(study.trials) == 3 + 2 * 3 + 3 * 3 and study.stop_reason == "exhausted"
    with pytest.raises(InputError, match="'x', which is continuous"):
        optimize(lambda trial: trial.suggest_float("x", 0, 1), sampler=sampler)


def test_optunas_grid_keeps_to_its_own_values():
    grid = {"x": [0.1, 0.7], "kind": ["a", "b"]}
    study = optimize(
        lambda trial: trial.suggest_float("x", 0, 1) + len(trial.suggest_categorical("kind", "abc")),
        sampler=optuna.samplers.GridSampler(grid),
    )
    assert sorted(zip(study.trials.param_x, study.trials.param_kind, strict=True)) == list(
        product(*grid.values())
    )


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda trial: None, "returned nothing"),
        (lambda trial: (1, 2), r"returned 2 value\(s\), but the study has 1"),
        (lambda trial: "good", "returned 'good', where a number"),
        (
            lambda trial: trial.suggest_int("x", 0, 1),
            "'x' has changed its kind, from suggest_float to suggest_int",
        ),
        (lambda trial: trial.report(1, 0.5), "step is a whole number"),
    ],
)
def test_a_mistake_ends_the_search_with_its_cause_and_earlier_trials_stay(mistake, cause, tmp_path):
    def sound(trial):
        return trial.suggest_float("x", 0, 1)

    with pytest.raises(InputError, match=f"Trial 3 .*{cause}"):
        optimize(lambda trial: (sound if trial.number < 3 else mistake)(trial), n_trials=9, out=tmp_path)
    assert [each.state for each in read_run(tmp_path).trials] == ["complete"] * 3 + ["failed"]
    with pytest.warns(UserWarning, match="1 of 9 trials failed"):
        assert len(optimize(sound, n_trials=9, out=tmp_path).trials) == 9


@pytest.mark.parametrize("sampler", ["tpe", "de"])
def test_nan_and_an_exception_fail_one_trial_and_infinity_is_a_value(sampler):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        return {1: math.nan, 2: math.inf}.get(trial.number, np.float32(x)) if trial.number != 3 else 1 / 0

    with pytest.warns(UserWarning, match="2 of 30 trials failed"):
        trials = (study := optimize(objective, n_trials=30, sampler=sampler)).trials
    assert study.to_optuna().trials[2].value == math.inf and "progress" in study.figures()
    assert trials.error[1] == "The objective returned NaN." and trials.state[2] == "complete"
    assert trials.error[3].startswith("ZeroDivisionError") and "test_optimize.py, line" in trials.error[3]
    assert trials.param_x.notna().all()
    with pytest.raises(NoResultError, match="returned NaN"):
        optimize(lambda trial: math.nan, n_trials=3)


def test_a_hung_trial_and_a_crash_are_recorded_and_the_limit_holds(tmp_path):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if trial.number == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(600 * (trial.number in (3, 6)))
        return x

    with pytest.warns(UserWarning, match="2 of 6"):
        study = optimize(objective, n_trials=6, trial_timeout=1.5, out=tmp_path)
    assert "died by signal 9" in study.trials.error[2] and "trial_timeout" in study.trials.error[3]
    assert study.trials.param_x.notna().all()
    again = optimize(objective, timeout=study.seconds + 1, out=tmp_path)
    assert again.stop_reason == "timeout" and len(again.trials) == 6 and again.seconds < study.seconds + 2


SCRIPT = """
import os, sys, fleetfit
SCALE = 3
def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    if trial.number == int(sys.argv[2]):
        os.kill(PARENT, 9)
    return SCALE * x
PARENT = os.getpid()
options = dict(out=sys.argv[1], n_jobs=int(sys.argv[3]), random_state=0)
fleetfit.optimize(objective, n_trials=30, sampler="tpe", **options)
"""


@pytest.mark.parametrize("n_jobs", ["1", "2"])
def test_a_script_with_no_main_guard_survives_a_kill(n_jobs, tmp_path):
    (script := tmp_path / "study.py").write_text(SCRIPT)
    assert subprocess.run([sys.executable, script, tmp_path / "run", "20", n_jobs]).returncode == -9
    before = read_run(tmp_path / "run").trials
    subprocess.run([sys.executable, script, tmp_path / "run", "-1", n_jobs], check=True)
    after = read_run(tmp_path / "run").trials
    assert (
        len(before) >= 19
        and all(each in after for each in before)
        and [each.number for each in after] == list(range(30))
    )
    if n_jobs == "1":
        whole = optimize(
            lambda trial: 3 * trial.suggest_float("x", 0, 1), n_trials=30, sampler="tpe", random_state=0
        )
        assert [each.params for each in after] == [each.params for each in whole.record_.trials]


def test_on_dask():
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(**options) as client:
        study = optimize(
            lambda trial: (trial.suggest_float("x", -1, 1), trial.suggest_int("n", 1, 9)),
            directions=["minimize"] * 2,
            n_trials=60,
            client=client,
        )
    assert (study.trials.value_0 == study.trials.param_x).all() and len(study.trials) == 60


def test_callbacks_see_each_recorded_trial_and_can_end_the_search(tmp_path):
    seen = []

    def like_optunas(study, trial):
        assert study.best_value <= trial.value or trial.state == "pruned"
        assert len(read_run(tmp_path).trials) == trial.number + 1
        if trial.number == 11:
            study.stop()

    study = optimize(branching, out=tmp_path, callbacks=[seen.append, like_optunas])
    assert [each.number for each in seen] == list(range(12)) and study.stop_reason == "callback"
    assert [each.value for each in seen] == study.trials.value.tolist() and seen[3].user_attrs["seen"][
        "number"
    ] == 3
    assert len(optimize(branching, out=tmp_path, callbacks=[lambda trial: trial.number == 14]).trials) == 15
    with pytest.raises(ZeroDivisionError):
        optimize(branching, out=tmp_path, callbacks=[lambda trial: 1 / 0])
    assert len(read_run(tmp_path).trials) == 16


@pytest.mark.parametrize("sampler", [*NAMES, "NSGAIISampler", "DESampler"])
def test_several_objectives(sampler, tmp_path):
    def objective(trial):
        size, waste = trial.suggest_float("size", 0, 1), trial.suggest_float("waste", 0, 1)
        for step in range(4):
            trial.report((size**0.5 - waste - 0.1 * (3 - step), size), step)
            if trial.should_prune():
                raise fleetfit.TrialPruned
        return size**0.5 - waste, size

    options = {"directions": ["maximize", "minimize"], "random_state": 0, "out": tmp_path}
    optimize(objective, sampler=OPTUNAS.get(sampler, lambda: sampler)(), n_trials=30, **options)
    study = optimize(objective, sampler=OPTUNAS.get(sampler, lambda: sampler)(), n_trials=150, **options)
    trials, front = study.trials, study.pareto_front
    assert sorted(front.number) == [each.number for each in study.to_optuna().best_trials]
    pruned = trials[trials.state == "pruned"]
    for size, waste in zip(pruned.param_size, pruned.param_waste, strict=True):
        assert ((front.value_0 >= size**0.5 - waste - 1e-9) & (front.value_1 <= size)).any()
    assert len(pruned) > 20 and list(figures(tmp_path)["pareto"].data[-1].x) == pytest.approx(
        front.value_1.tolist(), rel=1e-5
    )
    if sampler in ("auto", "tpe", "de", "DESampler"):
        assert trials.param_waste[-50:].median() < 0.25
    with pytest.raises(InputError, match="pareto_front"):
        study.best_params  # noqa: B018


def test_refusals_and_the_report(tmp_path):
    study = optimize(branching, n_trials=20, out=tmp_path)
    assert "The best value" in study.report(tmp_path / "report.html").read_text() and "Study of 20" in repr(
        study
    )
    assert "best value" in study._repr_html_().replace("trial&#39;s ", "")
    for options, cause in [
        ({"direction": "maximize"}, "the lowest value, not the highest value"),
        ({"direction": "max"}, "Unknown direction 'max'"),
        ({"sampler": "tpee"}, "Did you mean 'tpe'"),
        ({"callbacks": [3]}, "list of functions"),
    ]:
        with pytest.raises(InputError, match=cause):
            optimize(branching, out=tmp_path, **options)
    assert len(read_run(tmp_path).trials) == 20
