"""What a table's columns are, and how rows from a file, a frame or an array become a numeric table."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import isnan, prod
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from fleetfit.data.columns import Column
from fleetfit.data.reading import parse_frame, type_frame
from fleetfit.data.roles import NO_REQUESTS, Requested, columns_to_drop, with_words
from fleetfit.data.scaling import pixel_peak
from fleetfit.data.table import MAX_NUMBER, Matrix, Table, dense
from fleetfit.data.text import Vocabulary
from fleetfit.errors import InputError, listed

DATE_CATEGORIES = {"month": 12, "weekday": 7, "hour": 24}
_PLAIN_DTYPES = (np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.uint8))
_ROWS_SAMPLED, _MIN_WHOLE_PEAK = 64, 8
_FEW_ROWS = 16
# Levels that `pandas.read_csv` reads as missing values.
_BLANK_TO_PANDAS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "None", "NULL", "null", "NaN", "nan"}


@dataclass(frozen=True, eq=False)
class Schema:
    """How each input column is read, and which are left out. It holds no statistics, so all folds share one.

    In a table, number columns come first, then the dates' numbers, then the texts' measures. The codes are
    those of categories and whole texts, then those of dates.

    Attributes
    ----------
    width : int
        The number of input columns, dropped ones included.
    names : list of str
        All of them in order. Empty for an array, whose columns are all numbers.
    columns : list of Column
        Those that a model learns from.
    dropped : dict
        The reason for leaving out each of the others, by name.
    pixel_peak : float or None
        If the numbers are pixels, as whole numbers or from 0 to 1: the value of a full one.
    vocabularies : tuple of Vocabulary
        One for each text column.
    """

    width: int
    names: list[str] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)
    pixel_peak: float | None = None
    vocabularies: tuple[Vocabulary, ...] = ()

    @classmethod
    def learn(cls, X: Any, requested: Requested = NO_REQUESTS) -> tuple[Self, Table]:
        """The schema of raw rows, and their table."""
        data = _frame_or_matrix(X)
        if not isinstance(data, pd.DataFrame):
            schema = cls(prod(data.shape[1:]))
            return schema._with_pixels(schema._table_of_matrix(data))
        named = [*requested.text, *requested.categorical]
        typed = type_frame(data, named)
        columns, keep = with_words(list(typed.columns), typed.frame, typed.columns, requested), requested.keep
        dropped = {} if keep is None else columns_to_drop(typed.frame, columns, [*keep, *named])
        return cls.of(typed.frame, columns.values(), dropped if len(dropped) < data.shape[1] else {})

    @classmethod
    def of(
        cls, frame: pd.DataFrame, columns: Iterable[Column], dropped: Mapping[str, str]
    ) -> tuple[Self, Table]:
        """From typed rows and the rules that typed them. Levels and terms come from these rows."""
        rules = {column.name: column for column in columns}
        used = [column for name, column in rules.items() if name not in dropped]
        vocabularies, n_texts = [], sum(each.has_words for each in used)
        for position, column in enumerate(used):
            if column.has_words:
                missing = sorted({*column.missing, *_BLANK_TO_PANDAS})
                vocabulary, levels = Vocabulary.learn(frame[column.name], missing, n_texts)
                used[position] = replace(column, missing=missing, levels=levels)
                vocabularies.append(vocabulary)
            elif column.kind in ("category", "text"):
                used[position] = _with_levels(column, frame)
        schema = cls(len(rules), list(rules), used, dict(dropped), vocabularies=tuple(vocabularies))
        return schema._with_pixels(schema.table_of(frame))

    def relearned(self, frame: pd.DataFrame) -> tuple[Self, Table]:
        """For other typed rows: the same rules, with the levels of those rows."""
        schema, table = self.of(frame, self.columns, {})
        return replace(schema, width=self.width, names=self.names, dropped=self.dropped), table

    @cached_property
    def numbers(self) -> list[Column]:
        return [column for column in self.columns if column.kind in ("number", "boolean")]

    @cached_property
    def categories(self) -> list[Column]:
        """Texts count too: those that recur are their levels."""
        return [column for column in self.columns if column.kind in ("category", "text")]

    @cached_property
    def texts(self) -> list[Column]:
        return [column for column in self.columns if column.has_words]

    @cached_property
    def dates(self) -> list[Column]:
        return [column for column in self.columns if column.kind == "date"]

    @cached_property
    def level_counts(self) -> tuple[int, ...]:
        return (
            *(len(each.levels) for each in self.categories),
            *[*DATE_CATEGORIES.values()] * len(self.dates),
        )

    def date_parts(self) -> list[dict[str, int]]:
        """Where each date's "days" and "day" lie among a table's numbers, and the rest among its codes."""
        return [
            {name: len(self.numbers) + 2 * date + part for part, name in enumerate(("days", "day"))}
            | {name: len(self.categories) + 3 * date + part for part, name in enumerate(DATE_CATEGORIES)}
            for date in range(len(self.dates))
        ]

    @property
    def levels(self) -> list[list[str]]:
        """Those of each category column, in the order of their codes."""
        return [list(column.levels) for column in self.categories]

    @cached_property
    def has_names(self) -> bool:
        """A frame whose columns are just numbered from 0 has none."""
        return self.names != list(map(str, range(len(self.names))))

    def transform(self, X: Any) -> Table:
        """Raw rows as a table. Named columns may come in any order, and extra ones are ignored."""
        data = _frame_or_matrix(X)
        if not isinstance(data, pd.DataFrame):
            if len(self.numbers) == len(self.names):
                return self._table_of_matrix(data)
            data = pd.DataFrame(dense(data).reshape(data.shape[0], -1))
        schema = self if self.names else self.with_names(list(map(str, range(self.width))))
        if not (self.names and self._is_matched_by_name(data.columns)):
            self._check_width(data.shape[1])
            data = data.set_axis(schema.names, axis="columns")
        if 0 < len(data) <= _FEW_ROWS and (table := schema._table_of_clean_cells(data)) is not None:
            return table
        return schema.table_of(parse_frame(data, schema.columns))

    def _table_of_clean_cells(self, frame: pd.DataFrame) -> Table | None:
        """For a service, which sends a row at a time: ten times as quick, if no cell needs parsing."""
        if not self._takes_cells_as_they_are:
            return None
        positions = {name: position for position, name in enumerate(frame.columns.tolist())}
        if len(positions) < frame.shape[1]:
            return None
        rows = frame.to_numpy(object).tolist()
        try:
            numbers = [[row[positions[each.name]] for each in self.numbers] for row in rows]
            levels = [[row[positions[each.name]] for each in self.categories] for row in rows]
            codes = [
                [each.exact_codes[level] for each, level in zip(self.categories, row, strict=True)]
                for row in levels
            ]
        except (KeyError, TypeError):
            return None
        if not all(type(number) in (float, int) for row in numbers for number in row):
            return None
        matrix = np.array(numbers, np.float64)
        return Table(matrix, np.array(codes, np.int32), self.level_counts, self._has_missing(matrix))

    @cached_property
    def _takes_cells_as_they_are(self) -> bool:
        are_plain = all(
            each.kind in ("number", "category") and not (each.missing or each.max_fraction)
            for each in self.columns
        )
        return are_plain and bool(self.categories)

    def with_names(self, names: list[str]) -> "Schema":
        """For a schema that goes by position: the same, for columns of these names."""
        renamed = dict(zip(self.names, names, strict=False))
        columns = [replace(each, name=renamed[each.name]) for each in self.columns]
        return replace(self, names=names, columns=columns or [Column(name, "number", ".") for name in names])

    def table_of(self, frame: pd.DataFrame) -> Table:
        """Rows that are typed already. Columns that pandas holds as one matrix of floats are not copied."""
        texts = {
            column.name: vocabulary.encode(frame[column.name], column)
            for column, vocabulary in zip(self.texts, self.vocabularies, strict=True)
        }
        codes = [
            texts[each.name].codes if each.has_words else _codes(frame[each.name], each)
            for each in self.categories
        ]
        derived = []
        for column in self.dates:
            numbers, date_codes = _date_parts(pd.DatetimeIndex(frame[column.name]))
            derived += numbers
            codes += date_codes
        names = [column.name for column in self.numbers]
        derived += [measure for text in texts.values() for measure in text.measures.T]
        matrix = _number_matrix(frame[names], derived)
        return Table(
            *(
                matrix,
                _side_by_side(codes, len(frame), np.int32),
                self.level_counts,
                self._has_missing(matrix),
            ),
            terms=tuple(terms for text in texts.values() for terms in text.terms),
        )

    def check_is_exportable(self) -> None:
        if self.texts:
            names = listed([repr(each.name) for each in self.texts], 8)
            raise InputError(
                f"The model reads the words of {names}, which an export cannot. "
                "Train it without that column, or with --categorical for it."
            )

    def to_plain(self) -> dict[str, Any]:
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        return state | {"columns": [column.rules() for column in self.columns]}

    @classmethod
    def from_plain(cls, state: dict[str, Any]) -> Self:
        state["columns"] = [Column(**rules) for rules in state["columns"]]
        return cls(**state)

    def _with_pixels(self, table: Table) -> tuple[Self, Table]:
        rows = np.arange(0, len(table), len(table) // _ROWS_SAMPLED + 1)
        peak = pixel_peak(table, rows) or 0
        peak = 1.0 if 0.5 < peak < 1 else peak
        is_telling = peak == 1 or (peak >= _MIN_WHOLE_PEAK and not _has_fractions(table.numbers[rows]))
        return replace(self, pixel_peak=peak if is_telling else None), table

    def _check_pixels(self, numbers: Matrix) -> None:
        sample = numbers[:: numbers.shape[0] // _ROWS_SAMPLED + 1]
        if (is_fraction := self.pixel_peak == 1) or sample.dtype.kind == "f":
            peak = sample.max()
            if (peak >= _MIN_WHOLE_PEAK if is_fraction else peak <= 1) and _has_fractions(
                sample
            ) != is_fraction:
                raise InputError(
                    f"The model was trained on pixels from 0 to {self.pixel_peak:g}, "
                    f"but these reach {peak:.3g}. Scale them as the training images were."
                )

    def _is_matched_by_name(self, names: pd.Index) -> bool:
        """By position only where one side has no names of its own."""
        if self.has_names:
            return not names.equals(pd.RangeIndex(len(names)))
        return set(self.names) == set(map(str, names))

    def _check_width(self, width: int) -> None:
        if width != self.width:
            raise InputError(
                f"X has {width} features, but fleetfit is expecting {self.width} features as input."
            )

    def _table_of_matrix(self, matrix: Matrix) -> Table:
        is_image = matrix.ndim > 2
        numbers = matrix.reshape(len(matrix), -1) if is_image else matrix
        self._check_width(numbers.shape[1])
        codes = np.empty((numbers.shape[0], 0), np.int32)
        return Table(numbers, codes, (), self._has_missing(numbers), is_image)

    def _has_missing(self, numbers: Matrix) -> bool:
        """Whether there is a NaN. Infinite values, and pixels on another scale, are refused."""
        if self.pixel_peak is not None:
            self._check_pixels(numbers)
        values = numbers if isinstance(numbers, np.ndarray) else numbers.data
        if values.dtype.kind != "f" or (squares := _sum_of_squares(values)) < MAX_NUMBER**2:
            return False
        if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > MAX_NUMBER:
            rows, columns = (abs(numbers) > MAX_NUMBER).nonzero()
            column = repr(self.numbers[columns[0]].name) if self.names else columns[0]
            raise InputError(
                f"X has an infinite value (or one beyond 3.4e38) in column {column}, row {rows[0]}."
            )
        return isnan(squares)


def _frame_or_matrix(X: Any) -> Any:
    """A frame, a CSR array, or an array of two or more dimensions and of a plain dtype."""
    if type(X) is np.ndarray and X.ndim >= 2 and X.size and X.dtype in _PLAIN_DTYPES:
        return X
    if hasattr(X, "to_pandas"):  # Polars and Arrow
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame):
        if X.empty:
            raise InputError(f"X is empty: it has {X.shape[0]} rows and {X.shape[1]} columns.")
        return X
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    from sklearn.utils import check_array  # Slow to import, and the command line does without it.

    try:
        checked = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, allow_nd=True)
    except ValueError as error:
        raise InputError(str(error)) from error
    if sparse.issparse(checked):
        return sparse.csr_array(checked, dtype=np.result_type(checked.dtype, np.float32))
    if checked.dtype.kind not in "biuf":
        return pd.DataFrame(X if isinstance(X, list) else checked)  # a list keeps each column's own type
    return checked.astype(_narrowest_dtype([checked]), copy=False)


def _has_fractions(numbers: Matrix) -> bool:
    return bool(((numbers if isinstance(numbers, np.ndarray) else numbers.data) % 1 > 0).any())


def _with_levels(column: Column, frame: pd.DataFrame) -> Column:
    """A lone word for "no value" counts as missing, so that a file and pandas' frame of it read alike."""
    values = frame[column.name]
    # Names and ids that occur once teach nothing, and a model should not hold them.
    kept = values[values.duplicated()] if column.kind == "text" else values
    levels = sorted(kept.dropna().unique().tolist())
    blanks = _BLANK_TO_PANDAS.intersection(levels)
    if len(blanks) == 1 and not values.hasnans:
        column = replace(column, missing=[*column.missing, *blanks])
        levels.remove(*blanks)
    return replace(column, kind="category", levels=levels)


