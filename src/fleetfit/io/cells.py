"""A table as named columns of untyped cells, and what all formats need to give them."""

import codecs
import gzip
import io
import math
import re
import unicodedata
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from fleetfit.errors import InputError
from fleetfit.io.limits import check_limit

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")


class Cells(ABC):
    """A table that can be read in batches, any number of times. Text formats give columns of strings."""

    names: list[str]
    decimal: str | None = "."  # the decimal mark that the format implies, if it implies one
    default_decimal: str | None = None  # otherwise, the one to assume if nothing speaks for either
    categorical: Collection[str] = ()  # the columns that the source declares to be categories
    target: str | None = None  # the column that the source says to predict
    estimated_rows = 0  # seldom fewer than there are
    has_skipped_rows = False  # whether rows with nothing but separators were met so far
    ends_abruptly = False  # whether the file stops without closing its last row
    unit = "row"

    def __init__(self, label: str) -> None:
        self.label = label
        self.notes: list[str] = []

    @abstractmethod
    def batches(self, names: list[str]) -> Iterator[pa.Table]:
        """These columns, in the types that `to_cells` gives. Text may be dictionary-encoded."""

    def head(self, names: list[str]) -> pa.Table:
        """Some first rows, however the batches are cut."""
        parts = [pa.table(dict.fromkeys(names, pa.nulls(0)))]
        for batch in self.batches(names):
            parts.append(batch)
            if sum(map(len, parts)) >= self._head_rows():
                break
        return pa.concat_tables(parts[1:] or parts)[: self._head_rows()]

    def row_numbers(self, rows: Collection[int]) -> dict[int, int]:
        """The line or row in which a user finds each of these data rows."""
        return {row: row + 1 for row in rows}

    def _head_rows(self) -> int:
        return min(500, max(10, 20_000 // len(self.names)))

    def _set_names(self, names: Sequence[str], where: str) -> None:
        cleaned = [" ".join(unicodedata.normalize("NFC", name).split()) for name in names]
        self.names = [name or f"Unnamed: {index}" for index, name in enumerate(cleaned)]
        check_names(self.names, where)


class Grid(Cells):
    """Rows of text, as in a CSV file or a sheet, where a title may stand above the header."""

    _rows_before_data = 0
    _header_number = math.inf

    @abstractmethod
    def records(self) -> Iterator[tuple[int, list[str]]]:
        """The rows that are not blank, each with its number in the file."""

    def row_numbers(self, rows: Collection[int]) -> dict[int, int]:
        records = islice(self.records(), self._rows_before_data, self._rows_before_data + max(rows) + 1)
        return super().row_numbers(rows) | {
            row: number for row, (number, _) in enumerate(records) if row in rows
        }

    def _at(self, number: int) -> str:
        return f"{self.label}, {self.unit} {number}"

    def _read_header(self, has_header: bool) -> None:
        head = list(islice(self.records(), 25))
        if not head:
            raise InputError(f"{self.label} is empty.")
        rows = [[cell.strip() for cell in cells] for _, cells in head]
        first = _header_index(rows)
        where = self._at(head[first][0])
        if first:
            self.notes.append(
                f"The table starts at {self.unit} {head[first][0]}; what stands above is skipped."
            )
        if has_header and _is_data(rows[first], rows[first + 1 :]):
            raise InputError(f"{where} holds values, not column names. Add a header, or pass --no-header.")
        is_underlined = has_header and bool(rows[first + 1 :]) and set("".join(rows[first + 1])) == {"-"}
        self._rows_before_data = first + has_header + is_underlined
        self._set_names(
            rows[first] if has_header else [f"column{i + 1}" for i in range(len(rows[first]))], where
        )
        self._header_number = head[first][0]
        self._first_data_row = next(islice(self.records(), self._rows_before_data, None), (0, []))
        self._min_width = max(i for i, cell in enumerate(rows[first]) if cell) + 1


def check_names(names: Sequence[str], where: str) -> None:
    check_limit("columns", len(names))
    if not names:
        raise InputError(f"{where} is empty.")
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{where}: {count} columns are called {name!r}. Give each its own name.")


def is_blank(cells: Iterable[str]) -> bool:
    return not any(map(str.strip, cells))


def _header_index(rows: list[list[str]]) -> int:
    """The first row that spans most of the table, unless a fuller row of names follows it."""
    # An index column often has no name, so a first cell always counts.
    filled = [1 + sum(map(bool, row[1:])) for row in rows]
    typical = sorted(filled)[len(filled) * 3 // 4]
    best = next(index for index, count in enumerate(filled) if count > typical / 2)
    for index in range(best + 1, min(best + 10, len(rows) - 1)):
        if filled[index] > filled[best] and _are_names(rows[index], rows[index + 1 :]):
            best = index
    return best


def _are_names(row: list[str], below: list[list[str]]) -> bool:
    return not _has_recurring_word(row, below) and not any(map(_NUMBER.fullmatch, row))


def _has_recurring_word(row: list[str], below: list[list[str]]) -> bool:
    pairs = (pair for later in below for pair in zip(row, later, strict=False))
    return any(cell and cell == other and not _NUMBER.fullmatch(cell) for cell, other in pairs)


def _is_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether a would-be header has numbers wherever the next row does, and not as years or counters do."""
    numbers = [float(cell.replace(",", ".")) for cell in row if _NUMBER.fullmatch(cell)]
    pairs = zip(row, below[0] if below else [], strict=False)
    names_numbers = any(
        cell and not _NUMBER.fullmatch(cell) and _NUMBER.fullmatch(under) for cell, under in pairs
    )
    if not numbers or names_numbers:
        return False
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    is_series = all(step > 0 for step in steps) or all(step < 0 and step % 1 == 0 for step in steps)
    return not is_series or _has_recurring_word(row, below)


def extension_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_bytes(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def open_text(path: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if is_utf8(encoding) else encoding, newline="")


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name == "utf-8"


def survey_text(path: Path, encoding: str | None) -> tuple[str, int, bool]:
    """The encoding, the number of lines (too high at times in UTF-16), and whether the last is left open."""
    n_breaks, last = 0, b""
    with open_bytes(path) as file:
        for piece in iter(partial(file.read, 2**18), b""):
            if encoding is None and not piece.isascii():  # ASCII fits any encoding.
                piece += file.readline(2**16)
                piece += file.read(file.peek(1)[:1] == b"\0")  # The second byte of a UTF-16 line end.
                encoding = _encoding_of(piece, path)
            line_end = ord("\n" if b"\n" in piece else "\r")
            n_breaks += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == line_end))
            last = last[-4:] + piece[-4:]
    ends_abruptly = not last.rstrip(b"\0").endswith((b"\n", b"\r"))
    return encoding or "utf_8", n_breaks + ends_abruptly, ends_abruptly


def _encoding_of(sample: bytes, path: Path) -> str:
    from charset_normalizer import from_bytes

    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    if not matches:
        raise InputError(
            f"{path.name} is not UTF-8, UTF-16 or cp1252 text. Name its encoding with --encoding."
        )
    return min((match.encoding for match in matches), key=_ENCODINGS.index)


@contextmanager
def naming_damage(label: str) -> Iterator[None]:
    """Turn the errors of decoders and decompressors into one that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{label} cannot be decoded ({error}). Name its encoding with --encoding."
        ) from error
    except (EOFError, zlib.error, OSError, pa.ArrowException) as error:
        if getattr(error, "errno", None):  # The system's own errors say nothing about the content.
            raise
        raise InputError(f"{label} is damaged or cut off: {error}") from error
