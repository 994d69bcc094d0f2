"""Piecewise-linear embedding of numbers (Gorishniy, Rubachev and Babenko, 2022)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

_NARROWEST_BIN = 1e-6


@dataclass(frozen=True, eq=False)
class Ramps:
    """Inputs that each rise over one quantile bin of a column, and are flat outside it.

    A ramp is `clip((value - centre) * slope, low, high)`. It has mean 0 on the training rows, and is lower
    the more ramps its column has. Nets then need about a third fewer epochs than with ramps from 0 to 1.
    """

    plain_kind: ClassVar[str] = "ramps"

    columns: np.ndarray
    centres: np.ndarray
    slopes: np.ndarray
    lows: np.ndarray
    highs: np.ndarray

    @classmethod
    def learn(cls, ordered_by_column: Mapping[int, np.ndarray], bins: int) -> "Ramps":
        """From each column's sorted values. A column of one bin needs no ramp."""
        columns: list[int] = []
        shapes = [np.empty((4, 0))]
        for column, ordered in ordered_by_column.items():
            if len(edges := _bin_edges(ordered, bins)) > 2:
                columns += [column] * (len(edges) - 1)
                shapes.append(_shapes(ordered, edges))
        return cls(np.array(columns, np.int64), *np.hstack(shapes, dtype=np.float32))

    def apply(self, numbers: np.ndarray) -> np.ndarray:
        ramps = numbers.astype(np.float32, order="C").take(self.columns, axis=1)
        ramps -= self.centres
        ramps *= self.slopes
        return np.minimum(np.maximum(ramps, self.lows, out=ramps), self.highs, out=ramps)


def _bin_edges(ordered: np.ndarray, bins: int) -> np.ndarray:
    """Quantiles, except that a very common value takes one bin and leaves the others to the rest."""
    values, counts = np.unique(ordered, return_counts=True)
    if len(values) <= bins + 1:
        return values
    descending = np.sort(counts)[::-1][:bins]
    rows_left = len(ordered) - np.cumsum(descending) + descending
    rows_per_bin = (rows_left / np.arange(bins, 0, -1)).min()
    ends = np.cumsum(np.minimum(counts, rows_per_bin))
    return np.unique(values[np.searchsorted(ends, np.linspace(0, ends[-1], bins + 1))])


def _shapes(ordered: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Rows of centres, slopes, lows and highs."""
    count = len(edges) - 1
    risen, bin_of_row = np.modf(np.interp(ordered, edges, np.arange(count + 1)))
    rows_inside, risen_inside = (np.bincount(bin_of_row.astype(int), each)[:count] for each in (None, risen))
    means = (len(ordered) - np.cumsum(rows_inside) + risen_inside) / len(ordered)
    widths, height = np.maximum(np.diff(edges), _NARROWEST_BIN), min(1, 2 / np.sqrt(count))
    return np.array([edges[:-1] + means * widths, height / widths, -means * height, (1 - means) * height])
