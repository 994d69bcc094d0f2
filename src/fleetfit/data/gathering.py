"""Collect a column batch by batch in a compact form, so that a file's text is never held whole."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.data.columns import MISSING_WORDS, Texts, is_one_of
from fleetfit.data.dates import DTYPE
from fleetfit.data.numerals import plain_numbers

_PADDING = " \t\r\n\0\xa0\u200b\u3000\ufeff"


class PlainValues:
    """Collects values that need no interpretation: bare numbers, and a format's own numbers and dates."""

    def __init__(self, decimal: str | None, missing_words: Sequence[str]) -> None:
        self._decimal = decimal
        self._missing_words = [*MISSING_WORDS, *missing_words]
        self._needs_tidying = self._has_own_words = bool(missing_words)
        self.parts: list[np.ndarray] = []

    def add(self, cells: pa.Array) -> bool:
        """False if the cells are not plain."""
        values = self._values(cells)
        if values is not None:
            self.parts.append(values)
        return values is not None

    def finish(self) -> np.ndarray:
        parts, self.parts = self.parts, []
        return np.concatenate(parts)

    def _values(self, cells: pa.Array) -> np.ndarray | None:
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            return cells.to_numpy(zero_copy_only=False).astype(DTYPE)
        if (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)) and not self._has_own_words:
            values = cells.to_numpy(zero_copy_only=False).astype(float)
            return None if (np.abs(values) >= 1e15).any() else values
        if pa.types.is_dictionary(cells.type):
            return None
        cells = as_strings(cells)
        if not self._needs_tidying and (numbers := plain_numbers(cells, self._decimal)) is not None:
            return numbers
        self._needs_tidying = True
        cells = pc.ascii_trim_whitespace(cells)
        return plain_numbers(
            pc.if_else(pa.array(is_one_of(cells, self._missing_words)), None, cells), self._decimal
        )


class DistinctTexts:
    """Collects any column as its distinct texts and small codes."""

    def __init__(self, missing_words: Sequence[str]) -> None:
        self._missing_words = missing_words
        self._values: list[pa.Array] = []
        self._codes: list[np.ndarray] = []

    def add(self, cells: pa.Array) -> bool:
        encoded = pc.dictionary_encode(as_strings(cells))
        self._values.append(encoded.dictionary)
        self._codes.append(np.asarray(encoded.indices).astype(np.min_scalar_type(len(encoded.dictionary))))
        return True

    def finish(self) -> Texts:
        merged = pc.dictionary_encode(pc.utf8_trim(pa.concat_arrays(self._values), _PADDING))
        indices = np.asarray(merged.indices).astype(np.min_scalar_type(len(merged.dictionary)))
        by_batch = np.split(indices, np.cumsum([len(values) for values in self._values])[:-1])
        codes = np.concatenate([known[codes] for known, codes in zip(by_batch, self._codes, strict=True)])
        self._values, self._codes = [], []
        return Texts(merged.dictionary, codes, self._missing_words)


def texts_of(cells: pa.Array, missing_words: Sequence[str] = ()) -> Texts:
    texts = DistinctTexts(missing_words)
    texts.add(cells)
    return texts.finish()


def as_strings(cells: pa.Array) -> pa.Array:
    if pa.types.is_nested(cells.type) or pa.types.is_binary(cells.type):
        cells = pa.array([None if value is None else str(value) for value in cells.to_pylist()], pa.string())
    elif cells.type != pa.string():
        cells = pc.cast(cells, pa.string())
    return cells.fill_null("") if cells.null_count else cells


def column_of(batch: pa.Table, name: str) -> pa.Array:
    cells = batch.column(name)
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
