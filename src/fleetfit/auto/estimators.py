"""`AutoClassifier` and `AutoRegressor`: the best model that a time limit allows."""

import os
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fleetfit.auto.bare import BareClassifier, BareModel
from fleetfit.auto.blend import Blend
from fleetfit.auto.objective import scoring_for
from fleetfit.auto.sitting import Sitting
from fleetfit.auto.trees.kernels import add_leaves
from fleetfit.data.features import Features
from fleetfit.data.targets import Labels, label_vector, quantity_array
from fleetfit.errors import InputError, unknown_name
from fleetfit.evaluate.problem import Problem
from fleetfit.evaluate.scoring import Scoring, score_model
from fleetfit.formats.model_files import MANIFEST, save_model
from fleetfit.nets.cpu.compilation import ensure_compiled
from fleetfit.search.budget import Budget, check_limits
from fleetfit.search.delegation import RecordViews, SharesClient
from fleetfit.search.runs import run_seed
from fleetfit.store.run import RunStore, opened_store

MODELS = ("auto", "net", "boost")

_STORED_PARAMS = ("timeout", "model", "n_trials", "single", "max_latency")
_UNTIL_PLANNED = [([0], [0])]  # stands for the folds, which are planned once the table is known


def _is_one_net(auto: "BaseAuto") -> bool:
    return auto._has_only_nets() and len(auto.blend_.models) == 1


