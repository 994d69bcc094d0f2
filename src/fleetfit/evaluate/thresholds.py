"""A decision threshold that keeps precision or recall above a floor."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from scipy.special import betaincinv

from fleetfit.data.dataset import Dataset
from fleetfit.data.table import take_rows
from fleetfit.errors import InputError
from fleetfit.models.model import Model

# The lowest threshold that meets a floor on the validation rows is partly the luckiest, so each is judged
# by the value that it exceeds with this confidence.
_CONFIDENCE = 0.9
_MAX_THRESHOLDS = 2000


@dataclass(frozen=True)
class Floor:
    """The least precision or recall of the positive class that the user accepts."""

    measure: Literal["precision", "recall"]
    value: float

    @classmethod
    def of(cls, min_precision: Any, min_recall: Any) -> Self | None:
        if min_precision is not None and min_recall is not None:
            raise InputError("Give --min-precision or --min-recall, not both.")
        if min_precision is None and min_recall is None:
            return None
        floor = cls("recall", min_recall) if min_precision is None else cls("precision", min_precision)
        if not (isinstance(floor.value, Real) and 0 < floor.value <= 1):
            raise InputError(f"--min-{floor.measure} is a share above 0 and up to 1, not {floor.value!r}.")
        return cls(floor.measure, float(floor.value))

    def check(self, classes: np.ndarray | None) -> None:
        if classes is None or len(classes) != 2:
            found = "is a quantity" if classes is None else f"has {len(classes)}"
            raise InputError(f"--min-{self.measure} is for a target of two classes, but this one {found}.")

    def applied(self, model: Model, data: Dataset, held_out: np.ndarray) -> tuple[Model, "Threshold"]:
        """`held_out` has probabilities for each row of `data`, which are NaN unless the row was held out."""
        rows = np.flatnonzero(~np.isnan(held_out[:, 0]))
        probabilities = held_out[rows, model.positive].astype(np.float64)
        found = self.choose(
            data.encoded[rows] == model.positive, probabilities, take_rows(data.weights, rows)
        )
        return model.with_threshold(found.value), found

    def choose(
        self, is_positive: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None
    ) -> "Threshold":
        """The best of the other measure that the floor allows, or else the nearest to the floor."""
        distinct = np.unique(probabilities)
        between = np.append(0, (distinct[:-1] + distinct[1:]) / 2)
        thresholds = between[np.unique(np.linspace(0, len(between) - 1, _MAX_THRESHOLDS).round().astype(int))]
        hits, flagged, positives = counts_at(thresholds, is_positive, probabilities, weights)
        misses = (flagged if self.measure == "precision" else positives) - hits
        assured = np.nan_to_num(betaincinv(hits, np.maximum(misses, 0) + 1, 1 - _CONFIDENCE))
        enough = np.flatnonzero(assured >= min(self.value, assured.max()))
        other = hits / (positives if self.measure == "precision" else flagged)
        at = enough[np.lexsort([assured[enough], other[enough].round(12)])[-1]]
        measured = float(hits[at] / flagged[at]), float(hits[at] / (positives or 1))
        return Threshold(self, float(thresholds[at]), *measured, float(assured[at]))


@dataclass(frozen=True)
class Threshold:
    """With what it gave out of fold. `assured` is the floor that those rows vouch for."""

    floor: Floor
    value: float
    precision: float
    recall: float
    assured: float

    @property
    def shortfall(self) -> str | None:
        if self.assured >= self.floor.value:
            return None
        measure, most = self.floor.measure, np.floor(100 * self.assured) / 100
        return (
            f"A {measure} of {self.floor.value:g} cannot be met: the most that the validation rows can vouch "
            f"for is {most:g}. The model uses the threshold for that, {self.value:.3g}, which gave "
            f"precision {self.precision:.3f} and recall {self.recall:.3f} on them."
        )


def counts_at(
    thresholds: np.ndarray, is_positive: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, float]:
    """The positive rows and all rows at or above each rising threshold, and all positive rows.

    Weights are scaled so that they sum to the effective number of rows.
    """
    weights = (
        np.ones(len(probabilities)) if weights is None else weights * weights.sum() / (weights @ weights)
    )
    reached = thresholds.searchsorted(probabilities, "right")
    hits, flagged = (
        np.bincount(reached, each, len(thresholds) + 1)[::-1].cumsum()[::-1]
        for each in (weights * is_positive, weights)
    )
    return hits[1:], flagged[1:], float(hits[0])
