"""A table file as named columns of untyped cells, and how to find the header in a grid of text."""

import math
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise

import numpy as np
import pyarrow as pa

from fleetfit.data.limits import check_limit
from fleetfit.errors import InputError

HEAD_ROWS = 100
REPEATED_TEXT = pa.dictionary(pa.int32(), pa.string())
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Wishes:
    """The columns that a reader needs (all, if it names none), and the types in which it would like them.

    A source grants a type where that loses nothing. A wish for integers may be granted as floats.
    """

    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    decimal: str | None = None


class Cells(ABC):
    """A table that can be read in batches, any number of times. Text formats give columns of strings."""

    names: list[str]
    decimal: str | None = "."
    """The decimal mark that the format implies, if it implies one."""
    usual_decimal: str | None = None
    """Otherwise, the one to assume if nothing else speaks for either."""
    has_skipped_rows = False
    """Whether rows with nothing but separators were met so far."""
    target: str | None = None
    """The column that the source itself says to predict."""
    estimated_rows = 0
    """Seldom fewer than there are, and 0 if the format does not tell."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.notes: list[str] = []

    @abstractmethod
    def batches(self, wishes: Wishes) -> Iterator[pa.Table]: ...

    def head(self) -> pa.Table:
        """Some first rows, to judge the columns by."""
        head = next(filter(len, self.batches(Wishes())), None)
        if head is None:
            raise self.no_rows()
        return head[:1000]

    def no_rows(self) -> InputError:
        return InputError(f"{self.label} has column names but no rows.")

    def place(self, row: int) -> str:
        """Where a user finds the data row with this index."""
        return f"{self.label}, row {row + 1}"

    def ends_abruptly(self) -> bool:
        """Whether the file stops without closing its last row."""
        return False

    def _set_names(self, names: Sequence[str], where: str) -> None:
        check_limit("columns", len(names))
        cleaned = [" ".join(unicodedata.normalize("NFC", name).split()) for name in names]
        self.names = [name or f"Unnamed: {index}" for index, name in enumerate(cleaned)]
        for name, count in Counter(self.names).items():
            if count > 1:
                raise InputError(f"{where}: {count} columns are called {name!r}. Give each its own name.")


class Grid(Cells):
    """Rows of text, as in a CSV file or a sheet, where a title may stand above the header."""

    unit = "row"
    _rows_before_data = 0
    _header_number = math.inf

    @abstractmethod
    def records(self) -> Iterator[tuple[int, list[str]]]:
        """The rows that are not blank, each with its number in the file."""

    def batches(self, wishes: Wishes) -> Iterator[pa.Table]:
        return self._batches_from(0)

    def head(self) -> pa.Table:
        n_rows = min(500, max(10, 20_000 // len(self.names)))
        return next(self._batches_from(0, n_rows), None) or super().head()

    def place(self, row: int) -> str:
        return self._at(next(islice(self.records(), self._rows_before_data + row, None))[0])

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
        self._least_width = max(i for i, cell in enumerate(rows[first]) if cell) + 1

    def _batches_from(self, row: int, most_rows: int | None = None) -> Iterator[pa.Table]:
        records = islice(islice(self.records(), self._rows_before_data + row, None), most_rows)
        rows = (
            cells if len(cells) == len(self.names) else self._fitted(number, cells)
            for number, cells in records
        )
        return text_batches(rows, self.names)

    def _fitted(self, number: int, cells: list[str]) -> list[str]:
        """A row at the header's width. Only trailing separators may make the difference."""
        width = len(self.names)
        if len(cells) < self._least_width or not is_blank(cells[width:]):
            cause = (
                "Is it cut off?" if len(cells) < width else "Does a value hold the separator, without quotes?"
            )
            raise InputError(
                f"{self._at(number)} has {len(cells)} value(s), but the header has {width}. {cause}"
            )
        return (cells + [""] * width)[:width]


def text_batches(rows: Iterator[Sequence[str]], names: list[str]) -> Iterator[pa.Table]:
    while batch := list(islice(rows, max(500, 200_000 // len(names)))):
        cells, n_rows = pa.array(list(chain(*zip(*batch, strict=True))), pa.string()), len(batch)
        yield pa.table([cells.slice(start, n_rows) for start in range(0, len(cells), n_rows)], names)


def bytes_of(texts: pa.Array) -> np.ndarray:
    """The UTF-8 bytes of all the texts, end to end."""
    _, offsets, content = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return np.frombuffer(content or b"", np.uint8)[ends[0] : ends[-1]]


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
