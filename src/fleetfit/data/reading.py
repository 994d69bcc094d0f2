"""Read a table whole, deciding each column's type from all of its values."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fleetfit.data.arrays import holds_arrays, read_arrays
from fleetfit.data.cells import REPEATED_TEXT, Cells, Wishes
from fleetfit.data.columns import CellError, Column, Texts, as_category, infer_column, parse_column
from fleetfit.data.frames import Block, frame_of
from fleetfit.data.gathering import TextColumn, column_of, texts_of
from fleetfit.data.glance import DATES, FRACTIONS, WHOLE, evident_decimal, guess_types
from fleetfit.data.limits import check_limit, check_memory
from fleetfit.data.options import ReadOptions, find_columns
from fleetfit.data.plain import PlainColumns, PlainRules, are_whole
from fleetfit.data.sources import naming_damage, open_cells
from fleetfit.data.threads import in_parallel
from fleetfit.errors import InputError

_FEWEST_ROWS_FOR_THREADS = 50_000
_MUCH_MEMORY = 24_000_000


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
        frame = read_arrays(path).as_frame()
        categorical = dict.fromkeys(find_columns(settings.categorical, list(frame)), "category")
        frame = frame.astype(categorical) if categorical else frame
        return frame.drop(columns=find_columns(settings.drop, list(frame)))
    return read_cells(open_cells(path, settings), settings).frame


def read_cells(cells: Cells, options: ReadOptions) -> TypedFrame:
    dropped = set(find_columns(options.drop, cells.names))
    names = [name for name in cells.names if name not in dropped]
    check_limit("rows", cells.estimated_rows // 2)  # Halved, since the estimate can be high.
    size = 8 * cells.estimated_rows * len(names)
    check_memory(size, f"Reading {cells.label}", "Use fewer rows, or --drop columns.")
    with naming_damage(cells.label):
        blocks, columns = _read_columns(cells, names, options)
    frame = frame_of(blocks, names)
    for name in names:
        if name.startswith("Unnamed: ") and frame[name].isna().all():
            del frame[name]
    return TypedFrame(frame, {name: columns[name] for name in frame.columns.tolist()})


def _read_columns(
    cells: Cells, names: list[str], options: ReadOptions
) -> tuple[list[Block], dict[str, Column]]:
    head = cells.head().select(names)
    decimal = options.decimal or cells.decimal or evident_decimal(head, names) or cells.usual_decimal
    options = replace(options, decimal=decimal)
    categorical = set(find_columns(options.categorical, cells.names))
    categorical |= {field.name for field in head.schema if pa.types.is_dictionary(field.type)}
    blocks, texts = _gather(cells, guess_types(head, categorical, options), options)
    pool = pa.default_memory_pool()
    if min(pool.max_memory(), 8 * cells.estimated_rows * len(names)) > _MUCH_MEMORY:
        pool.release_unused()  # Arrow keeps what it freed, and NumPy cannot use that.
    columns = {name: _rules_of_plain(name, block, decimal) for block in blocks for name in block.names}
    for column, values in _all_typed(cells, texts, categorical, options):
        columns[column.name] = column
        blocks.append(Block([column.name], values))
    return blocks, columns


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
    cells: Cells, types: dict[str, pa.DataType], options: ReadOptions
) -> tuple[list[Block], dict[str, TextColumn]]:
    """Columns are taken as plain for as long as they are. One that stops being so is read again, as text."""
    numbers = _plain_columns(cells, types, (FRACTIONS, WHOLE), options)
    dates = _plain_columns(cells, types, (DATES,), options)
    are_plain = {*numbers.names, *dates.names}
    texts = {name: TextColumn(options.missing) for name in types if name not in are_plain}
    if options.missing:  # Such a word may look like a number, so only its text can tell.
        types = types | dict.fromkeys(are_plain, pa.string())
    _collect(cells, Wishes(types, options.decimal), [numbers, dates], texts)
    if again := {name: TextColumn(options.missing) for name in numbers.failed | dates.failed}:
        _collect(cells, Wishes(dict.fromkeys(again, REPEATED_TEXT), options.decimal), [], again)
    texts |= again
    return numbers.finish() + dates.finish(), {name: texts[name] for name in types if name in texts}


def _plain_columns(
    cells: Cells, types: dict[str, pa.DataType], kinds: tuple[pa.DataType, ...], options: ReadOptions
) -> PlainColumns:
    names = [name for name, kind in types.items() if kind in kinds]
    return PlainColumns(
        names, PlainRules(DATES in kinds, options.decimal, options.missing), cells.estimated_rows
    )


def _collect(cells: Cells, wishes: Wishes, plain: list[PlainColumns], texts: dict[str, TextColumn]) -> None:
    n_rows = 0
    for batch in filter(len, cells.batches(wishes)):
        n_rows += len(batch)
        check_limit("rows", n_rows)
        for columns in plain:
            columns.add(batch)
        for name, column in texts.items():
            column.add(column_of(batch, name))
        del batch  # Or it would be held while the next is awaited.


def _rules_of_plain(name: str, block: Block, decimal: str | None) -> Column:
    if block.values.dtype.kind == "M":
        return Column(name, "date", why="dates")
    return Column(name, "number", decimal, why="numbers")


def _all_typed(
    cells: Cells, texts: dict[str, TextColumn], categorical: set[str], options: ReadOptions
) -> Iterator[tuple[Column, Any]]:
    """Each collected column is let go as soon as it is typed."""

    def typed(name: str) -> tuple[Column, Any]:
        return _typed(cells, name, texts.pop(name), name in categorical, options)

    return (in_parallel if cells.estimated_rows >= _FEWEST_ROWS_FOR_THREADS else map)(typed, list(texts))


def _typed(
    cells: Cells, name: str, collected: TextColumn, is_category: bool, options: ReadOptions
) -> tuple[Column, Any]:
    sample = None if is_category else collected.sample_if_all_differ()
    if sample and (column := infer_column(name, sample, options.decimal, options.date_order)).kind == "text":
        written = collected.as_text()
        with naming_the_cell(cells, name, last := texts_of(written[-1:].combine_chunks()), len(written) - 1):
            _check_last_row(cells, column, last)
        return column, pd.array(written, "str")
    texts = collected.finish()
    if is_category:
        column = as_category(name, texts, "marked as a category")
    else:
        column = infer_column(name, texts, options.decimal, options.date_order)
    with naming_the_cell(cells, name, texts):
        _check_last_row(cells, column, texts)
        values = parse_column(column, texts)
    is_whole = column.kind == "number" and are_whole(values) and np.abs(values).max() < 2**53
    return column, values.astype(np.int64) if is_whole else values


def _check_last_row(cells: Cells, column: Column, texts: Texts) -> None:
    """Catch a row of totals, and a file cut off inside its very last value."""
    if column.name not in (cells.names[0], cells.names[-1]):
        return
    code = int(texts.codes[-1])
    last, is_last = texts.values[code].as_py(), np.arange(len(texts.values)) == code
    is_total = column.name == cells.names[0] and re.fullmatch(r"(grand )?totals?:?|sum", last, re.IGNORECASE)
    if is_total and texts.counts[code] == 1:
        raise CellError(is_last, "starts a row of totals. Remove that row.")
    ends_in_a_level = column.name == cells.names[-1] and last and 10 * len(column.levels) < len(texts.codes)
    is_stub = ends_in_a_level and any(level != last and level.startswith(last) for level in column.levels)
    if is_stub and texts.counts[code] == 1 and cells.ends_abruptly():
        raise CellError(is_last, "looks cut off. If it is whole, end the file with a line break.")
