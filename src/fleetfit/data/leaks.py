"""Signs that a score will flatter the model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fleetfit.data.dataset import Dataset
from fleetfit.data.roles import is_named_like_an_id
from fleetfit.data.table import take_rows
from fleetfit.errors import listed

_MIN_ROWS, _MAX_ROWS = 30, 5000
_MAX_CELLS = 2_000_000
_CELLS_A_BLOCK = 4_000_000


def column_warnings(
    data: Dataset, to_drop: str = "leave it out with --drop", to_group: str = "--group"
) -> Iterator[str]:
    """On columns that give the target away, and on ids that recur."""
    schema = data.schema
    if not schema.has_names or len(data) < _MIN_ROWS:
        return
    rows = np.random.default_rng(0).permutation(len(data))
    rows = rows[: np.clip(_MAX_CELLS // len(schema.columns), 500, _MAX_ROWS)]
    table, target = data.table.take(rows), data.encoded[rows]
    keys = [*table.numbers.T[: len(schema.numbers)], *table.numbers.T[len(schema.numbers) :: 2]]
    keys += [*table.codes.T[: len(schema.categories)]]
    by_name = dict(
        zip((each.name for each in (*schema.numbers, *schema.dates, *schema.categories)), keys, strict=True)
    )
    for name in (column.name for column in schema.columns):
        if _gives_target_away(by_name[name], target, data.classes is not None):
            yield (
                f"The column {name!r} alone nearly gives the target. "
                f"If it is not known when you predict, {to_drop}."
            )
        elif (
            data.groups is None and is_named_like_an_id(name) and len(set(by_name[name])) > len(rows) / 50 > 1
        ):
            yield f"The id {name!r} recurs. If the model is meant for new ones, pass it as {to_group}."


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
    """A number for each row, which equal rows share, inputs and target alike."""
    table, y = data.table, np.asarray(data.y)
    is_image = table.is_image and table.numbers.dtype == np.uint8

    def of_inputs(rows: slice) -> np.ndarray:
        numbers = take_rows(table.numbers, rows)
        return _array_hashes(numbers if is_image else numbers + np.float64(0))  # Adding 0 turns -0 into 0.

    step = max(_CELLS_A_BLOCK // max(table.numbers.shape[1], 1), 1)  # Hashing copies the rows.
    numbers = np.concatenate([of_inputs(slice(start, start + step)) for start in range(0, len(data), step)])
    target = pd.util.hash_array(y) if y.ndim == 1 else _array_hashes(y)
    return (numbers * np.uint64(31) + _array_hashes(table.codes)) * np.uint64(31) + target


def is_among(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.asarray(pd.Index(hashes).isin(others))


def _array_hashes(array: np.ndarray) -> np.ndarray:
    """A random linear hash of each row's bytes."""
    rows = np.ascontiguousarray(array).reshape(len(array), array[0].size)
    words: Any = rows.view(np.uint8 if rows[0].nbytes % 4 else np.uint32)
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.einsum("ij,j->i", words, factors, dtype=np.uint64)


def _gives_target_away(keys: np.ndarray, target: np.ndarray, is_classification: bool) -> bool:
    """Whether rows that are neighbours in this column nearly always agree on the target.

    The rows must come in random order, since that order breaks ties.
    """
    ordered = target[np.argsort(keys, kind="stable")]
    if is_classification:
        return np.mean(ordered[1:] != ordered[:-1]) < 0.12 * np.mean(target[1:] != target[:-1])
    return np.mean(np.diff(ordered, axis=0) ** 2) < 0.03 * np.mean(np.diff(target, axis=0) ** 2)
