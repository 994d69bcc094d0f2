"""Decide what kind of values a column holds, and parse any column by that decision."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.data import dates, levels
from fleetfit.data.numerals import Numerals, are_codes, commonest_unit, matches

MISSING_WORDS = (
    *("", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "\\n"),
    *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
_TRUTHS = ("true", "false")
_INFINITY = r"^[-+]?(inf|infinity|∞)$"


class CellError(Exception):
    """One of a column's distinct texts is wrong. The reader adds where it stands."""

    def __init__(self, wrong: np.ndarray, problem: str) -> None:
        self.wrong, self.problem = wrong, problem


@dataclass(frozen=True)
class Column:
    """How a column is parsed. Models store these fields, so that new files are read as the first was."""

    name: str
    kind: Literal["number", "date", "boolean", "category", "text"]
    decimal: str | None = None
    unit: str = ""
    date_order: str | None = None
    levels: Sequence[str] = ()
    match_case: bool = False
    why: str = field(default="", compare=False)

    @cached_property
    def level_array(self) -> pa.Array:
        return pa.array(self.levels, pa.string())

    @cached_property
    def level_dtype(self) -> pd.CategoricalDtype:
        return _categories(self.level_array)

    def rules(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.compare}


@dataclass(frozen=True)
class Texts:
    """A column as its distinct texts, trimmed, and each row's index among them. All work is done per text."""

    values: pa.Array
    codes: np.ndarray
    missing_words: Sequence[str] = ()

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.values))

    @cached_property
    def are_missing(self) -> np.ndarray:
        """Missing in a column of numbers, dates or booleans."""
        return is_one_of(self.values, [*MISSING_WORDS, *self.missing_words])

    @cached_property
    def are_empty(self) -> np.ndarray:
        """Missing in a text column, where None or NA can be a real level."""
        if not self.missing_words:
            return pc.binary_length(self.values).to_numpy() == 0
        return is_one_of(self.values, ["", *self.missing_words])

    def filled(self) -> pa.Array:
        return without(self.values, self.are_missing)


def without(texts: pa.Array, unwanted: np.ndarray) -> pa.Array:
    return texts.filter(~unwanted) if unwanted.any() else texts


def is_one_of(texts: pa.Array, words: Sequence[str]) -> np.ndarray:
    return np.asarray(pc.is_in(pc.utf8_lower(texts), options=_word_set(tuple(words))))


@lru_cache
def _word_set(words: tuple[str, ...]) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array([word.strip().lower() for word in words], pa.string()))


