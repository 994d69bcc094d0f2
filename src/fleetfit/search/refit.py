"""The winner's model: refitted on all rows if the time limit allows, else one of its fold models."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from statistics import fmean
from typing import Any

from fleetfit.errors import FleetfitError
from fleetfit.learners.problem import Problem
from fleetfit.records import FINAL, Candidate, FoldScore, Result, Task, Trial
from fleetfit.search.budget import Budget
from fleetfit.search.loop import fit_seed
from fleetfit.workers.base import Evaluator, Workers
from fleetfit.workers.choice import open_workers
from fleetfit.workers.processes import SECONDS_TO_START, ProcessWorkers
from fleetfit.workers.threads import ThreadWorkers

_SAFETY_FACTOR = 1.3
_LARGEST_SHARE_OF_LIMIT = 1 / 3
GRACE_SECONDS = 0.4  # a time limit holds to within a second
SECONDS_AFTER_CTRL_C = 0.6
_LOSS_FACTOR, _LOSS_SLACK = 1.25, 0.1  # how far a net's final training loss may lie above its folds'


class Refit:
    """Plans the time for the final fit, and makes it, on this machine and with all its cores.

    A short fit runs in this process. With `has_processes` and a time limit, a long one gets its own.
    A net's training can fail by chance, so with `is_net` a failed fit gives way to a fold model.
    """

    def __init__(
        self,
        problem: Problem,
        budget: Budget,
        evaluator: Evaluator,
        has_processes: bool,
        is_net: bool = False,
    ) -> None:
        self._problem, self._budget, self._evaluator = problem, budget, evaluator
        self._has_processes, self._is_net = has_processes, is_net
        self._growth = len(problem.data) / fmean(len(fold.train) for fold in problem.folds)
        self._seconds_to_prepare = 0.0
        self.was_interrupted = self.went_wrong = False

    def observe(self, results: Sequence[Result]) -> None:
        """Most fits find their fold prepared. The final fit has to prepare its own."""
        self._seconds_to_prepare = max(
            [self._seconds_to_prepare, *(each.seconds_to_start for each in results)]
        )

    def reserve(self, contenders: Iterable[Sequence[FoldScore]], n_refits: float = 1) -> float:
        """Seconds to hold back, whichever contender wins. None for a refit that would eat the search."""
        most = _LARGEST_SHARE_OF_LIMIT * (self._budget.timeout or math.inf)
        needs = (_SAFETY_FACTOR * self._seconds(folds) for folds in contenders)
        longest = max((seconds for seconds in needs if seconds <= most), default=None)
        if longest is None:
            return 0.0
        seconds = min(longest + _SAFETY_FACTOR * self._seconds_to_prepare * self._growth, most)
        return min(n_refits * seconds, 1.5 * most)

    def model(
        self, trial: Trial, candidate: Candidate, fold_model: Any, is_hurried: bool
    ) -> tuple[Any, bool]:
        """The model, or None if Ctrl-C left none, and whether it was fitted on all rows."""
        if is_hurried:
            allowed = SECONDS_AFTER_CTRL_C
        elif fold_model is None:  # it won in an earlier session, which may have used up the limit
            allowed = self._budget.left_in_this_session()
        else:
            allowed = self._budget.left() + GRACE_SECONDS
        try:
            is_worth_trying = allowed > 0.8 * self._seconds(trial.folds)
            if is_worth_trying and (result := self.fit(trial, candidate, FINAL, allowed)):
                self.went_wrong = self._is_net and _went_wrong(result, trial)
                if not self.went_wrong:
                    return result.model, True
            if fold_model is None and not is_hurried:
                fold_model = self.fold_model(trial, candidate)
        except KeyboardInterrupt:
            self.was_interrupted = True
        return fold_model, False

    def fold_model(self, trial: Trial, candidate: Candidate) -> Any:
        """That of the last fold, made again for a winner from an earlier session."""
        result = self.fit(trial, candidate, trial.folds[-1].fold)
        return result and result.model

    def predictions(self, trial: Trial, candidate: Candidate) -> list[Any]:
        """Those on each fold's validation rows, made again for a winner from an earlier session."""
        results = (self.fit(trial, candidate, fold.fold) for fold in trial.folds)
        return [result and result.predictions for result in results]

    def _seconds(self, folds: Sequence[FoldScore]) -> float:
        fitting = fmean(fold.fit_seconds for fold in folds) * self._growth
        return fitting + (SECONDS_TO_START if self._gets_process(folds) else 0.0)

    def _gets_process(self, folds: Sequence[FoldScore]) -> bool:
        is_long = fmean(fold.fit_seconds for fold in folds) > SECONDS_TO_START
        return is_long and self._has_processes and self._budget.is_timed

    def _worker(self, trial: Trial) -> Workers:
        if self._gets_process(trial.folds):
            return open_workers(self._evaluator, 1, is_timed=True)
        return ThreadWorkers(self._evaluator)

    def fit(self, trial: Trial, candidate: Candidate, fold: int, seconds: float = math.inf) -> Result | None:
        """One task, on its own. None if the seconds pass first."""
        deadline = time.monotonic() + seconds
        steps = round(fmean(each.best_step for each in trial.folds)) if fold == FINAL else 0
        # A narrow net learns nothing from some starting weights. Those of the best fold are known to work.
        seeded_fold = (
            max(trial.folds, key=lambda each: (each.score, each.fold)).fold if fold == FINAL else fold
        )
        seed = fit_seed(self._problem.seed, trial.number, seeded_fold)
        task = Task(
            trial.number,
            fold,
            candidate,
            seed,
            None,
            -math.inf,
            keep_predictions=True,
            steps=steps or None,
            settled=trial.folds[0].details,
        )
        with closing(self._worker(trial)) as workers:
            unsent = [task]
            while (left := deadline - time.monotonic()) > 0:
                if unsent and workers.free():
                    workers.submit([unsent.pop()])
                for result in workers.collect(min(left, 0.05)):
                    if result.error is not None and not (fold == FINAL and self._is_net):
                        raise FinalFitError(f"The best candidate failed in its final fit: {result.error}")
                    if result.model is None and isinstance(workers, ProcessWorkers):  # it cannot be pickled
                        self._has_processes = False
                        return self.fit(trial, candidate, fold, deadline - time.monotonic())
                    return result
        return None


