"""What an engine needs to score a net by itself, without coming back to Python."""

import math

import numpy as np

from fleetfit.engines.nets.cpu import structs
from fleetfit.engines.nets.cpu.inputs import padded_order
from fleetfit.engines.nets.formulas.racing import METRICS


class Scorer:
    """One of `METRICS` on some rows of the examples. All nets on a fold share one.

    `truths` are class numbers, or the values of one regression target. That is predicted as the output
    times `scale`, plus `offset`, and no less than `floor`.
    """

    def __init__(
        self,
        metric: str,
        rows: np.ndarray,
        truths: np.ndarray,
        weights: np.ndarray | None,
        scale: float = 1.0,
        offset: float = 0.0,
        floor: float = -math.inf,
    ) -> None:
        self.rows, self.truths = padded_order(rows), np.array(truths, np.float64).reshape(len(rows))
        self.weights = None if weights is None else np.array(weights, np.float64)
        spread = np.square(self.truths - np.average(self.truths, weights=weights))
        self.record = structs.Scorer(
            metric=METRICS.index(metric),
            rows=self.rows.ctypes.data,
            count=len(rows),
            truths=self.truths.ctypes.data,
            weights=0 if self.weights is None else self.weights.ctypes.data,
            total_weight=len(rows) if self.weights is None else self.weights.sum(),
            scale=scale,
            offset=offset,
            floor=floor,
            variance=np.average(spread, weights=weights),
        )
