"""Differential evolution as an Optuna sampler."""

import threading
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial

from fleetfit.search.range_forms import from_optuna
from fleetfit.search.ranges import Choice, Scalar, plain
from fleetfit.search.samplers.de import Evolution, Offspring, Settings

# One lock for all samplers keeps each of them picklable, and Python runs one at a time anyway.
_LOCK = threading.Lock()


class DESampler(BaseSampler):
    """Differential evolution for any Optuna study. With several objectives it selects by dominance.

    It handles numbers, choices and conditional parameters, and learns from trials that were added to the
    study or run by other processes. A pruned trial counts with its last value, a failed one as the worst.

    Parameters
    ----------
    seed : int, default=None
        With one worker, the same seed gives the same trials.
    strategy : {"shade", "rand1bin"}, default="shade"
        "shade" (Tanabe and Fukunaga, 2013) adapts its two rates as it goes. "rand1bin" is the classic
        rand/1/bin (Storn and Price, 1997).
    population : int, default=None
        At least 4. By default 20 for "rand1bin". For "shade" it grows from 8, to 14 with many parameters.
        Raise it for thousands of trials on a rugged problem.
    mutation : float, default=0.5
        The scale F of a difference between members. Where "shade" starts.
    crossover : float, default=0.9
        The share CR of parameters that an offspring takes from the mutant. Where "shade" starts.

    Examples
    --------
    >>> import optuna
    >>> from fleetfit import DESampler
    >>> study = optuna.create_study(sampler=DESampler(seed=0))
    >>> study.optimize(lambda trial: (trial.suggest_float("x", -5, 5) - 1) ** 2, n_trials=100)
    >>> round(study.best_params["x"])
    1
    """

    def __init__(
        self,
        seed: int | None = None,
        *,
        strategy: str = Settings.strategy,
        population: int | None = None,
        mutation: float = Settings.mutation,
        crossover: float = Settings.crossover,
    ) -> None:
        self._seed = np.random.SeedSequence(seed).entropy
        self._settings = Settings(strategy, population, mutation, crossover)
        self._lineage: _Lineage | None = None

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}  # An offspring is bred whole, and handed out as its parameters are asked for.

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {
            name: self.sample_independent(study, trial, name, each) for name, each in search_space.items()
        }

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        with _LOCK:
            if self._lineage is None or not self._lineage.belongs_to(study, trial):
                self._lineage = _Lineage(study, self._settings, self._seed)
            return self._lineage.sample(study, trial.number, param_name, param_distribution)


class _Lineage:
    """The evolution of one study. Each parameter gets a gene when it is first met."""

    def __init__(self, study: Study, settings: Settings, seed: Any) -> None:
        self._study_name = study.study_name
        self._seed = seed
        self._evolution = Evolution(settings, (), len(study.directions))
        self._genes: dict[str, tuple[int, BaseDistribution, Scalar]] = {}
        self._running: dict[int, Offspring] = {}
        self._unread: list[int] = []
        self._listed = 0

    def belongs_to(self, study: Study, trial: FrozenTrial) -> bool:
        known_as_ended = trial.number < self._listed and trial.number not in self._unread
        return study.study_name == self._study_name and not known_as_ended

    def sample(self, study: Study, number: int, name: str, distribution: BaseDistribution) -> Any:
        if number not in self._running:
            self._read_ended_trials(study)
            self._running[number] = self._evolution.breed(number, self._rng(0, number))
        index, values = self._gene(name, distribution)
        value = values.from_unit(float(self._offspring(number).genes[index]))
        if isinstance(values, Choice):
            return values.live(value)
        return min(max(value, distribution.low), distribution.high)  # type: ignore[attr-defined]

    def _rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, *key])

    def _gene(self, name: str, distribution: BaseDistribution) -> tuple[int, Scalar]:
        index, known, values = self._genes.get(name, (len(self._genes), None, None))
        if values is None or known != distribution:
            values = from_optuna(distribution)
            if known is None:
                self._evolution.add_gene(values.unordered_size, self._rng(1, index))
            self._genes[name] = index, distribution, values
        return index, values

    def _offspring(self, number: int) -> Offspring:
        """The trial's offspring, with random genes for the parameters that were met since it was bred."""
        offspring = self._running.get(number, Offspring(np.empty(0)))
        if len(offspring.genes) < len(self._genes):
            late = self._rng(2, number).random(len(self._genes))[len(offspring.genes) :]
            offspring = offspring._replace(genes=np.append(offspring.genes, late))
        self._running[number] = offspring
        return offspring

    def _read_ended_trials(self, study: Study) -> None:
        trials = study.get_trials(deepcopy=False)
        unread = [trials[number] for number in (*self._unread, *range(self._listed, len(trials)))]
        self._listed = len(trials)
        self._unread = [trial.number for trial in unread if not trial.state.is_finished()]
        signs = np.array([1 if each == StudyDirection.MAXIMIZE else -1 for each in study.directions])
        for trial in unread:
            if trial.state.is_finished():
                self._select(
                    trial, np.full(len(signs), -np.inf) if trial.values is None else signs * trial.values
                )

    def _select(self, trial: FrozenTrial, score: np.ndarray) -> None:
        genes = [(*self._gene(name, each), trial.params[name]) for name, each in trial.distributions.items()]
        offspring = self._offspring(trial.number)
        for index, values, value in genes:
            used = plain(value)  # Not what was bred, if the trial was enqueued or sampled elsewhere.
            if used in values and values.from_unit(offspring.genes[index]) != used:
                offspring.genes[index] = values.to_unit(used)
        del self._running[trial.number]
        self._evolution.select(offspring, score)
