"""Signs that a score will flatter the model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import chdtri

from fleetfit.data.dataset import Dataset
from fleetfit.data.ngrams import scrambled
from fleetfit.data.roles import is_named_like_an_id
from fleetfit.data.table import row_blocks
from fleetfit.errors import listed

_MIN_ROWS, _MAX_ROWS = 30, 5000
_MAX_CELLS = 2_000_000
_CELLS_A_BLOCK = 4_000_000
_STRETCHES, _MIN_DRIFT, _CHANCE_OF_FALSE_ALARM = 8, 0.01, 1e-3


def column_warnings(
    data: Dataset,
    to_drop: str = "leave it out with --drop",
    to_group: str = "--group",
    to_order: str = "--time-column",
) -> Iterator[str]:
    """On columns that give the target away, ids that recur, and dates with which the target drifts."""
    schema = data.schema
    if not schema.has_names or len(data) < _MIN_ROWS:
        return
    rows = np.random.default_rng(0).permutation(len(data))
    rows = rows[: np.clip(_MAX_CELLS // len(schema.columns), 500, _MAX_ROWS)]
    table, target = data.table.take(rows), data.encoded[rows]
    keys = [
        *table.numbers.T[: len(schema.numbers)],
        *(table.numbers[:, each["days"]] for each in schema.date_parts()),
    ]
    keys += [*table.codes.T[: len(schema.categories)]]
    by_name = dict(
        zip((each.name for each in (*schema.numbers, *schema.dates, *schema.categories)), keys, strict=True)
    )
    # In time order, a date that gives the target is a smooth series, and no leak.
    for name in (each.name for each in schema.columns if each.kind != "date" or data.times is None):
        if _gives_target_away(by_name[name], target, data.classes is not None):
            yield (
                f"The column {name!r} alone nearly gives the target. "
                f"If it is not known when you predict, {to_drop}."
            )
        elif (
            data.groups is None and is_named_like_an_id(name) and len(set(by_name[name])) > len(rows) / 50 > 1
        ):
            yield f"The id {name!r} recurs. If the model is meant for new ones, pass it as {to_group}."
    for column in schema.dates if data.times is None else ():
        if _drifts(by_name[column.name], target, data.classes is not None):
            yield (
                f"The target drifts with {column.name!r}, and the rows are split at random. If you will "
                f"predict later dates, the score flatters the model: pass that column as {to_order}."
            )
            return


def split_warnings(train: Dataset, test: Dataset) -> Iterator[str]:
    if train.classes is not None and (unseen := sorted(set(pd.unique(test.y)) - set(train.classes))):
        yield f"The test rows have classes that the training rows lack: {listed(unseen, 10)}."
    if (
        train.groups is not None
        and test.groups is not None
        and pd.Index(test.groups).isin(train.groups).any()
    ):
        yield "Some groups occur in both the training and the test rows."
    if train.times is not None and test.times is not None and test.times.min() < train.times.max():
        yield "Some test rows are earlier than training rows."


def row_hashes(data: Dataset) -> np.ndarray:
    """A number for each row, which equal rows share, inputs and target alike, whatever their dtypes.

    Models keep a sketch of these, so they must not change.
    """
    table, y = data.table, np.asarray(data.y)
    step = max(_CELLS_A_BLOCK // max(table.numbers.shape[1], 1), 1)  # Hashing copies the rows.
    blocks = (table.numbers[start : start + step] for start in range(0, len(data), step))
    numbers = np.concatenate([_array_hashes(block) for block in blocks])
    for terms in table.terms:
        numbers = scrambled(numbers) + np.concatenate(
            [_array_hashes(terms.held[rows]) for rows in row_blocks(len(data), terms.held.nnz // len(data))]
        )
    target = _array_hashes(y) if y.dtype.kind in "biuf" else pd.util.hash_array(y.astype(str).astype(object))
    return scrambled((numbers * np.uint64(31) + _array_hashes(table.codes)) * np.uint64(31) + target)


def is_among(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.asarray(pd.Index(hashes).isin(others))


def _array_hashes(array: Any) -> np.ndarray:
    """A linear hash of each row's values as float32."""
    if sparse.issparse(array):
        words = sparse.csr_array(
            (_words(array.data).astype(np.uint64), array.indices, array.indptr), array.shape
        )
        return words @ scrambled(np.arange(1, array.shape[1] + 1, dtype=np.uint64))
    words = _words(array).reshape(len(array), array[0].size)
    factors = scrambled(np.arange(1, words.shape[1] + 1, dtype=np.uint64))
    return np.einsum("ij,j->i", words, factors, dtype=np.uint64)


def _words(values: np.ndarray) -> np.ndarray:
    """Adding 0 turns -0 into 0, and a missing value loses its sign too."""
    floats = np.add(values, 0, dtype=np.float32, casting="unsafe")
    floats[np.isnan(floats)] = np.nan
    return floats.view(np.uint32)


def _drifts(days: np.ndarray, target: np.ndarray, is_classification: bool) -> bool:
    """Whether the target differs between stretches of time by more than chance, and by enough to matter."""
    is_dated = ~np.isnan(days)
    stretches = (_STRETCHES * pd.Series(days[is_dated]).rank(method="min", pct=True) - 1e-9).astype(int)
    if (n_stretches := stretches.nunique()) < 2:
        return False
    if is_classification:
        values = pd.DataFrame(
            target[is_dated, None] == np.argsort(-np.bincount(target))[:_STRETCHES], dtype=float
        )
    else:
        values = pd.DataFrame(target[is_dated]).rank()
    total = values.var().sum()
    share = values.groupby(stretches).transform("mean").var().sum() / total if total else 0.0
    return share > _MIN_DRIFT + chdtri(n_stretches - 1, _CHANCE_OF_FALSE_ALARM) / len(values)


def _gives_target_away(keys: np.ndarray, target: np.ndarray, is_classification: bool) -> bool:
    """Whether rows that are neighbours in this column nearly always agree on the target.

    The rows must come in random order, since that order breaks ties.
    """
    ordered = target[np.argsort(keys, kind="stable")]
    if is_classification:
        return np.mean(ordered[1:] != ordered[:-1]) < 0.12 * np.mean(target[1:] != target[:-1])
    return np.mean(np.diff(ordered, axis=0) ** 2) < 0.03 * np.mean(np.diff(target, axis=0) ** 2)
