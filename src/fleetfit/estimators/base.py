"""What the estimators share: a fitted model's methods, views of a run's record, and loading."""

import os
import warnings
from collections.abc import Iterable
from inspect import cleandoc, signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, estimator_html_repr, metadata_routing
from sklearn.utils.metaestimators import available_if

from fleetfit.data.schema import Schema
from fleetfit.data.table import Table
from fleetfit.data.targets import label_vector
from fleetfit.errors import DriftWarning, InputError
from fleetfit.estimators.explaining import Explains
from fleetfit.evaluate.scoring import Scoring, score_model
from fleetfit.explain.drift import drift_notes, find_drift
from fleetfit.io.writing import write_atomically
from fleetfit.models.migrations import estimator_state
from fleetfit.models.model import Model
from fleetfit.models.registry import ESTIMATORS
from fleetfit.models.storage import load_model, model_folder
from fleetfit.records import RunRecord
from fleetfit.store.frames import trials_frame


def load(run_dir: str | os.PathLike[str], trusted: Iterable[str] = ()) -> Any:
    """Load a run's model as a fitted scikit-learn estimator. Nothing is unpickled.

    Parameters
    ----------
    run_dir : path
        A run folder, or a folder that `save_model` wrote.
    trusted : list of str, default=()
        Dotted names of classes and functions that your own estimator may import while it loads.
        If one is needed and not given, the error lists it.

    Returns
    -------
    estimator
        It predicts exactly as the fitted model did. A clone of it trains again with the same settings.

    Examples
    --------
    >>> import fleetfit
    >>> run = fleetfit.train("sklearn:wine", out="runs/wine")
    >>> fleetfit.load("runs/wine").classes_
    array([0, 1, 2])
    """
    return as_estimator(load_model(model_folder(Path(run_dir)), trusted))


def as_estimator(model: Any) -> Any:
    if hasattr(model, "get_params"):
        return model
    if not isinstance(model, Model):
        raise InputError(f"That is not a model's folder: it holds a {type(model).__name__}.")
    try:
        return resolve_name(ESTIMATORS[model.origin["name"]])(**model.origin["params"]).with_model(model)
    except (LookupError, TypeError) as error:
        raise InputError(f"The model is of a kind that needs a newer fleetfit ({error}).") from error


def with_shared_docs(base: type, summary: str, example: str) -> str:
    """A classifier's or a regressor's docstring: its own summary and example around those of its base."""
    shared = cleandoc(base.__doc__ or "").partition("\n")[2]
    return f"{summary}\n{shared}\n\nExamples\n--------\n{cleandoc(example)}\n"


_if_one_net = available_if(lambda self: not hasattr(self, "model_") or self.model_.net is not None)


