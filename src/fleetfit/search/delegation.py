"""What makes a fitted search usable as its best model, and lets it show its record."""

import os
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, estimator_html_repr, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fleetfit.records import RunRecord
from fleetfit.store.frames import trials_frame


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
        check_is_fitted(self, "record_")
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


def _delegated(name: str) -> Any:
    def is_offered(search: "BestModelMethods") -> bool:
        if not search.refit:
            raise AttributeError(f"A search with refit=False has no {name}. Fit a model with best_params_.")
        return hasattr(getattr(search, "best_estimator_", search.estimator), name)

    def method(search: "BestModelMethods", X: Any) -> Any:
        return getattr(search._best_model(), name)(X)

    method.__name__, method.__doc__ = name, f"Call `{name}` on the best model."
    return available_if(is_offered)(method)


def _of_best_model(name: str) -> property:
    return property(lambda search: getattr(search._best_model(), name), doc=f"The best model's `{name}`.")


class BestModelMethods(MetaEstimatorMixin, BaseEstimator):
    estimator: Any
    refit: bool | str | Callable[[dict[str, Any]], int]
    best_estimator_: Any

    predict = _delegated("predict")
    predict_proba = _delegated("predict_proba")
    predict_log_proba = _delegated("predict_log_proba")
    decision_function = _delegated("decision_function")
    score_samples = _delegated("score_samples")
    transform = _delegated("transform")
    inverse_transform = _delegated("inverse_transform")
    classes_ = _of_best_model("classes_")
    n_features_in_ = _of_best_model("n_features_in_")
    feature_names_in_ = _of_best_model("feature_names_in_")

    def __sklearn_tags__(self) -> Tags:
        if not hasattr(self.estimator, "__sklearn_tags__"):
            return super().__sklearn_tags__()
        tags = deepcopy(get_tags(self.estimator))
        tags.array_api_support, tags.requires_fit = False, True
        return tags

    def _best_model(self) -> Any:
        check_is_fitted(self)
        if not hasattr(self, "best_estimator_"):
            why = "was interrupted before it could fit its winner" if self.refit else "has refit=False"
            raise NotFittedError(f"This search {why}. Fit a model with best_params_.")
        return self.best_estimator_
