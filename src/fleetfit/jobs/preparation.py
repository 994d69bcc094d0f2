"""What stands before an estimator that is named by its import path: filling, scaling and one-hot columns."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

from fleetfit.data.table import Table

_MOST_ONE_HOT_LEVELS = 100
_CELLS_AT_ONCE, _FEWEST_ROWS_LEARNED = 1_000_000, 2000


def preparation_for(table: Table, in_blocks: bool) -> Any:
    if table.is_image and not table.has_missing:
        return MaxAbsScaler()
    numbers = make_pipeline(SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler())
    levels = OneHotEncoder(
        handle_unknown="ignore", max_categories=_MOST_ONE_HOT_LEVELS, sparse_output=False, dtype=np.float32
    )
    positions = [int(each) for each in table.category_positions]
    steps = ColumnTransformer([("levels", levels, positions)], remainder=numbers)
    return InBlocks(steps) if in_blocks else steps


class InBlocks(TransformerMixin, BaseEstimator):
    """Learns from a sample of the rows, and transforms a block at a time.

    On all rows at once, scikit-learn's steps hold several copies of them. Stored models name this class.
    """

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

    def fit(self, X: np.ndarray, y: Any = None) -> Self:
        count = min(len(X), max(_FEWEST_ROWS_LEARNED, _CELLS_AT_ONCE // X.shape[1]))
        rows = np.sort(np.random.default_rng(0).choice(len(X), count, replace=False))
        self.transformer_ = clone(self.transformer)
        self.n_outputs_ = self.transformer_.fit_transform(X[rows]).shape[1]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        prepared = np.empty((len(X), self.n_outputs_), np.float32)
        step = max(_CELLS_AT_ONCE // self.n_outputs_, 1)
        for start in range(0, len(X), step):
            prepared[start : start + step] = self.transformer_.transform(X[start : start + step])
        return prepared
