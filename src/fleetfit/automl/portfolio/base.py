"""What the automatic search needs to know of a model family."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fleetfit.automl.shape import SCREENED, Shape
from fleetfit.learners.base import Learner
from fleetfit.learners.problem import Problem
from fleetfit.records import Trial
from fleetfit.search.ranges import Scalar

Params = dict[str, Any]  # JSON values, as recorded

STARTS_FILE = Path(__file__).with_name("starts.json")  # benchmarks/starts.py writes it
_CHANCE_OF_CHANGE, _STEP_IN_RANGE = 0.4, 0.22


class Portfolio(ABC):
    """A family's configurations and their cost.

    Costs are seconds on one core of a fast machine. The search corrects them by what it measures.
    """

    name: ClassVar[str]
    least_share: ClassVar[float]  # of the time, while its models are as good as any
    cache_share: ClassVar[float] = 1.0  # of the memory for prepared folds
    standardises: ClassVar[bool] = False  # whether its learner sees to the units of target and weights itself
    size_names: ClassVar[tuple[str, ...]] = ()  # the parameters that `enlarged` raises
    is_trees: ClassVar[bool] = False  # whether its predictions stay within the training targets
    steps_grow_with_rows: ClassVar[bool] = (
        False  # An epoch grows with the rows by itself, and a round does not.
    )
    stops_early: ClassVar[bool] = False  # on the validation rows, which flatters its loss there

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.label = self.name + shape.variant  # a trial's `family`

    @abstractmethod
    def starts(self) -> list[Params]:
        """Strong, unlike configurations, the most useful first. Empty if the family is unsuited."""

    def measured_starts(self) -> list[Params]:
        return json.loads(STARTS_FILE.read_text())[self.label.removesuffix(SCREENED)]

    def traits(self, params: Params) -> set[str]:
        """What sets a configuration apart. One with a trait that has done badly is passed over."""
        return set()

    def ranges(self) -> Mapping[str, Scalar]:
        """Where to vary good configurations once the starts are used up. With none, the family is done."""
        return {}

    def follow_up(self, trial: Trial) -> Params:
        """A good trial's configuration, as it would be if time were no object."""
        return dict(trial.params)

    def enlarged(self, trial: Trial) -> Params | None:
        """A larger model like a good trial's, if there are signs that it was too small."""
        return None

    def at_least_as_large(self, params: Params, other: Params) -> Params:
        return params | {name: max(params[name], other[name]) for name in self.size_names if name in other}

    def varied(self, parent: Params, random: np.random.Generator) -> Params:
        """With a few changes."""
        params = dict(parent)
        for name, choices in self.ranges().items():
            if params[name] not in choices or random.random() < _CHANCE_OF_CHANGE:
                params[name] = _nudged(params[name], choices, random)
        if random.random() < _CHANCE_OF_CHANGE / 2 and not params.pop("target", None):
            params["target"] = "sqrt"
        return params

    def sized(self, params: Params, rows: int, seconds: float) -> Params:
        """The configuration, cut down until it trains on that many rows in time, or can be cut no more."""
        return params

    @abstractmethod
    def steps(self, params: Params, rows: int) -> float:
        """The epochs, rounds or trees that it is expected to take."""

    @abstractmethod
    def step_seconds(self, params: Params, rows: int) -> float: ...

    def seconds(self, params: Params, rows: int) -> float:
        return self.steps(params, rows) * self.step_seconds(params, rows)

    def generating_seconds(self, rows: int) -> float:
        """To generate a fold's features, which all families then share."""
        if (source := self.shape.source) is None:
            return 0.0
        targets = 1 if source.outputs <= 2 else source.outputs
        ridge = (
            (rows * (source.filled + 2 * source.terms_a_row) + 4 * source.terms)
            * (5 + 2.5 * min(targets, 24))
            * 1e-8
        )
        keys = source.columns + min(source.columns, 10) ** 2
        levels = keys * (1e-4 + min(rows, 60_000) * (2 + min(targets, 4)) * 6e-9)
        arithmetic = 0.01 + min(rows, 4000) * (source.columns + 2.5 * min(source.numbers, 10) ** 2) * 5e-8
        return ridge + levels + arithmetic + rows * self.shape.numbers * 3e-8

    def setup_seconds(self, params: Params, rows: int) -> float:
        """To encode or bin a fold."""
        return rows * self.shape.inputs * 3e-8

    def observe(self, trial: Trial, rows: int) -> None:  # noqa: B027
        """Learn from a trial of this family."""

    @abstractmethod
    def learner(self, problem: Problem) -> Learner: ...

    def fit_params(self, params: Params) -> Params:
        """As its learner takes them."""
        return params

    def settings(self, params: Params, steps: int) -> Params:
        """With which a user can build a model that took so many steps."""
        return self.fit_params(params)

    def for_all_rows(self, params: Params) -> tuple[Params, float]:
        """For a refit, perhaps on far more rows than the search had: the configuration, and their share."""
        return params, 1.0


def _nudged(value: object, choices: Scalar, random: np.random.Generator) -> object:
    if choices.unordered_size or choices.size <= 3:
        return choices.from_unit(random.random())
    unit = choices.to_unit(value) if value in choices else 0.5
    moved = choices.from_unit(float(np.clip(unit + random.normal(0, _STEP_IN_RANGE), 0, 1)))
    return float(f"{moved:.3g}") if isinstance(moved, float) else moved
