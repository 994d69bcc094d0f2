"""Permutation importance: how much the loss rises when a column is shuffled among the rows."""

from dataclasses import dataclass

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
    before = _losses(model, outputs_of(model, data.table, n_jobs), y)[rows]
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    units = np.arange(count) if data.groups is None else pd.factorize(data.groups, use_na_sentinel=False)[0]
    pairs = _Pairs(units[rows], units[donors], weights / weights.sum(), loss_name(model) in ("rmse", "rmsle"))
    ends, step = [], max(inputs.blocks(1)[0].stop // len(rows), 1)
    for some in np.split(columns, range(step, len(columns), step)):
        shuffled = np.tile(rows, len(some)), np.tile(donors, len(some)), some.repeat(len(rows))
        after = _losses(model, with_one_replaced(model, data.table, *shuffled, n_jobs), y[shuffled[0]])
        ends += [pairs.rise(before, each) for each in after.reshape(len(some), -1)]
    frame = pd.DataFrame(ends, [inputs.names[each] for each in columns], ["importance", "low", "high"])
    return frame.sort_values("importance", ascending=False, kind="stable")


@dataclass(frozen=True)
class _Pairs:
    """For each shuffled row, its own unit and its donor's. A unit is a row, or a group if there are any."""

    owners: np.ndarray
    donors: np.ndarray
    weights: np.ndarray
    is_rooted: bool

    def rise(self, before: np.ndarray, after: np.ndarray) -> tuple[float, float, float]:
        """With its interval. A unit sways it both as an owner and as a donor."""
        (first, first_parts), (second, second_parts) = map(self._mean, (before, after))
        parts, count = second_parts - first_parts, self.owners.max() + 1
        as_owner, as_donor = (np.bincount(units, parts, count) for units in (self.owners, self.donors))
        variance = max(np.square(as_owner + as_donor).sum() - parts @ parts, as_owner @ as_owner)
        freedom = max(count - 1, 1)
        margin = stdtrit(freedom, 0.975) * np.sqrt(variance * (1 + 1 / freedom))
        return second - first, second - first - margin, second - first + margin

    def _mean(self, losses: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and each row's part in its error."""
        mean = float(self.weights @ losses)
        parts = (losses - mean) * self.weights
        return (mean**0.5, parts / (2 * mean**0.5 or 1)) if self.is_rooted else (mean, parts)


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
