"""Score a model on rows that it never saw, with an interval and the context that keeps the score honest."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fleetfit.data.dataset import Dataset
from fleetfit.data.table import take_rows
from fleetfit.data.targets import class_positions
from fleetfit.evaluate.intervals import score_interval
from fleetfit.evaluate.metrics import Metric, find_metric
from fleetfit.evaluate.predictions import ModelPredictions, Predictions, for_all_classes
from fleetfit.learners.conformal import USUAL_LEVEL
from fleetfit.models.model import Model
from fleetfit.report import wording

_MAX_CONFUSED_CLASSES = 50
_MAX_LOSS_RATIO, _MIN_ROWS_FOR_A_RATIO = 1.15, 500
_MAX_RESIDUALS, _STEPS_ALONG_AN_AXIS = 2000, 200


class HoldoutEvaluator:
    """Scores predictions for the rows of `test`. `classes` are those of all rows, or None for regression."""

    def __init__(self, metric: Metric, test: Dataset, classes: np.ndarray | None) -> None:
        self.metric, self.test, self.classes = metric, test, classes
        self.encoded = test.y if classes is None else class_positions(classes, test.y)

    def predictions_of(self, model: Any) -> Predictions:
        """Of a `Model`, or of a user's own estimator, which takes the rows as they are."""
        table, classes = self.test.table, self.classes
        if not isinstance(model, Model):
            return self._of_estimator(model, self.test.X)
        if classes is None or model.classes is None:
            return Predictions(model.predict(table))
        if not model.has_probabilities:
            return self._of_estimator(model.predictor.estimator, table.matrix())  # type: ignore[attr-defined]
        labels, probabilities = model.labels_and_probabilities(table)
        return Predictions(
            for_all_classes(probabilities, model.classes, classes), classes, class_positions(classes, labels)
        )

    def _of_estimator(self, estimator: Any, X: Any) -> Predictions:
        classes, answers = self.classes, ModelPredictions(estimator, X, None, self.classes)
        if classes is None:
            return Predictions(answers.values)
        if hasattr(estimator, "predict_proba"):
            return Predictions(answers.probabilities, classes, answers.labels)
        is_ranked = hasattr(estimator, "decision_function") and len(classes) == 2
        return Predictions(
            np.eye(len(classes))[answers.labels],
            classes,
            answers.labels,
            answers.ranking if is_ranked else None,
        )

    def score(
        self, predictions: Predictions, rows: np.ndarray | None = None, metric: Metric | None = None
    ) -> float | None:
        """In the metric's natural sign; None where it is undefined, as AUC is on one class."""
        encoded, weights = self.encoded, self.test.weights
        if rows is not None:
            encoded, predictions, weights = encoded[rows], predictions.take(rows), take_rows(weights, rows)
        try:
            value = (metric or self.metric).value(encoded, predictions, weights) if len(encoded) else math.nan
        except (
            ValueError
        ):  # Such as a log error of a negative prediction. The model must not be lost over it.
            return None
        return value if math.isfinite(value) else None

    def verdict(self, predictions: Predictions, has_probabilities: bool = True) -> dict[str, Any]:
        usual = ["rmse", "mae", "r2"] if self.classes is None else ["accuracy", "balanced_accuracy"]
        usual += ["log_loss", "auc"] if self.classes is not None and has_probabilities else []
        others = [name for name in usual if name != self.metric.name]
        verdict: dict[str, Any] = {
            "metric": self.metric.name,
            "score": self.score(predictions),
            "interval": self.interval(predictions),
            "rows": len(self.encoded),
            "other_scores": {name: self.score(predictions, metric=find_metric(name)) for name in others},
        }
        if self.metric.loss.name == "quantile":
            is_below = self.encoded <= predictions.values
            verdict["other_scores"]["share_below"] = float(np.average(is_below, 0, self.test.weights).mean())
        if self.classes is None:
            return verdict | {"residuals": self._residuals(predictions)}
        return verdict | {"confusion": self._confusion(predictions)}

    def coverage(self, model: Model, predictions: Predictions) -> dict[str, float] | None:
        """How the model's prediction intervals do on these rows, if it has any at the usual level."""
        if not (model.intervals and model.intervals[0].allows(USUAL_LEVEL)):
            return None
        low, high = np.moveaxis(model.bounds(self.test.table, predictions.values, USUAL_LEVEL), -1, 0)
        share, width = (
            float(np.average(each, axis=0, weights=self.test.weights).mean())
            for each in ((low <= self.encoded) & (self.encoded <= high), high - low)
        )
        return {"level": USUAL_LEVEL, "share": share, "mean_width": width}

    def decisions(self, model: Model, predictions: Predictions) -> dict[str, Any]:
        """What the model's threshold gives on these rows. Empty unless it has two classes."""
        if model.classes is None or (position := model.positive) is None or predictions.values.shape[1] != 2:
            return {}
        label = model.classes.tolist()[position]
        found: dict[str, Any] = {"value": model.cutoff, "positive": model.class_names[position]}
        found["flagged"] = float(np.average(predictions.labels == position, weights=self.test.weights))
        for name in ("precision", "recall"):
            metric = find_metric(name, label)
            found[name] = score = (
                self.score(predictions, metric=metric) if found["flagged"] or name == "recall" else None
            )
            if model.threshold is not None and score is not None:
                found[f"{name}_interval"] = score_interval(
                    metric, score, self.encoded, predictions, self.test
                )
        return found

    def duplicates(self, predictions: Predictions | None, is_repeated: np.ndarray) -> dict[str, Any] | None:
        """The share of the rows that their model also trained on, and the score of the others."""
        if not is_repeated.any():
            return None
        score = None if predictions is None else self.score(predictions, np.flatnonzero(~is_repeated))
        return {"share": float(is_repeated.mean()), "score_without": score}

    def constant_baseline(self, train: Dataset) -> dict[str, Any]:
        """The best that can be said without looking at a row: class shares, or the mean or a quantile."""
        if self.classes is not None:
            counts = np.bincount(class_positions(self.classes, train.y), train.weights, len(self.classes))
            constant = counts / counts.sum()
        else:
            constant = self.metric.loss.best_constant(train.y, train.weights)
        predictions = Predictions(
            np.broadcast_to(constant, (len(self.encoded), *constant.shape)), self.classes
        )
        return {"name": "constant", "label": "a constant", "score": self.score(predictions)}

    def interval(self, predictions: Predictions) -> list[float] | None:
        """95%, or None where these rows cannot support one."""
        score = self.score(predictions)
        return (
            None
            if score is None
            else score_interval(self.metric, score, self.encoded, predictions, self.test)
        )

    def _confusion(self, predictions: Predictions) -> dict[str, Any] | None:
        assert self.classes is not None
        if (size := len(self.classes)) > _MAX_CONFUSED_CLASSES:
            return None
        counts = np.bincount(self.encoded * size + predictions.labels, minlength=size**2).reshape(size, size)
        return {"classes": [str(label) for label in self.classes], "counts": counts.tolist()}

    def _residuals(self, predictions: Predictions) -> dict[str, Any]:
        """Only as exact as a chart can show them, so that a report holds no row's own target."""
        shown = np.random.default_rng(0).permutation(self.encoded.size)[:_MAX_RESIDUALS]
        points = np.array([self.encoded.ravel()[shown], predictions.values.ravel()[shown]])
        step = np.ptp(np.quantile(points[0], [0.01, 0.99])) / _STEPS_ALONG_AN_AXIS or 1.0
        actual, predicted = (np.round(points / step) * step).tolist()
        return {"actual": actual, "predicted": predicted}


