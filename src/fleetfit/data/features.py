"""Learn what a raw frame's or array's columns are, and turn any later input into a plain table."""

from dataclasses import dataclass
from functools import cached_property
from math import isfinite, prod
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse
from sklearn.utils import check_array

from fleetfit.data.table import Matrix, Table
from fleetfit.errors import InputError

NUMBER, CATEGORY, DATE = "number", "category", "date"
DATE_CATEGORIES = {"month": 12, "weekday": 7, "hour": 24}

_PLAIN_DTYPES = (np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.uint8))
_NUMBER_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATE_OBJECTS = {"date", "datetime", "datetime64"}
_ROWS_GLANCED_AT = 200
_LARGEST_NUMBER = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False)
class Features:
    """The kind of each input column, and the levels of the categories.

    It holds no statistics, so one instance can serve every fold of a search.
    In a table, number columns come first and then the dates' numbers; likewise for the codes.
    """

    plain_kind: ClassVar[str] = "features"

    names: list[str] | None  # None: columns are matched by position
    kinds: list[str]
    levels: list[list[str]]  # sorted, one list for each category column

    @classmethod
    def learn(cls, X: Any) -> tuple["Features", Table]:
        """The features of `X`, and `X` as a table."""
        data = _frame_or_matrix(X)
        is_frame = isinstance(data, pd.DataFrame)
        if not is_frame or _is_one_matrix(data):
            features = cls(_names_of(data) if is_frame else None, [NUMBER] * prod(data.shape[1:]), [])
            return features, features.transform(data)
        columns = [column for _, column in data.items()]
        kinds = [_kind_of(column) for column in columns]
        columns = [_factorized(c) if kind == CATEGORY else c for c, kind in zip(columns, kinds, strict=True)]
        levels = [sorted(set(c[1])) for c, kind in zip(columns, kinds, strict=True) if kind == CATEGORY]
        features = cls(_names_of(data), kinds, levels)
        return features, features._table_of_columns(columns, len(data))

    def transform(self, X: Any) -> Table:
        """`X` as a table. Named columns may come in any order, and extra ones are ignored."""
        data = _frame_or_matrix(X)
        if not isinstance(data, pd.DataFrame):
            if self.all_numbers:
                return self._table_of_matrix(data)
            data = pd.DataFrame(data.toarray() if sparse.issparse(data) else data.reshape(len(data), -1))
        data = self._matched(data)
        if self.all_numbers and _is_one_matrix(data):
            return self._table_of_matrix(data.to_numpy())
        columns = zip(data.items(), self.kinds, strict=True)
        return self._table_of_columns(
            [_factorized(column) if kind == CATEGORY else column for (_, column), kind in columns], len(data)
        )

    @cached_property
    def all_numbers(self) -> bool:
        return all(kind == NUMBER for kind in self.kinds)

    def positions(self, kind: str) -> list[int]:
        return [position for position, each in enumerate(self.kinds) if each == kind]

    def describe_column(self, position: int) -> str:
        return f"column {self.names[position]!r}" if self.names else f"column {position}"

    @cached_property
    def _level_codes(self) -> list[dict[str, int]]:
        return [{level: code for code, level in enumerate(levels)} for levels in self.levels]

    def _check_width(self, width: int) -> None:
        if width != len(self.kinds):
            raise InputError(
                f"X has {width} features, but fleetfit is expecting {len(self.kinds)} features as input."
            )

    def _matched(self, frame: pd.DataFrame) -> pd.DataFrame:
        given = None if self.names is None else _names_of(frame)
        if self.names is None or given is None:
            self._check_width(frame.shape[1])
            return frame
        if given == self.names:
            return frame
        if absent := set(self.names).difference(given):
            listed = ", ".join([repr(name) for name in self.names if name in absent][:10])
            raise InputError(f"The data lacks {len(absent)} column(s) that the model needs: {listed}.")
        return frame[self.names]

    def _table_of_matrix(self, matrix: Matrix) -> Table:
        is_image = matrix.ndim > 2
        numbers = matrix.reshape(len(matrix), -1) if is_image else matrix
        self._check_width(numbers.shape[1])
        codes = np.empty((numbers.shape[0], 0), np.int32)
        return Table(numbers, codes, (), self._has_missing(numbers), is_image)

    def _table_of_columns(self, columns: list[Any], row_count: int) -> Table:
        numbers = [self._numbers_of(columns[at], at) for at in self.positions(NUMBER)]
        codes = [
            _codes_of(columns[at], level_codes)
            for at, level_codes in zip(self.positions(CATEGORY), self._level_codes, strict=True)
        ]
        level_counts = [len(levels) for levels in self.levels]
        for at in self.positions(DATE):
            date_numbers, date_codes = _date_parts(self._dates_of(columns[at], at))
            numbers += date_numbers
            codes += date_codes
            level_counts += DATE_CATEGORIES.values()
        stacked = _side_by_side(numbers, row_count, _narrowest_dtype(numbers))
        return Table(
            stacked,
            _side_by_side(codes, row_count, np.int32),
            tuple(level_counts),
            self._has_missing(stacked),
        )

    def _numbers_of(self, column: pd.Series, position: int) -> np.ndarray:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            return column.to_numpy()
        if column.dtype.kind == "m":
            return column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
        if column.dtype.kind in "cM":
            raise InputError(f"Expected numbers in {self.describe_column(position)}, not {column.dtype}.")
        try:
            return column.to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"Expected numbers in {self.describe_column(position)}: {error}.") from error

    def _dates_of(self, column: pd.Series, position: int) -> pd.DatetimeIndex:
        """Clock times as written, without their zone."""
        problem = f"Expected dates in {self.describe_column(position)}, as datetimes or as YYYY-MM-DD text."
        if types.is_numeric_dtype(column) and column.notna().any():
            raise InputError(problem)
        try:
            dates = column if column.dtype.kind == "M" else pd.to_datetime(column, format="ISO8601")
            return pd.DatetimeIndex(dates).tz_localize(None)
        except (TypeError, ValueError) as error:
            raise InputError(problem) from error

    def _has_missing(self, numbers: Matrix) -> bool:
        """Whether there is a NaN. Infinite values are refused on the way."""
        values = numbers if isinstance(numbers, np.ndarray) else numbers.data
        if values.dtype.kind != "f" or _surely_in_range(values):
            return False
        if values.size and max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > _LARGEST_NUMBER:
            rows, columns = (abs(numbers) > _LARGEST_NUMBER).nonzero()
            column = self.describe_column(self.positions(NUMBER)[columns[0]])
            raise InputError(f"X has an infinite value (or one beyond 3.4e38) in {column}, row {rows[0]}.")
        return bool(np.isnan(values.min()))


