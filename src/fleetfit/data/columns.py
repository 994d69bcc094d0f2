"""Decide what kind of values a column holds, and parse any column by that decision."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.data import dates, levels, numerals
from fleetfit.data.numerals import Numerals, matches
from fleetfit.io.sources import MIN_CODE, cell_text

MISSING_WORDS = (
    *("", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "\\n"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
SAMPLE_ROWS = 20_000
_PADDING = " \t\r\n\0\xa0\u200b\u3000\ufeff"
_LETTERED_CODE = r"^[A-Za-z]{1,3}-?\d[\d.]*[A-Za-z]?$"
_WRITTEN_SPANS = {"time": numerals.seconds, "interval": numerals.midpoints}

Values: TypeAlias = np.ndarray | pd.api.extensions.ExtensionArray


class Problem(NamedTuple):
    """What is wrong with a cell, and the options that settle it."""

    fault: str
    options: str


_STRAY_OPTIONS = "--missing COL=TEXT for a text that means no value, or --categorical COL in training"
_NO_NUMBER = Problem("is not a number like the rest", _STRAY_OPTIONS)
_NO_DATE = Problem("is not a date like the rest", _STRAY_OPTIONS)
_NO_TRUTH = Problem("is neither true nor false", _STRAY_OPTIONS)
_INFINITE = Problem("is infinite", _STRAY_OPTIONS)
_NO_PERCENT = Problem("lacks the % sign that the column had in training", "")
_PERCENT = Problem("has a % sign, which the column did not have in training", "")
_OPEN_MARK = Problem("could have a decimal mark or a thousands mark", "--decimal . or --decimal ,")
_OPEN_ORDER = Problem(
    "leaves the order of day, month and year open", "--date-order dmy, --date-order mdy or --date-order ymd"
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
    zone: str | None = None  # whose clock the dates show; without one, dates with an offset become UTC
    exact_levels: bool = False  # whether a level is first sought by a value's untrimmed `str()`
    notation: Literal["any", "plain", "percent", "time", "interval"] = "any"  # "any": with or without %
    max_fraction: float | None = None  # for percentages: a larger stored number must have lost its sign

    def __post_init__(self) -> None:
        for name in ("levels", "missing"):  # So that a column equals its stored form.
            object.__setattr__(self, name, list(getattr(self, name)))

    def rules(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.compare}

    @cached_property
    def level_dtype(self) -> pd.CategoricalDtype:
        return pd.CategoricalDtype(pd.Index(self.levels, dtype=str))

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
        encoded = cells.dictionary_encode().combine_chunks()
        codes = (
            encoded.indices.to_numpy()
            if not encoded.null_count
            else encoded.indices.fill_null(len(encoded.dictionary)).to_numpy()
        )
        counts = np.bincount(codes)
        used = np.flatnonzero(counts)
        texts = pa.concat_arrays([as_text(encoded.dictionary), pa.array([""])]).take(used)
        merged = (pc.utf8_trim(texts, _PADDING) if trim else texts).dictionary_encode()
        positions = np.zeros(len(counts), np.int32)
        positions[used] = merged.indices.to_numpy()
        codes = codes if len(merged.dictionary) == len(counts) else positions.take(codes)
        return cls(
            merged.dictionary,
            codes,
            np.bincount(positions, counts).astype(int)[: len(merged.dictionary)],
            missing,
        )

    @cached_property
    def are_missing(self) -> np.ndarray:
        """Missing in a column of numbers, dates or booleans."""
        return _is_one_of(self.values, [*MISSING_WORDS, *self.missing])

    @cached_property
    def are_empty(self) -> np.ndarray:
        """Missing in a text column, where None or NA can be a real level."""
        return _is_one_of(self.values, ["", *self.missing])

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


def type_column(given: Column, cells: pa.ChunkedArray) -> tuple[Column, Values]:
    """A column's rules and values, from all of its cells.

    `given` holds what options say: the missing words, the kind "category", and the decimal mark and date
    order for where the cells leave those open.
    """
    if given.kind == "category":
        column = _as_category(given, texts := Texts.of(cells, given.missing), "marked as a category")
        return column, _levels(column, texts)
    if stored := _stored_column(given, cells):
        return stored, parse_column(stored, cells)
    if is_text(cells.type):
        for column in (number_column(given.name, given.decimal, given.missing), _date_column(given)):
            if (values := _bare_values(column, cells)) is not None and not pd.isna(values).all():
                return column, values
    if (sample := _sample_of_ids(cells, given.missing)) and (column := _infer(given, sample)).kind == "text":
        return column, parse_column(column, cells)
    column = _infer(given, texts := Texts.of(cells, given.missing))
    values = parse_column(column, cells) if column.kind == "text" else _from_texts(column, texts)
    if column.notation == "percent":
        column = replace(column, max_fraction=max(1.0, float(np.ceil(2 * np.nanmax(np.abs(values))))))
    return column, values


def number_column(name: str, decimal: str | None = ".", missing: Sequence[str] = ()) -> Column:
    return Column(name, "number", decimal, why="numbers", missing=missing, notation="plain")


def parse_column(column: Column, cells: pa.ChunkedArray, trusts_grouping: bool = True) -> Values:
    """New cells by a column's rules, each on its own. Without `trusts_grouping`, 1,234 is never 1234."""
    if column.kind == "text":
        texts = (
            cells.cast(pa.string())
            if is_text(cells.type)
            else pa.chunked_array(map(as_text, cells.chunks), pa.string())
        )
        return _blanked(texts, ["", *column.missing]).to_pandas().array
    if column.kind == "category":
        values = _levels(column, Texts.of(cells, column.missing, trim=not column.exact_levels))
        if "" in column.exact_codes:
            values[cells.is_null().to_numpy()] = None
        return values
    values = _bare_values(column, cells) if is_text(cells.type) else _stored_values(column, cells)
    if values is not None:
        return values
    texts = Texts.of(cells, column.missing)
    if column.kind == "number" and column.notation in ("any", "plain") and not column.unit:
        for word, digit in (("true", "1"), ("false", "0")):  # A flag may have been 0 and 1 in training.
            texts = replace(
                texts, values=pc.if_else(pa.array(_is_one_of(texts.values, [word])), digit, texts.values)
            )
    return _from_texts(column, texts, trusts_grouping)