def run_tasks(evaluator: Evaluator, tasks: Sequence[Task], n_workers: int, seconds: float) -> list[Result]:
    """In threads. The results that come within the seconds, in the order of their tasks."""
    deadline, results = time.monotonic() + seconds, dict[int, Result]()
    unsent = (replace(task, trial=position) for position, task in enumerate(tasks))
    with closing(ThreadWorkers(evaluator, n_workers, 1 if evaluator.interruptible else None)) as workers:
        while len(results) < len(tasks) and (left := deadline - time.monotonic()) > 0:
            workers.submit(list(islice(unsent, workers.free())))
            results |= {result.trial: result for result in workers.collect(min(left, 0.05))}
    return [replace(results[position], trial=tasks[position].trial) for position in sorted(results)]


def _went_wrong(final: Result, trial: Trial) -> bool:
    """Whether a net's final fit diverged, or learned clearly less than on any fold."""
    on_folds, on_all_rows = _net_losses(trial.folds), _net_losses([final.outcome])
    return not on_all_rows or on_all_rows[0] > _LOSS_FACTOR * max(on_folds, default=math.inf) + _LOSS_SLACK


def _net_losses(folds: Sequence[FoldScore]) -> list[float]:
    """The lowest training loss of each up to its best epoch."""
    curves = (fold.curves.get("loss", ())[: fold.best_step] for fold in folds)
    return [float(min(curve)) for curve in curves if len(curve)]


class FinalFitError(FleetfitError, ValueError):
    """The winner could be fitted on every fold, but not on all rows."""
