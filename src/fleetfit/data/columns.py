"""A column's rules, and how its cells are parsed by them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.data import dates, levels, numerals
from fleetfit.data.numerals import Numerals, matches
from fleetfit.io.limits import MAX_CELL_CHARACTERS
from fleetfit.io.sources import MIN_CODE, cell_text

MISSING_WORDS = (
    *("", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "\\n"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
_PADDING = " \t\r\n\0\xa0\u200b\u3000\ufeff"
_WRITTEN_SPANS = {"time": numerals.seconds, "interval": numerals.midpoints}

type Values = np.ndarray | pd.api.extensions.ExtensionArray


class Problem(NamedTuple):
    """What is wrong with a cell, and the options that settle it."""

    fault: str
    options: str


_STRAY_OPTIONS = (
    "--missing TEXT (or COL=TEXT) for a text that means no value, or --categorical COL in training"
)
_NO_NUMBER = Problem("is not a number like the rest", _STRAY_OPTIONS)
_NO_DATE = Problem("is not a date like the rest", _STRAY_OPTIONS)
_NO_TRUTH = Problem("is neither true nor false", _STRAY_OPTIONS)
_INFINITE = Problem("is infinite", _STRAY_OPTIONS)
_NO_PERCENT = Problem("lacks the % sign that the column had in training", "")
_NO_FRACTION = Problem("is too large for the percentages of training: write 5% or 0.05, not 5", "")
_PERCENT = Problem("has a % sign, which the column did not have in training", "")
_OPEN_MARK = Problem("could have a decimal mark or a thousands mark", "--decimal . or --decimal ,")
_OPEN_ORDER = Problem(
    "leaves the order of day, month and year open", "--date-order dmy, --date-order mdy or --date-order ymd"
)
_TOO_LONG = Problem(
    f"starts a cell of over {MAX_CELL_CHARACTERS:,} characters, which is the limit", "--drop COL in training"
)


class CellError(Exception):
    """Some cells cannot be parsed: a mask of rows for each problem. The reader adds where they stand."""

    def __init__(self, rows: dict[Problem, np.ndarray]) -> None:
        self.rows = rows


@dataclass(frozen=True)
class Column:
    """How a column is parsed. Models store these fields, so that new rows are read as the first were."""

    name: str
    kind: Literal["number", "date", "boolean", "category", "text"]
    decimal: str | None = None
    unit: str = ""
    date_order: str | None = None
    levels: Sequence[str] = ()
    match_case: bool = False
    why: str = field(default="", compare=False)
    missing: Sequence[str] = ()  # further words for a missing value
    zone: str | None = None  # whose clock the dates show; without one, each date keeps its own
    is_literal: bool = (
        False  # for models up to 0.2 from Python: levels by their untrimmed `str()`, durations in seconds
    )
    notation: Literal["any", "plain", "percent", "time", "interval"] = "any"  # "any": with or without %
    max_fraction: float | None = None  # for percentages: a larger stored number must have lost its sign
    has_words: bool = False  # for text: whether a model learns from its words, or it is an id

    def __post_init__(self) -> None:
        for name in ("levels", "missing"):  # So that a column equals its stored form.
            object.__setattr__(self, name, list(getattr(self, name)))

    def rules(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.compare}

    @cached_property
    def level_dtype(self) -> pd.CategoricalDtype:
        return (_shared_dtype if len(self.levels) < 20 else _dtype_of)(tuple(self.levels))

    @cached_property
    def exact_codes(self) -> dict[str, int]:
        return dict(zip(self.levels, range(len(self.levels)), strict=True))

    @cached_property
    def lenient_codes(self) -> dict[str, int]:
        return levels.lenient_codes(self.levels, self.match_case)


@dataclass(frozen=True)
class Texts:
    """A column as its distinct texts, and each row's index among them. All work is done per text."""

    values: pa.Array
    codes: np.ndarray
    counts: np.ndarray
    missing: Sequence[str]

    @classmethod
    def of(cls, cells: pa.ChunkedArray, missing: Sequence[str] = (), trim: bool = True) -> "Texts":
        encoded = cells.dictionary_encode()
        encoded = encoded.chunk(0) if encoded.num_chunks == 1 else encoded.combine_chunks()
        indices, blank = encoded.indices, len(encoded.dictionary)
        codes = (indices.fill_null(blank) if indices.null_count else indices).to_numpy()
        counts = np.bincount(codes)
        used = np.flatnonzero(counts)
        texts = pa.concat_arrays([as_text(encoded.dictionary), pa.array([""])]).take(used)
        merged = (pc.utf8_trim(texts, _PADDING) if trim else texts).dictionary_encode()
        positions = np.zeros(len(counts), np.int32)
        positions[used] = merged.indices.to_numpy()
        codes = codes if len(merged.dictionary) == len(counts) else positions.take(codes)
        return cls(merged.dictionary, codes, np.bincount(positions, counts).astype(int), missing)

    @cached_property
    def are_missing(self) -> np.ndarray:
        """Missing in a column of numbers, dates or booleans."""
        return is_one_of(self.values, [*MISSING_WORDS, *self.missing])

    @cached_property
    def are_empty(self) -> np.ndarray:
        """Missing in a text column, where None or NA can be a real level."""
        return is_one_of(self.values, ["", *self.missing])

    def filled(self) -> pa.Array:
        return self.values.filter(~self.are_missing)

    def refuse(self, problems: dict[Problem, np.ndarray]) -> None:
        """Each wrong text counts for its first problem."""
        found, is_left = {}, ~self.are_missing
        for problem, wrong in problems.items():
            if (wrong & is_left).any():
                found[problem], is_left = (wrong & is_left)[self.codes], is_left & ~wrong
        if found:
            raise CellError(found)


