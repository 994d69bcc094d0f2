"""Open any table as cells: a file, a named data set, or a pandas, polars or Arrow table."""

import json
from collections.abc import Collection, Iterator, Sequence
from functools import cache, partial
from itertools import islice, product
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from fleetfit.errors import InputError, unknown_name
from fleetfit.io.cells import Cells, Grid, extension_of, naming_damage, open_text, survey_text
from fleetfit.io.delimited import Delimited
from fleetfit.io.options import ReadOptions

PARQUET_EXTENSIONS = (".parquet", ".pq")
JSON_LINES_EXTENSIONS = (".jsonl", ".ndjson")
MIN_CODE = 10**15  # Whole numbers this long are codes: a float would not keep their digits.
_STRINGS = (pa.string(), pa.large_string())
_SCIKIT_LEARN_SETS = ("breast_cancer", "diabetes", "digits", "iris", "wine")


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


type TableLike = pd.DataFrame | ArrowStream
type Source = str | PathLike[str] | TableLike


def open_cells(source: Source, options: ReadOptions) -> Cells:
    """`source` is a path, ``sklearn:NAME``, ``openml:NAME``, or a pandas, polars or Arrow table."""
    if not isinstance(source, str | PathLike):
        return Frame(source, "The table")
    if str(source).startswith(("sklearn:", "openml:")):
        return _named_set(str(source))
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    extension = extension_of(path)
    with naming_damage(path.name):
        if extension in (".xlsx", ".xlsm", ".xls", ".ods"):
            return Sheet(path, options)
        if extension in PARQUET_EXTENSIONS:
            return Parquet(path)
        if extension in (*JSON_LINES_EXTENSIONS, ".json"):
            return Json(path, options)
        return Delimited(path, options)


