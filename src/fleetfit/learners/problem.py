"""The data, folds and metrics that all candidates of a search share."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from fleetfit.data.dataset import Dataset
from fleetfit.data.splits import Fold, Folds, Rows, folds, holdout
from fleetfit.data.table import count_rows, take_rows
from fleetfit.errors import InputError
from fleetfit.evaluate.metrics import WEIGHTS, Metric, taken_by
from fleetfit.evaluate.predictions import Predictions
from fleetfit.evaluate.scoring import Scoring
from fleetfit.learners.memory import FoldCache, MemoryBudget, remembering
from fleetfit.records import FINAL, Task

_MAX_SPLITS_KEPT = 32
_MAX_FOLDS_CHECKED = 100


@dataclass(frozen=True)
class Problem:
    """Build it with `Problem.of`.

    Attributes
    ----------
    fit_params : dict
        For the estimator's `fit`, beside the data set's weights, groups and times.
    score_params : dict of dict
        For each callable scorer, by its name.
    honest : bool
        Whether a fit must stop early on rows split from its training part, not on the validation rows.
    is_pairwise : bool
        Whether X has a column for each row, as a kernel matrix has.
    """

    data: Dataset
    folds: Sequence[Fold]
    scoring: Scoring
    seed: int
    memory: MemoryBudget
    fit_params: Mapping[str, Any] = field(default_factory=dict)
    score_params: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    honest: bool = False
    is_pairwise: bool = False
    scores_training_rows: bool = False
    _splits: FoldCache[Folds] = field(init=False, default_factory=partial(remembering, _MAX_SPLITS_KEPT))

    @classmethod
    def of(
        cls,
        data: Dataset,
        scoring: Scoring,
        split: Sequence[Fold],
        seed: int = 0,
        cache_bytes: int | None = None,
        **options: Any,
    ) -> Self:
        """Check that every fold can be scored. `scoring` has been through `Scoring.for_target`."""
        data.check_classes()
        _, split = first_scorable(data, scoring, [(None, split)])
        if "score_params" not in options:
            given = {
                WEIGHTS: data.weights,
                "groups": data.groups,
                "times": data.times,
                **options.get("fit_params", {}),
            }
            callables = {name: each for name, each in scoring.scorers.items() if callable(each)}
            options["score_params"] = {name: taken_by(each, given) for name, each in callables.items()}
        return cls(data, split, scoring, seed, MemoryBudget.of(data, cache_bytes), **options)

    def split(self, task: Task) -> Fold:
        """The task's training rows (its candidate's share) and validation rows. The FINAL fit has none."""
        numbers = self.data.rows.numbers
        whole = Fold(numbers, numbers[:0]) if task.fold == FINAL else self.folds[task.fold]
        if (share := task.candidate.share) == 1:
            return whole
        # A share of rows in time order is drawn from all their times, and not just the latest.
        rows = replace(self.data.rows, times=None)
        return Fold(self._holdout((task.fold,), rows, whole.train, share).val, whole.val)

    def stopping_split(self, task: Task, fraction: float = 0.1) -> Fold:
        """For a model that stops early: the rows to train on, and the rows that tell it when to stop."""
        fold = self.split(task)
        if self.honest or task.fold == FINAL:
            return self._holdout((task.fold, task.candidate.share), self.data.rows, fold.train, fraction)
        return fold

    def _holdout(self, name: tuple[float, ...], rows: Rows, some: np.ndarray, fraction: float) -> Fold:
        """Remembered under the `name` of the rows, since each takes a shuffle and two sorts."""

        def split() -> Folds:
            return Folds([holdout(rows.only(some), fraction, self.seed)])

        return self._splits.get((name, fraction), split)[0]

    def features(self, task: Task, rows: np.ndarray) -> Any:
        """Some rows of X, as the task's model takes them."""
        X = self.data.X
        return X[np.ix_(rows, self.split(task).train)] if self.is_pairwise else take_rows(X, rows)

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        return take_rows(self.data.weights, rows)


