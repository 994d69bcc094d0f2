"""Folds in the binned form that LightGBM trains on. They are the very bins that its own `fit` would make."""

from collections.abc import Callable, Hashable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np
import pandas as pd
from scipy import sparse

from fleetfit.data.table import take_rows
from fleetfit.learners.memory import FoldCache
from fleetfit.learners.problem import Problem
from fleetfit.records import FINAL, Task

LEAF_SIZE_NAMES = ("min_data_in_leaf", "min_child_samples")  # of two that are given, the first counts
_SAMPLE_SIZE_NAMES = ("bin_construct_sample_cnt", "subsample_for_bin")
_DEFAULT_LEAF_SIZE, _DEFAULT_SAMPLE_SIZE = 20, 200_000
_SHARED_LEAF_SIZE = 128
_SHARE_OF_TIGHT_MEMORY = 0.6  # each booster takes several words a row besides
_ROWS_GLIMPSED = 100
_CELLS_A_BLOCK = 1 << 20


class Source(NamedTuple):
    """Where a fit's rows come from. `key` stands for all of it in the cache; with None nothing is cached."""

    rows: Callable[[np.ndarray], Any]
    weights: Callable[[np.ndarray], np.ndarray | None]
    key: Hashable | None = ()
    categorical: Any = "auto"


class Binned(NamedTuple):
    """LightGBM keeps its outputs on the `other` rows up to date, which is quicker than predicting them."""

    train: lgb.Dataset
    other: lgb.Dataset | None  # the rows that tell a fit when to stop if it does, else the validation rows
    nbytes: int


class BinnedFolds:
    """Bins each fold once for each distinct binning."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        budget = problem.memory.share(_SHARE_OF_TIGHT_MEMORY if problem.memory.is_tight else 1)
        self.cache: FoldCache[Binned] = FoldCache(budget, attrgetter("nbytes"), may_expand=False)
        self._filtered: set[Hashable] = set()  # the binnings that lose a column at the shared leaf size

    def get(self, task: Task, params: Mapping[str, Any], source: Source, stops_early: bool) -> Binned:
        """Unless told not to, LightGBM leaves out columns that cannot be split into leaves of the least size.

        If no column is lost even to large leaves, candidates that differ in leaf size share those bins.
        """
        binning = lgb.Dataset(None, params=dict(params)).get_params()
        train = (self._problem.stopping_split if stops_early else self._problem.split)(task).train
        if "random_state" in params and len(train) > _first(params, _SAMPLE_SIZE_NAMES, _DEFAULT_SAMPLE_SIZE):
            binning["random_state"] = params["random_state"]  # It draws the rows that the bins come from.
        key = task.fold, task.candidate.share, stops_early, source.key, repr(sorted(binning.items()))
        binning |= {name: params[name] for name in ("verbosity", "num_threads")}

        def build(leaf_size: int) -> Binned:
            return self._binned(task, binning | {"min_data_in_leaf": leaf_size}, source, stops_early)

        leaf_size = (
            _first(params, LEAF_SIZE_NAMES, _DEFAULT_LEAF_SIZE)
            if params.get("feature_pre_filter", True)
            else 1
        )
        leaf_size = max(
            leaf_size, 2 if params.get("path_smooth") and params.get("feature_pre_filter", True) else 1
        )
        if source.key is None:
            return build(leaf_size)
        is_searched = any(name.endswith(LEAF_SIZE_NAMES) for name in task.candidate.params)
        may_share = is_searched and params.get("feature_pre_filter", True) and leaf_size <= _SHARED_LEAF_SIZE
        if may_share and key not in self._filtered:

            def build_shared() -> Binned:
                if _has_lost_a_column((binned := build(_SHARED_LEAF_SIZE)).train, source, train):
                    raise _LostColumn
                return binned

            try:
                return self.cache.get((key, "shared"), build_shared)
            except _LostColumn:
                self._filtered.add(key)
        return self.cache.get((key, leaf_size), lambda: build(leaf_size))

    def _binned(self, task: Task, params: dict[str, Any], source: Source, stops_early: bool) -> Binned:
        problem = self._problem
        fold = problem.stopping_split(task) if stops_early else problem.split(task)
        glimpse = source.rows(fold.train[:: max(len(fold.train) // _ROWS_GLIMPSED, 1)])
        is_sampled = len(fold.train) > _first(params, _SAMPLE_SIZE_NAMES, _DEFAULT_SAMPLE_SIZE)
        in_blocks = is_sampled and self.cache.is_strict() and _is_plain(glimpse)
        has_names = in_blocks and isinstance(glimpse, pd.DataFrame)

        def binned(
            rows: np.ndarray, weights: np.ndarray | None, reference: lgb.Dataset | None
        ) -> lgb.Dataset:
            return _Dataset(
                *(
                    _Blocks(source, rows) if in_blocks else source.rows(rows),
                    take_rows(problem.data.encoded, rows),
                ),
                reference=reference,
                weight=weights,
                feature_name=list(map(str, glimpse.columns)) if has_names else "auto",
                categorical_feature=source.categorical,
                params=dict(params),
            ).construct()

        train = binned(fold.train, source.weights(fold.train), None)
        has_other = len(fold.val) and (stops_early or task.fold != FINAL)
        other = binned(fold.val, problem.weights_of(fold.val), train) if has_other else None
        return Binned(train, other, sum(map(len, fold)) * _bytes_a_row(glimpse))


class _Dataset(lgb.Dataset):
    """For rows in blocks, LightGBM would leave the seed and the leaf size out of the binning's parameters."""

    _is_binning = False

    def construct(self) -> lgb.Dataset:
        self._is_binning = True
        try:
            return super().construct()
        finally:
            self._is_binning = False

    def get_params(self) -> dict[str, Any]:
        return (
            dict(self.params or {}) if self._is_binning and self.reference is None else super().get_params()
        )


