"""Score a model on rows that it never saw, with an interval and the context that keeps the score honest."""

import math
from typing import Any, Self

import numpy as np
import pandas as pd

from fleetfit.evaluate.metrics import Metric, find_metric
from fleetfit.evaluate.predictions import Predictions
from fleetfit.jobs.classifying import labels_and_probabilities
from fleetfit.jobs.dataset import Sample
from fleetfit.jobs.intervals import score_interval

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
        if classes is None:
            return cls(np.asarray(model.predict(X)), None)
        positions = pd.Index(classes).get_indexer
        if hasattr(model, "predict_proba"):
            labels, probabilities = labels_and_probabilities(model, X)
            return cls(
                cls.of_array(probabilities, model.classes_, classes).values, classes, positions(labels)
            )
        labels = positions(model.predict(X))
        is_ranked = hasattr(model, "decision_function") and len(classes) == 2
        return cls(
            np.eye(len(classes))[labels], classes, labels, model.decision_function(X) if is_ranked else None
        )

    @classmethod
    def of_array(cls, array: np.ndarray, known: np.ndarray | None, classes: np.ndarray | None) -> Self:
        """From values, or from probabilities for the `known` classes, which are among `classes`."""
        if classes is None or known is None:
            return cls(array, None)
        if array.shape[1] == len(classes) and np.array_equal(known, classes):
            return cls(array, classes)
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
            truth, answers = truth[rows], answers.take(rows)
            weights = None if weights is None else weights[rows]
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
        """95%, or None where these rows cannot support one."""
        score = self.score(answers)
        return None if score is None else score_interval(self.metric, score, self.truth, answers, self.test)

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