def check_fractions(column: Column, values: np.ndarray) -> None:
    """A stored number in a column of percentages is a fraction, as `read_table` gives it."""
    if column.max_fraction and (wrong := np.abs(values) > column.max_fraction).any():
        raise CellError(
            {
                Problem(
                    "is too large for a fraction of the percentages in training: write 5% or 0.05", ""
                ): wrong
            }
        )


def _date_column(given: Column, zone: str | None = None) -> Column:
    return Column(
        given.name, "date", date_order=given.date_order, why="dates", missing=given.missing, zone=zone
    )


def _stored_column(given: Column, cells: pa.ChunkedArray) -> Column | None:
    """For cells whose format gives them a type."""
    kind, number = cells.type, number_column(given.name, given.decimal, given.missing)
    if is_number(kind):
        are_whole = pa.types.is_integer(kind) or getattr(kind, "scale", None) == 0
        return None if are_whole and (pc.max(cells).as_py() or 0) >= MIN_CODE else number
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        return replace(number, notation="time", why="times, in seconds")
    return _date_column(given, getattr(kind, "tz", None)) if pa.types.is_temporal(kind) else None


def _stored_values(column: Column, cells: pa.ChunkedArray) -> np.ndarray | None:
    """None where the stored type is not the column's, so that the cells' text must tell."""
    kind = cells.type
    if column.kind == "number" and is_number(kind):
        # Arrow's own cast of decimals is not rounded to the nearest float.
        values = (
            (cells.cast(pa.string()) if pa.types.is_decimal(kind) else cells)
            .cast(pa.float64(), safe=False)
            .to_numpy()
        )
        if column.missing:
            words = pd.to_numeric(list(column.missing), errors="coerce").astype(
                np.float32 if kind == pa.float32() else float
            )
            values = np.where(np.isin(values, words), np.nan, values)
        if np.isinf(values).any():
            raise CellError({_INFINITE: np.isinf(values)})
        check_fractions(column, values)
        return values
    if column.missing:
        texts = Texts.of(cells, column.missing)
        cells = pc.if_else(pa.array(texts.are_empty[texts.codes]), None, cells)
    if column.kind == "date" and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
        values = cells.to_numpy().astype(dates.DTYPE)
        return dates.clock_times(values, column.zone) if getattr(kind, "tz", None) else values
    if column.notation == "time" and (pa.types.is_time(kind) or pa.types.is_duration(kind)):
        ticks = cells.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).to_numpy()
        return (ticks / (np.timedelta64(1, "s") / np.timedelta64(1, kind.unit))).round(9)
    if column.kind == "number" and column.notation == "any" and pa.types.is_duration(kind):
        return cells.cast(pa.int64()).to_numpy().astype(float)  # Rules without a notation knew the ticks.
    return (
        cells.to_numpy() if column.kind == "boolean" and kind == pa.bool_() and not cells.null_count else None
    )


