import json
import math
import tracemalloc
from itertools import count
from statistics import median
from types import SimpleNamespace

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from search_helpers import Probe, X, y
from sklearn.model_selection import ParameterGrid, ParameterSampler

from fleetfit import DESampler, Float, Int, Layers, SearchCV
from fleetfit.errors import InputError
from fleetfit.records import Trial
from fleetfit.search.samplers import SAMPLERS, Sampler, adaptive, make_sampler
from fleetfit.search.space import Space

NAMED = ["grid", "random", "sobol", "tpe", "de"]


class Dice:
    def rvs(self, random_state=None):
        return (int(random_state.randint(10**6)), 1)


FINITE = {"x": Float(0, 1, step=0.25), "n": Int(1, 9, log=True), "kind": ["a", None, (1, 2)]}
MIXED = [
    FINITE | {"x": Float(0, 1), "hidden": Layers((1, 3), (2, 6)), "roll": Dice()},
    {"x": stats.beta(2, 2), "n": stats.poisson(3)},
]


def nearness(params):
    return -((params["x"] - 0.3) ** 2)


def search(sampler, n_trials, objective=nearness, earlier=()):
    """As the loop does it, with parameters passed through JSON as the record does."""
    trials = list(earlier)
    for trial in trials:
        sampler.tell(trial)
    while len(trials) < n_trials and (candidate := sampler.ask(len(trials))):
        outcome = objective(candidate.params)
        state, score = outcome if isinstance(outcome, tuple) else ("complete", outcome)
        trials.append(Trial(len(trials), json.loads(json.dumps(candidate.recorded)), state, score, score))
        sampler.tell(trials[-1])
    return trials


def sampler_for(sampler, space, seed=0):
    return make_sampler(sampler, Space(space), seed)


def candidates(trials):
    return [json.dumps(trial.params, sort_keys=True) for trial in trials]


def with_mishaps(params):
    if params["n"] == 2:
        return "failed", math.nan
    return "pruned" if params["x"] > 0.6 else "complete", nearness(params)


@pytest.mark.parametrize(
    ("sampler", "space"),
    [*((name, FINITE) for name in NAMED), *((name, MIXED) for name in NAMED[1:]), ("random", MIXED[1])],
)
def test_a_resumed_search_repeats_exactly(sampler, space):
    at_once = search(sampler_for(sampler, space), 45, with_mishaps)
    resumed = []
    for limit in (10, 20, 33, 45):
        resumed = search(sampler_for(sampler, space), limit, with_mishaps, resumed)
    assert len(at_once) == 45
    assert candidates(resumed) == candidates(at_once)


@pytest.mark.parametrize("sampler", ["grid", "random", "sobol"])
def test_nonadaptive_samplers_refill_a_gap_with_the_candidate_that_was_cut_off(sampler):
    space = FINITE if sampler == "grid" else MIXED
    trials = search(sampler_for(sampler, space), 300)[:100]
    resumed = sampler_for(sampler, space)
    for trial in trials[:7] + trials[8:]:
        resumed.tell(trial)
    assert resumed.ask(7).recorded == trials[7].params


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_wider_space_goes_on_without_repeating_old_trials(sampler):
    old = search(sampler_for(sampler, {"x": Int(0, 4), "kind": ["a", "b"]}), 8)
    wider = {"x": Int(0, 6), "kind": ["c", "a", "b"]}
    trials = search(sampler_for(sampler, wider), 100, earlier=old)
    assert len(trials) == len(set(candidates(trials))) == 21


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_old_trials_outside_the_space_do_no_harm(sampler):
    old = search(sampler_for(sampler, {"x": Int(0, 30)}), 15)
    new = search(sampler_for(sampler, {"x": Int(0, 4), "y": [1, 2]}), 100, earlier=old)[15:]
    assert len(set(candidates(new))) == 10


@pytest.mark.parametrize("sampler", [*SAMPLERS, optuna.samplers.RandomSampler(0), DESampler(0)])
def test_five_values_take_five_trials(sampler):
    trials = search(sampler_for(sampler, {"x": Int(1, 5)}), 100)
    assert sorted(trial.params["x"] for trial in trials) == [1, 2, 3, 4, 5]


