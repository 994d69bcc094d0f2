"""`AutoClassifier` and `AutoRegressor`: the best model that a time limit allows."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import RegressorMixin, is_classifier
from sklearn.utils import Tags

from fleetfit.automl.options import AutoOptions
from fleetfit.automl.search import AutoSearch
from fleetfit.data.dataset import Dataset
from fleetfit.data.leaks import column_warnings, row_hashes
from fleetfit.data.roles import Requested
from fleetfit.data.targets import label_vector, regression_target
from fleetfit.errors import DataWarning, InputError, listed, with_keywords
from fleetfit.estimators.base import (
    ModelClassifier,
    ModelEstimator,
    RecordViews,
    SharesClient,
    with_shared_docs,
)
from fleetfit.evaluate.metrics import with_quantile
from fleetfit.evaluate.scoring import Scoring, score_model
from fleetfit.evaluate.thresholds import Floor
from fleetfit.models.model import Model
from fleetfit.models.provenance import Provenance, RowSketch
from fleetfit.search.budget import DEFAULT_SECONDS
from fleetfit.search.session import Session


class BaseAuto(RecordViews, SharesClient, ModelEstimator):
    """Tunes nets and trees within a time limit, and blends the best.

    It takes raw data frames, types their columns and drops ids as `fleetfit.tune` does, and raises that
    function's notes on the data as `DataWarning`. It locks no test rows away: use `tune` for a test score.

    Parameters
    ----------
    timeout : float, "auto" or None, default="auto"
        Seconds in all, blending included. "auto" is 60, or without `n_trials` less if more time is unlikely
        to help; `stop_reason_` is then "converged". None needs `n_trials`.
    scoring : str or callable, default=None
        A metric's name, or a scorer made with `sklearn.metrics.make_scorer`. None is log loss, or RMSE.
    out : path, default=None
        A run folder. The same call resumes the run in it, and a larger limit extends that run.
    n_jobs : int, default=None
        Cores to use, in predicting too. None is all.
    random_state : int or generator, default=None
        With one core and no time limit, one seed gives one result.
    model : {"auto", "net", "boost"}, default="auto"
        All families, or one.
    n_trials : int, default=None
        The most configurations to try.
    cv : int, float or splitter, default=None
        None chooses folds or a holdout from the data's size and the time limit.
    single : bool, default=False
        Give one model, refitted on all rows, in place of a blend.
    max_latency : float, default=None
        The most seconds that predicting 1,000 rows may take, on one core of this machine.
    quantile : float, default=None
        For the regressor: predict this quantile of the target, such as 0.9, and score by its pinball loss.
    min_precision, min_recall : float, default=None
        For a classifier of two classes: choose `threshold_` out of fold, so that the positive class's
        precision or recall stays above this floor. The positive class is a 1, yes or true, else the rarer.
    keep : list of str, default=()
        Columns to use though they look like ids or constants.
    text, categorical : list of str, default=()
        Columns to learn from by their words, or as plain categories. The others are told by their values.
    client : distributed.Client or str, default=None
        A Dask cluster, or its scheduler's address, to run the trials on.
    verbose : int, default=None
        Whether to show progress on standard error. None shows it on a terminal or in a notebook.

    Attributes
    ----------
    best_score_ : float
        The model's out-of-fold score, higher being better. It guided the search, so it is optimistic.
    best_params_ : dict
        Under "blend", each member's trial, family, weight, `params` for the family's own estimator, and the
        `steps` (rounds or epochs) that it kept.
    oof_predictions_ : array
        Each training row's probabilities or value, from the members' models that did not train on it. NaN for
        a row that no fold held out. They steered the search, and are not saved with the model.
    features_ : Schema
        How each column is read, and why any was `dropped`.
    trials_ : data frame
        A row for each trial.
    seconds_, compile_seconds_ : float
        The run's time, and that of the one-time compilation, which the limit leaves out.
    """

    _positive: int | None = None  # the position of the class that the metric measures, if it had to be chosen

    def __init__(
        self,
        timeout: float | Literal["auto"] | None = "auto",
        scoring: Any = None,
        out: str | os.PathLike[str] | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        *,
        model: str = "auto",
        n_trials: int | None = None,
        cv: Any = None,
        single: bool = False,
        max_latency: float | None = None,
        quantile: float | None = None,
        min_precision: float | None = None,
        min_recall: float | None = None,
        keep: Sequence[str] = (),
        text: Sequence[str] = (),
        categorical: Sequence[str] = (),
        client: Any = None,
        verbose: int | None = None,
    ) -> None:
        self.timeout = timeout
        self.scoring = scoring
        self.out = out
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.model = model
        self.n_trials = n_trials
        self.cv = cv
        self.single = single
        self.max_latency = max_latency
        self.quantile = quantile
        self.min_precision = min_precision
        self.min_recall = min_recall
        self.keep = keep
        self.text = text
        self.categorical = categorical
        self.client = client
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, times: Any = None
    ) -> Self:
        """Run the search, or resume it. After Ctrl-C it returns with a blend of the trials so far.

        Parameters
        ----------
        X : pandas, polars or Arrow table, array or sparse matrix
        y : array
        sample_weight : array, optional
            For training, scoring and blending. Rows of weight 0 are left out.
        groups, times : array, optional
            No split parts a group, and none trains on rows later than those that it holds out.
            With `times`, the blend is then refitted on all rows, within the limit.
        """
        if self.timeout is None and self.n_trials is None:
            raise InputError("The automatic search has no end of its own: give timeout or n_trials.")
        options = AutoOptions(
            self.model,
            with_quantile(self.scoring, self.quantile),
            self.cv,
            self.single,
            self.max_latency,
            stops_early=self.timeout == "auto" and self.n_trials is None,
        )
        floor = Floor.of(self.min_precision, self.min_recall)
        timeout = DEFAULT_SECONDS if self.timeout == "auto" else self.timeout
        names = ("n_trials", "n_jobs", "client", "verbose", "random_state")
        with Session(self.out, timeout=timeout, **{name: getattr(self, name) for name in names}) as session:
            data = self._dataset(X, y, sample_weight, groups, times)
            if floor is not None:
                floor.check(data.classes)
            for note in _notes(data):
                warnings.warn(with_keywords(note), DataWarning, stacklevel=2)
            session.check_storable(None)
            search = AutoSearch(session, data, options)
            model = search.run()
            model.origin["params"] |= {use: names for use, names in vars(self._requested()).items() if names}
            model = replace(model, provenance=_provenance(model, data, y, groups, times)).summarising(data)
            if floor is not None:
                model, threshold = floor.applied(model, data, search.held_out)
                model.origin["params"][f"min_{floor.measure}"] = floor.value
                search.surprises += [(threshold.shortfall, UserWarning)] if threshold.shortfall else []
            self.with_model(model)
            self.oof_predictions_ = data.by_given_row(search.held_out, len(np.asarray(y)))
            session.save(self.model_, **search.notes)
            self.record_, self.stop_reason_ = session.finish(search.reason), search.reason
        self.seconds_, self.compile_seconds_ = self.record_.notes["seconds"], session.compile_seconds
        for message, category in search.surprises:
            warnings.warn(message, category, stacklevel=2)
        return self

    @property
    def class_factors_(self) -> np.ndarray | None:
        """For a metric such as F1, the factors on the probabilities when `predict` takes the largest."""
        return self._model().class_factors

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or R², as usual in scikit-learn; or if `scoring` or `quantile` was given, that score."""
        classes = self._model().classes
        if classes is None:
            return score_model(
                self, X, y, sample_weight, Scoring.of(with_quantile(self.scoring, self.quantile) or "r2")
            )
        positive = None if self._positive is None else classes.tolist()[self._positive]
        scoring = Scoring.of(self.scoring or "accuracy").with_positive(positive)
        return score_model(self, X, label_vector(y), sample_weight, scoring)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = self.timeout is not None or self.n_jobs != 1
        return tags

    def _requested(self) -> Requested:
        return Requested.of(keep=self.keep, text=self.text, categorical=self.categorical)

    def _dataset(self, X: Any, y: Any, *by_row: Any) -> Dataset:
        if not is_classifier(self) and (y := regression_target(y)).shape[1:] == (1,):
            y = y[:, 0]
        data = Dataset.typed(X, y, is_classifier(self), *by_row, requested=self._requested())
        # Weights can stand for repeats only where the folds are given, or a row's copies would be parted.
        return data.in_standard_order() if isinstance(self.cv, Iterable) else data


