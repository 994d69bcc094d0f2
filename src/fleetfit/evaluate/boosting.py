"""LightGBM, a round at a time, on folds that are binned once."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import lightgbm as lgb
import numpy as np
import pandas as pd

from fleetfit.data.table import Table
from fleetfit.evaluate.cache import cache_for, count_bytes, is_large
from fleetfit.evaluate.fits import Fit
from fleetfit.evaluate.pacing import pauses
from fleetfit.evaluate.problem import Problem, take_rows
from fleetfit.evaluate.protocol import Stop
from fleetfit.records import FINAL, Task

PATIENCE_NAMES = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")

_USUAL_SAMPLE = 200_000  # LightGBM's own `bin_construct_sample_cnt`
_CELLS_A_BLOCK = 1 << 20

RowSource = Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class BoosterModel:
    """A booster, cut at its best round, that predicts from what it was trained on."""

    text: bytes  # LightGBM's model format
    classes_: np.ndarray | None

    @cached_property
    def booster(self) -> lgb.Booster:
        """Parsed on first use, since most fold models never predict."""
        return lgb.Booster(model_str=self.text.decode())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "booster"}

    def outputs(self, X: Any, threads: int = 0) -> np.ndarray:
        """Probabilities of every class, or values. With 0 `threads`, OpenMP decides."""
        return _every_class(np.asarray(self.booster.predict(X, num_threads=threads)), self.classes_)


class Binned(NamedTuple):
    train: lgb.Dataset
    stopping: lgb.Dataset | None

    def count_bytes(self) -> int:
        """About a byte a cell, and a few words a row."""
        return sum(part.num_data() * (part.num_feature() + 16) for part in self if part is not None)


class BoostingFit(Fit):
    """`params` are LightGBM's own, with `n_estimators` and, to stop early, `early_stopping_round`."""

    def __init__(
        self, problem: Problem, task: Task, params: Mapping[str, Any], binned: Binned, source: RowSource
    ) -> None:
        self._problem, self._task, self._source = problem, task, source
        self._params = dict(params)
        self.total_steps = task.steps or self._params["n_estimators"]
        self._patience = patience_in(self._params) if binned.stopping is not None else None
        for name in ("n_estimators", *PATIENCE_NAMES):
            self._params.pop(name, None)
        self._booster = lgb.Booster(self._params, binned.train)
        self._is_watched = binned.stopping is not None
        if binned.stopping is not None:
            self._booster.add_valid(binned.stopping, "stopping")
        self._losses: list[float] = []
        self._best_loss = math.inf
        self._outputs = self._best_outputs = np.empty(0)

    def advance(self, until: int | None, stop: Stop) -> None:
        # The first round is always made, so that a fit that runs out of time is still a model.
        while not self.finished and self.step != until and not (self.step and stop.is_set()):
            is_barren = self._booster.update()
            self.step += 1
            if self._is_watched:
                self._watch()
            else:
                self.best_step = self.step
            is_stale = self._patience is not None and self.step - self.best_step >= self._patience
            self.finished = is_stale or self.step >= self.total_steps or (is_barren and not self._is_random())

    def predictions(self) -> np.ndarray:
        if self._is_watched and not self._problem.honest:  # the stopping rows are the held rows
            return _every_class(self._best_outputs, self._problem.classes)
        held = self._source(self._problem.folds[self._task.fold].held)
        threads = self._params.get("num_threads", 0)
        outputs = self._booster.predict(held, num_iteration=self.best_step, num_threads=threads)
        return _every_class(np.asarray(outputs), self._problem.classes)

    def model(self) -> Any:
        text = self._booster.model_to_string(num_iteration=self.best_step)
        return BoosterModel(text.encode(), self._problem.classes)

    def pauses(self) -> Sequence[int]:
        return pauses(max(12, min(self.total_steps // 16, 32)), self.total_steps)

    def curves(self) -> Mapping[str, np.ndarray]:
        return {"val_loss": np.array(self._losses)} if self._losses else {}

    def _watch(self) -> None:
        """Note the loss on the stopping rows, and keep the outputs there if they are the best so far."""
        measured = self._booster.eval_valid(self._capture)[0]
        self._losses.append(measured.metric_value)
        loss = -measured.metric_value if measured.maximize else measured.metric_value
        if self.step == 1 or loss < self._best_loss - self._params.get("early_stopping_min_delta", 0.0):
            self._best_loss, self.best_step, self._best_outputs = loss, self.step, self._outputs.copy()

    def _capture(self, outputs: np.ndarray, rows: lgb.Dataset) -> list[Any]:
        self._outputs = outputs
        return []

    def _is_random(self) -> bool:
        """Whether a round might find a split where the one before found none."""
        shares = (
            "subsample",
            "bagging_fraction",
            "colsample_bytree",
            "feature_fraction",
            "feature_fraction_bynode",
        )
        return bool(self._params.get("extra_trees")) or any(self._params.get(name, 1) < 1 for name in shares)


class BinnedFolds:
    """Bins each fold once for each distinct binning, and starts fits on it."""

    def __init__(self, problem: Problem, data: Any, limit: int | None) -> None:
        self._problem = problem
        n_bytes = count_bytes(data)
        if limit is None and is_large(n_bytes):
            limit = n_bytes * 3 // 4  # less than usual, since each booster takes several words a row
        self._cache = cache_for(data, Binned.count_bytes, limit)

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
            in_blocks = self._cache.is_strict() and _is_plain(source(rows.train[:1]))
            binned = partial(_binned_in_blocks if in_blocks else _binned, problem, source, options)
            train = binned(rows.train, (weigh or problem.weights_of)(rows.train), None)
            stopping = binned(rows.held, problem.weights_of(rows.held), train) if stops_early else None
            return Binned(train, stopping)

        key = (task.fold, task.candidate.share, stops_early, source_key, repr(sorted(binning.items())))
        return params, build() if source_key is None else self._cache.get(key, build)


class BoostingFamily:
    """LightGBM on a table or a numeric matrix, one thread a fit. `categorical` lists the columns of codes.

    `cache_bytes` limits the binned folds, those in use included.
    """

    interruptible = True

    def __init__(
        self, problem: Problem, data: Any, categorical: Sequence[int] = (), cache_bytes: int | None = None
    ) -> None:
        self._problem, self._data, self._categorical = problem, data, [int(each) for each in categorical]
        self._folds = BinnedFolds(problem, data, cache_bytes)

    def start(self, task: Task) -> BoostingFit:
        given = {"seed": task.seed, "num_threads": 1, "force_col_wise": True, **task.candidate.params}
        if given.get("force_row_wise"):
            del given["force_col_wise"]
        params, binned = self._folds.prepare(task, given, self._rows, categorical=self._categorical)
        return BoostingFit(self._problem, task, params, binned, self._rows)

    def _rows(self, rows: np.ndarray) -> Any:
        some = take_rows(self._data, rows)
        return some.matrix() if isinstance(some, Table) else some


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


def _every_class(outputs: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """For two classes, LightGBM gives the probability of the second alone."""
    return np.column_stack([1 - outputs, outputs]) if classes is not None and outputs.ndim == 1 else outputs