def beats_a_constant(verdict: Mapping[str, Any], sign: int) -> bool:
    """Whether the whole interval does, or without one, the score."""
    constant = verdict["baselines"][0]["score"]
    return constant is None or all(
        sign * (end - constant) > 0 for end in verdict["interval"] or filter(None, [verdict["score"]])
    )


def alert_of(verdict: Mapping[str, Any], sign: int) -> str | None:
    """If the untuned model lies beyond the whole interval, or on many rows is far ahead."""
    untuned, score, interval = verdict["baselines"][-1], verdict["score"], verdict["interval"]
    if untuned["name"] != "untuned" or untuned["score"] is None or score is None:
        return None
    ours, theirs = (each if sign < 0 else 1 - each for each in (score, untuned["score"]))
    # A score such as accuracy, near 1, can fall short by a large factor through a few rows.
    can_tell = verdict["rows"] >= _MIN_ROWS_FOR_A_RATIO and (sign < 0 or interval is None)
    is_far_behind = can_tell and ours > _MAX_LOSS_RATIO * theirs
    if not (is_far_behind or (interval and all(sign * (untuned["score"] - end) > 0 for end in interval))):
        return None
    scores = f"{wording.score(score)} against {wording.score(untuned['score'])}"
    return f"This model is clearly worse than the {untuned['label']}: test {verdict['metric']} {scores}."
