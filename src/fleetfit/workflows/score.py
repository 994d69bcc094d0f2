"""`score`: judge a saved model on a labelled table."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from fleetfit.data.dataset import Dataset
from fleetfit.data.leaks import row_hashes
from fleetfit.data.targets import with_new_classes
from fleetfit.errors import InputError, listed
from fleetfit.evaluate.metrics import Metric, find_metric
from fleetfit.explain.drift import drift_notes, find_drift
from fleetfit.models.model import Model
from fleetfit.models.provenance import Provenance
from fleetfit.workflows.assessment import HoldoutEvaluator
from fleetfit.workflows.inputs import Inputs
from fleetfit.workflows.labelled import provenance_of, read_labelled
from fleetfit.workflows.options import DataOptions, RowKeywords, check_keywords, located
from fleetfit.workflows.paths import open_run
from fleetfit.workflows.results import Run, Score
from fleetfit.workflows.saved import class_of, classes_of, gives_probabilities


def score(
    model: Any,
    data: Any,
    target: str | None = None,
    *,
    metric: str | None = None,
    positive: Any = None,
    trusted: Iterable[str] = (),
    **options: Unpack[RowKeywords],
) -> Score:
    """Score a model on a table that has its target, with a 95% interval.

    It warns if the model was trained on those rows, or if their columns have drifted.

    Parameters
    ----------
    model : estimator, Run or path
        A fitted model, or its run folder.
    data : path, or a pandas, polars or Arrow table
    target : str, default=None
        None is the column that the model was trained on.
    metric, positive : default=None
        As in `train`. None is the model's own.
    trusted : list of str, default=()
        As in `load`.
    **options
        `group`, `time_column`, `weight` and the reading options of `inspect`. By default, the model's own.

    Returns
    -------
    Score

    Examples
    --------
    >>> import fleetfit
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True).frame
    >>> run = fleetfit.train(patients[:300], target="target")
    >>> result = fleetfit.score(run.model, patients[300:])
    >>> result.metric, result.test_rows, result.trained_share
    ('rmse', 142, 0.0)
    """
    check_keywords(options, RowKeywords)
    model, notes = _opened(model, trusted)
    provenance, asked = provenance_of(model, notes), DataOptions.of(data, target, options)
    inputs = read_labelled(model, provenance, asked)
    rows, known = inputs.test or inputs.rows, classes_of(model)
    if isinstance(model, Model):
        is_typed = isinstance(rows.X, pd.DataFrame)
        rows = replace(
            rows, table=model.schema.table_of(rows.X) if is_typed else model.schema.transform(rows.X)
        )
    classes = None if known is None else with_new_classes(known, rows.y)
    chosen = _metric(metric, positive, model, provenance, inputs)
    chosen.loss.check(rows.y)
    evaluator = HoldoutEvaluator(chosen, rows, classes)
    predictions = evaluator.predictions_of(model)
    if classes is None and predictions.values.size != rows.y.size:
        raise InputError(
            f"The model predicts {predictions.values[0].size} target(s), but the rows have {rows.y[0].size}."
        )
    verdict = evaluator.verdict(predictions, gives_probabilities(model))
    share = None if provenance.rows is None else provenance.rows.share_of(row_hashes(rows))
    is_own = isinstance(model, Model)
    drift = find_drift(model, rows.table) if is_own else []
    warnings = [
        *_overlap_warnings(share, asked, notes),
        *drift_notes(drift),
        *inputs.notes,
        *_score_warnings(verdict, rows, known, classes),
    ]
    return Score(
        {
            "task": inputs.task,
            "target": inputs.target,
            "metric": chosen.name,
            "test_score": verdict["score"],
            "test_interval": verdict["interval"],
            "test_rows": len(rows),
            "other_scores": verdict["other_scores"],
            "interval_coverage": evaluator.coverage(model, predictions) if is_own else None,
            "threshold": evaluator.decisions(model, predictions)
            if is_own and model.threshold is not None
            else None,
            "drifted": [each.column for each in drift],
            "trained_share": share,
            "warnings": warnings,
        }
    )


def _opened(model: Any, trusted: Iterable[str]) -> tuple[Any, Mapping[str, Any]]:
    """As a `Model` or a user's own estimator, with the notes of its run if they are at hand."""
    if isinstance(model, str | os.PathLike):
        return open_run(Path(model), trusted)
    model = model.model if isinstance(model, Run) else model
    if not hasattr(model, "predict"):
        raise InputError(f"score takes a fitted model or a run folder first, not a {type(model).__name__}.")
    notes = model.record_.notes if hasattr(model, "record_") else {}
    model = getattr(model, "best_estimator_", model)
    return model.to_model() if hasattr(model, "to_model") else model, notes


def _metric(name: str | None, positive: Any, model: Any, provenance: Provenance, inputs: Inputs) -> Metric:
    if name is None:
        try:
            name = find_metric(provenance.metric or "").name
        except InputError:  # It had none, or a scorer of the user's own.
            name = "log_loss" if gives_probabilities(model) else "accuracy"
            name = name if inputs.is_classification else "rmse"
    metric = find_metric(name.lower(), provenance.positive if positive is None else class_of(model, positive))
    if metric.task not in (None, inputs.task):
        raise InputError(
            f"The metric {metric.name} is for {metric.task}, but this is a model for {inputs.task}."
        )
    return metric


def _overlap_warnings(share: float | None, asked: DataOptions, notes: Mapping[str, Any]) -> Iterator[str]:
    """A model with no sketch of its rows can only go by the file's name."""
    if share:
        some = (
            "most or all of these rows"
            if share > 0.7
            else f"about {max(round(share, 1), 0.05):.0%} of these rows"
        )
        yield f"The model was trained on {some}, or on copies of them, so the score flatters it."
    source = notes.get("dataset", {}).get("source")
    if share is None and source and asked.path == located(source):
        yield "The model was trained on this file, so the score flatters it."


def _score_warnings(
    verdict: Mapping[str, Any], rows: Dataset, known: np.ndarray | None, classes: np.ndarray | None
) -> Iterator[str]:
    if known is not None and classes is not None and len(classes) > len(known):
        yield f"The model has never seen these classes: {listed(classes[len(known) :].tolist(), 10)}."
    if verdict["score"] is None:
        yield f"These rows cannot give a {verdict['metric']}."
    elif verdict["interval"] is None:
        yield f"These {len(rows):,} rows say too little for an interval."
