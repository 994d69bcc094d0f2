"""95% intervals for a score on test rows.

A bootstrap knows only the rows that were drawn, and it misses when the costly ones were not. So each end
comes from a Bayesian bootstrap with one pseudo-observation, the one that pulls the score furthest that way.
For a share of independent rows, this is Clopper and Pearson's interval.
"""

import math

import numpy as np
import pandas as pd
from scipy import fft, linalg, special

from fleetfit.data.dataset import Dataset
from fleetfit.evaluate.metrics import Metric
from fleetfit.evaluate.predictions import Predictions

# With less than this, in effective numbers, the interval covers too seldom. See benchmarks/intervals.py.
MIN_UNITS = 10
MIN_REGRESSION_ROWS, MIN_REGRESSION_GROUPS = 50, 25
MIN_UNITS_OF_RAREST_CLASS, MIN_UNITS_OF_MEDIAN_CLASS = 2, 5

_MIN_RESAMPLES, _MAX_RESAMPLES = 39, 399  # for each end; the least of 39 is a 2.5% quantile
_MAX_ROWS_IN_ALL, _MAX_CELLS_IN_ALL = 2e6, 1e8
_MAX_KEPT_ROWS, _MIN_KEPT_A_CLASS, _MIN_KEPT_UNITS = 5000, 50, 100
_TAIL = 0.025
_SEED = 0x5EED_95C1  # not a common one: data made from the same stream would be thinned by its own values
_MIN_CONFIDENCE = 0.6  # so that a pseudo-row names one class, even beside a model that is never sure
_CORRELATION_TIMES_A_STRETCH = 3
_BLIND_TO_CLASS_SIZES = ("accuracy", "top_k_accuracy", "log_loss", "brier")
_MAY_BE_NEGATIVE = ("r2", "explained_variance", "d2_", "matthews_corrcoef")


def score_interval(
    metric: Metric, score: float, y_true: np.ndarray, predictions: Predictions, test: Dataset
) -> list[float] | None:
    """None where the rows say too little, or the metric takes no weights, as `max_error` takes none."""
    weights = np.ones(len(y_true)) if test.weights is None else test.weights / test.weights.mean(dtype=float)
    errors = _errors(y_true, predictions)
    units = _independent_units(test, errors)
    if metric.name == "accuracy" and test.weights is None and units.max() + 1 == len(units):
        return _clopper_pearson(round(score * len(units)), len(units))
    n_rows, n_units = _effective_count(weights), _effective_count(np.bincount(units, weights))
    if n_units < MIN_UNITS:
        return None
    influences = _influences(y_true, predictions, errors)
    if predictions.classes is None:
        if n_rows < MIN_REGRESSION_ROWS or (test.groups is not None and n_units < MIN_REGRESSION_GROUPS):
            return None
        repeats = _repeats(metric, n_rows / _design_effect(units, weights, influences[0]))
    elif _lacks_classes(metric, y_true, len(predictions.classes), units, weights):
        return None
    else:
        repeats = 1
    changes = _bootstrap(metric, y_true, predictions, units, weights, influences, repeats)
    if changes is None:
        return None
    # Few units understate the spread, and show it poorly.
    changes *= special.stdtrit(n_units - 1, _TAIL) / special.ndtri(_TAIL)
    low, high = np.clip(score + changes, *_range_of(metric))
    return [min(float(low), score), max(float(high), score)]


def _clopper_pearson(hits: int, count: int) -> list[float]:
    def least_share(seen: int) -> float:
        return float(special.betaincinv(seen, count - seen + 1, _TAIL)) if seen else 0.0

    return [least_share(hits), 1 - least_share(count - hits)]


