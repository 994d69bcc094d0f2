"""The tables and splits on which the automatic search is compared with its peers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

# Further tables, which have no fixed split. name: (file, target, is it classification)
TABLES = {
    "titanic": ("tables/titanic.csv", "survived", True),
    "phoneme": ("tables/phoneme.csv", "class", True),
    "mammography": ("tables/mammography.csv.gz", "class", True),
    "wine": ("tables/winequality_white.csv", "quality", True),
    "census": ("adult-census.csv", "class", True),
    "abalone": ("tables/abalone.csv", "rings", False),
    "california": ("tables/california_housing.csv.gz", "median_house_value", False),
    "ames": ("tables/ames_house_prices.csv", "SalePrice", False),
    "diamonds": ("tables/diamonds.csv.gz", "price", False),
}


@dataclass(frozen=True)
class Split:
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray
    n_classes: int  # 0 for regression

    def loss(self, y: np.ndarray, predicted: np.ndarray) -> float:
        """Log loss of class probabilities, or the RMSE of quantities."""
        if self.n_classes:
            predicted = np.asarray(predicted, dtype=np.float64)
            predicted = predicted / predicted.sum(axis=1, keepdims=True)
            return log_loss(y, predicted, labels=range(self.n_classes))
        return root_mean_squared_error(y, predicted)


def suite_tables(data: Path) -> dict[str, pd.Series]:
    """Without those in time order, which `targets.py` runs."""
    index = pd.read_csv(data / "suite" / "index.csv", index_col="table")
    return dict(index[index.kind != "time"].iterrows())


def load_split(data: Path, table: str, seed: int | None = None) -> Split:
    """The suite's own split, or with a seed a fresh one of 75/25. Classes are 0, 1, ..., for every tool."""
    line = suite_tables(data).get(table)
    file, target, classify = TABLES.get(table) or (
        f"suite/{table}.csv.gz",
        line.target,
        line.task == "classification",
    )
    X = pd.read_csv(data / file, keep_default_na=False, na_values=[""])
    X = X.drop_duplicates() if line is None else X
    y = np.unique(X.pop(target), return_inverse=True)[1] if classify else X.pop(target).to_numpy(float)
    n_classes = int(y.max()) + 1 if classify else 0
    if line is not None and seed is None:
        n = line.train_rows
        return Split(X[:n], y[:n], X[n:].reset_index(drop=True), y[n:], n_classes)
    X, X_test, y, y_test = train_test_split(
        X, y, test_size=0.25, random_state=seed or 0, stratify=y if classify else None
    )
    return Split(X.reset_index(drop=True), y, X_test.reset_index(drop=True), y_test, n_classes)
