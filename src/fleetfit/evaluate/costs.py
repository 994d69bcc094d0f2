"""The objectives that measure a fitted model itself. They are scorers, so they give their cost negated."""

import time
from typing import Any

import cloudpickle
import numpy as np

from fleetfit.data.table import count_rows, take_rows

SIZE, LATENCY = "size", "latency"
BYTES_A_WEIGHT = 4
_ROWS, _REPEATS = 1000, 3


def size(model: Any, X: Any = None, y: Any = None) -> float:
    """The bytes of a net's weights, or of any other model's pickle."""
    if (net := getattr(getattr(model, "model_", None), "net", None)) is not None:
        return -BYTES_A_WEIGHT * sum(weights.size + bias.size for weights, bias in net.layers)
    return -len(cloudpickle.dumps(model))


def latency(model: Any, X: Any, y: Any = None) -> float:
    """The seconds to predict 1,000 rows, at best of three."""
    rows, seconds = take_rows(X, np.arange(_ROWS) % count_rows(X)), []
    for _ in range(_REPEATS):
        started = time.perf_counter()
        model.predict(rows)
        seconds.append(time.perf_counter() - started)
    return -min(seconds)


COSTS = {SIZE: size, LATENCY: latency}
