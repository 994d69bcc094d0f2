"""Dates as people write them. Those with an offset become UTC; none keeps a time zone."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.data.cells import bytes_of
from fleetfit.data.numerals import cast_or_none, matches

DTYPE = "datetime64[us]"
_TIME = r"((T|,? +)\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([AP]M)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)?)?$"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?|(19|20)\d\d-(0\d|1[012])"
_YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
_NAMED = rf"([a-z]{{3,9}}, )?(\d\d?[- ]{_MONTH}[- ,]+(\d\d)?\d\d|{_MONTH} (\d\d?,? )?\d{{4}})"
_DAY_AND_MONTH = r"^(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.]"


def look_like_dates(texts: pa.Array) -> np.ndarray:
    return matches(texts, f"^({_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}){_TIME}", ignore_case=True)


def need_an_order(texts: pa.Array) -> np.ndarray:
    """Which texts, such as 03/04/2024, start with a day and a month in either order."""
    return matches(texts, _DAY_AND_MONTH)


def evident_order(texts: pa.Array) -> str | None:
    """ "dmy" or "mdy", if a day past the 12th settles it. Dates with dots put the day first everywhere."""
    parts = pc.extract_regex(texts.filter(need_an_order(texts)), _DAY_AND_MONTH)
    first, second = (
        np.sum(np.asarray(pc.cast(parts.field(name), pa.int8())) > 12) for name in ("first", "second")
    )
    if first != second:
        return "dmy" if first > second else "mdy"
    return "dmy" if first or pc.any(pc.equal(parts.field("mark"), ".")).as_py() else None


def plain_dates(texts: pa.Array) -> np.ndarray | None:
    """The fast way: None unless every cell is null or an ISO date without an offset."""
    dates = cast_or_none(texts, pa.timestamp("us"))
    return None if dates is None else dates.to_numpy(zero_copy_only=False)


def parse_dates(texts: pa.Array, order: str | None) -> np.ndarray:
    """The dates, with NaT for each text that is none."""
    if (plain := plain_dates(texts)) is not None:
        return plain
    texts = pc.if_else(pa.array(look_like_dates(texts)), texts, "")
    if bytes_of(texts).max(initial=0) < ord("A"):
        return _parsed(_year_first(texts, order), "ISO8601")
    is_am, is_pm = (matches(texts, rf"\d ?{half}\b", ignore_case=True) for half in ("am", "pm"))
    written = _year_first(pc.replace_substring_regex(texts, r"(?i)(\d) ?([AP]M|UTC|GMT)\b", r"\1"), order)
    is_named = matches(texts, _MONTH, ignore_case=True)
    dates = np.empty(len(texts), DTYPE)
    for chosen, form in ((~is_named, "ISO8601"), (is_named, "mixed")):
        dates[chosen] = _parsed(written.filter(chosen), form)
    is_twelve, is_small = matches(texts, r"[ T]12:"), matches(texts, r"[ T](0?\d|1[01]):")
    return dates + np.timedelta64(12, "h") * ((is_pm & is_small).astype(int) - (is_am & is_twelve))


def _parsed(texts: pa.Array, form: str) -> np.ndarray:
    if (plain := plain_dates(texts)) is not None:
        return plain
    dates = pd.to_datetime(texts.to_pandas(), format=form, errors="coerce", utc=True, cache=False)
    return dates.dt.tz_localize(None).to_numpy(DTYPE)


def _year_first(texts: pa.Array, order: str | None) -> pa.Array:
    day_and_month = r"^(\d\d?[-/.]\d\d?[-/.])"
    if matches(texts, day_and_month + r"\d\d\b").any():
        # Two-digit years follow strptime: 69 to 99 lie in the 1900s.
        texts = pc.replace_substring_regex(texts, day_and_month + r"(69|[7-9]\d)\b", r"\119\2")
        texts = pc.replace_substring_regex(texts, day_and_month + r"(\d\d)\b", r"\120\2")
    rewritten = r"\3-\2-\1" if order == "dmy" else r"\3-\1-\2"
    return pc.replace_substring_regex(texts, r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}),?", rewritten)
