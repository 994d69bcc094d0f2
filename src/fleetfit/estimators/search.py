"""`SearchCV`: a search that is itself an estimator."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, Self

import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fleetfit.errors import FleetfitError, InputError
from fleetfit.estimators.base import RecordViews, SharesClient
from fleetfit.estimators.explaining import Explains
from fleetfit.estimators.routing import routed, router_for
from fleetfit.evaluate.scoring import Scoring, score_model
from fleetfit.learners import lookup
from fleetfit.learners.problem import Problem, make_folds
from fleetfit.models.registry import estimator_name
from fleetfit.search.ranges import Choice
from fleetfit.search.session import Session
from fleetfit.search.space import Space
from fleetfit.search.space_search import Found, SpaceSearch, complete_trial
from fleetfit.store.frames import pareto_frame
from fleetfit.store.run import Folder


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


class BestModelMethods(Explains, MetaEstimatorMixin, BaseEstimator):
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

    def _explained(self) -> Any:
        return self._best_model()

    def _best_model(self) -> Any:
        check_is_fitted(self)
        if not hasattr(self, "best_estimator_"):
            why = "was interrupted before it could fit its winner" if self.refit else "has refit=False"
            raise NotFittedError(f"This search {why}. Fit a model with best_params_.")
        return self.best_estimator_


class SearchCV(RecordViews, SharesClient, BestModelMethods):
    """Search an estimator's parameters by cross-validation, dropping losers early.

    Parameters
    ----------
    estimator : estimator
        A `NetClassifier` or `NetRegressor`, or any scikit-learn estimator or pipeline.
    space : dict or list of dict
        Parameter names and their ranges: `Float`, `Int`, `Choice`, `Layers`, lists, SciPy or Optuna
        distributions, or any object with `rvs`. A list of dicts holds several families.
    sampler : {"auto", "grid", "random", "sobol", "tpe", "de"} or Optuna sampler, default="auto"
    n_trials : int, default=None
        The total for the run, pruned and failed trials included. With no limit at all, a grid or a space of
        up to 1000 candidates is tried in full, and any other gets 50 trials.
    timeout : float, default=None
        Seconds for the whole run, the final fit included.
    trial_timeout : float, default=None
        Seconds after which a trial is ended and recorded as failed.
    cv : int, float, splitter or iterable, default=None
        A number of folds (scikit-learn's own), a share of rows for one holdout, a splitter, or index pairs.
        None is five folds; but with a `timeout` and over 100,000 rows, a holdout of a tenth.
    scoring : str, callable, list or dict, default=None
        By default, the estimator's `score`. Of several, the first selects unless `refit` names another.
    objectives : list of str, default=None
        Search for the trade-offs among several: metrics, keys of `scoring`, "size" (bytes) and "latency"
        (seconds to predict 1,000 rows). The first metric selects `best_estimator_`, unless `refit` names
        another.
    callbacks : list of callable, default=None
        Each is called with every `FinishedTrial`, once it is recorded. One that returns True ends the search.
    prune : bool, default=True
        Race the candidates across folds, and across epochs or rounds.
    refit : bool, str or callable, default=True
        Fit the winner on all rows. A callable picks the winner's index from `cv_results_`.
    out : path, default=None
        A folder for the record and the model. The same call on the same folder resumes.
    n_jobs : int, default=None
        Workers. By default, one for each core; -2 is all but one.
    verbose : int, default=None
        Whether to show progress on standard error. By default, only on a terminal or in a notebook.
    random_state : int or generator, default=None
        Seeds the sampler, a holdout, and every model whose own `random_state` is None, except for LightGBM,
        XGBoost and CatBoost. None is the stored run's seed, or a fresh one.
    client : distributed.Client or str, default=None
        Evaluate on this Dask cluster, or on the one whose scheduler has this address.
    cache_bytes : int, default=None
        Memory for prepared folds. By default 256 MiB, or for a large table a quarter more than the data.
    honest : bool, default=False
        Stop early on rows split from each fold's training part, and not on the rows that are scored.
    return_train_score : bool, default=False
        Also score each fold's training rows, for `cv_results_`.
    keep_predictions : bool, default=False
        Keep the best trial's out-of-fold predictions.
    keep_fold_model : bool, default=False
        Keep the model that the best trial fitted on one of its folds. With a holdout, that saves the refit.
    log_dir : path, default=None
        Write the trials there for TensorBoard's HParams. By default, to a net's own `log_dir`.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_, n_splits_, refit_time_, scorer_
        As in scikit-learn. `best_score_` was used for selection, so it flatters the winner.
    trials_ : DataFrame
    pareto_front_ : DataFrame
        With `objectives`: the trials that no other beats by all of them. It has each one's `number`, a column
        for each objective in its natural sign, and its `params`.
    record_ : RunRecord
    stop_reason_ : {"n_trials", "timeout", "exhausted", "interrupted", "callback"}
    refitted_ : bool
        False if time ran out, Ctrl-C came first or a net's refit trained badly. `best_estimator_` is then
        one of the winner's fold models.
    seconds_, compile_seconds_ : float
        The run's clock, and the one-time compilation before it.
    oof_predictions_ : ndarray
        With `keep_predictions`: probabilities or values, NaN for rows that no fold held.
    fold_estimator_ : estimator
        With `keep_fold_model`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fleetfit import Float, Layers, NetClassifier, SearchCV
    >>> space = {"hidden": Layers(depth=(1, 2), width=(8, 64)), "learning_rate": Float(1e-3, 1e-1, log=True)}
    >>> search = SearchCV(NetClassifier(), space, n_trials=10).fit(*load_wine(return_X_y=True))
    >>> sorted(search.best_params_)
    ['hidden', 'learning_rate']
    """

    cv_results_: dict[str, Any]
    stop_reason_: str
    refitted_: bool
    objectives: Sequence[str] | None = None  # for a search that was stored without these
    callbacks: Sequence[Callable[..., Any]] | None = None
    _positive: Any = None  # the class that its metrics measure, if that had to be chosen

    def __init__(
        self,
        estimator: Any,
        space: Any,
        *,
        sampler: Any = "auto",
        n_trials: int | None = None,
        timeout: float | None = None,
        trial_timeout: float | None = None,
        cv: Any = None,
        scoring: Any = None,
        objectives: Sequence[str] | None = None,
        callbacks: Sequence[Callable[..., Any]] | None = None,
        prune: bool = True,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        out: Folder | None = None,
        n_jobs: int | None = None,
        verbose: int | None = None,
        random_state: Any = None,
        client: Any = None,
        cache_bytes: int | None = None,
        honest: bool = False,
        return_train_score: bool = False,
        keep_predictions: bool = False,
        keep_fold_model: bool = False,
        log_dir: Folder | None = None,
    ) -> None:
        self.estimator = estimator
        self.space = space
        self.sampler = sampler
        self.n_trials = n_trials
        self.timeout = timeout
        self.trial_timeout = trial_timeout
        self.cv = cv
        self.scoring = scoring
        self.objectives = objectives
        self.callbacks = callbacks
        self.prune = prune
        self.refit = refit
        self.out = out
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.client = client
        self.cache_bytes = cache_bytes
        self.honest = honest
        self.return_train_score = return_train_score
        self.keep_predictions = keep_predictions
        self.keep_fold_model = keep_fold_model
        self.log_dir = log_dir

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        times: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Run the search, or resume it. After Ctrl-C it returns with the best so far.

        Parameters
        ----------
        sample_weight : array-like, default=None
            For the model (a pipeline's last step) and the scorers.
        groups, times : array-like, default=None
            No split parts a group, and none trains on rows later than those that it holds out.
        **fit_params
            For the estimator's `fit`. Those with a value for each row are split with the rows.
        """
        space, scoring = Space(self.space), self._scoring()
        lookup.check_estimator_and_names(self.estimator, space.names)
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        metadata = {"sample_weight": sample_weight, "groups": groups, "times": times, **fit_params}
        names = ("n_trials", "timeout", "trial_timeout", "n_jobs", "client", "verbose", "random_state")
        with Session(self.out, **{name: getattr(self, name) for name in names}) as session:
            self._check_storable(session, space)
            session.compile(partial(lookup.compile_for, self.estimator))
            problem = self._problem(session, space, scoring, X, y, metadata)
            found = SpaceSearch(
                session,
                problem,
                self.estimator,
                space,
                self.sampler,
                self.prune,
                self.refit,
                self.keep_predictions,
                self.keep_fold_model,
                callbacks=self.callbacks,
            ).run()
            self._keep(found)
            if found.predictions is not None:  # Only rows of weight 0 are ever left out.
                n_given = len(problem.data if problem.data.origins is None else sample_weight)
                self.oof_predictions_ = problem.data.by_given_row(found.predictions, n_given)
            if found.model is not None:
                _save(session, found)
            self.record_ = session.finish(found.reason)
        self.n_splits_, self._positive = len(problem.folds), problem.scoring.positive
        self.seconds_, self.compile_seconds_ = self.record_.notes["seconds"], session.compile_seconds
        if (
            log_dir := self.log_dir or (self.estimator.log_dir if lookup.is_net(self.estimator) else None)
        ) is not None:
            from fleetfit.io.tensorboard import write_hparams

            write_hparams(self.record_, log_dir)
        for message, category in found.surprises:
            warnings.warn(message, category, stacklevel=2)
        return self

    @property
    def pareto_front_(self) -> pd.DataFrame:
        if self.objectives is None:
            raise AttributeError("A search has a pareto_front_ only if it is given objectives.")
        front = pareto_frame(record := self._record())
        params = dict(zip((trial.number for trial in record.trials), self.cv_results_["params"], strict=True))
        return front.assign(params=[params[number] for number in front["number"]])

    def refit_trial(self, number: int, X: Any, y: Any = None, **metadata: Any) -> Any:
        """Fit any complete trial on all rows as the winner is, for its mean best epoch or round.

        It takes what `fit` takes, and gives a new estimator. The search stays as it is.
        """
        trial, space = complete_trial(record := self._record(), number), Space(self.space)
        with Session(n_jobs=self.n_jobs, random_state=record.notes["seed"]) as session:
            problem = self._problem(session, space, self._scoring(), X, y, metadata)
            return SpaceSearch(session, problem, self.estimator, space).refitted(trial)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The best model's score by the metric that selected it, in scikit-learn's sign."""
        scoring = self._scoring().with_positive(self._positive)
        return score_model(
            self._best_model(), X, lookup.target_for(self.estimator, y), sample_weight, scoring
        )

    @property
    def multimetric_(self) -> bool:
        """Whether `cv_results_` has scores by several names."""
        return "mean_test_score" not in self.cv_results_

    @property
    def scorer_(self) -> Any:
        """The scorer, or a dict of them by name if `scoring` lists several."""
        check_is_fitted(self)
        scorers = self._scoring().with_positive(self._positive).as_scorers()
        return (
            scorers
            if isinstance(self.objectives or self.scoring, list | tuple | set | Mapping)
            else scorers.popitem()[1]
        )

    def get_metadata_routing(self) -> MetadataRouter:
        return router_for(self.estimator, self._scoring(), self.scoring is None and self.objectives is None)

    def _scoring(self) -> Scoring:
        selecting = self.refit if isinstance(self.refit, str) else None
        if self.objectives is not None:
            own = Scoring({}) if self.scoring is None else Scoring.of(self.scoring)
            return own.with_objectives(self.objectives, selecting)
        if self.scoring is None:
            return Scoring.of(lookup.default_scoring(self.estimator))
        return Scoring.of(self.scoring, selecting)

    def _problem(
        self, session: Session, space: Space, scoring: Scoring, X: Any, y: Any, metadata: Mapping[str, Any]
    ) -> Problem:
        is_own_score = self.scoring is None and self.objectives is None
        data, scoring, options = routed(self.estimator, space.names, X, y, scoring, metadata, is_own_score)
        cv = session.default_cv(data) if self.cv is None else self.cv
        return session.problem(
            data,
            scoring,
            make_folds(data, cv, session.seed, shuffle=False),
            cache_bytes=self.cache_bytes,
            honest=self.honest,
            is_pairwise=lookup.is_pairwise(self.estimator),
            scores_training_rows=self.return_train_score,
            **options,
        )

    def _check_storable(self, session: Session, space: Space) -> None:
        """The estimator and each object that the space offers it, as they are before fitting."""
        if session.folder is None or not self.refit:
            return
        ranges = (each.range for family in space.families for each in family)
        choices = [value for each in ranges if isinstance(each, Choice) for value in each.values]
        is_plain = estimator_name(self.estimator) is not None
        parts = None if is_plain else Pipeline([("estimator", clone(self.estimator)), ("choices", choices)])
        try:
            session.check_storable(parts)
        except InputError as error:
            cause = str(error).replace("sklearn.pipeline.Pipeline", type(self.estimator).__name__, 1)
            raise InputError(
                f"{cause} To search without saving a model, set refit=False, or give no out."
            ) from error

    def _keep(self, found: Found) -> None:
        self.cv_results_, self.best_index_, self.stop_reason_ = found.cv_results, found.index, found.reason
        self.best_params_, self.best_score_ = found.cv_results["params"][found.index], found.winner.score
        if self.refit:
            self.refitted_ = found.is_refitted
        if found.model is not None:
            self.best_estimator_, self.refit_time_ = found.model, found.refit_seconds
        if found.fold_model is not None:
            self.fold_estimator_ = found.fold_model


def _save(session: Session, found: Found) -> None:
    """A fold's model never replaces the same trial's refit. One that cannot be saved is still returned."""
    winner = {"number": found.winner.number, "refitted": found.is_refitted}
    if session.store.get("winner") == winner | {"refitted": True} and session.has_model():
        return
    try:
        session.save(found.model, winner=winner)
    except FleetfitError as error:
        warnings.warn(f"The best model was not saved. {error}", stacklevel=3)
