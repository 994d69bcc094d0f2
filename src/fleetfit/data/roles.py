"""Which columns to learn from and which hold words, and whether a target holds classes or quantities."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fleetfit.data.columns import Column
from fleetfit.data.text import MIN_ROWS_A_LEVEL, MIN_ROWS_A_TERM
from fleetfit.errors import InputError
from fleetfit.io.options import find_columns

CLASSIFICATION, REGRESSION = "classification", "regression"

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|row ?n(o|um|umber))$|^id[\W_]|^index$|^unnamed: 0$)|[a-z]I[dD]$"
)
_CLASS_NAME = re.compile(r"(^|[\W_])(class|label|category)(_?id)?$", re.IGNORECASE)
_COUNT_NAME = re.compile(
    r"(^|[\W_])(counts?|cnt|qty|quantity)$|^(n|num|nb|number[\W_]of)[\W_]", re.IGNORECASE
)
_FEW_VALUES = 10
_MIN_RARE_TEXTS, _MIN_SHARE_OF_RARE_TEXTS = 20, 0.25
_TEXTS_SAMPLED, _CHARACTERS_SAMPLED = 1000, 80
# Four characters of a word, or two of a script that needs no more for one.
_PIECE = re.compile(
    r"(?=([\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af]{2}|[^\x00-/:-@[-`{-\x7f]{4}))"
)
_WORD = re.compile(r"\S+")


@dataclass(frozen=True)
class Requested:
    """The columns that a user names for each use. With `keep`, other ids and constants are dropped."""

    keep: Sequence[str] | None = None
    text: Sequence[str] = ()
    categorical: Sequence[str] = ()

    @classmethod
    def of(cls, **names: str | Sequence[str]) -> "Requested":
        return cls(
            **{use: [each] if isinstance(each, str) else list(map(str, each)) for use, each in names.items()}
        )


NO_REQUESTS = Requested()


def with_words(
    names: list[str], frame: pd.DataFrame, columns: Mapping[str, Column], requested: Requested
) -> dict[str, Column]:
    """The columns, with those marked whose words a model should learn from. Requests are for `names`."""
    text, categorical = (set(find_columns(each, names)) for each in (requested.text, requested.categorical))
    if both := text & categorical:
        raise InputError(f"The column {min(both)!r} is named in both --text and --categorical.")
    reasons = {
        name: "marked as text" if name in text else _reason_for_words(column, frame[name])
        for name, column in columns.items()
        if column.kind in ("category", "text") and name not in categorical
    }
    return dict(columns) | {
        name: Column(
            name,
            "text",
            why=f"{why}: its words and their fragments",
            missing=columns[name].missing,
            has_words=True,
        )
        for name, why in reasons.items()
        if why
    }


def _reason_for_words(column: Column, values: pd.Series) -> str | None:
    """Words help where many values are too rare to learn one by one, but have something in common."""
    if column.kind == "text":
        texts = values.dropna()
    elif len(column.levels) >= _MIN_RARE_TEXTS:
        counts = values.value_counts()
        if counts.between(1, MIN_ROWS_A_LEVEL - 1).sum() < max(
            _MIN_RARE_TEXTS, _MIN_SHARE_OF_RARE_TEXTS * len(counts)
        ):
            return None
        texts = pd.Series(column.levels)
    else:
        return None
    sample = texts.iloc[
        np.random.default_rng(0).choice(len(texts), min(len(texts), _TEXTS_SAMPLED), replace=False)
    ]
    if not _share_words({text[:_CHARACTERS_SAMPLED].lower() for text in sample}):
        return None
    return "free text" if column.kind == "text" else f"{len(column.levels):,} labels, many of them rare"


def _share_words(texts: Collection[str]) -> bool:
    """Random ids share no run of letters, unless it is a prefix that nearly all have."""
    if sum("_" in text and " " not in text for text in texts) > len(texts) / 2:
        return False  # Such names come from a program's fixed list.
    are_phrases = sum(text.count(" ") >= 2 for text in texts) > len(texts) / 2
    return _are_shared(_PIECE, texts, MIN_ROWS_A_TERM) or (are_phrases and _are_shared(_WORD, texts, 2))


def _are_shared(pattern: re.Pattern[str], texts: Collection[str], least: int) -> bool:
    """Whether a fifth of the matches have no digit, and are in so many texts."""
    counts = Counter(piece for text in texts for piece in set(pattern.findall(text)))
    telling = {piece: count for piece, count in counts.items() if count < 0.9 * len(texts)}
    shared = (count for piece, count in telling.items() if count >= least and not re.search(r"\d", piece))
    return sum(shared) > 0.2 * max(sum(telling.values()), len(texts))


def columns_to_drop(
    frame: pd.DataFrame, columns: Mapping[str, Column], keep: Collection[str] = ()
) -> dict[str, str]:
    """The reason for each column that cannot help a model."""
    kept = find_columns(list(map(str, keep)), frame.columns.tolist())
    reasons = {name: _reason_to_drop(column, frame[name]) for name, column in columns.items()}
    return {name: reason for name, reason in reasons.items() if reason and name not in kept}


def _reason_to_drop(column: Column, values: pd.Series) -> str | None:
    if column.kind == "text":
        return None if column.has_words else "an id: nearly all different, with no words in common"
    head = np.asarray(values.array[:200])
    if len(pd.unique(head)) == 1 and values.nunique(dropna=False) == 1:
        return "empty" if pd.isna(head[0]) else "constant"
    is_whole = column.kind == "number" and not (head % 1 > 0).any()
    if is_named_like_an_id(column.name) and (is_whole or column.kind == "category"):
        return "an id: named so, and nearly all different" if values.nunique() >= 0.9 * len(values) else None
    may_count = is_whole and len(pd.unique(head)) == len(head)
    return "an id: it numbers the rows" if may_count and _numbers_the_rows(values) else None


def is_named_like_an_id(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def infer_task(name: str, values: pd.Series) -> tuple[str, str]:
    """The task for a target with no missing values, and the reason."""
    counts = values.value_counts()
    counts = counts[counts > 0]
    if values.dtype.kind not in "iuf":
        return CLASSIFICATION, f"{len(counts):,} labels"
    numbers = counts.index.to_numpy()
    if len(counts) <= 2:
        return CLASSIFICATION, f"only {len(counts)} values"
    if (numbers % 1 != 0).any():
        return REGRESSION, "numbers with fractions"
    described = f"{len(counts):,} whole numbers"
    if not _CLASS_NAME.search(name) and _are_counts(name, counts.sort_index()):
        return REGRESSION, f"{described} that thin out like counts"
    starts_like_codes = numbers.min() in (-1, 0, 1)
    if len(counts) <= _FEW_VALUES and counts.mean() >= (2 if starts_like_codes else 20):
        return CLASSIFICATION, f"only {described}"
    if _CLASS_NAME.search(name) and counts.mean() >= 2:
        return CLASSIFICATION, f"{described}, in a column named like labels"
    is_unbroken = numbers.max() - numbers.min() + 1 == len(counts)
    if starts_like_codes and is_unbroken and counts.min() >= max(5, counts.mean() / 3):
        return CLASSIFICATION, f"{described} that run like codes and are about equally common"
    return REGRESSION, f"{described} from {numbers.min():,.0f} to {numbers.max():,.0f}"


def is_task_open(name: str, values: pd.Series) -> bool:
    """Whether a target with no missing values could as well hold classes as quantities."""
    if values.dtype.kind not in "iuf" or _CLASS_NAME.search(name) or (values % 1 != 0).any():
        return False
    return 2 < values.nunique() <= 2 * _FEW_VALUES


def _are_counts(name: str, rows: pd.Series) -> bool:
    """From the rows of each value, in order: they rise to a peak, if at all, and fall away to nearly none."""
    if rows.index[0] not in (0, 1) or rows.index[1] - rows.index[0] != 1:
        return False
    if _COUNT_NAME.search(name):
        return True
    sizes, peak = rows.to_numpy(), int(rows.argmax())
    # The square root of a count varies by about a half.
    against_the_slope = np.diff(np.sqrt(sizes)) * np.where(np.arange(len(sizes) - 1) < peak, -1, 1)
    # The last value may stand for "this many or more".
    is_smooth = against_the_slope[:-1].max() < 2 and sizes[-1] < sizes[peak] / 3
    has_a_tail = sizes[-2:].min() < sizes[peak] / 8
    return bool(len(sizes) > 3 and peak <= len(sizes) / 2 - 1 and is_smooth and has_a_tail)


def _numbers_the_rows(values: pd.Series) -> bool:
    """Each number of a range once. A short range far from 1 is more likely a run of years."""
    if len(values) < 20 or values.max() - values.min() + 1 != len(values):
        return False
    return values.is_unique and (values.min() in (0, 1) or len(values) > 300)
