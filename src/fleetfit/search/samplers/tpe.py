"""TPE, by Rustuna: Optuna's own algorithm in a compiled form that keeps up with small nets."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import rustuna
from rustuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from rustuna.samplers import SamplerContext
from rustuna.storages import InMemoryStorage
from rustuna.trial import PersistedTrial, create_trial

from fleetfit.evaluate.pareto import best_first
from fleetfit.search.range_forms import Drawn
from fleetfit.search.ranges import Choice, Float, Int, Scalar
from fleetfit.search.samplers.base import Sampler, Score
from fleetfit.search.space import Axis, Record, Space

_NEIGHBOURS = 16
_MAX_POSITIONS = 1000
# A proposal costs more with each trial, so a long search forgets the older of its poor ones.
_MAX_TRIALS, _BEST_KEPT, _LATEST_KEPT = 600, 50, 350


class TPESampler(Sampler):
    """It has no state but the trials' records, so that a resumed search repeats exactly.

    Axes that every trial has are drawn jointly, and the others one by one.
    """

    def __init__(self, space: Space, seed: int, objectives: Sequence[str] = ()) -> None:
        super().__init__(space, seed, objectives)
        modelled = (axis for axis in space.axes if not isinstance(axis.range, Drawn) and axis.range.size > 1)
        self._distributions = {axis.name: _distribution(axis.range) for axis in modelled}
        self._shared = dict(self._distributions)
        self._start_with([])

    def _start_with(self, trials: list[PersistedTrial]) -> None:
        self._trials, self._storage = trials, InMemoryStorage()
        directions: list[Any] = ["maximize"] * max(len(self.objectives), 1)
        self._study = rustuna.create_study(storage=self._storage, study_name="search", directions=directions)
        for trial in trials:
            self._study.add_trial(trial)
        (study,) = self._storage.get_studies()
        self._context = SamplerContext(
            study_id=study.id, trial_number=0, trial_id=0, directions=study.directions
        )

    def _suggestions(self, number: int) -> Iterator[Record]:
        rng = self._rng("tpe", number)
        sampler, history = (
            rustuna.samplers.TPESampler(seed=int(rng.integers(2**32))),
            (self._context, self._storage),
        )
        drawn = sampler.sample_joint(*history, self._shared) if self._shared else {}

        def pick(axis: Axis) -> Any:
            if axis.name not in self._distributions:
                return axis.range.from_unit(rng.random())
            if axis.name not in drawn:
                drawn[axis.name] = sampler.sample_independent(
                    *history, axis.name, self._distributions[axis.name]
                )
            return _value(axis.range, drawn[axis.name])

        yield (idea := self.space.build(pick))
        # TPE would only repeat itself if asked again, so try the idea's neighbours.
        located = self.space.locate(idea) or []
        for _ in range(_NEIGHBOURS if located else 0):
            units = rng.random(len(self.space.axes)).tolist()
            changed = rng.integers(len(located))
            for position, (axis, value) in enumerate(located):
                if position != changed:
                    units[axis.index] = axis.range.to_unit(value)
            yield self.space.at(units)

    def _learn(self, number: int, record: Record, score: Score) -> None:
        if (located := self.space.locate(record)) is None:
            return
        params = {
            axis.name: _number(axis.range, value)
            for axis, value in located
            if axis.name in self._distributions
        }
        distributions = {name: self._distributions[name] for name in params}
        if record:  # A trial whose process died may not have told its parameters.
            self._shared = {name: each for name, each in self._shared.items() if name in params}
        # Rustuna's hypervolumes cannot take an infinite score.
        values: list[Any] = np.maximum(score, -1e100).tolist() if self.objectives else [score]
        self._trials.append(trial := create_trial(params=params, distributions=distributions, values=values))
        self._study.add_trial(trial)
        if len(self._trials) == _MAX_TRIALS:
            older, latest = self._trials[:-_LATEST_KEPT], self._trials[-_LATEST_KEPT:]
            points = np.array([each.values for each in older])
            order = best_first(points)[::-1] if self.objectives else np.argsort(points[:, 0], kind="stable")
            self._start_with([*(older[each] for each in order[-_BEST_KEPT:]), *latest])


def _positions(values: Scalar) -> int:
    """How many equal cells the range cuts the unit interval into, or 0 if it is modelled as continuous."""
    is_even = isinstance(values, Int | Float) and not values.log and values.size <= _MAX_POSITIONS
    return int(values.size) if is_even or isinstance(values, Choice) else 0


def _distribution(values: Scalar) -> Any:
    """Rustuna sees only positions and the unit interval, as it panics on ranges of extreme width."""
    if not (count := _positions(values)):
        return FloatDistribution(0.0, 1.0)
    if isinstance(values, Choice):
        return CategoricalDistribution(list(range(count)))
    return IntDistribution(0, count - 1)


def _number(values: Scalar, value: Any) -> float:
    unit, count = values.to_unit(value), _positions(values)
    return int(unit * count) if count else min(max(unit, 0.0), 1.0)


def _value(values: Scalar, number: float) -> Any:
    count = _positions(values)
    return values.from_unit((number + 0.5) / count if count else number)
