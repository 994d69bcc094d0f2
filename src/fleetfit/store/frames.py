"""A run's trials as a data frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fleetfit.evaluate.pareto import Front
from fleetfit.records import RunRecord, Trial


def trials_frame(record: RunRecord) -> pd.DataFrame:
    """A row for each trial. Scores have scikit-learn's sign; a parameter that a trial lacks is missing.

    Several objectives, and the value of `optimize`'s, also get a column each in their natural sign.
    """
    trials = record.trials
    columns: dict[str, Any] = {
        "number": [trial.number for trial in trials],
        "state": [trial.state for trial in trials],
        "score": [trial.score for trial in trials],
        "estimate": [trial.estimate for trial in trials],
        "folds": [sum(fold.state == "complete" for fold in trial.folds) for trial in trials],
        "steps": [max((fold.step for fold in trial.folds), default=0) for trial in trials],
        "seconds": [trial.seconds for trial in trials],
        "ended": [trial.ended for trial in trials],
    }
    columns |= _objective_columns(record, trials)
    if any(trial.family for trial in trials):
        columns["family"] = [trial.family for trial in trials]
    attributes = [trial.detail("user_attrs") for trial in trials]
    for name in dict.fromkeys(name for each in attributes for name in each):
        columns[f"user_attr_{name}"] = [each.get(name) for each in attributes]
    return pd.DataFrame(columns | _param_columns(trials) | {"error": [trial.error for trial in trials]})


def pareto_frame(record: RunRecord) -> pd.DataFrame:
    """A row for each trial on the Pareto front, with each objective's natural value."""
    trials = Front(list(_signs(record)), record.trials).trials
    columns = {"number": [trial.number for trial in trials], **_values(_signs(record), trials)}
    return pd.DataFrame(columns | _param_columns(trials))


def _signs(record: RunRecord) -> dict[str, int]:
    metric = record.notes.get("metric") or {"name": "score", "sign": 1}
    return record.objectives or {metric["name"]: metric["sign"]}


def _objective_columns(record: RunRecord, trials: Sequence[Trial]) -> dict[str, Any]:
    return _values(_signs(record), trials) if record.objectives or "objective" in record.notes else {}


def _values(signs: dict[str, int], trials: Sequence[Trial]) -> dict[str, Any]:
    points = np.reshape([trial.values(signs) for trial in trials], (-1, len(signs)))
    return dict(zip(signs, points.T, strict=True))


def _param_columns(trials: Sequence[Trial]) -> dict[str, Any]:
    columns = {}
    for name in dict.fromkeys(name for trial in trials for name in trial.params):
        values = (trial.params.get(name, np.nan) for trial in trials)
        columns[f"param_{name}"] = [tuple(each) if isinstance(each, list) else each for each in values]
    return columns
