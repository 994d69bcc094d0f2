"""The plain table that every model family reads: numbers and category codes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

Matrix = Any  # a 2-D NumPy array or a SciPy CSR array

_VALUES_PER_BLOCK = 1 << 17  # as float64, this stays in the second-level cache


@dataclass(frozen=True, eq=False)
class Table:
    """Rows as plain arrays, which may be the caller's own and are never written to.

    Attributes
    ----------
    numbers : array or CSR array of shape (rows, number columns)
        uint8, float32 or float64. NaN marks a missing value; nothing is infinite.
    codes : int32 array of shape (rows, category columns)
        The position of each value among its column's levels, or -1 if it is missing.
        A value outside the levels has the position after the last.
    level_counts : tuple of int
        The number of levels of each category column.
    has_missing : bool
        Whether `numbers` may hold NaN.
    is_image : bool
        Whether the rows were flattened from two or more dimensions.
    """

    numbers: Matrix
    codes: np.ndarray
    level_counts: tuple[int, ...] = ()
    has_missing: bool = False
    is_image: bool = False

    def __len__(self) -> int:
        return self.numbers.shape[0]

    @property
    def nbytes(self) -> int:
        return matrix_bytes(self.numbers) + self.codes.nbytes

    @property
    def category_positions(self) -> list[int]:
        """Where the category columns lie in `matrix()`."""
        first = self.numbers.shape[1]
        return list(range(first, first + len(self.level_counts)))

    def take(self, rows: np.ndarray | slice) -> "Table":
        return replace(self, numbers=self.numbers[rows], codes=self.codes[rows])

    def followed_by(self, other: "Table") -> "Table":
        parts = [self.numbers, other.numbers]
        numbers = (
            sparse.vstack([sparse.csr_array(part) for part in parts], "csr")
            if any(map(sparse.issparse, parts))
            else np.vstack(parts)
        )
        codes = np.vstack([self.codes, other.codes])
        return replace(self, numbers=numbers, codes=codes, has_missing=self.has_missing or other.has_missing)

    def fingerprints(self) -> np.ndarray:
        """A number for each row, which equal rows share and others almost never do."""
        matrix = without_missing(self.matrix())
        return matrix @ np.sqrt(np.arange(matrix.shape[1]) + np.pi)

    def joined(self) -> np.ndarray:
        """Numbers, then codes as they are, in one dense float array."""
        numbers = self.numbers.toarray() if sparse.issparse(self.numbers) else self.numbers
        return np.hstack([numbers, self.codes], dtype=np.result_type(numbers.dtype, np.float32))

    def matrix(self) -> Matrix:
        """Numbers, then codes, as one float matrix for trees. Missing and unknown levels are NaN."""
        numbers = self.numbers.astype(np.result_type(self.numbers.dtype, np.float32), copy=False)
        if not self.level_counts:
            return numbers
        is_known = (self.codes >= 0) & (self.codes < self.level_counts)
        return np.hstack([numbers, np.where(is_known, self.codes, np.nan)], dtype=numbers.dtype)


def matrix_bytes(matrix: Matrix) -> int:
    if sparse.issparse(matrix):
        return matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
    return matrix.nbytes


def without_missing(numbers: Matrix) -> Matrix:
    if not sparse.issparse(numbers):
        return np.nan_to_num(numbers)
    return sparse.csr_array((np.nan_to_num(numbers.data), numbers.indices, numbers.indptr), numbers.shape)


def row_blocks(row_count: int, width: int) -> Iterator[slice]:
    """Runs of rows that are small enough to work on in the cache."""
    step = max(16, _VALUES_PER_BLOCK // max(width, 1))
    return (slice(start, start + step) for start in range(0, row_count, step))
