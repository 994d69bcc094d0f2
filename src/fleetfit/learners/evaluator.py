"""The evaluator: it trains, prunes, times and scores one fit at a time, for any learner."""

import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from fleetfit.data.table import take_rows
from fleetfit.errors import FleetfitError
from fleetfit.evaluate.metrics import Metric
from fleetfit.evaluate.predictions import ModelPredictions, Predictions
from fleetfit.evaluate.scoring import Scoring, call_scorer
from fleetfit.learners.base import Fit, Learner
from fleetfit.learners.memory import pinning
from fleetfit.learners.problem import Problem, on_rows
from fleetfit.records import FINAL, Checkpoints, FoldScore, FoldState, PruningContext, Result, Stop, Task

# Until this many trials have ended, the leader is weak and few candidates are far behind it.
WARM_UP_TRIALS = 10


class FitEvaluator:
    """Evaluates candidates of one or more families, found by the name in `Candidate.family`."""

    def __init__(self, problem: Problem, learners: Mapping[str, Learner]) -> None:
        self._problem, self._learners = problem, learners
        self.interruptible = all(learner.interruptible for learner in learners.values())

    def folds_at_once(self) -> int:
        return min(learner.folds_at_once() for learner in self._learners.values())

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
        fit = self._learners[task.candidate.family].start(task)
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
        if task.pruning is not None:
            for step in fit.pauses():
                fit.advance(step, stop)
                if fit.finished or stop.is_set():
                    return "complete", checkpoints
                checkpoints += ((step, main_score(self._problem, task, fit)),)
                if should_prune(task.pruning, checkpoints, fit.total_steps):
                    return "pruned", checkpoints
        fit.advance(None, stop)
        return "complete", checkpoints


def main_score(problem: Problem, task: Task, fit: Fit) -> float:
    """A paused fit's score by the metric that selects."""
    scoring, val = problem.scoring.only_main(), problem.folds[task.fold].val
    return _scores(problem, scoring, task, val, fit, _predictions(problem, fit))[scoring.selecting]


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
    scores = _scores(problem, problem.scoring, task, problem.folds[task.fold].val, fit, predictions)
    score = scores[problem.scoring.selecting]
    if not math.isfinite(score):
        return failure(task, FleetfitError(f"The score is {score}."), fit_seconds)
    named = {} if list(scores) == ["score"] else scores
    score_seconds = time.perf_counter() - started
    outcome = FoldScore(
        task.fold, state, score, named, fit_seconds, score_seconds, checkpoints=checkpoints, **steps
    )
    if problem.scores_training_rows and state == "complete":
        outcome = replace(outcome, train_scores=train_scores(problem, task, fit))
    if state != "complete":
        return Result(task.trial, outcome)
    kept = predictions.array if task.keep_predictions else None
    return Result(
        task.trial, outcome, model=fit.model() if score > task.keep_above else None, predictions=kept
    )


def failure(task: Task, error: BaseException, seconds: float = 0.0) -> Result:
    cause = str(error) if isinstance(error, FleetfitError) else f"{type(error).__name__}: {error}"
    return Result(task.trial, FoldScore(task.fold, "failed", fit_seconds=seconds), error=cause)


def _predictions(problem: Problem, fit: Fit) -> Predictions:
    predictions = fit.predictions()
    return (
        predictions
        if isinstance(predictions, Predictions)
        else Predictions(predictions, problem.data.classes)
    )


def train_scores(problem: Problem, task: Task, fit: Fit) -> dict[str, float]:
    """By every metric, on the rows that the fit was given."""
    rows, data = problem.split(task).train, problem.data
    if (outputs := fit.training_predictions()) is not None:
        return _scores(problem, problem.scoring, task, rows, fit, Predictions(outputs, data.classes))
    predictions = ModelPredictions(
        fit.model(), problem.features(task, rows), take_rows(data.y, rows), data.classes
    )
    return _scores(problem, problem.scoring, task, rows, fit, predictions)


def _scores(
    problem: Problem, scoring: Scoring, task: Task, rows: np.ndarray, fit: Fit, predictions: Predictions
) -> dict[str, float]:
    weights = problem.weights_of(rows)
    scores = {}
    for name, scorer in scoring.scorers.items():
        if isinstance(scorer, Metric):
            scores[name] = scorer.score(take_rows(problem.data.encoded, rows), predictions, weights)
        else:
            data = problem.features(task, rows), take_rows(problem.data.y, rows)
            metadata = on_rows(problem.score_params[name], rows, len(problem.data))
            scores |= call_scorer(name, scorer, fit.model(), *data, metadata)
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


def should_prune(context: PruningContext, checkpoints: Checkpoints, total: int) -> bool:
    """Whether a fit trails every leader at this step, and would not reach the goal at its present pace.

    Both must hold, so that a slow starter that is still improving goes on. Learning curves flatten against
    the logarithm of the step, so a straight line on that scale is a generous forecast.
    """
    if len(checkpoints) < 2 or not context.leaders:
        return False
    (earlier_step, earlier), (step, score) = checkpoints[-2:]
    if score + context.margin >= min(score_at(leader, step) for leader in context.leaders):
        return False
    if score == earlier and context.n_trials < WARM_UP_TRIALS:
        return False  # accuracy can lie flat while a model gathers speed
    gain = max(score - earlier, 0.0) / math.log(step / earlier_step)
    return score + gain * math.log(total / step) < context.goal


def score_at(checkpoints: Checkpoints, step: int) -> float:
    """The score at the last checkpoint up to `step`; minus infinity if there is none."""
    return next((score for at, score in reversed(checkpoints) if at <= step), -math.inf)
