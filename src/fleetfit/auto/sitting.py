"""One call of an automatic estimator's `fit`: it puts the parts together, searches, and blends."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from fleetfit.auto.assembly import Assembled, assemble
from fleetfit.auto.evaluation import make_evaluator
from fleetfit.auto.families import kinds_for
from fleetfit.auto.latency import Latency
from fleetfit.auto.objective import Objective
from fleetfit.auto.pool import MEMBERS_FOLDER, Entry, Pool
from fleetfit.auto.proposer import AutoProposer
from fleetfit.auto.schedule import Schedule, core_seconds
from fleetfit.auto.shape import Shape
from fleetfit.auto.validation import BlendRace, plan_folds, planned_folds
from fleetfit.data.features import Features
from fleetfit.errors import FleetfitError, InputError
from fleetfit.evaluate.problem import Problem
from fleetfit.io.limits import count_workers
from fleetfit.records import Candidate, Result, Trial
from fleetfit.search.budget import Budget
from fleetfit.search.loop import Loop
from fleetfit.search.runs import claim
from fleetfit.search.winner import Refit
from fleetfit.store.run import RunStore
from fleetfit.workers.choice import open_workers

_SECONDS_TO_BLEND = 0.06
_BYTES_SAVED_A_SECOND = 1e8


class Sitting:
    """`options` is the estimator, whose parameters are read and nothing else."""

    def __init__(self, options: Any, problem: Problem, store: RunStore, budget: Budget) -> None:
        assert problem.truth is not None
        self._options, self._store, self._budget = options, store, budget
        self.features, table = Features.learn(problem.X)
        # These are meant for export, so nothing is wrapped around their models.
        self._is_plain = options.model == "net" or options.single
        shape = Shape.of(table, problem.truth, problem.classes)
        self._kinds = kinds_for(options.model, replace(shape, is_skewed=False) if self._is_plain else shape)
        self._n_workers = count_workers(options.n_jobs)
        self._problem = problem = self._claim(problem)
        self._objective = Objective(problem)
        self._latency = Latency(options.max_latency, self.features, problem.X)
        self._pool = Pool(self._kinds, self._objective, self._latency, store.folder)
        self._evaluator = make_evaluator(self._kinds, problem, self.features, table)
        self._refit = Refit(problem, budget, self._evaluator, has_processes=False)

    def run(self) -> Assembled:
        self._pool.restore(list(self._store.trials()))
        loop = self._search()
        loop.require_best()
        if not self._pool.entries:
            raise self._latency.error() if self._latency.is_bounded else self._lost_members()
        # The proposer falls silent when no trial fits in the time that is left.
        self.reason = "timeout" if loop.reason == "exhausted" else loop.reason
        entries = self._single() if self._options.single else self._pool.choose()
        return assemble(self._objective, entries, self._is_plain)

    def _claim(self, problem: Problem) -> Problem:
        """Settle the folds, which a resumed run keeps whatever its new limit."""
        options, plan = self._options, None
        if options.cv is None:
            plan = self._store.has_trials() and self._store.get("fold_plan")
            seconds = core_seconds(options.timeout, self._n_workers)
            plan = plan or plan_folds(self._kinds, problem.rows, seconds)
            problem = replace(problem, folds=planned_folds(problem.rows, problem.seed, **plan))
        settings = {"model": options.model}
        claim(self._store, problem, estimator=type(options).__name__, settings=settings, fold_plan=plan)
        return problem

    def _search(self) -> Loop:
        options, problem, budget = self._options, self._problem, self._budget
        n_folds, (train, held), loss_name = len(problem.folds), problem.folds[-1], self._objective.loss_name
        schedule = Schedule(
            options.timeout, lambda: budget.left() - self._reserve(), self._n_workers, n_folds
        )
        race = BlendRace(self._pool, loss_name, len(held))
        proposer = AutoProposer(self._kinds, self._pool, schedule, len(train), problem.seed, race.loss_of)
        with closing(open_workers(self._evaluator, self._n_workers, options.client)) as workers:
            loop = Loop(
                *(proposer, workers, self._store, budget),
                n_folds=n_folds,
                seed=problem.seed,
                race=race,
                keep="all",
                on_trial=self._observe,
                reserve=self._reserve,
                verbose=options.verbose,
            )
            loop.run()
        return loop

    def _observe(self, trial: Trial, results: Sequence[Result]) -> None:
        self._refit.observe(results)
        self._pool.add(trial, results)

    def _reserve(self) -> float:
        entries = self._pool.entries
        if not entries:
            return 0.0
        if self._options.single:
            return _SECONDS_TO_BLEND + self._refit.reserve([_best_of(entries).trial.folds])
        saved = sum(entry.nbytes for entry in entries if entry.weight) if self._store.folder else 0
        return _SECONDS_TO_BLEND + saved / _BYTES_SAVED_A_SECOND

    def _single(self) -> list[Entry]:
        """The best trial, refitted on all rows if there is time, or else its last fold's model."""
        best = _best_of(self._pool.entries)
        trial = best.trial
        candidate = Candidate(trial.params, trial.params, trial.family, share=trial.share)
        model, _ = self._refit.model(trial, candidate, best.models[-1], self.reason == "interrupted")
        return [replace(best, models=[model], weight=1.0)]

    def _lost_members(self) -> FleetfitError:
        return InputError(
            f"The run in {self._store.folder} has lost its folder {MEMBERS_FOLDER}, which holds the trials' "
            "models. Give it a larger limit, or use another folder."
        )


def _best_of(entries: Sequence[Entry]) -> Entry:
    return min(entries, key=lambda entry: entry.loss)
