"""The winner's model: refitted on all rows if the time limit allows, else one of its fold models."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from statistics import fmean
from typing import Any

from fleetfit.errors import FleetfitError
from fleetfit.evaluate.problem import Problem
from fleetfit.evaluate.protocol import Evaluator
from fleetfit.records import FINAL, Candidate, FoldScore, Result, Task, Trial
from fleetfit.search.budget import Budget
from fleetfit.search.loop import fit_seed
from fleetfit.workers.choice import open_workers
from fleetfit.workers.processes import SECONDS_TO_START
from fleetfit.workers.threads import ThreadWorkers

_SAFETY_FACTOR = 1.3
_LARGEST_SHARE_OF_LIMIT = 1 / 3
_GRACE_SECONDS = 0.4  # a time limit holds to within a second
_SECONDS_AFTER_CTRL_C = 0.6


class Refit:
    """Plans the time for the final fit, and makes it, on this machine and with all its cores.

    A short fit runs in a thread. With `has_processes`, a long one gets a process, which can be ended.
    """

    def __init__(self, problem: Problem, budget: Budget, evaluator: Evaluator, has_processes: bool) -> None:
        self._problem, self._budget, self._evaluator = problem, budget, evaluator
        self._has_processes = has_processes
        self._growth = len(problem.rows) / fmean(len(fold.train) for fold in problem.folds)
        self._seconds_to_prepare = 0.0
        self.was_interrupted = False

    def observe(self, results: Sequence[Result]) -> None:
        """Most fits find their fold prepared. The final fit has to prepare its own."""
        self._seconds_to_prepare = max(
            [self._seconds_to_prepare, *(each.seconds_to_start for each in results)]
        )

    def reserve(self, contenders: Iterable[Sequence[FoldScore]]) -> float:
        """Seconds to hold back, whichever contender wins. None for a refit that would eat the search."""
        most = _LARGEST_SHARE_OF_LIMIT * (self._budget.timeout or math.inf)
        needs = (_SAFETY_FACTOR * self._seconds(folds) for folds in contenders)
        longest = max((seconds for seconds in needs if seconds <= most), default=None)
        if longest is None:
            return 0.0
        return min(longest + _SAFETY_FACTOR * self._seconds_to_prepare * self._growth, most)

    def model(
        self, trial: Trial, candidate: Candidate, fold_model: Any, is_hurried: bool
    ) -> tuple[Any, bool]:
        """The model, or None if Ctrl-C left none, and whether it was fitted on all rows."""
        if is_hurried:
            allowed = _SECONDS_AFTER_CTRL_C
        elif fold_model is None:  # it won in an earlier sitting, which may have used up the limit
            allowed = self._budget.left_in_this_sitting()
        else:
            allowed = self._budget.left() + _GRACE_SECONDS
        try:
            is_worth_trying = allowed > 0.8 * self._seconds(trial.folds)
            if is_worth_trying and (result := self._fit(trial, candidate, FINAL, allowed)):
                return (fold_model, False) if result.model is None else (result.model, True)
            if fold_model is None and not is_hurried:
                fold_model = self.fold_model(trial, candidate)
        except KeyboardInterrupt:
            self.was_interrupted = True
        return fold_model, False

    def fold_model(self, trial: Trial, candidate: Candidate) -> Any:
        """That of the last fold, made again for a winner from an earlier sitting."""
        result = self._fit(trial, candidate, trial.folds[-1].fold)
        return result and result.model

    def predictions(self, trial: Trial, candidate: Candidate) -> list[Any]:
        """Those on each fold's held rows, made again for a winner from an earlier sitting."""
        results = (self._fit(trial, candidate, fold.fold) for fold in trial.folds)
        return [result and result.predictions for result in results]

    def _seconds(self, folds: Sequence[FoldScore]) -> float:
        fitting = fmean(fold.fit_seconds for fold in folds) * self._growth
        return fitting + (SECONDS_TO_START if self._gets_process(folds) else 0.0)

    def _gets_process(self, folds: Sequence[FoldScore]) -> bool:
        return self._has_processes and fmean(fold.fit_seconds for fold in folds) > SECONDS_TO_START

    def _fit(self, trial: Trial, candidate: Candidate, fold: int, seconds: float = math.inf) -> Result | None:
        """None if the seconds pass first."""
        deadline = time.monotonic() + seconds
        steps = round(fmean(each.best_step for each in trial.folds)) if fold == FINAL else 0
        seed = fit_seed(self._problem.seed, trial.number, fold)
        task = Task(
            trial.number, fold, candidate, seed, None, -math.inf, keep_predictions=True, steps=steps or None
        )
        in_process = self._gets_process(trial.folds)
        workers = (
            open_workers(self._evaluator, 1, is_timed=True) if in_process else ThreadWorkers(self._evaluator)
        )
        with closing(workers):
            unsent = [task]
            while (left := deadline - time.monotonic()) > 0:
                if unsent and workers.free():
                    workers.submit([unsent.pop()])
                for result in workers.collect(min(left, 0.05)):
                    if result.error is not None:
                        raise FinalFitError(f"The best candidate failed in its final fit: {result.error}")
                    return result
        return None


class FinalFitError(FleetfitError, ValueError):
    """The winner could be fitted on every fold, but not on all rows."""
