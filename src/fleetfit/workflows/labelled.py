"""Read a table with its target by a saved model's rules, for `score` and `refit`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fleetfit.data.columns import Column
from fleetfit.data.dataset import Dataset
from fleetfit.data.reading import read_cells
from fleetfit.data.roles import CLASSIFICATION, REGRESSION
from fleetfit.errors import InputError
from fleetfit.io.arrays import holds_arrays, read_arrays
from fleetfit.io.cells import Cells
from fleetfit.io.options import ReadOptions, find_column, match_column, names_in
from fleetfit.io.sources import open_cells
from fleetfit.models.model import Model
from fleetfit.models.provenance import Provenance
from fleetfit.workflows.batches import by_position, for_estimator
from fleetfit.workflows.inputs import FEATURE, ColumnUse, Inputs, array_rows, rows_like, table_rows
from fleetfit.workflows.options import DataOptions
from fleetfit.workflows.saved import classes_of


def provenance_of(model: Any, notes: Mapping[str, Any]) -> Provenance:
    """The model's own, with what its run's notes add for an older model or a user's estimator."""
    own = model.provenance if isinstance(model, Model) else Provenance()
    uses, metric = notes.get("dataset", {}).get("columns", ()), notes.get("metric", {})
    roles = {use["role"].partition(",")[0]: use["name"] for use in uses}
    roles = {role: roles[role] for role in ("target", "group", "time", "weight") if role in roles}
    roles |= {"target": target} if (target := notes.get("dataset", {}).get("target")) else {}
    classes = classes_of(model)
    labels = {} if classes is None else {str(label): label for label in classes.tolist()}
    positive = labels.get(metric.get("positive")) if own.positive is None else own.positive
    return replace(own, roles=own.roles or roles, metric=own.metric or metric.get("name"), positive=positive)


def read_labelled(
    model: Any, provenance: Provenance, options: DataOptions, needs_times: bool = False
) -> Inputs:
    """Its `rows` have a `Model`'s columns, typed and under its names, or else suit a user's estimator."""
    inputs = Inputs(0, [], [], task=REGRESSION if classes_of(model) is None else CLASSIFICATION)
    if holds_arrays(options.source):
        arrays, inputs.target = read_arrays(options.source, options.target), options.target or "y"
        inputs.rows = array_rows(arrays, inputs, options.source)
        if arrays.test is not None and arrays.test.y is not None:
            inputs.test = array_rows(arrays.test, inputs, options.source)
    else:
        cells = open_cells(options.source, options.reading)
        inputs.notes += cells.notes
        inputs.special = _special_columns(cells, provenance, options, needs_times)
        inputs.target = inputs.special["target"]
        inputs.columns = {
            name: _rule(role, name, model, provenance, cells, options.reading)
            for role, name in inputs.special.items()
        }
        inputs.rows = (_model_rows if isinstance(model, Model) else _estimator_rows)(
            model, inputs, cells, options.reading
        )
    if not len(inputs.rows):
        raise InputError(f"No row of {options.label} has a target.")
    inputs.n_rows = len(inputs.rows)
    return inputs


def _special_columns(
    cells: Cells, provenance: Provenance, options: DataOptions, needs_times: bool
) -> dict[str, str]:
    given = {
        "target": options.target,
        "group": options.group,
        "time": options.time_column,
        "weight": options.weight,
    }
    special = {role: find_column(name, cells.names) for role, name in given.items() if name is not None}
    for role, name in provenance.roles.items():
        is_needed = role in ("target", "weight") or (role == "time" and needs_times)
        if role not in special and (is_needed or match_column(name, cells.names)):
            (special[role],) = names_in(cells.names, [name], cells.label)
    if "target" not in special and not cells.target:
        raise InputError("The model does not know its target's name. Give it with --target.")
    return {"target": cells.target or ""} | special


def _rule(
    role: str, name: str, model: Any, provenance: Provenance, cells: Cells, reading: ReadOptions
) -> Column:
    classes = classes_of(model)
    if role == "target" and provenance.target_rules is not None:
        return replace(Column(**provenance.target_rules), name=name)
    if role == "target" and classes is not None and classes.dtype.kind not in "biuf":
        return Column(name, "category", levels=list(map(str, classes)))
    if role == "group":
        return Column(name, "text")
    known = {each.name: each for each in model.schema.columns} if isinstance(model, Model) else {}
    if feature := match_column(name, known):
        return replace(known[feature], name=name)
    others = [each for each in cells.names if each != name]
    column = read_cells(cells, replace(reading, drop=others)).columns[name]
    if column.kind not in (("number", "date") if role == "time" else ("number", "boolean")):
        raise InputError(f"The {role} column {name!r} must hold numbers, but holds {column.why}.")
    return column


def _model_rows(model: Model, inputs: Inputs, cells: Cells, reading: ReadOptions) -> Dataset:
    schema = model.schema
    features = (schema if schema.has_names else by_position(schema, cells, list(inputs.columns))).columns
    inputs.columns |= {column.name: column for column in features}
    inputs.uses = [ColumnUse(column.name, column.kind, 0.0, FEATURE, "as in training") for column in features]
    rows = rows_like(cells, inputs, reading)
    if not schema.names:
        return replace(rows, X=rows.X.to_numpy(float))
    return replace(rows, X=rows.X.set_axis([column.name for column in schema.columns], axis="columns"))


def _estimator_rows(estimator: Any, inputs: Inputs, cells: Cells, reading: ReadOptions) -> Dataset:
    target = inputs.columns[inputs.special["target"]]
    frame = read_cells(
        cells, replace(reading, categorical=[target.name] if target.kind == "category" else [])
    ).frame
    wanted = getattr(estimator, "feature_names_in_", ())
    names = [name for name in frame if name not in inputs.columns or name in wanted]
    inputs.columns |= {name: Column(name, "text") for name in names}
    inputs.uses = [ColumnUse(name, "", 0.0, FEATURE, "as in training") for name in names]
    rows = table_rows(frame, inputs, cells.label)
    return replace(rows, X=for_estimator(estimator, rows.X))
