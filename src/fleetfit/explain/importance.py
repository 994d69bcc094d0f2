"""Permutation importance: how much the loss rises when a column is shuffled among the rows."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fleetfit.data.dataset import Dataset
from fleetfit.data.targets import class_positions
from fleetfit.errors import InputError
from fleetfit.evaluate.losses import SQUARED_ERROR, Loss
from fleetfit.evaluate.metrics import find_metric, metric_of_loss
from fleetfit.explain.outputs import outputs_of, with_one_replaced
from fleetfit.explain.splicing import Inputs
from fleetfit.models.model import Model

MIN_ROWS = 10
_MAX_SHUFFLES = 10
_MIN_PROBABILITY = 1e-7


def loss_name(model: Model) -> str:
    if model.classes is None:
        return metric_of_loss(_loss(model)).name
    return "log_loss" if model.has_probabilities else "error rate"


def importances(
    model: Model, data: Dataset, most_rows: int, columns: np.ndarray | None = None, n_jobs: int | None = None
) -> pd.DataFrame:
    """With 95% intervals, largest first. Fewer rows than `most_rows` are shuffled several times."""
    inputs, random = Inputs.of(model.schema), np.random.default_rng(0)
    inputs.check_width()
    if len(data) < MIN_ROWS:
        raise InputError(f"Too few rows to shuffle: {len(data)}, and at least {MIN_ROWS} are needed.")
    columns = np.arange(len(inputs)) if columns is None else columns
    data = data.take(random.permutation(len(data))[:most_rows])
    count, y = len(data), data.y if model.classes is None else class_positions(model.classes, data.y)
    # The rows are in random order, so a turn of them is a shuffle that leaves none in place.
    turns = np.arange(1, min(most_rows // count, _MAX_SHUFFLES, count - 1) + 1)
    rows = np.tile(np.arange(count), len(turns))
    donors = (rows + turns.repeat(count)) % count
    before = _losses(model, outputs_of(model, data.table, n_jobs), y)
    rises = np.empty((len(columns), count))
    step = max(inputs.blocks(1)[0].stop // len(rows), 1)
    for first in range(0, len(columns), step):
        some = columns[first : first + step]
        shuffled = np.tile(rows, len(some)), np.tile(donors, len(some)), some.repeat(len(rows))
        after = _losses(model, with_one_replaced(model, data.table, *shuffled, n_jobs), y[shuffled[0]])
        rises[first : first + step] = after.reshape(len(some), -1, count).mean(axis=1) - before
    weights = np.ones(count) if data.weights is None else data.weights
    ends = _mean_and_interval(rises, weights / weights.sum(), data.groups)
    if loss_name(model) in ("rmse", "rmsle"):
        usual = np.average(before, weights=weights)
        ends = np.sqrt(np.maximum(usual + ends, 0)) - np.sqrt(usual)
    frame = pd.DataFrame(ends, [inputs.names[each] for each in columns], ["importance", "low", "high"])
    return frame.sort_values("importance", ascending=False, kind="stable")


def _mean_and_interval(rises: np.ndarray, weights: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Rows of one group count as one piece of evidence."""
    units = np.arange(len(weights)) if groups is None else pd.factorize(groups, use_na_sentinel=False)[0]
    means, freedom = rises @ weights, max(units.max(), 1)
    excesses = np.array([np.bincount(units, each) for each in (rises - means[:, None]) * weights])
    margins = stdtrit(freedom, 0.975) * np.sqrt(np.square(excesses).sum(axis=1) * (1 + 1 / freedom))
    return np.column_stack([means, means - margins, means + margins])


def _losses(model: Model, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of each row."""
    if model.classes is not None:
        of_true_class = outputs[np.arange(len(y)), y]
        is_graded = model.has_probabilities
        return -np.log(np.maximum(of_true_class, _MIN_PROBABILITY)) if is_graded else 1 - of_true_class
    if outputs.size != y.size:
        raise InputError(f"The model predicts {outputs.shape[1]} target(s), but the rows have {y[0].size}.")
    loss = _loss(model)
    is_halved = loss.formula == "tweedie" or loss.name == "absolute_error"  # beside the metric of its name
    return (1 + is_halved) * loss.penalties(outputs, y.reshape(outputs.shape).astype(np.float64)).mean(axis=1)


def _loss(model: Model) -> Loss:
    """The one that a regression was trained on."""
    try:
        return find_metric(model.provenance.metric or "rmse").loss
    except InputError:  # a scorer of the user's own
        return SQUARED_ERROR
