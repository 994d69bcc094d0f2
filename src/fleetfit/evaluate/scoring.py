"""A user's `scoring`, in any of its forms, as one object."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn.utils import get_tags

from fleetfit.data.dataset import Dataset
from fleetfit.data.targets import class_positions, with_new_classes
from fleetfit.errors import InputError, unknown_name
from fleetfit.evaluate.costs import COSTS
from fleetfit.evaluate.metrics import WEIGHTS, Metric, find_metric, taken_by
from fleetfit.evaluate.predictions import ModelPredictions

Scorer = Metric | Callable[..., Any]


@dataclass(frozen=True)
class Scoring:
    """Metrics and `scorer(model, X, y)` callables by name. A single one is named "score"."""

    scorers: Mapping[str, Scorer]
    selecting: str = "score"
    stand_in_for: Metric | None = None  # the selecting metric, if scikit-learn's scorer has replaced it
    objectives: Mapping[str, int] = field(
        default_factory=dict
    )  # if several: their signs, the selecting one first

    @classmethod
    def of(cls, scoring: Any, selecting: str | None = None) -> Self:
        """From a name, a callable, or a list or dict of them. The first selects, unless `selecting` says."""
        if isinstance(scoring, str | Metric):
            return cls({"score": _scorer(scoring)})
        if callable(scoring):  # it may return a dict of scores, of which `selecting` names one
            return cls({selecting or "score": _scorer(scoring)}, selecting or "score")
        if isinstance(scoring, list | tuple | set) and all(isinstance(name, str) for name in scoring):
            scoring = {name: name for name in (sorted(scoring) if isinstance(scoring, set) else scoring)}
        if not isinstance(scoring, Mapping) or not scoring:
            raise InputError(
                f"scoring must be a name, a callable, or a list or dict of them, not {scoring!r}."
            )
        if selecting is not None and selecting not in scoring:
            raise unknown_name("metric to refit on", selecting, scoring)
        return cls({name: _scorer(each) for name, each in scoring.items()}, selecting or next(iter(scoring)))

    def with_objectives(self, objectives: Any, selecting: str | None = None) -> Self:
        """Each names a cost, one of its scorers, or a metric. By default the first metric selects."""
        is_listed = isinstance(objectives, list | tuple) and all(isinstance(each, str) for each in objectives)
        if not is_listed or len(set(objectives)) < max(len(objectives), 2):
            raise InputError(
                f"--objectives takes two or more names, such as accuracy and size, not {objectives!r}."
            )
        scorers = {
            name: self.scorers.get(name) or COSTS.get(name) or find_metric(name) for name in objectives
        }
        selecting = selecting or next((name for name in objectives if name not in COSTS), None)
        if selecting is None or selecting not in scorers or selecting in COSTS:
            raise InputError(
                f"Among --objectives, one must be a metric that selects the model. They are {objectives!r}."
            )
        signs = {
            name: -1 if name in COSTS else each.sign if isinstance(each, Metric) and name[:4] != "neg_" else 1
            for name, each in ({selecting: scorers[selecting]} | scorers).items()
        }
        others = {name: each for name, each in self.scorers.items() if name != "score"}
        return replace(self, scorers=scorers | others, selecting=selecting, objectives=signs)

    @property
    def main(self) -> Scorer:
        return self.scorers[self.selecting]

    def as_scorers(self) -> dict[str, Callable[..., Any]]:
        """Each as a callable of a model, X and y."""
        return {
            name: ModelScorer(each) if isinstance(each, Metric) else each
            for name, each in self.scorers.items()
        }

    @property
    def positive(self) -> Any:
        """The class that its metrics measure, if that is not evident from the labels."""
        labels = (each.positive for each in self.scorers.values() if isinstance(each, Metric))
        return next((label for label in labels if label is not None), None)

    def with_positive(self, label: Any) -> Self:
        named = {
            name: each.with_positive(label) for name, each in self.scorers.items() if isinstance(each, Metric)
        }
        return replace(self, scorers={**self.scorers, **named})

    def only_main(self) -> Self:
        return replace(self, scorers={self.selecting: self.main})

    def describe(self) -> dict[str, Any]:
        """The selecting metric's name, and the sign that turns its scores into natural values."""
        several = {"objectives": dict(self.objectives)} if self.objectives else {}
        if isinstance(metric := self.stand_in_for or self.main, Metric):
            named = {} if metric.positive is None else {"positive": str(metric.positive)}
            return {"name": metric.name, "sign": metric.sign, **named, **several}
        name = getattr(self.main, "__name__", None) or repr(self.main).partition(" at 0x")[0]
        return {"name": name if self.selecting == "score" else self.selecting, "sign": 1, **several}

    def for_target(self, data: Dataset, picks_positive: bool = True) -> Self:
        """Refuse a metric of classes for a quantity, and leave unusual targets to scikit-learn's scorers."""
        scorers, main = dict(self.scorers), None
        for name, metric in self.scorers.items():
            if not isinstance(metric, Metric):
                if data.y is not None and not _takes(metric, "model", "X", "y"):
                    raise InputError(
                        f"A scorer is given (model, X, y), which {getattr(metric, '__name__', metric)} does "
                        "not take. Wrap a metric of (y_true, y_pred) in sklearn.metrics.make_scorer."
                    )
                continue
            if data.encoded is None or _is_beyond_formula(metric, data):
                scorers[name], main = metric.scorer(), metric if name == self.selecting else main
            elif data.classes is None and metric.needs in ("labels", "probabilities"):
                raise InputError(f"The metric {metric.name!r} is for classification, but this is regression.")
            elif data.classes is not None and picks_positive:
                scorers[name] = metric.for_classes(data.classes, data.encoded)
        return replace(self, scorers=scorers, stand_in_for=main or self.stand_in_for)


