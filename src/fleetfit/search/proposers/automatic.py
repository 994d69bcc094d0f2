"""The "auto" sampler: TPE as often as the run can afford it, differential evolution in between."""

import sys
import time
from collections.abc import Iterator

from fleetfit.records import Candidate, Trial
from fleetfit.search.proposers.base import Proposer
from fleetfit.search.proposers.evolution import EvolutionProposer
from fleetfit.search.space import Record, Space

_SHARE = 0.06  # Of the wall time. It leaves room under a tenth for the proposal that overdraws.
_RANDOM_TRIALS = 10  # TPE would draw these at random itself.
_MOST_TPE_TRIALS = 1000  # TPE slows as trials pile up, and evolution has caught up by then.
_IMPORT_SECONDS = 0.1


class AutomaticProposer(EvolutionProposer):
    """Both samplers learn from every trial. Which one proposes depends on the clock, so runs differ."""

    def __init__(self, space: Space, seed: int) -> None:
        super().__init__(space, seed)
        self._started = time.perf_counter()
        self._spent = 0.0
        self._next_cost = 0.005 if "optuna" in sys.modules else _IMPORT_SECONDS
        self._tpe: Proposer | None = None
        self._unshared: list[Trial] = []

    def propose(self, number: int) -> Candidate | None:
        start = time.perf_counter()
        candidate = super().propose(number)
        self._spent += time.perf_counter() - start
        return candidate

    def observe(self, trial: Trial) -> None:
        start = time.perf_counter()
        super().observe(trial)
        self._spent += time.perf_counter() - start
        if trial.number < _MOST_TPE_TRIALS:
            self._unshared.append(trial)

    def _ideas(self, number: int) -> Iterator[Record]:
        affordable = self._spent + self._next_cost <= _SHARE * (time.perf_counter() - self._started)
        if affordable and _RANDOM_TRIALS <= number < _MOST_TPE_TRIALS and (idea := self._ask_tpe(number)):
            self._adopt(number, idea)
            yield idea
        yield from super()._ideas(number)

    def _ask_tpe(self, number: int) -> Record | None:
        from fleetfit.search.proposers.optuna_study import TPEProposer

        self._tpe = self._tpe or TPEProposer(self.space, self.seed)
        for trial in self._unshared:
            self._tpe.observe(trial)
        self._unshared.clear()
        start = time.perf_counter()
        candidate = self._tpe.propose(number)
        self._next_cost = time.perf_counter() - start
        return None if candidate is None else dict(candidate.recorded)
