"""A fitted model: a schema, a predictor and the steps after it. It predicts without scikit-learn."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from fleetfit.data.dataset import Dataset
from fleetfit.data.schema import Schema
from fleetfit.data.summary import Summary
from fleetfit.data.table import Table, map_blocks
from fleetfit.data.targets import positive_class
from fleetfit.engines.threads import prediction_threads, thread_pools
from fleetfit.errors import InputError
from fleetfit.models.blend import Blend
from fleetfit.models.intervals import Intervals
from fleetfit.models.predictor import Predictor
from fleetfit.models.provenance import Provenance
from fleetfit.models.third_party import EstimatorPredictor

if TYPE_CHECKING:  # Its import loads Numba, which a model of scikit-learn's does without.
    from fleetfit.models.net import NetPredictor


@dataclass(frozen=True, eq=False)
class Model:
    """What the Net and Auto estimators and the commands fit, store and predict with.

    Attributes
    ----------
    classes : array or None
        None for regression.
    class_factors : array or None
        Multiply the probabilities before the largest names the class, to suit a metric such as F1.
    spellings : dict
        How labels such as TRUE or +1 were written in the training file.
    origin : dict
        In a stored model, the estimator that `load` gives: its class's `name`, `params` and `attributes`.
    floor : array or None
        For each output of a regression, the least that is predicted.
    intervals : list of Intervals
        One for each output of a regression, if it was calibrated.
    summary : Summary or None
        Of the training rows' columns.
    threshold : float or None
        The positive class is predicted from this probability up. It overrides `class_factors`.
    """

    schema: Schema
    predictor: Predictor
    classes: np.ndarray | None = None
    class_factors: np.ndarray | None = None
    spellings: dict[int, str] = field(default_factory=dict)
    origin: dict[str, Any] = field(default_factory=dict)
    floor: np.ndarray | None = None
    intervals: list[Intervals] = field(default_factory=list)
    provenance: Provenance = field(default_factory=Provenance)
    summary: Summary | None = None
    threshold: float | None = None

    @property
    def positive(self) -> int | None:
        """Of two classes, the position of the one that a threshold or an explanation is about."""
        if self.classes is None or len(labels := self.classes.tolist()) != 2:
            return None
        named = self.provenance.positive
        return labels.index(named) if named in labels else positive_class(labels)

    @property
    def class_names(self) -> list[str]:
        """As the training file wrote them."""
        labels = [] if self.classes is None else self.classes.tolist()
        return [str(self.spellings.get(label, label)) for label in labels]

    @property
    def cutoff(self) -> float | None:
        """The probability from which the positive class is predicted, however that is kept."""
        if self.positive is None or not self.has_probabilities or self.threshold is not None:
            return self.threshold
        factors = np.ones(2) if self.class_factors is None else self.class_factors
        return float(1 - factors[self.positive] / factors.sum())

    def summarising(self, data: Dataset) -> "Model":
        """With a summary of its training rows, and their positive class unless one was named."""
        provenance = self.provenance
        if (
            data.classes is not None
            and len(labels := data.classes.tolist()) == 2
            and provenance.positive not in labels
        ):
            counts = np.bincount(data.encoded, minlength=2).tolist()
            provenance = replace(provenance, positive=labels[positive_class(labels, counts)])
        return replace(self, summary=Summary.of(data.table), provenance=provenance)

    def with_threshold(self, threshold: float) -> "Model":
        check_threshold(threshold, self.positive is not None and self.has_probabilities)
        return replace(self, threshold=float(threshold), class_factors=None)

    @property
    def has_probabilities(self) -> bool:
        predictor = self.predictor
        is_able = not isinstance(predictor, EstimatorPredictor) or hasattr(
            predictor.estimator, "predict_proba"
        )
        return self.classes is not None and is_able

    @property
    def net(self) -> "NetPredictor | None":
        """If the model is one net and nothing more."""
        from fleetfit.models.net import NetPredictor

        blend = self.predictor if isinstance(self.predictor, Blend) else Blend([self.predictor], [1.0])
        is_plain = blend.calibration is None and len(blend.models) == 1
        return blend.models[0] if is_plain and isinstance(blend.models[0], NetPredictor) else None

    def predict(self, table: Table, n_jobs: int | None = None) -> np.ndarray:
        """Labels, or values in the target's units. It never holds all rows' probabilities."""
        if self.classes is None:
            return self.outputs(table, n_jobs)
        if self.class_factors is None and self.threshold is None:
            return self.classes.take(self._in_blocks(self.predictor.predict_labels, table, n_jobs))
        return self.classes.take(
            self._in_blocks(lambda rows: self.likeliest(self.predictor.predict(rows)), table, n_jobs)
        )

    def outputs(self, table: Table, n_jobs: int | None = None) -> np.ndarray:
        """Probabilities in the order of `classes`, or values."""
        return self.floored(self._in_blocks(self.predictor.predict, table, n_jobs))

    def floored(self, values: np.ndarray) -> np.ndarray:
        return values if self.floor is None else np.maximum(values, self.floor)

    def check_level(self, level: float) -> None:
        """Raise unless it has intervals at that level."""
        if self.classes is not None:
            raise InputError("Intervals are for a model of a quantity. This one predicts classes.")
        if not self.intervals:
            raise InputError(
                "This model has no calibrated intervals. Those from tune, train and AutoRegressor have, "
                "if fleetfit 0.3 or later made them."
            )
        self.intervals[0].score_at(level)

    def bounds(self, table: Table, predictions: np.ndarray, level: float) -> np.ndarray:
        """The ends of each prediction's interval, along a last axis of two."""
        self.check_level(level)
        outputs = zip(self.intervals, predictions.reshape(len(predictions), -1).T, strict=True)
        ends = np.stack([each.bounds(table, values, level) for each, values in outputs], axis=1)
        ends = ends if self.floor is None else np.maximum(ends, self.floor[:, None])
        return ends.reshape(*predictions.shape, 2)

    def labels_and_probabilities(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        assert self.classes is not None
        probabilities = self.outputs(table)
        if isinstance(self.predictor, EstimatorPredictor) and self.threshold is None:
            return self.predict(table), probabilities  # Some, such as SVC, need not pick the likeliest.
        return self.classes.take(self.likeliest(probabilities)), probabilities

    def likeliest(self, probabilities: np.ndarray) -> np.ndarray:
        """The position of each row's predicted class."""
        if self.threshold is not None:
            is_flagged = probabilities[:, self.positive].astype(np.float64) >= self.threshold
            return (is_flagged == self.positive).astype(np.intp)
        votes = probabilities if self.class_factors is None else probabilities * self.class_factors
        return votes.argmax(axis=1)

    def _in_blocks(self, job: Callable[[Table], np.ndarray], table: Table, n_jobs: int | None) -> np.ndarray:
        useful = self.predictor.useful_threads(len(table))
        threads = 1 if useful == 1 else min(useful, prediction_threads(n_jobs))
        with thread_pools().limit(limits=1, user_api="blas") if useful > 1 else nullcontext():
            return map_blocks(job, table, self.predictor.block_rows(len(table), threads), threads)


def check_threshold(threshold: float, is_able: bool) -> None:
    if not is_able:
        raise InputError("--threshold is for a model of two classes that gives probabilities.")
    if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
        raise InputError(f"--threshold is a probability from 0 to 1, not {threshold!r}.")
