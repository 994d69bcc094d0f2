"""Holdouts and folds. Test rows, cross-validation and early stopping all split through here."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, NamedTuple, Self
from weakref import ref

import numpy as np
import pandas as pd

from fleetfit.errors import InputError

_MIN_ROWS_PACKED = 100_000
_BYTES_UNPACKED_AT_ONCE = 8192


class Fold(NamedTuple):
    """Row numbers to fit on, and those of the validation rows."""

    train: np.ndarray
    val: np.ndarray


class _PackedRows:
    """Rising row numbers, as a bit for each row. All who use them at one time share one unpacked array."""

    def __init__(self, rows: np.ndarray) -> None:
        is_member = np.zeros(rows[-1] + 1, bool)
        is_member[rows] = True
        self._bits, self._count = np.packbits(is_member), len(rows)
        self._in_use: ref[np.ndarray] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_in_use": None}

    def unpacked(self) -> np.ndarray:
        rows = self._in_use() if self._in_use else None
        if rows is None:
            rows, end = np.empty(self._count, np.int32), 0
            for first in range(0, len(self._bits), _BYTES_UNPACKED_AT_ONCE):
                some = np.flatnonzero(
                    np.unpackbits(self._bits[first : first + _BYTES_UNPACKED_AT_ONCE]).view(bool)
                )
                rows[end : end + len(some)] = some + 8 * first
                end += len(some)
            self._in_use = ref(rows)
        return rows


class Folds(Sequence[Fold]):
    """A list of folds. Long ones are packed, or ten folds would take as much memory as twenty columns."""

    def __init__(self, given: Iterable[Fold]) -> None:
        self._folds = [tuple(map(_packed_if_long, fold)) for fold in given]

    def __len__(self) -> int:
        return len(self._folds)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Folds(self[each] for each in range(len(self))[index])
        return Fold(
            *(each if isinstance(each, np.ndarray) else each.unpacked() for each in self._folds[index])
        )


def _packed_if_long(rows: np.ndarray) -> np.ndarray | _PackedRows:
    return _PackedRows(rows) if len(rows) >= _MIN_ROWS_PACKED and (rows[1:] > rows[:-1]).all() else rows


@dataclass(frozen=True)
class Rows:
    """Rows to split, with what every split must respect. Build it with `Rows.of`.

    Classes keep their shares, a group never lies on both sides, and held rows are later than training rows.
    With groups and times together, rows that would break either rule are left out of that split.
    """

    numbers: np.ndarray
    labels: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None

    @classmethod
    def of(cls, n_rows: int, *, labels: Any = None, groups: Any = None, times: Any = None) -> Self:
        """Describe rows 0 to `n_rows` - 1. Give `labels` for classification only; any dtype will do."""
        given = {"labels": labels, "groups": groups, "times": times}
        codes = {name: _codes(name, values, n_rows) for name, values in given.items() if values is not None}
        return cls(np.arange(n_rows, dtype=np.int32), **codes)

    def __len__(self) -> int:
        return len(self.numbers)

    def only(self, positions: np.ndarray) -> Self:
        """Some of these rows, such as a fold's training part. Its splits keep the original row numbers."""
        parts = (self.numbers, self.labels, self.groups, self.times)
        return type(self)(*(None if part is None else part[positions] for part in parts))  # type: ignore[arg-type]


def holdout(rows: Rows, fraction: float, seed: int | None = 0) -> Fold:
    """Hold out about `fraction` of the rows. Unless time decides, every class keeps a training row."""
    if not 0 < fraction < 1:
        raise InputError(f"The share of rows to hold out must lie between 0 and 1, not {fraction}.")
    if rows.times is not None:
        return next(_split_in_time(rows, [len(rows) - max(1, round(fraction * len(rows)))]))
    held = _shuffled_blocks(rows, np.array([fraction]), seed, keep_each_class_last=True) == 0
    return Fold(rows.numbers[~held], rows.numbers[held])


def folds(rows: Rows, cv: Any = 5, seed: int | None = None, X: Any = None, y: Any = None) -> Folds:
    """Cross-validation folds.

    Parameters
    ----------
    cv : int, float, splitter or iterable
        A number of folds, a share of rows for one holdout, a scikit-learn splitter, or (train, held) pairs.
        With times, each fold trains on the rows before its held rows, so the earliest are never held.
    seed : int or None
        Shuffles the rows. With None, and neither groups nor times, an int gives scikit-learn's own folds.
    X, y : optional
        Passed to a splitter.
    """
    if isinstance(cv, Integral):
        return _k_folds(rows, int(cv), seed)
    if isinstance(cv, Real):
        return Folds([holdout(rows, float(cv), seed)])
    if isinstance(cv, str) or not (hasattr(cv, "split") or hasattr(cv, "__iter__")):
        raise InputError(
            f"cv must be a number of folds, a share of rows, a splitter or index pairs, not {cv!r}."
        )
    if hasattr(cv, "split"):
        grouping = {} if rows.groups is None else {"groups": rows.groups}
        cv = cv.split(rows.numbers if X is None else X, rows.labels if y is None else y, **grouping)
    result = Folds(Fold(rows.numbers[train], rows.numbers[held]) for train, held in cv)
    if not result or not all(len(fold.train) and len(fold.val) for fold in result):
        raise InputError("cv gave no folds, or a fold with no rows on one side.")
    return result


def forward_folds(rows: Rows, n_folds: int, horizon: float) -> Folds:
    """The latest stretches of rows in time order, each a share `horizon` of them, after all earlier rows."""
    size = max(round(horizon * len(rows)), 1)
    return Folds(_split_in_time(rows, [len(rows) - size * later for later in range(n_folds, 0, -1)]))


