"""Folds in the binned form that LightGBM trains on."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np
import pandas as pd
from scipy import sparse

from fleetfit.evaluate.cache import FoldCache, cache_limit, count_bytes, is_large
from fleetfit.evaluate.problem import Problem, take_rows
from fleetfit.records import FINAL, Task

PATIENCE_NAMES = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")

_USUAL_SAMPLE = 200_000  # LightGBM's own `bin_construct_sample_cnt`
_ROWS_GLIMPSED = 100
_CELLS_A_BLOCK = 1 << 20

RowSource = Callable[[np.ndarray], Any]


class Binned(NamedTuple):
    """LightGBM keeps its outputs on the `other` rows up to date, which is quicker than predicting them."""

    train: lgb.Dataset
    other: lgb.Dataset | None  # the rows that tell a fit when to stop if it `stops_early`, else the held rows
    stops_early: bool
    nbytes: int


class BinnedFolds:
    """Bins each fold once for each distinct binning, and starts fits on it."""

    def __init__(self, problem: Problem, data: Any, limit: int | None) -> None:
        self._problem = problem
        n_bytes = count_bytes(data)
        if limit is None:  # Large data gets less than usual, since each booster takes several words a row.
            limit = n_bytes * 3 // 4 if is_large(n_bytes) else cache_limit(data)
        self._cache: FoldCache[Binned] = FoldCache(limit, attrgetter("nbytes"), n_bytes, may_expand=False)

    def folds_at_once(self) -> int:
        return self._cache.capacity()

    def clear(self) -> None:
        self._cache.clear()

    def prepare(
        self,
        task: Task,
        params: Mapping[str, Any],
        source: RowSource,
        *,
        source_key: Any = (),
        categorical: Any = "auto",
        weigh: Callable[[np.ndarray], np.ndarray | None] | None = None,
    ) -> tuple[dict[str, Any], Binned]:
        """The complete parameters and the binned rows.

        `source` gives the features of some rows, and `weigh` their training weights. `source_key` stands for
        both in the cache; with None nothing is cached.
        """
        problem = self._problem
        params = {
            **_objective(problem),
            "n_estimators": 100,
            "verbosity": -1,
            **params,
            "feature_pre_filter": False,
        }
        if self._cache.is_strict() and not params.get("force_row_wise"):
            params["force_col_wise"] = True  # or each booster may copy the bins
        stops_early = patience_in(params) is not None and not (task.fold == FINAL and task.steps)
        binning = lgb.Dataset(None, params=params).get_params()

        def build() -> Binned:
            rows = problem.stopping_split(task) if stops_early else problem.split(task)
            shared = {name: params[name] for name in ("verbosity", "num_threads") if name in params}
            options = {"params": binning | shared, "categorical_feature": categorical}
            glimpse = source(rows.train[:: max(len(rows.train) // _ROWS_GLIMPSED, 1)])
            in_blocks = self._cache.is_strict() and _is_plain(glimpse) and not binning.get("linear_tree")
            binned = partial(_binned_in_blocks if in_blocks else _binned, problem, source, options)
            train = binned(rows.train, (weigh or problem.weights_of)(rows.train), None)
            other = binned(rows.held, problem.weights_of(rows.held), train) if len(rows.held) else None
            return Binned(train, other, stops_early, sum(map(len, rows)) * _bytes_a_row(glimpse))

        key = (task.fold, task.candidate.share, stops_early, source_key, repr(sorted(binning.items())))
        return params, build() if source_key is None else self._cache.get(key, build)


def patience_in(params: Mapping[str, Any]) -> int | None:
    return next((params[name] for name in PATIENCE_NAMES if (params.get(name) or 0) > 0), None)


def _binned(
    problem: Problem,
    source: RowSource,
    options: Mapping[str, Any],
    rows: np.ndarray,
    weights: np.ndarray | None,
    reference: lgb.Dataset | None,
) -> lgb.Dataset:
    return lgb.Dataset(
        source(rows), take_rows(problem.truth, rows), reference, weights, **options
    ).construct()


def _binned_in_blocks(
    problem: Problem,
    source: RowSource,
    options: Mapping[str, Any],
    rows: np.ndarray,
    weights: np.ndarray | None,
    reference: lgb.Dataset | None,
) -> lgb.Dataset:
    """With no copy of the rows. The bins are learned from a sample as large as LightGBM's own."""
    size = options["params"].get("bin_construct_sample_cnt", _USUAL_SAMPLE)
    if reference is None:
        if len(rows) <= size:
            return _binned(problem, source, options, rows, weights, None)
        sample = np.sort(np.random.default_rng(problem.seed).choice(rows, size, replace=False))
        reference = _binned(problem, source, options, sample, None, None)
    return _binned(problem, partial(_Blocks, source), options, rows, weights, reference)


def _bytes_a_row(rows: Any) -> int:
    """About a byte a cell, or two a stored value, and a few words."""
    return 16 + min(rows.shape[1], 2 * rows.nnz // rows.shape[0] if sparse.issparse(rows) else rows.shape[1])


def _is_plain(rows: Any) -> bool:
    """Whether they make a dense array of numbers, with no categories that LightGBM would have to code."""
    if isinstance(rows, pd.DataFrame):
        return all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in rows.dtypes)
    return isinstance(rows, np.ndarray)


class _Blocks(lgb.Sequence):
    def __init__(self, source: RowSource, rows: np.ndarray) -> None:
        self._source, self._rows = source, rows
        self.batch_size = max(_CELLS_A_BLOCK // source(rows[:1]).size, 1)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, positions: Any) -> np.ndarray:
        return np.asarray(self._source(self._rows[positions]))


def _objective(problem: Problem) -> dict[str, Any]:
    if problem.classes is None:
        return {"objective": "regression"}
    if len(problem.classes) <= 2:
        return {"objective": "binary"}
    return {"objective": "multiclass", "num_class": len(problem.classes)}