def as_text(cells: pa.Array) -> pa.Array:
    if pa.types.is_floating(cells.type):
        return pa.array([cell_text(each) if each == each else "" for each in cells.to_pylist()], pa.string())
    if pa.types.is_duration(cells.type):
        return pa.array(["" if pd.isna(each) else str(each) for each in cells.to_pandas()], pa.string())
    texts = cells.cast(pa.string())
    return texts.fill_null("") if texts.null_count else texts


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_dictionary(kind)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def parse_column(column: Column, cells: pa.ChunkedArray, trusts_grouping: bool = True) -> Values:
    """New cells by a column's rules, each on its own. Without `trusts_grouping`, 1,234 is never 1234."""
    check_lengths(cells)
    if column.kind == "text":
        texts = pa.chunked_array(map(as_text, cells.chunks), pa.string())
        return _blanked(texts, ["", *column.missing]).to_pandas().array
    if column.kind == "category":
        values = _levels(column, Texts.of(cells, column.missing, trim=not column.is_literal))
        if "" in column.exact_codes:
            values[cells.is_null().to_numpy()] = None
        return values
    values = bare_values(column, cells) if is_text(cells.type) else _stored_values(column, cells)
    if values is not None:
        return values
    texts = Texts.of(cells, column.missing)
    if column.kind == "number" and column.notation in ("any", "plain") and not column.unit:
        for word, digit in (("true", "1"), ("false", "0")):  # A flag may have been 0 and 1 in training.
            is_word = pa.array(is_one_of(texts.values, [word]))
            texts = replace(texts, values=pc.if_else(is_word, digit, texts.values))
    return from_texts(column, texts, trusts_grouping)


def check_lengths(cells: pa.ChunkedArray) -> None:
    if not is_text(cells.type) or cells.get_total_buffer_size() <= MAX_CELL_CHARACTERS:
        return
    if (too_long := np.concatenate([_are_too_long(each) for each in cells.chunks])).any():
        raise CellError({_TOO_LONG: too_long})


def _are_too_long(cells: pa.Array) -> np.ndarray:
    if pa.types.is_dictionary(cells.type):
        return np.append(_are_too_long(as_text(cells.dictionary)), False)[
            cells.indices.fill_null(-1).to_numpy()
        ]
    too_long = (
        pc.binary_length(cells).fill_null(0).to_numpy() > MAX_CELL_CHARACTERS
    )  # Bytes are quicker to count.
    return pc.utf8_length(cells).fill_null(0).to_numpy() > MAX_CELL_CHARACTERS if too_long.any() else too_long


