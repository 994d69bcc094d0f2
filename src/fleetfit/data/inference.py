"""Decide what kind of values a column holds, from all of its cells."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.data import columns, dates, levels, numerals
from fleetfit.data.columns import Column, Texts, Values, from_texts, is_number, is_one_of, parse_column
from fleetfit.data.numerals import Numerals, matches
from fleetfit.io.sources import MIN_CODE

SAMPLE_ROWS = 20_000
_FLAGS = ("true", "false", "0", "1", "0.0", "1.0")
_LETTERED_CODE = r"^[A-Za-z]{1,3}-?\d[\d.]*[A-Za-z]?$"


def type_column(given: Column, cells: pa.ChunkedArray, is_category: bool) -> tuple[Column, Values]:
    """A column's rules and values, from all of its cells.

    `given` has the missing words, and the decimal mark and date order for cells that leave them open.
    """
    columns.check_lengths(cells)
    if is_category:
        column = _as_category(given, texts := Texts.of(cells, given.missing), "marked as a category")
        return column, from_texts(column, texts)
    if stored := _stored_column(given, cells):
        return stored, parse_column(stored, cells)
    if columns.is_text(cells.type) and len(cells) and _may_be_bare(cells[0].as_py(), given):
        for column in (number_column(given.name, given.decimal, given.missing), _date_column(given)):
            if (values := columns.bare_values(column, cells)) is not None and not pd.isna(values).all():
                return column, values
    if (sample := _sample_of_ids(cells, given.missing)) and (column := _infer(given, sample)).kind == "text":
        return column, parse_column(column, cells)
    column = _infer(given, texts := Texts.of(cells, given.missing))
    values = parse_column(column, cells) if column.kind == "text" else from_texts(column, texts)
    if column.notation == "percent":
        column = replace(column, max_fraction=max(1.0, float(np.ceil(2 * np.nanmax(np.abs(values))))))
    return column, values


def number_column(name: str, decimal: str | None = ".", missing: Sequence[str] = ()) -> Column:
    return Column(name, "number", decimal, why="numbers", missing=missing, notation="plain")


def _date_column(given: Column, zone: str | None = None) -> Column:
    return replace(given, kind="date", decimal=None, why="dates", zone=zone)


def _stored_column(given: Column, cells: pa.ChunkedArray) -> Column | None:
    """For cells whose format gives them a type."""
    kind, number = cells.type, number_column(given.name, given.decimal, given.missing)
    if is_number(kind):
        are_whole = pa.types.is_integer(kind) or getattr(kind, "scale", None) == 0
        return None if are_whole and (pc.max(cells).as_py() or 0) >= MIN_CODE else number
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        return replace(number, notation="time", why="times, in seconds")
    return _date_column(given, getattr(kind, "tz", None)) if pa.types.is_temporal(kind) else None


def _may_be_bare(first: str | None, given: Column) -> bool:
    """A look at the first cell spares each column of words two failed casts."""
    text = (first or "").strip().lower()
    return bool(given.missing) or text in columns.MISSING_WORDS or text[-1] in "0123456789."


def _sample_of_ids(cells: pa.ChunkedArray, missing: Sequence[str]) -> Texts | None:
    """A random sample of a long column, if it repeats so little that nearly all rows must differ."""
    if len(cells) <= SAMPLE_ROWS or cells.type != pa.string():
        return None
    chosen = np.zeros(len(cells), bool)
    chosen[np.random.default_rng(0).choice(len(cells), SAMPLE_ROWS, replace=False)] = True
    sample = Texts.of(cells.filter(chosen), missing)
    n_repeats = np.sum(sample.counts[~sample.are_empty] - 1)
    return sample if n_repeats < 0.05 * SAMPLE_ROWS**2 / len(cells) else None


def _infer(given: Column, texts: Texts) -> Column:
    filled, number = texts.filled(), number_column(given.name, given.decimal, given.missing)
    if not len(filled):
        return _as_category(given, texts, "text")
    if is_one_of(filled, _FLAGS).all() and is_one_of(filled, ["true", "false"]).any():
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
