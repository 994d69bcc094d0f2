"""Targets and weights: checking them, and encoding them for training. Labels are encoded only here."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from fleetfit.data.table import MAX_NUMBER
from fleetfit.errors import InputError, listed, unknown_name

MAX_LOGARITHM = 88.0  # about that of the largest target
_YES = ("1", "+1", "1.0", "true", "yes", "y")


def encode_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes of `y`, and each row's position among them."""
    positions, values = pd.factorize(label_vector(y))
    if values.dtype.kind == "f" and (values != np.round(values)).any():
        raise InputError("Unknown label type: the target is continuous. Use a regressor for quantities.")
    try:
        classes, ranks = np.unique(values, return_inverse=True)
    except TypeError as error:
        raise InputError("Unknown label type: the target mixes text with other values.") from error
    return classes, ranks.astype(np.int32)[positions]


def class_positions(classes: np.ndarray, labels: Any) -> np.ndarray:
    """Each label's position in `classes`. True, 1 and 1.0 are one label, and an unknown one is an error."""
    codes, distinct = pd.factorize(np.ravel(labels), use_na_sentinel=False)
    found = _find_classes(classes, distinct)
    if None in found:
        label = distinct.tolist()[found.index(None)]
        raise InputError(f"The label {label!r} is not among the classes ({listed(classes.tolist(), 10)}).")
    return np.array(found, np.int32)[codes]


