"""One call of `SearchCV.fit`: it puts the parts of a search together, runs them, and picks the winner."""

import math
import time
import warnings
from collections.abc import Sequence
from contextlib import closing
from importlib import import_module
from typing import Any

import numpy as np

from fleetfit.errors import FleetfitError, InputError
from fleetfit.evaluate.cache import count_bytes, is_large, release_free_memory
from fleetfit.evaluate.fits import FitEvaluator
from fleetfit.evaluate.pacing import OPENING_TRIALS
from fleetfit.evaluate.problem import Problem
from fleetfit.formats.foreign import ByState
from fleetfit.formats.model_files import MANIFEST, save_model
from fleetfit.io.limits import count_workers
from fleetfit.records import Candidate, Result, RunRecord, Trial
from fleetfit.search import evaluators
from fleetfit.search.budget import Budget
from fleetfit.search.loop import Loop
from fleetfit.search.proposers import make_proposer
from fleetfit.search.racing import Race
from fleetfit.search.ranges import Choice
from fleetfit.search.results import cv_results
from fleetfit.search.runs import claim
from fleetfit.search.space import Space
from fleetfit.search.winner import Refit
from fleetfit.store.run import RunStore
from fleetfit.workers.choice import cores_each, needs_processes, open_workers

_USUAL_TRIALS = 50
_LARGEST_USUAL_GRID = 1000
_SECONDS_TO_TABULATE_A_TRIAL = 5e-5


