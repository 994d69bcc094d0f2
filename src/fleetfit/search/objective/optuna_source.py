"""An Optuna sampler as the source of an objective's values."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from optuna.samplers import BaseSampler, GridSampler, PartialFixedSampler
from optuna.trial import FrozenTrial, TrialState
from optuna.trial import Trial as OptunaTrial

from fleetfit.records import Trial
from fleetfit.search.objective.source import Source
from fleetfit.search.objective.trial import Plan
from fleetfit.search.ranges import Scalar
from fleetfit.search.samplers.optuna_study import MemoryStudy, Translation
from fleetfit.search.space import OpenSpace


class OptunaSource(Source):
    """The study learns only of the parameters that a trial used, once it has ended."""

    def __init__(self, sampler: BaseSampler, objectives: Sequence[str]) -> None:
        self._study, self._objectives = MemoryStudy(sampler, len(objectives)), list(objectives) or [""]
        self._asked: dict[int, OptunaTrial] = {}

    def plan(self, number: int, space: OpenSpace) -> Plan | None:
        study, sampler = self._study, self._study.sampler
        if study.stopped:
            return None
        asked = self._asked[number] = study.ask()
        joint, frozen = asked.relative_params, study.storage.get_trial(asked.number)
        values = {}
        for name, each in space.ranges.items():
            translation = Translation(each)
            with warnings.catch_warnings(action="ignore"):  # of parameters that it may not even use
                drawn = (
                    joint[name]
                    if name in joint
                    else sampler.sample_independent(study, frozen, name, translation.distribution)
                )
            values[name] = translation.from_optuna(drawn)
        knows_values = isinstance(sampler, GridSampler | PartialFixedSampler)
        return Plan(values, {}, fallback=_Fallback(sampler, frozen) if knows_values else None)

    def catch_up(self, number: int, space: OpenSpace) -> None:
        """An earlier session's trial is asked for again, so that the sampler goes through its old states."""
        if number not in self._asked:
            self.plan(number, space)

    def tell(self, trial: Trial, space: OpenSpace) -> None:
        if (asked := self._asked.pop(trial.number, None)) is None:
            return
        for axis, value in space.locate(dict(trial.params)):
            distribution = (translation := Translation(axis.range)).distribution
            internal = distribution.to_internal_repr(translation.to_optuna(value))
            self._study.storage.set_trial_param(asked.number, axis.name, internal, distribution)
        if trial.state == "complete":
            self._study.tell(asked.number, trial.point(self._objectives).tolist())
            return
        for step, score in trial.folds[0].checkpoints if trial.folds and len(self._objectives) == 1 else ():
            self._study.storage.set_trial_intermediate_value(asked.number, step, score)
        self._study.tell(
            asked.number, state=TrialState.PRUNED if trial.state == "pruned" else TrialState.FAIL
        )


@dataclass(frozen=True)
class _Fallback:
    """For a sampler that was given values for parameters that no trial has asked for yet."""

    sampler: BaseSampler
    trial: FrozenTrial

    def __call__(self, name: str, values: Scalar) -> Any:
        translation, study = Translation(values), MemoryStudy(self.sampler, 1)
        return translation.from_optuna(
            self.sampler.sample_independent(study, self.trial, name, translation.distribution)
        )