class Sheet(Grid):
    """One sheet of a workbook: the named one, or the first visible one that holds a table."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        import python_calamine as calamine

        has_merges = extension_of(path) != ".ods"  # The library cannot tell them there.
        try:
            with calamine.CalamineWorkbook.from_path(path) as book:
                names = book.sheet_names
                if not names or (options.sheet is not None and options.sheet not in names):
                    raise unknown_name("sheet", options.sheet, names)
                visible = calamine.SheetVisibleEnum.Visible
                shown = [each.name for each in book.sheets_metadata if each.visible == visible] or names
                load = cache(partial(book.get_sheet_by_name, load_merged_cells=has_merges))
                tables = (sheet.name for sheet in map(load, shown) if sheet.width > 1 and sheet.height > 2)
                sheet = load(options.sheet or next(tables, shown[0]))
                self._rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
                merged = sheet.merged_cell_ranges if has_merges else []
        except calamine.CalamineError as error:
            raise InputError(f"{path.name} cannot be opened as a workbook: {error}") from error
        super().__init__(f"{path.name}, sheet {sheet.name!r}")
        if len(names) > 1 and options.sheet is None:
            self.notes.append(f"Of {len(names)} sheets, {sheet.name!r} is read; --sheet picks another.")
        self._read_header(options.header)
        self.estimated_rows = len(self._rows) - self._first_data_row[0] + 1
        for (top, left), (bottom, right) in merged:
            if 0 < self._first_data_row[0] <= top + 1:  # Titles and the header stay as they are.
                for row, at in product(
                    self._rows[top : bottom + 1], range(len(self.names))[left : right + 1]
                ):
                    row[at] = self._rows[top][left]

    def records(self) -> Iterator[tuple[int, list[str]]]:
        rows = enumerate(self._rows, 1)
        return ((number, list(map(cell_text, row))) for number, row in rows if _has_values(row))

    def batches(self, names: list[str]) -> Iterator[pa.Table]:
        if rows := list(filter(_has_values, self._rows))[self._rows_before_data :]:
            columns = dict(zip(self.names, zip(*rows, strict=True), strict=True))
            yield pa.table([_sheet_column(columns[name]) for name in names], names)


class Parquet(Cells):
    def __init__(self, path: Path) -> None:
        from pyarrow.parquet import ParquetFile

        super().__init__(path.name)
        pa.array(pd.array([], "period[D]"))  # With this, pandas teaches Arrow its periods and intervals.
        with ParquetFile(path) as file:
            self._open = partial(ParquetFile, path, metadata=file.metadata)
            self.estimated_rows = file.metadata.num_rows
            fields = [field for field in file.schema_arrow if not field.name.startswith("__index_level_")]
        self._set_names([field.name for field in fields], self.label)
        self._fields = dict(zip(self.names, fields, strict=True))
        self.categorical = {name for name, field in self._fields.items() if is_categorical(field.type)}

    def batches(self, names: list[str]) -> Iterator[pa.Table]:
        stored = [self._fields[name].name for name in names]
        texts = [each.name for each in self._fields.values() if each.type in _STRINGS]
        with self._open(read_dictionary=texts) as file:
            for batch in file.iter_batches(min(max(2**22 // len(names), 2**11), 2**18), columns=stored):
                batch.validate(full=True)  # Arrow's kernels trust what a damaged file can hold.
                yield pa.table([to_cells(pa.chunked_array([batch[name]])) for name in stored], names)


class Json(Cells):
    """One object a line, or one array of objects."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path.name)
        self._path = path
        self._encoding, self.estimated_rows, _ = survey_text(path, options.encoding)
        types: dict[str, set[type]] = {}
        pairs = ((key, _type_of(value, int)) for record in self._records() for key, value in record.items())
        for key, found in dict.fromkeys(pairs):
            types.setdefault(key, set()).add(found)
        self._set_names(list(types), self.label)
        self._keys = dict(zip(self.names, types.items(), strict=True))

    def batches(self, names: list[str]) -> Iterator[pa.Table]:
        records, keys = self._records(), [self._keys[name] for name in names]
        while rows := list(islice(records, max(500, 200_000 // len(self.names)))):
            yield pa.table([_array([row.get(key) for row in rows], types) for key, types in keys], names)

    def _records(self) -> Iterator[dict[str, Any]]:
        with open_text(self._path, self._encoding) as file:
            is_array = file.read(256).lstrip().startswith("[")
            file.seek(0)
            for number, text in enumerate([file.read()] if is_array else file, 1):
                try:
                    records = json.loads(text) if is_array else [json.loads(text)] if text.strip() else []
                except json.JSONDecodeError as error:
                    line = error.lineno if is_array else number
                    raise InputError(f"{self.label}, line {line} is not valid JSON: {error.msg}.") from None
                except (RecursionError, ValueError) as error:
                    raise InputError(f"{self.label}, line {number} cannot be read: {error}.") from None
                if not all(isinstance(record, dict) for record in records):
                    raise InputError(f"{self.label}, line {number}: each row must be a JSON object.")
                yield from records


class Frame(Cells):
    """A table in memory."""

    def __init__(self, table: TableLike, label: str, target: str | None = None) -> None:
        super().__init__(label)
        table, names = as_table(table)
        self._set_names(names, label)
        self._columns = dict(zip(self.names, columns_of(table), strict=True))
        self.target, self.estimated_rows = target, len(table)
        self.categorical = {name for name, values in self._columns.items() if is_categorical(type_of(values))}

    def batches(self, names: list[str]) -> Iterator[pa.Table]:
        yield pa.table([to_cells(self._columns[name]) for name in names], names)


def _named_set(source: str) -> Frame:
    from sklearn import datasets

    library, name = source.split(":", 1)
    if library == "sklearn":
        if name not in _SCIKIT_LEARN_SETS:
            raise unknown_name("scikit-learn data set", name, _SCIKIT_LEARN_SETS)
        return Frame(getattr(datasets, f"load_{name}")(as_frame=True).frame, source, "target")
    which = {"data_id": int(name)} if name.isdecimal() else {"name": name}
    try:
        found = datasets.fetch_openml(**which, as_frame=True)
    except (OSError, ValueError) as error:
        raise InputError(f"{source} could not be fetched: {error}") from error
    return Frame(found.frame, source, found.target_names[0] if len(found.target_names) == 1 else None)


def as_table(table: TableLike) -> tuple[pd.DataFrame | pa.Table, list[str]]:
    """A pandas or an Arrow table, and its names as text."""
    if isinstance(table, pd.DataFrame):
        return table, list(map(str, table.columns.tolist()))
    if not hasattr(table, "__arrow_c_stream__") or isinstance(table, pd.Series | pa.ChunkedArray):
        raise InputError(f"Expected a pandas, polars or Arrow table, not {type(table).__name__}.")
    arrow = pa.table(table.to_arrow() if hasattr(table, "to_arrow") else table)
    kept = [at for at, name in enumerate(arrow.column_names) if not name.startswith("__index_level_")]
    return arrow.select(kept), [arrow.field(at).name for at in kept]


def columns_of(table: pd.DataFrame | pa.Table) -> list[pd.Series | pa.ChunkedArray]:
    return [values for _, values in table.items()] if isinstance(table, pd.DataFrame) else table.columns


def type_of(values: pd.Series | pa.ChunkedArray) -> Any:
    """The Arrow type of what Arrow holds, and else the pandas dtype."""
    kind = values.dtype if isinstance(values, pd.Series) else values.type
    return getattr(kind, "pyarrow_dtype", kind)


def is_categorical(dtype: Any) -> bool:
    """Bins, as `pandas.cut` makes them, are not: they have an order."""
    if isinstance(dtype, pd.CategoricalDtype):
        return not isinstance(dtype.categories, pd.IntervalIndex)
    return isinstance(dtype, pa.DictionaryType) and not isinstance(dtype.value_type, pa.BaseExtensionType)


def to_cells(values: pd.Series | pa.ChunkedArray) -> pa.ChunkedArray:
    """A column as Arrow's numbers, booleans, dates, times, durations or strings. All else becomes text."""
    cells = _from_pandas(values) if isinstance(values, pd.Series) else values
    cells = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
    kind, types = cells.type, pa.types
    if types.is_dictionary(kind):
        if kind.value_type in _STRINGS:
            return cells.cast(pa.dictionary(pa.int32(), pa.string()))
        return to_cells(pa.chunked_array([part.dictionary_decode() for part in cells.chunks] or [[]]))
    if kind in (*_STRINGS, pa.string_view(), pa.null()):
        return cells.cast(pa.string())
    if getattr(kind, "extension_name", "").startswith("pandas."):
        return to_cells(cells.to_pandas())
    if types.is_float16(kind):
        return cells.cast(pa.float32())
    if types.is_decimal(kind) or (types.is_primitive(kind) and not types.is_interval(kind)):
        return cells
    return pa.chunked_array([_texts(cells.to_pylist())])


def cell_text(value: object) -> str:
    """The same for 3 and 3.0, and for a float32 before and after it is widened."""
    if isinstance(value, float | np.floating):
        number = float(value)
        is_widened = len(repr(number)) > 15 and abs(number) < 2**24 and float(np.float32(number)) == number
        return str(np.float32(number) if is_widened else number).removesuffix(".0")
    if isinstance(value, pd.Interval) and isinstance(value.left, pd.Timestamp | pd.Timedelta):
        return str(value.left)
    if isinstance(value, pd.Interval) and value.closed in ("both", "neither"):
        return f"({value.left}, {value.right}]"  # Only the half-open forms can be told from lists and points.
    return "" if value is None else str(value)


def _from_pandas(values: pd.Series) -> pa.Array | pa.ChunkedArray:
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, names = values.array.codes, values.array.categories
        levels = to_cells(
            pd.Series(names.astype(str) if isinstance(names, pd.PeriodIndex) else names, copy=False)
        )
        return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int32(), codes < 0), levels.combine_chunks())
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    if values.dtype == object and pd.api.types.infer_dtype(values) in ("datetime", "period"):
        values = values.infer_objects()  # One zone or frequency is kept, and a mix stays as objects.
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if values.dtype == object and pd.api.types.infer_dtype(values) == "string":
        return pa.array(values, pa.string(), from_pandas=True)
    if values.dtype == object or values.dtype.kind == "c" or isinstance(values.dtype, pd.IntervalDtype):
        cells = values.astype(object).to_numpy(object, na_value=None, copy=True).tolist()
        return _array(cells, {_type_of(cell, int) for cell in cells})
    return pa.array(values, from_pandas=True)


def _type_of(value: Any, type_of_codes: type) -> type:
    found = type(value)
    return str if found is type_of_codes and abs(value) >= MIN_CODE else found


def _array(values: Sequence[object], types: Collection[type]) -> pa.Array:
    """Numbers or booleans, if the column's `types` are nothing else, and otherwise text."""
    for allowed, kind in (({int}, pa.int64()), ({int, float}, pa.float64()), ({bool}, pa.bool_())):
        if set() < set(types) - {type(None)} <= allowed:
            return pa.array(values, kind, from_pandas=True)
    return _texts(values)


def _texts(values: Sequence[object]) -> pa.Array:
    texts = [each if each is None or type(each) is str else cell_text(each) for each in values]
    return pa.array(texts, pa.string())


def _sheet_column(cells: Sequence[object]) -> pa.Array:
    """A sheet holds every number as a float, long codes too. Its booleans keep their spelling."""
    cells = [None if cell == "" else str(cell) if isinstance(cell, bool) else cell for cell in cells]
    return _array(cells, {_type_of(cell, float) for cell in cells})


def _has_values(row: Sequence[object]) -> bool:
    return any(not isinstance(cell, str) or cell.strip() for cell in row)