def check_fractions(column: Column, values: np.ndarray) -> None:
    """A stored number in a column of percentages is a fraction, as `read_table` gives it."""
    if column.max_fraction and (wrong := np.abs(values) > column.max_fraction).any():
        raise CellError({_NO_FRACTION: wrong})


def _stored_values(column: Column, cells: pa.ChunkedArray) -> np.ndarray | None:
    """None where the stored type is not the column's, so that the cells' text must tell."""
    kind = cells.type
    if column.kind == "number" and is_number(kind):
        # Arrow's own cast of decimals is not rounded to the nearest float.
        cells = cells.cast(pa.string()) if pa.types.is_decimal(kind) else cells
        values = cells.cast(pa.float64(), safe=False).to_numpy()
        if column.missing:
            words = pd.to_numeric(column.missing, errors="coerce")
            is_word = np.isin(values, words.astype("f4" if kind == pa.float32() else "f8"))
            values = np.where(is_word, np.nan, values)
        if np.isinf(values).any():
            raise CellError({_INFINITE: np.isinf(values)})
        check_fractions(column, values)
        return values
    if column.missing:
        texts = Texts.of(cells, column.missing)
        cells = pc.if_else(pa.array(texts.are_empty[texts.codes]), None, cells)
    if column.kind == "date" and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        values = cells.to_numpy().astype(dates.DTYPE)
        return dates.clock_times(values, column.zone or kind.tz) if getattr(kind, "tz", None) else values
    if (column.notation == "time" or column.is_literal) and (
        pa.types.is_time(kind) or pa.types.is_duration(kind)
    ):
        ticks = cells.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).to_numpy()
        return (ticks / (np.timedelta64(1, "s") / np.timedelta64(1, kind.unit))).round(9)
    if column.kind == "number" and column.notation == "any" and pa.types.is_duration(kind):
        return cells.cast(pa.int64()).to_numpy().astype(float)  # Rules without a notation knew the ticks.
    is_ready = column.kind == "boolean" and kind == pa.bool_() and not cells.null_count
    return cells.to_numpy() if is_ready else None


def bare_values(column: Column, cells: pa.ChunkedArray) -> np.ndarray | None:
    """The quick way: None unless Arrow takes each text as it is, for an ISO date or a plain number."""
    if column.kind == "boolean" or column.notation not in ("any", "plain"):
        return None
    if pa.types.is_dictionary(cells.type):
        encoded = cells.combine_chunks()
        values = bare_values(column, pa.chunked_array([encoded.dictionary]))
        return None if values is None else np.asarray(pa.array(values).take(encoded.indices))
    blanks = (*MISSING_WORDS, *column.missing)
    for words in [blanks] if column.missing else [(), blanks]:  # Own words may look like numbers.
        with suppress(pa.ArrowInvalid):
            if len(cells) > 2000:  # Arrow goes on after a text fails, and each failure is slow.
                _cast(column, cells[:30], words)
            return _cast(column, cells, words)
    return None


def _cast(column: Column, cells: pa.ChunkedArray, blanks: Sequence[str]) -> np.ndarray | None:
    texts = _blanked(cells, blanks) if blanks else cells
    if column.kind == "date":
        return texts.cast(pa.timestamp("us")).to_numpy()
    if column.decimal != ".":  # A dot may be a thousands mark, so it is made to fail.
        texts = pc.replace_substring(texts, ".", "?")
        texts = pc.replace_substring(texts, ",", ".") if column.decimal else texts
    values = texts.cast(pa.float64()).to_numpy()
    # Without fractions, a number that starts with a zero is a code.
    may_be_codes = not (values > np.floor(values)).any() and (
        np.sum(pc.starts_with(texts, "0").fill_null(False).to_numpy() & (values != 0))
        or pc.any(pc.starts_with(texts, "00")).as_py()
    )
    return None if may_be_codes or (np.abs(values) >= MIN_CODE).any() else values


