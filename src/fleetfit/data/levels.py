"""Which spellings in a text column mean the same level."""

import re
from collections.abc import Sequence
from unicodedata import normalize

from fleetfit.io.sources import cell_text

TRUE_WORDS, FALSE_WORDS = ("true", "yes", "1", "1.0"), ("false", "no", "0", "0.0")
_ENDING = re.compile(r"^(-?\d+)\.0$|^(.*[^.])\.$|^(\d{4}-\d\d-\d\d)(?: 00:00:00|( [\d:]{8}))(?:\.0+)?$")
_LONG_FRACTION = re.compile(r"-?\d+\.\d{12,}")


def case_matters(texts: Sequence[str], counts: Sequence[int]) -> bool:
    """True for short codes such as Aa and AA, unless one case is a rare slip or they are a pair like y/N."""
    if any(len(text) > 2 for text in texts):
        return False
    commonest = {text.lower(): count for count, text in sorted(zip(counts, texts, strict=True))}
    return len(commonest) != 2 and sum(commonest.values()) < 0.95 * sum(counts)


def commonest_spellings(texts: Sequence[str], counts: Sequence[int], match_case: bool) -> list[str]:
    """One text for each level, sorted."""
    keys = [_key(text, match_case) for text in texts]
    if len(set(keys)) < len(keys):
        by_use = sorted(zip((-count for count in counts), texts, keys, strict=True), reverse=True)
        texts = list({key: text for _, text, key in by_use}.values())
    return sorted(normalize("NFC", text) for text in texts)


def lenient_codes(levels: Sequence[str], match_case: bool) -> dict[str, int]:
    """Each level's position, under all the keys that `find_level` tries. The first of equals wins."""
    codes = {_key(level, match_case): code for code, level in reversed(list(enumerate(levels)))}
    is_flag = codes.keys() <= {*TRUE_WORDS, *FALSE_WORDS}
    others = {_loose_key(key): code for key, code in codes.items()}
    for words in (TRUE_WORDS, FALSE_WORDS) if is_flag else ():
        others |= {word: codes[key] for key in words if key in codes for word in words}
    return others | codes


def find_level(text: str, codes: dict[str, int], match_case: bool) -> int | None:
    key = _key(text, match_case)
    return codes.get(key, codes.get(_loose_key(key)))


def _key(text: str, match_case: bool) -> str:
    """Without what typing varies: Unicode form, case, spacing, a final dot, the .0 of 12.0, and midnight."""
    text = " ".join(normalize("NFKC", text).replace("\u2019", "'").split())
    if "." in text or ":" in text:
        text = _ENDING.sub(r"\1\2\3\4", text)
    return text if match_case else text.lower()


def _loose_key(key: str) -> str:
    """Spreadsheets and data frames turn the code 01234 into 1234, and widen the float32 0.1."""
    if key.isdecimal():
        return key.lstrip("0") or "0"
    return cell_text(float(key)) if _LONG_FRACTION.fullmatch(key) else key
