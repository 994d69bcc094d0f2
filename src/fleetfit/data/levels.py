"""Which spellings in a text column mean the same level."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.data.numerals import is_ascii, matches, normalized


def case_matters(texts: pa.Array, count: Callable[[], np.ndarray]) -> bool:
    """True for short codes such as Aa and AA, unless one case is a rare slip or they are a pair like y/N."""
    if (pc.max(pc.utf8_length(texts)).as_py() or 0) > 2:
        return False
    folded = pc.dictionary_encode(pc.utf8_lower(texts))
    if len(folded.dictionary) in (2, len(texts)):
        return False
    counts, commonest = count(), np.zeros(len(folded.dictionary))
    np.maximum.at(commonest, np.asarray(folded.indices), counts)
    return bool(commonest.sum() < 0.95 * counts.sum())


def commonest_spellings(texts: pa.Array, count: Callable[[], np.ndarray], match_case: bool) -> pa.Array:
    """One text for each level, sorted. `count` gives each text's rows; it is called only when needed."""
    keys = pc.dictionary_encode(_keys(texts, match_case))
    commonest = texts
    if len(keys.dictionary) < len(texts):
        by_use = np.lexsort((np.asarray(pc.rank(texts)), -count()))
        commonest = texts.take(by_use[np.unique(np.asarray(keys.indices)[by_use], return_index=True)[1]])
    if not is_ascii(commonest):
        commonest = pc.utf8_normalize(commonest, "NFC")
    return commonest.sort()


def find_levels(texts: pa.Array, levels: pa.Array, match_case: bool) -> pa.Array:
    """Each text's index in `levels`, or null."""
    found = pc.index_in(texts, levels)
    if found.null_count:
        keys, level_keys = _keys(texts, match_case), _keys(levels, match_case)
        # Spreadsheets and data frames turn the code 01234 into 1234.
        unpadded = (pc.replace_substring_regex(each, r"^0+(\d+)$", r"\1") for each in (keys, level_keys))
        found = pc.coalesce(found, pc.index_in(keys, level_keys), pc.index_in(*unpadded))
    return found


def _keys(texts: pa.Array, match_case: bool) -> pa.Array:
    """Without what typing varies: Unicode form, case, spacing, a final dot, and the .0 of 12.0."""
    texts = pc.utf8_trim_whitespace(normalized(texts))
    if matches(texts, "\\.0?$|\\s\\s|[\t\r\n\u2019]").any():
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)\.0$|^(.*[^.])\.$", r"\1\2")
        texts = pc.replace_substring_regex(pc.replace_substring(texts, "\u2019", "'"), r"\s+", " ")
    return texts if match_case else pc.utf8_lower(texts)
