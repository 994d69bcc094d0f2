"""The data, folds and metrics that all candidates of a search share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import sparse

from fleetfit.data.splits import Fold, Folds, Rows, folds, holdout
from fleetfit.data.targets import Labels, weight_vector
from fleetfit.errors import InputError
from fleetfit.evaluate.cache import FoldCache
from fleetfit.evaluate.scoring import Scoring, encode_target
from fleetfit.records import FINAL, Task

_MOST_SPLITS_KEPT = 32


@dataclass(frozen=True)
class Problem:
    """Build it with `Problem.of`."""

    X: Any
    y: Any  # as given
    truth: np.ndarray | None  # positions in `classes`, or floats; None for any other kind of target
    classes: np.ndarray | None  # sorted, from all rows
    rows: Rows
    folds: Sequence[Fold]
    scoring: Scoring
    weights: np.ndarray | None
    fit_params: Mapping[str, Any]
    honest: bool  # whether a fit must stop early on rows split from its training part, not on the held rows
    seed: int
    groups_and_times: Mapping[str, Any] = field(default_factory=dict)  # as given; `rows` has only codes
    is_pairwise: bool = False  # whether X has a column for each row, as a kernel matrix has
    scores_training_rows: bool = False
    _splits: FoldCache[Folds] = field(init=False, default_factory=lambda: FoldCache(_MOST_SPLITS_KEPT, len))

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        *,
        is_classification: bool | None,
        scoring: Scoring,
        cv: Any = 5,
        shuffle: bool = False,
        seed: int = 0,
        sample_weight: Any = None,
        groups: Any = None,
        times: Any = None,
        fit_params: Mapping[str, Any] | None = None,
        honest: bool = False,
    ) -> Self:
        """Check the data and split it. Without `shuffle`, an int `cv` gives scikit-learn's own folds."""
        X, y = _indexable(X), _indexable(y)
        n_rows = count_rows(X)
        if y is not None and count_rows(y) != n_rows:
            raise InputError(f"X has {n_rows} rows, but y has {count_rows(y)}.")
        truth, classes = encode_target(y, is_classification)
        if classes is not None:
            Labels.learn(classes)  # refuses quantities, and a single class
        scoring = scoring.for_target(truth, classes)
        rows = Rows.of(n_rows, labels=None if classes is None else truth, groups=groups, times=times)
        if groups is not None and hasattr(cv, "get_n_splits"):  # its folds depend on the groups' own values
            cv = cv.split(X, y, groups)
        split = folds(rows, cv, seed if shuffle or isinstance(cv, float) else None, X, y)
        weights = weight_vector(sample_weight, n_rows)
        given = {name: each for name, each in (("groups", groups), ("times", times)) if each is not None}
        return cls(X, y, truth, classes, rows, split, scoring, weights, fit_params or {}, honest, seed, given)

    def split(self, task: Task) -> Fold:
        """The task's training rows (its candidate's share) and held rows. The FINAL fit holds none."""
        whole = (
            Fold(self.rows.numbers, self.rows.numbers[:0]) if task.fold == FINAL else self.folds[task.fold]
        )
        if (share := task.candidate.share) == 1:
            return whole
        return Fold(self._holdout((task.fold,), whole.train, share).held, whole.held)

    def stopping_split(self, task: Task, fraction: float = 0.1) -> Fold:
        """For a model that stops early: the rows to train on, and the rows that tell it when to stop."""
        fold = self.split(task)
        if self.honest or task.fold == FINAL:
            return self._holdout((task.fold, task.candidate.share), fold.train, fraction)
        return fold

    def _holdout(self, name: tuple[float, ...], rows: np.ndarray, fraction: float) -> Fold:
        """Remembered under the `name` of the rows, since each takes a shuffle and two sorts."""

        def split() -> Folds:
            return Folds([holdout(self.rows.only(rows), fraction, self.seed)])

        return self._splits.get((name, fraction), split)[0]

    def features(self, task: Task, rows: np.ndarray) -> Any:
        """Some rows of X, as the task's model takes them."""
        return self.X[np.ix_(rows, self.split(task).train)] if self.is_pairwise else take_rows(self.X, rows)

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows]

    def on_rows(self, metadata: Mapping[str, Any], rows: np.ndarray) -> dict[str, Any]:
        """Whatever has a value for each row is cut to these rows."""
        return {
            name: take_rows(each, rows) if _is_by_row(each, len(self.rows)) else each
            for name, each in metadata.items()
        }


def count_rows(data: Any) -> int:
    shape = getattr(data, "shape", None)
    if shape is None and hasattr(data, "__len__"):
        return len(data)
    if not shape:
        raise InputError(f"Expected an array, a data frame or a sequence of rows, not {type(data).__name__}.")
    return shape[0]


def take_rows(data: Any, rows: np.ndarray) -> Any:
    """Some rows of a frame, an array, a sparse matrix or a list."""
    if data is None:
        return None
    if isinstance(data, np.ndarray):
        return data[rows] if data.ndim != 2 or not data.flags.c_contiguous else data.take(rows, axis=0)
    if hasattr(data, "take"):  # pandas and Arrow
        return data.take(rows)
    return data[rows] if hasattr(data, "shape") else [data[row] for row in rows]


def _is_by_row(value: Any, n_rows: int) -> bool:
    is_array = getattr(value, "ndim", 0) > 0 or isinstance(value, list | tuple)
    return is_array and count_rows(value) == n_rows


def _indexable(data: Any) -> Any:
    if sparse.issparse(data):
        return data.tocsr()
    return np.asarray(data) if hasattr(data, "__array__") and not hasattr(data, "__getitem__") else data
