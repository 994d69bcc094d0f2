"""Open any table source as cells: sheets, Parquet, JSON, data frames and named data sets."""

import gzip
import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from fleetfit.data.cells import REPEATED_TEXT, Cells, Grid, Wishes, text_batches
from fleetfit.data.delimited import Delimited
from fleetfit.data.gathering import as_strings, column_of
from fleetfit.data.options import ReadOptions
from fleetfit.data.plain import is_number
from fleetfit.data.text_files import is_utf8, open_bytes, open_text, survey_text
from fleetfit.errors import InputError, unknown_name

PARQUET_EXTENSIONS = (".parquet", ".pq")
JSON_LINES_EXTENSIONS = (".jsonl", ".ndjson")
_FEW_STORED_ROWS = 2**14
_SCIKIT_LEARN_SETS = ("breast_cancer", "diabetes", "digits", "iris", "wine")


def open_cells(source: str | Path, options: ReadOptions) -> Cells:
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
            return JsonLines(path, options)
        return Delimited(path, options)


def extension_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def naming_damage(label: str) -> Iterator[None]:
    """Turn the errors of decoders and decompressors into one that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{label} cannot be decoded ({error}). Name its encoding with --encoding."
        ) from error
    except (EOFError, zlib.error, gzip.BadGzipFile, pa.ArrowException) as error:
        raise InputError(f"{label} is damaged or cut off: {error}") from error


class Sheet(Grid):
    """One sheet of a workbook: the named one, or the first that holds a table."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            with CalamineWorkbook.from_path(path) as book:
                names = book.sheet_names
                if options.sheet is not None and options.sheet not in names:
                    raise unknown_name("sheet", options.sheet, names)
                sheet_named = cache(partial(book.get_sheet_by_name, load_merged_cells=False))
                sheets = map(sheet_named, names)
                tables = (sheet.name for sheet in sheets if sheet.width > 1 and sheet.height > 2)
                name = options.sheet or next(tables, names[0])
                rows = sheet_named(name).to_python(skip_empty_area=False)
        except CalamineError as error:
            raise InputError(f"{path.name} cannot be opened as a workbook: {error}") from error
        super().__init__(f"{path.name}, sheet {name!r}")
        if len(names) > 1 and options.sheet is None:
            self.notes.append(f"Of {len(names)} sheets, {name!r} is read; --sheet picks another.")
        self._rows = rows
        self._read_header(options.header)
        self.estimated_rows = len(rows) - self._first_data_row[0] + 1

    def records(self) -> Iterator[tuple[int, list[str]]]:
        rows = enumerate(self._rows, 1)
        return ((number, list(map(_as_text, row))) for number, row in rows if _has_values(row))

    def batches(self, wishes: Wishes) -> Iterator[pa.Table]:
        if rows := list(filter(_has_values, self._rows))[self._rows_before_data :]:
            columns = zip(self.names, zip(*rows, strict=True), strict=True)
            yield pa.table({name: _sheet_column(cells, wishes.types.get(name)) for name, cells in columns})


def _has_values(row: Sequence[object]) -> bool:
    return any(not isinstance(cell, str) or cell.strip() for cell in row)


def _sheet_column(cells: Sequence[object], wish: pa.DataType | None) -> pa.Array:
    """Numbers are spared the way through text, where a column holds nothing else."""
    types = set(map(type, cells))
    if types == {str}:
        return pa.array(cells, pa.string())
    if wish is not None and is_number(wish) and types <= {float, str}:
        with suppress(pa.ArrowException):
            return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    return pa.array(map(_as_text, cells), pa.string())


