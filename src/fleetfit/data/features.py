"""Learn what a raw frame's or array's columns are, and turn any later input into a plain table."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count, repeat
from math import isnan, prod
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from fleetfit.data.table import Matrix, Table
from fleetfit.errors import InputError, listed

NUMBER, CATEGORY, DATE = "number", "category", "date"
DATE_CATEGORIES = {"month": 12, "weekday": 7, "hour": 24}

_PLAIN_DTYPES = (np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.uint8))
_NUMBER_OBJECTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATE_OBJECTS = {"date", "datetime", "datetime64"}
_ROWS_GLANCED_AT = 200
_FEW_ROWS = 32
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
        if not isinstance(data, pd.DataFrame):
            features = cls(None, [NUMBER] * prod(data.shape[1:]), [])
            return features, features._table_of_matrix(data)
        kinds = [NUMBER] * data.shape[1]
        others = [at for at, dtype in enumerate(data.dtypes.tolist()) if not _is_plain(dtype)]
        learned = []
        for at, column in zip(others, _columns(data, others), strict=True):
            kinds[at] = _kind_of(column)
            if kinds[at] == CATEGORY:
                learned.append(_levels_and_codes(column))
        features = cls(_names_of(data), kinds, [levels for levels, _ in learned])
        return features, features._table_of_frame(data, [codes for _, codes in learned])

    def transform(self, X: Any) -> Table:
        """`X` as a table. Named columns may come in any order, and extra ones are ignored."""
        data = _frame_or_matrix(X)
        if not isinstance(data, pd.DataFrame):
            if self.all_numbers:
                return self._table_of_matrix(data)
            data = pd.DataFrame(data.toarray() if sparse.issparse(data) else data.reshape(len(data), -1))
        data = self._matched(data)
        if len(data) <= _FEW_ROWS and self.levels and not self.positions(DATE):
            with suppress(TypeError, ValueError):  # Odd values are converted, or named, column by column.
                return self._table_of_cells(data.to_numpy(object))
        columns = zip(_columns(data, self.positions(CATEGORY)), self._level_codes, strict=True)
        return self._table_of_frame(data, [_codes(*_factorized(column), known) for column, known in columns])

    @cached_property
    def all_numbers(self) -> bool:
        return all(kind == NUMBER for kind in self.kinds)

    def positions(self, kind: str) -> list[int]:
        return self._positions[kind]

    def describe_column(self, position: int) -> str:
        return f"column {self.names[position]!r}" if self.names else f"column {position}"

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        return {
            kind: [position for position, each in enumerate(self.kinds) if each == kind]
            for kind in (NUMBER, CATEGORY, DATE)
        }

    @cached_property
    def _level_codes(self) -> list[dict[str, int]]:
        return list(map(_numbered, self.levels))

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
            lacking = listed([repr(name) for name in self.names if name in absent], 10)
            raise InputError(f"The data lacks {len(absent)} column(s) that the model needs: {lacking}.")
        return frame[self.names]

    def _table_of_matrix(self, matrix: Matrix) -> Table:
        is_image = matrix.ndim > 2
        numbers = matrix.reshape(len(matrix), -1) if is_image else matrix
        self._check_width(numbers.shape[1])
        codes = np.empty((numbers.shape[0], 0), np.int32)
        return Table(numbers, codes, (), self._has_missing(numbers), is_image)

    def _table_of_cells(self, cells: np.ndarray) -> Table:
        """For a few rows, where pandas' cost for each column would be most of the work."""
        labels = cells[:, self.positions(CATEGORY)]
        codes = np.empty(labels.shape, np.int32)
        for index, (column, known) in enumerate(zip(labels.T.tolist(), self._level_codes, strict=True)):
            codes[:, index] = [known.get(_level_text(label), len(known)) for label in column]
        codes[pd.isna(labels)] = -1
        return self._table(cells[:, self.positions(NUMBER)].astype(np.float64), codes)

    def _table_of_frame(self, frame: pd.DataFrame, codes: list[np.ndarray]) -> Table:
        date_numbers = []
        for at in self.positions(DATE):
            numbers, date_codes = _date_parts(self._dates_of(frame.iloc[:, at], at))
            date_numbers += numbers
            codes += date_codes
        return self._table(
            self._number_matrix(frame, date_numbers), _side_by_side(codes, len(frame), np.int32)
        )

    def _table(self, numbers: np.ndarray, codes: np.ndarray) -> Table:
        level_counts = (*map(len, self.levels), *list(DATE_CATEGORIES.values()) * len(self.positions(DATE)))
        return Table(numbers, codes, level_counts, self._has_missing(numbers))

    def _number_matrix(self, frame: pd.DataFrame, date_numbers: list[np.ndarray]) -> np.ndarray:
        """Columns that pandas already holds as one matrix of floats or bytes are not copied."""
        chosen = frame if self.all_numbers else frame.iloc[:, self.positions(NUMBER)]
        dtypes = set(chosen.dtypes.tolist())
        if dtypes and not date_numbers and all(map(_is_plain, dtypes)):
            widest = np.result_type(*dtypes)
            if widest in _PLAIN_DTYPES and widest in dtypes:
                return chosen.to_numpy(widest)
            if len(dtypes) == 1:
                numbers = chosen.to_numpy(widest)
                return numbers.astype(_narrowest_dtype([numbers]), copy=False)
        pairs = zip(chosen.items(), self.positions(NUMBER), strict=True)
        columns = [self._numbers_of(column, at) for (_, column), at in pairs] + date_numbers
        return _side_by_side(columns, len(frame), _narrowest_dtype(columns))

    def _numbers_of(self, column: pd.Series, position: int) -> np.ndarray:
        if _is_plain(column.dtype):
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
        if values.dtype.kind != "f" or (squares := _sum_of_squares(values)) < _LARGEST_NUMBER**2:
            return False
        if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > _LARGEST_NUMBER:
            rows, columns = (abs(numbers) > _LARGEST_NUMBER).nonzero()
            column = self.describe_column(self.positions(NUMBER)[columns[0]])
            raise InputError(f"X has an infinite value (or one beyond 3.4e38) in {column}, row {rows[0]}.")
        return isnan(squares)


def _sum_of_squares(values: np.ndarray) -> float:
    """One pass at memory speed. It is small only if every value is, and NaN only if a value is."""
    if values.flags.f_contiguous:
        values = values.T
    if values.flags.c_contiguous or values.ndim == 1:
        return float(np.vdot(values, values))
    return float(np.einsum("ij,ij->", values, values))  # `vdot` would copy them.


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


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _columns(frame: pd.DataFrame, positions: list[int]) -> list[pd.Series]:
    return [frame.iloc[:, at] for at in positions]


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
    if isinstance(values, pd.Categorical):
        values = values.categories.array.take(values.codes)
    if isinstance(values.dtype, pd.StringDtype):
        return positions, values.to_numpy(object).tolist()
    return positions, [_level_text(value) for value in values.tolist()]


def _level_text(value: object) -> str:
    """3 and 3.0 are one level: a missing value is enough to turn a column of integers into floats."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _levels_and_codes(column: pd.Series) -> tuple[list[str], np.ndarray]:
    positions, values = _factorized(column)
    levels = sorted(set(values))
    return levels, _codes(positions, values, _numbered(levels))


def _codes(positions: np.ndarray, values: list[str], known: dict[str, int]) -> np.ndarray:
    return np.array([*map(known.get, values, repeat(len(known))), -1], np.int32).take(positions)


def _numbered(levels: list[str]) -> dict[str, int]:
    return dict(zip(levels, count()))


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
