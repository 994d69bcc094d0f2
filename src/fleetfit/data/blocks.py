"""The fast path for CSV: cut the bytes into blocks of whole lines, and let Arrow parse several at once."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fleetfit.data.cells import REPEATED_TEXT, Wishes

_MOST_THREADS = 8
_USUAL_MISSING_WORDS = ["", "?", "-", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None"]


class IrregularBlockError(Exception):
    """A block has ragged rows or quoted line breaks, which cannot be judged block by block."""


def block_size(width: int) -> int:
    """Each column of each block has a fixed cost, so wide tables get larger blocks."""
    return max(2**21, 2**11 * width)


def blocks_of_lines(file: IO[bytes], size: int) -> Iterator[bytearray]:
    while True:
        block = bytearray(size)
        del block[file.readinto(block) :]  # type: ignore[attr-defined]
        if not block:
            return
        block += file.readline()
        yield block


def in_parallel(parse: Callable[[bytearray], pa.Table], blocks: Iterator[bytearray]) -> Iterator[pa.Table]:
    """Results in order, with only a few blocks in memory at a time."""
    n_threads = min(pa.cpu_count(), _MOST_THREADS)
    with ThreadPoolExecutor(n_threads) as pool:
        running: deque[Future[pa.Table]] = deque()
        for block in blocks:
            running.append(pool.submit(parse, block))
            if len(running) > n_threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class BlockParser:
    """Parses UTF-8 rows of `width` values, of which those beyond `names` must be blank."""

    def __init__(self, names: list[str], width: int, separator: str, wishes: Wishes) -> None:
        self._names, self._separator = names, separator
        # No column's name has a line break, so these cannot clash.
        self._all_names = names + [f"\n{index}" for index in range(len(names), width)]
        as_text = dict.fromkeys(self._all_names, pa.string())
        wished = as_text | dict(wishes.types)
        integers = {name: REPEATED_TEXT for name, kind in wished.items() if pa.types.is_integer(kind)}
        self.has_skipped_rows = False
        self._has_integers = bool(integers)
        # Each is tried where the one before does not fit a block.
        self._conversions = [
            csv.ConvertOptions(
                column_types=types,
                null_values=_USUAL_MISSING_WORDS,
                check_utf8=False,
                decimal_point=wishes.decimal or ".",
            )
            for types in ([wished] if integers else []) + [wished | integers, as_text]
        ]

    def parse(self, block: bytearray) -> pa.Table:
        if not block.isascii():
            block.decode()  # One check for the block is quicker than Arrow's for each cell.
        table = self._read(block)
        extra = (table.column(index) for index in range(len(self._names), table.num_columns))
        if not all(_are_blank(cells).all() for cells in extra):
            raise IrregularBlockError
        if b'"' in block and any(map(_has_line_break, table.itercolumns())):
            raise IrregularBlockError
        table = table.select(range(len(self._names)))
        if not _may_have_blank_rows(table):
            return table
        self.has_skipped_rows = True
        return table.filter(~_blank_rows(table))

    def _read(self, block: bytearray) -> pa.Table:
        reading = csv.ReadOptions(column_names=self._all_names, use_threads=False, block_size=len(block) + 1)
        parsing = csv.ParseOptions(delimiter=self._separator, quote_char='"' if b'"' in block else False)
        may_lose_zeros = self._has_integers and _has_leading_zero(block, self._separator)
        for conversion in self._conversions[may_lose_zeros:]:
            with suppress(pa.ArrowInvalid):
                table = csv.read_csv(pa.BufferReader(block), reading, parsing, conversion)
                if conversion is self._conversions[-1] or not _may_have_blank_rows(table):
                    return table
        raise IrregularBlockError


def _has_leading_zero(block: bytearray, separator: str) -> bool:
    """Whether any value may start like 01234, which would lose its zero as an integer."""
    for start in range(0, len(block), 2**17):  # Pieces that stay in the cache.
        piece = np.frombuffer(block, np.uint8)[start : start + 2**17 + 2]
        before = (piece[:-2] <= ord('"')) | (piece[:-2] == ord(separator))
        if (before & (piece[1:-1] == ord("0")) & (piece[2:] - ord("0") < 10)).any():
            return True
    return block[:1] == b"0" and block[1:2].isdigit()


def _has_line_break(cells: pa.ChunkedArray) -> bool:
    texts = (chunk.dictionary if cells.type == REPEATED_TEXT else chunk for chunk in cells.chunks)
    buffers = (chunk.buffers()[2] for chunk in texts if chunk.type == pa.string())
    return any((np.frombuffer(buffer or b"", np.uint8) == ord("\n")).any() for buffer in buffers)


def _are_blank(cells: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.binary_length(pc.utf8_trim_whitespace(cells))) == 0


def _may_have_blank_rows(table: pa.Table) -> bool:
    """Among numbers, a blank and the word NA are both null, so only the block's text can tell for sure."""
    if any(cells.null_count == 0 and not _is_text(cells) for cells in table.itercolumns()):
        return False
    return bool(_blank_rows(table).any())


def _is_text(cells: pa.ChunkedArray) -> bool:
    return cells.type in (pa.string(), REPEATED_TEXT)


def _blank_rows(table: pa.Table) -> np.ndarray:
    blank = np.ones(len(table), dtype=bool)
    for cells in table.itercolumns():
        blank &= _are_blank(cells.cast(pa.string())) if _is_text(cells) else np.asarray(cells.is_null())
        if not blank.any():
            break
    return blank