class BaseAuto(BareModel, RecordViews, SharesClient, BaseEstimator, ABC):
    """Tunes nets and trees within a time limit, and blends the best. It takes raw data frames.

    Parameters
    ----------
    timeout : float or None
        Seconds in all, blending included. None needs `n_trials`.
    scoring : str, callable or None
        A metric's name, or a scorer made with `sklearn.metrics.make_scorer`. None is log loss, or RMSE.
    out : path or None
        A run folder. The same call resumes the run in it, and a larger limit extends that run.
    n_jobs : int or None
        Cores to use, in predicting too. None is all.
    random_state : int, generator or None
        With one core and no time limit, one seed gives one result.
    model : "auto", "net" or "boost"
        All families, or one.
    n_trials : int or None
        The most configurations to try.
    cv : int, float, splitter or None
        None chooses folds or a holdout from the data's size and the time limit.
    single : bool
        Give one model, refitted on all rows, in place of a blend.
    max_latency : float or None
        The most seconds that predicting 1,000 rows may take, on one core of this machine.
    client : distributed.Client, str or None
        A Dask cluster, or its scheduler's address, to run the trials on.
    verbose : int or None
        Whether to show progress on standard error. None shows it on a terminal only.

    Attributes
    ----------
    best_score_ : float
        The model's out-of-fold score, higher being better. It guided the search, so it is optimistic.
    best_params_ : dict
        Under "blend", each member's trial, family, weight and parameters.
    trials_ : data frame
        A row for each trial.
    seconds_, compile_seconds_ : float
        The run's time, and that of the one-time compilation, which the limit leaves out.
    """

    def __init__(
        self,
        timeout: float | None = 60,
        scoring: Any = None,
        out: str | os.PathLike[str] | RunStore | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        *,
        model: str = "auto",
        n_trials: int | None = None,
        cv: Any = None,
        single: bool = False,
        max_latency: float | None = None,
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
        self.client = client
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, times: Any = None
    ) -> Self:
        """Run the search, or resume it. After Ctrl-C it returns with a blend of the trials so far.

        Parameters
        ----------
        X : frame, array or sparse matrix
        y : array
        sample_weight : array, optional
            For training, scoring and blending.
        groups, times : array, optional
            No split parts a group, and none trains on rows later than those that it holds out.
        """
        self._check_params()
        self.compile_seconds_ = compile_for(self.model)
        started = time.monotonic()
        y, classes = self._target(y)
        with opened_store(self.out) as store:
            problem = Problem.of(
                X,
                y,
                is_classification=classes is not None,
                scoring=scoring_for(self.scoring, classes),
                cv=_UNTIL_PLANNED if self.cv is None else self.cv,
                shuffle=True,
                seed=run_seed(store, self.random_state),
                sample_weight=sample_weight,
                groups=groups,
                times=times,
            )
            budget = Budget(store, self.n_trials, self.timeout, started=started)
            sitting = Sitting(self, problem, store, budget)
            self._set_fitted(sitting.features, classes, **vars(sitting.run()))
            self._save(store)
            budget.note(sitting.reason)
            self.record_, self.stop_reason_, self.seconds_ = (
                store.read(),
                sitting.reason,
                store.get("seconds"),
            )
        if self.stop_reason_ == "interrupted":
            message = f"The search was interrupted. Its result is from {len(self.record_.trials)} trials."
            warnings.warn(message, stacklevel=2)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or R², as usual in scikit-learn; or if `scoring` was given, that score."""
        is_classifier = hasattr(self, "classes_")
        scoring = Scoring.of(self.scoring or ("accuracy" if is_classifier else "r2"))
        return score_model(self, X, label_vector(y) if is_classifier else y, sample_weight, scoring)

    @available_if(_is_one_net)
    def to_torch(self) -> Any:
        """A single net as a `torch.nn.Sequential`, as `NetClassifier.to_torch` gives it."""
        from fleetfit.formats.torch_export import torch_module

        net: Any = self.blend_.models[0]
        return torch_module(net)

    @available_if(_is_one_net)
    def to_numbers(self, X: Any) -> np.ndarray:
        """`X` as the input of `to_torch()`'s module."""
        return self.features_.transform(X).joined()

    def to_plain(self) -> dict[str, Any]:
        params = {name: getattr(self, name) for name in _STORED_PARAMS}
        return {
            "params": params | {"scoring": self.scoring if isinstance(self.scoring, str) else None},
            "features": self.features_,
            "classes": getattr(self, "classes_", None),
            "blend": self.blend_,
            "class_factors": self.class_factors_,
            "score": self.best_score_,
            "members": self.best_params_["blend"],
        }

    @classmethod
    def from_plain(cls, state: dict[str, Any]) -> Self:
        return cls(**state.pop("params"))._set_fitted(**state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.sparse = inputs.three_d_array = inputs.allow_nan = inputs.string = True
        tags.non_deterministic = self.timeout is not None or self.n_jobs != 1
        return tags

    @abstractmethod
    def _target(self, y: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """The checked target, and its classes."""

    def _check_params(self) -> None:
        check_limits(self.n_trials, self.timeout, None)
        if self.timeout is None and self.n_trials is None:
            raise InputError("The automatic search has no end of its own: give timeout or n_trials.")
        if self.model not in MODELS:
            raise unknown_name("model", self.model, MODELS)
        latency = self.max_latency
        if latency is not None and not (isinstance(latency, Real) and 0 < latency < np.inf):
            raise InputError(f"max_latency must be a positive number of seconds, not {latency!r}.")

    def _save(self, store: RunStore) -> None:
        """Whoever passed an open store writes the model themselves. An unchanged one is left alone."""
        notes = {"blend": self.best_params_["blend"], "bounds": [bool(self.single), self.max_latency]}
        if store.folder is not None and store is not self.out:
            is_unchanged = all(store.get(name) == value for name, value in notes.items())
            if not (is_unchanged and (store.folder / "model" / MANIFEST).exists()):
                save_model(self, store.folder / "model")
        store.put(**notes)

    def _set_fitted(
        self,
        features: Features,
        classes: np.ndarray | None,
        blend: Blend,
        class_factors: np.ndarray | None,
        score: float,
        members: list[dict[str, Any]],
    ) -> Self:
        self.features_, self.blend_, self.class_factors_ = features, blend, class_factors
        self.best_score_, self.best_params_ = score, {"blend": members}
        self.n_features_in_ = len(features.kinds)
        self.__dict__.pop("feature_names_in_", None)
        if features.names is not None:
            self.feature_names_in_ = np.array(features.names, object)
        if classes is not None:
            self.classes_ = classes
        return self

    def _predict(self, X: Any, then: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        check_is_fitted(self, "blend_")
        return super()._predict(X, then)


class AutoClassifier(ClassifierMixin, BareClassifier, BaseAuto):
    __doc__ = BaseAuto.__doc__
    plain_kind: ClassVar[str] = "auto_classifier"
    score = BaseAuto.score

    def _target(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        labels = label_vector(y)
        return labels, Labels.learn(labels)[0].classes


class AutoRegressor(RegressorMixin, BaseAuto):
    __doc__ = BaseAuto.__doc__
    plain_kind: ClassVar[str] = "auto_regressor"
    score = BaseAuto.score

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.model != "boost"
        return tags

    def _target(self, y: Any) -> tuple[np.ndarray, None]:
        values = quantity_array(y)
        return values[:, 0] if values.shape[1:] == (1,) else values, None


def compile_for(model: str) -> float:
    """Compile or load the kernels that the model's families need. Gives the seconds that this took."""
    started = time.monotonic()
    if model != "boost":
        ensure_compiled()
    if model != "net":
        add_leaves()
    return time.monotonic() - started
