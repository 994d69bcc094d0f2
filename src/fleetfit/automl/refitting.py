"""A blend's recipe: writing it down, and training it again on all rows, or on other ones."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, cast

import numpy as np

from fleetfit.automl.ensemble import Entry, blend_of
from fleetfit.automl.portfolio import evaluator_for, portfolio_of, portfolio_type, split_params
from fleetfit.automl.portfolio.base import Portfolio
from fleetfit.automl.shape import Shape
from fleetfit.data.dataset import Dataset
from fleetfit.evaluate.losses import Loss
from fleetfit.learners.problem import Problem
from fleetfit.learners.time_views import TimeViews
from fleetfit.learners.trends import extrapolated
from fleetfit.models.blend import Blend
from fleetfit.models.extrapolation import Extrapolated
from fleetfit.models.predictor import Predictor
from fleetfit.models.provenance import BlendRecipe, MemberRecipe
from fleetfit.records import FINAL, Candidate, RunRecord, Task, Trial
from fleetfit.search.loop import fit_seed
from fleetfit.search.refit import FinalFitError, run_tasks

SHARE_OF_SEARCH = 0.27  # what a refit may take of the search's time, on as many rows as the search had
_MIN_SECONDS = 1.0  # No member is left out to save less.
_SAFETY_FACTOR = 1.15
_ROUNDS_BY_ROWS = 0.5  # the power by which boosting's best round grows with the rows
_MAX_MORE_ROUNDS = 2.0
_MAX_FURTHER_COPIES, _WEIGHT_ON_ALL_ROWS = 6, 1.5  # The weight is against that of a fold's model.

log = logging.getLogger("fleetfit")


def member_recipe(trial: Trial, weight: float, seconds: float, max_copies: int = 1) -> MemberRecipe:
    """`seconds` is the trial's time on all its folds. A refit is spared the steps after the best."""
    best, taken = (fmean(getattr(fold, name) for fold in trial.folds) for name in ("best_step", "step"))
    needed = seconds / len(trial.folds) / trial.share * (best + 1) / (taken + 1)
    return MemberRecipe(
        trial.number, trial.family, weight, dict(trial.params), max(round(best), 1), needed, max_copies
    )


def recipe_of_record(record: RunRecord) -> BlendRecipe:
    """For a run from 0.2 or before, whose model has none."""
    notes, trials = record.notes, {trial.number: trial for trial in record.trials}
    chosen = ((trials[each["trial"]], each["weight"]) for each in notes["blend"])
    members = [member_recipe(trial, weight, trial.seconds, len(trial.folds)) for trial, weight in chosen]
    seconds = SHARE_OF_SEARCH * sum(trial.seconds for trial in record.trials)
    is_plain = notes["settings"]["model"] == "net" or notes["bounds"][0]
    return BlendRecipe(members, notes["n_rows"], seconds, is_plain=is_plain)


def described(member: MemberRecipe, portfolio: Portfolio) -> dict[str, Any]:
    """As users see it. Its "params" are those of the family's own estimator."""
    params, on_roots, view = split_params(member.params)
    return {
        "trial": member.trial,
        "family": member.family,
        "weight": member.weight,
        "params": {name: _as_json(each) for name, each in portfolio.settings(params, member.steps).items()},
        "steps": member.steps,
        **({"target": "sqrt"} if on_roots else {}),
        **({"time": view._asdict()} if view else {}),
    }


