"""What the first rows suggest about each column. Reading checks each guess: a wrong one costs only time."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fleetfit.data.cells import REPEATED_TEXT
from fleetfit.data.columns import MISSING_WORDS, is_one_of
from fleetfit.data.gathering import as_strings, column_of, texts_of
from fleetfit.data.numerals import Numerals, are_codes, matches
from fleetfit.data.options import ReadOptions
from fleetfit.data.plain import is_date, is_number

FRACTIONS, WHOLE, DATES, VARIED_TEXT = pa.float64(), pa.int64(), pa.timestamp("us"), pa.string()

_ISO_DATE = r"^\d{4}-\d\d-\d\d([ T]\d\d(:\d\d(:\d\d(\.\d{1,6})?)?)?)?$"


def guess_types(head: pa.Table, categorical: Collection[str], options: ReadOptions) -> dict[str, pa.DataType]:
    """The type in which each column is best read: one of those above, or REPEATED_TEXT."""
    guesses = dict(zip(head.schema.names, map(_stored_type, head.schema.types), strict=True))
    guesses |= dict.fromkeys(guesses.keys() & categorical, REPEATED_TEXT)
    if texts := [name for name, guess in guesses.items() if guess is None]:
        guesses.update(zip(texts, _guess_from_texts(head.select(texts), options), strict=True))
    return guesses


def _stored_type(kind: pa.DataType) -> pa.DataType | None:
    return FRACTIONS if is_number(kind) else DATES if is_date(kind) else None


def _guess_from_texts(head: pa.Table, options: ReadOptions) -> list[pa.DataType]:
    """All columns at once: each distinct text is tested once, and `codes` has a row for each column."""
    cells = pa.concat_arrays([as_strings(column_of(head, at)) for at in range(head.num_columns)])
    encoded = cells.dictionary_encode()
    texts = pc.ascii_trim_whitespace(encoded.dictionary)
    codes = encoded.indices.to_numpy().reshape(head.num_columns, -1)
    is_missing = is_one_of(texts, [*MISSING_WORDS, *options.missing])
    is_filled = ~is_missing[codes].all(axis=1)

    def all_match(pattern: str) -> np.ndarray:
        return is_filled & (matches(texts, pattern) | is_missing)[codes].all(axis=1)

    mark = f"[{options.decimal or '.'}]"
    numbers = all_match(
        rf"^[-+]?(\d+({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?$" if options.decimal else r"^[-+]?\d+$"
    )
    has_fraction = matches(texts, rf"{mark}\d*[1-9]")[codes].any(axis=1)
    distinct = 1 + np.count_nonzero(np.diff(np.sort(codes)), axis=1)
    findings = [
        numbers & has_fraction,
        numbers & ~are_codes(texts)[codes].any(axis=1),
        all_match(_ISO_DATE),
        distinct > 0.9 * codes.shape[1],
    ]
    kinds = [FRACTIONS, WHOLE, DATES, VARIED_TEXT, REPEATED_TEXT]
    return [kinds[first] for first in np.select(findings, range(4), 4)]


def evident_decimal(head: pa.Table, names: Sequence[str]) -> str | None:
    """The decimal mark of the columns that show theirs, if they agree."""
    marks: Counter[str] = Counter()
    for name in names[:200]:
        texts = texts_of(column_of(head, name))
        numerals = Numerals.of(texts.filled())
        if (mark := numerals.evident_decimal()) and numerals.fit(mark).mean() > 0.9:
            marks[mark] += 1
    return next(iter(marks)) if len(marks) == 1 else None
