"""Samplers that learn from the scores: differential evolution, and "auto", which adds models to it."""

import time
from collections.abc import Iterator, Sequence
from itertools import product

from fleetfit.records import Candidate, Trial
from fleetfit.search.range_forms import Drawn
from fleetfit.search.samplers.base import Sampler, Score
from fleetfit.search.samplers.de import Evolution, Offspring, Settings
from fleetfit.search.samplers.hypervolume import HypervolumeSampler
from fleetfit.search.samplers.tpe import TPESampler
from fleetfit.search.space import Record, Space

_ATTEMPTS = 8
_TPE_TURN = 4  # With several objectives, it takes one turn in so many.
_SHARE = 0.06  # Of the wall time. It leaves room under a tenth for the proposal that overdraws.
_SHARE_FOR_A_FRONT = 0.15  # The Gaussian process costs more than TPE, and saves more trials.
_RANDOM_TRIALS = 10  # TPE would draw these at random itself.
_MAX_MODELLED_TRIALS = 1000  # Evolution has caught up by then.
_TRIALS_ALL_BY_MODEL, _LATER_MODEL_INTERVAL = 100, 10


class EvolutionSampler(Sampler):
    """A gene for each axis. The widths of layers that a member lacks lie dormant until its depth grows."""

    def __init__(self, space: Space, seed: int, objectives: Sequence[str] = ()) -> None:
        super().__init__(space, seed, objectives)
        self._evolution = Evolution(
            Settings(), [axis.range.unordered_size for axis in space.axes], len(objectives) or 1
        )
        self._drawn_genes = [axis.index for axis in space.axes if isinstance(axis.range, Drawn)]
        self._bred: dict[int, tuple[Record, Offspring]] = {}

    def _suggestions(self, number: int) -> Iterator[Record]:
        rng = self._rng("evolution", number)
        for _ in range(_ATTEMPTS):
            offspring = self._evolution.breed(number, rng)
            offspring.genes[self._drawn_genes] = rng.random(len(self._drawn_genes))
            record = self.space.at(offspring.genes.tolist())
            self._bred[number] = record, offspring
            yield record

    def _adopt(self, number: int, record: Record) -> None:
        # Breeding it again recovers its dormant genes and its rates.
        self._first_new(EvolutionSampler._suggestions(self, number))

    def _learn(self, number: int, record: Record, score: Score) -> None:
        bred, offspring = self._bred.pop(number)
        if (bred | record != bred) if self.space.is_open else bred != record:
            located = self.space.locate(record)
            if located is None:
                return
            offspring = Offspring(offspring.genes)
            for axis, value in located:
                offspring.genes[axis.index] = axis.range.to_unit(value)
        self._evolution.select(offspring, score)


class AutomaticSampler(EvolutionSampler):
    """A model of the trials as often as the run can afford it, and differential evolution between.

    The model is TPE, which with several objectives takes turns with a Gaussian process. All see every trial.
    Under a time limit the clock decides what is affordable. Otherwise nothing does, so that a seed repeats.
    """

    def __init__(
        self, space: Space, seed: int, objectives: Sequence[str] = (), is_timed: bool = False
    ) -> None:
        super().__init__(space, seed, objectives)
        self._is_timed = is_timed
        self._started = time.perf_counter()
        self._spent = 0.0
        self._next_cost = 0.001
        self._models: list[Sampler] = [TPESampler(space, seed, objectives)]
        if objectives:  # Alone, it may never leave the first good region that it finds.
            self._models.append(HypervolumeSampler(space, seed, objectives))
        self._unshared: list[Trial] = []

    def ask(self, number: int) -> Candidate | None:
        start = time.perf_counter()
        candidate = super().ask(number)
        self._spent += time.perf_counter() - start
        return candidate

    def tell(self, trial: Trial) -> None:
        start = time.perf_counter()
        super().tell(trial)
        self._spent += time.perf_counter() - start
        if trial.number < _MAX_MODELLED_TRIALS:
            self._unshared.append(trial)

    def _suggestions(self, number: int) -> Iterator[Record]:
        share = _SHARE_FOR_A_FRONT if self.objectives else _SHARE
        affordable = self._spent + self._next_cost <= share * (time.perf_counter() - self._started)
        if not self._is_timed:
            affordable = number < _TRIALS_ALL_BY_MODEL or not number % _LATER_MODEL_INTERVAL
        if (
            affordable
            and _RANDOM_TRIALS <= number < _MAX_MODELLED_TRIALS
            and (idea := self._ask_model(number))
        ):
            self._adopt(number, idea)
            yield idea
        yield from super()._suggestions(number)

    def _ask_model(self, number: int) -> Record | None:
        for model, trial in product(self._models, self._unshared):
            model.tell(trial)
        self._unshared.clear()
        start = time.perf_counter()
        candidate = self._models[-1 if number % _TPE_TURN else 0].ask(number)
        self._next_cost = time.perf_counter() - start
        return None if candidate is None else dict(candidate.recorded)
