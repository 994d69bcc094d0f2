"""Read a table whole, deciding each column's type from all of its values."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fleetfit.data.arrays import holds_arrays, read_arrays
from fleetfit.data.cells import Cells, Wishes
from fleetfit.data.columns import CellError, Column, Texts, as_category, infer_column, parse_column
from fleetfit.data.gathering import (
    PlainValues,
    RepeatedTexts,
    VariedTexts,
    are_whole,
    as_strings,
    column_of,
    plain_values,
    texts_of,
)
from fleetfit.data.limits import check_limit, check_memory
from fleetfit.data.numerals import Numerals
from fleetfit.data.options import ReadOptions, find_columns
from fleetfit.data.sources import naming_damage, open_cells
from fleetfit.errors import InputError

Collector = PlainValues | RepeatedTexts | VariedTexts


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
    size = 8 * cells.estimated_rows * len(names)
    check_memory(size, f"Reading {cells.label}", "Use fewer rows, or --drop columns.")
    columns, values = {}, {}
    with naming_damage(cells.label):
        head = cells.head()
        decimal = options.decimal or cells.decimal or evident_decimal(head, names) or cells.usual_decimal
        options = replace(options, decimal=decimal)
        categorical |= {field.name for field in head.schema if pa.types.is_dictionary(field.type)}
        collectors = {
            name: _collector(column_of(head, name), name in categorical, options, cells.estimated_rows)
            for name in names
        }
        _gather(cells, collectors, options)
        for name in names:
            column, found = _typed(cells, name, collectors.pop(name), name in categorical, options)
            if not (name.startswith("Unnamed: ") and pd.isna(found).all()):
                columns[name], values[name] = column, found
    return TypedFrame(pd.DataFrame(values, copy=False), columns)


def evident_decimal(head: pa.Table, names: Sequence[str]) -> str | None:
    """The decimal mark of the columns that show theirs, if they agree."""
    marks: Counter[str] = Counter()
    for name in names[:200]:
        texts = texts_of(column_of(head, name))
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


def _collector(head: pa.Array, is_category: bool, options: ReadOptions, n_rows: int) -> Collector:
    for are_dates in () if is_category else (False, True):
        parse = partial(
            plain_values, are_dates=are_dates, decimal=options.decimal, missing_words=options.missing
        )
        # Failing is slow, so text is found out on a few cells first.
        values = None if len(head) > 100 and parse(head[:10]) is None else parse(head)
        if values is not None and not np.isnan(values).all():
            return PlainValues(head, values, options.decimal, options.missing, n_rows)
    hardly_repeats = len(as_strings(head).unique()) > 0.9 * len(head)
    return (VariedTexts if hardly_repeats else RepeatedTexts)(options.missing)


def _gather(cells: Cells, collectors: dict[str, Collector], options: ReadOptions) -> None:
    """Columns are taken as plain for as long as they are. One that stops being so is read again, as text."""
    collecting = dict(collectors)
    while collecting:
        wishes = Wishes({name: collector.wish for name, collector in collecting.items()}, options.decimal)
        again: dict[str, Collector] = {}
        n_rows = 0
        for batch in filter(len, cells.batches(wishes)):
            n_rows += len(batch)
            check_limit("rows", n_rows)
            for name, collector in collecting.items():
                if name not in again and not collector.add(column_of(batch, name)):
                    again[name] = collectors[name] = RepeatedTexts(options.missing)
        collecting = again


def _typed(
    cells: Cells, name: str, collector: Collector, is_category: bool, options: ReadOptions
) -> tuple[Column, Any]:
    if isinstance(collector, PlainValues):
        values = collector.finish()
        if values.dtype.kind == "M":
            return Column(name, "date", why="dates"), values
        return Column(name, "number", options.decimal, why="numbers"), values
    sample = (
        collector.sample_if_all_differ() if isinstance(collector, VariedTexts) and not is_category else None
    )
    if sample and (column := infer_column(name, sample, options.decimal, options.date_order)).kind == "text":
        return column, collector.as_text().to_pandas().array  # type: ignore[union-attr]
    texts = collector.finish()
    if is_category:
        column = as_category(name, texts, "marked as a category")
    else:
        column = infer_column(name, texts, options.decimal, options.date_order)
    with naming_the_cell(cells, name, texts):
        _check_last_row(cells, column, texts)
        values = parse_column(column, texts)
    return column, values.astype(np.int64) if column.kind == "number" and are_whole(values) else values


def _check_last_row(cells: Cells, column: Column, texts: Texts) -> None:
    """Catch a row of totals, and a file cut off inside its very last value."""
    code = int(texts.codes[-1])
    last, is_last = texts.values[code].as_py(), np.arange(len(texts.values)) == code
    is_total = column.name == cells.names[0] and re.fullmatch(r"(grand )?totals?:?|sum", last, re.IGNORECASE)
    if is_total and texts.counts[code] == 1:
        raise CellError(is_last, "starts a row of totals. Remove that row.")
    ends_in_a_level = column.name == cells.names[-1] and last and 10 * len(column.levels) < len(texts.codes)
    is_stub = ends_in_a_level and any(level != last and level.startswith(last) for level in column.levels)
    if is_stub and texts.counts[code] == 1 and cells.ends_abruptly():
        raise CellError(is_last, "looks cut off. If it is whole, end the file with a line break.")
