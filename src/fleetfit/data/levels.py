"""Which spellings in a text column mean the same level."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.data.numerals import normalized


def case_matters(texts: pa.Array) -> bool:
    """True for short codes such as a/A or Aa/AA, unless they come down to a pair such as y/Y/n/N."""
    are_short = (pc.max(pc.utf8_length(texts)).as_py() or 0) <= 2
    return are_short and len(pc.unique(pc.utf8_lower(texts))) != 2


def commonest_spellings(texts: pa.Array, counts: np.ndarray, match_case: bool) -> pa.Array:
    """One text for each level, sorted."""
    by_use = texts.take(
        pc.sort_indices(pa.table({"n": -counts, "text": texts}), [("n", "ascending"), ("text", "ascending")])
    )
    level_of_text = np.asarray(pc.dictionary_encode(_keys(by_use, match_case)).indices)
    return by_use.take(np.unique(level_of_text, return_index=True)[1]).sort()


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
    texts = pc.replace_substring_regex(texts, r"^(-?\d+)\.0$|^(.*[^.])\.$", r"\1\2")
    texts = pc.replace_substring_regex(pc.replace_substring(texts, "’", "'"), r"\s+", " ")
    return texts if match_case else pc.utf8_lower(texts)
