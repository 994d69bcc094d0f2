"""A search over an estimator's parameters: what `SearchCV` and the commands with a space of their own run."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from fleetfit.errors import InputError
from fleetfit.evaluate.pareto import Front
from fleetfit.learners.evaluator import WARM_UP_TRIALS, FitEvaluator
from fleetfit.learners.lookup import learner_for
from fleetfit.learners.problem import Problem
from fleetfit.records import Candidate, Result, RunRecord, Trial, made
from fleetfit.search.callbacks import Callbacks, FinishedTrial
from fleetfit.search.failures import failure_note
from fleetfit.search.pruning import FrontPruner, Pruner
from fleetfit.search.refit import Refit
from fleetfit.search.results import cv_results
from fleetfit.search.samplers import make_sampler
from fleetfit.search.session import Session
from fleetfit.search.space import Space
from fleetfit.store.fingerprint import fixed_settings
from fleetfit.store.run import RunStore
from fleetfit.workers.choice import needs_processes

_DEFAULT_TRIALS = 50
_MAX_DEFAULT_GRID = 1000
_MIN_ROWS_FOR_WARM_UP = 10_000
_SECONDS_TO_TABULATE_A_TRIAL = 5e-5


@dataclass
class Found:
    """What a search over a space ends with. A model or predictions that were not asked for are None."""

    cv_results: dict[str, Any]
    index: int
    winner: Trial
    reason: str
    surprises: list[tuple[str, type[Warning]]]
    model: Any = None
    is_refitted: bool = False
    refit_seconds: float = 0.0
    fold_model: Any = None
    predictions: np.ndarray | None = None


@dataclass
class SpaceSearch:
    """The options are those of `SearchCV`, but for two that leave time for what the caller does next.

    Those are a further refit on `later_rows` rows, and `later_seconds`.
    """

    session: Session
    problem: Problem
    estimator: Any
    space: Space
    sampler: Any = "auto"
    prune: bool = True
    refit: bool | str | Callable[[dict[str, Any]], int] = True
    keep_predictions: bool = False
    keep_fold_model: bool = False
    later_rows: int = 0
    later_seconds: float = 0.0
    callbacks: Any = None
    pick: int | None = None  # the number of the trial to keep, in place of the best

    def run(self) -> Found:
        session, problem, budget = self.session, self.problem, self.session.budget
        budget.n_trials, budget.expected_trials = self._trial_limits()
        objectives = list(problem.scoring.objectives)
        sampler = make_sampler(
            self.sampler,
            self.space,
            session.seed,
            budget.expected_trials,
            budget.timeout is not None,
            objectives,
        )
        callbacks = Callbacks(self.callbacks, self._view, lambda: session.loop.best)
        session.n_workers = int(
            min(session.n_workers, (budget.expected_trials or math.inf) * len(problem.folds))
        )
        evaluator = self._prepare()
        self._predictions: dict[int, list[np.ndarray]] = {}  # of the best trial, by its number
        self._claim()
        # On few rows, looking ahead saves too little to make up for a short run that extends otherwise.
        looks_ahead = (
            not (sampler.is_adaptive or budget.is_timed) and len(problem.data) >= _MIN_ROWS_FOR_WARM_UP
        )
        session.search(
            evaluator,
            sampler,
            pruner=(FrontPruner(objectives) if objectives else Pruner())
            if self.prune and self.space.size > 1
            else None,
            warm_up=min(WARM_UP_TRIALS, budget.expected_trials or WARM_UP_TRIALS) if looks_ahead else 0,
            keep="best" if self.refit or self.keep_fold_model else "none",
            keep_predictions=self.keep_predictions,
            on_trial=self._observe,
            after_trial=callbacks,
            reserve=self._reserve,
        )
        return self._conclude(session.store.read())

    def refitted(self, trial: Trial) -> Any:
        """Any complete trial's model, fitted on all rows as a winner's is."""
        self._prepare()
        model, _ = self._refit.model(
            trial, Candidate(self.space.params(dict(trial.params)), trial.params), None, False
        )
        if model is None:
            raise KeyboardInterrupt
        return model

    def _prepare(self) -> FitEvaluator:
        session, problem = self.session, self.problem
        learner = learner_for(self.estimator, problem, self.space.names, session.threads_each, session.cores)
        evaluator = FitEvaluator(problem, {"": learner})
        has_processes = needs_processes(evaluator, session.n_workers, session.budget.is_timed)
        self._refit = Refit(
            problem, session.budget, evaluator, has_processes, is_net=learner.device is not None
        )
        return evaluator

    def _view(self, trial: Trial) -> FinishedTrial:
        signs = self.problem.scoring.objectives or {"score": 1}
        return FinishedTrial.of(trial, self.space.params(dict(trial.params)), signs)

    def _trial_limits(self) -> tuple[int | None, int | None]:
        """The most trials allowed, and the number expected if it is known."""
        budget, size = self.session.budget, None if self.space.size == math.inf else int(self.space.size)
        if budget.n_trials is not None:
            return budget.n_trials, min(budget.n_trials, size or budget.n_trials)
        if self.sampler == "grid" or (budget.timeout is None and self.space.size <= _MAX_DEFAULT_GRID):
            return None, size
        return (_DEFAULT_TRIALS, _DEFAULT_TRIALS) if budget.timeout is None else (None, None)

    def _claim(self) -> None:
        """The settings are the estimator's own values that any trial relies on, earlier ones too."""
        store, space = self.session.store, self.space
        if store.get("space") != space.describe():
            _check_choices_remain(store, space)
        always_searched = [name for name in space.names if all(name in each for each in space.given)]
        relied_on = {
            *fixed_settings(self.estimator, always_searched),
            *(store.get("settings") if store.has_trials() else ()),
        }
        self.session.claim(
            self.problem,
            type(self.estimator).__name__,
            {name: text for name, text in fixed_settings(self.estimator, ()).items() if name in relied_on},
            space=space.describe(),
            sampler=self.sampler if isinstance(self.sampler, str) else type(self.sampler).__name__,
        )

    def _observe(self, trial: Trial, results: Sequence[Result]) -> None:
        self._refit.observe(results)
        if self.keep_predictions and self.session.loop.would_lead(trial):
            self._predictions = {trial.number: [made(result.predictions) for result in results]}

    def _reserve(self) -> float:
        loop = self.session.loop
        tabulating = _SECONDS_TO_TABULATE_A_TRIAL * loop.counts.total()
        n_refits = bool(self.refit) + self.later_rows / len(self.problem.data)
        return (
            tabulating + self.later_seconds + (n_refits and self._refit.reserve(loop.contenders(), n_refits))
        )

    def _conclude(self, record: RunRecord) -> Found:
        loop, refit = self.session.loop, self._refit
        params = [self.space.params(dict(trial.params)) for trial in record.trials]
        results = cv_results(record.trials, params, len(self.problem.folds), self.problem.scoring.selecting)
        index = self._best_index(record, results)
        winner = record.trials[index]
        found, candidate = (
            Found(results, index, winner, loop.reason, []),
            Candidate(params[index], winner.params),
        )
        is_hurried, fold_model = loop.reason == "interrupted", loop.model_of(winner)
        if self.keep_predictions and (winner.number in self._predictions or not is_hurried):
            by_fold = self._predictions.get(winner.number) or refit.predictions(winner, candidate)
            found.predictions = _by_row(self.problem, by_fold)
        if self.keep_fold_model:
            is_at_hand = fold_model is not None or is_hurried
            found.fold_model = fold_model = fold_model if is_at_hand else refit.fold_model(winner, candidate)
        if self.refit:
            started = time.monotonic()
            found.model, found.is_refitted = refit.model(winner, candidate, fold_model, is_hurried)
            found.refit_seconds = time.monotonic() - started
        found.reason = "interrupted" if refit.was_interrupted else loop.reason
        found.surprises = list(self._surprises(record, found))
        return found

    def _best_index(self, record: RunRecord, results: dict[str, Any]) -> int:
        if not callable(self.refit):
            best = (
                Front(list(record.objectives), record.trials).trials[0] if record.objectives else record.best
            )
            best = best if self.pick is None else complete_trial(record, self.pick)
            return next(index for index, trial in enumerate(record.trials) if trial is best)
        index = self.refit(results)
        if not isinstance(index, int | np.integer) or not 0 <= index < len(record.trials):
            raise InputError(f"refit must give an index into cv_results_, not {index!r}.")
        if (state := record.trials[index].state) != "complete":
            raise InputError(
                f"refit chose a {state} trial. Choose by cv_results_['state'], or set prune=False."
            )
        return int(index)

    def _surprises(self, record: RunRecord, found: Found) -> Iterator[tuple[str, type[Warning]]]:
        n_trials = len(record.trials)
        if note := failure_note(record.trials):
            yield note, FitFailedWarning
        if (
            found.reason == "exhausted"
            and self.session.budget.n_trials is not None
            and self.space.size != math.inf
        ):
            yield f"The space is exhausted: it has {n_trials} candidates, and all were tried.", UserWarning
        if found.reason == "interrupted":
            yield f"The search was interrupted. Its result is the best of {n_trials} trials.", UserWarning
        elif self.refit and not found.is_refitted:
            cause = (
                "The final fit trained badly"
                if self._refit.went_wrong
                else "No time was left to refit the winner"
            )
            yield f"{cause}, so the model is that of one of its folds.", UserWarning


def complete_trial(record: RunRecord, number: Any) -> Trial:
    trial = next((each for each in record.trials if each.number == number), None)
    if trial is None or trial.state != "complete":
        cause = "does not exist" if trial is None else f"is {trial.state}"
        raise InputError(f"Trial {number!r} {cause}. Choose a complete one, such as one of the Pareto front.")
    return trial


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
    totals = np.zeros((len(problem.data), *arrays[0].shape[1:]))
    counts = np.zeros(len(problem.data))
    for fold, predictions in zip(problem.folds, arrays, strict=True):
        totals[fold.val] += predictions
        counts[fold.val] += 1
    return (totals.T / np.where(counts > 0, counts, np.nan)).T