def from_texts(column: Column, texts: Texts, trusts_grouping: bool = True) -> Values:
    if column.kind == "category":
        return _levels(column, texts)
    if column.kind == "number":
        return np.where(texts.are_missing, np.nan, _numbers(column, texts, trusts_grouping)).take(texts.codes)
    if column.kind == "date":
        values = np.full(len(texts.values), np.datetime64("NaT", "us"))
        values[~texts.are_missing] = dates.parse_dates(texts.filled(), column.date_order, column.zone)
        is_open = dates.need_an_order(texts.values) & (column.date_order is None)
        texts.refuse({_OPEN_ORDER: is_open, _NO_DATE: np.isnat(values)})
        return values.take(texts.codes)
    true = is_one_of(texts.values, levels.TRUE_WORDS)
    texts.refuse({_NO_TRUTH: ~true & ~is_one_of(texts.values, levels.FALSE_WORDS)})
    flags = pd.arrays.BooleanArray(true, texts.are_missing) if texts.are_missing.any() else true
    return flags.take(texts.codes)


def _numbers(column: Column, texts: Texts, trusts_grouping: bool) -> np.ndarray:
    if column.notation in _WRITTEN_SPANS:
        values = _WRITTEN_SPANS[column.notation](texts.values)
        example = "a time such as 13:45:00" if column.notation == "time" else "an interval such as (0, 10]"
        texts.refuse({Problem(f"is not {example}, like the rest", _STRAY_OPTIONS): ~np.isfinite(values)})
        return values
    written = Numerals.of(texts.values, column.unit)
    values = written.values(column.decimal or ".")
    problems = {
        _INFINITE: np.isinf(values) | matches(texts.values, numerals.INFINITY),
        _NO_NUMBER: np.isnan(values),
    }
    if column.decimal is None or not trusts_grouping:
        excess = np.abs(values) - np.abs(written.values("." if column.decimal == "," else ","))
        problems[_OPEN_MARK] = (excess if column.decimal else np.abs(excess)) > 0
    problems[_PERCENT] = written.is_percent & (column.notation == "plain")
    problems[_NO_PERCENT] = ~written.is_percent & (values != 0) & (column.notation == "percent")
    texts.refuse(problems)
    return values


def _levels(column: Column, texts: Texts) -> pd.Categorical:
    """A text that is none of the column's levels stays as it is, as a further category."""
    blanks, unknown = {"", *(word.strip().lower() for word in column.missing)}, dict[str, int]()

    def find(text: str) -> int:
        if (text := text.strip(_PADDING)).lower() in blanks:
            return -1
        code = levels.find_level(text, column.lenient_codes, column.match_case)
        return unknown.setdefault(text, len(column.levels) + len(unknown)) if code is None else code

    exact = column.exact_codes
    found = [
        exact[text] if text in exact and not (column.missing and text.lower() in blanks) else find(text)
        for text in texts.values.to_pylist()
    ]
    dtype = _dtype_of([*column.levels, *unknown]) if unknown else column.level_dtype
    codes = np.array(found, np.min_scalar_type(-len(dtype.categories) - 1)).take(texts.codes)
    return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


def _dtype_of(names: Sequence[str]) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(pd.Index(names, dtype=str))


_shared_dtype = lru_cache(_dtype_of)  # The columns of a wide table often have the same few levels.


def is_one_of(texts: pa.Array | pa.ChunkedArray, words: Sequence[str]) -> np.ndarray:
    lower, options = _word_set(tuple(words))
    return np.asarray(pc.is_in(lower(texts), options=options) if any(words) else pc.equal(texts, ""))


@lru_cache
def _word_set(words: tuple[str, ...]) -> tuple[Callable[..., pa.Array], pc.SetLookupOptions]:
    """The quickest way to lower case that finds these words, and the words."""
    is_ascii = "".join(filter(str.isalpha, "".join(words))).isascii()
    lowered = pa.array([word.strip().lower() for word in words], pa.string())
    return pc.ascii_lower if is_ascii else pc.utf8_lower, pc.SetLookupOptions(lowered)


def _blanked(cells: pa.ChunkedArray, words: Sequence[str]) -> pa.ChunkedArray:
    """Trimmed, and with nulls in place of these words."""
    texts = pc.utf8_trim(cells, _PADDING)
    are_blank = is_one_of(texts, words)
    return pc.if_else(pa.array(are_blank), None, texts) if are_blank.any() else texts
