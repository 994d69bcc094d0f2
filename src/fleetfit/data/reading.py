"""Read a table whole, deciding each column's type from all of its values."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fleetfit.data.arrays import holds_arrays, read_arrays
from fleetfit.data.cells import Cells
from fleetfit.data.columns import CellError, Column, Texts, as_category, infer_column, parse_column
from fleetfit.data.gathering import DistinctTexts, PlainValues, column_of, texts_of
from fleetfit.data.limits import check_limit, check_memory
from fleetfit.data.numerals import Numerals
from fleetfit.data.options import ReadOptions, find_columns
from fleetfit.data.sources import naming_damage, open_cells
from fleetfit.errors import InputError


@dataclass(frozen=True)
class TypedFrame:
    frame: pd.DataFrame
    columns: dict[str, Column]


def read_table(path: str | Path, **options: Any) -> pd.DataFrame:
    """Read a file as a data frame of numbers, categories, booleans, dates and text.

    Parameters
    ----------
    path : str or Path
        CSV or TSV (gzipped too), Parquet, a workbook, JSON Lines, ``.npz``, a folder of IDX files,
        ``sklearn:NAME`` or ``openml:NAME``. Arrays give columns ``x0``, ``x1``, ... and ``target``.
    drop : list of str, optional
        Columns to leave unread.
    categorical : list of str, optional
        Columns to read as categories, whatever they hold.
    missing : list of str, optional
        Further texts that stand for a missing value, in every column.
    encoding, separator, sheet : str, optional
        Found from the file by default.
    decimal : {".", ","}, optional
        The decimal mark, where the file leaves it open.
    date_order : {"dmy", "mdy"}, optional
        The order in dates such as 03/04/2024, where a column leaves it open.
    header : bool, default True
        With False, the columns are called ``column1``, ``column2``, ...

    Raises
    ------
    InputError
        If the file is damaged or ambiguous. The message names the place and the remedy.
    """
    settings = ReadOptions(**options)
    if holds_arrays(path):
        return read_arrays(path).as_frame()
    return read_cells(open_cells(path, settings), settings).frame


def read_cells(cells: Cells, options: ReadOptions) -> TypedFrame:
    dropped = set(find_columns(options.drop, cells.names))
    categorical = set(find_columns(options.categorical, cells.names))
    names = [name for name in cells.names if name not in dropped]
    check_limit("rows", cells.estimated_rows // 2)  # Halved, since the estimate can be high.
    check_memory(
        8 * cells.estimated_rows * len(names), f"Reading {cells.label}", "Use fewer rows, or --drop columns."
    )
    with naming_damage(cells.label):
        head, batches = first_batch(cells)
        decimal = options.decimal or cells.decimal or evident_decimal(head, names)
        categorical |= {name for name in names if pa.types.is_dictionary(head.schema.field(name).type)}
        gathered = _gather(cells, batches, names, categorical, decimal, options.missing)
        columns, values = {}, {}
        for name in names:
            found = gathered.pop(name).finish()
            if isinstance(found, Texts):
                with naming_the_cell(cells, name, found):
                    column = (
                        as_category(name, found, "marked as a category")
                        if name in categorical
                        else infer_column(name, found, decimal, options.date_order)
                    )
                    _check_last_row(cells, column, found)
                    found = parse_column(column, found)
            else:
                is_date = found.dtype.kind == "M"
                column = (
                    Column(name, "date", why="dates")
                    if is_date
                    else Column(name, "number", decimal, why="numbers")
                )
            if not (name.startswith("Unnamed: ") and pd.isna(found).all()):
                columns[name], values[name] = column, _whole_if_possible(found)
    return TypedFrame(pd.DataFrame(values, copy=False), columns)


def first_batch(cells: Cells) -> tuple[pa.Table, Iterator[pa.Table]]:
    """The first batch, and all batches from that one on."""
    batches = filter(len, cells.batches())
    head = next(batches, None)
    if head is None:
        raise InputError(f"{cells.label} has column names but no rows.")
    return head, chain([head], batches)


def evident_decimal(head: pa.Table, names: Sequence[str]) -> str | None:
    """The decimal mark of the columns that show theirs, if they agree."""
    marks: Counter[str] = Counter()
    for name in names[:200]:
        texts = texts_of(column_of(head[:2000], name))
        numerals = Numerals.of(texts.filled())
        if (mark := numerals.evident_decimal()) and numerals.fit(mark).mean() > 0.9:
            marks[mark] += 1
    return next(iter(marks)) if len(marks) == 1 else None


@contextmanager
def naming_the_cell(cells: Cells, name: str, texts: Texts, first_row: int = 0) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        row = int(np.argmax(error.wrong[texts.codes]))
        text = texts.values[int(texts.codes[row])].as_py()[:60]
        raise InputError(
            f"{cells.place(first_row + row)}, column {name!r}: {text!r} {error.problem}"
        ) from None


def _gather(
    cells: Cells,
    batches: Iterator[pa.Table],
    names: list[str],
    as_text: set[str],
    decimal: str | None,
    missing_words: Sequence[str],
) -> dict[str, PlainValues | DistinctTexts]:
    """Columns are taken as plain for as long as they are. One that stops being so late is read again."""
    gathered: dict[str, PlainValues | DistinctTexts] = {}
    late, n_rows = [], 0
    for batch in batches:
        for name in list(gathered) if n_rows else names:
            column = column_of(batch, name)
            if not n_rows:
                gathered[name] = _start(column, name in as_text, decimal, missing_words)
            elif not gathered[name].add(column):
                late.append(name)
                del gathered[name]
        n_rows += len(batch)
        check_limit("rows", n_rows)
    if late:
        gathered |= _gather(cells, first_batch(cells)[1], late, set(late), decimal, missing_words)
    return gathered


def _start(
    column: pa.Array, as_text: bool, decimal: str | None, missing_words: Sequence[str]
) -> PlainValues | DistinctTexts:
    plain = PlainValues(decimal, missing_words)
    if not as_text and plain.add(column) and not np.isnan(plain.parts[0]).all():
        return plain
    texts = DistinctTexts(missing_words)
    texts.add(column)
    return texts


def _check_last_row(cells: Cells, column: Column, texts: Texts) -> None:
    """Catch a row of totals, and a file cut off inside its very last value."""
    code = int(texts.codes[-1])
    last, is_last = texts.values[code].as_py(), np.arange(len(texts.values)) == code
    if not last or texts.counts[code] > 1:
        return
    if column.name == cells.names[0] and re.fullmatch(r"(grand )?totals?:?|sum", last, re.IGNORECASE):
        raise CellError(is_last, "starts a row of totals. Remove that row.")
    few_levels = 10 * len(column.levels) < len(texts.codes)
    is_stub = few_levels and any(level != last and level.startswith(last) for level in column.levels)
    if column.name == cells.names[-1] and is_stub and cells.ends_abruptly():
        raise CellError(is_last, "looks cut off. If it is whole, end the file with a line break.")


def _whole_if_possible(values: Any) -> Any:
    if not (isinstance(values, np.ndarray) and values.dtype == float):
        return values
    is_whole = all(
        ((part == np.floor(part)) & (np.abs(part) < 2**53)).all() for part in (values[:100], values)
    )
    return values.astype(np.int64) if is_whole else values
