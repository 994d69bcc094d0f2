"""A coarse summary of each column of the training rows, which holds none of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from fleetfit.data.table import Table, Terms

MIN_ROWS_A_BIN = 5  # What fewer rows hold could give one of them away.
_MAX_BINS, _MAX_FACTORS, _MAX_TERMS = 64, 32, 2000
_MIN_ROWS, _MAX_ROWS, _MAX_CELLS = 500, 20_000, 400_000
_MAX_ROWS_CORRELATED = 4000
_STEPS_A_ROW = 4


@dataclass(frozen=True, eq=False)
class Summary:
    """Drift is measured against it, and explanations start from rows that are drawn from it.

    Attributes
    ----------
    n_rows : int
        The size of the sample that it describes.
    means : array of shape (bins, number columns)
        The mean of each of the equally large bins of a column's sorted values. NaN for too few values.
    shares_below : array of the same shape
        The share of the column's values that are at most that mean.
    blank_shares, lows, highs, are_whole : array
        For each number column. The range is rounded outwards.
    level_shares : list of array
        For each category: of missing values, of each level, and of unknown ones.
    term_shares : list of array
        For each kind of term of each text: the share of the rows that hold each of the commonest.
    loadings : array of shape (numbers and categories, factors)
        Times its own transpose, it approximates the columns' rank correlations.
    """

    n_rows: int
    means: np.ndarray
    shares_below: np.ndarray
    blank_shares: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    are_whole: np.ndarray
    level_shares: list[np.ndarray]
    term_shares: list[np.ndarray]
    loadings: np.ndarray

    @classmethod
    def of(cls, table: Table) -> Self | None:
        """None for a sparse matrix, whose summary could be larger than itself."""
        if sparse.issparse(table.numbers):
            return None
        width = table.numbers.shape[1] + table.codes.shape[1]
        sample = table.sample(min(max(_MAX_CELLS // max(width, 1), _MIN_ROWS), _MAX_ROWS))
        ordered = sorted_columns(sample.numbers)
        counts = np.count_nonzero(~np.isnan(ordered), axis=1)
        are_whole = ~(ordered > np.floor(ordered)).any(axis=1)
        means = np.where(are_whole, (means := _bin_means(ordered, counts)).round(), means)
        level_shares = [
            np.bincount(codes + 1, minlength=count + 2) / len(sample)
            for codes, count in zip(sample.codes.T, sample.level_counts, strict=True)
        ]
        return cls(
            len(sample),
            means,
            count_below(ordered, means) / np.maximum(counts, 1),
            1 - counts / len(sample),
            *_coarse_range(table.numbers),
            are_whole,
            level_shares,
            [each.held[:, :_MAX_TERMS].sum(axis=0) / len(sample) for each in sample.terms],
            _loadings(sample.sample(_MAX_ROWS_CORRELATED), means, level_shares),
        )

    def draw(self, count: int, like: Table) -> Table:
        """Made-up rows with these distributions and correlations: a Latin hypercube on a Gaussian copula."""
        random = np.random.default_rng(0)
        width, n_factors = self.loadings.shape
        noise = random.standard_normal((count, n_factors + width))
        noise -= noise.mean(axis=0)
        # Among so few rows, chance correlations would be taken for interactions.
        noise[:, : count - 1] = np.linalg.qr(noise[:, : count - 1])[0] * np.sqrt(count)
        own = np.sqrt(np.maximum(1 - np.square(self.loadings).sum(axis=1), 0))
        latent = noise[:, :n_factors] @ self.loadings.T + noise[:, n_factors:] * own
        ranks = latent.argsort(axis=0).argsort(axis=0)
        numbers = np.take_along_axis(self._evenly_spread(count), ranks[:, : len(self.lows)], axis=0)
        codes = np.empty((count, len(self.level_shares)), np.int32)
        for position, shares in enumerate(self.level_shares):
            places = (ranks[:, len(self.lows) + position] + 0.5) / count
            codes[:, position] = shares.cumsum().searchsorted(places) - 1
        terms = []
        for shares, kind in zip(self.term_shares, like.terms, strict=True):
            held = sparse.csr_array(random.random((count, len(shares))) < shares)
            held.resize(count, kind.held.shape[1])
            terms.append(Terms(held, kind.n_common))
        has_missing = bool(np.isnan(numbers).any())
        return Table(numbers, codes, like.level_counts, has_missing, like.is_image, tuple(terms))

    def _evenly_spread(self, count: int) -> np.ndarray:
        """So many values of each number column, blanks first and then rising."""
        places = (np.arange(count * _STEPS_A_ROW).reshape(count, -1, 1) + 0.5) / (count * _STEPS_A_ROW)
        among_filled = (places - self.blank_shares) / np.maximum(1 - self.blank_shares, 1e-9)
        bins = (among_filled * len(self.means)).clip(0, len(self.means) - 1).astype(int)
        values = self.means[bins, np.arange(len(self.lows))].mean(axis=1)
        values = np.where(self.are_whole, values.round(), values)
        return np.where(places.mean(axis=1) < self.blank_shares, np.nan, values)


def sorted_columns(numbers: np.ndarray) -> np.ndarray:
    """A row for each column, with NaN last."""
    ordered = numbers.T.astype(np.float64, order="C")
    ordered.sort()
    return ordered


def count_below(ordered: np.ndarray, points: np.ndarray) -> np.ndarray:
    """How many of a column's sorted values are at most each of its points, whatever their float width."""
    counts = np.empty(points.shape, int)
    for column, (values, own) in enumerate(zip(ordered.astype("f4"), points.T.astype("f4"), strict=True)):
        counts[:, column] = values.searchsorted(own, "right")
    return np.where(np.isnan(points), 0, counts)


