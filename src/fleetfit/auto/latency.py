"""The bound on prediction time: seconds for 1,000 rows on one core of this machine."""

import math
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fleetfit.auto.blend import Predictor
from fleetfit.data.features import Features
from fleetfit.errors import InputError
from fleetfit.evaluate.problem import count_rows, take_rows

_ROWS = 1000
_SAFETY_FACTOR = 1.5  # models are timed alone, with warm caches


class Latency:
    def __init__(self, limit: float | None, features: Features, X: Any) -> None:
        self.is_bounded = limit is not None
        self.seconds_for_models = math.inf
        self._limit, self._fastest = limit, math.inf
        if limit is not None:
            sample = take_rows(X, np.arange(_ROWS) % count_rows(X))
            self._table = features.transform(sample)
            self._seconds_for_table = _seconds(lambda: features.transform(sample))
            self.seconds_for_models = limit - self._seconds_for_table
            if self.seconds_for_models <= 0:
                raise self.error("reading their columns alone", 0.0)

    def measure(self, model: Predictor) -> float:
        return _seconds(lambda: model.predict(self._table)) if self.is_bounded else 0.0

    def count_allowed(self, seconds: float, n_models: int) -> int:
        """How many of a trial's fold models stay within the bound."""
        self._fastest = min(self._fastest, seconds)
        return min(n_models, int(self.seconds_for_models / seconds)) if self.is_bounded else n_models

    def error(self, what: str = "the fastest model found", seconds: float | None = None) -> InputError:
        needed = self._seconds_for_table + (self._fastest if seconds is None else seconds)
        return InputError(
            f"max_latency allows {self._limit:g} s for {_ROWS:,} rows, but {what} takes {needed:.2g} s."
        )


def _seconds(job: Callable[[], object]) -> float:
    with threadpool_limits(1, user_api="blas"):
        return _SAFETY_FACTOR * min(timeit.repeat(job, number=1, repeat=2))
