"""A user's `scoring`, in any of its forms, as one object."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from inspect import Parameter, signature
from typing import Any, Self

from fleetfit.errors import InputError, unknown_name
from fleetfit.evaluate.metrics import Metric, find_metric

Scorer = Metric | Callable[..., Any]


@dataclass(frozen=True)
class Scoring:
    """Metrics and `scorer(model, X, y)` callables by name. A single one is named "score"."""

    scorers: Mapping[str, Scorer]
    selecting: str = "score"

    @classmethod
    def of(cls, scoring: Any, selecting: str | None = None) -> Self:
        """From a name, a callable, or a list or dict of them. The first selects, unless `selecting` says."""
        if isinstance(scoring, str | Metric):
            return cls({"score": _scorer(scoring)})
        if callable(scoring):  # it may return a dict of scores, of which `selecting` names one
            return cls({selecting or "score": scoring}, selecting or "score")
        if isinstance(scoring, list | tuple | set) and all(isinstance(name, str) for name in scoring):
            scoring = {name: name for name in (sorted(scoring) if isinstance(scoring, set) else scoring)}
        if not isinstance(scoring, Mapping) or not scoring:
            raise InputError(
                f"scoring must be a name, a callable, or a list or dict of them, not {scoring!r}."
            )
        if selecting is not None and selecting not in scoring:
            raise unknown_name("metric to refit on", selecting, scoring)
        return cls({name: _scorer(each) for name, each in scoring.items()}, selecting or next(iter(scoring)))

    @property
    def main(self) -> Scorer:
        return self.scorers[self.selecting]

    def only_main(self) -> Self:
        return replace(self, scorers={self.selecting: self.main})

    def describe(self) -> dict[str, Any]:
        """The selecting metric's name, and the sign that turns its scores into natural values."""
        if isinstance(self.main, Metric):
            return {"name": self.main.name, "sign": self.main.sign}
        name = getattr(self.main, "__name__", None) or repr(self.main).partition(" at 0x")[0]
        return {"name": name if self.selecting == "score" else self.selecting, "sign": 1}

    def check_task(self, is_classification: bool) -> None:
        """Refuse a metric of classes for a quantity."""
        for metric in self.scorers.values():
            if (
                isinstance(metric, Metric)
                and metric.needs in ("labels", "probabilities")
                and not is_classification
            ):
                raise InputError(f"The metric {metric.name!r} is for classification, but this is regression.")


def own_score(model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """The estimator's `score` method, as a scorer."""
    weighting = (
        {"sample_weight": sample_weight} if sample_weight is not None and takes_weights(model.score) else {}
    )
    return model.score(X, y, **weighting)


def takes_weights(function: Callable[..., Any]) -> bool:
    parameters = signature(function).parameters
    return "sample_weight" in parameters or any(
        each.kind is Parameter.VAR_KEYWORD for each in parameters.values()
    )


def _scorer(given: Any) -> Scorer:
    if isinstance(given, str):
        return find_metric(given)
    if isinstance(given, Metric) or callable(given):
        return given
    raise InputError(f"A scorer must be a name or a callable, not {given!r}.")
