import pickle
from itertools import permutations
from statistics import median

import numpy as np
import optuna
import pytest
from optuna.testing.pytest_samplers import (
    BasicSamplerTestCase,
    MultiObjectiveSamplerTestCase,
    RelativeSamplerTestCase,
)

from fleetfit import DESampler
from fleetfit.errors import InputError
from fleetfit.search.samplers.de import STRATEGIES, Evolution, Offspring, Settings

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


class TestOptunasOwnCases(BasicSamplerTestCase, RelativeSamplerTestCase, MultiObjectiveSamplerTestCase):
    @pytest.fixture
    def sampler(self):
        return lambda: DESampler(seed=0, population=4)


def bowl(trial):
    return sum((trial.suggest_float(f"x{axis}", -5, 5) - 1) ** 2 for axis in range(3))


def optimised(sampler, n_trials, objective=bowl, **options):
    study = optuna.create_study(sampler=sampler, **options)
    study.optimize(objective, n_trials)
    return study


def test_rand1bin_is_the_textbook_formula():
    rng = np.random.default_rng(0)
    members = rng.uniform(0.4, 0.6, (5, 6))
    evolution = Evolution(Settings("rand1bin", population=5, mutation=0.7, crossover=0.5), [0] * 6)
    for member in members:
        evolution.select(Offspring(member), 0.0)
    for turn in range(10):
        genes = evolution.breed(turn, rng).genes
        crossed = genes != members[turn % 5]
        donors = permutations(np.delete(members, turn % 5, axis=0), 3)
        assert crossed.any()
        assert any(np.allclose(genes[crossed], (a + 0.7 * (b - c))[crossed]) for a, b, c in donors)


def test_shade_learns_the_crossover_rate_that_works():
    rng = np.random.default_rng(0)
    evolution = Evolution(Settings(population=10, crossover=0.7), [0] * 4)
    rates = []
    for turn in range(1200):
        offspring = evolution.breed(turn, rng)
        rates.append(offspring.crossover)
        is_low = turn < 10 or offspring.crossover < np.nanmedian(rates[-20:])
        evolution.select(offspring._replace(genes=rng.random(4)), turn if is_low else -1)
    assert np.mean(rates[-50:]) < 0.3


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_it_finds_the_bottom_of_a_bowl_in_a_plain_study(strategy):
    assert median(optimised(DESampler(seed, strategy=strategy), 500).best_value for seed in range(3)) < 0.02


def test_it_maximises_over_conditional_parameters():
    def objective(trial):
        widths = [trial.suggest_int(f"width{i}", 1, 20) for i in range(trial.suggest_int("depth", 1, 4))]
        return sum(widths) + 10 * (trial.suggest_categorical("kind", ["a", "b", None]) is None)

    assert optimised(DESampler(0), 300, objective, direction="maximize").best_value >= 85


def test_a_seed_gives_the_same_trials_also_after_pickling():
    whole = optimised(DESampler(1), 60)
    halves = pickle.loads(pickle.dumps(optimised(DESampler(1), 30)))
    halves.optimize(bowl, 30)
    assert [trial.params for trial in halves.trials] == [trial.params for trial in whole.trials]
    assert optimised(DESampler(2), 1).trials[0].params != whole.trials[0].params


def test_it_learns_from_trials_that_it_did_not_sample():
    study = optuna.create_study(sampler=DESampler(0))
    study.add_trials(optimised(DESampler(1), 250).trials)
    study.optimize(bowl, 10)
    assert median(trial.value for trial in study.trials[250:]) < 1


@pytest.mark.parametrize(
    "options", [{"strategy": "best"}, {"population": 3}, {"mutation": 0}, {"crossover": 2}]
)
def test_bad_settings_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        DESampler(**options)