def _as_json(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def seconds_to_refit(recipe: BlendRecipe, n_rows: int, n_workers: int) -> float:
    """What `refit_blend` is foreseen to take with no limit of its own."""
    members = [_for_more_rows(each, n_rows / recipe.fold_rows) for each in recipe.members]
    copies = _copies(members, recipe.seconds)
    costs = [member.seconds for member in members for _ in range(copies.get(member.trial, 0))]
    return _SAFETY_FACTOR * max(sum(costs) / n_workers, *costs) * n_rows / recipe.fold_rows


def refit_blend(
    recipe: BlendRecipe, earlier: Predictor, problem: Problem, n_workers: int, seconds: float = math.inf
) -> tuple[Predictor, list[MemberRecipe]] | None:
    """The recipe on all the problem's rows, and the members that it then has. None if none ends in time.

    `earlier` gives the output steps. The members that weigh least for their time are left out, if the
    recipe's time or `seconds` are too short. With time to spare, members are trained from several seeds.
    """
    if not (trained := _trained(recipe, problem, n_workers, seconds, views := TimeViews(problem))):
        return None
    before = cast(Blend, earlier.model if isinstance(earlier, Extrapolated) else earlier)
    total = sum(each.weight for each, _ in trained)
    refitted = _with_members(before, [(each.family, each.weight, models) for each, models in trained])
    return finished(refitted, recipe, problem.data, views), [
        replace(each, weight=each.weight / total) for each, _ in trained
    ]


def reinforced(
    blend: Blend,
    entries: Sequence[Entry],
    recipe: BlendRecipe,
    problem: Problem,
    n_workers: int,
    seconds: float,
) -> Blend:
    """With further models of its members, trained on all rows for as long as the seconds allow."""
    growth = len(problem.data) / recipe.fold_rows
    members = [replace(each, max_copies=_MAX_FURTHER_COPIES) for each in recipe.members]
    recipe = replace(recipe, members=members, seconds=seconds * n_workers / growth)
    further = {
        each.trial: models
        for each, models in _trained(recipe, problem, n_workers, seconds, TimeViews(problem))
    }
    parts = []
    for entry in entries:
        models = further.get(entry.trial.number, [])
        weight = _WEIGHT_ON_ALL_ROWS * len(models) / entry.trial.share
        share = weight / (weight + len(entry.models))
        parts += [
            (entry.trial.family, entry.weight * (1 - share), entry.models),
            (entry.trial.family, entry.weight * share, models),
        ]
    return _with_members(blend, parts)


def _with_members(blend: Blend, members: Sequence[tuple[str, float, Sequence[Predictor]]]) -> Blend:
    """Its output steps stay."""
    new = blend_of(members)
    return replace(
        blend,
        models=new.models,
        weights=new.weights,
        anchor_weights=blend.anchor_weights and new.anchor_weights,
    )


def _trained(
    recipe: BlendRecipe, problem: Problem, n_workers: int, seconds: float, views: TimeViews
) -> list[tuple[MemberRecipe, list[Predictor]]]:
    """Each member of which any model ended in time."""
    data, growth = problem.data, len(problem.data) / recipe.fold_rows
    affordable = seconds / (_SAFETY_FACTOR * growth)  # by a worker, in the recipe's seconds
    members = [_for_more_rows(each, growth) for each in recipe.members]
    quick = [each for each in members if each.seconds <= affordable]
    members = quick or [min(members, key=lambda each: each.seconds / each.weight)]
    copies = _copies(members, recipe.seconds, affordable * n_workers)
    shape = Shape.of(data, Loss(*recipe.loss))
    portfolios = {each.family: portfolio_of(each.family, shape) for each in members}
    tasks = [
        _task(member, portfolios[member.family], affordable, fit_seed(problem.seed, member.trial, copy))
        for copy in range(max(copies.values()))
        for member in members
        if copy < copies.get(member.trial, 0)
    ]
    problem = replace(problem, data=replace(data, X=None), folds=[])
    results = run_tasks(evaluator_for(problem, portfolios.values(), views), tasks, n_workers, seconds)
    models = {
        each.trial: [found.model for found in results if found.trial == each.trial and found.model]
        for each in members
    }
    trained = [(each, models[each.trial]) for each in members if models[each.trial]]
    if not trained and (error := next(filter(None, (each.error for each in results)), None)):
        raise FinalFitError(f"No member of the blend could be trained again: {error}")
    return trained


def finished(blend: Blend, recipe: BlendRecipe, data: Dataset, views: TimeViews) -> Predictor:
    """A regression keeps to its training range and its clean trends. Each member sees to the clocks."""
    if data.classes is not None or recipe.is_plain:
        return blend
    return extrapolated(blend, data.table, Loss(*recipe.loss).tamed(data.encoded), views.clocks)


def _copies(members: Sequence[MemberRecipe], planned: float, most: float = math.inf) -> Mapping[int, int]:
    """How often each trial is trained in the planned seconds, and never more than `most`. One always is."""
    kept = sorted(members, key=lambda each: each.weight**2 / (each.seconds + 1e-9), reverse=True)
    copies, spent = dict[int, int](), 0.0
    for member in kept:
        if not copies or spent + member.seconds <= min(max(planned, _MIN_SECONDS), most):
            copies[member.trial], spent = 1, spent + member.seconds

    def has_room(member: MemberRecipe) -> bool:
        return 0 < copies.get(member.trial, 0) < member.max_copies and spent + member.seconds <= min(
            planned, most
        )

    while more := list(filter(has_room, kept)):
        member = max(more, key=lambda each: (each.weight / copies[each.trial]) ** 2 / (each.seconds + 1e-9))
        copies[member.trial], spent = copies[member.trial] + 1, spent + member.seconds
    return copies


def _for_more_rows(member: MemberRecipe, growth: float) -> MemberRecipe:
    more = float(np.clip(growth**_ROUNDS_BY_ROWS, 1 / _MAX_MORE_ROUNDS, _MAX_MORE_ROUNDS))
    if not portfolio_type(member.family).steps_grow_with_rows:
        return member
    return replace(member, steps=max(round(member.steps * more), 1), seconds=member.seconds * more)


def _task(member: MemberRecipe, portfolio: Portfolio, affordable: float, seed: int) -> Task:
    params, share = portfolio.for_all_rows(dict(member.params))
    share = min(share, affordable / (member.seconds + 1e-9))
    return Task(
        member.trial, FINAL, Candidate(params, params, member.family, share=share), seed, steps=member.steps
    )