def _bin_means(ordered: np.ndarray, counts: np.ndarray) -> np.ndarray:
    n_bins = min(max(ordered.shape[1] // MIN_ROWS_A_BIN, 1), _MAX_BINS)
    own_bins = np.clip(counts // MIN_ROWS_A_BIN, 1, n_bins)  # A column with many blanks repeats its bins.
    bins = np.arange(n_bins)[:, None] * own_bins // n_bins
    starts, ends = bins * counts // own_bins, (bins + 1) * counts // own_bins
    columns = np.arange(len(ordered))
    sums = np.zeros((len(ordered), ordered.shape[1] + 1))
    np.cumsum(ordered, axis=1, out=sums[:, 1:])
    means = (sums[columns, ends] - sums[columns, starts]) / np.maximum(ends - starts, 1)
    means = means.clip(ordered[columns, starts], ordered[columns, ends - 1])  # exact where all are equal
    return np.where(counts < MIN_ROWS_A_BIN, np.nan, means)


def _coarse_range(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lows, highs = np.fmin.reduce(numbers).astype(np.float64), np.fmax.reduce(numbers).astype(np.float64)
    steps = 10 ** np.floor(np.log10(np.where(highs > lows, highs - lows, np.abs(lows) + 1) / 3))
    return np.floor(lows / steps) * steps, np.ceil(highs / steps) * steps


def _loadings(sample: Table, means: np.ndarray, level_shares: list[np.ndarray]) -> np.ndarray:
    """By a randomised range finder, which is exact for a table no wider than the factors are many."""
    ranks = np.empty((means.shape[1] + len(level_shares), len(sample)))
    for column, (values, points) in enumerate(zip(sample.numbers.T, means.T, strict=True)):
        ranks[column] = np.where(np.isnan(values), -1, points.searchsorted(values))
    for column, (codes, shares) in enumerate(zip(sample.codes.T, level_shares, strict=True), means.shape[1]):
        ranks[column] = (shares.cumsum() - shares / 2)[codes + 1]
    ranks -= ranks.mean(axis=1, keepdims=True)
    ranks /= np.maximum(np.linalg.norm(ranks, axis=1, keepdims=True), 1e-9)
    n_factors = min(_MAX_FACTORS, len(ranks), len(sample) // (2 * MIN_ROWS_A_BIN))
    probes = ranks @ np.random.default_rng(0).standard_normal((len(sample), n_factors))
    return (ranks @ np.linalg.qr(ranks.T @ probes)[0]).astype(np.float32)