def _bare_values(column: Column, cells: pa.ChunkedArray) -> np.ndarray | None:
    """The quick way: None unless Arrow takes each text as it is, for an ISO date or a number that is no code."""
    if column.kind == "boolean" or column.notation not in ("any", "plain"):
        return None
    if len(cells) > SAMPLE_ROWS and _bare_values(column, cells[:20].cast(pa.string())) is None:
        return None  # Arrow goes on after a text fails, and each failure is slow.
    if pa.types.is_dictionary(cells.type):
        encoded = cells.combine_chunks()
        values = _bare_values(column, pa.chunked_array([encoded.dictionary]))
        return (
            None if values is None else pa.array(values).take(encoded.indices).to_numpy(zero_copy_only=False)
        )
    if column.kind == "number" and column.decimal != ".":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
    for is_blanked in (True,) if column.missing else (False, True):
        texts = _blanked(cells, [*MISSING_WORDS, *column.missing]) if is_blanked else cells
        with suppress(pa.ArrowInvalid):
            if column.kind == "date":
                return texts.cast(pa.timestamp("us")).to_numpy()
            values = (
                (pc.replace_substring(texts, ",", ".") if column.decimal == "," else texts)
                .cast(pa.float64())
                .to_numpy()
            )
            may_be_codes = (
                not (values > np.floor(values)).any()
                and pc.any(
                    pc.and_(pc.starts_with(texts, "0"), pc.greater(pc.binary_length(texts), 1))
                ).as_py()
                and pc.any(pc.match_substring_regex(texts, numerals.CODE)).as_py()
            )
            return None if may_be_codes or (np.abs(values) >= MIN_CODE).any() else values
    return None


def _sample_of_ids(cells: pa.ChunkedArray, missing: Sequence[str]) -> Texts | None:
    """A random sample of a long column, if it repeats so little that nearly all rows must differ."""
    if len(cells) <= SAMPLE_ROWS or cells.type != pa.string():
        return None
    chosen = np.zeros(len(cells), bool)
    chosen[np.random.default_rng(0).choice(len(cells), SAMPLE_ROWS, replace=False)] = True
    sample = Texts.of(cells.filter(chosen), missing)
    return (
        sample if np.sum(sample.counts[~sample.are_empty] - 1) < 0.05 * SAMPLE_ROWS**2 / len(cells) else None
    )


def _infer(given: Column, texts: Texts) -> Column:
    filled, number = texts.filled(), number_column(given.name, given.decimal, given.missing)
    if not len(filled):
        return _as_category(given, texts, "text")
    if (
        len(filled) < 50
        and _is_one_of(filled, ["true", "false"]).any()
        and _is_one_of(filled, ["true", "false", "0", "1", "0.0", "1.0"]).all()
    ):
        return Column(given.name, "boolean", why="true or false", missing=given.missing)
    # A sample spares large text columns the full tests.
    sample = filled.take(np.linspace(0, len(filled) - 1, 200).astype(int)) if len(filled) > 200 else filled
    if not matches(sample, "[0-9\uff10-\uff19]").any():
        return _text_or_category(given, texts, "text")
    if dates.look_like_dates(sample).any() and _mostly(texts, dates.look_like_dates(texts.values)):
        column = _date_column(given, "UTC" if dates.have_offsets(filled).any() else None)
        return replace(column, date_order=dates.find_order(filled, given.date_order))
    if matches(sample, r"\d:\d\d|^P.*S$").any() and _mostly(texts, ~np.isnan(numerals.seconds(texts.values))):
        return replace(number, notation="time", why="times, in seconds")
    if matches(sample, r"^[(\[].*,").any() and _mostly(texts, ~np.isnan(numerals.midpoints(texts.values))):
        return replace(number, notation="interval", why="intervals, as their midpoints")
    unit = numerals.commonest_unit(sample)
    if not any(map(np.any, map(Numerals.of(sample, unit).fit, ".,"))):
        return _text_or_category(given, texts, "text")
    written = Numerals.of(texts.values, unit)
    fitting = written.fit(".") | written.fit(",") | matches(texts.values, numerals.INFINITY)
    if code := _a_code_among(texts, fitting, matches(sample, numerals.FRACTION).mean()):
        return _text_or_category(given, texts, f"codes such as {code}")
    if not _mostly(texts, fitting):
        return _text_or_category(given, texts, "text")
    number = replace(number, decimal=written.evident_decimal() or given.decimal, unit=unit)
    if written.is_percent[~texts.are_missing].any():
        has_both = (fitting & ~texts.are_missing & ~written.is_percent & matches(written.bare, "[1-9]")).any()
        return replace(number, notation="any" if has_both else "percent", why="percentages, as fractions")
    return replace(number, why=f"numbers in {unit.strip()}") if unit else number


