"""CSV and its relatives: encoding, separator, and rows."""

import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from charset_normalizer import from_bytes

from fleetfit.data.cells import HEAD_ROWS, Grid, is_blank
from fleetfit.data.options import ReadOptions
from fleetfit.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = "\t;|,"  # Ties go to the earlier, since commas also occur inside numbers.
_LONGEST_CELL = 2**24


def open_bytes(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def open_text(path: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if encoding == "utf_8" else encoding, newline="")


def detect_encoding(path: Path) -> str:
    """Judged on the first stretch that is not ASCII, since ASCII says nothing about the rest."""
    with open_bytes(path) as file:
        while (sample := file.read(2**16) + file.readline(2**16)) and sample.isascii():
            pass
        sample += file.read(file.peek(1)[:1] == b"\0")  # The second byte of a UTF-16 line end.
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    if not matches:
        raise InputError(
            f"{path.name} is not UTF-8, UTF-16 or cp1252 text. Name its encoding with --encoding."
        )
    return min((match.encoding for match in matches), key=_ENCODINGS.index)


class Delimited(Grid):
    """Arrow reads regular rows fast. From the first doubtful batch on, the `csv` module takes over."""

    unit = "line"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path.name)
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        self._path = path
        self._encoding = options.encoding or detect_encoding(path)
        with open_text(path, self._encoding) as file:
            head = list(islice(iter(lambda: file.readline(_LONGEST_CELL), ""), HEAD_ROWS))
        if head and "\0" in head[0]:
            raise InputError(
                f"{self.label} is not a text table. If it is, name its encoding with --encoding."
            )
        self._separator = options.separator or _find_separator(head)
        self._has_spaced_quotes = any(re.search(re.escape(self._separator) + ' +"', line) for line in head)
        self._read_header(options.header)
        if self._separator == ";" or (self._separator != "," and any("," in line for line in head)):
            self.decimal = None
        if self._encoding == "cp1252" and not options.encoding:
            self.notes.append("The text is read as cp1252 (Western European); --encoding names another.")
        self.estimated_rows = path.stat().st_size * len(head) // sum(map(len, head))

    def records(self) -> Iterator[tuple[int, list[str]]]:
        with open_text(self._path, self._encoding) as file:
            lines: list[str] = []
            number = 1
            try:
                for cells in _split(_copied_to(lines, file), self._separator):
                    if len(lines) > 1 or (cells and cells[-1].endswith("\n")):
                        # Lenient parsing would let a stray quote swallow the rows after it.
                        list(_split(lines, self._separator, strict=True))
                    if not is_blank(cells) and not (number == 1 and re.fullmatch(r"sep=.\s*", lines[0])):
                        yield number, cells
                    number += len(lines)
                    lines.clear()
            except csv.Error:
                raise InputError(f"{self._at(number)} opens a quote that is not closed properly.") from None

    def batches(self) -> Iterator[pa.Table]:
        done = 0
        try:
            for batch in self._regular_batches():
                done += len(batch)
                yield batch
        except pa.ArrowInvalid:
            yield from self._batches_from(done)

    def ends_abruptly(self) -> bool:
        with open_text(self._path, self._encoding) as file:
            return not all(line.endswith(("\n", "\r")) for line in file)

    def _regular_batches(self) -> Iterator[pa.Table]:
        first = next(islice(self.records(), self._rows_before_data, None), None)
        if first is None or self._has_spaced_quotes or len(first[1]) < len(self.names):
            raise pa.ArrowInvalid("not a regular file")
        with open_bytes(self._path) as file:
            for batch in self._arrow_reader(file, skipped_lines=first[0] - 1, width=len(first[1])):
                extra = batch.columns[len(self.names) :]
                if any(map(_has_line_break, batch.columns)) or not all(
                    _blank(cells).all() for cells in extra
                ):
                    raise pa.ArrowInvalid("not a regular batch")
                yield _without_blank_rows(pa.table(batch.columns[: len(self.names)], self.names))

    def _arrow_reader(self, file: IO[bytes], skipped_lines: int, width: int) -> pa.RecordBatchReader:
        keys = [str(index) for index in range(width)]
        return pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(
                column_names=keys,
                skip_rows=skipped_lines,
                encoding=self._encoding,
                block_size=min(max(2**20, 2**14 * width), 2**26),
            ),
            pyarrow.csv.ParseOptions(delimiter=self._separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _copied_to(copies: list[str], lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        copies.append(line)
        yield line


def _find_separator(lines: list[str]) -> str:
    """The one that cuts the most rows into the same number of values."""

    def agreeing_rows(separator: str) -> int:
        widths = Counter(len(cells) for cells in _split(lines, separator) if len(cells) > 1)
        return max(widths.values(), default=0)

    best = max(_SEPARATORS, key=agreeing_rows)
    return best if agreeing_rows(best) else ","


def _has_line_break(cells: pa.Array) -> bool:
    return bool((np.frombuffer(cells.buffers()[2] or b"", np.uint8) == ord("\n")).any())


def _blank(cells: pa.Array) -> np.ndarray:
    return np.asarray(pc.binary_length(pc.utf8_trim_whitespace(cells))) == 0


def _without_blank_rows(table: pa.Table) -> pa.Table:
    blank = np.ones(len(table), dtype=bool)
    for cells in table.itercolumns():
        blank &= _blank(cells)
        if not blank.any():
            return table
    return table.filter(~blank)