@given(st.sampled_from(["random", "sobol", "de"]), st.integers(1, 40), st.integers(1, 2), st.integers(0, 9))
def test_a_finite_space_is_covered_exactly_once(sampler, high, depth, seed):
    space = [{"x": Int(1, high, log=True)}, {"x": [0], "hidden": Layers((0, depth), (1, 3))}]
    trials = search(sampler_for(sampler, space, seed), 1000)
    assert len(trials) == len(set(candidates(trials))) == Space(space).size


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_running_trials_are_not_proposed_again(sampler):
    sampler = sampler_for(sampler, {"x": Int(1, 30)})
    search(sampler, 15)
    running = [sampler.ask(number) for number in range(15, 31)]
    assert running.pop() is None
    assert len({candidate.params["x"] for candidate in running}) == 15


def test_an_rvs_object_with_few_values_runs_out():
    coin = SimpleNamespace(rvs=lambda random_state: int(random_state.randint(2)))
    assert len(search(sampler_for("random", {"x": coin}), 100)) == 2


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_an_rvs_object_is_drawn_at_random_under_every_sampler(sampler):
    seen = []
    search(
        sampler_for(sampler, {"x": Int(1, 40), "roll": Dice()}), 30, lambda p: seen.append(p["roll"]) or 0.0
    )
    assert len(set(seen)) == 30


def test_grid_follows_scikit_learns_order():
    space = [{"b": [1, 2], "a": ["p", "q", "r"]}, {"c": [None]}]
    assert [each.params for each in search(sampler_for("grid", space), 99, len)] == list(ParameterGrid(space))


def test_random_draws_scikit_learns_candidates():
    space = [
        {"x": stats.loguniform(1e-3, 1), "kind": ["a", "b"]},
        {"x": stats.norm(), "n": stats.randint(1, 9)},
    ]
    ours = [trial.params for trial in search(sampler_for("random", space, 42), 20)]
    assert ours == list(ParameterSampler(space, 20, random_state=42))


def test_sobol_points_fill_every_cell():
    trials = search(sampler_for("sobol", {"x": Float(0, 1), "y": Float(0, 1)}), 64)
    assert len({(int(8 * trial.params["x"]), int(8 * trial.params["y"])) for trial in trials}) == 64


@pytest.mark.parametrize("sampler", ["tpe", "de"])
@pytest.mark.parametrize("state", ["failed", "pruned"])
def test_failed_and_pruned_trials_steer_the_sampler_away(sampler, state):
    def objective(params):
        lost = math.nan if state == "failed" else -1.0
        return (state, lost) if params["x"] > 0.25 else ("complete", params["y"] / 100)

    trials = search(sampler_for(sampler, {"x": Float(0, 1), "y": Float(0, 1)}), 90, objective)
    assert sum(trial.state == state for trial in trials[50:]) < 18  # Chance would give 30.


@pytest.mark.parametrize("sampler", ["tpe", "de"])
def test_adaptive_samplers_beat_random_on_layers_numbers_and_choices(sampler):
    space = {"hidden": Layers((1, 5), (1, 64)), "rate": Float(1e-5, 1, log=True), "kind": list("abcde")}

    def objective(params):
        shape = abs(len(params["hidden"]) - 3) + abs(params["hidden"][0] - 40) / 16
        return -shape - abs(math.log10(params["rate"]) + 2) - (params["kind"] != "d")

    def typical_best(name):
        runs = (
            search(sampler_for(name, space, seed), 80, objective)
            for seed in range(3 if name == "tpe" else 15)
        )
        return median(max(trial.score for trial in run) for run in runs)

    assert typical_best(sampler) > typical_best("random")


def test_memory_stays_flat_over_many_random_trials():
    sampler = sampler_for("random", {"x": Float(0, 1), "kind": ["a", "b"]})
    tracemalloc.start()
    for number in range(5000):
        sampler.tell(Trial(number, sampler.ask(number).recorded, "complete", 0.0, 0.0))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 100_000


def test_an_optuna_sampler_sees_the_users_names_and_values_and_can_end_the_search():
    sampler = optuna.samplers.GridSampler({"x": [0.1, 0.9], "kind": ["a", "b"]})
    trials = search(sampler_for(sampler, {"x": Float(0, 1), "kind": ["a", "b", "c"]}), 100)
    assert sorted(tuple(trial.params.values()) for trial in trials) == [
        (0.1, "a"),
        (0.1, "b"),
        (0.9, "a"),
        (0.9, "b"),
    ]


