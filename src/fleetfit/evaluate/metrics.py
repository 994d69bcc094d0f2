"""Metrics by name. The common ones are computed here, without the checks that slow down scikit-learn."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter, signature
from typing import Any, Literal

import numpy as np
from sklearn.metrics import (
    get_scorer,
    get_scorer_names,
    make_scorer,
    mean_pinball_loss,
    mean_tweedie_deviance,
)

from fleetfit.data.roles import CLASSIFICATION, REGRESSION
from fleetfit.data.targets import positive_class
from fleetfit.errors import InputError, unknown_name
from fleetfit.evaluate.losses import SQUARED_ERROR, Loss
from fleetfit.evaluate.predictions import Predictions

Weights = np.ndarray | None
WEIGHTS = "sample_weight"


@dataclass(frozen=True)
class Metric:
    """A measure of predictions against the encoded target, which is class positions or regression values.

    Predictions are a `Predictions`, or an array: probabilities with a column for every class, or values.
    """

    name: str
    sign: int  # -1 for a loss: its score is its value negated
    needs: Literal["labels", "probabilities", "values", "any"]
    formula: Callable[[np.ndarray, Predictions, Weights], float]
    positive: Any = None  # the label that the caller named as the positive class
    loss: Loss = SQUARED_ERROR  # what a regression trains on to do well by it

    @property
    def task(self) -> str | None:
        """The one that it implies, if any."""
        if self.needs == "values" or self.loss != SQUARED_ERROR:
            return REGRESSION
        return None if self.needs == "any" else CLASSIFICATION

    def scorer(self) -> Callable[..., float]:
        """Scikit-learn's scorer of the same thing, for targets that the formula does not cover."""
        name = next((long for long, short in _ALIASES.items() if short == self.name), self.name)
        return get_scorer(name if self.sign > 0 else f"neg_{name}")

    def with_positive(self, label: Any) -> "Metric":
        """Unchanged if it has no use for a positive class, or has one already."""
        if label is None or self.positive is not None or self.name not in _OF_ONE_CLASS:
            return self
        return replace(self, formula=partial(_OF_ONE_CLASS[self.name], positive=label), positive=label)

    def for_classes(self, classes: np.ndarray, encoded: np.ndarray) -> "Metric":
        """With the rarer of two classes as the positive one, unless it was named or a label means yes."""
        if len(classes) != 2:
            return self
        labels = classes.tolist()
        position = positive_class(labels, np.bincount(encoded, minlength=2).tolist())
        return self if position == positive_class(labels) else self.with_positive(labels[position])

    def value(
        self, y_true: np.ndarray, predictions: Predictions | np.ndarray, weights: Weights = None
    ) -> float:
        """In the metric's natural sign."""
        if not isinstance(predictions, Predictions):
            predictions = Predictions(predictions)
        return float(self.formula(y_true, predictions, weights))

    def score(
        self, y_true: np.ndarray, predictions: Predictions | np.ndarray, weights: Weights = None
    ) -> float:
        """In scikit-learn's sign: higher is better."""
        return self.sign * self.value(y_true, predictions, weights)


def find_metric(name: str, positive: Any = None) -> Metric:
    """A metric by its short name or by any of scikit-learn's scorer names, with or without `neg_`.

    Parameters
    ----------
    name : str
        Also "poisson", "gamma" and "rmsle"; "tweedie", of power 1.5 or as in "tweedie:1.2"; and the loss of a
        quantile, as in "pinball:0.9".
    positive : label, default=None
        The class that f1, precision, recall, jaccard and average_precision measure. Others ignore it.

    Examples
    --------
    >>> find_metric("neg_root_mean_squared_error").name
    'rmse'
    >>> scoring = find_metric("f1", positive="fraud")
    """
    bare = name.removeprefix("neg_")
    if bare == "roc_auc_ovr":  # Unlike roc_auc, it never asks for a decision function.
        return replace(METRICS["auc"], formula=partial(_of_ranking, _area_under_roc, by_probabilities=True))
    if (metric := METRICS.get(_ALIASES.get(bare, bare))) is not None:
        return metric.with_positive(positive)
    if (family := bare.partition(":")[0]) in _WITH_A_PARAMETER:
        return _with_parameter(family, bare.partition(":")[2])
    bare, scorer_names = _SHORT_NAMES.get(bare, bare), get_scorer_names()
    for scorer_name, sign in ((bare, 1), (f"neg_{bare}", -1)):
        if scorer_name in scorer_names:
            return metric_of_scorer(bare, get_scorer(scorer_name), sign)
    raise unknown_name(
        "metric",
        name,
        [
            *METRICS,
            *_SHORT_NAMES,
            *_WITH_A_PARAMETER,
            *(each for each in scorer_names if each not in METRICS),
        ],
    )


def metric_of_scorer(name: str, scorer: Callable[..., float], sign: int = 1) -> Metric:
    return Metric(name, sign, "any", partial(_by_scorer, scorer, sign), loss=_loss_of(scorer))


