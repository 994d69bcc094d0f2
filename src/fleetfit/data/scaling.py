"""Ways to bring a table's numbers to the range that a net trains well on."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fleetfit.data.table import Matrix, Table, dense, row_blocks, take_rows, tiles, without_missing

_NARROWEST_BIN = 1e-6
_MIN_PIXELS = 64
_MAX_SAMPLED_ROWS = 50_000
_MAX_SAMPLED_VALUES = 4_000_000
_MAX_FOLDED_DECADES, _MAX_FOLDED_DEVIATIONS = 15, 10
_QUARTILES_PER_DEVIATION = 1.349  # in a normal distribution


@dataclass(frozen=True, eq=False)
class Ramps:
    """Inputs that each rise over one quantile bin of a column, and are flat outside it.

    This is the piecewise-linear embedding of Gorishniy, Rubachev and Babenko (2022).
    A ramp is `clip((value - centre) * slope, low, high)`. It has mean 0 on the training rows, and is lower
    the more ramps its column has. Nets then need about a third fewer epochs than with ramps from 0 to 1.
    """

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


@dataclass(frozen=True, eq=False)
class SharedScale:
    """One factor for all columns, as for pixels. Zeros stay zero, and missing values become zero."""

    width: int
    factor: float

    @property
    def usual_entries(self) -> int:
        return self.width

    def apply(self, numbers: np.ndarray, has_missing: bool, out: np.ndarray) -> None:
        out[:] = (without_missing(numbers) if has_missing else numbers) * np.float32(self.factor)


@dataclass(frozen=True, eq=False)
class ColumnScale:
    """Each column is filled, shifted, scaled and optionally clipped, and extra columns follow.

    The extra columns are a flag for each column that had missing values, then the embedding's ramps.
    """

    fills: np.ndarray
    shifts: np.ndarray
    factors: np.ndarray
    clip: float | None
    flagged_columns: np.ndarray
    ramps: Ramps

    @property
    def width(self) -> int:
        return len(self.factors) + len(self.flagged_columns) + len(self.ramps.columns)

    @property
    def usual_entries(self) -> int:
        """How many of a row's inputs are not zero, if nothing is missing."""
        return self.width - len(self.flagged_columns)

    @property
    def keeps_zeros(self) -> bool:
        """Whether scaling the stored values of a sparse matrix is all there is to do."""
        return self._is_affine and not (self.shifts.any() or self.fills.any())

    @property
    def is_foldable(self) -> bool:
        """Whether float32 weights can take over shifts and factors with no loss of precision that shows."""
        are_moderate = np.abs(np.log10(self.factors)) < _MAX_FOLDED_DECADES
        are_near_zero = np.abs(self.shifts * self.factors) < _MAX_FOLDED_DEVIATIONS
        return self._is_affine and bool((are_moderate & are_near_zero).all())

    @property
    def _is_affine(self) -> bool:
        return self.clip is None and self.width == len(self.factors)

    def filled(self, numbers: np.ndarray, has_missing: bool) -> np.ndarray:
        return np.where(np.isnan(numbers), self.fills, numbers) if has_missing else numbers

    def apply(self, numbers: np.ndarray, has_missing: bool, out: np.ndarray) -> None:
        first_flag, first_ramp = len(self.factors), len(self.factors) + len(self.flagged_columns)
        scaled = numbers - self.shifts
        if has_missing:
            np.copyto(scaled, self.fills - self.shifts, where=np.isnan(scaled))
        scaled *= self.factors
        out[:, :first_flag] = (
            scaled if self.clip is None else scaled / np.sqrt(1 + np.square(scaled / self.clip))
        )
        if len(self.flagged_columns):
            out[:, first_flag:first_ramp] = has_missing and np.isnan(numbers[:, self.flagged_columns])
        if len(self.ramps.columns):
            out[:, first_ramp:] = self.ramps.apply(scaled)


def learn_scale(
    table: Table, rows: np.ndarray, scaling: str, clip: float | None, bins: int
) -> SharedScale | ColumnScale:
    """Images and sparse matrices keep their zeros, whatever the options say."""
    if (peak := pixel_peak(table, rows)) is not None:
        return SharedScale(table.numbers.shape[1], 1 / peak)
    if sparse.issparse(table.numbers):
        return _learn_sparse_scale(table, rows)
    return _learn_column_scale(table, rows, scaling, clip, bins)