@pytest.mark.parametrize("kind", ["RandomSampler", "TPESampler", "NSGAIISampler"])
def test_optuna_samplers_take_every_form_and_resume(kind):
    sampler = getattr(optuna.samplers, kind)(seed=0)
    trials = search(sampler_for(sampler, MIXED), 12, with_mishaps)
    trials = search(sampler_for(sampler, MIXED), 24, with_mishaps, trials)
    assert len(set(candidates(trials))) == 24
    assert all(trial.params in Space(MIXED) for trial in trials)


def test_auto_is_a_grid_when_the_budget_covers_the_space():
    trials = search(make_sampler("auto", Space({"x": [3, 1, 2]}), 0, n_trials=3), 3)
    assert [trial.params["x"] for trial in trials] == [3, 1, 2]


@pytest.mark.parametrize(("trial_seconds", "fewest", "most"), [(1.0, 30, 30), (0.02, 1, 8), (0.0001, 0, 0)])
def test_auto_uses_tpe_as_far_as_a_tenth_of_the_time_allows(monkeypatch, trial_seconds, fewest, most):
    clock, asked = SimpleNamespace(now=0.0), []

    def costly_tpe(self, number):
        asked.append(number)
        clock.now += 0.01
        return ask(self, number)

    def objective(params):
        clock.now += trial_seconds
        return nearness(params)

    tpe = type(sampler_for("tpe", {}))
    ask = tpe.ask
    monkeypatch.setattr(tpe, "ask", costly_tpe)
    monkeypatch.setattr(adaptive, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    search(make_sampler("auto", Space({"x": Float(0, 1)}), 0, is_timed=True), 40, objective)
    assert fewest <= len(asked) <= most
    assert 0.01 * len(asked) < clock.now / 10


@pytest.mark.parametrize(
    ("sampler", "cause"),
    [("tep", "Did you mean 'tpe'"), (3, "or an Optuna sampler"), ("grid", "'x', which is continuous")],
)
def test_a_sampler_that_cannot_be_used_says_why(sampler, cause):
    with pytest.raises(InputError, match=cause):
        sampler_for(sampler, {"x": Float(0, 1)})


def test_without_a_time_limit_auto_ignores_the_clock(monkeypatch):
    def run(tick):
        monkeypatch.setattr(adaptive, "time", SimpleNamespace(perf_counter=count(0, tick).__next__))
        return candidates(search(sampler_for("auto", {"x": Float(0, 1)}), 20))

    assert run(0) == run(100) != candidates(search(sampler_for("de", {"x": Float(0, 1)}), 20))


def test_a_new_sampler_is_one_class_and_one_entry(monkeypatch):
    class Diagonal(Sampler):
        def _suggestions(self, number):
            yield self.space.at([number / 4] * len(self.space.axes))

    monkeypatch.setitem(SAMPLERS, "diagonal", Diagonal)
    search = SearchCV(Probe(), {"x": Float(0, 1)}, sampler="diagonal", n_trials=3, n_jobs=1).fit(X, y)
    assert list(search.trials_["param_x"]) == [0, 0.25, 0.5]


@pytest.mark.parametrize("score", [0.0, -math.inf, 1e300])
def test_tpe_takes_ranges_of_one_value_huge_ones_and_scores_that_say_nothing(score):
    space = Space(
        {
            "x": Float(0, 1),
            "same": Float(2, 2),
            "one": Int(3, 3),
            "only": ["a"],
            "big": Int(1, 10**15, log=True),
            "seed": Int(0, 2**64),
            "wide": Float(-1e300, 1e300),
            "tiny": Float(1e-300, 1e-290, log=True),
        }
    )
    sampler = make_sampler("tpe", space, 0)
    for number in range(40):
        candidate = sampler.ask(number)
        assert candidate.recorded in space
        sampler.tell(Trial(number, candidate.recorded, "complete", score, score))


def test_tpe_resumes_exactly_after_it_has_forgotten_old_trials():
    sampler, trials = make_sampler("tpe", Space(MIXED), 0), []
    for number in range(900):
        recorded = sampler.ask(number).recorded
        trials.append(Trial(number, recorded, "complete", nearness(recorded), nearness(recorded)))
        sampler.tell(trials[-1])
    resumed = make_sampler("tpe", Space(MIXED), 0)
    for trial in trials:
        resumed.tell(trial)
    assert resumed.ask(900).recorded == sampler.ask(900).recorded
    assert median(abs(trial.params["x"] - 0.3) for trial in trials[-100:]) < 0.1
