"""CSV and its relatives. Arrow parses regular blocks of lines, and the `csv` module any others."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fleetfit.errors import InputError
from fleetfit.io.cells import Grid, is_blank, is_utf8, open_bytes, open_text, survey_text
from fleetfit.io.options import ReadOptions

BLOCK_BYTES = 2**23
MAX_CELL_BYTES = 2**24
MAX_LINES_IN_A_CELL = 1000
_QUOTE = ord('"')


class _IrregularBlockError(Exception):
    """A block has ragged rows or stray quotes, which cannot be judged block by block."""


class Delimited(Grid):
    unit = "line"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path.name)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_BYTES))
        self._path = path
        self._encoding, n_lines, self.ends_abruptly = survey_text(path, options.encoding)
        with open_text(path, self._encoding) as file:
            head = list(islice(iter(lambda: file.readline(MAX_CELL_BYTES), ""), 100))
        if head and "\0" in head[0]:
            raise InputError(
                f"{self.label} is not a text table. If it is, name its encoding with --encoding."
            )
        self._separator = options.separator or _find_separator(head)
        self._has_bare_returns = any(line.endswith("\r") for line in head)
        self._read_header(options.header)
        if self._separator != ",":
            self.decimal = None
            self.default_decimal = (
                None if self._separator == ";" or any("," in line for line in head) else "."
            )
        if self._encoding == "cp1252" and not options.encoding:
            self.notes.append("The text is read as cp1252 (Western European); --encoding names another.")
        self.estimated_rows = max(n_lines - self._first_data_row[0] + 1, 0)

    def records(self) -> Iterator[tuple[int, list[str]]]:
        with open_text(self._path, self._encoding) as file:
            lines: list[str] = []
            number = 1
            try:
                for cells in _split(_copied_to(lines, file), self._separator):
                    if len(lines) > 1 or (cells and cells[-1].endswith("\n")):
                        # Lenient parsing would let a stray quote swallow the rows after it.
                        list(_split(lines, self._separator, strict=True))
                    if is_blank(cells) and not self._is_missing_value(lines[0], number):
                        self.has_skipped_rows |= len(cells) > 1 and number > self._header_number
                    elif not (number == 1 and re.fullmatch(r"sep=.\s*", lines[0])):
                        yield number, cells
                    number += len(lines)
                    lines.clear()
            except csv.Error:
                raise InputError(f"{self._at(number)} opens a quote that is not closed properly.") from None

    def head(self, names: list[str]) -> pa.Table:
        return self._table(list(islice(self._rows_from(0), self._head_rows()))).select(names)

    def batches(self, names: list[str]) -> Iterator[pa.Table]:
        done = 0
        try:
            for batch in self._regular_batches():
                done += len(batch)
                yield batch.select(names)
        except _IrregularBlockError:
            rows = self._rows_from(done)
            while listed := list(islice(rows, max(500, 200_000 // len(self.names)))):
                yield self._table(listed).select(names)

    def _is_missing_value(self, line: str, number: int) -> bool:
        """In a file of one column, writers quote an empty cell to tell it from a blank line."""
        return line.strip() == '""' and number > self._header_number and len(self.names) == 1

    def _rows_from(self, first: int) -> Iterator[list[str]]:
        """At the header's width. Only trailing separators may make a difference."""
        width = len(self.names)
        for number, cells in islice(self.records(), self._rows_before_data + first, None):
            if len(cells) != width and (len(cells) < self._min_width or not is_blank(cells[width:])):
                cause = (
                    "Is it cut off?"
                    if len(cells) < width
                    else "Does a value hold the separator, without quotes?"
                )
                raise InputError(
                    f"{self._at(number)} has {len(cells)} value(s), but the header has {width}. {cause}"
                )
            yield cells if len(cells) == width else (cells + [""] * width)[:width]

    def _table(self, rows: list[list[str]]) -> pa.Table:
        cells = pa.array([cell or None for cell in chain(*zip(*rows, strict=True))], pa.string())
        return pa.table([cells.slice(at * len(rows), len(rows)) for at in range(len(self.names))], self.names)

    def _regular_batches(self) -> Iterator[pa.Table]:
        line, first_row = self._first_data_row
        if not 1 < len(self.names) <= len(first_row) or self._has_bare_returns:
            raise _IrregularBlockError
        # Columns that repeat are encoded as they are parsed, so that their text is never held whole.
        head = list(islice(self._rows_from(0), self._head_rows()))
        repeats = [len(head) > 100 and len(set(cells)) < len(head) / 2 for cells in zip(*head, strict=True)]
        types = [pa.dictionary(pa.int32(), pa.string()) if each else pa.string() for each in repeats]
        types += [pa.string()] * (len(first_row) - len(types))
        with open_bytes(self._path) as file:
            stream = file
            if not is_utf8(self._encoding):
                stream = io.BufferedReader(
                    pa.transcoding_input_stream(pa.input_stream(file), self._encoding, "utf-8")
                )
            for _ in range(line - 1):
                stream.readline()
            for block in _blocks(stream):
                yield self._without_blanks(self._parse(block, types))

    def _parse(self, block: bytes, types: list[pa.DataType]) -> pa.Table:
        if not block.isascii():
            block.decode()  # One check for the block is quicker than Arrow's for each cell.
        is_quoted = _QUOTE in block and _has_quoted_cells(block, self._separator)
        names = list(map(str, range(len(types))))
        # Each column of each part has a fixed cost, so wide tables get larger parts.
        reading = arrow_csv.ReadOptions(column_names=names, block_size=max(2**20, 2000 * len(names)))
        parsing = arrow_csv.ParseOptions(delimiter=self._separator, invalid_row_handler=self._skip_if_blank)
        parsing.quote_char, parsing.newlines_in_values = is_quoted and '"', is_quoted
        converting = arrow_csv.ConvertOptions(check_utf8=False, null_values=[""], strings_can_be_null=True)
        converting.column_types = dict(zip(names, types, strict=True))
        try:
            return arrow_csv.read_csv(pa.BufferReader(block), reading, parsing, converting)
        except pa.ArrowInvalid:
            raise _IrregularBlockError from None

    def _skip_if_blank(self, row: arrow_csv.InvalidRow) -> str:
        if row.text.replace(self._separator, "").strip():
            return "error"
        self.has_skipped_rows |= self._separator in row.text
        return "skip"

    def _without_blanks(self, table: pa.Table) -> pa.Table:
        """Without blank rows, and without the columns that trailing separators make."""
        width = len(self.names)
        if not _blank_rows(table.select(range(width, table.num_columns))).all():
            raise _IrregularBlockError
        table = table.select(range(width)).rename_columns(self.names)
        blank = _blank_rows(table)
        self.has_skipped_rows |= bool(blank.any())
        return table.filter(~blank) if blank.any() else table


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Each ends with a line, and outside quotes if they come in pairs."""
    while block := file.read(BLOCK_BYTES):
        parts = [block, file.readline()]
        n_quotes = sum(part.count(_QUOTE) for part in parts if _QUOTE in part)
        while n_quotes % 2 and len(parts) < MAX_LINES_IN_A_CELL and parts[-1]:
            parts.append(file.readline())
            n_quotes += parts[-1].count(_QUOTE)
        yield b"".join(parts)


def _has_quoted_cells(block: bytes, separator: str) -> bool:
    """True if each pair of quotes encloses a cell, and False if all are inside cells, as in 5" nail."""
    content = np.frombuffer(b"".join([b"\n", block, b"\n"]), np.uint8)
    quotes = np.flatnonzero(content == _QUOTE)
    outside = np.concatenate([content[quotes[::2] - 1], content[quotes[1::2] + 1]])
    if len(quotes) % 2 == 0 and not outside.tobytes().translate(None, f'{separator}\r\n"'.encode()):
        return True
    if np.isin(content[quotes - 1], list(f"{separator}\r\n ".encode())).any():
        raise _IrregularBlockError
    return False


def _blank_rows(table: pa.Table) -> np.ndarray:
    blank = np.ones(len(table), bool)
    for cells in table.itercolumns():
        lengths = pc.binary_length(pc.utf8_ltrim_whitespace(cells.cast(pa.string())))
        blank &= lengths.fill_null(0).to_numpy() == 0
        if not blank.any():
            break
    return blank


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _copied_to(copies: list[str], lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        copies.append(line)
        yield line


def _find_separator(lines: list[str]) -> str:
    """The one that cuts the most rows into equally many values. The comma, seen in numbers, loses ties."""

    def agreeing_rows(separator: str) -> int:
        widths = Counter(len(cells) for cells in _split(lines, separator) if len(cells) > 1)
        return max(widths.values(), default=0)

    present = [separator for separator in "\t;|" if any(separator in line for line in lines)]
    best = max([*present, ","], key=agreeing_rows) if present else ","
    return best if best == "," or agreeing_rows(best) > len(lines) // 10 else ","
