"""Collect a text column batch by batch in a compact form, so that a file's text is never held whole."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.data.cells import REPEATED_TEXT, bytes_of
from fleetfit.data.columns import Texts, blanked, look_up

_PADDING = " \t\r\n\0\xa0\u200b\u3000\ufeff"
_SAMPLE_SIZE = 20_000
_ROWS_ENCODED_AT_ONCE = 2**18


class TextColumn:
    """Collects any column as its distinct texts and small codes. Texts that never repeat stay as they are."""

    def __init__(self, missing_words: Sequence[str]) -> None:
        self._missing_words = missing_words
        self._values: list[pa.Array] = []
        self._codes: list[np.ndarray] = []
        self._waiting: list[pa.Array] = []
        self._next_look = _ROWS_ENCODED_AT_ONCE
        self._n_waiting = 0

    def add(self, cells: pa.Array) -> None:
        if cells.type == REPEATED_TEXT or pa.types.is_boolean(cells.type):
            self._encode_waiting()
            self._add_encoded(cells.dictionary_encode())
            return
        self._waiting.append(as_strings(cells))
        self._n_waiting += len(cells)
        if self._n_waiting >= self._next_look:
            if self.sample_if_all_differ():
                self._next_look *= 8
            else:
                self._encode_waiting()

    def finish(self) -> Texts:
        self._encode_waiting()
        merged = _trimmed(pa.concat_arrays(self._values)).dictionary_encode()
        indices = merged.indices.to_numpy().astype(np.min_scalar_type(len(merged.dictionary)))
        parts, start = [], 0
        for values, codes in zip(self._values, self._codes, strict=True):
            parts.append(look_up(indices[start : start + len(values)], codes))
            start += len(values)
        return Texts(merged.dictionary, np.concatenate(parts), self._missing_words)

    def sample_if_all_differ(self) -> Texts | None:
        """A random sample of a long column, if it repeats so little that nearly all rows must differ."""
        if self._codes or self._n_waiting <= _SAMPLE_SIZE:
            return None
        rows = np.sort(np.random.default_rng(0).choice(self._n_waiting, _SAMPLE_SIZE, replace=False))
        starts = np.cumsum([0, *map(len, self._waiting)])
        # Part by part, since taking from a chunked array would first join it.
        pieces = zip(self._waiting, starts, np.split(rows, np.searchsorted(rows, starts[1:-1])), strict=False)
        cells = pa.concat_arrays([part.take(chosen - start) for part, start, chosen in pieces])
        sample = texts_of(cells, self._missing_words)
        repeats = np.sum(sample.counts[~sample.are_empty] - 1)
        return sample if repeats < 0.05 * _SAMPLE_SIZE**2 / self._n_waiting else None

    def as_text(self) -> pa.ChunkedArray:
        """For a column that `sample_if_all_differ` accepts."""
        return pa.chunked_array(blanked(_trimmed(part), self._missing_words) for part in self._waiting)

    def _encode_waiting(self) -> None:
        if self._waiting:
            self._add_encoded(pa.concat_arrays(self._waiting).dictionary_encode())
            self._waiting, self._n_waiting, self._next_look = [], 0, _ROWS_ENCODED_AT_ONCE

    def _add_encoded(self, cells: pa.DictionaryArray) -> None:
        values, indices = as_strings(cells.dictionary), cells.indices
        if indices.null_count:
            values, indices = pa.concat_arrays([values, pa.array([""])]), indices.fill_null(len(values))
        self._values.append(values)
        self._codes.append(indices.to_numpy().astype(np.min_scalar_type(len(values))))


def _trimmed(texts: pa.Array) -> pa.Array:
    """As signed bytes, padding and all that is not ASCII lie below the exclamation mark."""
    may_be_padded = bytes_of(texts).view(np.int8).min(initial=127) <= ord(" ")
    return pc.utf8_trim(texts, _PADDING) if may_be_padded else texts


def texts_of(cells: pa.Array, missing_words: Sequence[str] = ()) -> Texts:
    texts = TextColumn(missing_words)
    texts.add(cells)
    return texts.finish()


def as_strings(cells: pa.Array) -> pa.Array:
    if pa.types.is_nested(cells.type) or pa.types.is_binary(cells.type):
        cells = pa.array([None if value is None else str(value) for value in cells.to_pylist()], pa.string())
    elif cells.type != pa.string():
        cells = pc.cast(cells, pa.string())
    return cells.fill_null("") if cells.null_count else cells


def column_of(batch: pa.Table, key: str | int) -> pa.Array:
    cells = batch.column(key)
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
