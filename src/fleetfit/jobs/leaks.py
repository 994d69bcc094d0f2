"""Signs that a score will flatter the model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fleetfit.data import roles
from fleetfit.errors import listed
from fleetfit.jobs.dataset import Dataset, Sample

_FEWEST_ROWS, _MOST_ROWS = 30, 5000
_MOST_CELLS = 2_000_000
_FEW_COLUMNS, _CELLS_A_BLOCK = 4, 4_000_000


def leak_warnings(dataset: Dataset, train: Sample, test: Sample | None) -> Iterator[str]:
    if isinstance(train.X, pd.DataFrame) and len(train) >= _FEWEST_ROWS:
        yield from _column_warnings(dataset, train)
    if test is None:
        return
    if dataset.is_classification and (unseen := sorted(set(pd.unique(test.y)) - set(pd.unique(train.y)))):
        yield f"The test rows have classes that the training rows lack: {listed(unseen, 10)}."
    if (
        train.groups is not None
        and test.groups is not None
        and pd.Index(test.groups).isin(train.groups).any()
    ):
        yield "Some groups occur in both the training and the test rows."
    if train.times is not None and test.times is not None and test.times.min() < train.times.max():
        yield "Some test rows are earlier than training rows."


def seen_in_training(train: Sample, test: Sample) -> np.ndarray:
    """Which test rows equal a training row, inputs and target alike."""
    # A few columns rule out most training rows, so that only the rest are hashed whole.
    suspects = np.flatnonzero(pd.Index(_row_hashes(_narrowed(train))).isin(_row_hashes(_narrowed(test))))
    if not len(suspects):
        return np.zeros(len(test), bool)
    return np.asarray(pd.Index(_hashes_at(test, np.arange(len(test)))).isin(_hashes_at(train, suspects)))


def _narrowed(sample: Sample) -> Sample:
    width = sample.X.size // len(sample)
    columns = np.unique(np.linspace(0, width - 1, _FEW_COLUMNS).astype(int))
    X = sample.X if isinstance(sample.X, pd.DataFrame) else sample.X.reshape(len(sample), width)
    return Sample(X.take(columns, axis=1), sample.y)


def _hashes_at(sample: Sample, rows: np.ndarray) -> np.ndarray:
    """In blocks, since hashing copies the rows."""
    n_blocks = min(len(rows), 1 + len(rows) * sample.X.size // (len(sample) * _CELLS_A_BLOCK))
    return np.concatenate([_row_hashes(sample.take(block)) for block in np.array_split(rows, n_blocks)])


def _column_warnings(dataset: Dataset, train: Sample) -> Iterator[str]:
    n_rows = np.clip(_MOST_CELLS // max(1, train.X.shape[1]), 500, _MOST_ROWS)
    some = train.take(np.random.default_rng(0).permutation(len(train))[:n_rows])
    truth = pd.factorize(some.y)[0] if dataset.is_classification else some.y
    for name, values in some.X.items():
        if roles.gives_target_away(values, truth, dataset.is_classification):
            yield (
                f"The column {name!r} alone nearly gives the target. "
                "If it is not known when you predict, leave it out with --drop."
            )
        elif (
            train.groups is None and roles.is_named_like_an_id(name) and values.nunique() > len(some) / 50 > 1
        ):
            yield f"The id {name!r} recurs. If the model is meant for new ones, pass it as --group."


def _row_hashes(sample: Sample) -> np.ndarray:
    if isinstance(sample.X, pd.DataFrame):
        numbers = sample.X.select_dtypes(["number", "bool"])
        inputs = _array_hashes(numbers.to_numpy(float, na_value=np.nan) + 0.0)  # Adding 0 turns -0 into 0.
        for _, values in sample.X.drop(columns=numbers.columns).items():
            inputs = inputs * np.uint64(31) + pd.util.hash_pandas_object(values, index=False).to_numpy()
    else:
        inputs = _array_hashes(sample.X)
    return inputs * np.uint64(31) + (
        pd.util.hash_array(sample.y) if sample.y.ndim == 1 else _array_hashes(sample.y)
    )


def _array_hashes(array: np.ndarray) -> np.ndarray:
    """A random linear hash of each row's bytes."""
    rows = np.ascontiguousarray(array).reshape(len(array), array[0].size)
    words: Any = rows.view(np.uint8 if rows[0].nbytes % 4 else np.uint32)
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.einsum("ij,j->i", words, factors, dtype=np.uint64)