def _bootstrap(
    metric: Metric,
    y_true: np.ndarray,
    predictions: Predictions,
    units: np.ndarray,
    weights: np.ndarray,
    influences: list[np.ndarray],
    repeats: float,
) -> np.ndarray | None:
    """The ends' distances from the score."""
    random = np.random.default_rng(_SEED)
    chances = _chances_to_keep(units, weights, influences, predictions.values[0].size)
    extremes = _extreme_units(units, weights, influences)
    chances[extremes] = 1
    is_kept = random.random(len(chances)) < chances
    rows, stands_for = np.flatnonzero(is_kept[units]), 1 / chances[is_kept]
    kept_y_true, kept_predictions = y_true[rows], predictions.take(rows)
    kept_weights, kept_units = weights[rows], (np.cumsum(is_kept) - 1)[units[rows]]
    # Each candidate for the pseudo-observation is a weight to add to every row.
    candidates = repeats * kept_weights * (units[rows] == extremes[:, None])
    if predictions.classes is not None:
        kept_y_true, kept_predictions = _with_pseudo_rows(metric, kept_y_true, kept_predictions)
        added = len(kept_y_true) - len(rows)
        kept_weights, kept_units = np.pad(kept_weights, (0, added)), np.pad(kept_units, (0, added))
        weight = _mistake_weight(units, weights, y_true != predictions.labels)
        candidates = linalg.block_diag(candidates, weight * np.eye(added))

    def value(by_unit: np.ndarray, pseudo: np.ndarray | float) -> float:
        return metric.value(kept_y_true, kept_predictions, kept_weights * by_unit[kept_units] + pseudo)

    try:
        pulled = np.array([value(stands_for, each) for each in candidates])
    except ValueError:  # one-against-one AUC refuses weights, where other scorers ignore them
        return None
    if not np.isfinite(pulled).all() or not np.ptp(pulled):
        return None
    budget = min(_MAX_ROWS_IN_ALL / len(kept_y_true), _MAX_CELLS_IN_ALL / kept_predictions.values.size)
    n_resamples = int(np.clip(budget, _MIN_RESAMPLES, _MAX_RESAMPLES))
    # Exponential, and evenly spaced since a few random draws of this one weight would decide an end.
    sizes = -np.log((np.arange(n_resamples) + 0.5) / n_resamples)
    chosen = [pulled.argmin(), pulled.argmax()]
    lows, highs = (
        [value(random.standard_gamma(stands_for), size * each) for size in sizes]
        for each in candidates[chosen]
    )
    ends = np.array(
        [np.quantile(lows, _TAIL, method="weibull"), np.quantile(highs, 1 - _TAIL, method="weibull")]
    )
    # A biased score, such as F1 over many small classes, is biased once more by resampling.
    bias = np.mean([lows, highs]) - pulled[chosen].mean()
    ends += np.sort([0, -2 * bias])
    return ends - value(stands_for, 0.0) if np.isfinite(ends).all() else None


def _range_of(metric: Metric) -> tuple[float, float]:
    if metric.name.startswith(_MAY_BE_NEGATIVE):
        return -1 if metric.name == "matthews_corrcoef" else -math.inf, 1
    return 0, 1 if metric.name == "brier" or metric.sign > 0 else math.inf


def _effective_count(weights: np.ndarray) -> float:
    """Kish's."""
    return round(weights.sum() ** 2 / (weights @ weights), 6) if weights.any() else 0.0


def _lacks_classes(
    metric: Metric, y_true: np.ndarray, n_classes: int, units: np.ndarray, weights: np.ndarray
) -> bool:
    """A score that is taken class by class is biased where the classes have few units each."""
    if metric.name in _BLIND_TO_CLASS_SIZES or metric.name.endswith("_micro"):
        return False
    counts = [
        _effective_count(np.bincount(units[y_true == k], weights[y_true == k])) for k in range(n_classes)
    ]
    return min(counts) < MIN_UNITS_OF_RAREST_CLASS or bool(np.median(counts) < MIN_UNITS_OF_MEDIAN_CLASS)


def _errors(y_true: np.ndarray, predictions: Predictions) -> np.ndarray:
    """Rows × outputs: residuals, or log losses. They stand in for whichever metric is asked for."""
    if predictions.classes is None:
        return np.subtract(
            predictions.values.reshape(len(y_true), -1), y_true.reshape(len(y_true), -1), dtype=float
        )
    of_true_class = np.take_along_axis(predictions.probabilities, y_true[:, None], axis=1).astype(float)
    return -np.log(of_true_class.clip(np.finfo(float).eps, 1))


def _squares(values: np.ndarray) -> np.ndarray:
    return np.square(values, dtype=float).reshape(len(values), -1).sum(axis=1)