class Sitting:
    """`options` is the `SearchCV`, whose parameters are read and nothing else."""

    def __init__(self, options: Any, space: Space, problem: Problem, store: RunStore, started: float) -> None:
        self._options, self._space, self._problem, self._store = options, space, problem, store
        n_trials, n_expected = _trial_limits(options, space)
        self._budget = Budget(store, n_trials, options.timeout, options.trial_timeout, started)
        self._budget.expected_trials = n_expected
        self._proposer = make_proposer(options.sampler, space, problem.seed, n_expected)
        self._n_workers = int(min(_most_workers(options), (n_expected or math.inf) * len(problem.folds)))
        threads = 1 if options.client else cores_each(self._n_workers)
        self._family = evaluators.family_of(
            options.estimator, problem, space.names, threads, options.cache_bytes, options.prune
        )
        self._evaluator = FitEvaluator(problem, {"": self._family})
        has_processes = needs_processes(self._evaluator, self._n_workers, self._budget.is_timed)
        is_net = evaluators.is_net(options.estimator)
        self._refit = Refit(problem, self._budget, self._evaluator, has_processes, is_net)
        self._predictions: dict[int, list[np.ndarray]] = {}  # of the best trial, by its number
        self._is_saved_by_skops = not (is_net or ByState.takes(options.estimator))
        self._loop: Loop

    def run(self) -> dict[str, Any]:
        """The search's fitted attributes."""
        self._claim()
        if is_large(count_bytes(self._problem.X)):
            release_free_memory()  # that of splitting the rows
        self._search()
        self._loop.require_best()
        record = self._store.read()
        params = [self._space.params(dict(trial.params)) for trial in record.trials]
        results = cv_results(record.trials, params, len(self._problem.folds), self._problem.scoring.selecting)
        index = self._best_index(record, results)
        winner = record.trials[index]
        fitted = self._finish(winner, Candidate(params[index], winner.params))
        reason = "interrupted" if self._refit.was_interrupted else self._loop.reason
        self._budget.note(reason)
        return fitted | {
            "cv_results_": results,
            "best_index_": index,
            "best_params_": params[index],
            "best_score_": winner.score,
            "n_splits_": len(self._problem.folds),
            "record_": RunRecord(self._store.notes(), record.trials),
            "stop_reason_": reason,
            "seconds_": self._store.get("seconds"),
        }

    def _claim(self) -> None:
        options, space = self._options, self._space
        if self._store.get("space") != space.describe():
            _check_choices_remain(self._store, space)
        claim(
            self._store,
            self._problem,
            estimator=type(options.estimator).__name__,
            settings=self._settings(),
            space=space.describe(),
            sampler=options.sampler if isinstance(options.sampler, str) else type(options.sampler).__name__,
        )

    def _settings(self) -> dict[str, str]:
        """The estimator's own values that any trial relies on, in this sitting or in an earlier one."""
        estimator, families = self._options.estimator, self._space.given
        always_searched = [name for name in self._space.names if all(name in each for each in families)]
        relied_on = {*evaluators.fixed_settings(estimator, always_searched)}
        if self._store.has_trials():
            relied_on |= self._store.get("settings", {}).keys()
        return {
            name: text for name, text in evaluators.fixed_settings(estimator, ()).items() if name in relied_on
        }

    def _search(self) -> None:
        options, problem, budget = self._options, self._problem, self._budget
        needs_model = options.refit or options.keep_fold_model
        may_queue, safe_tasks = budget.trial_timeout is None, self._tasks_left() if self._is_safe() else None
        workers = open_workers(
            self._evaluator, self._n_workers, options.client, budget.is_timed, may_queue, safe_tasks
        )
        with closing(workers):
            self._loop = Loop(
                self._proposer,
                workers,
                self._store,
                budget,
                n_folds=len(problem.folds),
                seed=problem.seed,
                race=Race() if options.prune and self._space.size > 1 else None,
                heat=self._heat(),
                folds_at_once=None if options.client else self._family.folds_at_once,
                keep="all" if options.keep_predictions else "best" if needs_model else "none",
                on_trial=self._observe,
                reserve=self._reserve,
                verbose=options.verbose,
            )
            self._loop.run()

    def _is_safe(self) -> bool:
        """Whether fits can do without a process of their own: none has to be ended, and none should crash."""
        options = self._options
        parameters = [each for family in self._space.families for each in family]
        ranges = [each.range.values if isinstance(each.range, Choice) else each.given for each in parameters]
        is_small = not is_large(count_bytes(self._problem.X))
        is_stock = evaluators.is_stock([options.estimator, options.scoring, ranges])
        return is_small and is_stock and not self._budget.is_timed

    def _tasks_left(self) -> float:
        """Roughly: a race ends most trials well before their last fold."""
        n_folds = len(self._problem.folds)
        trials = (self._budget.expected_trials or math.inf) - self._store.count_trials()
        return trials * ((1 + n_folds) / 2 if self._options.prune else n_folds)

    def _heat(self) -> int:
        """A stored run with one worker cannot look ahead: resuming must give what going on would have."""
        must_resume_exactly = self._store.folder and self._n_workers == 1 and self._options.client is None
        if not self._proposer.is_blind or must_resume_exactly or self._budget.is_timed:
            return 0
        return min(OPENING_TRIALS, self._budget.expected_trials or OPENING_TRIALS)

    def _observe(self, trial: Trial, results: Sequence[Result]) -> None:
        self._refit.observe(results)
        will_save = self._store.folder and self._options.refit and self._budget.timeout
        if trial.state == "complete" and will_save and self._is_saved_by_skops:
            # It is too slow to leave until the limit.
            import_module("skops.io")
        if self._options.keep_predictions and self._loop.would_lead(trial):
            self._predictions = {trial.number: [result.predictions for result in results]}

    def _reserve(self) -> float:
        tabulating = _SECONDS_TO_TABULATE_A_TRIAL * self._loop.counts.total()
        return tabulating + (self._refit.reserve(self._loop.contenders()) if self._options.refit else 0.0)

    def _best_index(self, record: RunRecord, results: dict[str, Any]) -> int:
        if not callable(self._options.refit):
            best = record.best
            return next(index for index, trial in enumerate(record.trials) if trial is best)
        index = self._options.refit(results)
        if not isinstance(index, int | np.integer) or not 0 <= index < len(record.trials):
            raise InputError(f"refit must give an index into cv_results_, not {index!r}.")
        if (state := record.trials[index].state) != "complete":
            raise InputError(
                f"refit chose a {state} trial. Choose by cv_results_['state'], or set prune=False."
            )
        return int(index)

    def _finish(self, winner: Trial, candidate: Candidate) -> dict[str, Any]:
        is_hurried = self._loop.reason == "interrupted"
        fitted: dict[str, Any] = {}
        if self._options.keep_predictions and not is_hurried:
            by_fold = self._predictions.get(winner.number) or self._refit.predictions(winner, candidate)
            fitted["oof_predictions_"] = _by_row(self._problem, by_fold)
        fold_model = self._loop.model_of(winner)
        if self._options.keep_fold_model and (fold_model is not None or not is_hurried):
            fold_model = self._refit.fold_model(winner, candidate) if fold_model is None else fold_model
            fitted["fold_estimator_"] = fold_model
        if not self._options.refit:
            return fitted
        started = time.monotonic()
        model, is_refitted = self._refit.model(winner, candidate, fold_model, is_hurried)
        if model is not None:
            fitted |= {"best_estimator_": model, "refit_time_": time.monotonic() - started}
            self._save(model, {"number": winner.number, "refitted": is_refitted})
        return fitted | {"refitted_": is_refitted, "_refit_went_wrong": self._refit.went_wrong}

    def _save(self, model: Any, winner: dict[str, Any]) -> None:
        """Whoever passed an open store writes the model themselves."""
        folder = self._store.folder
        if folder is not None and self._options.out is not self._store:
            saved = self._store.get("winner") if (folder / "model" / MANIFEST).exists() else None
            if saved and saved["number"] == winner["number"] and saved["refitted"] >= winner["refitted"]:
                return
            try:
                save_model(model, folder / "model")
            except FleetfitError as error:
                warnings.warn(f"The best model was not saved. {error}", stacklevel=5)
                return
        self._store.put(winner=winner)


