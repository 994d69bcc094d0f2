"""Score a model on rows that it never saw, with an interval and the context that keeps the score honest."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from fleetfit.evaluate.metrics import Metric, find_metric
from fleetfit.evaluate.predictions import ModelPredictions, Predictions
from fleetfit.jobs.dataset import Sample

_RESAMPLES = 1000
_MOST_RESAMPLED_ROWS = 20_000
_MOST_CONFUSED_CLASSES = 50
_MOST_RESIDUALS = 2000


class Answers(Predictions):
    """Predictions as plain arrays. A model's labels need not be its likeliest classes."""

    def __init__(
        self, array: np.ndarray, classes: np.ndarray | None, labels: Any = None, ranking: Any = None
    ) -> None:
        super().__init__(array, classes)
        self._labels, self._ranking = labels, ranking

    @classmethod
    def of_model(cls, model: Any, X: Any, classes: np.ndarray | None) -> Self:
        asked = ModelPredictions(model, X, None, classes)
        if classes is None:
            return cls(asked.values, None)
        if hasattr(model, "predict_proba"):
            return cls(asked.probabilities, classes, asked.labels)
        ranking = asked.ranking if hasattr(model, "decision_function") and len(classes) == 2 else None
        return cls(np.eye(len(classes))[asked.labels], classes, asked.labels, ranking)

    @classmethod
    def of_array(cls, array: np.ndarray, known: np.ndarray | None, classes: np.ndarray | None) -> Self:
        """From values, or from probabilities for the `known` classes, which are among `classes`."""
        if classes is None or known is None:
            return cls(array, None)
        every = np.zeros((len(array), len(classes)), array.dtype)
        every[:, pd.Index(classes).get_indexer(known[: array.shape[1]])] = array[:, : len(known)]
        return cls(every, classes)

    @property
    def labels(self) -> np.ndarray:
        return super().labels if self._labels is None else self._labels

    @property
    def ranking(self) -> np.ndarray:
        return super().ranking if self._ranking is None else self._ranking

    def take(self, rows: np.ndarray) -> "Answers":
        extras = (None if part is None else part[rows] for part in (self._labels, self._ranking))
        return Answers(self.values[rows], self.classes, *extras)