def _independent_units(test: Dataset, errors: np.ndarray) -> np.ndarray:
    """Each row's unit. Rows of one group, or close in time, tend to err together."""
    if test.groups is not None:
        return pd.factorize(test.groups, use_na_sentinel=False)[0]
    if test.times is None:
        return np.arange(len(test))
    order = np.argsort(test.times, kind="stable")
    # Ranks, so that one large error does not hide the correlation of the rest.
    memory = max(
        _correlation_time(pd.Series(each[order]).rank().to_numpy())
        for each in (errors.sum(axis=1), _squares(errors))
    )
    length = round(max(len(order) ** 0.4, _CORRELATION_TIMES_A_STRETCH * memory))
    return pd.factorize(np.searchsorted(test.times[order], test.times) // length)[0]


def _correlation_time(series: np.ndarray) -> float:
    """How many rows in sequence are worth one independent row, by Geyer's initial positive sequence."""
    size = fft.next_fast_len(2 * len(series))
    covariances = fft.irfft(np.abs(fft.rfft(series - series.mean(), size)) ** 2, size)[: len(series) // 2 * 2]
    pairs = covariances.reshape(-1, 2).sum(axis=1)
    positive = pairs[np.logical_and.accumulate(pairs > 0)]
    return 2 * positive.sum() / covariances[0] - 1 if len(positive) else 1.0


def _influences(y_true: np.ndarray, predictions: Predictions, errors: np.ndarray) -> list[np.ndarray]:
    """Ways in which a row can sway a score, each as a size for every row. The first is its loss."""
    if predictions.classes is None:
        losses, sizes = _squares(errors), _squares(y_true)
        relative = np.divide(losses, sizes, out=np.zeros(len(y_true)), where=sizes > 0)
        return [losses, relative, _squares(y_true - y_true.mean(axis=0))]
    cells = 2 * y_true + (y_true == predictions.labels)
    return [errors[:, 0], 1 / np.bincount(cells)[cells]]


def _chances_to_keep(
    units: np.ndarray, weights: np.ndarray, influences: list[np.ndarray], width: int
) -> np.ndarray:
    """A large test set is thinned for speed. Units of rare classes, large errors or large weights stay."""
    n_units = units.max() + 1
    n_kept = max(_MIN_KEPT_UNITS, max(_MAX_KEPT_ROWS, _MIN_KEPT_A_CLASS * width) * n_units / len(units))
    if n_kept >= n_units:
        return np.ones(n_units)
    sizes = [np.ones(n_units), *(np.bincount(units, weights * each) for each in (1, *influences))]
    return np.minimum(1, n_kept * np.mean([size / size.sum() for size in sizes if size.any()], axis=0))


def _excess(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    return weights * (values - np.average(values, weights=weights))


def _design_effect(units: np.ndarray, weights: np.ndarray, losses: np.ndarray) -> float:
    """How many times the variance of the mean loss exceeds that of independent rows."""
    by_row = _excess(weights, losses)
    return max(1, _squares(np.bincount(units, by_row)).sum() / (by_row @ by_row)) if by_row.any() else 1


def _extreme_units(units: np.ndarray, weights: np.ndarray, influences: list[np.ndarray]) -> np.ndarray:
    """Those furthest above and below the mean in any influence."""
    excesses = np.array([np.bincount(units, _excess(weights, each)) for each in influences])
    return np.union1d(excesses.argmin(axis=1), excesses.argmax(axis=1))


def _repeats(metric: Metric, n_rows: float) -> float:
    """How many times an extreme unit counts, since errors have no bound and the worst may be yet to come.

    Set so that log-normal errors are covered. Absolute errors grow by the root of what squared errors do.
    """
    growth = 1.3 + 140 / n_rows
    return math.sqrt(growth) if metric.name == "mae" or "absolute" in metric.name else growth


def _mistake_weight(units: np.ndarray, weights: np.ndarray, is_wrong: np.ndarray) -> float:
    """What the mistakes of one unit weigh together: a whole unit, until those that were seen show less."""
    totals = np.bincount(units, weights)
    mistakes = np.append(np.bincount(units, weights * is_wrong), np.average(totals, weights=totals))
    return np.average(mistakes, weights=mistakes)


def _with_pseudo_rows(
    metric: Metric, y_true: np.ndarray, predictions: Predictions
) -> tuple[np.ndarray, Predictions]:
    """Adds right and wrong answers of typical confidence, for the rarest, commonest and positive class."""
    classes, probabilities = predictions.classes, predictions.probabilities
    assert classes is not None
    by_size = np.argsort(np.bincount(y_true, minlength=len(classes)))
    chosen = np.union1d(by_size[[0, -1]], [k for k, label in enumerate(classes) if label == metric.positive])
    actual, said = (each.ravel().astype(int) for each in np.meshgrid(chosen, chosen))
    confidence = max(np.median(probabilities.max(axis=1)), _MIN_CONFIDENCE)
    rest = (1 - confidence) / max(len(classes) - 1, 1)
    added = np.where(said[:, None] == np.arange(len(classes)), confidence, rest).astype(probabilities.dtype)
    ranking = None
    if len(classes) == 2:
        ranking = np.append(
            predictions.ranking, np.where(said, predictions.ranking.max(), predictions.ranking.min())
        )
    return np.append(y_true, actual), Predictions(
        np.vstack([probabilities, added]), classes, np.append(predictions.labels, said), ranking
    )
