"""The automatic search: it plans the folds, shares time among the families, and blends the best trials."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from fleetfit.automl.allocation import Allocator, Schedule, core_seconds
from fleetfit.automl.ensemble import Entry, assemble
from fleetfit.automl.objective import Objective, scoring_for
from fleetfit.automl.pool import Latency, Pool
from fleetfit.automl.portfolio import PortfolioLearner, portfolios_for
from fleetfit.automl.shape import Shape
from fleetfit.automl.validation import BlendPruner, plan_folds, planned_folds
from fleetfit.data.dataset import Dataset
from fleetfit.data.splits import Fold
from fleetfit.errors import InputError, unknown_name
from fleetfit.evaluate.metrics import Metric
from fleetfit.evaluate.scoring import Scoring
from fleetfit.learners.derived import ScreenedColumns
from fleetfit.learners.evaluator import FitEvaluator
from fleetfit.learners.problem import first_scorable, make_folds
from fleetfit.models.model import Model
from fleetfit.records import Candidate, Result, Trial
from fleetfit.search.refit import Refit
from fleetfit.search.session import Session
from fleetfit.store.run import RunStore

MODELS = ("auto", "net", "boost")
# Members of an earlier version read another table, or hold training rows, so they are trained again.
_MEMBERS_VERSION = 2
_SECONDS_TO_BLEND = 0.06
_BYTES_SAVED_A_SECOND = 1e8

log = logging.getLogger("fleetfit")


@dataclass(frozen=True)
class AutoOptions:
    """The parameters of `AutoClassifier` that are not a session's."""

    model: str = "auto"
    scoring: Any = None
    cv: Any = None
    single: bool = False
    max_latency: float | None = None

    def __post_init__(self) -> None:
        if self.model not in MODELS:
            raise unknown_name("model", self.model, MODELS)
        latency = self.max_latency
        if latency is not None and not (isinstance(latency, Real) and 0 < latency < np.inf):
            raise InputError(f"--max-latency must be a positive number of seconds, not {latency!r}.")


def compile_kernels(model: str) -> None:
    """Compile or load those that the model's families need."""
    if model != "boost":
        from fleetfit.engines.nets.cpu.compilation import ensure_compiled

        ensure_compiled()
    if model != "net":
        from fleetfit.engines.trees.kernels import add_leaves

        add_leaves()


def may_hold_training_rows(store: RunStore) -> bool:
    """Whether an earlier release made its blend, so that the members must be trained again."""
    return store.get("blend") is not None and store.get("members_version") is None


