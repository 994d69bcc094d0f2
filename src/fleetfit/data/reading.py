"""Type the columns of a file or a table in memory, and read new rows by the rules that were found."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from itertools import chain, islice, pairwise
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.data import dates
from fleetfit.data.columns import (
    CellError,
    Column,
    Problem,
    Texts,
    Values,
    bare_values,
    check_fractions,
    is_text,
    parse_column,
)
from fleetfit.data.inference import number_column, type_column
from fleetfit.data.numerals import Numerals
from fleetfit.errors import InputError
from fleetfit.io import sources
from fleetfit.io.arrays import holds_arrays, read_arrays
from fleetfit.io.cells import Cells, check_names, naming_damage
from fleetfit.io.limits import check_limit, check_memory
from fleetfit.io.options import ReadOptions, find_columns, names_in
from fleetfit.io.sources import MIN_CODE, Source, TableLike, open_cells, to_cells

PEAK_FACTOR = 3.5  # times the table as float64 or as text, while it is read and then split
MAX_LISTED_COLUMNS, MAX_LISTED_TEXTS = 20, 8
MIN_ROWS_FOR_EARLY_FLOATS = 1000  # in a batch; with fewer, the cost for each column is too high
_MIN_ROWS_FOR_THREADS, _MAX_THREADS = 20_000, 4


@dataclass(frozen=True)
class TypedFrame:
    frame: pd.DataFrame
    columns: dict[str, Column]


def read_table(source: Source, **options: Any) -> pd.DataFrame:
    """Read a table as a data frame of numbers, categories, booleans, dates and text.

    Parameters
    ----------
    source : str, Path, or a pandas, polars or Arrow table
        CSV or TSV (gzipped too), Parquet, a workbook, JSON Lines, ``.npz``, a folder of IDX files,
        ``sklearn:NAME`` or ``openml:NAME``. Arrays give columns ``x0``, ``x1``, ... and ``target``.
    drop : list of str, default ()
        Columns to leave unread.
    categorical : list of str, default ()
        Columns to read as categories, whatever they hold.
    missing : list of str, or dict of such lists, default ()
        Further texts that stand for a missing value: in every column, or in the columns that are the keys.
    encoding, separator, sheet : str, default None
        Found from the file by default.
    decimal : {".", ","}, default None
        The decimal mark, where the file leaves it open.
    date_order : {"dmy", "mdy", "ymd"}, default None
        The order in dates such as 03/04/2024 or 24-03-15, where a column leaves it open.
    header : bool, default True
        With False, the columns of a text file or a sheet are called ``column1``, ``column2``, ...

    Raises
    ------
    InputError
        If the table is damaged or ambiguous. The message names the places and the remedy.

    Examples
    --------
    >>> raw = pd.DataFrame({"price": ["$1,200", "$950", "ask"], "share": ["5%", "12%", "?"]})
    >>> read_table(raw, missing={"price": ["ask"]}).to_dict("list")
    {'price': [1200.0, 950.0, nan], 'share': [0.05, 0.12, nan]}
    """
    settings = ReadOptions(**options)
    if holds_arrays(source):
        frame = read_arrays(str(source)).as_frame()
        categorical = dict.fromkeys(find_columns(settings.categorical, list(frame)), "category")
        frame = frame.astype(categorical) if categorical else frame
        return frame.drop(columns=find_columns(settings.drop, list(frame)))
    return read_cells(open_cells(source, settings), settings).frame


def read_cells(cells: Cells, options: ReadOptions) -> TypedFrame:
    """The whole table. Each column's type is decided from all of its values."""
    dropped, missing = set(find_columns(options.drop, cells.names)), options.missing_words(cells.names)
    names = [name for name in cells.names if name not in dropped]
    categorical = {*find_columns(options.categorical, cells.names), *cells.categorical}
    check_limit("rows", cells.estimated_rows // 2)  # Halved, since the estimate can be high.
    size = 8 * cells.estimated_rows * len(names)
    text = cells.estimated_rows * _bytes_a_row(cells, names) if size > 2**22 else 0
    check_memory(
        PEAK_FACTOR * max(size, text), f"Reading {cells.label}", "Use fewer rows, or --drop columns."
    )
    columns, values, strays = {}, {}, _Strays(cells)
    with naming_damage(cells.label):
        decimal = options.decimal or _decimal_of(cells, names) or cells.default_decimal
        untyped = (name for name in names if name not in categorical and not missing[name])
        unread = (
            _whole_columns(cells, names, [number_column(name, decimal) for name in untyped]) if names else {}
        )
        given = (
            Column(name, "text", decimal, date_order=options.date_order, missing=missing[name])
            for name in names
        )
        typings = (partial(type_column, each, unread[each.name], each.name in categorical) for each in given)
        for name, typing in zip(names, _side_by_side(typings, cells.estimated_rows), strict=True):
            raw = unread.pop(name)  # So that its text is let go once it is typed.
            with strays.of(name, raw):
                if name == cells.names[0]:
                    _check_for_totals(raw)
                column, typed = typing()
                if name == cells.names[-1] and cells.ends_abruptly and column.levels:
                    _check_for_a_stub(raw, column.levels)
                if not (name.startswith("Unnamed: ") and pd.isna(typed).all()):
                    columns[name], values[name] = column, _whole_as_integers(typed)
            _release_memory(8 * len(raw))
        strays.refuse()
    _release_memory(size)
    return TypedFrame(pd.DataFrame(values), columns)


def type_frame(table: TableLike, categorical: Sequence[str] = ()) -> TypedFrame:
    """Type a table in memory as a file would be, row for row. Stored numbers are not copied."""
    table, names = sources.as_table(table)
    check_names(names, "X")
    marked = find_columns(categorical, names)
    if (
        not marked
        and _holds_only_numbers(table)
        and not (table.select_dtypes(["i8", "u8"]).max() >= MIN_CODE).any()
    ):
        return TypedFrame(_renamed(table, names), {name: number_column(name) for name in names})
    columns, values, strays = {}, {}, _Strays()
    for name, raw in zip(names, sources.columns_of(table), strict=True):
        if name not in marked and (numbers := _stored_numbers(raw)) is not None and not _are_codes(raw):
            columns[name], values[name] = number_column(name), numbers
            continue
        is_category = name in marked or sources.is_categorical(sources.type_of(raw))
        with strays.of(name, raw):
            columns[name], typed = type_column(Column(name, "text", "."), to_cells(raw), is_category)
            values[name] = _whole_as_integers(typed)
    strays.refuse()
    if not isinstance(table, pd.DataFrame):
        return TypedFrame(pd.DataFrame(values, copy=False), columns)
    frame = _renamed(table, names)  # A frame made anew would split a matrix of floats into its columns.
    for name, dtype in zip(names, table.dtypes, strict=True):
        if not (columns[name].kind == "number" and _is_plain_number(dtype)):
            frame[name] = values[name]
    return TypedFrame(frame, columns)


def parse_frame(table: TableLike, columns: Sequence[Column]) -> pd.DataFrame:
    """New rows by stored rules, each on its own, in the order of `columns`. Stored numbers are not copied."""
    table, present = sources.as_table(table)
    wanted = [column.name for column in columns]
    names = names_in(present, wanted, "X")
    if names == present and all(map(_takes_any_number, columns)) and _holds_only_numbers(table):
        return _renamed(table, wanted)
    if len(set(present)) < len(present):
        check_names([name for name in present if name in names], "X")
    raws, values, strays = dict(zip(present, sources.columns_of(table), strict=True)), {}, _Strays()
    for name, column in zip(names, columns, strict=True):
        with strays.of(name, raws[name]):
            values[column.name] = _parse_in_memory(column, raws[name])
    strays.refuse()
    return pd.DataFrame(values, pd.RangeIndex(len(table)), copy=False)


def parse_batches(
    cells: Cells, columns: Sequence[Column], options: ReadOptions, copied: Sequence[str] = ()
) -> Iterator[pd.DataFrame]:
    """Frames of just these columns, one for each batch. `copied` ones are added unparsed, by `copy_key`.

    A file may show another decimal mark or date order than training did. That is settled first.
    """
    names = names_in(cells.names, [column.name for column in columns], cells.label)
    strays, done = _Strays(cells), 0
    with naming_damage(cells.label):
        head, missing = cells.head(names), options.missing_words(cells.names)
        decimal = _decimal_of(cells, cells.names)
        rules = []
        for name, column in zip(names, columns, strict=True):
            column = replace(column, missing=[*column.missing, *missing[name]]) if missing[name] else column
            rules.append((name, *_as_written(column, cells, head.select([name]), decimal, options)))
        first = cells.names[0]
        known = columns[names.index(first)].levels if first in names else ()
        batches = filter(len, cells.batches(list(dict.fromkeys([*names, *copied, first]))))
        for batch, following in pairwise(chain(batches, [None])):
            assert batch is not None
            if following is None and done + len(batch) > 1:
                with strays.of(first, batch[first], done):
                    _check_for_totals(batch[first], known)
            values = {}
            for name, column, trusts_grouping in rules:
                with strays.of(name, batch[name], done):
                    values[column.name] = parse_column(column, batch[name], trusts_grouping)
            done += len(batch)
            if not strays.found:  # Or else the rest is read only to list them all.
                yield pd.DataFrame(values | {copy_key(name): _as_stored(batch[name]) for name in copied})
        strays.refuse()


def copy_key(name: str) -> str:
    """No column's name has a line break, so this cannot clash with one."""
    return f"\n{name}"


class _Strays:
    """Collects the cells that cannot be parsed, for one message. Without `cells`, there are no options."""

    def __init__(self, cells: Cells | None = None) -> None:
        self._cells = cells
        self.found: dict[tuple[str, Problem], dict[str, int]] = {}

    @contextmanager
    def of(self, name: str, raw: pd.Series | pa.ChunkedArray, first_row: int = 0) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            for problem, wrong in error.rows.items():
                texts, rows = Texts.of(to_cells(raw).filter(wrong)), first_row + np.flatnonzero(wrong)
                first_rows = self.found.setdefault((name, problem), {})
                for at in np.sort(np.unique(texts.codes, return_index=True)[1])[: MAX_LISTED_TEXTS + 1]:
                    first_rows.setdefault(texts.values[texts.codes[at]].as_py()[:60], int(rows[at]))

    def refuse(self) -> None:
        if not self.found:
            return
        listed, cells = dict(islice(self.found.items(), MAX_LISTED_COLUMNS)), self._cells
        rows = {row for texts in listed.values() for row in texts.values()}
        numbers = cells.row_numbers(rows) if cells else {row: row + 1 for row in rows}
        label, unit = (cells.label, cells.unit) if cells else ("X", "row")
        parts = []
        for (name, problem), texts in listed.items():
            (text, row), *others = islice(texts.items(), MAX_LISTED_TEXTS)
            also = ", ".join(f"{other!r} in {unit} {numbers[at]}" for other, at in others)
            also = also and f" (also {also}{', and more' * (len(texts) > MAX_LISTED_TEXTS)})"
            parts.append(f"{unit} {numbers[row]}, column {name!r}: {text!r} {problem.fault}{also}")
        if n_unlisted := len(self.found) - len(listed):
            parts.append(f"and {n_unlisted:,} more columns")
        remedy = "Correct the data" if cells else "Convert the column"
        if options := "; and ".join(dict.fromkeys(each.options for _, each in listed if each.options)):
            remedy += f", or {'pass' if cells else 'use fleetfit.read_table with'} {options}"
        raise InputError(f"{label}, {'; '.join(parts)}. {remedy}" + "." * (not remedy.endswith(",")))


def _whole_columns(cells: Cells, names: list[str], floats: list[Column]) -> dict[str, pa.ChunkedArray]:
    """Those of `floats` that start with fractions are parsed as they come, since their text is large."""
    batches: list[pa.Table] = []
    for batch in filter(len, cells.batches(names)):
        if not batches:
            is_long = len(batch) >= MIN_ROWS_FOR_EARLY_FLOATS
            floats = [each for each in floats if is_long and _starts_with_fractions(each, batch[each.name])]
        cast = (partial(bare_values, column, batch[column.name]) for column in floats)
        for column, result in zip(floats, _side_by_side(cast, len(batch)), strict=True):
            if (values := result()) is None:
                batches.clear()
                return _whole_columns(cells, names, [])
            batch = batch.set_column(names.index(column.name), column.name, pa.array(values))
        batches.append(batch)
        check_limit("rows", sum(map(len, batches)))
    if not batches:
        raise InputError(f"{cells.label} has column names but no rows.")
    # From an irregular block on, text is no longer encoded.
    schema = batches[-1].schema
    whole = pa.concat_tables(batch if batch.schema == schema else batch.cast(schema) for batch in batches)
    return dict(zip(names, whole.columns, strict=True))


def _side_by_side[Result](
    jobs: Iterable[Callable[[], Result]], n_rows: int
) -> Iterator[Callable[[], Result]]:
    """Each job, or for long columns the result of one that a thread has begun. Only a few run ahead."""
    if n_rows < _MIN_ROWS_FOR_THREADS:
        yield from jobs
        return
    with ThreadPoolExecutor(n_threads := min(pa.cpu_count(), _MAX_THREADS)) as pool:
        begun: deque[Future[Result]] = deque()
        for job in jobs:
            begun.append(pool.submit(job))
            if len(begun) > n_threads:
                yield begun.popleft().result
        while begun:
            yield begun.popleft().result


def _starts_with_fractions(column: Column, raw: pa.ChunkedArray) -> bool:
    values = bare_values(column, raw[:100]) if raw.type == pa.string() else None
    return values is not None and bool((values % 1 > 0).any())


def _bytes_a_row(cells: Cells, names: list[str]) -> float:
    """Of the text in a table's first columns, which for ids and timestamps outweighs a float."""
    with naming_damage(cells.label):
        head = cells.head(names[:200])
    return head.nbytes / max(len(head), 1)


def _release_memory(n_bytes: int) -> None:
    """Arrow keeps what it freed, and NumPy cannot use that."""
    if n_bytes > 2**22:
        pa.default_memory_pool().release_unused()


def _decimal_of(cells: Cells, names: list[str]) -> str | None:
    """The format's decimal mark, or that of the columns whose first rows show theirs, if they agree."""
    if cells.decimal:
        return cells.decimal
    columns = [Numerals.of(Texts.of(each).filled()) for each in cells.head(names[:200]).columns]
    marks = {mark for each in columns if (mark := each.evident_decimal()) and each.fit(mark).mean() > 0.9}
    return marks.pop() if len(marks) == 1 else None


def _check_for_totals(raw: pa.ChunkedArray, levels: Sequence[str] = ()) -> None:
    """The word is a value like any other if training had it among the column's `levels`."""
    last = (raw[-1].as_py() or "").strip().lower() if is_text(raw.type) else ""
    if re.fullmatch(r"(grand )?totals?:?|sum", last) and last not in map(str.lower, levels):
        _refuse_a_lone_last_cell(raw, "starts a row of totals, which must be removed")


def _check_for_a_stub(raw: pa.ChunkedArray, levels: Sequence[str]) -> None:
    """Catch a file that is cut off inside its very last value."""
    last = (raw[-1].as_py() or "").strip()
    if (
        last
        and 10 * len(levels) < len(raw)
        and any(each != last and each.startswith(last) for each in levels)
    ):
        _refuse_a_lone_last_cell(raw, "looks cut off (if it is whole, end the file with a line break)")


def _refuse_a_lone_last_cell(raw: pa.ChunkedArray, fault: str) -> None:
    codes = Texts.of(raw).codes
    if np.sum(is_last := codes == codes[-1]) == 1:
        raise CellError({Problem(fault, ""): is_last})


def _whole_as_integers(values: Values) -> Values:
    is_whole = values.dtype == float and all((part == np.floor(part)).all() for part in (values[:50], values))
    return values.astype(np.int64) if is_whole and np.abs(values).max(initial=0) < 2**53 else values


def _as_written(
    column: Column, cells: Cells, head: pa.Table, file_decimal: str | None, options: ReadOptions
) -> tuple[Column, bool]:
    """The rules for this file's way of writing the column, and whether a thousands mark can be trusted."""
    if column.kind not in ("number", "date") or not is_text(head[0].type):
        return column, True
    if column.kind == "number":
        if column.decimal == (options.decimal or file_decimal) and bare_values(column, head[0]) is not None:
            return column, True
        written = Numerals.of(Texts.of(head[0], column.missing).filled(), column.unit)
        certain = written.evident_decimal() or options.decimal
        agrees = column.decimal == (file_decimal or cells.default_decimal)
        return replace(column, decimal=certain or file_decimal or column.decimal), bool(certain) or agrees
    texts = Texts.of(head[0], column.missing).filled()
    if dates.need_an_order(texts).any():  # In sorted rows, the first day past the 12th can come late.
        for batch in cells.batches(head.column_names):
            if len(dates.possible_orders(texts)) == 1:
                break
            later = Texts.of(batch[0], column.missing).filled()
            texts = pa.concat_arrays([texts, pc.replace_substring_regex(later, "[ ,T].*", "")]).unique()
    return replace(column, date_order=dates.find_order(texts, options.date_order, column.date_order)), True


def _as_stored(cells: pa.ChunkedArray) -> pd.Series:
    """Left to itself, pandas turns integers with gaps into floats, which long ids do not survive."""
    cells = cells.cast(pa.string()).fill_null("") if is_text(cells.type) else cells
    has_gaps = pa.types.is_integer(cells.type) and cells.null_count
    return cells.to_pandas(types_mapper=pd.ArrowDtype if has_gaps else None)


def _parse_in_memory(column: Column, raw: pd.Series | pa.ChunkedArray) -> Values:
    if column.kind == "number" and not column.missing and (numbers := _stored_numbers(raw)) is not None:
        check_fractions(column, numbers)
        return numbers
    if column.kind == "number" and isinstance(raw, pd.Series) and raw.dtype in (object, "category"):
        # Numbers among text need no decimal mark or sign, just as they would not in a batch of their own.
        objects = raw.to_numpy(object)
        are_stored = np.array([isinstance(each, Real | Decimal) for each in objects], bool)
        stored = pa.chunked_array([np.where(are_stored, objects, np.nan).astype(float)])
        written = to_cells(pd.Series(np.where(are_stored, None, objects), dtype=object))
        return np.where(are_stored, parse_column(column, stored), parse_column(column, written))
    if column.is_literal and isinstance(raw, pd.Series) and raw.dtype.kind not in "iuf":
        written = [sources.cell_text(each) if isinstance(each, float) else str(each) for each in raw]
        return parse_column(column, pa.chunked_array([pa.array(written, pa.string(), raw.isna().to_numpy())]))
    return parse_column(column, to_cells(raw))


def _stored_numbers(raw: pd.Series | pa.ChunkedArray) -> np.ndarray | None:
    """With their own dtype, unless gaps need floats."""
    kind = sources.type_of(raw)
    if isinstance(kind, pa.DataType):
        return to_cells(raw).to_numpy() if pa.types.is_integer(kind) or pa.types.is_floating(kind) else None
    if kind.kind not in "iuf":
        return None
    return raw.to_numpy() if isinstance(kind, np.dtype) else to_cells(raw).to_numpy()


def _are_codes(raw: pd.Series | pa.ChunkedArray) -> bool:
    """Whether these are integers too long for a float."""
    is_long = str(sources.type_of(raw)).lower() in (
        "int64",
        "uint64",
    )  # As NumPy, pandas and Arrow name them.
    return is_long and (pc.max(to_cells(raw)).as_py() or 0) >= MIN_CODE


def _takes_any_number(column: Column) -> bool:
    return column.kind == "number" and not column.missing and not column.max_fraction


def _holds_only_numbers(table: pd.DataFrame | pa.Table) -> bool:
    dtypes = set(table.dtypes.tolist()) if isinstance(table, pd.DataFrame) else {None}
    return all(map(_is_plain_number, dtypes))


def _is_plain_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _renamed(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """A view that keeps the frame's blocks, so that thousands of columns remain one matrix."""
    view = frame.copy(deep=False)
    view.columns, view.index = names, pd.RangeIndex(len(frame))
    return view
