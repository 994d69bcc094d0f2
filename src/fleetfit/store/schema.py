"""The tables of run.db, and trials to and from their rows. docs/run-record.md describes the format."""

import json
import math
import sqlite3
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from fleetfit.records import Curves, FoldScore, Trial

VERSION = 1
APPLICATION_ID = int.from_bytes(b"flft")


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
# Made when it is first needed, so that the format stays that of the runs which lack it.
_DETAILS = """CREATE TABLE IF NOT EXISTS details (
    trial INTEGER NOT NULL, fold INTEGER NOT NULL, value TEXT NOT NULL, PRIMARY KEY (trial, fold)
) WITHOUT ROWID"""


def insert_trial(database: sqlite3.Connection, trial: Trial) -> None:
    outcome = trial.number, to_json(trial.params), trial.state, trial.score, trial.estimate, trial.error
    circumstances = trial.started, trial.ended, trial.family, trial.race, trial.share
    database.execute("INSERT INTO trials VALUES (?,?,?,?,?,?,?,?,?,?,?)", outcome + circumstances)
    rows = [_fold_row(trial.number, fold) for fold in trial.folds]
    database.executemany("INSERT INTO folds VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?)", rows)
    if details := [(trial.number, fold.fold, to_json(fold.details)) for fold in trial.folds if fold.details]:
        database.execute(_DETAILS)
        database.executemany("REPLACE INTO details VALUES (?,?,?)", details)


def delete_trials(database: sqlite3.Connection) -> None:
    for statement in ("DELETE FROM folds", "DELETE FROM trials", "DROP TABLE IF EXISTS details"):
        database.execute(statement)


def select_trials(database: sqlite3.Connection) -> Iterator[Trial]:
    """In order of number, one at a time."""
    has_details = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'details'").fetchone()
    source = "* FROM folds LEFT JOIN details USING (trial, fold)" if has_details else "*, NULL FROM folds"
    fold_rows = database.execute(f"SELECT {source} ORDER BY trial, fold")
    row = next(fold_rows, None)
    for number, params, state, score, estimate, *rest in database.execute(
        "SELECT * FROM trials ORDER BY number"
    ):
        folds = []
        while row is not None and row[0] <= number:
            if row[0] == number:
                folds.append(_fold(row))
            row = next(fold_rows, None)
        yield Trial(number, json.loads(params), state, _number(score), _number(estimate), tuple(folds), *rest)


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
    curves = Curves.of(fold.curves)
    return (
        *(trial, fold.fold, fold.state, fold.score, to_json(fold.scores) if fold.scores else None),
        *(fold.fit_seconds, fold.score_seconds, int(fold.step), int(fold.best_step)),
        to_json(fold.checkpoints) if fold.checkpoints else None,
        *((_names_as_text(curves.names), curves.data) if curves.names else (None, None)),
        to_json(fold.train_scores) if fold.train_scores else None,
    )


def _fold(row: tuple[Any, ...]) -> FoldScore:
    _, fold, state, score, scores, fitting, scoring, step, best_step, checkpoints, names, curves = row[:-2]
    train, details = row[-2:]
    return FoldScore(
        *(
            fold,
            state,
            _number(score),
            json.loads(scores) if scores else {},
            fitting,
            scoring,
            step,
            best_step,
        ),
        tuple(map(tuple, json.loads(checkpoints))) if checkpoints else (),
        Curves(_names_in(names), curves) if names else {},
        json.loads(train) if train else {},
        json.loads(details) if details else None,
    )


_names_as_text = lru_cache(64)(to_json)


@lru_cache(64)
def _names_in(text: str) -> tuple[str, ...]:
    return tuple(json.loads(text))


def _number(value: float | None) -> float:
    """SQLite stores NaN as NULL."""
    return math.nan if value is None else value