class ModelEstimator(Explains, BaseEstimator):
    """An estimator whose fitted state is a `Model`, in `model_`."""

    model_: Model

    @property
    def features_(self) -> Schema:
        """How each column is read: its `columns`, their `levels`, and those `dropped`."""
        return self._model().schema

    @property
    def n_features_in_(self) -> int:
        return self.features_.width

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self.features_.has_names:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array(self.features_.names, object)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's value in the target's units, with a column for each target if it had several."""
        return self._model().predict(self._checked(X), getattr(self, "n_jobs", None))

    @available_if(lambda self: not is_classifier(self))
    def predict_interval(self, X: Any, level: float = 0.9) -> np.ndarray:
        """The low and high end for each row, of shape (rows, 2). They hold a share `level` of new targets.

        Models from `tune`, `train` and `AutoRegressor` have them. Several targets give (rows, targets, 2).
        """
        model, table = self._model(), self._checked(X)
        return model.bounds(table, model.predict(table, getattr(self, "n_jobs", None)), level)

    def to_onnx(
        self, path: str | os.PathLike[str], lenient: bool = True, interval: float | None = None
    ) -> None:
        """Write the model, with all its preprocessing, as ONNX. See docs/export.md.

        With `lenient`, it also knows each level in upper, lower or title case, and padded with a space.
        With `interval`, such as 0.9, a regression also gives the ends of that prediction interval.
        """
        from fleetfit.models.onnx.export import onnx_bytes

        write_atomically(Path(path), onnx_bytes(self._model(), lenient, interval))

    @_if_one_net
    def to_torch(self) -> Any:
        """A single net as a `torch.nn.Sequential` in evaluation mode, with its preprocessing.

        It takes rows of numbers, which for a frame with text or dates come from `to_numbers`.
        It gives a classifier's logits, or a regressor's predictions of shape (rows, outputs).
        """
        from fleetfit.models.torch_export import torch_module

        self.features_.check_is_exportable()
        return torch_module(self._model().net, self._dropout())  # type: ignore[arg-type]

    @_if_one_net
    def to_numbers(self, X: Any) -> np.ndarray:
        """`X` as the input of `to_torch()`'s module: number columns, then the categories' codes."""
        self.features_.check_is_exportable()
        return self.features_.transform(X).joined()

    def to_model(self) -> Model:
        """As it is stored."""
        return self._model()

    def with_model(self, model: Model) -> Self:
        self.model_ = model
        for name, value in model.origin.get("attributes", {}).items():
            setattr(self, name, value)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A parameter that was added after the state was stored gets its default."""
        defaults = {name: each.default for name, each in signature(type(self)).parameters.items()}
        super().__setstate__(defaults | estimator_state(state))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.sparse = inputs.three_d_array = inputs.allow_nan = inputs.string = True
        return tags

    def _checked(self, X: Any) -> Table:
        """Only a run's model warns of drift: a net that was fitted by hand is a part for pipelines."""
        model = self._model()
        table = model.schema.transform(X)
        if model.provenance.rows is not None and (found := find_drift(model, table)):
            warnings.warn(" ".join(drift_notes(found)), DriftWarning, stacklevel=3)
        return table

    def _dropout(self) -> tuple[float, ...]:
        return ()

    def _model(self) -> Model:
        if not hasattr(self, "model_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_


class ModelClassifier(ClassifierMixin, ModelEstimator):
    __metadata_request__predict: ClassVar = {"threshold": metadata_routing.UNUSED}

    @property
    def classes_(self) -> Any:
        return self._model().classes

    @property
    def threshold_(self) -> float | None:
        """Of two classes: the probability from which `predict` gives the positive one."""
        return self._model().cutoff

    def predict(self, X: Any, threshold: float | None = None) -> np.ndarray:
        """Each row's label. Of two classes, `threshold` stands in for `threshold_`."""
        model = self._model() if threshold is None else self._model().with_threshold(threshold)
        return model.predict(self._checked(X), getattr(self, "n_jobs", None))

    @available_if(lambda self: not hasattr(self, "model_") or self.model_.has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities of shape (rows, classes), in the order of `classes_`. No threshold changes them."""
        return self._model().outputs(self._checked(X), getattr(self, "n_jobs", None))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows predicted correctly. `y` may be one-hot."""
        return score_model(self, X, label_vector(y), sample_weight, Scoring.of("accuracy"))


class RecordViews:
    """For any estimator that keeps its run's record as `record_`."""

    record_: RunRecord

    @property
    def trials_(self) -> pd.DataFrame:
        """A row for each trial: its state, score, time, parameters and error."""
        return trials_frame(self._record())

    def report(self, path: str | os.PathLike[str] = "report.html") -> Path:
        """Write the report, one HTML file that works offline, and give its path."""
        from fleetfit.report.page import write_report

        out = getattr(self, "out", None)
        return write_report(self._record(), path, folder=out if isinstance(out, str | os.PathLike) else None)

    def figures(self) -> dict[str, Any]:
        """The report's Plotly figures, by name."""
        from fleetfit.report.figures import figures

        return figures(self._record())

    def to_optuna(self, storage: Any = None, study_name: str | None = None) -> Any:
        """The trials as an Optuna study. With `storage="sqlite:///study.db"`, optuna-dashboard opens it."""
        from fleetfit.store.optuna_export import to_optuna

        return to_optuna(self._record(), storage=storage, study_name=study_name)

    def _repr_html_(self) -> str:
        """Once fitted, a notebook shows a summary of the run in place of scikit-learn's diagram."""
        if not hasattr(self, "record_"):
            return estimator_html_repr(self)
        from fleetfit.report.page import summary_html

        return summary_html(self.record_)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _record(self) -> RunRecord:
        if not hasattr(self, "record_"):
            raise NotFittedError(
                "There is no record of a search: call fit, or read the run's folder with read_run."
            )
        return self.record_


class SharesClient:
    """For an estimator whose `client` may be a live connection, which can be neither copied nor pickled."""

    client: Any

    def __sklearn_clone__(self) -> Any:
        params = self.get_params(deep=False)  # type: ignore[attr-defined]
        copies = {
            name: each if name == "client" else clone(each, safe=False) for name, each in params.items()
        }
        return type(self)(**copies)

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        scheduler = getattr(self.client, "scheduler", None)
        return state | {
            "client": self.client if isinstance(self.client, str) else scheduler and scheduler.address
        }