def _provenance(model: Model, data: Dataset, *columns: Any) -> Provenance:
    """A target, groups or times that came as a named column are looked for under that name later."""
    names = zip(("target", "group", "time"), (getattr(each, "name", None) for each in columns), strict=True)
    roles = {role: name for role, name in names if isinstance(name, str) and name}
    metric, positive = model.origin["params"]["scoring"], model.origin["attributes"]["_positive"]
    label = None if positive is None or data.classes is None else data.classes.tolist()[positive]
    return replace(
        model.provenance, roles=roles, metric=metric, positive=label, rows=RowSketch.of(row_hashes(data))
    )


def _notes(data: Dataset) -> Iterator[str]:
    if dropped := [f"{name!r} ({why})" for name, why in data.schema.dropped.items()]:
        yield f"Dropped: {listed(dropped, 8)}. To use one, name it in --keep."
    yield from column_warnings(data, to_drop="leave it out", to_group="groups=", to_order="times=")


class AutoClassifier(BaseAuto, ModelClassifier):
    __doc__ = with_shared_docs(
        BaseAuto,
        "The best blend of nets and trees for a target of classes, within a time limit.",
        """
        >>> from sklearn.datasets import load_wine
        >>> from fleetfit import AutoClassifier
        >>> X, y = load_wine(return_X_y=True, as_frame=True)
        >>> AutoClassifier(timeout=2).fit(X, y).predict_proba(X[:2]).shape
        (2, 3)
        """,
    )


class AutoRegressor(RegressorMixin, BaseAuto):
    __doc__ = with_shared_docs(
        BaseAuto,
        "The best blend of nets and trees for one or more regression targets, within a time limit.",
        """
        >>> from sklearn.datasets import load_diabetes
        >>> from fleetfit import AutoRegressor
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> AutoRegressor(timeout=2, scoring="mae").fit(X, y).predict(X[:2]).shape
        (2,)
        """,
    )
    score = BaseAuto.score

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.model != "boost"
        return tags