class _LostColumn(Exception):
    pass


def _first(params: Mapping[str, Any], names: tuple[str, ...], default: int) -> int:
    return next((params[name] for name in names if name in params), default)


def _has_lost_a_column(binned: lgb.Dataset, source: Source, rows: np.ndarray) -> bool:
    """A column that is constant is left out whatever the leaf size."""
    unused = [column for column in range(binned.num_feature()) if not binned.feature_num_bin(column)]
    if not unused:
        return False
    if not _is_plain(first := source.rows(rows[:1])):
        return True
    blocks = np.array_split(rows, len(rows) * first.size // _CELLS_A_BLOCK + 1)
    return any(
        (np.asarray(source.rows(block))[:, unused] != np.asarray(first)[:, unused]).any() for block in blocks
    )


def _bytes_a_row(rows: Any) -> int:
    """About a byte a cell, or two a stored value, and a few words."""
    return 16 + min(rows.shape[1], 2 * rows.nnz // rows.shape[0] if sparse.issparse(rows) else rows.shape[1])


def _is_plain(rows: Any) -> bool:
    """Whether they make a dense array of numbers, with no categories that LightGBM would have to code."""
    if isinstance(rows, pd.DataFrame):
        return all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in rows.dtypes)
    return isinstance(rows, np.ndarray)


class _Blocks(lgb.Sequence):
    """Rows a block at a time, so that they are never copied whole."""

    def __init__(self, source: Source, rows: np.ndarray) -> None:
        self._source, self._rows = source, rows
        self.batch_size = max(_CELLS_A_BLOCK // source.rows(rows[:1]).size, 1)
        self._start, self._block = -1, np.empty(0)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, slice):
            return self._floats(index)
        start = index - index % self.batch_size  # LightGBM asks for its sample row by row, in order.
        if start != self._start:
            self._start, self._block = start, self._floats(slice(start, start + self.batch_size))
        return self._block[index - start].astype(np.float64)

    def _floats(self, positions: slice) -> np.ndarray:
        """In the precision that LightGBM gives such rows when it gets them whole."""
        rows = self._source.rows(self._rows[positions])
        if isinstance(rows, pd.DataFrame):
            return rows.to_numpy(np.result_type(*rows.dtypes, np.float32))
        return rows if rows.dtype == np.float64 else rows.astype(np.float32, copy=False)
