"""Columns that need no interpretation: bare numbers, ISO dates, and a format's own numbers and dates.

They are moved as one matrix, so that a table of thousands of columns costs little more than its values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.data import dates
from fleetfit.data.cells import REPEATED_TEXT
from fleetfit.data.columns import MISSING_WORDS, blanked
from fleetfit.data.frames import Block
from fleetfit.data.gathering import as_strings, column_of
from fleetfit.data.numerals import fit_a_float, plain_numbers

_MATRIX_TYPES = (pa.float64().id, pa.int64().id)
_COLUMNS_AT_ONCE = 256
_FEW_ROWS = 5000
_VALUES_AT_ONCE = 2**15


@dataclass(frozen=True)
class PlainRules:
    are_dates: bool
    decimal: str | None
    missing_words: Sequence[str]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(dates.DTYPE if self.are_dates else float)

    def fill(self, out: np.ndarray, batch: pa.Table) -> list[int]:
        """Write each column into a row of `out`. Gives the positions of the columns that are not plain."""
        are_stored = np.array([kind.id in _MATRIX_TYPES for kind in batch.schema.types], bool)
        are_stored &= not (self.are_dates or self.missing_words)
        for run in _runs(are_stored):
            for start in range(run.start, run.stop, _COLUMNS_AT_ONCE):
                part = slice(start, min(start + _COLUMNS_AT_ONCE, run.stop))
                _copy_numbers(batch.select(range(part.start, part.stop)), out[part])
                are_stored[part] = fit_a_float(out[part])
        failed = []
        for position in np.flatnonzero(~are_stored).tolist():
            if (found := self._values(column_of(batch, position))) is None:
                failed.append(position)
            else:
                out[position] = found
        return failed

    def _values(self, cells: pa.Array) -> np.ndarray | None:
        if is_number(cells.type):
            if self.are_dates or self.missing_words:
                return self._from_texts(as_strings(cells), ".")
            numbers = cells.to_numpy(zero_copy_only=False).astype(float, copy=False)
            return numbers if fit_a_float(numbers) else None
        if is_date(cells.type) and self.are_dates and not self.missing_words:
            return cells.to_numpy(zero_copy_only=False)
        if cells.type == REPEATED_TEXT and not cells.null_count:
            values = self._from_texts(cells.dictionary, self.decimal)
            return None if values is None else values.take(cells.indices.to_numpy())
        return self._from_texts(as_strings(cells), self.decimal)

    def _from_texts(self, texts: pa.Array, decimal: str | None) -> np.ndarray | None:
        def parsed(texts: pa.Array) -> np.ndarray | None:
            return dates.plain_dates(texts) if self.are_dates else plain_numbers(texts, decimal)

        if not self.missing_words and (values := parsed(texts)) is not None:
            return values
        return parsed(blanked(pc.ascii_trim_whitespace(texts), [*MISSING_WORDS, *self.missing_words]))


class PlainColumns:
    """Collects columns of one kind for as long as they are plain."""

    def __init__(self, names: list[str], rules: PlainRules, expected_rows: int) -> None:
        self.names, self._rules = names, rules
        self._values = np.empty((len(names), expected_rows), rules.dtype)
        self._count = 0
        self.failed: set[str] = set()

    def add(self, batch: pa.Table) -> None:
        if len(self.failed) == len(self.names):
            return
        start, self._count = self._count, self._count + len(batch)
        if self._count > self._values.shape[1]:
            earlier = self._values
            self._values = np.empty((len(earlier), 2 * self._count), earlier.dtype)
            self._values[:, :start] = earlier[:, :start]
        failed = self._rules.fill(self._values[:, start : self._count], batch.select(self.names))
        self.failed.update(self.names[position] for position in failed)

    def finish(self) -> list[Block]:
        """The columns that stayed plain. Whole, complete numbers are integers."""
        values = self._values[:, : self._count]
        is_kept = np.array([name not in self.failed for name in self.names], bool)
        is_whole = np.zeros(len(values), bool)
        if not self._rules.are_dates:
            for position in np.flatnonzero(is_kept & are_whole(values[:, :50])):
                is_whole[position] = _turn_into_integers(values[position])
        return [
            Block(self.names[run], values[run].view(np.int64) if is_whole[run.start] else values[run])
            for run in _runs(is_kept * (1 + is_whole))
        ]


def _runs(kinds: np.ndarray) -> list[slice]:
    """The stretches of equal values, except those of 0."""
    edges = np.flatnonzero(np.diff(kinds.astype(int), prepend=0, append=0)).tolist()
    return [slice(start, end) for start, end in pairwise(edges) if kinds[start]]


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def is_date(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def are_whole(values: np.ndarray) -> Any:
    """Along the last axis."""
    return (values == np.floor(values)).all(axis=-1)


def _turn_into_integers(values: np.ndarray) -> bool:
    """In place, if all are whole. Pieces keep the temporaries in the cache."""
    pieces = [values[start : start + _VALUES_AT_ONCE] for start in range(0, len(values), _VALUES_AT_ONCE)]
    if not all(map(are_whole, pieces)):
        return False
    for piece in pieces:
        piece.view(np.int64)[:] = piece.astype(np.int64)
    return True


def _copy_numbers(numbers: pa.Table, out: np.ndarray) -> None:
    if len(numbers) > _FEW_ROWS:
        for row, cells in zip(out, numbers.columns, strict=True):
            row[:] = cells.to_numpy()
        return
    # This copies twice, but has no cost for each column.
    (batch,) = numbers.combine_chunks().to_batches()
    out[:] = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
