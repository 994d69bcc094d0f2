"""Collect a column batch by batch in a compact form, so that a file's text is never held whole."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.data.cells import REPEATED_TEXT
from fleetfit.data.columns import MISSING_WORDS, Texts, blanked, look_up
from fleetfit.data.dates import DTYPE, plain_dates
from fleetfit.data.numerals import fit_a_float, plain_numbers

_PADDING = " \t\r\n\0\xa0\u200b\u3000\ufeff"
_SAMPLE_SIZE = 20_000


def plain_values(
    cells: pa.Array, are_dates: bool, decimal: str | None, missing_words: Sequence[str]
) -> np.ndarray | None:
    """Values that need no interpretation, or None: bare numbers, ISO dates, and a format's own of either."""
    kind = cells.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        if missing_words or are_dates:
            return _plain_texts(as_strings(cells), are_dates, ".", missing_words)
        values = cells.to_numpy(zero_copy_only=False)
        return values if fit_a_float(values) else None
    if (pa.types.is_timestamp(kind) or pa.types.is_date(kind)) and are_dates and not missing_words:
        return cells.to_numpy(zero_copy_only=False).astype(DTYPE, copy=False)
    if kind == REPEATED_TEXT and not cells.null_count:
        values = _plain_texts(cells.dictionary, are_dates, decimal, missing_words)
        return None if values is None else values[np.asarray(cells.indices)]
    return _plain_texts(as_strings(cells), are_dates, decimal, missing_words)


def _plain_texts(
    texts: pa.Array, are_dates: bool, decimal: str | None, missing_words: Sequence[str]
) -> np.ndarray | None:
    if not missing_words and (values := _parsed(texts, are_dates, decimal)) is not None:
        return values
    texts = pc.ascii_trim_whitespace(texts)
    return _parsed(blanked(texts, [*MISSING_WORDS, *missing_words]), are_dates, decimal)


def _parsed(texts: pa.Array, are_dates: bool, decimal: str | None) -> np.ndarray | None:
    return plain_dates(texts) if are_dates else plain_numbers(texts, decimal)


class PlainValues:
    """Collects plain values into one array."""

    def __init__(
        self,
        head: pa.Array,
        values: np.ndarray,
        decimal: str | None,
        missing_words: Sequence[str],
        n_rows: int,
    ) -> None:
        self._are_dates = values.dtype.kind == "M"
        self._decimal, self._missing_words = decimal, missing_words
        dtype = DTYPE if self._are_dates else np.int64 if are_whole(values) else float
        # Memory is only taken as it is written to, so a generous size costs nothing.
        self._values = np.empty(n_rows * 3 // 2, dtype)
        self._count = 0
        if missing_words or self._are_dates:
            self.wish = pa.string() if missing_words else pa.timestamp("us")
        else:
            has_mark = decimal and pc.match_substring(as_strings(head), decimal).true_count
            self.wish = pa.float64() if has_mark else pa.int64()

    def add(self, cells: pa.Array) -> bool:
        """False if the cells are not plain."""
        values = plain_values(cells, self._are_dates, self._decimal, self._missing_words)
        if values is None:
            return False
        end, dtype = self._count + len(values), self._values.dtype
        if dtype.kind == "i" and values.dtype.kind == "f" and not are_whole(values):
            dtype = np.dtype(float)
        if end > len(self._values) or dtype != self._values.dtype:
            earlier, self._values = self._values, np.empty(max(2 * end, len(self._values)), dtype)
            self._values[: self._count] = earlier[: self._count]
        self._values[self._count : end] = values
        self._count = end
        return True

    def finish(self) -> np.ndarray:
        return self._values[: self._count]


class RepeatedTexts:
    """Collects any column as its distinct texts and small codes."""

    wish = REPEATED_TEXT

    def __init__(self, missing_words: Sequence[str]) -> None:
        self._missing_words = missing_words
        self._values: list[pa.Array] = []
        self._codes: list[np.ndarray] = []

    def add(self, cells: pa.Array) -> bool:
        is_encoded = cells.type == REPEATED_TEXT and not cells.null_count
        encoded = cells if is_encoded else pc.dictionary_encode(as_strings(cells))
        self._values.append(encoded.dictionary)
        self._codes.append(np.asarray(encoded.indices).astype(np.min_scalar_type(len(encoded.dictionary))))
        return True

    def finish(self) -> Texts:
        merged = pc.dictionary_encode(pc.utf8_trim(pa.concat_arrays(self._values), _PADDING))
        indices = np.asarray(merged.indices).astype(np.min_scalar_type(len(merged.dictionary)))
        by_batch = np.split(indices, np.cumsum([len(values) for values in self._values])[:-1])
        codes = np.concatenate(
            [look_up(known, codes) for known, codes in zip(by_batch, self._codes, strict=True)]
        )
        return Texts(merged.dictionary, codes, self._missing_words)


class VariedTexts:
    """Collects a column whose first texts hardly repeat, as they are."""

    wish = pa.string()

    def __init__(self, missing_words: Sequence[str]) -> None:
        self._missing_words = missing_words
        self._parts: list[pa.Array] = []

    def add(self, cells: pa.Array) -> bool:
        self._parts.append(pc.utf8_trim(as_strings(cells), _PADDING))
        return True

    def finish(self) -> Texts:
        return texts_of(pa.concat_arrays(self._parts), self._missing_words)

    def sample_if_all_differ(self) -> Texts | None:
        """A random sample of a long column, if it repeats so little that nearly all rows must differ."""
        n_rows = sum(map(len, self._parts))
        if n_rows <= _SAMPLE_SIZE:
            return None
        rows = np.sort(np.random.default_rng(0).choice(n_rows, _SAMPLE_SIZE, replace=False))
        sample = texts_of(pa.chunked_array(self._parts).take(rows).combine_chunks(), self._missing_words)
        repeats = np.sum(sample.counts[~sample.are_empty] - 1)
        return sample if repeats < 0.05 * _SAMPLE_SIZE**2 / n_rows else None

    def as_text(self) -> pa.ChunkedArray:
        return pa.chunked_array(blanked(part, self._missing_words) for part in self._parts)


def are_whole(values: np.ndarray) -> bool:
    return all(((part == np.floor(part)) & (np.abs(part) < 2**53)).all() for part in (values[:50], values))


def texts_of(cells: pa.Array, missing_words: Sequence[str] = ()) -> Texts:
    texts = RepeatedTexts(missing_words)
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
