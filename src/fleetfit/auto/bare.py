"""What a fitted blend does with raw rows. It needs no scikit-learn, which is slow to import."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fleetfit.auto.blend import Blend
from fleetfit.data.features import Features
from fleetfit.io.writing import write_atomically
from fleetfit.nets.model import NetModel


class BareModel:
    features_: Features
    blend_: Blend
    class_factors_: np.ndarray | None
    n_jobs: int | None

    def predict(self, X: Any) -> np.ndarray:
        """Predictions in the target's units, with a column for each if it had several."""
        return self._predict(X)

    @property
    def to_onnx(self) -> Callable[..., None]:
        """For a blend of nets alone: `to_onnx(path, lenient=False)`, as `NetClassifier` has it."""
        if not self._has_only_nets():
            raise AttributeError("Only a blend of nets has to_onnx.")
        return self._write_onnx

    def _has_only_nets(self) -> bool:
        blend = self.blend_
        return blend.calibration is None and all(isinstance(model, NetModel) for model in blend.models)

    def _write_onnx(self, path: str | os.PathLike[str], lenient: bool = False) -> None:
        from fleetfit.formats.onnx_export import onnx_bytes

        nets: list[Any] = list(zip(self.blend_.weights, self.blend_.models, strict=True))
        classes = getattr(self, "classes_", None)
        write_atomically(Path(path), onnx_bytes(self.features_, nets, classes, lenient, self.class_factors_))

    def _predict(self, X: Any, then: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        return self.blend_.predict(self.features_.transform(X), self.n_jobs, then)


class BareClassifier(BareModel):
    classes_: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class; for a metric such as F1, the class by the threshold that was chosen."""
        return self._predict(X, self._labels)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities of shape (rows, classes), in the order of `classes_`. No threshold changes them."""
        return self._predict(X)

    def _labels(self, probabilities: np.ndarray) -> np.ndarray:
        if self.class_factors_ is not None:
            probabilities *= self.class_factors_
        return self.classes_[probabilities.argmax(axis=1)]


def bare_model(state: dict[str, Any]) -> BareModel:
    """From the stored state of an automatic estimator, or of a net, which is a blend of one."""
    model: Any = BareModel() if state["classes"] is None else BareClassifier()
    model.features_, model.class_factors_, model.n_jobs = state["features"], state.get("class_factors"), None
    model.blend_ = state.get("blend") or Blend([state["model"]], [1.0])
    if state["classes"] is not None:
        model.classes_ = state["classes"]
    return model
