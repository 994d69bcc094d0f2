"""A run's record: one writer at a time, any number of readers."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from fleetfit.errors import FleetfitError, InputError
from fleetfit.records import RunRecord, Trial
from fleetfit.store import schema

RECORD_FILE = "run.db"
LOCK_FILE = "run.lock"

Folder = str | os.PathLike[str]


class StoreError(FleetfitError, OSError):
    """The run's record cannot be read or written."""


class RunStore:
    """The record of a run, open for writing. The folder is locked until `close`, or until the process dies.

    A run that ended with no score starts afresh. Otherwise nothing in an existing record changes before the
    first `put` or `add`, each of which is one transaction. With no folder, the record is temporary.
    """

    def __init__(self, folder: Folder | None = None) -> None:
        self.folder = None if folder is None else Path(folder)
        self.trials_added = 0
        self._trials_read: tuple[Trial, ...] = ()
        self._is_logging_ahead = False
        if self.folder is not None and self.folder.is_file():
            raise InputError(f"{folder} is a file, but a run needs a folder.")
        with ExitStack() as opened, _explained(self.folder, "write"):
            if self.folder is not None:
                self.folder.mkdir(parents=True, exist_ok=True)
                opened.enter_context(closing(_lock(self.folder)))
            path = "" if self.folder is None else self.folder / RECORD_FILE
            self._database = opened.enter_context(closing(sqlite3.connect(path)))
            if _is_blank(self._database):
                self._start_writing()
                self._database.executescript(schema.TABLES)
            _check_format(self._database, self.folder)
            self._forget_if_fruitless()
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._is_logging_ahead:
            # Back to one plain file, which opens in a read-only folder too. A reader may prevent that.
            with suppress(sqlite3.Error):
                self._database.execute("PRAGMA busy_timeout = 0")
                self._database.execute("PRAGMA journal_mode = DELETE")
        self._opened.close()

    def get(self, name: str, default: Any = None) -> Any:
        """A note's value."""
        with _explained(self.folder, "read"):
            row = self._database.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return default if row is None else json.loads(row[0])

    def put(self, **notes: Any) -> None:
        """Set notes, all or none, to JSON values. Setting one to the value that it has writes nothing."""
        texts = {name: schema.to_json(value) for name, value in notes.items()}
        changed = [(name, text) for name, text in texts.items() if schema.to_json(self.get(name)) != text]
        if changed:
            with self._transaction():
                self._database.executemany("REPLACE INTO notes VALUES (?, ?)", changed)

    def add(self, trial: Trial) -> None:
        self._trials_read = ()
        with self._transaction():
            schema.insert_trial(self._database, trial)
        self.trials_added += 1

    def notes(self) -> dict[str, Any]:
        with _explained(self.folder, "read"):
            return schema.select_notes(self._database)

    def count_trials(self) -> int:
        with _explained(self.folder, "read"):
            return self._database.execute("SELECT count(*) FROM trials").fetchone()[0]

    def has_trials(self) -> bool:
        return self.count_trials() > 0

    def last_moment(self) -> float:
        """When the last recorded trial ended, on the run's clock."""
        with _explained(self.folder, "read"):
            return self._database.execute("SELECT max(ended) FROM trials").fetchone()[0] or 0.0

    def trials(self) -> Iterator[Trial]:
        with _explained(self.folder, "read"):
            yield from schema.select_trials(self._database)

    def read(self) -> RunRecord:
        with _explained(self.folder, "read"):
            self._trials_read = self._trials_read or tuple(schema.select_trials(self._database))
            return RunRecord(schema.select_notes(self._database), self._trials_read)

    def _forget_if_fruitless(self) -> None:
        """Whatever made every trial fail may have been put right, in the settings or outside them."""
        scored = self._database.execute("SELECT 1 FROM trials WHERE state != 'failed' LIMIT 1").fetchone()
        if scored is None and self.get("stop_reason") is not None:
            with self._transaction():
                schema.delete_trials(self._database)
                self._database.execute("DELETE FROM notes WHERE name IN ('seconds', 'stop_reason', 'limits')")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with _explained(self.folder, "write"), self._database:
            self._start_writing()
            yield

    def _start_writing(self) -> None:
        """A write-ahead log lets readers in, and survives a killed process without a flush for each trial."""
        if not self._is_logging_ahead:
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = NORMAL")
            self._is_logging_ahead = True


def read_run(folder: Folder) -> RunRecord:
    """A consistent view of a run's record, even while the run goes on. Takes the folder or its run.db."""
    with _reading(folder) as database:
        if database is None:
            return RunRecord({}, ())
        return RunRecord(schema.select_notes(database), tuple(schema.select_trials(database)))


def read_notes(folder: Folder) -> dict[str, Any]:
    with _reading(folder) as database:
        return {} if database is None else schema.select_notes(database)


@contextmanager
def _reading(folder: Folder) -> Iterator[sqlite3.Connection | None]:
    """None for a record that has no tables yet."""
    path = Path(folder) if Path(folder).is_file() else Path(folder) / RECORD_FILE
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no {RECORD_FILE}.")
    with _explained(path.parent, "read"), closing(sqlite3.connect(path)) as database:
        database.execute("BEGIN")
        if not (is_blank := _is_blank(database)):
            _check_format(database, path.parent)
        yield None if is_blank else database


def _lock(folder: Path) -> sqlite3.Connection:
    """SQLite's own lock on an empty file: it works on every system, and dies with its process."""
    lock = sqlite3.connect(folder / LOCK_FILE, timeout=0)
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        lock.close()
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise InputError(
                f"Another search is running in {folder}. Wait for it, or use another folder."
            ) from None
        raise
    return lock


def _is_blank(database: sqlite3.Connection) -> bool:
    return database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] == 0


def _check_format(database: sqlite3.Connection, folder: Path | None) -> None:
    if database.execute("PRAGMA application_id").fetchone()[0] != schema.APPLICATION_ID:
        raise InputError(f"The {RECORD_FILE} in {folder} is not a fleetfit record.")
    version = database.execute("PRAGMA user_version").fetchone()[0]
    if version > schema.VERSION:
        raise InputError(
            f"The run in {folder} has format {version}, from a later fleetfit. Upgrade to open it."
        )


@contextmanager
def _explained(folder: Path | None, action: str) -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except (sqlite3.Error, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        advice = " Is the disk full, or the folder read-only? Trials already recorded are intact."
        place = folder or "the temporary folder"
        is_damaged = getattr(error, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT")
        message = f"Cannot {action} the run record in {place}: {cause}."
        raise StoreError(message + (advice if action == "write" and not is_damaged else "")) from error