def with_new_classes(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A model's classes, followed by any others among the labels that it is scored on."""
    distinct = pd.unique(labels)
    is_new = [position is None for position in _find_classes(classes, distinct)]
    if all(is_new):
        class_positions(classes, distinct)  # raises: these labels are of another kind altogether
    return np.concatenate([classes, distinct[is_new]], dtype=object) if any(is_new) else classes


def _find_classes(classes: np.ndarray, labels: np.ndarray) -> list[int | None]:
    """A stored model knows labels that are not plain data, such as intervals, by their text."""
    known = {label: position for position, label in enumerate(classes.tolist())}
    return [
        known.get(label if label in known or isinstance(label, int | float) else str(label))
        for label in labels.tolist()
    ]


def positive_class(classes: Sequence[Any], counts: Sequence[float] = (1, 1)) -> int:
    """Of two classes, the position of the one that means yes, else of the rarer, else of the later."""
    words = [str(label).strip().lower() for label in classes]
    return next((words.index(word) for word in _YES if word in words), int(counts[1] <= counts[0]))


def class_named(word: Any, labels: Sequence[Any], spellings: Mapping[int, str]) -> Any:
    """The label that a user means, in any letter case, by its value or as the training file wrote it."""
    named = {str(name).lower(): label for label in labels for name in (label, spellings.get(label, label))}
    if (key := str(word).strip().lower()) not in named:
        raise unknown_name("class", word, labels)
    return next((label for label in labels if str(label) == str(word)), named[key])


@dataclass(frozen=True, eq=False)
class TargetScale:
    """Takes a regression target to the scale that a model trains on, and its outputs back. See `Loss.scale`.

    Attributes
    ----------
    mean, deviation : array
        An output times `deviation`, plus `mean`, is the link of the prediction.
    link : {"identity", "log", "log1p", "sqrt"}
        With "log", the target is only divided by exp(`mean`), and the loss takes the logarithm.
        "sqrt" is the root of the distance from `floor`.
    floor : array or None
        No prediction lies below it.
    """

    mean: np.ndarray
    deviation: np.ndarray
    is_vector: bool = True  # whether the target has one dimension
    link: Literal["identity", "log", "log1p", "sqrt"] = "identity"
    floor: np.ndarray | None = None

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Of shape (rows, outputs). A constant target becomes 0, and decodes to the constant."""
        columns = values.reshape(len(values), -1)
        if columns.shape[1] != len(self.mean):
            raise InputError(f"The target has {columns.shape[1]} column(s); the model has {len(self.mean)}.")
        if self.link == "log":
            return columns * np.exp(-self.mean)
        if self.link != "identity":
            columns = np.log1p(columns) if self.link == "log1p" else np.sqrt(columns - self.floor)
        return (columns - self.mean) / np.where(self.deviation > 0, self.deviation, 1)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        values = outputs.reshape(len(outputs), -1) * self.deviation + self.mean
        if self.link == "sqrt":
            values = np.square(np.maximum(values, 0)) + self.floor
        elif self.link != "identity":
            values = (np.exp if self.link == "log" else np.expm1)(np.minimum(values, MAX_LOGARITHM))
        if self.floor is not None:
            values = np.maximum(values, self.floor)
        return values[:, 0] if self.is_vector else values


def label_vector(y: Any) -> np.ndarray:
    """One label a row. A one-hot `y` gives the column's name in a frame, and its position otherwise."""
    labels = _complete(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(message, DataConversionWarning, stacklevel=2)
        labels = labels[:, 0]
    if labels.ndim == 2:
        if not is_one_hot(labels):
            raise InputError("A target of several columns must be one-hot: a single 1 in each row.")
        positions = labels.argmax(axis=1)
        return y.columns.to_numpy()[positions] if isinstance(y, pd.DataFrame) else positions
    if labels.dtype == object and pd.api.types.infer_dtype(labels) in ("integer", "floating", "boolean"):
        labels = np.array(labels.tolist())
    return _finite(labels) if labels.dtype.kind == "f" else labels


def is_one_hot(y: np.ndarray) -> bool:
    if y.ndim != 2 or y.shape[1] < 2:
        return False
    ones = y == 1
    return bool((ones.sum(axis=1) == 1).all() and (ones | (y == 0)).all())


def regression_target(y: Any) -> np.ndarray:
    """A regression target as finite float64, of one or two dimensions."""
    values = _complete(y)
    try:
        quantities = values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"A regression target must be numbers: {error}.") from error
    return _finite(quantities)


def weight_vector(sample_weight: Any, row_count: int, name: str = "sample_weight") -> np.ndarray | None:
    if sample_weight is None:
        return None
    try:
        weights = np.asarray(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers: {error}.") from error
    if weights.ndim == 0:
        weights = np.full(row_count, weights)
    if weights.shape != (row_count,):
        raise InputError(f"{name} has shape {weights.shape}, but X has {row_count} rows.")
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise InputError(f"{name} must be finite and not negative.")
    if not weights.any():
        raise InputError(f"{name} is all zero; at least one weight must be non-zero.")
    return weights


def unit_weights(weights: np.ndarray | None) -> np.ndarray | None:
    """With mean 1, so that their scale changes no model. Equal weights are none at all."""
    return None if weights is None or not np.ptp(weights) else weights / weights.mean()


def _complete(y: Any) -> np.ndarray:
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    if isinstance(y, str):
        raise InputError(f"y must hold the target's values, not a column's name. Pass y = X.pop({y!r}).")
    values = y.toarray() if sparse.issparse(y) else np.asarray(y)
    if values.dtype.kind == "c":
        raise InputError("Complex data not supported: the target is complex.")
    if values.ndim not in (1, 2) or not values.size:
        raise InputError(f"The target must be a column of values, but its shape is {values.shape}.")
    # NumPy turns a NaN in a list of text into the word "nan".
    missing = pd.isna(np.array(y, object) if values.dtype.kind == "U" and isinstance(y, list) else values)
    if missing.any():
        rows = np.unique(missing.nonzero()[0])
        raise InputError(f"The target is missing (NaN) in {len(rows)} row(s), first in row {rows[0]}.")
    return values


def _finite(values: np.ndarray) -> np.ndarray:
    if (too_large := np.abs(values) > MAX_NUMBER).any():
        raise InputError(f"The target is infinite (or beyond 3.4e38) in row {too_large.nonzero()[0][0]}.")
    return values
