"""A short cut into Optuna's SQL storage, whose `add_trials` takes a minute or more for 10,000 trials.

Optuna does not document its tables. So this is used only on a schema version that it was written for, and
only if Optuna then reads back what was meant.
"""

import json
from collections.abc import Iterator, Sequence
from datetime import UTC
from operator import attrgetter
from typing import Any

import sqlalchemy
from optuna import distributions
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial

_KNOWN_SCHEMA = "v3.2.0.a"
_content = attrgetter(
    "state", "values", "params", "distributions", "user_attrs", "datetime_start", "datetime_complete"
)


def knows_schema(storage: Any) -> bool:
    return isinstance(storage, RDBStorage) and storage.get_current_version() == _KNOWN_SCHEMA


def insert_in_bulk(storage: RDBStorage, study_name: str, trials: Sequence[FrozenTrial]) -> bool:
    """Add the trials in one transaction. Gives whether the first of each state then reads back as it was."""
    study_id = storage.get_study_id_from_name(study_name)
    tables = sqlalchemy.MetaData()
    tables.reflect(storage.engine)
    trials_table = tables.tables["trials"]
    with storage.engine.begin() as connection:

        def insert(table: str, rows: list[dict[str, Any]]) -> None:
            if rows:
                connection.execute(tables.tables[table].insert(), rows)

        insert("trials", [_trial_row(study_id, number, trial) for number, trial in enumerate(trials)])
        ids = sqlalchemy.select(trials_table.c.trial_id).where(trials_table.c.study_id == study_id)
        by_id = dict(zip(connection.scalars(ids.order_by(trials_table.c.number)), trials, strict=True))
        for table, rows_of in _ROWS.items():
            insert(
                table, [{"trial_id": each} | row for each, trial in by_id.items() for row in rows_of(trial)]
            )
    samples = {trial.state: trial_id for trial_id, trial in reversed(by_id.items())}
    return all(_content(storage.get_trial(each)) == _content(by_id[each]) for each in samples.values())


def _trial_row(study_id: int, number: int, trial: FrozenTrial) -> dict[str, Any]:
    moments = {"datetime_start": trial.datetime_start, "datetime_complete": trial.datetime_complete}
    in_utc = {name: each.astimezone(UTC).replace(tzinfo=None) for name, each in moments.items() if each}
    return {"study_id": study_id, "number": number, "state": trial.state.name, **in_utc}


def _param_rows(trial: FrozenTrial) -> Iterator[dict[str, Any]]:
    for name, spread in trial.distributions.items():
        value = spread.to_internal_repr(trial.params[name])
        yield {
            "param_name": name,
            "param_value": value,
            "distribution_json": distributions.distribution_to_json(spread),
        }


def _value_rows(trial: FrozenTrial) -> Iterator[dict[str, Any]]:
    return ({"objective": 0, "value": value, "value_type": "FINITE"} for value in trial.values or ())


def _attribute_rows(trial: FrozenTrial) -> Iterator[dict[str, Any]]:
    return ({"key": key, "value_json": json.dumps(value)} for key, value in trial.user_attrs.items())


_ROWS = {"trial_params": _param_rows, "trial_values": _value_rows, "trial_user_attributes": _attribute_rows}
