"""The evaluator of a sweep: it scores the training rows too, and reads off several epochs from one fit."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleetfit.evaluate.cache import pinning
from fleetfit.evaluate.fits import Family, Fit, conclude, failure, main_score
from fleetfit.evaluate.metrics import Metric
from fleetfit.evaluate.predictions import Predictions
from fleetfit.evaluate.problem import Problem, take_rows
from fleetfit.evaluate.protocol import Stop
from fleetfit.evaluate.scoring import score_model
from fleetfit.records import FoldScore, Result, Task


def score_name(part: str, epoch: int | None) -> str:
    """The key in `FoldScore.scores` of the "train" or "val" score, after that epoch or at the end."""
    return part if epoch is None else f"{part}_at_epoch_{epoch}"


class SweepEvaluator:
    """All candidates share a fold's seed, so that they differ by their parameters alone.

    `epochs_by_trial` lists, in rising order, the epochs after which a trial is scored on the way.
    """

    def __init__(
        self,
        problem: Problem,
        family: Family,
        fold_seeds: Sequence[int],
        epochs_by_trial: Mapping[int, Sequence[int]],
    ) -> None:
        self._problem, self._family = problem, family
        self._fold_seeds, self._epochs_by_trial = fold_seeds, epochs_by_trial
        self.interruptible = family.interruptible

    def evaluate(self, task: Task, stop: Stop) -> Result:
        try:
            with pinning(self.interruptible):
                return self._run(replace(task, seed=self._fold_seeds[task.fold]), stop)
        except (Exception, SystemExit) as error:
            return failure(task, error)

    def _run(self, task: Task, stop: Stop) -> Result:
        started = time.perf_counter()
        fit = self._family.start(task)
        scores = {}
        for epoch in (*self._epochs_by_trial.get(task.trial, ()), None):
            fit.advance(epoch, stop)
            if stop.is_set():
                return Result(task.trial, FoldScore(task.fold, "stopped"))
            scores[score_name("train", epoch)] = self._training_score(task, fit)
            if epoch is not None:
                scores[score_name("val", epoch)] = main_score(self._problem, task, fit)
        result = conclude(self._problem, task, fit, "complete", (), time.perf_counter() - started)
        return replace(result, outcome=replace(result.outcome, scores=scores | {"val": result.outcome.score}))

    def _training_score(self, task: Task, fit: Fit) -> float:
        problem, metric = self._problem, self._problem.scoring.main
        rows = problem.folds[task.fold].train
        weights = problem.weights_of(rows)
        if hasattr(fit, "training_predictions") and isinstance(metric, Metric):
            predictions = Predictions(fit.training_predictions(), problem.classes)
            return metric.score(take_rows(problem.truth, rows), predictions, weights)
        X, y = take_rows(problem.X, rows), take_rows(problem.y, rows)
        return score_model(fit.model(), X, y, weights, problem.scoring)
