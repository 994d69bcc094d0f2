"""95% intervals for a score on test rows."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

_MOST_RESAMPLES, _FEWEST_FOR_PERCENTILES, _FEWEST_RESAMPLES = 1000, 200, 40
_MOST_ROWS_A_RESAMPLE, _FEWEST_UNITS_A_RESAMPLE = 20_000, 30
_ROWS_IN_ALL, _CELLS_IN_ALL = 2e6, 2e8


def wilson(share: float, count: int) -> list[float]:
    z = special.ndtri(0.975)
    middle = share + z**2 / (2 * count)
    half = z * math.sqrt(share * (1 - share) / count + z**2 / (4 * count**2))
    return [float(np.clip((middle + side * half) / (1 + z**2 / count), 0, 1)) for side in (-1, 1)]


def bootstrap(
    score: float, units: np.ndarray, width: int, score_rows: Callable[[np.ndarray], float | None]
) -> list[float] | None:
    """Resamples the units that rows belong to. Each row has `width` predictions.

    From a large test set only some units are drawn, and the spread is scaled to the full number.
    """
    sizes, by_unit = np.bincount(units), np.argsort(units, kind="stable")
    n_units, ends = len(sizes), np.cumsum(sizes)
    n_drawn = min(n_units, max(_FEWEST_UNITS_A_RESAMPLE, n_units * _MOST_ROWS_A_RESAMPLE // len(units)))
    n_resamples = _count_resamples(n_drawn * len(units) / n_units, width)
    random = np.random.default_rng(0)

    def resampled_rows() -> np.ndarray:
        drawn = random.integers(n_units, size=n_drawn)
        if n_units == len(units):
            return drawn
        lengths = sizes[drawn]
        return by_unit[np.repeat(ends[drawn] - np.cumsum(lengths), lengths) + np.arange(lengths.sum())]

    scores = [each for _ in range(n_resamples) if (each := score_rows(resampled_rows())) is not None]
    if len(scores) < n_resamples / 2:
        return None
    offsets = _offsets(np.array(scores) - score, n_units, n_resamples >= _FEWEST_FOR_PERCENTILES)
    low, high = score + offsets * math.sqrt(n_drawn / n_units)
    return [min(float(low), score), max(float(high), score)]


def _count_resamples(n_rows: float, width: int) -> int:
    by_rows = np.clip(_ROWS_IN_ALL / n_rows, _FEWEST_FOR_PERCENTILES, _MOST_RESAMPLES)
    return int(np.clip(_CELLS_IN_ALL / (n_rows * width), _FEWEST_RESAMPLES, by_rows))


def _offsets(changes: np.ndarray, n_units: int, by_percentiles: bool) -> np.ndarray:
    """The ends' distances from the score, widened for few units as in Hesterberg's expanded interval."""
    reach = math.sqrt(n_units / (n_units - 1)) * special.stdtrit(n_units - 1, 0.975)
    if by_percentiles:
        return np.quantile(changes, special.ndtr([-reach, reach]))
    # Too few resamples show no tails, but they do show the spread. Student's t allows for its error.
    reach *= special.stdtrit(len(changes) - 1, 0.975) / special.ndtri(0.975)
    return np.array([-reach, reach]) * changes.std(ddof=1)
