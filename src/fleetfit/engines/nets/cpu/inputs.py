"""A matrix of inputs in the form that the engine multiplies fastest: dense rows, or compressed ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fleetfit.data.table import pays_to_compress
from fleetfit.engines.nets.cpu import entries
from fleetfit.engines.nets.cpu.compilation import compiled
from fleetfit.engines.nets.cpu.staging import ORDER_PADDING

_ROWS_SAMPLED = 128
_BLOCK_CELLS = 1 << 16


class Inputs:
    """Float32 rows. `columns` and `starts` are those of a CSR matrix, or None if `values` is dense.

    The choice does not change any result. A dense float32 matrix in row order is used without a copy.
    """

    columns: np.ndarray | None = None
    starts: np.ndarray | None = None
    longest_row: int | None = None

    def __init__(self, matrix: Any, scale: float = 1.0, may_compress: bool = True) -> None:
        self.count, self.width = matrix.shape
        if not isinstance(matrix, np.ndarray):
            self._take_sparse(sparse.csr_array(matrix), scale)
        elif may_compress and self.count and pays_to_compress(_sampled_entries_a_row(matrix), self.width):
            self._compress(matrix, scale)
        else:
            self.values = _scaled(matrix, scale)
        if self.starts is not None:
            self.longest_row = int(np.diff(self.starts).max(initial=0))
        self.density = self.values.size / max(
            self.count * self.width, 1
        )  # the share of cells that are stored

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.values, self.columns, self.starts) if part is not None)

    def addresses(self) -> tuple[int, int, int]:
        if self.columns is None or self.starts is None:
            return self.values.ctypes.data, 0, 0
        return self.values.ctypes.data, self.columns.ctypes.data, self.starts.ctypes.data

    def _take_sparse(self, matrix: Any, scale: float) -> None:
        matrix.check_format()
        if not pays_to_compress(matrix.nnz / max(self.count, 1), self.width):
            self.values = _scaled(matrix.toarray(), scale)
            return
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        self.values = _scaled(matrix.data, scale)
        self.columns = np.ascontiguousarray(matrix.indices, np.int32)
        self.starts = np.ascontiguousarray(matrix.indptr, np.int64)

    def _compress(self, matrix: np.ndarray, scale: float) -> None:
        room = 1 + sum(np.count_nonzero(block != 0) for _, block in _blocks(matrix))
        self.values, self.columns = np.empty(room, np.float32), np.empty(room, np.int32)
        self.starts = np.zeros(self.count + 1, np.int64)
        values, columns, starts = self.addresses()
        compress = compiled(entries.compress)
        for first, block in _blocks(matrix):
            floats = _scaled(block, scale)
            compress(floats.ctypes.data, len(floats), self.width, starts + 8 * first, columns, values)


def padded_order(rows: np.ndarray) -> np.ndarray:
    """Row numbers as the kernels read them: int32, with room to look ahead."""
    order = np.zeros(len(rows) + ORDER_PADDING, np.int32)
    order[: len(rows)] = rows
    return order


def _sampled_entries_a_row(matrix: np.ndarray) -> float:
    sample = matrix[:: max(1, len(matrix) // _ROWS_SAMPLED)]
    return np.count_nonzero(sample != 0) / len(sample)


def _blocks(matrix: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    rows = max(1, _BLOCK_CELLS // matrix.shape[1])
    return ((first, matrix[first : first + rows]) for first in range(0, len(matrix), rows))


def _scaled(values: np.ndarray, scale: float) -> np.ndarray:
    if scale == 1:
        return np.ascontiguousarray(values, np.float32)
    return np.multiply(values, scale, dtype=np.float32, order="C")
