"""The evaluator: it trains, prunes, times and scores fits for any learner, one at a time or in fleets."""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from fleetfit.data.table import take_rows
from fleetfit.engines.nets.formulas.racing import falls_behind
from fleetfit.engines.nets.race import Race
from fleetfit.errors import FleetfitError
from fleetfit.evaluate import costs
from fleetfit.evaluate.metrics import Metric
from fleetfit.evaluate.predictions import ModelPredictions, Predictions
from fleetfit.evaluate.scoring import Scoring, call_scorer
from fleetfit.learners.base import Fit, Learner
from fleetfit.learners.memory import pinning
from fleetfit.learners.problem import Problem, on_rows
from fleetfit.records import (
    FINAL,
    Checkpoints,
    Deferred,
    FoldScore,
    FoldState,
    PruningContext,
    Result,
    Stop,
    Task,
)

if TYPE_CHECKING:
    from fleetfit.engines.nets.fleet import Fleet
    from fleetfit.engines.nets.training import Training

# Until this many trials have ended, the leader is weak and few candidates are far behind it.
WARM_UP_TRIALS = 10

# An evaluation under way. It yields a net before training it, so that a fleet can do that first.
type Steps[Value] = Generator[Training, None, Value]


class FitEvaluator:
    """Evaluates candidates of one or more families, found by the name in `Candidate.family`.

    Attributes
    ----------
    device : str or None
        Where `evaluate_many` trains its nets. None if it has no nets to train.
    """

    def __init__(self, problem: Problem, learners: Mapping[str, Learner]) -> None:
        self._problem, self._learners = problem, learners
        self.interruptible = all(learner.interruptible for learner in learners.values())
        self.device = next((learner.device for learner in learners.values() if learner.device), None)

    def folds_at_once(self) -> int:
        return min([learner.folds_at_once() for learner in self._learners.values()])

    def evaluate(self, task: Task, stop: Stop) -> Result:
        with pinning(self.interruptible):
            steps = self._steps(task, stop)
            try:
                while True:
                    next(steps)
            except StopIteration as end:
                return end.value

    def evaluate_many(
        self, fleet: "Fleet", take: Callable[[], tuple[Task, Stop] | None]
    ) -> Iterator[list[Result]]:
        """Takes tasks whenever the fleet has room, until none is left. Each gets the result of `evaluate`."""
        aboard: dict[Training, Steps[Result]] = {}

        def go_on(steps: Steps[Result]) -> Result | None:
            try:
                while (training := next(steps)).recipe.device != fleet.device or training.has_arrived:
                    pass
            except StopIteration as end:
                return end.value
            aboard[training] = steps
            fleet.add(training)
            return None

        while True:
            while fleet.has_room() and (order := take()):
                if result := go_on(self._steps(*order)):
                    yield [result]
            if not aboard:
                return
            yield [result for each in fleet.advance() if (result := go_on(aboard.pop(each)))]

    def _steps(self, task: Task, stop: Stop) -> Steps[Result]:
        started = time.perf_counter()
        if stop.is_set():
            return Result(task.trial, FoldScore(task.fold, "stopped"))
        try:
            return (yield from self._run(task, stop, started))
        except (Exception, SystemExit) as error:
            return failure(task, error, time.perf_counter() - started)

    def _run(self, task: Task, stop: Stop, started: float) -> Steps[Result]:
        fit = self._learners[task.candidate.family].start(task)
        seconds_to_start = time.perf_counter() - started
        if task.candidate.fold_seconds is None:
            state, checkpoints, score = yield from self._train(fit, task, stop)
        else:
            stop_or_time_up, timer = _after_seconds(task.candidate.fold_seconds, stop)
            try:
                state, checkpoints, score = yield from self._train(fit, task, stop_or_time_up)
            finally:
                timer.cancel()
        seconds = seconds_of(fit, started, seconds_to_start)
        if not fit.finished and stop.is_set():
            outcome = FoldScore(task.fold, "stopped", fit_seconds=seconds, step=fit.step)
            return Result(task.trial, outcome, done=fit.step / max(fit.total_steps, 1))
        return conclude(self._problem, task, fit, state, checkpoints, seconds, seconds_to_start, score)

    def _train(self, fit: Fit, task: Task, stop: Stop) -> Steps[tuple[FoldState, Checkpoints, float | None]]:
        """Also gives the fit's last score, if its engine has worked that out."""
        context = task.pruning
        if context is not None and context.by_size and (size := fit.size()) is not None:
            context = next((each for least, each in reversed(context.by_size) if size >= least), context)
        race = _NO_RACE if context is None else race_of(context, tuple(fit.pauses()), fit.total_steps)
        needs_only_score = len(self._problem.scoring.scorers) == 1
        needs_only_score &= not task.keep_predictions or (task.may_defer and fit.is_light)
        if fit.enter_race(race, needs_only_score) and (training := fit.training):
            yield from advanced(fit, None, stop)
            state: FoldState = "pruned" if training.pruned else "complete"
            return (
                state,
                training.checkpoints if race.pauses else (),
                training.score if needs_only_score else None,
            )
        checkpoints: Checkpoints = ()
        for step, bar, reach in race.pauses:
            yield from advanced(fit, step, stop)
            if fit.finished or stop.is_set():
                return "complete", checkpoints, None
            score, earlier = main_score(self._problem, task, fit), checkpoints[-1][1] if checkpoints else 0.0
            checkpoints += ((step, score),)
            if falls_behind(score, earlier, bar, reach, race.margin, race.goal, race.is_settled):
                return "pruned", checkpoints, None
        yield from advanced(fit, None, stop)
        return "complete", checkpoints, None