def metric_of_loss(loss: Loss) -> Metric:
    names = {"squared_error": "rmse", "absolute_error": "mae", "squared_log_error": "rmsle"}
    names |= {"quantile": f"pinball:{loss.parameter}", "tweedie": f"tweedie:{loss.parameter}"}
    return find_metric(names.get(loss.name, loss.name))


def with_quantile(metric: Any, quantile: float | None) -> Any:
    """The metric, or the name of the one that a quantile calls for."""
    if quantile is None:
        return metric
    name = metric_of_loss(Loss("quantile", quantile)).name
    if metric not in (None, "pinball", name):
        raise InputError("--quantile is scored by its pinball loss, so give it no other metric.")
    return name


def _with_parameter(family: str, text: str) -> Metric:
    function, keyword, default = _WITH_A_PARAMETER[family]
    try:
        value = float(text or default)
    except ValueError:
        raise InputError(f"Write the metric as {family}:{default}, with a number after the colon.") from None
    scorer = make_scorer(function, greater_is_better=False, **{keyword: value})
    loss = Loss("quantile" if family == "pinball" else family, value)
    return replace(metric_of_scorer(f"{family}:{value}", scorer, -1), loss=loss)


def _loss_of(scorer: Any) -> Loss:
    """For what `make_scorer` made of one of scikit-learn's metrics. It has no public way to tell."""
    name, given = (
        getattr(getattr(scorer, "_score_func", None), "__name__", ""),
        getattr(scorer, "_kwargs", {}),
    )
    if "pinball" in name:
        return Loss("quantile", given.get("alpha", 0.5))
    if "tweedie" in name and (power := given.get("power", 0)) >= 1:
        return Loss("poisson" if power == 1 else "tweedie" if power < 2 else "gamma", power)
    words = {
        "poisson": "poisson",
        "gamma": "gamma",
        "log_error": "squared_log_error",
        "absolute": "absolute_error",
    }
    return next((Loss(loss) for word, loss in words.items() if word in name), SQUARED_ERROR)


