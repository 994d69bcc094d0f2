"""What an automatic search is asked for, and how its model remembers that."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from fleetfit.data.dataset import Dataset
from fleetfit.errors import InputError, unknown_name
from fleetfit.evaluate.losses import SQUARED_ERROR
from fleetfit.evaluate.metrics import Metric, metric_of_loss
from fleetfit.learners.problem import Problem
from fleetfit.search.session import Session

MODELS = ("auto", "net", "boost")


@dataclass(frozen=True)
class AutoOptions:
    """The parameters of `AutoClassifier` that are not a session's."""

    model: str = "auto"
    scoring: Any = None
    cv: Any = None
    single: bool = False
    max_latency: float | None = None
    stops_early: bool = False  # once more time is unlikely to help

    def __post_init__(self) -> None:
        if self.model not in MODELS:
            raise unknown_name("model", self.model, MODELS)
        latency = self.max_latency
        if latency is not None and not (isinstance(latency, Real) and 0 < latency < np.inf):
            raise InputError(f"--max-latency must be a positive number of seconds, not {latency!r}.")


def estimator_name(data: Dataset) -> str:
    return "AutoRegressor" if data.classes is None else "AutoClassifier"


def origin_of(
    options: AutoOptions, session: Session, problem: Problem, score: float, blend: list[dict[str, Any]]
) -> dict[str, Any]:
    """The estimator that the model is loaded as. See `Model.origin`."""
    loss = problem.scoring.main.loss  # type: ignore[union-attr]
    metric = options.scoring.name if isinstance(options.scoring, Metric) else options.scoring
    if not isinstance(metric, str):  # A scorer cannot be stored, but its loss can.
        metric = None if loss == SQUARED_ERROR else metric_of_loss(loss).name
    params = {
        "timeout": "auto" if options.stops_early else session.budget.timeout,
        "n_trials": session.budget.n_trials,
        "random_state": session.seed,
        "model": options.model,
        "single": options.single,
        "max_latency": options.max_latency,
        "scoring": metric,
        "cv": options.cv if isinstance(options.cv, Integral | float) else None,
    }
    positive, classes = problem.scoring.positive, problem.data.classes
    attributes = {
        "best_score_": score,
        "best_params_": {"blend": blend},
        "_positive": None if positive is None or classes is None else classes.tolist().index(positive),
    }
    return {"name": estimator_name(problem.data), "params": params, "attributes": attributes}
