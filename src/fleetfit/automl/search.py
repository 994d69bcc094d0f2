"""The automatic search: it plans the folds, shares time among the families, and blends the best trials."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from fleetfit.automl.allocation import Allocator
from fleetfit.automl.ensemble import Entry, assemble
from fleetfit.automl.objective import LUCK_OF_STOPPING, Objective, scoring_for
from fleetfit.automl.options import AutoOptions, estimator_name, origin_of
from fleetfit.automl.plateau import Plateau
from fleetfit.automl.pool import Latency, Pool
from fleetfit.automl.portfolio import evaluator_for, portfolios_for
from fleetfit.automl.portfolio.boosting import UNTUNED
from fleetfit.automl.refitting import (
    SHARE_OF_SEARCH,
    described,
    finished,
    member_recipe,
    refit_blend,
    reinforced,
    seconds_to_refit,
)
from fleetfit.automl.restoring import restore_members
from fleetfit.automl.schedule import Schedule, core_seconds
from fleetfit.automl.shape import Shape
from fleetfit.automl.validation import (
    DEFAULT_HORIZON,
    BlendPruner,
    Plan,
    fallbacks,
    plan_folds,
    plan_forward_folds,
    planned_folds,
)
from fleetfit.automl.view_choice import choose_views
from fleetfit.data.dataset import Dataset
from fleetfit.data.splits import Fold
from fleetfit.evaluate.losses import Loss
from fleetfit.evaluate.scoring import Scoring
from fleetfit.learners.conformal import calibrate_intervals, seconds_to_calibrate
from fleetfit.learners.problem import first_scorable, make_folds
from fleetfit.learners.time_views import TimeView, TimeViews
from fleetfit.models.blend import Blend
from fleetfit.models.model import Model
from fleetfit.models.predictor import Predictor
from fleetfit.models.provenance import BlendRecipe, MemberRecipe, Provenance
from fleetfit.models.storage import MODEL_FOLDER, load_model
from fleetfit.records import Result, Trial
from fleetfit.search.refit import GRACE_SECONDS, FinalFitError, Refit
from fleetfit.search.session import Session

_SECONDS_TO_BLEND = 0.06
_BYTES_SAVED_A_SECOND = 1e8
_SHARE_FOR_VIEWS, _MAX_SHARE_FOR_REFITS = 0.1, 0.45  # of the time limit
_COPIES_IN_A_REFIT, _MODELS_IN_A_BLEND = 3, 20
_SHARES_TO_REINFORCE = {1: 0.35, 2: 0.3, 3: 0.25, 4: 0.15}  # of the time limit, by the number of folds

log = logging.getLogger("fleetfit")


def compile_kernels(model: str) -> None:
    """Compile or load those that the model's families need."""
    if model != "boost":
        from fleetfit.engines.nets.cpu.compilation import ensure_compiled

        ensure_compiled()
    if model != "net":
        from fleetfit.engines.trees.kernels import add_leaves

        add_leaves()


