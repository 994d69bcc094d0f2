"""`SearchCV`: a search that is itself an estimator."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

from sklearn.exceptions import FitFailedWarning
from sklearn.utils.validation import check_is_fitted

from fleetfit.evaluate.problem import Problem
from fleetfit.evaluate.scoring import Scoring, classifies, score_model
from fleetfit.search import evaluators
from fleetfit.search.budget import check_limits
from fleetfit.search.delegation import BestModelMethods, RecordViews, SharesClient
from fleetfit.search.runs import run_seed
from fleetfit.search.sitting import Sitting
from fleetfit.search.space import Space
from fleetfit.store.run import Folder, RunStore, opened_store


class SearchCV(RecordViews, SharesClient, BestModelMethods):
    """Search an estimator's parameters by cross-validation, dropping losers early.

    Parameters
    ----------
    estimator : estimator
        A `NetClassifier` or `NetRegressor`, or any scikit-learn estimator or pipeline.
    space : dict or list of dict
        Parameter names and their ranges: `Float`, `Int`, `Choice`, `Layers`, lists, SciPy or Optuna
        distributions, or any object with `rvs`. A list of dicts holds several families.
    sampler : {"auto", "grid", "random", "sobol", "tpe", "de"} or Optuna sampler
    n_trials : int, optional
        The total for the run. With no limit at all, a grid or a space of up to 1000 candidates is tried in
        full, and any other gets 50 trials.
    timeout : float, optional
        Seconds for the whole run, the final fit included.
    trial_timeout : float, optional
        Seconds after which a trial is ended and recorded as failed.
    cv : int, float, splitter or iterable, default=5
        A number of folds (scikit-learn's own), a share of rows for one holdout, a splitter, or index pairs.
    scoring : str, callable, list or dict, optional
        By default, the estimator's `score`. Of several, the first selects unless `refit` names another.
    prune : bool, default=True
        Race the candidates across folds, and across epochs or rounds.
    refit : bool, str or callable, default=True
        Fit the winner on all rows. A callable picks the winner's index from `cv_results_`.
    out : path, optional
        A folder for the record and the model. The same call on the same folder resumes.
    n_jobs : int, optional
        Workers. By default, one for each core.
    verbose : int, optional
        Whether to show progress on standard error. By default, only on a terminal or in a notebook.
    random_state : int or generator, optional
        Seeds the sampler, a holdout, and every model whose own `random_state` is None.
    client : distributed.Client or str, optional
        Evaluate on this Dask cluster, or on the one whose scheduler has this address.
    cache_bytes : int, optional
        Memory for prepared folds. By default 256 MiB, or for data over 100 MB a quarter more than the data.
    honest : bool, default=False
        Stop early on rows split from each fold's training part, and not on the rows that are scored.
    return_train_score : bool, default=False
        Also score each fold's training rows, for `cv_results_`.
    keep_predictions : bool, default=False
        Keep the best trial's out-of-fold predictions.
    keep_fold_model : bool, default=False
        Keep the model that the best trial fitted on one of its folds. With a holdout, that saves the refit.
    log_dir : path, optional
        Write the trials there for TensorBoard's HParams. By default, to a net's own `log_dir`.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_, n_splits_, refit_time_, scorer_
        As in scikit-learn. `best_score_` was used for selection, so it flatters the winner.
    trials_ : DataFrame
    record_ : RunRecord
    stop_reason_ : {"n_trials", "timeout", "exhausted", "interrupted"}
    refitted_ : bool
        False if time ran out, Ctrl-C came first or a net's refit trained badly. `best_estimator_` is then
        one of the winner's fold models.
    seconds_, compile_seconds_ : float
        The run's clock, and the one-time compilation before it.
    oof_predictions_ : ndarray
        With `keep_predictions`: probabilities or values, NaN for rows that no fold held.
    fold_estimator_ : estimator
        With `keep_fold_model`.
    """

    cv_results_: dict[str, Any]
    stop_reason_: str
    refitted_: bool
    _refit_went_wrong: bool

    def __init__(
        self,
        estimator: Any,
        space: Any,
        *,
        sampler: Any = "auto",
        n_trials: int | None = None,
        timeout: float | None = None,
        trial_timeout: float | None = None,
        cv: Any = 5,
        scoring: Any = None,
        prune: bool = True,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        out: Folder | RunStore | None = None,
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
        sample_weight : array-like, optional
            For the model (a pipeline's last step) and the scorers.
        groups, times : array-like, optional
            No split parts a group, and none trains on rows later than those that it holds out.
        **fit_params
            For the estimator's `fit`. Those with a value for each row are split with the rows.
        """
        space = Space(self.space)
        evaluators.check_estimator_and_names(self.estimator, space.names)
        check_limits(self.n_trials, self.timeout, self.trial_timeout)
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        compile_seconds = evaluators.compile_if_needed(self.estimator)
        started = time.monotonic()
        with opened_store(self.out) as store:
            problem = Problem.of(
                X,
                evaluators.target_for(self.estimator, y),
                is_classification=classifies(self.estimator),
                scoring=self._scoring(),
                cv=5 if self.cv is None else self.cv,
                seed=run_seed(store, self.random_state),
                sample_weight=sample_weight,
                groups=groups,
                times=times,
                fit_params=fit_params,
                honest=self.honest,
            )
            is_pairwise = evaluators.is_pairwise(self.estimator)
            problem = replace(problem, is_pairwise=is_pairwise, scores_training_rows=self.return_train_score)
            self.__dict__.update(Sitting(self, space, problem, store, started).run())
        self.compile_seconds_ = compile_seconds
        self._log_to_tensorboard()
        for message, category in self._surprises():
            warnings.warn(message, category, stacklevel=2)
        return self

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The best model's score by the metric that selected it, in scikit-learn's sign."""
        scoring = self._scoring()
        y = evaluators.target_for(self.estimator, y)
        return score_model(self._best_model(), X, y, sample_weight, scoring)

    @property
    def multimetric_(self) -> bool:
        """Whether `cv_results_` has scores by several names."""
        return "mean_test_score" not in self.cv_results_

    @property
    def scorer_(self) -> Any:
        """The scorer, or a dict of them by name if `scoring` lists several."""
        check_is_fitted(self)
        scorers = self._scoring().as_scorers()
        return scorers if isinstance(self.scoring, list | tuple | set | Mapping) else scorers.popitem()[1]

    def _scoring(self) -> Scoring:
        if self.scoring is None:
            return Scoring.of(evaluators.usual_scoring(self.estimator))
        return Scoring.of(self.scoring, self.refit if isinstance(self.refit, str) else None)

    def _log_to_tensorboard(self) -> None:
        log_dir = self.log_dir or (self.estimator.log_dir if evaluators.is_net(self.estimator) else None)
        if log_dir is not None:
            from fleetfit.formats.tensorboard import write_hparams

            write_hparams(self.record_, log_dir)

    def _surprises(self) -> Iterator[tuple[str, type[Warning]]]:
        n_trials = len(self.record_.trials)
        if errors := Counter(trial.error for trial in self.record_.trials if trial.state == "failed"):
            cause = errors.most_common(1)[0][0]
            yield (
                f"{errors.total()} of {n_trials} trials failed. The commonest cause: {cause}",
                FitFailedWarning,
            )
        if self.stop_reason_ == "exhausted" and self.n_trials is not None:
            yield f"The space is exhausted: it has {n_trials} candidates, and all were tried.", UserWarning
        if self.stop_reason_ == "interrupted":
            yield f"The search was interrupted. Its result is the best of {n_trials} trials.", UserWarning
        elif self.refit and not self.refitted_:
            cause = (
                "The final fit trained badly"
                if self._refit_went_wrong
                else "No time was left to refit the winner"
            )
            yield f"{cause}, so the model is that of one of its folds.", UserWarning
