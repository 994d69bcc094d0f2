"""Numbers as people write them: decimal commas, grouped digits, units, percentages, times and intervals."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

INFINITY = r"(?i)^[-+]?(inf|infinity|∞)$"
FRACTION = r"^-?\d*[.,]\d*[1-9]"
CODE = r"^(0\d+|\d{16,})$"  # Leading zeros, or more digits than a float keeps.
_CURRENCIES = "$€£¥₹₩₽"
_UNIT = re.compile(rf"[{_CURRENCIES}]|( |(?<=\d))[A-Za-zμΩ°][A-Za-z/]{{0,9}}$")
# Other letters right after a whole number, as in 12A, more often make a code.
_KNOWN_UNIT = re.compile(
    r"[kmμ]?g|[kcmμn]?m|[mcd][lL]|l|lbs?|oz|ft|in|mi|m?s|sec|min|h|hrs?|[kM]Wh?|[kMG]?Hz|[kKMGT]B|°[CF]?|mph|km/h|cc|hp|px|mAh"
)
_EXPONENT = r"([eE][-+]?\d+)?"
_GROUPING = {".": ", '\u2019", ",": ". '\u2019"}
# Groups of two digits are Indian usage: 1,23,456.
_STYLES = {
    ".": rf"^[-+]?((\d+|[1-9]\d{{0,2}}(,\d\d)*([{_GROUPING['.']}]\d{{3}})+)(\.\d*)?|\.\d+){_EXPONENT}$",
    ",": rf"^[-+]?((\d+|[1-9]\d{{0,2}}([{_GROUPING[',']}]\d{{3}})+)(,\d+)?|,\d+){_EXPONENT}$",
}
_TIME = (
    r"(?i)^(?P<minus>-?)(?:(?P<days>\d+) days?,? ?\+?)?"
    r"(?:(?P<hours>\d+):(?P<minutes>0?[0-5]\d)(?::(?P<seconds>0?[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?)?$"
)
_END = r"-?(?:\d+(?:\.\d+)?(?:e[-+]?\d+)?|inf)"


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern))


def commonest_unit(sample: pa.Array) -> str:
    """The currency sign or trailing unit that most of the texts carry, if any."""
    units = [found[0] for found in map(_UNIT.search, _normalized(sample).to_pylist()) if found]
    unit, count = max(
        sorted(Counter(map(str.strip, units)).items()), key=lambda pair: pair[1], default=("", 0)
    )
    if 2 * count < len(sample):
        return ""
    if 2 * units.count(f" {unit}") >= count:
        return f" {unit}"
    return (
        unit if unit in _CURRENCIES or _KNOWN_UNIT.fullmatch(unit) or matches(sample, FRACTION).any() else ""
    )


@dataclass(frozen=True)
class Numerals:
    """Texts stripped of everything but sign, digits and marks."""

    bare: pa.Array
    is_percent: np.ndarray

    @classmethod
    def of(cls, texts: pa.Array, unit: str = "") -> "Numerals":
        texts = _normalized(texts)
        is_percent = np.asarray(pc.ends_with(texts, "%"))
        if unit and unit in _CURRENCIES:
            texts = pc.replace_substring(texts, unit, "", max_replacements=1)
        elif unit:
            texts = pc.replace_substring_regex(texts, rf" ?{re.escape(unit.strip())}([-)]?)$", r"\1")
        texts = pc.utf8_trim_whitespace(pc.utf8_rtrim(texts, "%"))
        if matches(texts, r"^[(−–]|-$").any():
            texts = pc.replace_substring_regex(texts, r"^\((.+)\)$|^[−–](.+)$|^(.+)-$", r"-\1\2\3")
        return cls(texts, is_percent)

    def fit(self, decimal: str) -> np.ndarray:
        """Which texts are numbers when `decimal` is the decimal mark."""
        return matches(self.bare, _STYLES[decimal])

    def values(self, decimal: str) -> np.ndarray:
        """The numbers, with NaN for each text that is none."""
        texts = pc.if_else(pa.array(self.fit(decimal)), self.bare, None)
        for mark in _GROUPING[decimal]:
            texts = pc.replace_substring(texts, mark, "")
        return _floats(pc.replace_substring(texts, ",", ".")) / np.where(self.is_percent, 100, 1)

    def evident_decimal(self) -> str | None:
        """The decimal mark under which more of the texts are numbers, if there is one."""
        point, comma = self.fit(".").sum(), self.fit(",").sum()
        return None if point == comma else "." if point > comma else ","


def seconds(texts: pa.Array) -> np.ndarray:
    """Of times of day and durations, with NaN for each text that is none."""
    texts = pc.replace_substring_regex(texts, r"^P(-?\d+)DT(\d+)H(\d+)M([\d.]+)S$", r"\1 days \2:0\3:0\4")
    parts = pc.extract_regex(texts, _TIME)
    days, hours, minutes, rest = (
        _floats(pc.binary_join_element_wise("0", pc.struct_field(parts, name), ""))
        for name in ("days", "hours", "minutes", "seconds")
    )
    hours = np.where(matches(texts, "(?i)[ap]m$"), hours % 12 + 12 * matches(texts, "(?i)pm$"), hours)
    clock, sign = 3600 * hours + 60 * minutes + rest, np.where(matches(texts, "^-"), -1, 1)
    total = np.where(days > 0, sign * 86400 * days + clock, sign * clock)  # As in "-1 days +23:00:00".
    # 45:30 could be minutes and seconds, or a ratio.
    is_unclear = ~matches(texts, r"\d") | ((hours > 24) & ~matches(texts, ":.*:"))
    return np.where(is_unclear, np.nan, total.round(9))


def midpoints(texts: pa.Array) -> np.ndarray:
    """Of intervals such as (0, 10], with NaN for each text that is none. An infinite end is left out."""
    texts = pc.replace_substring_regex(texts, r"^\[(.*)\)$", r"(\1]")
    ends = pc.extract_regex(texts, rf"^\((?P<low>{_END}), ?(?P<high>{_END})\]$")
    low, high = (_floats(pc.struct_field(ends, name)) for name in ("low", "high"))
    return np.where(np.isinf(low), high, low) / 2 + np.where(np.isinf(high) & ~np.isinf(low), low, high) / 2


def _floats(texts: pa.Array) -> np.ndarray:
    return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _normalized(texts: pa.Array) -> pa.Array:
    """With one form for full-width characters and the many kinds of space."""
    others = pc.invert(pc.string_is_ascii(texts))
    changed = [unicodedata.normalize("NFKC", text) for text in texts.filter(others).to_pylist()]
    return pc.replace_with_mask(texts, others, pa.array(changed, pa.string())) if changed else texts
