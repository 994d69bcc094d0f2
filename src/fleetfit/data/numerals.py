"""Numbers as people write them: decimal commas, grouped digits, currencies, percentages and units."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_CURRENCY = "[$€£¥₹₩₽]"
_UNIT = re.compile(rf"{_CURRENCY}| [A-Za-zμΩ°][A-Za-z/]{{0,9}}$")
_EXPONENT = r"([eE][-+]?\d+)?"
_GROUPING = {".": "[, '\u2019]", ",": "[. '\u2019]"}
# Groups of two digits are Indian usage: 1,23,456.
_STYLES = {
    ".": rf"^[-+]?((\d+|[1-9]\d{{0,2}}(,\d\d)*({_GROUPING['.']}\d{{3}})+)(\.\d*)?|\.\d+){_EXPONENT}$",
    ",": rf"^[-+]?((\d+|[1-9]\d{{0,2}}({_GROUPING[',']}\d{{3}})+)(,\d+)?|,\d+){_EXPONENT}$",
}
_CODE = r"^(0\d+|\d{16,})$"  # Leading zeros, or more digits than a float keeps.
_FEW_TEXTS, _FEW_BYTES = 50, 2000


def matches(texts: pa.Array, pattern: str, ignore_case: bool = False) -> np.ndarray:
    """Which of these trimmed texts hold the pattern."""
    if len(texts) > _FEW_TEXTS or texts.nbytes > _FEW_BYTES:
        return np.asarray(pc.match_substring_regex(texts, pattern, ignore_case=ignore_case))
    # Arrow compiles the pattern for each call, which takes longer than Python needs for a few texts.
    search = re.compile(pattern, re.ASCII | re.IGNORECASE if ignore_case else re.ASCII).search
    return np.array([search(text) is not None for text in texts.to_pylist()], bool)


def normalized(texts: pa.Array) -> pa.Array:
    """With one form for accents, full-width characters and the many kinds of space."""
    return texts if is_ascii(texts) else pc.utf8_normalize(texts, "NFKC")


def is_ascii(texts: pa.Array) -> bool:
    return pc.string_is_ascii(texts).false_count == 0


def are_codes(texts: pa.Array) -> np.ndarray:
    return matches(texts, _CODE)


def cast_or_none(texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        if len(texts) > 1000:
            texts[:20].cast(kind)  # Arrow goes on after a text fails, and each failure is slow.
        return texts.cast(kind)
    except pa.ArrowInvalid:
        return None


def plain_numbers(texts: pa.Array, decimal: str | None) -> np.ndarray | None:
    """The fast way: None unless every cell is null or a bare, finite number that cannot be a code."""
    if decimal != "." and pc.any(pc.match_substring(texts, ".")).as_py():
        return None
    numbers = cast_or_none(pc.replace_substring(texts, ",", ".") if decimal == "," else texts, pa.float64())
    if numbers is None:
        return None
    values = numbers.to_numpy(zero_copy_only=False)
    if not (values > np.floor(values)).any() and pc.starts_with(texts, "0").true_count:
        longer = texts.filter(pc.greater(pc.binary_length(texts), 1))
        if pc.starts_with(longer, "0").true_count and are_codes(longer).any():
            return None
    return values if fit_a_float(values) else None


def fit_a_float(values: np.ndarray) -> Any:
    """Along the last axis: false with an infinite value, or one so long that it may be a code."""
    return ~((np.fmax.reduce(values, -1) >= 1e15) | (np.fmin.reduce(values, -1) <= -1e15))


def commonest_unit(texts: pa.Array) -> str:
    """The currency sign or trailing unit that most of a sample of texts carry, if any."""
    units = [found[0] for found in map(_UNIT.search, normalized(texts).to_pylist()) if found]
    unit = max(sorted(set(units)), key=units.count, default="")
    return unit if 2 * units.count(unit) >= len(texts) else ""


@dataclass(frozen=True)
class Numerals:
    """Texts stripped of everything but sign, digits and marks."""

    bare: pa.Array
    is_percent: np.ndarray

    @classmethod
    def of(cls, texts: pa.Array, unit: str = "") -> "Numerals":
        texts = normalized(texts)
        is_percent = np.asarray(pc.ends_with(texts, "%"))
        if unit:
            texts = pc.replace_substring(texts, unit, "", max_replacements=1)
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
        for mark in _GROUPING[decimal].strip("[]"):
            texts = pc.replace_substring(texts, mark, "")
        texts = pc.replace_substring(texts, ",", ".")
        return pc.cast(texts, pa.float64()).to_numpy(zero_copy_only=False) / np.where(self.is_percent, 100, 1)

    def evident_decimal(self) -> str | None:
        """The decimal mark under which more of the texts are numbers, if there is one."""
        point, comma = self.fit(".").sum(), self.fit(",").sum()
        return None if point == comma else "." if point > comma else ","
