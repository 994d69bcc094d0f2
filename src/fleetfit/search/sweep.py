"""Running a sweep: every setting on each seed's folds, with scores on the training rows too."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

from sklearn.base import clone

from fleetfit.data.dataset import Dataset
from fleetfit.data.splits import Folds
from fleetfit.errors import InputError
from fleetfit.evaluate.scoring import Scoring
from fleetfit.learners.base import Learner
from fleetfit.learners.evaluator import (
    FitEvaluator,
    Steps,
    advanced,
    conclude,
    main_score,
    seconds_of,
    train_scores,
)
from fleetfit.learners.lookup import check_estimator_and_names, compile_for, is_net, learner_for
from fleetfit.learners.problem import Problem, make_folds
from fleetfit.records import FoldScore, Result, Stop, Task
from fleetfit.search.loop import fit_seed
from fleetfit.search.session import Session
from fleetfit.search.sweep_plan import SHAPE_FACTORS, SweepPlan, score_name, summarise
from fleetfit.store.fingerprint import describe, fixed_settings

DEFAULT_HOLDOUT = 0.25


def run_sweep(
    session: Session,
    estimator: Any,
    factors: Mapping[str, Any],
    data: Dataset,
    scoring: Scoring,
    seeds: int,
    cv: Any,
    **problem_options: Any,
) -> SweepPlan:
    """Its findings are left in the record's note "sweep"."""
    base = _unseeded(estimator)
    plan = SweepPlan(base, factors, seeds)
    session.compile(partial(compile_for, base))
    cv = list(cv) if isinstance(cv, Iterator) else cv
    splits = (make_folds(data, cv, fit_seed(session.seed, 1, each)) for each in range(seeds))
    folds = Folds(fold for split in splits for fold in split)
    problem = session.problem(data, scoring.only_main(), folds, **problem_options)
    settings = {**fixed_settings(base, ()), "factors": repr(plan.describe())}
    session.claim(problem, describe(base), settings, space=plan.describe(), sampler="sweep")
    learner = learner_for(base, problem, factors, session.threads_each)
    if session.search(_SweepEvaluator(problem, learner, plan.epochs_by_trial), plan).reason == "interrupted":
        raise KeyboardInterrupt
    session.store.put(sweep=summarise(plan, session.store.get("metric")))
    return plan


def check_sweep(estimator: Any, factors: Mapping[str, Any], seeds: int) -> None:
    if not isinstance(factors, Mapping) or not factors:
        raise InputError(f"A sweep needs a dict of parameters and their values, not {factors!r}.")
    shape_factors = SHAPE_FACTORS & factors.keys() if is_net(estimator) else set()
    if shape_factors and "hidden" in factors:
        raise InputError("Vary either hidden, or width and depth, but not both.")
    check_estimator_and_names(estimator, factors.keys() - shape_factors)
    if not isinstance(seeds, Integral) or seeds < 2:
        raise InputError(f"A sweep needs at least 2 seeds to measure the noise, not {seeds!r}.")


def _unseeded(estimator: Any) -> Any:
    seeded = [name for name in estimator.get_params() if name.rpartition("__")[2] == "random_state"]
    return clone(estimator).set_params(**dict.fromkeys(seeded))


class _SweepEvaluator(FitEvaluator):
    """All candidates share a fold's seed, so that they differ by their parameters alone.

    `epochs_by_trial` lists, in rising order, the epochs after which a trial is scored on the way.
    """

    def __init__(
        self, problem: Problem, learner: Learner, epochs_by_trial: Mapping[int, Sequence[int]]
    ) -> None:
        super().__init__(problem, {"": learner})
        self._epochs_by_trial = epochs_by_trial

    def _run(self, task: Task, stop: Stop, started: float) -> Steps[Result]:
        problem, scores = self._problem, {}
        task = replace(task, seed=fit_seed(problem.seed, 0, task.fold))
        fit = self._learners[""].start(task)
        seconds_to_start = time.perf_counter() - started
        for epoch in (*self._epochs_by_trial.get(task.trial, ()), None):
            yield from advanced(fit, epoch, stop)
            if stop.is_set():
                return Result(task.trial, FoldScore(task.fold, "stopped"))
            scores[score_name("train", epoch)] = train_scores(problem, task, fit)[problem.scoring.selecting]
            if epoch is not None:
                scores[score_name("val", epoch)] = main_score(problem, task, fit)
        result = conclude(problem, task, fit, "complete", (), seconds_of(fit, started, seconds_to_start))
        return replace(result, outcome=replace(result.outcome, scores=scores | {"val": result.outcome.score}))