def on_rows(metadata: Mapping[str, Any], rows: np.ndarray, n_rows: int) -> dict[str, Any]:
    """Whatever has a value for each of `n_rows` is cut to these rows."""

    def is_by_row(value: Any) -> bool:
        return (getattr(value, "ndim", 0) > 0 or isinstance(value, list | tuple)) and count_rows(
            value
        ) == n_rows

    return {name: take_rows(each, rows) if is_by_row(each) else each for name, each in metadata.items()}


def make_folds(data: Dataset, cv: Any, seed: int, shuffle: bool = True) -> Folds:
    """From `cv` in any of its forms. Without `shuffle`, a number of folds gives scikit-learn's own."""
    names_rows = hasattr(cv, "test_fold") or (isinstance(cv, Iterable) and not isinstance(cv, str))
    if names_rows and data.origins is not None:
        origins, pairs = data.origins, cv.split() if hasattr(cv, "test_fold") else cv
        cv = [[np.flatnonzero(np.isin(origins, _positions(rows))) for rows in pair] for pair in pairs]
    elif data.groups is not None and hasattr(
        cv, "get_n_splits"
    ):  # its folds depend on the groups' own values
        cv = cv.split(data.X, data.y, data.groups)
    return folds(data.rows, cv, seed if shuffle or isinstance(cv, float) else None, data.X, data.y)


def _positions(rows: Any) -> np.ndarray:
    return np.flatnonzero(rows) if np.asarray(rows).dtype == bool else np.asarray(rows)


def first_scorable(
    data: Dataset, scoring: Scoring, plans: Iterable[tuple[Any, Sequence[Fold]]]
) -> tuple[Any, Sequence[Fold]]:
    """The first plan, with its folds, on all of which the selecting metric has a value."""
    metric, objections = scoring.main, []
    for plan, split in plans:
        causes = (_why_unscorable(data, metric, fold.val) for fold in split[:_MAX_FOLDS_CHECKED])
        if not isinstance(metric, Metric) or not (cause := next(filter(None, causes), None)):
            return plan, split
        objections.append(f"The metric {metric.name} cannot be computed: {cause}")
    raise InputError(objections[0])


def _why_unscorable(data: Dataset, metric: Any, rows: np.ndarray) -> str | None:
    """Tried on predictions that are as good as any, so that what fails here would fail for every model."""
    encoded, weights = data.encoded[rows], take_rows(data.weights, rows)
    if weights is not None and not weights.any():
        return "all the rows of a validation fold have weight 0. Use fewer folds."
    if metric.name in ("accuracy", "log_loss", "brier", "rmse", "mse", "mae"):
        return None
    encoded, weights = encoded[(some := _telling_rows(data, encoded, weights))], take_rows(weights, some)
    if data.classes is None:
        predictions = Predictions(encoded + np.abs(encoded).mean() / 2)
    else:
        guesses = np.where(np.arange(len(encoded)) % 2, encoded, (encoded + 1) % len(data.classes))
        predictions = Predictions(
            (np.eye(len(data.classes))[guesses] + 1) / (len(data.classes) + 1), data.classes
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            value = metric.value(encoded, predictions, weights)
    except (ValueError, TypeError) as error:
        # NumPy cannot subtract booleans, but the user's own may be of a type that scikit-learn converts.
        is_open = isinstance(error, TypeError) and data.classes is not None and data.classes.dtype == bool
        return None if is_open else str(error)
    if math.isfinite(value):
        return None
    advice = "Use fewer folds, or another metric."
    if data.classes is None or (counts := np.bincount(encoded, weights, len(data.classes))).all():
        return f"it has no value on a validation fold of {len(rows):,} row(s). {advice}"
    label, count = data.classes.tolist()[counts.argmin()], np.sum(data.encoded == counts.argmin())
    return f"a validation fold has no row of the class {label!r}, which has {count:,} in all. {advice}"


def _telling_rows(data: Dataset, encoded: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """For classes, one row of each, twice, so that it can be predicted both rightly and wrongly."""
    rows = np.arange(len(encoded)) if weights is None else np.flatnonzero(weights)
    return rows if data.classes is None else rows[np.unique(encoded[rows], return_index=True)[1]].repeat(2)