class AutoSearch:
    """`run` gives the model. Then `reason` says why the search ended, and `notes` which model that is."""

    def __init__(self, session: Session, data: Dataset, options: AutoOptions) -> None:
        self._session, self._options = session, options
        self._name = "AutoRegressor" if data.classes is None else "AutoClassifier"
        data.check_classes()
        session.compile(partial(compile_kernels, options.model))
        scoring = session.scoring(scoring_for(options.scoring, data.classes), data)
        # These are meant for export, so nothing is wrapped around their nets.
        self._is_plain = options.model == "net" or options.single
        shape = Shape.of(data, loss=list(scoring.scorers.values())[-1].name)  # type: ignore[union-attr]
        self._portfolios = portfolios_for(
            options.model, replace(shape, is_skewed=False) if self._is_plain else shape
        )
        plan, folds = self._folds(data, scoring)
        problem = session.admit(session.problem(data, scoring, folds), is_automatic=True)
        session.claim(problem, self._name, {"model": options.model}, fold_plan=plan)
        self._objective, self._latency = Objective(problem), Latency(options.max_latency, data)
        self._pool = Pool(self._portfolios, self._objective, self._latency, session.folder)
        self._pool.max_bytes = problem.memory.pool_bytes
        # The table stands for the raw rows, so a cluster is not sent both.
        self._problem = problem = replace(problem, data=replace(data, X=None))
        screened = ScreenedColumns(problem)
        learners = {each.label: PortfolioLearner(problem, each, screened) for each in self._portfolios}
        self._evaluator = FitEvaluator(problem, learners)
        self._refit = Refit(problem, session.budget, self._evaluator, has_processes=False)

    def run(self) -> Model:
        session, options, data = self._session, self._options, self._problem.data
        with session.budget.paused():
            self._restore_members()
        self._search()
        if not self._pool.entries:
            raise self._latency.error()
        entries = self._single() if options.single else self._pool.choose()
        blended = assemble(self._objective, entries, self._is_plain)
        self.notes = {"blend": blended.members, "bounds": [bool(options.single), options.max_latency]}
        metric = options.scoring.name if isinstance(options.scoring, Metric) else options.scoring
        params = {
            **{
                "timeout": session.budget.timeout,
                "n_trials": session.budget.n_trials,
                "random_state": session.seed,
            },
            **{"model": options.model, "single": options.single, "max_latency": options.max_latency},
            "scoring": metric if isinstance(metric, str) else None,
            "cv": options.cv if isinstance(options.cv, Integral | float) else None,
        }
        positive = self._problem.scoring.positive
        attributes = {
            "best_score_": blended.score,
            "best_params_": {"blend": blended.members},
            "_positive": None if positive is None else data.classes.tolist().index(positive),  # type: ignore[union-attr]
        }
        origin = {"name": self._name, "params": params, "attributes": attributes}
        return Model(data.schema, blended.blend, data.classes, blended.class_factors, origin=origin)

    def _folds(self, data: Dataset, scoring: Scoring) -> tuple[dict[str, int] | None, Sequence[Fold]]:
        """A resumed run keeps its plan whatever its new limit. A rare class may call for fewer parts."""
        session, store = self._session, self._session.store
        if self._options.cv is not None:
            return None, make_folds(data, self._options.cv, session.seed)
        seconds = core_seconds(session.budget.timeout, session.n_workers)
        plan = (store.has_trials() and store.get("fold_plan")) or plan_folds(
            self._portfolios, data.rows, seconds
        )
        plans = ({"parts": parts, "used": min(plan["used"], parts)} for parts in range(plan["parts"], 1, -1))
        return first_scorable(
            data, scoring, ((each, planned_folds(data.rows, session.seed, **each)) for each in plans)
        )

    def _restore_members(self) -> None:
        """Trials that the blend may need are trained again if their models are gone or damaged."""
        store, pool = self._session.store, self._pool
        families = {portfolio.label for portfolio in self._portfolios}
        trials = [trial for trial in store.trials() if trial.state == "complete"]
        if store.get("members_version") != _MEMBERS_VERSION:
            pool.forget(trials)
            store.put(members_version=_MEMBERS_VERSION, bounds=None)
        trials = [trial for trial in trials if trial.family in families]
        pool.restore(trials)
        needed = {member["trial"] for member in store.get("blend", ())}
        if not (needed and self._latency.is_bounded):
            by_loss = sorted(trials, key=self._pruner().loss_of, reverse=True)
            needed |= set({trial.family: trial.number for trial in by_loss}.values())
        needed -= {entry.trial.number for entry in pool.entries}
        if lost := [trial for trial in trials if trial.number in needed]:
            log.info(f"Training {len(lost)} earlier trial(s) again, as the run has no usable model of them.")
        for trial in lost:
            # One that a time limit cut short gets about as long again.
            seconds = (
                0.5 + 1.5 * max(fold.fit_seconds for fold in trial.folds)
                if store.get("limits")["timeout"]
                else None
            )
            candidate = replace(_candidate(trial), fold_seconds=seconds)
            pool.add(
                trial,
                list(filter(None, (self._refit.fit(trial, candidate, fold.fold) for fold in trial.folds))),
            )

    def _pruner(self) -> BlendPruner:
        return BlendPruner(self._pool, self._objective.loss_name, len(self._problem.folds[-1].val))

    def _search(self) -> None:
        session, folds, pruner = self._session, self._problem.folds, self._pruner()
        budget = session.budget
        schedule = Schedule(
            budget.timeout, lambda: budget.left() - self._reserve(), session.n_workers, len(folds)
        )
        sampler = Allocator(
            self._portfolios, self._pool, schedule, len(folds[-1].train), session.seed, pruner.loss_of
        )
        loop = session.search(
            self._evaluator, sampler, pruner=pruner, keep="all", on_trial=self._observe, reserve=self._reserve
        )
        # The sampler falls silent when no trial fits in the time that is left.
        self.reason = "timeout" if loop.reason == "exhausted" else loop.reason
        message = f"The search was interrupted. Its result is from {loop.counts.total()} trials."
        self.surprises = [(message, UserWarning)] if self.reason == "interrupted" else []

    def _observe(self, trial: Trial, results: Sequence[Result]) -> None:
        self._refit.observe(results)
        self._pool.add(trial, results)

    def _reserve(self) -> float:
        entries = self._pool.entries
        if not entries:
            return 0.0
        if self._options.single:
            return _SECONDS_TO_BLEND + self._refit.reserve([_best_of(entries).trial.folds])
        saved = sum(entry.nbytes for entry in entries if entry.weight) if self._session.folder else 0
        return _SECONDS_TO_BLEND + saved / _BYTES_SAVED_A_SECOND

    def _single(self) -> list[Entry]:
        """The best trial, refitted on all rows if there is time, or else its last fold's model."""
        best = _best_of(self._pool.entries)
        model, _ = self._refit.model(
            best.trial, _candidate(best.trial), best.models[-1], self.reason == "interrupted"
        )
        return [replace(best, models=[model], weight=1.0)]


def _candidate(trial: Trial) -> Candidate:
    return Candidate(trial.params, trial.params, trial.family, share=trial.share)


def _best_of(entries: Sequence[Entry]) -> Entry:
    return min(entries, key=lambda entry: entry.loss)
