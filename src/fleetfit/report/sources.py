"""What a report can be drawn from: a run's record, or scikit-learn's `cv_results_` saved as a table."""

import ast
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fleetfit.errors import InputError, unknown_name
from fleetfit.records import FoldScore, RunRecord, Trial
from fleetfit.store.run import read_run

Source = RunRecord | str | os.PathLike[str]
Row = Mapping[str, str]

_MEAN, _PARAM = "mean_test_", "param_"


def read_source(source: Source, metric: str | None = None) -> RunRecord:
    if isinstance(source, RunRecord):
        return source
    path = Path(source)
    if not path.exists():
        raise InputError(f"There is no run folder or file {source}.")
    return read_run(path) if path.is_dir() or path.suffix == ".db" else _read_results(path, metric)


def _read_results(path: Path, metric: str | None) -> RunRecord:
    rows = _read_rows(path)
    columns = list(rows[0]) if rows else []
    metrics = [name.removeprefix(_MEAN) for name in columns if name.startswith(_MEAN)]
    if not metrics:
        raise InputError(
            f"{path} has no rows with a column mean_test_score. "
            "Save scikit-learn's results with pandas.DataFrame(search.cv_results_).to_csv(path)."
        )
    if metric is not None and metric not in metrics:
        raise unknown_name("metric", metric, metrics)
    metric = metric or metrics[0]
    splits = [name for name in columns if re.fullmatch(rf"split\d+_test_{re.escape(metric)}", name)]
    is_timed = "mean_fit_time" in columns
    if {"n_resources", "iter"} <= set(columns):  # A halving search: only its last round can win.
        rows = [{**row, "state": "complete" if row["iter"] == rows[-1]["iter"] else "pruned"} for row in rows]
    trials: list[Trial] = []
    for number, row in enumerate(rows):
        trials.append(_trial(number, row, metric, splits, trials[-1].ended if trials else 0.0, is_timed))
    notes = {
        "results_file": path.name,
        "metric": {"name": metric.removeprefix("neg_"), "sign": -1 if metric.startswith("neg_") else 1},
        "n_folds": len(splits),
        "clock": "seconds of fitting, trial after trial" if is_timed else "trials",
    }
    return RunRecord(notes, tuple(trials))


def _read_rows(path: Path) -> list[Row]:
    """As text, since one column may mix numbers, names and None."""
    import pandas as pd

    try:
        return pd.read_csv(path, dtype=str, keep_default_na=False).to_dict("records")
    except ValueError as error:
        raise InputError(f"Cannot read {path} as a CSV file of cv_results_: {error}") from error


def _trial(number: int, row: Row, metric: str, splits: list[str], started: float, is_timed: bool) -> Trial:
    fit, scoring = (_number(row.get(f"mean_{part}_time", ""), 0.0) for part in ("fit", "score"))
    fold_scores = [_number(row[name]) for name in splits]
    folds = tuple(
        FoldScore(fold, "complete", score, fit_seconds=fit, score_seconds=scoring)
        for fold, score in enumerate(fold_scores)
        if math.isfinite(score)
    )
    ended = started + ((fit + scoring) * max(len(folds), 1) if is_timed else 1)
    score = _number(row[_MEAN + metric])
    if not math.isfinite(score):
        error = row.get("error") or "The file has no score for it."
        return Trial(number, _params(row), "failed", folds=folds, error=error, started=started, ended=ended)
    is_pruned = row.get("state") == "pruned" or len(folds) < len(splits)
    state = "pruned" if is_pruned else "complete"
    return Trial(number, _params(row), state, score, score, folds, started=started, ended=ended)  # type: ignore[arg-type]


def _params(row: Row) -> dict[str, Any]:
    """pandas writes None as an empty cell, and 2 as 2.0 beside one. The column `params` tells them apart."""
    listed, params = row.get("params", ""), {}
    for column, text in row.items():
        name = column.removeprefix(_PARAM)
        if name != column and (text or f"{name!r}: None" in listed):
            whole = re.search(rf"{re.escape(repr(name))}: (?:np\.int\d+\()?(-?\d+)[,)}}]", listed)
            params[name] = int(whole[1]) if whole else _value(text)
    return params


def _value(text: str) -> Any:
    try:
        value = ast.literal_eval(text or "None")
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text
    if isinstance(value, list | tuple) and all(isinstance(each, int | float | str) for each in value):
        return list(value)
    return value if value is None or isinstance(value, int | float) else text


def _number(text: str, otherwise: float = math.nan) -> float:
    try:
        return float(text)
    except ValueError:
        return otherwise
