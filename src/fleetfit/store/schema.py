"""The tables of run.db, and trials to and from their rows. docs/run-record.md describes the format."""

import json
import math
import sqlite3
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np

from fleetfit.records import FoldScore, Trial

VERSION = 1
APPLICATION_ID = int.from_bytes(b"flft")

_CURVE_TYPE = "<f4"

TABLES = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE trials (
    number INTEGER PRIMARY KEY, params TEXT NOT NULL, state TEXT NOT NULL, score REAL, estimate REAL,
    error TEXT, started REAL NOT NULL, ended REAL NOT NULL,
    family TEXT NOT NULL, race TEXT, share REAL NOT NULL
);
CREATE TABLE folds (
    trial INTEGER NOT NULL, fold INTEGER NOT NULL, state TEXT NOT NULL, score REAL, scores TEXT,
    fit_seconds REAL NOT NULL, score_seconds REAL NOT NULL, step INTEGER NOT NULL, best_step INTEGER NOT NULL,
    checkpoints TEXT, curve_names TEXT, curves BLOB, train_scores TEXT, PRIMARY KEY (trial, fold)
) WITHOUT ROWID;
COMMIT;
"""


def insert_trial(database: sqlite3.Connection, trial: Trial) -> None:
    outcome = trial.number, to_json(trial.params), trial.state, trial.score, trial.estimate, trial.error
    circumstances = trial.started, trial.ended, trial.family, trial.race, trial.share
    database.execute("INSERT INTO trials VALUES (?,?,?,?,?,?,?,?,?,?,?)", outcome + circumstances)
    rows = [_fold_row(trial.number, fold) for fold in trial.folds]
    database.executemany("INSERT INTO folds VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?)", rows)


def select_trials(database: sqlite3.Connection) -> Iterator[Trial]:
    """In order of number, one at a time."""
    rows = database.execute("SELECT * FROM trials LEFT JOIN folds ON trial = number ORDER BY number, fold")
    for _, group in groupby(rows, key=lambda row: row[0]):
        joined = list(group)
        number, params, state, score, estimate, *rest = joined[0][:11]
        folds = tuple(_fold(*row[12:]) for row in joined if row[11] is not None)
        yield Trial(number, json.loads(params), state, _number(score), _number(estimate), folds, *rest)


def select_notes(database: sqlite3.Connection) -> dict[str, Any]:
    return {name: json.loads(value) for name, value in database.execute("SELECT name, value FROM notes")}


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"A {type(value).__name__} cannot be stored in the run record.")


to_json = json.JSONEncoder(default=_plain).encode


def _fold_row(trial: int, fold: FoldScore) -> tuple[Any, ...]:
    parts = fold.scores, fold.checkpoints, list(fold.curves), fold.train_scores
    scores, checkpoints, names, train_scores = (to_json(part) if part else None for part in parts)
    curves = np.array(list(fold.curves.values()), dtype=_CURVE_TYPE).tobytes() if names else None
    timing = fold.fit_seconds, fold.score_seconds, int(fold.step), int(fold.best_step)
    return trial, fold.fold, fold.state, fold.score, scores, *timing, checkpoints, names, curves, train_scores


def _fold(fold: int, state: Any, score: float | None, scores: str | None, *rest: Any) -> FoldScore:
    fit_seconds, score_seconds, step, best_step, checkpoints, names, curves, train_scores = rest
    return FoldScore(
        fold=fold,
        state=state,
        score=_number(score),
        scores=json.loads(scores) if scores else {},
        fit_seconds=fit_seconds,
        score_seconds=score_seconds,
        step=step,
        best_step=best_step,
        checkpoints=tuple(map(tuple, json.loads(checkpoints))) if checkpoints else (),
        curves=_curves(json.loads(names), curves) if names else {},
        train_scores=json.loads(train_scores) if train_scores else {},
    )


def _curves(names: list[str], values: bytes) -> dict[str, np.ndarray]:
    table = np.frombuffer(values, _CURVE_TYPE)
    return dict(zip(names, table.reshape(len(names), len(table) // len(names)), strict=True))


def _number(value: float | None) -> float:
    """SQLite stores NaN as NULL."""
    return math.nan if value is None else value
