"""The usual evaluator: it trains, races, times and scores one fit at a time, for any model family."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from fleetfit.errors import FleetfitError
from fleetfit.evaluate.cache import pinning
from fleetfit.evaluate.metrics import Metric
from fleetfit.evaluate.pacing import is_hopeless, pauses
from fleetfit.evaluate.predictions import ModelPredictions, Predictions
from fleetfit.evaluate.problem import Problem, take_rows
from fleetfit.evaluate.protocol import Stop
from fleetfit.evaluate.scoring import Scoring, call_scorer
from fleetfit.records import FINAL, Checkpoints, FoldScore, FoldState, Result, Task


class Fit(ABC):
    """One candidate in training on one fold. A step is an epoch or a boosting round."""

    total_steps: int = 0  # the most it may take; 0 for a model that is fitted in one go
    step: int = 0
    best_step: int = 0
    finished: bool = False

    @abstractmethod
    def advance(self, until: int | None, stop: Stop) -> None:
        """Train up to step `until` (None: to the end), or less if it finishes or is stopped. May raise."""

    @abstractmethod
    def predictions(self) -> Predictions | np.ndarray:
        """On the task's held rows. An array is probabilities for all the problem's classes, or values."""

    @abstractmethod
    def model(self) -> Any:
        """A fitted model that takes rows like the problem's. Asked for only when needed."""

    def pauses(self) -> Sequence[int]:
        """The steps at which a score is worth its cost."""
        return pauses(1, self.total_steps)

    def curves(self) -> Mapping[str, np.ndarray]:
        return {}


class Family(Protocol):
    """A kind of model. It prepares each fold once and starts fits on it, from several threads."""

    @property
    def interruptible(self) -> bool:
        """Whether its fits release the GIL and heed `stop` promptly."""

    def start(self, task: Task) -> Fit: ...


class FitEvaluator:
    """Evaluates candidates of one or more families, found by the name in `Candidate.family`."""

    def __init__(self, problem: Problem, families: Mapping[str, Family]) -> None:
        self._problem = problem
        self._families = families
        self.interruptible = all(family.interruptible for family in families.values())

    def evaluate(self, task: Task, stop: Stop) -> Result:
        started = time.perf_counter()
        try:
            with pinning(self.interruptible):
                return self._run(task, stop, started)
        except (Exception, SystemExit) as error:
            return failure(task, error, time.perf_counter() - started)

    def _run(self, task: Task, stop: Stop, started: float) -> Result:
        if stop.is_set():
            return Result(task.trial, FoldScore(task.fold, "stopped"))
        fit = self._families[task.candidate.family].start(task)
        seconds_to_start = time.perf_counter() - started
        with _after_seconds(task.candidate.fold_seconds, stop) as stop_or_time_up:
            state, checkpoints = self._train(fit, task, stop_or_time_up)
        seconds = time.perf_counter() - started
        if stop.is_set() and not fit.finished:
            outcome = FoldScore(task.fold, "stopped", fit_seconds=seconds, step=fit.step)
            return Result(task.trial, outcome, done=fit.step / max(fit.total_steps, 1))
        result = conclude(self._problem, task, fit, state, checkpoints, seconds)
        return replace(result, seconds_to_start=seconds_to_start)

    def _train(self, fit: Fit, task: Task, stop: Stop) -> tuple[FoldState, Checkpoints]:
        checkpoints: Checkpoints = ()
        if task.pace is not None:
            for step in fit.pauses():
                fit.advance(step, stop)
                if fit.finished or stop.is_set():
                    return "complete", checkpoints
                checkpoints += ((step, main_score(self._problem, task, fit)),)
                if is_hopeless(task.pace, checkpoints, fit.total_steps):
                    return "pruned", checkpoints
        fit.advance(None, stop)
        return "complete", checkpoints


def main_score(problem: Problem, task: Task, fit: Fit) -> float:
    """A paused fit's score by the metric that selects."""
    scoring, held = problem.scoring.only_main(), problem.folds[task.fold].held
    return _scores(problem, scoring, task, held, fit, _predictions(problem, fit))[scoring.selecting]


def conclude(
    problem: Problem, task: Task, fit: Fit, state: FoldState, checkpoints: Checkpoints, fit_seconds: float
) -> Result:
    """The result of a fit that has finished or been given up."""
    steps: dict[str, Any] = {"step": fit.step, "best_step": fit.best_step or fit.step, "curves": fit.curves()}
    if task.fold == FINAL:
        return Result(
            task.trial, FoldScore(FINAL, state, fit_seconds=fit_seconds, **steps), model=fit.model()
        )
    started = time.perf_counter()
    predictions = _predictions(problem, fit)
    scores = _scores(problem, problem.scoring, task, problem.folds[task.fold].held, fit, predictions)
    score = scores[problem.scoring.selecting]
    if not math.isfinite(score):
        return failure(task, FleetfitError(f"The score is {score}."), fit_seconds)
    named = {} if list(scores) == ["score"] else scores
    score_seconds = time.perf_counter() - started
    outcome = FoldScore(
        task.fold, state, score, named, fit_seconds, score_seconds, checkpoints=checkpoints, **steps
    )
    if problem.scores_training_rows and state == "complete":
        outcome = replace(outcome, train_scores=_train_scores(problem, task, fit))
    if state != "complete" or score <= task.keep_above:
        return Result(task.trial, outcome)
    kept = predictions.array if task.keep_predictions else None
    return Result(task.trial, outcome, model=fit.model(), predictions=kept)


def failure(task: Task, error: BaseException, seconds: float = 0.0) -> Result:
    cause = str(error) if isinstance(error, FleetfitError) else f"{type(error).__name__}: {error}"
    return Result(task.trial, FoldScore(task.fold, "failed", fit_seconds=seconds), error=cause)


def _predictions(problem: Problem, fit: Fit) -> Predictions:
    predictions = fit.predictions()
    return predictions if isinstance(predictions, Predictions) else Predictions(predictions, problem.classes)


def _train_scores(problem: Problem, task: Task, fit: Fit) -> dict[str, float]:
    rows = problem.split(task).train
    predictions = ModelPredictions(
        fit.model(), problem.features(task, rows), take_rows(problem.y, rows), problem.classes
    )
    return _scores(problem, problem.scoring, task, rows, fit, predictions)


def _scores(
    problem: Problem, scoring: Scoring, task: Task, rows: np.ndarray, fit: Fit, predictions: Predictions
) -> dict[str, float]:
    weights = problem.weights_of(rows)
    scores = {}
    for name, scorer in scoring.scorers.items():
        if isinstance(scorer, Metric):
            scores[name] = scorer.score(take_rows(problem.truth, rows), predictions, weights)
        else:
            data = problem.features(task, rows), take_rows(problem.y, rows)
            more = problem.on_rows({**problem.groups_and_times, **problem.fit_params}, rows)
            scores |= call_scorer(name, scorer, fit.model(), *data, weights, more)
    if scoring.selecting not in scores:
        raise FleetfitError(f"The scorer gives {', '.join(scores)}. Name the one that selects with `refit`.")
    return scores


@contextmanager
def _after_seconds(seconds: float | None, stop: Stop) -> Iterator[Stop]:
    """A request that is made with `stop`, or when the seconds have passed."""
    if seconds is None:
        yield stop
        return
    either = Stop()
    stop.on_set(either.set)
    timer = threading.Timer(seconds, either.set)
    timer.daemon = True
    timer.start()
    try:
        yield either
    finally:
        timer.cancel()
