"""A fitted model: a schema, a predictor and the steps after it. It predicts without scikit-learn."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fleetfit.data.schema import Schema
from fleetfit.data.table import Table, map_blocks
from fleetfit.engines.threads import prediction_threads, thread_pools
from fleetfit.errors import InputError
from fleetfit.io.writing import write_atomically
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
        Multiply the probabilities before the largest names the class, which is how a threshold is kept.
    spellings : dict
        How labels such as TRUE or +1 were written in the training file.
    origin : dict
        In a stored model, the estimator that `load` gives: its class's `name`, `params` and `attributes`.
    floor : array or None
        For each output of a regression, the least that is predicted.
    intervals : list of Intervals
        One for each output of a regression, if it was calibrated.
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

    @property
    def has_probabilities(self) -> bool:
        predictor = self.predictor
        is_able = not isinstance(predictor, EstimatorPredictor) or hasattr(
            predictor.estimator, "predict_proba"
        )
        return self.classes is not None and is_able

    @property
    def nets(self) -> list[tuple[float, "NetPredictor"]]:
        """With their weights, if the model is a mean of nets and nothing more."""
        from fleetfit.models.net import NetPredictor

        blend = self.predictor if isinstance(self.predictor, Blend) else Blend([self.predictor], [1.0])
        nets = [each for each in blend.models if isinstance(each, NetPredictor)]
        is_plain = blend.calibration is None and len(nets) == len(blend.models)
        return list(zip(blend.weights, nets, strict=True)) if is_plain else []

    def predict(self, table: Table, n_jobs: int | None = None) -> np.ndarray:
        """Labels, or values in the target's units. It never holds all rows' probabilities."""
        if self.classes is None:
            return self.outputs(table, n_jobs)
        if self.class_factors is None:
            return self.classes.take(self._in_blocks(self.predictor.predict_labels, table, n_jobs))
        return self.classes.take(
            self._in_blocks(lambda rows: self._likeliest(self.predictor.predict(rows)), table, n_jobs)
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
        if isinstance(self.predictor, EstimatorPredictor):  # Some, such as SVC, need not pick the likeliest.
            return self.predict(table), probabilities
        return self.classes.take(self._likeliest(probabilities)), probabilities

    def to_onnx(self, path: str | os.PathLike[str], lenient: bool = True) -> None:
        from fleetfit.models.onnx_export import onnx_bytes

        self.schema.check_is_exportable()
        write_atomically(
            Path(path), onnx_bytes(self.schema, self.nets, self.classes, lenient, self.class_factors)
        )

    def _likeliest(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities if self.class_factors is None else probabilities * self.class_factors).argmax(
            axis=1
        )

    def _in_blocks(self, job: Callable[[Table], np.ndarray], table: Table, n_jobs: int | None) -> np.ndarray:
        useful = self.predictor.useful_threads(len(table))
        threads = 1 if useful == 1 else min(useful, prediction_threads(n_jobs))
        with thread_pools().limit(limits=1, user_api="blas") if useful > 1 else nullcontext():
            return map_blocks(job, table, self.predictor.block_rows(len(table), threads), threads)
