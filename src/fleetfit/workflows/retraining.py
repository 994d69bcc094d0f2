"""Train a model's recipe again on other rows, with no search."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fleetfit.automl.portfolio import portfolio_of
from fleetfit.automl.refitting import described, refit_blend
from fleetfit.automl.search import compile_kernels
from fleetfit.automl.shape import Shape
from fleetfit.data.dataset import Dataset
from fleetfit.data.leaks import row_hashes
from fleetfit.data.schema import Schema
from fleetfit.errors import InputError
from fleetfit.estimators.base import as_estimator
from fleetfit.estimators.named import Adapted, named_estimator
from fleetfit.evaluate.losses import Loss
from fleetfit.evaluate.scoring import Scoring
from fleetfit.learners.evaluator import FitEvaluator
from fleetfit.learners.lookup import compile_for, learner_for
from fleetfit.learners.memory import MemoryBudget
from fleetfit.learners.problem import Problem
from fleetfit.models.model import Model
from fleetfit.models.provenance import BlendRecipe, RowSketch
from fleetfit.records import FINAL, Candidate, Task
from fleetfit.search.refit import FinalFitError, run_tasks
from fleetfit.search.session import Session


def retrained(model: Model, rows: Dataset, session: Session, seconds: float = math.inf) -> Model | None:
    """`rows` hold the model's columns, typed by its rules. None if the seconds pass first.

    Levels, scales and ranges are learned anew. Calibration, thresholds and intervals stay as they are.
    """
    is_frame = isinstance(rows.X, pd.DataFrame)
    schema, table = model.schema.relearned(rows.X) if is_frame else Schema.learn(rows.X)
    if not is_frame and schema.width != model.schema.width:
        raise InputError(
            f"The model takes {model.schema.width:,} columns, but the rows have {schema.width:,}."
        )
    data = replace(rows, schema=schema, table=table).with_encoded_target(model.classes is not None)
    data.check_classes()
    if model.intervals and data.encoded[0].size != len(model.intervals):
        raise InputError(
            f"The model has {len(model.intervals)} target(s), but the rows have {data.encoded[0].size}."
        )
    recipe = model.provenance.recipe
    new = (
        _blend(model, recipe, data, session, seconds) if recipe else _estimator(model, data, session, seconds)
    )
    if new is None:
        return None
    keeps_classes = model.classes is not None and np.array_equal(model.classes, data.classes)  # type: ignore[arg-type]
    refitted = replace(
        new,
        threshold=model.threshold if keeps_classes else None,
        class_factors=model.class_factors if keeps_classes else None,
        spellings=model.spellings,
        intervals=[each.for_schema(model.schema, schema) for each in model.intervals],
        provenance=replace(model.provenance, rows=RowSketch.of(row_hashes(data))),
    )
    return refitted.summarising(data)


def joined_rows(first: Dataset, second: Dataset) -> Dataset:
    """Untyped. If the second's rows have no times, they count as the latest."""

    def both(one: Any, other: Any) -> Any:
        if isinstance(one, pd.DataFrame):
            return pd.concat([one, other], ignore_index=True)
        return None if one is None else np.concatenate([one, other])

    later = (
        second.times
        if first.times is None or second.times is not None
        else np.full(len(second), first.times.max())
    )
    X, y, weights = both(first.X, second.X), both(first.y, second.y), both(first.weights, second.weights)
    return Dataset(X, y, weights=weights, times=both(first.times, later))


def _problem(data: Dataset, session: Session, is_automatic: bool = False, **options: Any) -> Problem:
    """A fit on all rows has no folds, and is not scored."""
    problem = Problem(data, [], Scoring({}), session.seed, MemoryBudget.of(data), **options)
    return session.admit(problem, is_automatic=is_automatic)


def _blend(
    model: Model, recipe: BlendRecipe, data: Dataset, session: Session, seconds: float
) -> Model | None:
    loss, origin = Loss(*recipe.loss), model.origin
    loss.check(data.encoded)
    session.compile(partial(compile_kernels, origin["params"].get("model", "auto")))
    found = refit_blend(recipe, model.predictor, _problem(data, session, True), session.n_workers, seconds)
    if found is None:
        return None
    (predictor, members), shape = found, Shape.of(data, loss)
    labels, positive = [] if data.classes is None else data.classes.tolist(), model.provenance.positive
    attributes = origin["attributes"] | {
        "best_params_": {"blend": [described(each, portfolio_of(each.family, shape)) for each in members]},
        "_positive": labels.index(positive) if positive in labels else None,
    }
    floor = loss.floor(data.encoded) if data.classes is None else None
    return Model(
        data.schema, predictor, data.classes, origin=origin | {"attributes": attributes}, floor=floor
    )


def _estimator(model: Model, data: Dataset, session: Session, seconds: float) -> Model | None:
    """A net trains for as many epochs as it kept."""
    params, steps = model.origin["params"], model.origin.get("attributes", {}).get("best_epoch_")
    name = params.get("model", "")
    estimator = (
        named_estimator(name, data.classes is not None, params["settings"]) if name else as_estimator(model)
    )
    session.compile(partial(compile_for, estimator))
    adapted = Adapted.of(name, estimator, data, data.is_large)
    problem = _problem(adapted.data, session, fit_params=adapted.fit_params)
    learner = learner_for(adapted.estimator, problem, (), session.n_workers, session.cores)
    evaluator = FitEvaluator(problem, {"": learner})
    for result in run_tasks(
        evaluator, [Task(0, FINAL, Candidate({}, {}), session.seed, steps=steps)], 1, seconds
    ):
        if result.error is not None:
            raise FinalFitError(f"The model could not be trained again: {result.error}")
        return adapted.model(result.model, {}, data)
    return None