def _surely_in_range(values: np.ndarray) -> bool:
    """One pass at memory speed: a sum of squares is small only if every value is."""
    if values.flags.f_contiguous:
        values = values.T
    squares = float(np.vdot(values, values))
    return isfinite(squares) and squares < _LARGEST_NUMBER**2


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
    try:
        checked = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, allow_nd=True)
    except ValueError as error:
        raise InputError(str(error)) from error
    if sparse.issparse(checked):
        return sparse.csr_array(checked, dtype=np.result_type(checked.dtype, np.float32))
    if checked.dtype.kind not in "biuf":
        return pd.DataFrame(X if isinstance(X, list) else checked)  # a list keeps each column's own type
    return checked.astype(_narrowest_dtype([checked]), copy=False)


def _is_one_matrix(frame: pd.DataFrame) -> bool:
    """Whether all columns have the same plain dtype, which spares the work column by column."""
    first, *others = set(frame.dtypes.tolist())
    return not others and first in _PLAIN_DTYPES


def _names_of(frame: pd.DataFrame) -> list[str] | None:
    names = frame.columns.tolist()
    if not any(isinstance(name, str) for name in names):
        return None
    if not frame.columns.is_unique:
        raise InputError(f"The column name {frame.columns[frame.columns.duplicated()][0]!r} occurs twice.")
    return [str(name) for name in names]


def _kind_of(column: pd.Series) -> str:
    if column.dtype == object:
        holds = types.infer_dtype(column, skipna=True)
        if holds in _NUMBER_OBJECTS or holds in _DATE_OBJECTS:
            return NUMBER if holds in _NUMBER_OBJECTS else DATE
    if column.dtype == object or isinstance(column.dtype, pd.StringDtype):
        return NUMBER if _spells_fractions(column) else CATEGORY
    if column.dtype.kind == "M":
        return DATE
    return NUMBER if types.is_numeric_dtype(column) or column.dtype.kind == "m" else CATEGORY


def _spells_fractions(column: pd.Series) -> bool:
    """NumPy turns every column of a mixed array into text. Whole numbers as text stay codes."""
    try:
        parts = (column.array[:_ROWS_GLANCED_AT], column.array)  # the first rows settle most columns
        return all(np.modf(np.nan_to_num(part.to_numpy(float, na_value=np.nan)))[0].any() for part in parts)
    except (TypeError, ValueError):
        return False


def _factorized(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the distinct values (-1 if missing), and those values as text."""
    try:
        positions, values = column.array.factorize()
    except TypeError as error:
        raise InputError(
            f"Column {column.name!r} holds values that cannot be categories: {error}."
        ) from error
    return positions, [_level_text(value) for value in values.tolist()]


def _level_text(value: object) -> str:
    """3 and 3.0 are one level: a missing value is enough to turn a column of integers into floats."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _codes_of(factorized: tuple[np.ndarray, list[str]], level_codes: dict[str, int]) -> np.ndarray:
    (positions, values), unknown = factorized, len(level_codes)
    return np.array([*(level_codes.get(value, unknown) for value in values), -1], np.int32)[positions]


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