class Parquet(Cells):
    def __init__(self, path: Path) -> None:
        from pyarrow.parquet import ParquetFile

        super().__init__(path.name)
        with ParquetFile(path) as file:
            self._open = partial(ParquetFile, path, metadata=file.metadata)
            self.estimated_rows = file.metadata.num_rows
            fields = [field for field in file.schema_arrow if not field.name.startswith("__index_level_")]
        self._set_names([field.name for field in fields], self.label)
        self._fields = dict(zip(self.names, fields, strict=True))

    def head(self) -> pa.Table:
        """Stored numbers are left null: their type says all, and a few rows cost as much as a whole page."""
        if not self.estimated_rows:
            raise self.no_rows()
        n_rows = min(self.estimated_rows, 1000)
        others = [name for name, field in self._fields.items() if not is_number(field.type)]
        columns = {}
        if others:
            read = next(filter(len, self._batches(others, [], n_rows)))[:n_rows]
            columns, n_rows = dict(zip(others, read.columns, strict=True)), len(read)
        nulls = pa.nulls(n_rows, pa.float64())
        return pa.table([columns.get(name, nulls) for name in self.names], self.names)

    def batches(self, wishes: Wishes) -> Iterator[pa.Table]:
        names = list(wishes.types) or self.names
        repeated = [name for name, kind in wishes.types.items() if kind == REPEATED_TEXT]
        return self._batches(names, repeated, min(max(2**22 // len(names), 2**11), 2**18))

    def _batches(self, names: list[str], repeated: list[str], n_rows: int) -> Iterator[pa.Table]:
        stored = [self._fields[name].name for name in names]
        fields = (self._fields[name] for name in repeated)
        encoded = [each.name for each in fields if not pa.types.is_nested(each.type)]
        with self._open(read_dictionary=encoded) as file:
            # In a short file, a reader for each column holds more than the whole table does.
            is_short = self.estimated_rows <= _FEW_STORED_ROWS
            for batch in [file.read(stored)] if is_short else file.iter_batches(n_rows, columns=stored):
                yield _with_used_levels(pa.table(batch).select(stored).rename_columns(names))


class JsonLines(Cells):
    """One object a line, or one array of objects. Arrow reads it if every key keeps one type throughout."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path.name)
        survey = survey_text(path, options.encoding)
        self._path, self._encoding, self.estimated_rows = path, survey.encoding, survey.n_lines
        try:
            self._keys = list({key: None for batch in self._typed_batches() for key in batch.schema.names})
            self._is_regular = True
        except pa.ArrowInvalid:
            self._keys = list({key: None for record in self._records() for key in record})
            self._is_regular, self.estimated_rows = False, 0
        if not self._keys:
            raise InputError(f"{self.label} is empty.")
        self._set_names(self._keys, self.label)

    def batches(self, wishes: Wishes) -> Iterator[pa.Table]:
        if self._is_regular:
            return (pa.table(batch.columns, self.names) for batch in self._typed_batches())
        rows = ([_as_text(record.get(key)) for key in self._keys] for record in self._records())
        return text_batches(rows, self.names)

    def _typed_batches(self) -> Iterator[pa.RecordBatch]:
        from pyarrow.json import open_json

        if not is_utf8(self._encoding):
            raise pa.ArrowInvalid("Arrow reads only UTF-8")
        with open_bytes(self._path) as file:
            yield from open_json(file)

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
                if not all(isinstance(record, dict) for record in records):
                    raise InputError(f"{self.label}, line {number}: each row must be a JSON object.")
                yield from records


class Frame(Cells):
    """A data frame in memory."""

    def __init__(self, frame: pd.DataFrame, label: str, target: str | None = None) -> None:
        super().__init__(label)
        self._frame, self.target = frame, target
        self._set_names([str(name) for name in frame.columns], label)
        self.estimated_rows = len(frame)

    def batches(self, wishes: Wishes) -> Iterator[pa.Table]:
        named = zip(self.names, self._frame.items(), strict=True)
        wanted = {name: values for name, (_, values) in named if name in wishes.types or not wishes.types}
        columns = (values.astype("str") if values.dtype == object else values for values in wanted.values())
        yield _with_used_levels(
            pa.table([pa.array(each, from_pandas=True) for each in columns], list(wanted))
        )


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


def _with_used_levels(batch: pa.Table) -> pa.Table:
    """A stored category may list levels that no row has."""
    if not any(map(pa.types.is_dictionary, batch.schema.types)):
        return batch
    columns = (column_of(batch, at) for at in range(batch.num_columns))
    return pa.table(
        [_used(each) if pa.types.is_dictionary(each.type) else each for each in columns], batch.schema.names
    )


def _used(cells: pa.DictionaryArray) -> pa.DictionaryArray:
    used = cells.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(
        used.indices, as_strings(cells.dictionary.take(used.dictionary)), safe=False
    )


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)