def _a_code_among(texts: Texts, are_numbers: np.ndarray, share_of_fractions: float) -> str | None:
    """A text that shows the numbers to be codes. One odd text among fractions is more likely a slip."""
    codes = matches(texts.values, numerals.CODE) & (share_of_fractions <= 0.1)
    strays = ~are_numbers & ~texts.are_missing
    if not codes.any() and _mostly(texts, are_numbers):
        # 12K and 3M are more likely amounts.
        codes = strays & matches(texts.values, _LETTERED_CODE + r"|^\d+[A-JLN-Z]$")
        is_slip = codes.sum() == 1 and (
            share_of_fractions > 0 or not matches(texts.values.filter(codes), _LETTERED_CODE)[0]
        )
        codes &= 2 * codes.sum() > strays.sum() and not is_slip
    return texts.values[int(np.argmax(codes))].as_py() if codes.any() else None


def _mostly(texts: Texts, fitting: np.ndarray) -> bool:
    """Whether the texts that do not fit are slips in a column of this kind, not levels of a category."""
    strays = ~fitting & ~texts.are_missing
    n_fitting, n_strays = texts.counts[fitting].sum(), texts.counts[strays].sum()
    if fitting.sum() > 20:
        return bool(strays.sum() <= 3 or n_strays <= 0.05 * n_fitting)
    return bool(n_strays <= 2 and n_fitting > 2 * n_strays)


def _text_or_category(given: Column, texts: Texts, why: str) -> Column:
    n_rows = texts.counts[~texts.are_empty].sum()
    if n_rows >= 20 and np.sum(~texts.are_empty) >= 0.9 * n_rows:
        return Column(given.name, "text", why=f"{why}, nearly all different", missing=given.missing)
    return _as_category(given, texts, why)


def _as_category(given: Column, texts: Texts, why: str) -> Column:
    values, counts = (
        texts.values.filter(~texts.are_empty).to_pylist(),
        texts.counts[~texts.are_empty].tolist(),
    )
    match_case = levels.case_matters(values, counts)
    spellings = levels.commonest_spellings(values, counts, match_case)
    merged = len(values) - len(spellings)
    why += f", {len(spellings):,} level{'s' * (len(spellings) != 1)}"
    why += f" after merging {merged:,} other spelling{'s' * (merged != 1)}" if merged else ""
    return Column(
        given.name, "category", levels=spellings, match_case=match_case, why=why, missing=given.missing
    )


def _from_texts(column: Column, texts: Texts, trusts_grouping: bool = True) -> Values:
    if column.kind == "category":
        return _levels(column, texts)
    if column.kind == "number":
        return np.where(texts.are_missing, np.nan, _numbers(column, texts, trusts_grouping)).take(texts.codes)
    if column.kind == "date":
        values = np.full(len(texts.values), np.datetime64("NaT", "us"))
        values[~texts.are_missing] = dates.parse_dates(texts.filled(), column.date_order, column.zone)
        texts.refuse(
            {
                _OPEN_ORDER: dates.need_an_order(texts.values) & (column.date_order is None),
                _NO_DATE: np.isnat(values),
            }
        )
        return values.take(texts.codes)
    true = _is_one_of(texts.values, levels.TRUE_WORDS)
    texts.refuse({_NO_TRUTH: ~true & ~_is_one_of(texts.values, levels.FALSE_WORDS)})
    return (pd.arrays.BooleanArray(true, texts.are_missing) if texts.are_missing.any() else true).take(
        texts.codes
    )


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
    dtype = (
        pd.CategoricalDtype(pd.Index([*column.levels, *unknown], dtype=str))
        if unknown
        else column.level_dtype
    )
    codes = np.array(found, np.min_scalar_type(-len(dtype.categories) - 1)).take(texts.codes)
    return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)


def _is_one_of(texts: pa.Array | pa.ChunkedArray, words: Sequence[str]) -> np.ndarray:
    lowered = pc.utf8_lower(texts) if any(words) else texts
    return np.asarray(
        pc.is_in(lowered, pc.utf8_lower(pa.array([word.strip() for word in words], pa.string())))
    )


def _blanked(cells: pa.ChunkedArray, words: Sequence[str]) -> pa.ChunkedArray:
    """Trimmed, and with nulls in place of these words."""
    texts = pc.utf8_trim(cells, _PADDING)
    are_blank = _is_one_of(texts, words)
    return pc.if_else(pa.array(are_blank), None, texts) if are_blank.any() else texts
