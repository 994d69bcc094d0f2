"""A user's `scoring`, in any of its forms, as one object."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import get_tags

from fleetfit.errors import InputError, unknown_name
from fleetfit.evaluate.metadata import WEIGHTS, taken_by
from fleetfit.evaluate.metrics import Metric, find_metric
from fleetfit.evaluate.predictions import ModelPredictions

Scorer = Metric | Callable[..., Any]


@dataclass(frozen=True)
class Scoring:
    """Metrics and `scorer(model, X, y)` callables by name. A single one is named "score"."""

    scorers: Mapping[str, Scorer]
    selecting: str = "score"
    stand_in_for: Metric | None = None  # the selecting metric, if scikit-learn's scorer has replaced it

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

    @property
    def main(self) -> Scorer:
        return self.scorers[self.selecting]

    def as_scorers(self) -> dict[str, Callable[..., Any]]:
        """Each as a callable of a model, X and y."""
        return {
            name: ModelScorer(each) if isinstance(each, Metric) else each
            for name, each in self.scorers.items()
        }

    def only_main(self) -> Self:
        return replace(self, scorers={self.selecting: self.main})

    def describe(self) -> dict[str, Any]:
        """The selecting metric's name, and the sign that turns its scores into natural values."""
        if isinstance(metric := self.stand_in_for or self.main, Metric):
            named = {} if metric.positive is None else {"positive": str(metric.positive)}
            return {"name": metric.name, "sign": metric.sign, **named}
        name = getattr(self.main, "__name__", None) or repr(self.main).partition(" at 0x")[0]
        return {"name": name if self.selecting == "score" else self.selecting, "sign": 1}

    def for_target(self, truth: np.ndarray | None, classes: np.ndarray | None) -> Self:
        """Refuse a metric of classes for a quantity, and leave unusual targets to scikit-learn's scorers."""
        scorers = dict(self.scorers)
        for name, metric in self.scorers.items():
            if not isinstance(metric, Metric):
                continue
            if truth is None or (classes is not None and metric.needs == "values"):
                scorers[name] = metric.scorer()
            elif classes is None and metric.needs in ("labels", "probabilities"):
                raise InputError(f"The metric {metric.name!r} is for classification, but this is regression.")
        return replace(
            self, scorers=scorers, stand_in_for=self.main if isinstance(self.main, Metric) else None
        )


def encode_target(y: Any, is_classification: bool | None) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The truth as metrics take it, and the sorted classes. None for an unusual target or estimator."""
    if y is None or sparse.issparse(y) or is_classification is None:
        return None, None
    values = np.asarray(y)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if (missing := pd.isna(values)).any():
        raise InputError(f"The target has a missing value (NaN) at row {np.argwhere(missing)[0, 0]}.")
    if not is_classification:
        return (values.astype(np.float64) if values.dtype.kind in "biuf" else None), None
    if values.ndim != 1:
        return None, None
    codes, classes = pd.factorize(values, sort=True)
    return codes.astype(np.int32), np.asarray(classes)


def score_model(model: Any, X: Any, y: Any, weights: Any, scoring: Scoring) -> float:
    """A fitted model's score on any rows, by the metric that selects."""
    truth, classes = encode_target(y, classifies(model))
    if truth is not None and classes is not None:
        present, classes = classes, np.union1d(classes, getattr(model, "classes_", classes))
        truth = pd.Index(classes).get_indexer(present)[truth]
    weights = None if weights is None else np.asarray(weights, dtype=np.float64)
    scorer = scoring.only_main().for_target(truth, classes).main
    if isinstance(scorer, Metric) and truth is not None:
        return scorer.score(truth, ModelPredictions(model, X, y, classes), weights)
    return call_scorer(scoring.selecting, scorer, model, X, y, weights)[scoring.selecting]


@dataclass(frozen=True)
class ModelScorer:
    """A metric in the form of a scikit-learn scorer."""

    metric: Metric

    def __call__(self, model: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        return score_model(model, X, y, sample_weight, Scoring.of(self.metric))


def call_scorer(
    name: str, scorer: Any, model: Any, X: Any, y: Any, weights: Any, more: Mapping[str, Any] | None = None
) -> dict[str, float]:
    """A callable's scores by name. It may give one, or a dict of them. `more` is other metadata."""
    answer = scorer(model, X, y, **taken_by(scorer, {WEIGHTS: weights, **(more or {})}))
    return {
        key: float(each) for key, each in (answer if isinstance(answer, Mapping) else {name: answer}).items()
    }


def classifies(estimator: Any) -> bool | None:
    """Whether it classifies; None if it is neither a classifier nor a regressor."""
    kind = get_tags(estimator).estimator_type if hasattr(estimator, "__sklearn_tags__") else None
    return {"classifier": True, "regressor": False}.get(kind or "")


def own_score(model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """The estimator's `score` method, as a scorer."""
    return model.score(X, y, **taken_by(model.score, {WEIGHTS: sample_weight}))


def _scorer(given: Any) -> Scorer:
    if isinstance(given, str):
        return find_metric(given)
    if isinstance(given, Metric):
        return given
    if not callable(given):
        raise InputError(f"A scorer must be a name or a callable, not {given!r}.")
    try:
        signature(given).bind_partial("model", "X", "y")
    except TypeError:
        raise InputError(
            f"A scorer is given (model, X, y), which {getattr(given, '__name__', given)} does not take. "
            "Wrap a metric of (y_true, y_pred) in sklearn.metrics.make_scorer."
        ) from None
    return given
