"""The fast path for CSV: cut the bytes into blocks of whole lines, and let Arrow parse several at once."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fleetfit.data.cells import REPEATED_TEXT, Wishes, bytes_of

USUAL_BLOCK_LIMIT = 2**21
_QUOTE = ord('"')
_MOST_LINES_IN_A_CELL = 1000
_MANY_COLUMNS = 500
_USUAL_MISSING_WORDS = ["", "?", "-", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None"]


class IrregularBlockError(Exception):
    """A block has ragged rows or stray quotes, which cannot be judged block by block."""


def block_size(width: int, n_bytes: int) -> int:
    """Enough blocks to keep threads busy. Each column of each has a fixed cost, so wide ones are larger."""
    return max(min(n_bytes // 20, USUAL_BLOCK_LIMIT), 2**19, 1200 * width)


def blocks_of_rows(file: IO[bytes], size: int) -> Iterator[bytearray]:
    """Each ends with a line, and outside quotes if they come in pairs."""
    while True:
        block = bytearray(size + size // 16)  # The spare room takes the rest of the line without a move.
        n_read = file.readinto(memoryview(block)[:size])  # type: ignore[attr-defined]
        del block[n_read:]
        if not block:
            return
        block += file.readline()
        n_quotes = np.count_nonzero(np.frombuffer(block, np.uint8) == _QUOTE) if _QUOTE in block else 0
        for _ in range(_MOST_LINES_IN_A_CELL):
            if n_quotes % 2 == 0 or not (line := file.readline()):
                break
            block += line
            n_quotes += line.count(_QUOTE)
        yield block


class BlockParser:
    """Parses UTF-8 rows of `width` values, of which those beyond `names` must be blank."""

    def __init__(self, names: list[str], width: int, separator: str, wishes: Wishes) -> None:
        self._names, self._separator, self._decimal = names, separator, wishes.decimal
        # No column's name has a line break, so these cannot clash.
        self._all_names = names + [f"\n{index}" for index in range(len(names), width)]
        self._as_text = dict.fromkeys(self._all_names, pa.string())
        self._wished = self._as_text | dict(wishes.types)
        self._whole = [name for name, kind in wishes.types.items() if pa.types.is_integer(kind)]
        # Arrow builds a table of the missing words for each column of each block.
        self._expects_words = width < _MANY_COLUMNS
        self._expects_integers = True
        self.has_skipped_rows = False

    def parse(self, block: bytearray) -> pa.Table:
        if not block.isascii():
            block.decode()  # One check for the block is quicker than Arrow's for each cell.
        table = self._read(block)
        if _QUOTE in block and not self._quotes_are_clear(block, table):
            raise IrregularBlockError
        if table.num_columns > len(self._names):
            if not all(_are_blank(cells).all() for cells in table.columns[len(self._names) :]):
                raise IrregularBlockError
            table = table.select(self._names)
        if not _may_have_blank_rows(table):
            return table
        self.has_skipped_rows = True
        return table.filter(~_blank_rows(table))

    def _read(self, block: bytearray) -> pa.Table:
        reading = csv.ReadOptions(column_names=self._all_names, use_threads=False, block_size=len(block) + 1)
        parsing = csv.ParseOptions(
            delimiter=self._separator,
            quote_char='"' if _QUOTE in block else False,
            invalid_row_handler=self._skip_if_blank,
        )
        for types, null_values in self._attempts(block):
            converting = csv.ConvertOptions(
                column_types=types,
                null_values=null_values,
                check_utf8=False,
                decimal_point=self._decimal or ".",
            )
            with suppress(pa.ArrowInvalid):
                table = csv.read_csv(pa.BufferReader(block), reading, parsing, converting)
                if types is self._as_text or not _may_have_blank_rows(table):
                    return table
        raise IrregularBlockError

    def _attempts(self, block: bytearray) -> Iterator[tuple[dict[str, pa.DataType], list[str]]]:
        """Column types and missing words. Each pair is tried where the one before does not fit the block."""
        for whole in self._types_of_whole_numbers(block):
            types = self._wished | dict.fromkeys(self._whole, whole)
            if not self._expects_words:
                yield types, [""]
                self._expects_words = True
            yield types, _USUAL_MISSING_WORDS
        yield self._as_text, []

    def _types_of_whole_numbers(self, block: bytearray) -> Iterator[pa.DataType]:
        """Only text keeps a leading zero. For a few columns, that is quicker than searching for one."""
        are_few = len(self._whole) <= min(len(self._names) // 10, 20)
        if not (are_few or _has_leading_zero(block, self._separator)):
            if self._expects_integers:
                yield pa.int64()
            if self._decimal:
                self._expects_integers = False
                yield pa.float64()
        yield REPEATED_TEXT

    def _skip_if_blank(self, row: Any) -> str:
        if row.text.replace(self._separator, "").strip():
            return "error"
        self.has_skipped_rows |= self._separator in row.text
        return "skip"

    def _quotes_are_clear(self, block: bytearray, table: pa.Table) -> bool:
        """False if a stray quote may have swallowed rows, or if Arrow kept the quotes after a space."""
        columns = (table.column(at) for at, kind in enumerate(table.schema.types) if _is_text(kind))
        chunks = (chunk for cells in columns for chunk in cells.chunks)
        contents = [bytes_of(chunk.dictionary if chunk.type == REPEATED_TEXT else chunk) for chunk in chunks]
        is_doubtful = any((content == ord("\n")).any() for content in contents) or (
            any((content == _QUOTE).any() for content in contents)
            and has_spaced_quote(block.decode(), self._separator)
        )
        return not is_doubtful or _quotes_enclose_cells(block, self._separator)


def has_spaced_quote(text: str, separator: str) -> bool:
    return bool(re.search(re.escape(separator) + ' +"', text))


def _quotes_enclose_cells(block: bytearray, separator: str) -> bool:
    """Whether each pair of quotes opens and closes a cell, or meets the next pair as in "a ""b"" c"."""
    content = np.frombuffer(b"".join([b"\n", block, b"\n"]), np.uint8)
    quotes = np.flatnonzero(content == _QUOTE)
    outside = np.concatenate([content[quotes[::2] - 1], content[quotes[1::2] + 1]])
    return len(quotes) % 2 == 0 and not outside.tobytes().translate(None, f'{separator}\r\n"'.encode())


def _has_leading_zero(block: bytearray, separator: str) -> bool:
    """Whether any value may start like 01234 or 0x1F, which Arrow would take for integers."""
    content = np.frombuffer(block, np.uint8)
    for start in range(0, len(block), 2**17):  # Pieces that stay in the cache.
        piece = content[start : start + 2**17 + 2]
        found = (piece[1:-1] == ord("0")) & (piece[2:] >= ord("0"))
        found &= (piece[:-2] <= _QUOTE) | (piece[:-2] == ord(separator))
        if found.any():
            zeros = start + 1 + np.flatnonzero(found)
            is_time = (content.take(zeros + 2, mode="clip") == ord(":")) & (separator != ":")
            if not (is_time | (content[zeros + 1] == ord(separator))).all():
                return True
    return block[:1] == b"0" and block[1:2].isalnum()


def _are_blank(cells: pa.Array | pa.ChunkedArray) -> np.ndarray:
    if cells.type == REPEATED_TEXT:
        joined = cells.combine_chunks()
        return _are_blank(joined.dictionary).take(joined.indices.to_numpy())
    return np.asarray(pc.binary_length(pc.utf8_trim_whitespace(cells))) == 0


def _may_have_blank_rows(table: pa.Table) -> bool:
    """Among numbers, a blank and the word NA are both null, so only the block's text can tell for sure."""
    if any(cells.null_count == 0 and not _is_text(cells.type) for cells in table.itercolumns()):
        return False
    return bool(_blank_rows(table).any())


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), REPEATED_TEXT)


def _blank_rows(table: pa.Table) -> np.ndarray:
    blank = np.ones(len(table), dtype=bool)
    for cells in table.itercolumns():
        blank &= _are_blank(cells) if _is_text(cells.type) else np.asarray(cells.is_null())
        if not blank.any():
            break
    return blank