def advanced(fit: Fit, until: int | None, stop: Stop) -> Steps[None]:
    if fit.training is not None:
        fit.training.aim(min(until or fit.total_steps, fit.total_steps), stop)
        yield fit.training
    fit.advance(until, stop)


def seconds_of(fit: Fit, started: float, seconds_to_start: float) -> float:
    """The time that a net spent waiting for others in its fleet is not its own."""
    return time.perf_counter() - started if fit.training is None else seconds_to_start + fit.training.seconds


def main_score(problem: Problem, task: Task, fit: Fit) -> float:
    """A paused fit's score by the metric that selects."""
    scoring, val = problem.scoring.only_main(), problem.folds[task.fold].val
    return _scores(problem, scoring, task, val, fit, _predictions(problem, fit))[scoring.selecting]


def conclude(
    problem: Problem,
    task: Task,
    fit: Fit,
    state: FoldState,
    checkpoints: Checkpoints,
    fit_seconds: float,
    seconds_to_start: float = 0.0,
    score: float | None = None,
) -> Result:
    """The result of a fit that has finished or been given up. With `score`, it needs no other."""
    course = fit.step, fit.best_step or fit.step, checkpoints, fit.curves()
    if task.fold == FINAL:
        outcome = FoldScore(FINAL, state, math.nan, {}, fit_seconds, 0.0, *course)
        return Result(task.trial, outcome, seconds_to_start=seconds_to_start, model=fit.model())
    scores, score_seconds, predictions = {}, 0.0, None
    if score is None:
        started, predictions = time.perf_counter(), _predictions(problem, fit)
        scores = _scores(problem, problem.scoring, task, problem.folds[task.fold].val, fit, predictions)
        score, score_seconds = scores[problem.scoring.selecting], time.perf_counter() - started
    elif problem.scoring.selecting != "score":
        scores = {problem.scoring.selecting: score}
    if not math.isfinite(score):
        return failure(task, FleetfitError(f"The score is {score}."), fit_seconds)
    named, is_complete = {} if list(scores) == ["score"] else scores, state == "complete"
    on_training_rows = (
        train_scores(problem, task, fit) if problem.scores_training_rows and is_complete else {}
    )
    outcome = FoldScore(
        task.fold, state, score, named, fit_seconds, score_seconds, *course, on_training_rows, fit.settled()
    )
    model: Any = None
    kept: Any = None
    if is_complete and score > task.keep_above:
        model = Deferred(fit.model) if task.may_defer and fit.is_light else fit.model()
    if is_complete and task.keep_predictions:
        kept = Deferred(fit.predictions) if predictions is None else predictions.array
    return Result(task.trial, outcome, None, 0.0, seconds_to_start, model, kept)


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
        elif scorer is costs.size:
            scores[name] = costs.size(fit.model()) if (size := fit.size()) is None else -size
        else:
            data = problem.features(task, rows), take_rows(problem.data.y, rows)
            metadata = on_rows(problem.score_params[name], rows, len(problem.data))
            scores |= call_scorer(name, scorer, fit.model(), *data, metadata)
    if scoring.selecting not in scores:
        raise FleetfitError(f"The scorer gives {', '.join(scores)}. Name the one that selects with `refit`.")
    return scores


def _after_seconds(seconds: float, stop: Stop) -> tuple[Stop, threading.Timer]:
    """A request that is made with `stop`, or by a timer when the seconds have passed."""
    either = Stop()
    stop.on_set(either.set)
    timer = threading.Timer(seconds, either.set)
    timer.daemon = True
    timer.start()
    return either, timer


_NO_RACE = Race()


def race_of(context: PruningContext, steps: tuple[int, ...], total: int) -> Race:
    """For a fit that pauses at these steps."""
    is_settled = context.n_trials >= WARM_UP_TRIALS
    return Race(_hurdles(context.leaders, steps, total), context.margin, context.goal, is_settled)


@lru_cache(64)
def _hurdles(
    leaders: tuple[Checkpoints, ...], steps: tuple[int, ...], total: int
) -> tuple[tuple[int, float, float], ...]:
    """From the second pause on, the bar is the least score of the leaders at that step.

    Learning curves flatten against the logarithm of the step, so a straight line on that scale is a generous
    forecast of the gain that is still to come.
    """
    later = [
        (
            step,
            min((score_at(leader, step) for leader in leaders), default=-math.inf),
            math.log(total / step) / math.log(step / earlier),
        )
        for earlier, step in pairwise(steps)
    ]
    return ((steps[0], -math.inf, 0.0), *later) if steps else ()


def score_at(checkpoints: Checkpoints, step: int) -> float:
    """The score at the last checkpoint up to `step`; minus infinity if there is none."""
    return next((score for at, score in reversed(checkpoints) if at <= step), -math.inf)
