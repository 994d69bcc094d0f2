"""What the report draws of the scored rows. Every figure is about several of them, so none shows a row."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from fleetfit.data.summary import MIN_ROWS_A_BIN
from fleetfit.evaluate.predictions import Predictions
from fleetfit.evaluate.thresholds import counts_at
from fleetfit.workflows.assessment import HoldoutEvaluator

_THRESHOLDS = np.union1d(np.linspace(0, 0.99, 100), expit(np.linspace(-9, 9, 91))).round(5)
_MAX_CALIBRATION_BINS, _MAX_STRETCHES, _MAX_BLOCKS = 10, 24, 20
_MIN_ROWS = 2 * MIN_ROWS_A_BIN
_MAX_CELLS_LEFT_OUT = 200_000


def diagnostics(
    evaluator: HoldoutEvaluator, predictions: Predictions, positive: Any, has_probabilities: bool = True
) -> dict[str, Any]:
    """docs/run-record.md describes the keys."""
    labels = [] if evaluator.classes is None else evaluator.classes.tolist()
    position = labels.index(positive) if len(labels) == 2 and positive in labels else None
    found = {"over_time": _over_time(evaluator, predictions), "jackknife": _jackknife(evaluator, predictions)}
    if has_probabilities or not labels:
        found["calibration"] = _calibration(evaluator, predictions, position)
    if has_probabilities and position is not None:
        found["precision_recall"] = _precision_recall(
            evaluator, predictions.probabilities[:, position], position
        )
    return found


def _precision_recall(
    evaluator: HoldoutEvaluator, probabilities: np.ndarray, position: int
) -> dict[str, Any] | None:
    hits, flagged, positives = counts_at(
        _THRESHOLDS, evaluator.encoded == position, probabilities, evaluator.test.weights
    )
    kept = np.flatnonzero((flagged >= MIN_ROWS_A_BIN) & (np.diff(flagged, append=0) < 0))
    if not positives or len(kept) < 2:
        return None
    curve = {
        "threshold": _THRESHOLDS,
        "precision": hits / np.maximum(flagged, 1),
        "recall": hits / positives,
        "flagged": flagged / flagged[0],
    }
    return {name: values[kept].round(5).tolist() for name, values in curve.items()}


def _calibration(
    evaluator: HoldoutEvaluator, predictions: Predictions, position: int | None
) -> dict[str, Any] | None:
    """With more classes than two, of the likeliest one."""
    said, actual = predictions.values, evaluator.encoded
    if evaluator.classes is not None:
        about = said.argmax(axis=1) if position is None else np.full(len(said), position)
        said, actual = said[np.arange(len(said)), about], actual == about
    if said.ndim > 1 or (count := min(len(said) // _MIN_ROWS, _MAX_CALIBRATION_BINS)) < 2:
        return None
    bins, weights = np.array_split(np.argsort(said, kind="stable"), count), evaluator.test.weights
    predicted, observed = (
        [float(np.average(values[rows], weights=None if weights is None else weights[rows])) for rows in bins]
        for values in (said, actual)
    )
    return {"predicted": predicted, "observed": observed, "rows": list(map(len, bins))}


def _over_time(evaluator: HoldoutEvaluator, predictions: Predictions) -> dict[str, Any] | None:
    if evaluator.test.times is None:
        return None
    times = np.asarray(evaluator.test.times)
    stretches = _runs_in_time(times, min(len(times) // (2 * _MIN_ROWS), _MAX_STRETCHES))
    bins = [
        rows for each in np.unique(stretches) if len(rows := np.flatnonzero(stretches == each)) >= _MIN_ROWS
    ]
    middles = [pd.Series(times[rows]).mean() for rows in bins]
    found = {
        "times": [
            each.isoformat(" ", "minutes") if isinstance(each, pd.Timestamp) else float(each)
            for each in middles
        ],
        "scores": [evaluator.score(predictions, rows) for rows in bins],
        "rows": list(map(len, bins)),
    }
    return found if len(bins) > 1 else None


def _jackknife(evaluator: HoldoutEvaluator, predictions: Predictions) -> list[float | None] | None:
    """The score with each block of rows left out in turn. Two runs on the same rows are compared by these."""
    test, n_rows = evaluator.test, len(evaluator.encoded)
    count = min(
        n_rows // MIN_ROWS_A_BIN, _MAX_BLOCKS if predictions.values.size < _MAX_CELLS_LEFT_OUT else 10
    )
    if count < 2:
        return None
    if test.groups is not None:
        blocks = pd.factorize(test.groups, use_na_sentinel=False)[0] % count
    else:
        blocks = (
            np.arange(n_rows) % count if test.times is None else _runs_in_time(np.asarray(test.times), count)
        )
    return [evaluator.score(predictions, np.flatnonzero(blocks != each)) for each in np.unique(blocks)]


def _runs_in_time(times: np.ndarray, count: int) -> np.ndarray:
    """Each row's number among about equally large stretches. Rows of one time stay together."""
    return np.sort(times).searchsorted(times) * count // len(times)