def taken_by(scorer: Callable[..., Any], metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The metadata that a scorer or a `score` method has parameters for. None counts as not given."""
    given = {name: value for name, value in metadata.items() if value is not None}
    if hasattr(scorer, "_score_func"):  # Made by `make_scorer`, which hands its metric only weights.
        scorer, given = scorer._score_func, {name: given[name] for name in given.keys() & {WEIGHTS}}
    parameters = signature(scorer).parameters.values() if given else ()
    names = [WEIGHTS if each.kind is Parameter.VAR_KEYWORD else each.name for each in parameters]
    return {name: given[name] for name in names if name in given}


def _by_scorer(
    scorer: Any, sign: int, y_true: np.ndarray, predictions: Predictions, weights: Weights
) -> float:
    return sign * predictions.apply(scorer, y_true, **taken_by(scorer, {WEIGHTS: weights}))


def _mean(values: np.ndarray, weights: Weights) -> Any:
    if weights is None:
        return values.sum(axis=0, dtype=np.float64) / len(values)
    return np.average(values, axis=0, weights=weights)


def _accuracy(y_true: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    return _mean(y_true == predictions.labels, weights)


def _class_counts(y_true: np.ndarray, predictions: Predictions, weights: Weights) -> list[np.ndarray]:
    """For each class, the weight of its rows, of the rows predicted as it, and of those that are both."""
    labels = predictions.labels
    n_classes = max(y_true.max(), labels.max(), 1) + 1
    weights = np.ones(len(y_true)) if weights is None else weights
    counted = ((y_true, weights), (labels, weights), (y_true, weights * (y_true == labels)))
    return [np.bincount(rows, each, n_classes) for rows, each in counted]


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)


def _balanced_accuracy(y_true: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    actual, _, hits = _class_counts(y_true, predictions, weights)
    return _ratio(hits, actual)[actual > 0].mean()


def _positive_position(classes: Any, positive: Any) -> int | None:
    """None stands for the mean over the classes: there are more than two, and none was named."""
    labels = list(classes)
    if positive is not None:
        if positive not in labels:
            raise unknown_name("positive class", positive, labels)
        return labels.index(positive)
    if len(labels) > 2:
        return None
    return positive_class(labels)


def _f_measure(
    shares: tuple[float, float, float],
    y_true: np.ndarray,
    predictions: Predictions,
    weights: Weights,
    positive: Any = None,
    is_macro: bool = False,
) -> float:
    """A class's hits, over these shares of its actual rows, its predicted rows and its hits."""
    actual, predicted, hits = _class_counts(y_true, predictions, weights)
    by_class = _ratio(hits, np.dot(shares, [actual, predicted, hits]))
    position = _positive_position(
        range(len(hits)) if predictions.classes is None else predictions.classes, positive
    )
    if is_macro or position is None:
        is_present = np.bincount(np.append(y_true, predictions.labels), minlength=len(hits)) > 0
        return by_class[is_present].mean()
    return by_class[position] if position < len(by_class) else 0.0


def _log_loss(y_true: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    probabilities = predictions.probabilities
    tiny = np.finfo(probabilities.dtype).eps
    of_true_class = probabilities[np.arange(len(y_true)), y_true].astype(np.float64)
    return -_mean(np.log(of_true_class.clip(tiny, 1 - tiny)), weights)


def _brier(y_true: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    errors = predictions.probabilities.astype(np.float64)
    errors[np.arange(len(y_true)), y_true] -= 1
    return _mean(np.square(errors).sum(axis=1), weights) / (2 if errors.shape[1] == 2 else 1)


def _of_ranking(
    area: Callable[[np.ndarray, np.ndarray], float],
    y_true: np.ndarray,
    predictions: Predictions,
    weights: Weights,
    positive: Any = None,
    by_probabilities: bool = False,
) -> float:
    """An area under a curve: the positive class's, or the mean of each class present against the rest."""
    classes = (
        range(predictions.probabilities.shape[1]) if predictions.classes is None else predictions.classes
    )
    position = _positive_position(classes, positive)
    weights = np.ones(len(y_true)) if weights is None else weights
    areas = []
    for each in np.unique(y_true) if position is None else [position]:
        ranking = (
            (2 * each - 1) * predictions.ranking
            if len(classes) == 2 and not by_probabilities
            else predictions.probabilities[:, each]
        )
        _, level = np.unique(-ranking, return_inverse=True)
        by_level = (
            np.bincount(level, weights * (y_true == each)),
            np.bincount(level, weights * (y_true != each)),
        )
        areas.append(math.nan if np.isnan(ranking).any() else area(*by_level))
    return float(np.mean(areas))


def _area_under_roc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """From the weights of both kinds of row at each distinct rank, the highest first."""
    pairs = positives.sum() * negatives.sum()
    return (negatives * (positives.cumsum() - positives / 2)).sum() / pairs if pairs else math.nan


def _average_precision(positives: np.ndarray, negatives: np.ndarray) -> float:
    precisions = _ratio(positives.cumsum(), (positives + negatives).cumsum())
    return (positives * precisions).sum() / positives.sum() if positives.any() else 0.0


def _errors(y_true: np.ndarray, predictions: Predictions) -> np.ndarray:
    """Rows × outputs."""
    return np.subtract(
        predictions.values.reshape(len(y_true), -1), y_true.reshape(len(y_true), -1), dtype=float
    )


def _mse(y_true: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    return _mean(np.square(_errors(y_true, predictions)), weights).mean()


def _rmse(y_true: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    return np.sqrt(_mean(np.square(_errors(y_true, predictions)), weights)).mean()


def _mae(y_true: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    return _mean(np.abs(_errors(y_true, predictions)), weights).mean()


def _r2(y_true: np.ndarray, predictions: Predictions, weights: Weights) -> float:
    if len(y_true) < 2:
        return math.nan
    columns = y_true.reshape(len(y_true), -1)
    unexplained = _mean(np.square(_errors(y_true, predictions)), weights)
    variance = _mean(np.square(columns - _mean(columns, weights)), weights)
    return np.where(variance > 0, 1 - _ratio(unexplained, variance), 1.0 - np.sign(unexplained)).mean()


_OF_ONE_CLASS = {
    "f1": partial(_f_measure, (0.5, 0.5, 0)),
    "precision": partial(_f_measure, (0, 1, 0)),
    "recall": partial(_f_measure, (1, 0, 0)),
    "jaccard": partial(_f_measure, (1, 1, -1)),
    "average_precision": partial(_of_ranking, _average_precision),
}
METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", 1, "labels", _accuracy),
        Metric("balanced_accuracy", 1, "labels", _balanced_accuracy),
        *(
            Metric(name, 1, "labels", _OF_ONE_CLASS[name])
            for name in ("f1", "precision", "recall", "jaccard")
        ),
        Metric("f1_macro", 1, "labels", partial(_f_measure, (0.5, 0.5, 0), is_macro=True)),
        Metric("average_precision", 1, "probabilities", _OF_ONE_CLASS["average_precision"]),
        Metric("log_loss", -1, "probabilities", _log_loss),
        Metric("brier", -1, "probabilities", _brier),
        Metric("auc", 1, "probabilities", partial(_of_ranking, _area_under_roc)),
        Metric("rmse", -1, "values", _rmse),
        Metric("mse", -1, "values", _mse),
        Metric("mae", -1, "values", _mae, loss=Loss("absolute_error")),
        Metric("r2", 1, "values", _r2),
    )
}
_ALIASES = {
    "brier_score": "brier",
    "roc_auc": "auc",
    "root_mean_squared_error": "rmse",
    "mean_squared_error": "mse",
    "mean_absolute_error": "mae",
}
_SHORT_NAMES = {
    "poisson": "mean_poisson_deviance",
    "gamma": "mean_gamma_deviance",
    "rmsle": "root_mean_squared_log_error",
}
_WITH_A_PARAMETER = {
    "pinball": (mean_pinball_loss, "alpha", 0.5),
    "tweedie": (mean_tweedie_deviance, "power", 1.5),
}