def _most_workers(options: Any) -> int:
    """A thread waits for each net on a GPU, so a full card takes many more threads than there are cores."""
    if options.client is None and evaluators.is_net(options.estimator) and options.estimator.device == "cuda":
        from fleetfit.nets.gpu.card import nets_at_once

        full_card = nets_at_once()
        if options.n_jobs in (None, -1):
            return full_card
    return count_workers(options.n_jobs)


def _trial_limits(options: Any, space: Space) -> tuple[int | None, int | None]:
    """The most trials allowed, and the number expected if it is known."""
    size = None if space.size == math.inf else int(space.size)
    if options.n_trials is not None:
        return options.n_trials, min(options.n_trials, size or options.n_trials)
    if options.sampler == "grid" or (options.timeout is None and space.size <= _LARGEST_USUAL_GRID):
        return None, size
    return (_USUAL_TRIALS, _USUAL_TRIALS) if options.timeout is None else (None, None)


def _check_choices_remain(store: RunStore, space: Space) -> None:
    """A recorded trial may still win, so it must be possible to build it from its labels."""
    parameters = [parameter for family in space.families for parameter in family]
    for trial in store.trials():
        for name, value in trial.params.items():
            if isinstance(value, str) and not any(
                each.name == name and value in each.range for each in parameters
            ):
                raise InputError(
                    f"Cannot resume the run in {store.folder}: its trial {trial.number} has {name}={value}, "
                    "which the space no longer offers. Put that choice back, or use another folder."
                )


def _by_row(problem: Problem, by_fold: Sequence[np.ndarray | None]) -> np.ndarray:
    """The mean over the folds that held each row."""
    arrays = [predictions for predictions in by_fold if predictions is not None]
    if len(arrays) < len(by_fold):
        raise InputError("keep_predictions needs a regressor, or a classifier with predict_proba.")
    totals = np.zeros((len(problem.rows), *arrays[0].shape[1:]))
    counts = np.zeros(len(problem.rows))
    for fold, predictions in zip(problem.folds, arrays, strict=True):
        totals[fold.held] += predictions
        counts[fold.held] += 1
    return (totals.T / np.where(counts > 0, counts, np.nan)).T
