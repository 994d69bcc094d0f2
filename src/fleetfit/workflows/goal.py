"""A command's several objectives."""

from dataclasses import dataclass
from typing import Any

from fleetfit.errors import InputError
from fleetfit.estimators.named import STEP_PREFIX
from fleetfit.evaluate.costs import COSTS
from fleetfit.evaluate.metrics import Metric, find_metric
from fleetfit.evaluate.pareto import Front
from fleetfit.evaluate.scoring import Scoring
from fleetfit.records import RunRecord


@dataclass(frozen=True)
class Goal:
    """Several objectives, if any, and which trial of theirs is kept."""

    objectives: tuple[str, ...] = ()
    pick: int | None = None

    @classmethod
    def of(cls, objectives: Any, pick: int | None) -> "Goal":
        if objectives is None and pick is not None:
            raise InputError("--pick chooses from the front of a search with --objectives.")
        listed = [objectives] if isinstance(objectives, str) else objectives or ()
        return cls(tuple(name.strip().lower() for each in listed for name in str(each).split(",")), pick)

    @property
    def first_metric(self) -> str | None:
        return next((name for name in self.objectives if name not in COSTS), None)

    def scoring(self, metric: Metric) -> Scoring:
        """The run's own metric is always among the objectives."""
        if not self.objectives:
            return Scoring.of(metric)
        names = [name if name in COSTS else find_metric(name).name for name in self.objectives]
        names = names if metric.name in names else [metric.name, *names]
        return (
            Scoring({metric.name: metric}).with_objectives(names, metric.name).with_positive(metric.positive)
        )


def front_of(record: RunRecord) -> list[dict[str, Any]]:
    """As a `Run` lists it."""
    signs = record.objectives
    return [
        {"number": trial.number}
        | dict(zip(signs, trial.values(signs).tolist(), strict=True))
        | {"params": {name.removeprefix(STEP_PREFIX): each for name, each in trial.params.items()}}
        for trial in Front(list(signs), record.trials).trials
    ]
