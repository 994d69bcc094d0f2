"""CSV and its relatives: the separator, and rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa

from fleetfit.data.blocks import (
    USUAL_BLOCK_LIMIT,
    BlockParser,
    IrregularBlockError,
    block_size,
    blocks_of_rows,
    has_spaced_quote,
)
from fleetfit.data.cells import HEAD_ROWS, Grid, Wishes, is_blank
from fleetfit.data.options import ReadOptions
from fleetfit.data.text_files import is_utf8, open_bytes, open_text, survey_text
from fleetfit.data.threads import in_parallel
from fleetfit.errors import InputError

_OTHER_SEPARATORS = "\t;|"
_LONGEST_CELL = 2**24


class Delimited(Grid):
    """Arrow reads regular rows fast. From the first doubtful batch on, the `csv` module takes over."""

    unit = "line"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path.name)
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        self._path = path
        survey = survey_text(path, options.encoding)
        self._encoding, self._n_bytes, self._ends_abruptly = (
            survey.encoding,
            survey.n_bytes,
            survey.ends_abruptly,
        )
        with open_text(path, self._encoding) as file:
            head = list(islice(iter(lambda: file.readline(_LONGEST_CELL), ""), HEAD_ROWS))
        if head and "\0" in head[0]:
            raise InputError(
                f"{self.label} is not a text table. If it is, name its encoding with --encoding."
            )
        self._separator = options.separator or _find_separator(head)
        has_spaced_quotes = has_spaced_quote("".join(head), self._separator)
        self._suits_arrow = not has_spaced_quotes and not any(line.endswith("\r") for line in head)
        self._read_header(options.header)
        if self._separator != ",":
            self.decimal = None
            self.usual_decimal = None if self._separator == ";" or any("," in line for line in head) else "."
        if self._encoding == "cp1252" and not options.encoding:
            self.notes.append("The text is read as cp1252 (Western European); --encoding names another.")
        self.estimated_rows = max(survey.n_lines - self._first_data_row[0] + 1, 0)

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

    def batches(self, wishes: Wishes) -> Iterator[pa.Table]:
        done = 0
        try:
            for batch in self._regular_batches(wishes):
                done += len(batch)
                yield batch
                del batch
        except IrregularBlockError:
            yield from self._batches_from(done)

    def ends_abruptly(self) -> bool:
        return self._ends_abruptly

    def _is_missing_value(self, line: str, number: int) -> bool:
        """In a file of one column, writers quote an empty cell to tell it from a blank line."""
        return line.strip() == '""' and number > self._header_number and len(self.names) == 1

    def _regular_batches(self, wishes: Wishes) -> Iterator[pa.Table]:
        line, first_row = self._first_data_row
        if not 1 < len(self.names) <= len(first_row) or not self._suits_arrow:
            raise IrregularBlockError
        parser = BlockParser(self.names, len(first_row), self._separator, wishes)
        with open_bytes(self._path) as file:
            stream = file
            if not is_utf8(self._encoding):
                stream = io.BufferedReader(
                    pa.transcoding_input_stream(pa.input_stream(file), self._encoding, "utf-8")
                )
            for _ in range(line - 1):
                stream.readline()
            size = block_size(len(first_row), self._n_bytes)
            blocks = blocks_of_rows(stream, size)
            if self._n_bytes <= size:
                yield from map(parser.parse, blocks)
            else:
                yield from in_parallel(parser.parse, blocks, n_waiting=int(size <= USUAL_BLOCK_LIMIT))
        self.has_skipped_rows |= parser.has_skipped_rows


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

    present = [separator for separator in _OTHER_SEPARATORS if any(separator in line for line in lines)]
    best = max([*present, ","], key=agreeing_rows) if present else ","
    return best if best == "," or agreeing_rows(best) > len(lines) // 10 else ","
