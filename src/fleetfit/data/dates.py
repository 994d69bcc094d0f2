"""Dates as people write them. A parsed date is a clock time, with no zone."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.data.numerals import matches
from fleetfit.errors import InputError

DTYPE = "datetime64[us]"
_OFFSET = r"(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)"
_TIME = rf"((T|,? +)\d{{1,2}}:\d\d(:\d\d([.,]\d+)?)? ?([AP]M)? ?{_OFFSET}?)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?|(19|20)\d\d-(0\d|1[012])"
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
_NAMED = rf"([a-z]{{3,9}}, )?(\d\d?[- ]{_MONTH}[- ,]+(\d\d)?\d\d|{_MONTH} (\d\d?,? )?\d{{4}})"
_THREE_NUMBERS = r"^(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<third>\d{1,4})"
# Compact timestamps, bare hours, and weeks and quarters as pandas writes them, each with its usual form.
_SHORTHANDS = {
    r"^(\d{4})(\d\d)(\d\d)T(\d\d):?(\d\d):?(\d\d)": r"\1-\2-\3T\4:\5:\6",
    r"^(\d{4})(\d\d)(\d\d)T(\d\d):?(\d\d)": r"\1-\2-\3T\4:\5",
    r"^(\d{4}-\d\d-\d\d[T ]\d\d)$": r"\1:00",
    r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$": r"\1",
    **{rf"^((?:19|20)\d\d)[- ]?Q{at + 1}$": rf"\1-{3 * at + 1:02}-01" for at in range(4)},
}
_ANY_SHORTHAND = "|".join(_SHORTHANDS)


def look_like_dates(texts: pa.Array) -> np.ndarray:
    return matches(_spelled_out(texts), f"(?i)^({_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}){_TIME}$")


def need_an_order(texts: pa.Array) -> np.ndarray:
    """Which texts, such as 03/04/2024 or 24-03-15, do not say where the day is."""
    return matches(texts, _THREE_NUMBERS)


def have_offsets(texts: pa.Array) -> np.ndarray:
    return matches(texts, rf"(?i)(:\d\d|T\d{{4}})[\d.,]* ?([AP]M)? ?{_OFFSET}$")


def possible_orders(texts: pa.Array) -> list[str]:
    """The orders under which the most texts are dates."""
    parts = pc.extract_regex(texts.filter(need_an_order(texts)), _THREE_NUMBERS)
    first, second, third = (np.asarray(part.cast(pa.int16())) for part in parts.flatten())
    is_padded = np.asarray(pc.binary_length(parts.field("first"))) == 2
    fits = {
        "dmy": (first >= 1) & (first <= 31) & (second <= 12),
        "mdy": (first >= 1) & (first <= 12),
        "ymd": is_padded & (second <= 12) & (third >= 1) & (third <= 31),
    }
    most = max(map(np.sum, fits.values()))
    return [order for order, fitting in fits.items() if fitting.sum() == most]


def find_order(texts: pa.Array, *preferred: str | None) -> str | None:
    """The only order that the texts allow, or the first preferred one. Dots put the day before the month."""
    orders = possible_orders(texts)
    if "dmy" in orders and matches(texts, r"^\d\d?\.\d\d?[-/.]").any():
        orders = ["ymd"] if "ymd" in orders and "ymd" in preferred else ["dmy"]
    return orders[0] if len(orders) == 1 else next((each for each in preferred if each in orders), None)


def parse_dates(texts: pa.Array, order: str | None, zone: str | None) -> np.ndarray:
    """NaT for each text that is no date. An offset is converted to `zone`, and ignored without one."""
    texts = _spelled_out(texts)
    if zone is None and (has_offset := have_offsets(texts)).any():
        texts = pc.if_else(
            pa.array(has_offset), pc.replace_substring_regex(texts, f"(?i) ?{_OFFSET}$", ""), texts
        )
    texts = pc.if_else(pa.array(look_like_dates(texts)), texts, "")
    written = _year_first(texts, order)
    is_named = matches(texts, f"(?i){_MONTH}")
    is_am, is_pm = (matches(texts, rf"(?i)\d ?{half}\b") for half in ("am", "pm"))
    if matches(texts, "(?i)[AP]M|UTC|GMT").any():
        written = pc.replace_substring_regex(written, r"(?i)(\d) ?([AP]M|UTC|GMT)\b", r"\1")
    dates, has_offset = np.empty(len(texts), DTYPE), have_offsets(texts)
    # Apart, since some versions of pandas carry one text's offset over to the next.
    for chosen in (has_offset, ~has_offset):
        for rows, form in ((chosen & ~is_named, "ISO8601"), (chosen & is_named, "mixed")):
            dates[rows] = _parsed(written.filter(rows), form)
    is_twelve, is_small = matches(texts, r"[ T]12:"), matches(texts, r"[ T](0?\d|1[01]):")
    dates += np.timedelta64(12, "h") * ((is_pm & is_small).astype(int) - (is_am & is_twelve))
    dates[has_offset] = clock_times(dates[has_offset], zone or "UTC")
    return dates


def clock_times(utc: np.ndarray, zone: str) -> np.ndarray:
    if zone == "UTC":
        return utc
    try:
        return pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy(DTYPE)
    except (KeyError, ValueError, OverflowError, NotImplementedError) as error:
        raise InputError(f"Dates cannot be converted to the time zone {zone!r}: {error}") from error


def _spelled_out(texts: pa.Array) -> pa.Array:
    for pattern, form in _SHORTHANDS.items() if matches(texts, _ANY_SHORTHAND).any() else ():
        texts = pc.replace_substring_regex(texts, pattern, form)
    return texts


def _parsed(texts: pa.Array, form: str) -> np.ndarray:
    with suppress(pa.ArrowInvalid):
        texts[:20].cast(pa.timestamp("us"))  # Arrow goes on after a text fails, and each failure is slow.
        return texts.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False)
    dates = pd.to_datetime(texts.to_pandas(), format=form, errors="coerce", utc=True, cache=False)
    return dates.dt.tz_localize(None).to_numpy(DTYPE)


def _year_first(texts: pa.Array, order: str | None) -> pa.Array:
    if order == "ymd":
        texts = pc.if_else(pa.array(matches(texts, r"^\d\d?[-/.]\d\d?[-/.]\d{4}|^\d/")), "", texts)
        texts = pc.replace_substring_regex(texts, r"^(\d\d)[-/.](\d\d?)[-/.](\d\d)\b", r"\2-\3-\1")
    day_and_month = r"^(\d\d?[-/.]\d\d?[-/.])"
    if matches(texts, day_and_month + r"\d\d\b").any():
        # Two-digit years follow strptime: 69 to 99 lie in the 1900s.
        texts = pc.replace_substring_regex(texts, day_and_month + r"(69|[7-9]\d)\b", r"\119\2")
        texts = pc.replace_substring_regex(texts, day_and_month + r"(\d\d)\b", r"\120\2")
    rewritten = r"\3-\2-\1" if order == "dmy" else r"\3-\1-\2"
    return pc.replace_substring_regex(texts, r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}),?", rewritten)
