"""Any Optuna sampler, driven through a study that lives in memory."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.storages import InMemoryStorage
from optuna.study import StudyDirection
from optuna.trial import Trial, TrialState, create_trial

from fleetfit.search.range_forms import Drawn
from fleetfit.search.ranges import Choice, Float, Int, Scalar, plain
from fleetfit.search.samplers.base import Sampler, Score
from fleetfit.search.space import Axis, Record, Space

_ATTEMPTS = 4


class Translation:
    """One axis in Optuna's terms. Values stay as the user wrote them where Optuna can hold them."""

    def __init__(self, values: Scalar) -> None:
        self._values = values
        self._labels: list[Any] = []
        self.distribution: BaseDistribution = FloatDistribution(0.0, 1.0)
        if isinstance(values, Int):
            high = values.from_unit(1.0)
            self.distribution = IntDistribution(values.low, high, log=values.log, step=values.step)
        elif isinstance(values, Float):
            top = values.high if values.step is None else values.from_unit(1.0)
            self.distribution = FloatDistribution(values.low, top, log=values.log, step=values.step)
        elif isinstance(values, Choice):
            self._labels = _labels(list(values.points()))
            self.distribution = CategoricalDistribution(self._labels)

    def suggest(self, trial: Trial, name: str) -> Any:
        given = self.distribution
        if isinstance(given, IntDistribution):
            return trial.suggest_int(name, given.low, given.high, log=given.log, step=given.step)
        if isinstance(given, FloatDistribution):
            return self.from_optuna(
                trial.suggest_float(name, given.low, given.high, log=given.log, step=given.step)
            )
        return self.from_optuna(trial.suggest_categorical(name, self._labels))

    def from_optuna(self, drawn: Any) -> Any:
        values = self._values
        if isinstance(values, Int):
            return int(drawn)
        if isinstance(values, Float):
            return float(drawn) if values.step is None else values.from_unit(values.to_unit(drawn))
        if drawn in self._labels:
            return values.from_unit((self._labels.index(drawn) + 0.5) / values.size)
        return plain(drawn) if self._labels else values.from_unit(float(drawn))

    def to_optuna(self, value: Any) -> Any:
        if isinstance(self._values, Int | Float):
            return value
        unit = self._values.to_unit(value)
        return self._labels[int(unit * len(self._labels))] if self._labels else unit


def _labels(values: list[Any]) -> list[Any]:
    """Optuna takes no lists as choices, and cannot tell 1 from 1.0 or True."""
    distinct = not any(isinstance(value, list) for value in values) and len(set(values)) == len(values)
    return values if distinct else [json.dumps(value) for value in values]


class MemoryStudy(optuna.Study):
    """Exhaustive samplers call `stop` when they are done, which a plain study allows only in `optimize`."""

    stopped = False

    def __init__(self, sampler: BaseSampler, n_objectives: int) -> None:
        self.storage = InMemoryStorage()
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
        self.storage.create_new_study([StudyDirection.MAXIMIZE] * max(n_objectives, 1), "search")
        optuna.logging.set_verbosity(verbosity)
        super().__init__("search", self.storage, sampler)

    def stop(self) -> None:
        self.stopped = True


class OptunaSampler(Sampler):
    """Every trial reaches the sampler as complete, for most samplers would ignore a pruned or failed one."""

    def __init__(self, space: Space, seed: int, sampler: BaseSampler, objectives: Sequence[str] = ()) -> None:
        super().__init__(space, seed, objectives)
        self._study = MemoryStudy(sampler, len(objectives))
        self._translations = [Translation(axis.range) for axis in space.axes]
        self._asked: dict[int, Trial] = {}
        self._replays = 0  # After a resume, a seeded sampler may go through all its earlier ideas again.

    def _ask(self, number: int, rng: np.random.Generator) -> Record:
        trial = self._asked[number] = self._study.ask()

        def pick(axis: Axis) -> Any:
            if isinstance(axis.range, Drawn):
                return axis.range.from_unit(rng.random())
            return self._translations[axis.index].suggest(trial, axis.name)

        return self.space.build(pick)

    def _withdraw(self, number: int) -> None:
        if number in self._asked:
            self._study.tell(self._asked.pop(number), state=TrialState.FAIL)

    def _suggestions(self, number: int) -> Iterator[Record]:
        rng = self._rng("optuna", number)
        for attempt in range(_ATTEMPTS + self._replays):
            if self._study.stopped:
                return
            self._replays -= attempt >= _ATTEMPTS
            yield self._ask(number, rng)
            self._withdraw(number)

    def _spares(self, number: int) -> Iterator[Record]:
        return iter(()) if self._study.stopped else super()._spares(number)

    def _adopt(self, number: int, record: Record) -> None:
        self._replays += 1

    def _learn(self, number: int, record: Record, score: Score) -> None:
        if number in self._asked:
            self._study.tell(self._asked.pop(number), np.atleast_1d(score).tolist())
        else:
            self._add(record, score)

    def _add(self, record: Record, score: Score) -> None:
        located = self.space.locate(record)
        if located is None:
            return
        known = [
            (a.name, self._translations[a.index], v) for a, v in located if not isinstance(a.range, Drawn)
        ]
        params = {name: translation.to_optuna(value) for name, translation, value in known}
        distributions = {name: translation.distribution for name, translation, _ in known}
        self._study.add_trial(
            create_trial(params=params, distributions=distributions, values=np.atleast_1d(score).tolist())
        )