def _codes(values: pd.Series, column: Column) -> np.ndarray:
    """Each row's position among the column's levels; -1 if it is missing, and their count if it is new."""
    categorical = pd.Categorical(values.array)
    texts, known = categorical.categories, column.level_dtype.categories
    if texts is known:
        return categorical.codes
    positions = known.get_indexer(texts)
    positions[positions < 0] = len(known)
    positions[texts.isin(column.missing)] = -1
    return np.append(positions, -1).astype(np.int32).take(categorical.codes)


def _number_matrix(frame: pd.DataFrame, derived: list[np.ndarray]) -> np.ndarray:
    dtypes = set(frame.dtypes.tolist())
    if dtypes and not derived and all(map(_is_plain, dtypes)):
        widest = np.result_type(*dtypes)
        if widest in _PLAIN_DTYPES and widest in dtypes:
            return frame.to_numpy(widest)
        if len(dtypes) == 1:
            numbers = frame.to_numpy(widest)
            return numbers.astype(_narrowest_dtype([numbers]), copy=False)
    columns = [
        values.to_numpy() if _is_plain(values.dtype) else values.to_numpy(np.float64, na_value=np.nan)
        for _, values in frame.items()
    ]
    return _side_by_side(columns + derived, len(frame), _narrowest_dtype(columns + derived))


