"""Numbers as people write them: decimal commas, grouped digits, currencies, percentages and units."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_CURRENCY = "[$€£¥₹₩₽]"
_UNIT = rf"(?P<unit>{_CURRENCY}| [A-Za-zμΩ°][A-Za-z/]{{0,9}}$)"
_EXPONENT = r"([eE][-+]?\d+)?"
_GROUPING = {".": "[, '\u2019]", ",": "[. '\u2019]"}
# Groups of two digits are Indian usage: 1,23,456.
_STYLES = {
    ".": rf"^[-+]?((\d+|[1-9]\d{{0,2}}(,\d\d)*({_GROUPING['.']}\d{{3}})+)(\.\d*)?|\.\d+){_EXPONENT}$",
    ",": rf"^[-+]?((\d+|[1-9]\d{{0,2}}({_GROUPING[',']}\d{{3}})+)(,\d+)?|,\d+){_EXPONENT}$",
}
_CODE = r"^(0\d+|\d{16,})$"  # Leading zeros, or more digits than a float keeps.


def matches(texts: pa.Array, pattern: str, ignore_case: bool = False) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern, ignore_case=ignore_case))


def normalized(texts: pa.Array) -> pa.Array:
    """With one form for accents, full-width characters and the many kinds of space."""
    return texts if pc.all(pc.string_is_ascii(texts)).as_py() else pc.utf8_normalize(texts, "NFKC")


def are_codes(texts: pa.Array) -> np.ndarray:
    return matches(texts, _CODE)


def plain_numbers(texts: pa.Array, decimal: str | None) -> np.ndarray | None:
    """The fast way: None unless every cell is null or a bare, finite number that cannot be a code."""
    if decimal != "." and pc.any(pc.match_substring(texts, ".")).as_py():
        return None
    try:
        numbers = pc.cast(pc.replace_substring(texts, ",", ".") if decimal == "," else texts, pa.float64())
    except pa.ArrowInvalid:
        return None
    values = numbers.to_numpy(zero_copy_only=False)
    if not (values > np.floor(values)).any() and pc.starts_with(texts, "0").true_count:
        longer = texts.filter(pc.greater(pc.binary_length(texts), 1))
        if pc.starts_with(longer, "0").true_count and are_codes(longer).any():
            return None
    return values if fit_a_float(values) else None


def fit_a_float(values: np.ndarray) -> bool:
    """False for infinite values, and for those so long that they may be codes."""
    return not (np.fmax.reduce(values) >= 1e15 or np.fmin.reduce(values) <= -1e15)


def commonest_unit(texts: pa.Array) -> str:
    """The currency sign or trailing unit that most of the texts carry, if any."""
    units = pc.extract_regex(normalized(texts[:1000]), _UNIT).drop_null().field("unit").to_pylist()
    unit = max(sorted(set(units)), key=units.count, default="")
    return unit if 2 * units.count(unit) >= min(len(texts), 1000) else ""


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
        texts = pc.replace_substring(pc.replace_substring_regex(texts, _GROUPING[decimal], ""), ",", ".")
        return pc.cast(texts, pa.float64()).to_numpy(zero_copy_only=False) / np.where(self.is_percent, 100, 1)

    def evident_decimal(self) -> str | None:
        """The decimal mark under which more of the texts are numbers, if there is one."""
        point, comma = self.fit(".").sum(), self.fit(",").sum()
        return None if point == comma else "." if point > comma else ","