def pixel_peak(table: Table, rows: np.ndarray) -> float | None:
    """The value of a full pixel, or None if the numbers are not pixels."""
    numbers = table.numbers
    if table.is_image and numbers.dtype == np.uint8:
        return 255.0 if numbers.max() > 1 else 1.0
    if not table.is_image and numbers.shape[1] < _MIN_PIXELS:
        return None
    if not (table.is_image or _look_like_pixels(_sample(numbers, rows, most_rows=500))):
        return None
    blocks = (numbers[rows[block]] for block in row_blocks(len(rows), numbers.shape[1] // 8))
    values = (block.data if sparse.issparse(block) else block for block in blocks)
    peak = max(float(np.fmax.reduce(np.abs(each), axis=None, initial=0)) for each in values)
    return 255.0 if 127 < peak <= 255 else peak or 1.0


def _look_like_pixels(sample: Matrix) -> bool:
    """Many columns on one scale from zero up, which hold either bytes, or shades and many zeros."""
    if not sample.min() >= 0:
        return False
    peaks = dense(sample.max(axis=0)).ravel()
    is_bright = peaks > peaks.max() / 2
    enough = max(int(np.count_nonzero(peaks)), _MIN_PIXELS) / 2
    if is_bright.sum() < enough:
        return False
    sample = dense(sample)
    if 224 < peaks.max() <= 255 and (sample == sample.round()).all():
        return True
    is_shaded = ((sample > 0) & (sample < peaks)).any(axis=0)
    return bool((is_bright & is_shaded).sum() >= enough and np.mean(sample == 0) >= 0.25)


def _sample(numbers: Matrix, rows: np.ndarray, most_rows: int = _MAX_SAMPLED_ROWS) -> Matrix:
    count = min(most_rows, max(16, _MAX_SAMPLED_VALUES // max(numbers.shape[1], 1)))
    if len(rows) > count:
        rows = rows[np.sort(np.random.default_rng(0).integers(len(rows), size=count))]
    return take_rows(numbers, rows)


def _learn_sparse_scale(table: Table, rows: np.ndarray) -> ColumnScale:
    numbers = table.numbers
    peaks = np.zeros(numbers.shape[1], numbers.dtype.type)
    for block in row_blocks(len(rows), numbers.nnz // numbers.shape[0]):
        part = numbers[rows[block]]
        sizes = np.abs(np.nan_to_num(part.data) if table.has_missing else part.data)
        # Unless both share one dtype object, as unpickled arrays do not, `at` is many times slower.
        np.maximum.at(peaks, part.indices, sizes.view(peaks.dtype))
    zeros, none = np.zeros(len(peaks)), np.empty(0, np.int64)
    return ColumnScale(zeros, zeros, _reciprocals(peaks), None, none, Ramps.learn({}, 0))


def _learn_column_scale(
    table: Table, rows: np.ndarray, scaling: str, clip: float | None, bins: int
) -> ColumnScale:
    means, deviations, gaps, is_binary = _moments(table, rows)
    fills, shifts, spreads = means, means, deviations
    samples = {}
    if scaling == "robust" or bins or gaps.any():
        ordered = _sample(table.numbers, rows).T.astype(np.float64, order="C", copy=False)
        ordered.sort()  # NaN sorts last
        counts = np.count_nonzero(~np.isnan(ordered), axis=1)
        lower, fills, upper = (_quantiles(ordered, counts, share, means) for share in (0.25, 0.5, 0.75))
        if scaling == "robust":
            shifts = fills
            spreads = np.where(upper > lower, (upper - lower) / _QUARTILES_PER_DEVIATION, deviations)
        if bins:
            samples = {int(at): ordered[at, : counts[at]] for at in np.flatnonzero(~is_binary)}
    shifts, factors = np.where(is_binary, 0, shifts), np.where(is_binary, 1, _reciprocals(spreads))
    ramps = Ramps.learn({at: (values - shifts[at]) * factors[at] for at, values in samples.items()}, bins)
    return ColumnScale(fills, shifts, factors, clip, np.flatnonzero(gaps), ramps)


def _moments(table: Table, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each column's mean, deviation, count of missing values, and whether it holds only 0 and 1."""
    width = table.numbers.shape[1]
    sums, squares, gaps = np.zeros((3, width))
    is_binary = np.ones(width, bool)
    origins = np.full(width, np.nan)  # a value of each column: sums around it keep their precision
    for columns, tile in tiles(table.numbers, rows):
        values, origin, may_be_binary = (
            tile.astype(np.float64, copy=False),
            origins[columns],
            is_binary[columns],
        )
        if np.isnan(origin).any():
            np.copyto(origin, np.fmax.reduce(values), where=np.isnan(origin))
        for part in (values[:16], values):  # The first rows rule out most columns.
            if may_be_binary.any():
                candidates = part[:, may_be_binary]
                may_be_binary[may_be_binary] = ~(np.abs(candidates * (candidates - 1)) > 0).any(axis=0)
        values -= origin
        if table.has_missing and (missing := np.isnan(values)).any():
            has_gaps = missing.any(axis=0)
            gaps[columns][has_gaps] += missing[:, has_gaps].sum(axis=0)
            np.copyto(values, 0, where=missing)
        sums[columns] += np.einsum("ij->j", values)
        squares[columns] += np.einsum("ij,ij->j", values, values)
    counts = np.maximum(len(rows) - gaps, 1)
    offsets = sums / counts
    means = np.where(np.isnan(origins), 0, origins) + offsets
    deviations = np.sqrt(np.maximum(squares / counts - offsets**2, 0))
    is_rounding = deviations <= 1e-14 * np.abs(means)
    return means, np.where(is_rounding, 0, deviations), gaps, is_binary


def _quantiles(ordered: np.ndarray, counts: np.ndarray, share: float, if_empty: np.ndarray) -> np.ndarray:
    columns, position = np.arange(len(ordered)), np.maximum(counts - 1, 0) * share
    below, above = ordered[columns, position.astype(int)], ordered[columns, np.ceil(position).astype(int)]
    return np.where(counts > 0, below + (above - below) * (position % 1), if_empty)


def _reciprocals(spreads: np.ndarray) -> np.ndarray:
    return 1 / np.where(spreads > 0, spreads, 1).astype(np.float64)
