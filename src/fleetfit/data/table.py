"""The numeric table that every learner reads: numbers and category codes."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fleetfit.errors import InputError

Matrix = Any  # a 2-D NumPy array or a SciPy CSR array

MAX_NUMBER = float(np.finfo(np.float32).max)  # Models compute in float32.
_VALUES_PER_BLOCK = 1 << 17  # as float64, this stays in the second-level cache
_MIN_ROWS_A_BLOCK = 16


@dataclass(frozen=True, eq=False)
class Terms:
    """Which terms of one kind each row's text holds, as a boolean CSR array. The commonest come first."""

    held: Matrix
    n_common: int = 0  # so many of them are also columns of `Table.matrix`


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
    terms : tuple of Terms
        Each text column's words, and its character n-grams.
    """

    numbers: Matrix
    codes: np.ndarray
    level_counts: tuple[int, ...] = ()
    has_missing: bool = False
    is_image: bool = False
    terms: tuple[Terms, ...] = ()

    def __len__(self) -> int:
        return self.numbers.shape[0]

    @property
    def nbytes(self) -> int:
        return count_bytes((self.numbers, self.codes, *(each.held for each in self.terms)))

    @property
    def n_cells(self) -> int:
        """Of a sparse part, only the stored values count."""
        return self.numbers.size + self.codes.size + sum(each.held.nnz for each in self.terms)

    @property
    def category_positions(self) -> list[int]:
        """Where the category columns lie in `matrix()`."""
        first = self.numbers.shape[1]
        return list(range(first, first + len(self.level_counts)))

    def take(self, rows: np.ndarray | slice) -> "Table":
        terms = tuple(replace(each, held=each.held[rows]) for each in self.terms)
        return replace(
            self, numbers=take_rows(self.numbers, rows), codes=take_rows(self.codes, rows), terms=terms
        )

    def sample(self, most_rows: int) -> "Table":
        """The same random rows each time, in their order."""
        if len(self) <= most_rows:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), most_rows, replace=False)))

    def narrowed(self, numbers: np.ndarray, categories: np.ndarray | None = None) -> "Table":
        """With only these of the number columns, and these of the categories or else all."""
        table = replace(self, numbers=self.numbers[:, numbers])
        if categories is None:
            return table
        counts = tuple(self.level_counts[each] for each in categories)
        return replace(table, codes=self.codes[:, categories], level_counts=counts)

    def followed_by(self, other: "Table") -> "Table":
        parts = [self.numbers, other.numbers]
        numbers = (
            sparse.vstack([sparse.csr_array(part) for part in parts], "csr")
            if any(map(sparse.issparse, parts))
            else np.vstack(parts)
        )
        codes = np.vstack([self.codes, other.codes])
        terms = tuple(
            replace(first, held=sparse.vstack([first.held, second.held], "csr"))
            for first, second in zip(self.terms, other.terms, strict=True)
        )
        has_missing = self.has_missing or other.has_missing
        return replace(self, numbers=numbers, codes=codes, has_missing=has_missing, terms=terms)

    def fingerprints(self) -> np.ndarray:
        """A number for each row, which equal rows share and others almost never do."""
        parts = without_missing(self.matrix()), *(each.held for each in self.terms)
        return np.sum([each @ np.sqrt(np.arange(each.shape[1]) + np.pi) for each in parts], axis=0)

    def joined(self) -> np.ndarray:
        """Numbers, then codes as they are, in one dense float array."""
        numbers = dense(self.numbers)
        return np.hstack([numbers, self.codes], dtype=np.result_type(numbers.dtype, np.float32))

    def matrix(self) -> Matrix:
        """Numbers, codes and common words as one float matrix. Missing and unknown levels are NaN."""
        dtype, width = np.result_type(self.numbers.dtype, np.float32), self.numbers.shape[1]
        if not (self.level_counts or self.terms):
            return self.numbers.astype(dtype, copy=False)
        words, end = self.common_words(), width + len(self.level_counts)
        matrix = np.empty_like(self.numbers, dtype, shape=(len(self), end + words.shape[1]))
        matrix[:, :width], matrix[:, end:] = self.numbers, words
        for block in row_blocks(len(self), len(self.level_counts)):
            codes = self.codes[block]
            matrix[block, width:end] = np.where((codes >= 0) & (codes < self.level_counts), codes, np.nan)
        return matrix

    def common_words(self) -> np.ndarray:
        parts = (each.held[:, : each.n_common].toarray() for each in self.terms if each.n_common)
        return np.hstack([np.empty((len(self), 0), bool), *parts])


def dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def take_rows(data: Any, rows: np.ndarray | slice) -> Any:
    """Some rows of an array, a sparse matrix, a table, a frame or a list. None has none."""
    if isinstance(data, np.ndarray) and data.ndim == 2 and isinstance(rows, np.ndarray):
        # `take` is faster than indexing, but first copies an array that is not contiguous in its direction.
        if data.flags.c_contiguous:
            return data.take(rows, axis=0)
        if data.flags.f_contiguous:
            return data.T.take(rows, axis=1).T
    if data is None or isinstance(data, np.ndarray):
        return data if data is None else data[rows]
    if hasattr(data, "take"):
        return data.take(rows)
    return data[rows] if hasattr(data, "shape") else [data[row] for row in np.asarray(rows)]


def count_rows(data: Any) -> int:
    shape = getattr(data, "shape", None)
    if shape is None and hasattr(data, "__len__"):
        return len(data)
    if not shape:
        raise InputError(f"Expected an array, a data frame or a sequence of rows, not {type(data).__name__}.")
    return shape[0]


def count_bytes(data: Any) -> int:
    """The memory held by an array, a frame, a sparse matrix, a table, or a tuple of them."""
    if isinstance(data, tuple):
        return sum(map(count_bytes, data))
    if isinstance(data, pd.DataFrame):  # `memory_usage` takes 20 microseconds a column
        plain = [isinstance(dtype, np.dtype) for dtype in data.dtypes]
        others = (data.iloc[:, position].nbytes for position, is_plain in enumerate(plain) if not is_plain)
        return len(data) * sum(dtype.itemsize for dtype in data.dtypes[plain]) + sum(others)
    if sparse.issparse(data):
        rows = data if data.format in ("csr", "csc") else data.tocsr()
        return rows.data.nbytes + rows.indices.nbytes + rows.indptr.nbytes
    return getattr(data, "nbytes", 0)


def pays_to_compress(entries_a_row: float, width: int) -> bool:
    """To a net, a sparse entry costs a little over two dense ones, and a sparse row has a fixed cost too."""
    return 2.2 * entries_a_row + 8 < width


def without_missing(numbers: Matrix) -> Matrix:
    if not sparse.issparse(numbers):
        return np.nan_to_num(numbers)
    return sparse.csr_array((np.nan_to_num(numbers.data), numbers.indices, numbers.indptr), numbers.shape)


def row_blocks(row_count: int, width: int) -> Iterator[slice]:
    """Runs of rows that are small enough to work on in the cache."""
    step = max(_MIN_ROWS_A_BLOCK, _VALUES_PER_BLOCK // max(width, 1))
    return (slice(start, start + step) for start in range(0, row_count, step))


def tiles(numbers: np.ndarray, rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """These rows in cache-sized pieces, cut to suit the array's order: each one's columns, and a copy."""
    if numbers.strides[0] > numbers.strides[1]:
        yield from (
            (slice(None), take_rows(numbers, rows[block]))
            for block in row_blocks(len(rows), numbers.shape[1])
        )
        return
    for block in row_blocks(len(rows), _MIN_ROWS_A_BLOCK):
        for columns in row_blocks(numbers.shape[1], len(rows[block])):
            yield columns, take_rows(numbers[:, columns], rows[block])


def map_blocks(job: Callable[[Table], np.ndarray], table: Table, block_rows: int, threads: int) -> np.ndarray:
    """`job(table)`, for a job that treats each row alone, worked out a block of rows at a time."""
    if len(table) <= block_rows:
        return job(table)
    blocks = [slice(start, start + block_rows) for start in range(0, len(table), block_rows)]
    with ThreadPoolExecutor(threads) as pool:
        parts = (map if threads == 1 else pool.map)(lambda block: job(table.take(block)), blocks)
        for block, part in zip(blocks, parts, strict=True):
            if block.start == 0:
                results = np.empty((len(table), *part.shape[1:]), part.dtype)
            results[block] = part
    return results