class Judge:
    """Scores answers for the rows of `test`. `classes` are those of all rows, or None for regression."""

    def __init__(self, metric: Metric, test: Sample, classes: np.ndarray | None) -> None:
        self.metric, self.test, self.classes = metric, test, classes
        self.truth = test.y if classes is None else pd.Index(classes).get_indexer(test.y)

    def score(
        self, answers: Answers, rows: np.ndarray | None = None, metric: Metric | None = None
    ) -> float | None:
        """In the metric's natural sign; None where it is undefined, as AUC is on one class."""
        truth, weights = self.truth, self.test.weights
        if rows is not None:
            truth, answers, weights = (
                truth[rows],
                answers.take(rows),
                None if weights is None else weights[rows],
            )
        if not len(truth) or (weights is not None and not weights.any()):
            return None
        value = (metric or self.metric).value(truth, answers, weights)
        return value if math.isfinite(value) else None

    def verdict(self, answers: Answers, has_probabilities: bool = True) -> dict[str, Any]:
        usual = ["rmse", "mae", "r2"] if self.classes is None else ["accuracy", "balanced_accuracy"]
        usual += ["log_loss", "auc"] if self.classes is not None and has_probabilities else []
        others = [name for name in usual if name != self.metric.name]
        verdict = {
            "metric": self.metric.name,
            "score": self.score(answers),
            "interval": self.interval(answers),
            "rows": len(self.test),
            "other_scores": {name: self.score(answers, metric=find_metric(name)) for name in others},
        }
        if self.classes is None:
            return verdict | {"residuals": self._residuals(answers)}
        return verdict | {"confusion": self._confusion(answers)}

    def constant_baseline(self, train: Sample) -> dict[str, Any]:
        """The best that can be said without looking at a row: class shares, or the mean or median."""
        if self.classes is not None:
            counts = np.bincount(
                pd.Index(self.classes).get_indexer(train.y), train.weights, len(self.classes)
            )
            constant = counts / counts.sum()
        elif self.metric.name == "mae":
            constant = np.quantile(train.y, 0.5, axis=0, weights=train.weights, method="inverted_cdf")
        else:
            constant = np.average(train.y, axis=0, weights=train.weights)
        answers = Answers(np.broadcast_to(constant, (len(self.test), *constant.shape)), self.classes)
        return {"name": "constant", "label": "a constant", "score": self.score(answers)}

    def interval(self, answers: Answers) -> list[float] | None:
        """95%: Wilson's for plain accuracy, else a bootstrap over rows, groups or stretches of time."""
        score, units = self.score(answers), self._independent_units()
        if score is None or not units.any():
            return None
        if self.metric.name == "accuracy" and self.test.weights is None and units.max() + 1 == len(units):
            return _wilson(score, len(units))
        return _bootstrap(score, units, lambda rows: self.score(answers, rows))

    def _independent_units(self) -> np.ndarray:
        """Each row's unit. Rows of one group, or close in time, tend to err together."""
        if self.test.groups is not None:
            return pd.factorize(self.test.groups)[0]
        if self.test.times is None:
            return np.arange(len(self.test))
        return np.argsort(np.argsort(self.test.times, kind="stable")) // round(len(self.test) ** 0.4)

    def _confusion(self, answers: Answers) -> dict[str, Any] | None:
        assert self.classes is not None
        if (size := len(self.classes)) > _MOST_CONFUSED_CLASSES:
            return None
        counts = np.bincount(self.truth * size + answers.labels, minlength=size**2).reshape(size, size)
        return {"classes": [str(label) for label in self.classes], "counts": counts.tolist()}

    def _residuals(self, answers: Answers) -> dict[str, Any]:
        shown = np.random.default_rng(0).permutation(self.truth.size)[:_MOST_RESIDUALS]
        return {
            "actual": self.truth.ravel()[shown].tolist(),
            "predicted": answers.values.ravel()[shown].tolist(),
        }


def _wilson(share: float, count: int) -> list[float]:
    z = special.ndtri(0.975)
    middle = share + z**2 / (2 * count)
    half = z * math.sqrt(share * (1 - share) / count + z**2 / (4 * count**2))
    return [float(np.clip((middle + side * half) / (1 + z**2 / count), 0, 1)) for side in (-1, 1)]


def _bootstrap(
    score: float, units: np.ndarray, score_rows: Callable[[np.ndarray], float | None]
) -> list[float] | None:
    """Percentiles, widened for few units as in Hesterberg's expanded interval.

    From a large test set only some units are drawn, and the spread is scaled to the full number.
    """
    sizes, by_unit = np.bincount(units), np.argsort(units, kind="stable")
    n_units, ends = len(sizes), np.cumsum(sizes)
    n_drawn = min(n_units, max(30, n_units * _MOST_RESAMPLED_ROWS // len(units)))
    n_resamples = int(np.clip(2e6 * n_units / (n_drawn * len(units)), _RESAMPLES // 5, _RESAMPLES))
    random = np.random.default_rng(0)

    def resampled_rows() -> np.ndarray:
        drawn = random.integers(n_units, size=n_drawn)
        if n_units == len(units):
            return drawn
        lengths = sizes[drawn]
        return by_unit[np.repeat(ends[drawn] - np.cumsum(lengths), lengths) + np.arange(lengths.sum())]

    scores = [each for _ in range(n_resamples) if (each := score_rows(resampled_rows())) is not None]
    if len(scores) < n_resamples / 2:
        return None
    tail = special.ndtr(math.sqrt(n_units / (n_units - 1)) * special.stdtrit(n_units - 1, 0.025))
    low, high = score + (np.quantile(scores, [tail, 1 - tail]) - score) * math.sqrt(n_drawn / n_units)
    return [min(float(low), score), max(float(high), score)]