def _is_beyond_formula(metric: Metric, data: Dataset) -> bool:
    """Labels taken as numbers; or several classes that scikit-learn would rank by a decision function."""
    if data.classes is None:
        return False
    is_ranked = metric.name == "average_precision" and len(data.classes) > 2 and data.table is None
    return metric.needs == "values" or (is_ranked and metric.positive is None)


def score_model(model: Any, X: Any, y: Any, weights: Any, scoring: Scoring) -> float:
    """A fitted model's score on any rows, by the metric that selects."""
    data = Dataset.of(X, y, classifies(model), weights)
    scorer = scoring.only_main().for_target(data, picks_positive=False).main
    if not isinstance(scorer, Metric):
        metadata = taken_by(scorer, {WEIGHTS: data.weights})
        return call_scorer(scoring.selecting, scorer, model, X, y, metadata)[scoring.selecting]
    classes, encoded = data.classes, data.encoded
    if data.classes is not None:
        classes = with_new_classes(np.asarray(getattr(model, "classes_", classes)), data.classes)
        encoded = class_positions(classes, data.classes)[encoded]
    return scorer.score(encoded, ModelPredictions(model, X, y, classes), data.weights)


@dataclass(frozen=True)
class ModelScorer:
    """A metric in the form of a scikit-learn scorer."""

    metric: Metric

    def __call__(self, model: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        return score_model(model, X, y, sample_weight, Scoring.of(self.metric))


def call_scorer(
    name: str, scorer: Callable[..., Any], model: Any, X: Any, y: Any, metadata: Mapping[str, Any]
) -> dict[str, float]:
    """A callable's scores by name. It may give one, or a dict of them."""
    takes_no_y = y is None and not _takes(scorer, "model", "X", "y")
    answer = scorer(model, X, **metadata) if takes_no_y else scorer(model, X, y, **metadata)
    return {
        key: float(each) for key, each in (answer if isinstance(answer, Mapping) else {name: answer}).items()
    }


def classifies(estimator: Any) -> bool | None:
    """Whether it classifies; None if it is neither a classifier nor a regressor."""
    kind = get_tags(estimator).estimator_type if hasattr(estimator, "__sklearn_tags__") else None
    return {"classifier": True, "regressor": False}.get(kind or "")


def own_score(model: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
    """The estimator's `score` method, as a scorer."""
    return model.score(X, *(() if y is None else (y,)), **taken_by(model.score, {WEIGHTS: sample_weight}))


def _scorer(given: Any) -> Scorer:
    if isinstance(given, str):
        return find_metric(given)
    if not (isinstance(given, Metric) or callable(given)):
        raise InputError(f"A scorer must be a name or a callable, not {given!r}.")
    return given


def _takes(function: Callable[..., Any], *arguments: str) -> bool:
    try:
        signature(function).bind_partial(*arguments)
    except TypeError:
        return False
    return True