def _sum_of_squares(values: np.ndarray) -> float:
    """One pass at memory speed. It is small only if every value is, and NaN only if a value is."""
    if values.flags.f_contiguous:
        values = values.T
    if values.flags.c_contiguous or values.ndim == 1:
        return float(np.vdot(values, values))
    return float(np.einsum("ij,ij->", values, values))  # `vdot` would copy them.


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _date_parts(dates: pd.DatetimeIndex) -> tuple[list[np.ndarray], list[np.ndarray]]:
    days = (dates.to_numpy("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    codes = [part.fillna(-1).to_numpy(np.int32) for part in (dates.month - 1, dates.day_of_week, dates.hour)]
    return [days, dates.day.to_numpy(np.float64)], codes


def _narrowest_dtype(arrays: list[np.ndarray]) -> Any:
    """The first of uint8, float32 and float64 that holds the values exactly."""
    if any(array.dtype.kind == "f" and array.itemsize > 4 for array in arrays):
        return np.float64
    ranges = [(array.min(), array.max()) for array in arrays if array.dtype.kind != "f"]
    low = min((int(low) for low, _ in ranges), default=0)
    high = max((int(high) for _, high in ranges), default=0)
    if len(ranges) == len(arrays) and low >= 0 and high <= 255:
        return np.uint8
    return np.float32 if max(-low, high) <= 2**24 else np.float64


def _side_by_side(columns: list[np.ndarray], row_count: int, dtype: Any) -> np.ndarray:
    return np.array(columns, dtype).reshape(len(columns), row_count).T
