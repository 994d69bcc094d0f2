"""What a run says of its model's columns unasked, in about a second."""

import math
import time
from typing import Any

import numpy as np

from fleetfit.data.dataset import Dataset
from fleetfit.explain.effects import MAX_BINS, effect_curve
from fleetfit.explain.importance import MIN_ROWS, importances, loss_name
from fleetfit.explain.outputs import outputs_of, sensitivities
from fleetfit.explain.splicing import Inputs
from fleetfit.models.model import Model

_SECONDS_TO_SHUFFLE, _SECONDS_TO_SCREEN, _SECONDS_FOR_CURVES = 0.6, 0.25, 0.2
_MAX_COLUMNS, _MAX_COLUMNS_SHUFFLED, _MAX_CURVES = 1000, 24, 6
_MAX_ROWS, _MAX_ROWS_A_CURVE, _ROWS_TIMED, _MAX_ROWS_BINNED = 2048, 256, 256, 20_000


def overview(model: Model, held_out: Dataset, train: Dataset) -> dict[str, Any] | None:
    """Importance on `held_out`, and the leaders' effect curves. None for images and very wide tables."""
    inputs, table = Inputs.of(model.schema), held_out.table
    is_pixels = table.is_image or (model.schema.pixel_peak is not None and not model.schema.has_names)
    if model.classes is not None:
        held_out = held_out.take(np.flatnonzero(np.isin(held_out.y, model.classes)))
    if is_pixels or len(inputs) > _MAX_COLUMNS or len(held_out) < MIN_ROWS:
        return None
    timed, started = table.take(np.resize(np.arange(len(table)), _ROWS_TIMED)), time.perf_counter()
    outputs_of(model, timed)
    rows_a_second = _ROWS_TIMED / (time.perf_counter() - started)
    columns = np.arange(len(inputs))
    if len(columns) > _MAX_COLUMNS_SHUFFLED:
        few = table.sample(_within(_SECONDS_TO_SCREEN * rows_a_second / len(columns), 4, _MAX_ROWS_A_CURVE))
        columns = np.sort(np.argsort(-sensitivities(model, few, columns))[:_MAX_COLUMNS_SHUFFLED])
    most_rows = _within(_SECONDS_TO_SHUFFLE * rows_a_second / len(columns), 2 * MIN_ROWS, _MAX_ROWS)
    found = importances(model, held_out, most_rows, columns)
    by_members = rows_a_second * len(model.predictor.parts())
    n_rows = _within(_SECONDS_FOR_CURVES * by_members / (_MAX_CURVES * MAX_BINS), 16, _MAX_ROWS_A_CURVE)
    binned = train.table.sample(_MAX_ROWS_BINNED)
    leading = [inputs.names.index(name) for name in found.index[found["importance"] > 0][:_MAX_CURVES]]
    return {
        "loss": loss_name(model),
        "rows": min(most_rows, len(held_out)),
        "is_quantity": model.classes is None,
        "n_columns": len(inputs),
        "importance": [{"column": str(name), **row} for name, row in found.to_dict("index").items()],
        "effects": list(filter(None, (effect_curve(model, binned, column, n_rows) for column in leading))),
    }


def _within(affordable: float, least: int, most: int) -> int:
    """A power of two, so that the figures seldom vary with the machine's mood."""
    return int(np.clip(2 ** round(math.log2(affordable)), least, most))
