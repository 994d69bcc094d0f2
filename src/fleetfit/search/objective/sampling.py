"""Sampling for an objective, whose space shows only as it runs.

A trial is sent a value for every parameter that is known so far, and uses those that it asks for. One that no
trial has asked for has no history to learn from, so it is drawn where the trial runs.
"""

import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from fleetfit.errors import unknown_name
from fleetfit.records import Candidate, Result, Trial
from fleetfit.search.objective.rules import History
from fleetfit.search.objective.source import Source
from fleetfit.search.objective.trial import MisuseError, Plan
from fleetfit.search.ranges import Choice, Float, Int, Scalar
from fleetfit.search.samplers import SAMPLERS, make_sampler, own_copy
from fleetfit.search.space import OpenSpace
from fleetfit.store.run import RunStore

_SCORES_REMEMBERED = 25


class ObjectiveSampling:
    """The loop's sampler. A resumed run learns the space from its trials, step by step as it first did."""

    is_adaptive = True

    def __init__(
        self, sampler: Any, store: RunStore, seed: int, objectives: Sequence[str], prune: bool, is_timed: bool
    ) -> None:
        self._store, self._history = store, History(objectives) if prune else None
        self._space = OpenSpace({})
        self._always_used: set[str] | None = None
        self._source: Source
        if sampler == "grid" or type(sampler).__name__ == "BruteForceSampler":
            self._source = _Tree()
        elif not isinstance(sampler, str):
            from fleetfit.search.objective.optuna_source import OptunaSource

            self._source = OptunaSource(own_copy(sampler), objectives)
        elif sampler in SAMPLERS:
            self._source = _Named(sampler, store, seed, objectives, is_timed)
        else:
            raise unknown_name("sampler", sampler, SAMPLERS)

    def ask(self, number: int) -> Candidate | None:
        if (plan := self._source.plan(number, self._space)) is None:
            return None
        kinds = {name: type(each) for name, each in self._space.ranges.items()}
        plan = replace(plan, kinds=kinds, rule=None if self._history is None else self._history.rule())
        # If its process dies, these are all that is known of what it used.
        sure = {name: value for name, value in plan.values.items() if name in (self._always_used or ())}
        return Candidate({"plan": plan}, sure)

    def observe(self, trial: Trial, results: Sequence[Result]) -> None:
        """Just before the trial is recorded. What it adds to the space goes into the record with it."""
        known, used = self._space.ranges, (results[-1].ranges if results else None) or {}
        if new := {
            name: each.describe()
            for name, each in used.items()
            if _union(known.get(name), each) is not known.get(name)
        }:
            trial.folds[-1].details = {**(trial.folds[-1].details or {}), "new_ranges": new}
            self._store.put(space=self._widened(trial).describe())

    def tell(self, trial: Trial) -> None:
        self._source.catch_up(trial.number, self._space)
        self._space = self._widened(trial)
        if trial.state == "complete":
            self._always_used = set(
                trial.params if self._always_used is None else trial.params.keys() & self._always_used
            )
        if self._history is not None:
            self._history.observe(trial)
        self._source.tell(trial, self._space)

    def _widened(self, trial: Trial) -> OpenSpace:
        new, known = trial.detail("new_ranges"), self._space.ranges
        unions = {name: _union(known.get(name), range_of(each)) for name, each in new.items()}
        return OpenSpace(known | unions) if new else self._space


def range_of(described: Mapping[str, Any]) -> Scalar:
    if described["kind"] == "choice":
        return Choice(described["values"])
    kind = Int if described["kind"] == "int" else Float
    return kind(described["low"], described["high"], described["log"], described["step"])


def _union(known: Scalar | None, used: Scalar) -> Scalar:
    """`known` itself if it covers the other. Choices are kept as labels."""
    if isinstance(used, Choice):
        earlier = list(known.points()) if isinstance(known, Choice) else []
        new = [each for each in used.points() if not earlier or each not in known]  # type: ignore[operator]
        return Choice([*earlier, *new]) if new or known is None else known
    if not (isinstance(known, Int | Float) and isinstance(used, Int | Float) and type(known) is type(used)):
        return used
    if known == used or (
        known.low <= used.low and used.high <= known.high and used.low in known and known.step == used.step
    ):
        return known
    is_aligned = known.step == used.step and (used.low in known or known.low in used)
    step: Any = known.step if is_aligned else 1 if isinstance(known, Int) else None
    union = type(known)(min(known.low, used.low), max(known.high, used.high), known.log and used.log, step)  # type: ignore[arg-type]
    return known if union == known else union


class _Named(Source):
    """One of `SAMPLERS`. When the space grows it starts anew from the record, just as a resumed run would."""

    def __init__(
        self, name: str, store: RunStore, seed: int, objectives: Sequence[str], is_timed: bool
    ) -> None:
        self._store = store
        self._make = lambda space: make_sampler(name, space, seed, None, is_timed, objectives)
        self._sampler = self._make(OpenSpace({}))
        self._complete = deque[float](maxlen=_SCORES_REMEMBERED)

    def plan(self, number: int, space: OpenSpace) -> Plan | None:
        if self._sampler.space is not space:
            self._sampler = self._make(space)
            self._complete.clear()
            for trial in self._store.trials():
                self.tell(trial, space)
        candidate = self._sampler.ask(number) if space.axes else None
        return Plan({} if candidate is None else candidate.recorded, {})

    def tell(self, trial: Trial, space: OpenSpace) -> None:
        if self._sampler.space is not space or not space.axes:
            return
        if trial.state == "complete":
            self._complete.append(trial.score)
        elif self._complete:  # An early report may look better than the end would have been.
            trial = replace(trial, estimate=min(trial.estimate, median(self._complete)))
        self._sampler.tell(trial)


type _Path = tuple[tuple[str, str], ...]  # parameters in the order of asking, each with its value as JSON


class _Tree(Source):
    """A grid with branches. A trial follows a path into the unknown, and takes first values from there on."""

    def __init__(self) -> None:
        self._entered: set[_Path] = set()
        self._forks: set[_Path] = set()
        self._ways: deque[Iterator[_Path]] = deque([iter([()])])

    def plan(self, number: int, space: OpenSpace) -> Plan | None:
        while self._ways:
            for path in self._ways[0]:
                if path not in self._entered:
                    self._entered.add(path)
                    return Plan(
                        {name: json.loads(value) for name, value in path}, {}, None, _first_value, True
                    )
            self._ways.popleft()
        return None

    def tell(self, trial: Trial, space: OpenSpace) -> None:
        own = trial.detail("ranges")
        path: _Path = ()
        if trial.params or trial.state == "complete":
            self._entered.add(path)
        for name, value in trial.params.items():
            if path not in self._forks and (
                values := range_of(own[name]) if own else space.ranges[name]
            ).size < float("inf"):
                self._forks.add(path)
                self._ways.append(_branches(path, name, values))
            self._entered.add(path := (*path, (name, json.dumps(value))))


def _branches(path: _Path, name: str, values: Scalar) -> Iterator[_Path]:
    return ((*path, (name, json.dumps(each))) for each in values.points())


def _first_value(name: str, values: Scalar) -> Any:
    if values.size == float("inf"):
        raise MisuseError(
            f"The grid sampler cannot list parameter {name!r}, which is continuous. "
            "Give it a step, or choose another sampler."
        )
    return next(values.points())