class AutoSearch:
    """`run` gives the model. Then `reason` says why the search ended, and `notes` which model that is.

    `held_out` has each row's out-of-fold prediction, or NaN if no fold held it out.

    Parameters
    ----------
    horizon : float
        For rows in time order: how far ahead the model is to be tested, as a share of these rows.
    later_rows : int
        If the caller will refit the model, on how many rows. The search leaves time for that.
    """

    def __init__(
        self,
        session: Session,
        data: Dataset,
        options: AutoOptions,
        horizon: float = DEFAULT_HORIZON,
        later_rows: int = 0,
    ) -> None:
        self._session, self._options = session, options
        data.check_classes()
        scoring = session.scoring(scoring_for(options.scoring, data.classes), data)
        self._loss: Loss = scoring.main.loss  # type: ignore[union-attr]
        self._loss.check(data.encoded)
        session.compile(partial(compile_kernels, options.model))
        # Nothing is wrapped around the one net that was asked for, so that it can go on in PyTorch.
        self._is_plain = options.model == "net" and options.single
        shape = Shape.of(data, self._loss)
        self._portfolios = portfolios_for(
            options.model, replace(shape, is_skewed=False) if self._is_plain else shape, self._is_plain
        )
        plan, folds = self._folds(data, scoring, horizon)
        problem = session.admit(session.problem(data, scoring, folds), is_automatic=True)
        self._portfolios = [
            each
            for each in self._portfolios
            if each.shape.generated_bytes(len(folds), session.n_workers) <= problem.memory.spare_bytes
        ]
        session.claim(problem, estimator_name(data), {"model": options.model}, fold_plan=plan)
        self._objective, self._latency = Objective(problem), Latency(options.max_latency, data)
        self._pool = Pool(self._portfolios, self._objective, self._latency, session.folder)
        self._pool.max_bytes = problem.memory.pool_bytes
        # The table stands for the raw rows, so a cluster is not sent both.
        self._problem = problem = replace(problem, data=replace(data, X=None))
        self._views = TimeViews(problem)
        self._evaluator = evaluator_for(problem, self._portfolios, self._views)
        # Fold models in time order have not seen the latest rows.
        self._refits = options.single or data.times is not None
        self._refit_sizes = [*([len(data)] if self._refits else []), *filter(None, [later_rows])]
        is_timed_only = session.budget.timeout and not session.budget.n_trials
        may_grow = is_timed_only and not (self._refit_sizes or self._latency.is_bounded or session.client)
        self._share_to_reinforce = _SHARES_TO_REINFORCE.get(len(folds), 0.0) if may_grow else 0.0
        self._plateau = Plateau(len(self._objective.rows), data.classes is not None)
        self._seconds_reserved = 0.0
        self.surprises: list[tuple[str, type[Warning]]] = []

    def run(self) -> Model:
        with self._session.budget.paused():
            self._restore_members()
        views = self._time_views()
        self._search(list(views))
        if not self._pool.entries:
            raise self._latency.error()
        by_clock: dict[str, float] = {view.clock: share for view, share in views.items() if len(views) > 1}
        data, objective, entries = (
            self._problem.data,
            self._objective,
            self._chosen(self._pool.choose(by_clock)),
        )
        blended, recipe = assemble(objective, entries, self._is_plain), self._recipe(entries)
        luck = LUCK_OF_STOPPING * objective.n_folds
        intervals = calibrate_intervals(data, objective.rows, blended.predictions, self._loss, luck)
        predictor = self._predictor(blended.blend, entries, recipe)
        blend = self.notes["blend"]
        self._session.store.put(blend_score=blended.score)
        self.held_out = np.full((len(data), *blended.predictions.shape[1:]), np.nan)
        self.held_out[objective.rows] = blended.predictions
        return Model(
            *(data.schema, predictor, data.classes, blended.class_factors),
            origin=origin_of(self._options, self._session, self._problem, blended.score, blend),
            floor=objective.floor,
            intervals=intervals,
            provenance=Provenance(recipe=recipe),
        )

    def _predictor(self, blend: Blend, entries: Sequence[Entry], recipe: BlendRecipe) -> Predictor:
        """With whatever is trained on all rows. It also writes the `notes`."""
        session, data = self._session, self._problem.data
        grows = bool(self._share_to_reinforce) and self.reason != "interrupted"
        self.notes = self._notes(recipe.members, grows)
        is_unchanged = not session.store.trials_added and session.is_described_by(**self.notes)
        if grows and is_unchanged and session.folder and session.has_model():
            return load_model(session.folder / MODEL_FOLDER).predictor  # Its further models are nowhere else.
        predictor = finished(
            self._reinforced(blend, entries, recipe) if grows else blend, recipe, data, self._views
        )
        self.notes = self._notes(recipe.members, grows and self.reason != "interrupted")
        if self._refits and (refitted := self._on_all_rows(recipe, predictor)):
            predictor, self.notes = refitted[0], self._notes(refitted[1], False)
        return predictor

    def _notes(self, members: Sequence[MemberRecipe], is_reinforced: bool) -> dict[str, Any]:
        portfolios, options = {each.label: each for each in self._portfolios}, self._options
        return {
            "blend": [described(member, portfolios[member.family]) for member in members],
            "bounds": [bool(options.single), options.max_latency],
            "reinforced": is_reinforced or None,
        }

    def _chosen(self, entries: list[Entry]) -> list[Entry]:
        if not self._options.single:  # A light member's further models would only slow prediction down.
            return [
                replace(each, models=each.models[: math.ceil(_MODELS_IN_A_BLEND * each.weight)])
                for each in entries
            ]
        best = min(self._pool.entries, key=lambda entry: entry.loss)
        return [replace(best, models=best.models[-1:], weight=1.0)]

    def _recipe(self, entries: Sequence[Entry]) -> BlendRecipe:
        session, folds = self._session, self._problem.folds
        is_bounded = self._options.single or self._latency.is_bounded
        most = max(self._objective.n_folds, _COPIES_IN_A_REFIT)
        # The untuned trees are the same from every seed.
        members = [
            member_recipe(
                *(each.trial, each.weight, self._allocator.seconds_of(each.trial)),
                max_copies=len(each.models) if is_bounded else 1 if each.trial.params == UNTUNED else most,
            )
            for each in entries
        ]
        rows = round(fmean(len(fold.train) for fold in folds))
        timeout = session.budget.timeout
        searched = self._allocator.seconds if timeout is None else timeout * session.n_workers
        # A refit after the test has more rows than the search had.
        seconds = SHARE_OF_SEARCH * searched * rows / (len(self._problem.data) * (1 + DEFAULT_HORIZON))
        return BlendRecipe(members, rows, seconds, (self._loss.name, self._loss.parameter), self._is_plain)

    def _on_all_rows(
        self, recipe: BlendRecipe, earlier: Predictor
    ) -> tuple[Predictor, list[MemberRecipe]] | None:
        session, self._evaluator = self._session, None  # type: ignore[assignment]
        seconds = session.seconds_to_refit(self._refit_sizes[0] / sum(self._refit_sizes))
        try:
            refitted = refit_blend(recipe, earlier, self._problem, session.n_workers, seconds)
        except KeyboardInterrupt:
            refitted, self.reason = None, "interrupted"
        if refitted is None:
            self.surprises.append(
                ("No time was left to refit, so the model is that of the folds.", UserWarning)
            )
        return refitted

    def _reinforced(self, blend: Blend, entries: Sequence[Entry], recipe: BlendRecipe) -> Blend:
        """Late in a search, further models of the best members gain more than further trials do."""
        session, spent = self._session, self._session.budget.elapsed()
        saving = 2 * sum(entry.nbytes for entry in entries) / _BYTES_SAVED_A_SECOND if session.folder else 0
        left = session.seconds_to_refit() - GRACE_SECONDS - saving - _SECONDS_TO_BLEND
        seconds = min(left, spent * 2 * self._share_to_reinforce)
        if seconds < min(each.seconds for each in recipe.members):
            return blend
        self._evaluator = None  # type: ignore[assignment]
        try:
            return reinforced(blend, entries, recipe, self._problem, session.n_workers, seconds)
        except KeyboardInterrupt:
            self.reason = "interrupted"
        except FinalFitError as error:
            log.info(error)
        return blend

    def _folds(self, data: Dataset, scoring: Scoring, horizon: float) -> tuple[Plan | None, Sequence[Fold]]:
        """A resumed run keeps its plan whatever its new limit."""
        session, store = self._session, self._session.store
        if self._options.cv is not None:
            return None, make_folds(data, self._options.cv, session.seed)
        seconds = core_seconds(session.budget.timeout, session.n_workers)
        plan = (store.has_trials() and store.get("fold_plan")) or (
            plan_folds(
                self._portfolios,
                data.rows,
                seconds,
                bool(session.budget.timeout) and not session.budget.n_trials,
            )
            if data.times is None
            else plan_forward_folds(data.rows, horizon)
        )
        return first_scorable(
            data, scoring, ((each, planned_folds(data.rows, session.seed, each)) for each in fallbacks(plan))
        )

    def _restore_members(self) -> None:
        session, families = self._session, {each.label for each in self._portfolios}
        refit = Refit(self._problem, session.budget, self._evaluator, has_processes=False)
        restore_members(
            self._pool, session.store, refit, families, self._pruner().loss_of, self._latency.is_bounded
        )

    def _pruner(self) -> BlendPruner:
        return BlendPruner(self._pool, self._objective.loss_name, len(self._problem.folds[-1].val))

    def _search(self, views: Sequence[TimeView]) -> None:
        session, folds, pruner = self._session, self._problem.folds, self._pruner()
        budget, needs_room = session.budget, bool(self._refit_sizes) and not self._options.single
        schedule = Schedule(
            budget.timeout,
            lambda: budget.left() - self._seconds_reserved,
            session.n_workers,
            len(folds),
            needs_room,
            bool(self._share_to_reinforce),
        )
        self._allocator = Allocator(
            self._portfolios,
            self._pool,
            schedule,
            len(folds[-1].train),
            session.seed,
            pruner.loss_of,
            views,
        )
        self._allocator.is_closed = (
            self._options.stops_early and session.store.get("stop_reason") == "converged"
        )
        self._reserve()
        loop = session.search(
            self._evaluator,
            self._allocator,
            pruner=pruner,
            keep="all",
            keep_predictions=True,
            on_trial=self._observe,
            reserve=lambda: self._seconds_reserved,
        )
        # The sampler falls silent when no trial fits in the time that is left.
        self.reason = "timeout" if loop.reason == "exhausted" else loop.reason
        if self.reason == "timeout" and self._allocator.is_closed:
            self.reason = "converged"
            log.info(f"The search stopped after {budget.elapsed():.0f} s, as more time is unlikely to help.")
        if self.reason == "interrupted":
            message = f"The search was interrupted. Its result is from {loop.counts.total()} trials."
            self.surprises.append((message, UserWarning))

    def _time_views(self) -> dict[TimeView, float]:
        """Chosen once in a run's life. A plain net sees the table as it is."""
        session, problem = self._session, self._problem
        if problem.data.times is None or self._is_plain:
            return {}
        if not (stored := session.store.has_trials() and session.store.get("time_views")):
            budget = session.budget
            seconds = _SHARE_FOR_VIEWS * core_seconds(budget.timeout, 1)
            ends = budget.left() - 2 * seconds
            found = choose_views(
                problem,
                self._evaluator,
                self._portfolios[0],
                self._views,
                seconds,
                lambda: budget.left() >= ends,
            )
            session.store.put(
                time_views=(stored := [[view._asdict(), share] for view, share in found.items()])
            )
        return {TimeView(**view): share for view, share in stored}

    def _observe(self, trial: Trial, results: Sequence[Result]) -> None:
        self._pool.add(trial, results)
        if self._options.stops_early and self._pool.entries:
            self._plateau.note(self._session.budget.elapsed(), self._pool.blended_loss())
            self._allocator.is_closed |= self._plateau.is_reached and self._allocator.has_tried_the_starts
        self._reserve()

    def _reserve(self) -> None:
        """Hold back the time for all that follows the search, if it ended now."""
        session, timeout = self._session, self._session.budget.timeout
        if not (self._pool.entries and timeout):
            return
        entries = self._chosen([entry for entry in self._pool.entries if entry.weight])
        saved = sum(entry.nbytes for entry in entries) if session.folder else 0
        recipe = self._recipe(entries)
        refits = sum(seconds_to_refit(recipe, rows, session.n_workers) for rows in self._refit_sizes)
        self._seconds_reserved = (
            _SECONDS_TO_BLEND
            + saved / _BYTES_SAVED_A_SECOND
            + seconds_to_calibrate(self._problem.data, len(self._objective.encoded))
            + min(refits, _MAX_SHARE_FOR_REFITS * timeout)
            + self._share_to_reinforce * timeout
        )