def look_up(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """`values[codes]`, without first widening small codes as NumPy would."""
    if values.itemsize == codes.itemsize == 1:
        return np.frombuffer(bytearray(codes.data).translate(values.tobytes().ljust(256)), values.dtype)
    return values.take(codes)


def blanked(texts: pa.Array, words: Sequence[str]) -> pa.Array:
    """With nulls in place of empty texts and of these words."""
    are_blank = pa.array(is_one_of(texts, ["", *words])) if words else pc.equal(texts, "")
    return pc.if_else(are_blank, None, texts) if are_blank.true_count else texts


def infer_column(name: str, texts: Texts, decimal: str | None, date_order: str | None) -> Column:
    """`decimal` and `date_order` decide only where the column's own values leave both readings open."""
    filled = texts.filled()
    if not len(filled):
        return as_category(name, texts)
    if filled[0].as_py().lower() in _TRUTHS and is_one_of(filled, _TRUTHS).all():
        return Column(name, "boolean", why="true or false")
    # A sample spares large text columns the full tests.
    sample = filled.take(np.linspace(0, len(filled) - 1, 200).astype(int)) if len(filled) > 200 else filled
    if not matches(sample, "[0-9\uff10-\uff19]").any():
        return _text_or_category(name, texts, "text")
    if dates.look_like_dates(sample).any() and _mostly(texts, dates.look_like_dates(texts.values)):
        return settle(Column(name, "date", why="dates"), texts, decimal, date_order)
    unit = commonest_unit(sample)
    if any(map(np.any, map(Numerals.of(sample, unit).fit, ".,"))):
        if (codes := are_codes(texts.values)).any() and not matches(
            sample, r"^-?\d*[.,]\d*[1-9]"
        ).mean() > 0.1:
            example = texts.values[int(np.argmax(codes))].as_py()
            return _text_or_category(name, texts, f"codes such as {example}")
        numerals = Numerals.of(texts.values, unit)
        if _mostly(texts, numerals.fit(".") | numerals.fit(",") | matches(texts.values, _INFINITY, True)):
            why = f"numbers in {unit.strip()}" if unit else "numbers"
            return settle(Column(name, "number", unit=unit, why=why), texts, decimal, date_order)
    return _text_or_category(name, texts, "text")


def as_category(name: str, texts: Texts, why: str = "text") -> Column:
    values = without(texts.values, texts.are_empty)

    def count() -> np.ndarray:
        return texts.counts[~texts.are_empty]

    match_case = levels.case_matters(values, count)
    spellings = levels.commonest_spellings(values, count, match_case).to_pylist()
    merged = len(values) - len(spellings)
    why += f", {len(spellings):,} level{'s' * (len(spellings) != 1)}"
    why += f" after merging {merged:,} other spelling{'s' * (merged != 1)}" if merged else ""
    return Column(name, "category", levels=spellings, match_case=match_case, why=why)


def settle(column: Column, texts: Texts, decimal: str | None, date_order: str | None) -> Column:
    """Fix the decimal mark or date order: by the texts, else by the argument, else as the column had it."""
    if column.kind == "number":
        evident = Numerals.of(texts.values, column.unit).evident_decimal()
        return replace(column, decimal=evident or decimal or column.decimal)
    if column.kind == "date":
        return replace(
            column, date_order=dates.evident_order(texts.values) or date_order or column.date_order
        )
    return column


def parse_column(column: Column, texts: Texts) -> Any:
    """The column's values, row by row, as a NumPy or pandas array."""
    parse = {"number": _numbers, "date": _dates, "boolean": _booleans, "category": _levels, "text": _texts}
    return parse[column.kind](column, texts)


def _mostly(texts: Texts, fitting: np.ndarray) -> bool:
    """Whether the texts that do not fit are slips in a column of this kind, not levels of a category."""
    strays = ~fitting & ~texts.are_missing
    n_fitting, n_strays = texts.counts[fitting].sum(), texts.counts[strays].sum()
    if fitting.sum() > 20:
        return strays.sum() <= 3 or n_strays <= 0.05 * n_fitting
    return n_strays <= 2 and n_fitting > 2 * n_strays


def _text_or_category(name: str, texts: Texts, why: str) -> Column:
    n_rows = texts.counts[~texts.are_empty].sum() if texts.are_empty.any() else len(texts.codes)
    if n_rows >= 20 and np.sum(~texts.are_empty) >= 0.9 * n_rows:
        return Column(name, "text", why=f"{why}, nearly all different")
    return as_category(name, texts, why)


def _numbers(column: Column, texts: Texts) -> np.ndarray:
    numerals = Numerals.of(texts.values, column.unit)
    values = np.where(texts.are_missing, np.nan, numerals.values(column.decimal or "."))
    if column.decimal is None and (doubtful := np.abs(numerals.values(",") - values) > 0).any():
        raise CellError(
            doubtful, "could have a decimal mark or a thousands mark. Pass --decimal . or --decimal ,"
        )
    if (wrong := ~np.isfinite(values) & ~texts.are_missing).any():
        if (infinite := np.isinf(values) | matches(texts.values, _INFINITY, ignore_case=True)).any():
            raise CellError(infinite, "is infinite. Correct it, or pass it to --missing.")
        raise CellError(
            wrong,
            "is not a number like the rest. Correct it, pass it to --missing, or train with --categorical.",
        )
    return values[texts.codes]


def _dates(column: Column, texts: Texts) -> np.ndarray:
    if column.date_order is None and (doubtful := dates.need_an_order(texts.values)).any():
        raise CellError(
            doubtful, "could have the day or the month first. Pass --date-order dmy or --date-order mdy."
        )
    values = np.full(len(texts.values), np.datetime64("NaT", "us"))
    values[~texts.are_missing] = dates.parse_dates(texts.filled(), column.date_order)
    if (wrong := np.isnat(values) & ~texts.are_missing).any():
        raise CellError(
            wrong,
            "is not a date like the rest. Correct it, pass it to --missing, or train with --categorical.",
        )
    return values[texts.codes]


def _booleans(column: Column, texts: Texts) -> Any:
    true = is_one_of(texts.values, ["true", "yes", "1", "1.0"])
    if (wrong := ~(true | is_one_of(texts.values, ["false", "no", "0", "0.0"]) | texts.are_missing)).any():
        raise CellError(wrong, "is neither true nor false.")
    values = pd.arrays.BooleanArray(true, texts.are_missing) if texts.are_missing.any() else true
    return values.take(texts.codes)


def _levels(column: Column, texts: Texts) -> pd.Categorical:
    """A text that is none of the column's levels stays as it is, as a further category."""
    values, dtype = without(texts.values, texts.are_empty), column.level_dtype
    found = levels.find_levels(values, column.level_array, column.match_case)
    if found.null_count:
        known = pa.concat_arrays([column.level_array, values.filter(found.is_null())])
        found, dtype = pc.coalesce(found, pc.index_in(values, known)), _categories(known)
    by_text = np.full(len(texts.values), -1, np.min_scalar_type(-len(dtype.categories) - 1))
    by_text[~texts.are_empty] = found.to_numpy()
    return pd.Categorical.from_codes(look_up(by_text, texts.codes), dtype=dtype, validate=False)


def _categories(texts: pa.Array) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(pd.Index(pd.array(texts, "str")))


def _texts(column: Column, texts: Texts) -> Any:
    return blanked(texts.values, texts.missing_words).take(texts.codes).to_pandas().array