def at_most(rows: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """The rows, or if there are more than `count`, a random sample of them in order."""
    return rows if len(rows) <= count else np.sort(np.random.default_rng(seed).permutation(rows)[:count])


def _codes(name: str, values: Any, n_rows: int) -> np.ndarray:
    """Integer codes of the values. Those of times keep the values' order."""
    if np.ndim(values) != 1 or len(values) != n_rows:
        raise InputError(
            f"{name} must have one value for each of the {n_rows} rows, not shape {np.shape(values)}."
        )
    codes, _ = pd.factorize(pd.Series(values), sort=name != "groups")
    if (codes < 0).any():
        raise InputError(
            f"{name} has {np.sum(codes < 0)} missing values, the first at row {np.argmin(codes)}."
        )
    return codes.astype(np.min_scalar_type(codes.max(initial=0))) if name == "labels" else codes


def _k_folds(rows: Rows, n_folds: int, seed: int | None) -> Folds:
    if n_folds < 2:
        raise InputError(f"Cross-validation needs at least 2 folds, not {n_folds}.")
    if len(rows) < n_folds:
        raise InputError(f"Too few rows: {len(rows)} sample(s) cannot be split into {n_folds} folds.")
    if rows.times is not None:
        return forward_folds(rows, n_folds, len(rows) // (n_folds + 1) / len(rows))
    if seed is None and rows.groups is None:
        return _scikit_learn_folds(rows, n_folds)
    blocks = _shuffled_blocks(rows, np.arange(1, n_folds) / n_folds, seed)
    return Folds(Fold(rows.numbers[blocks != each], rows.numbers[blocks == each]) for each in range(n_folds))


def _scikit_learn_folds(rows: Rows, n_folds: int) -> Folds:
    from sklearn.model_selection import KFold, StratifiedKFold

    is_stratified = rows.labels is not None and np.bincount(rows.labels).max() >= n_folds
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        return folds(rows, (StratifiedKFold if is_stratified else KFold)(n_folds))


def _shuffled_blocks(
    rows: Rows, shares: np.ndarray, seed: int | None, keep_each_class_last: bool = False
) -> np.ndarray:
    """Each row's block, when its group (or the row alone) is queued at random and cut at the given shares."""
    unit_of_row = None if rows.groups is None else pd.factorize(rows.groups)[0]
    strata = _rarest_class(rows, unit_of_row)
    if len(strata) <= len(shares):
        what = "rows" if rows.groups is None else "groups"
        raise InputError(f"Too few {what}: {len(strata)} cannot be split into {len(shares) + 1} parts.")
    queue = _interleave(strata, np.random.default_rng(seed or 0), keep_each_class_last)
    sizes = np.ones(len(queue), np.int8) if unit_of_row is None else np.bincount(unit_of_row)[queue]
    middles = np.cumsum(sizes, dtype=np.float64)
    middles -= sizes / 2
    cuts = _distinct_cuts(np.searchsorted(middles, shares * len(rows)), len(queue))
    block_of_unit = np.empty(len(queue), np.int32)
    for block, units in enumerate(np.split(queue, cuts)):
        block_of_unit[units] = block
    return block_of_unit if unit_of_row is None else block_of_unit[unit_of_row]


def _rarest_class(rows: Rows, unit_of_row: np.ndarray | None) -> np.ndarray:
    """For each unit, the rank by size of its rarest class, which is the one most in need of spreading."""
    labels = np.zeros(len(rows), np.uint8) if rows.labels is None else rows.labels
    rank = np.argsort(np.argsort(np.bincount(labels), kind="stable")).astype(labels.dtype)
    if unit_of_row is None:
        return rank[labels]
    return pd.Series(rank[labels]).groupby(unit_of_row).min().to_numpy()


def _interleave(strata: np.ndarray, random: np.random.Generator, keep_each_last: bool) -> np.ndarray:
    """A random order in which each stratum is evenly spaced, so that any stretch of it is stratified."""
    units = random.permutation(np.arange(len(strata), dtype=np.int32))
    units = units[np.argsort(strata[units], kind="stable")]
    counts = np.bincount(strata)
    places = np.empty(len(units))
    for own, offset in zip(np.split(places, np.cumsum(counts))[:-1], random.random(len(counts)), strict=True):
        own[:] = (np.arange(len(own)) + offset) / len(own)
        own[-1:] += keep_each_last
    return units[np.argsort(places, kind="stable")]


def _distinct_cuts(cuts: np.ndarray, n_units: int) -> np.ndarray:
    """Move cuts as little as needed to leave a unit before, between and after them."""
    steps = np.arange(1, len(cuts) + 1)
    return np.maximum.accumulate(np.clip(cuts - steps, 0, n_units - 1 - len(cuts))) + steps


def _split_in_time(rows: Rows, earlier_counts: list[int]) -> Iterator[Fold]:
    """One fold for each count: train on about that many earliest rows, hold those up to the next count."""
    times = rows.times
    assert times is not None
    # A group is held out whole or not at all, by the time of its first row.
    starts = (
        times if rows.groups is None else pd.Series(times).groupby(rows.groups).transform("min").to_numpy()
    )
    moments, counts = np.unique(starts, return_counts=True)
    if len(moments) <= len(earlier_counts):
        what = "distinct times" if rows.groups is None else "times at which a new group starts"
        raise InputError(f"Too few {what}: {len(moments)}, where {len(earlier_counts) + 1} are needed.")
    cuts = _distinct_cuts(np.searchsorted(np.cumsum(counts) - counts / 2, earlier_counts), len(moments))
    return (
        Fold(rows.numbers[times < start], rows.numbers[(starts >= start) & (starts < end)])
        for start, end in pairwise([*moments[cuts], np.inf])
    )
