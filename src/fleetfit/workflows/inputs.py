"""From a source and a user's options to rows, a target and a task, with the reason for each decision."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fleetfit.data import roles
from fleetfit.data.columns import Column, Texts
from fleetfit.data.dataset import Dataset
from fleetfit.data.numerals import matches
from fleetfit.data.reading import TypedFrame, parse_batches, read_cells
from fleetfit.data.roles import CLASSIFICATION, REGRESSION, Requested, columns_to_drop, with_words
from fleetfit.data.schema import Schema
from fleetfit.data.targets import is_one_hot
from fleetfit.errors import InputError, unknown_name
from fleetfit.io.arrays import Arrays, holds_arrays, read_arrays
from fleetfit.io.cells import Cells
from fleetfit.io.limits import check_limit
from fleetfit.io.options import ReadOptions, find_column, find_columns, match_column
from fleetfit.io.sources import open_cells
from fleetfit.workflows.options import DataOptions

FEATURE, TIME_FEATURE, DROPPED = "feature", "time, feature", "dropped"
_MIN_ROWS = 10

# No class is called this. NA, None and a dash can be, so they stay.
_NO_LABEL = ("?", "n/a", "#n/a", "nan", "null", "<na>")


@dataclass(frozen=True)
class ColumnUse:
    name: str
    type: str
    missing: float
    role: str
    why: str


@dataclass
class Inputs:
    """What was read, and why each column has its role.

    Without a target, only `n_rows`, `uses` and `notes` are filled.
    """

    n_rows: int
    uses: list[ColumnUse]
    notes: list[str]
    target: str | None = None
    task: str | None = None
    task_reason: str | None = None
    rows: Dataset = None  # type: ignore[assignment]
    test: Dataset | None = None
    columns: dict[str, Column] = field(default_factory=dict)  # empty for arrays
    special: dict[str, str] = field(default_factory=dict)  # names of the target, group, time and weight
    spellings: dict[int, str] = field(default_factory=dict)  # how labels such as TRUE or +1 were written

    @property
    def is_classification(self) -> bool:
        return self.task == CLASSIFICATION

    def check_row_count(self) -> None:
        if (count := len(self.rows)) < _MIN_ROWS:
            raise InputError(f"Too few rows: {count} have a target, and at least {_MIN_ROWS} are needed.")

    def typed(self, rows: Dataset, schema: Schema | None = None) -> Dataset:
        """With their table and classes. Training rows give a schema, and test rows take it."""
        if schema is None:
            schema, table = (
                Schema.of(rows.X, self.feature_columns(), {}) if self.columns else Schema.learn(rows.X)
            )
        else:
            table = schema.table_of(rows.X) if self.columns else schema.transform(rows.X)
        return replace(rows, schema=schema, table=table, origins=None).with_encoded_target(
            self.is_classification
        )

    def feature_columns(self) -> list[Column]:
        return [
            self.columns[use.name]
            for use in self.uses
            if use.role in (FEATURE, TIME_FEATURE) and self.columns
        ]


def read_inputs(
    options: DataOptions, likely_task: str | None = None, stored: Sequence[ColumnUse] = ()
) -> Inputs:
    """`likely_task` is what the metric or model suggests. It decides for a target of whole numbers.

    `stored` is how an earlier release used the columns, for a run that must go on as it began.
    """
    if options.task not in (None, CLASSIFICATION, REGRESSION):
        raise unknown_name("task", options.task, (CLASSIFICATION, REGRESSION))
    if holds_arrays(options.source):
        inputs = _from_arrays(options, likely_task)
    else:
        inputs = _from_table(options, likely_task, stored)
    if inputs.is_classification:
        _check_classes(inputs)
    return inputs


def table_rows(frame: pd.DataFrame, inputs: Inputs, label: str) -> Dataset:
    """The rows that have a target, and a weight above 0. The others are counted in the notes."""
    is_used = has_target = _has_target(frame[inputs.special["target"]])
    if not has_target.all():
        inputs.notes.append(_left_out(has_target, label))
    if (
        "weight" in inputs.special
        and (is_weightless := frame[inputs.special["weight"]].to_numpy() == 0).any()
    ):
        inputs.notes.append(_left_out(~is_weightless, label, "weight 0"))
        is_used = has_target & ~is_weightless
    frame = frame if is_used.all() else frame[is_used].reset_index(drop=True)
    parts = {role: _complete(frame[name], role, label) for role, name in inputs.special.items()}
    X = frame[[column.name for column in inputs.feature_columns()]]
    y = _target_values(parts["target"], inputs.is_classification)
    return Dataset(X, y, weights=parts.get("weight"), groups=parts.get("group"), times=parts.get("time"))


def rows_like(cells: Cells, inputs: Inputs, reading: ReadOptions) -> Dataset:
    """Further rows, by the same rules. They need a target and weights; groups and times may be absent."""
    special = {
        role: name
        for role, name in inputs.special.items()
        if role in ("target", "weight") or match_column(name, cells.names)
    }
    names = dict.fromkeys([*(column.name for column in inputs.feature_columns()), *special.values()])
    columns = [inputs.columns[name] for name in names]
    if not (frames := list(parse_batches(cells, columns, reading))):
        raise InputError(f"{cells.label} has no rows.")
    frame = pd.concat(frames, ignore_index=True)
    frame = frame.astype({column.name: "category" for column in columns if column.kind == "category"})
    return table_rows(frame, replace(inputs, special=special), cells.label)


def array_rows(arrays: Arrays, inputs: Inputs, label: str) -> Dataset:
    if arrays.y is None:
        raise InputError(f"{label} has no targets: it needs an array called y.")
    y = arrays.y.argmax(axis=1) if inputs.is_classification and arrays.y.ndim == 2 else arrays.y
    has_target = ~pd.isna(y).reshape(len(y), -1).any(axis=1)
    rows = Dataset(arrays.X, y)
    if not has_target.all():
        inputs.notes.append(_left_out(has_target, label))
        rows = rows.take(np.flatnonzero(has_target))
    return replace(rows, y=_target_values(rows.y, inputs.is_classification))


def _left_out(is_used: np.ndarray, label: str, what: str = "no target") -> str:
    return f"{np.sum(~is_used):,} of the rows in {label} have {what} and are left out."


def _from_table(options: DataOptions, likely_task: str | None, stored: Sequence[ColumnUse]) -> Inputs:
    cells = open_cells(options.source, options.reading)
    special = _special_columns(cells, options)
    options = _as_stored(options, [use for use in stored if use.name in cells.names])
    dropped = find_columns(options.reading.drop, cells.names)
    requested = Requested(options.keep, options.text, options.reading.categorical)
    if clash := set(find_columns(options.text, cells.names)) & {*special.values(), *dropped}:
        raise InputError(f"--text names {min(clash)!r}, which is not a column that the model learns from.")
    unread = [name for name in dropped if name not in special.values()]
    named = [*requested.categorical, *requested.text]
    table = read_cells(cells, replace(options.reading, drop=unread, categorical=named))
    inputs = Inputs(len(table.frame), [], cells.notes, special.get("target"), special=special)
    if inputs.target in table.columns and table.columns[inputs.target].notation == "interval":
        _read_as_classes(
            inputs.target, table, cells, options
        )  # Those of `pandas.cut` are classes, not midpoints.
    if inputs.target is not None:
        _decide_task(inputs, table, cells, options, likely_task)
    features = {name: each for name, each in table.columns.items() if name not in special.values()}
    inputs.columns = table.columns | with_words(cells.names, table.frame, features, requested)
    kept = {*find_columns([*options.keep, *named], cells.names), *special.values()}
    reasons = columns_to_drop(
        table.frame, {name: each for name, each in inputs.columns.items() if name not in kept}
    )
    for name in cells.names:
        if name in table.columns:
            use = _use_of(inputs.columns[name], table.frame[name], special, name in dropped)
            inputs.uses.append(replace(use, role=DROPPED, why=reasons[name]) if name in reasons else use)
        elif name in dropped:
            inputs.uses.append(ColumnUse(name, "unread", 0.0, DROPPED, "named in --drop"))
    if inputs.target is not None:
        inputs.rows = table_rows(table.frame, inputs, cells.label)
    return inputs


def _as_stored(options: DataOptions, uses: Sequence[ColumnUse]) -> DataOptions:
    reading, features = options.reading, [use for use in uses if use.role == FEATURE]
    drop = [*reading.drop, *(use.name for use in uses if use.role == DROPPED)]
    categorical = [*reading.categorical, *(use.name for use in features if use.type == "category")]
    keep = [*options.keep, *(use.name for use in features)]
    return replace(options, keep=keep, reading=replace(reading, drop=drop, categorical=categorical))


def _special_columns(cells: Cells, options: DataOptions) -> dict[str, str]:
    given = {
        "target": options.target or cells.target,
        "group": options.group,
        "time": options.time_column,
        "weight": options.weight,
    }
    special = {role: find_column(name, cells.names) for role, name in given.items() if name is not None}
    if len(set(special.values())) < len(special):
        raise InputError("--target, --group, --time-column and --weight must name different columns.")
    return special


def _decide_task(
    inputs: Inputs, table: TypedFrame, cells: Cells, options: DataOptions, likely_task: str | None
) -> None:
    name = inputs.special["target"]
    column, values = table.columns.get(name), table.frame.get(name)
    if column is None or not _has_target(values).any():
        raise InputError(f"The target {name!r} has no values.")
    if column.kind in ("date", "text") or (options.task == REGRESSION and column.kind == "category"):
        wanted = "quantities" if options.task == REGRESSION else "classes or quantities"
        raise InputError(f"The target {name!r} must hold {wanted}, but holds {column.why}.")
    values = values[_has_target(values)]
    inputs.task, inputs.task_reason = _task(name, values, options.task, likely_task)
    if not (options.task or likely_task or cells.target) and roles.is_task_open(name, values):
        taken, other = ("classes", REGRESSION) if inputs.is_classification else ("quantities", CLASSIFICATION)
        inputs.notes.append(
            f"The whole numbers in {name!r} are taken as {taken}. If they are not, pass --task {other}."
        )
    if (
        inputs.is_classification
        and column.kind != "category"
        and not _is_written_plainly(cells, name, values)
    ):
        numbers = table.frame[name]
        _read_as_classes(
            name, table, cells, options
        )  # Classes cannot be fractions, so 2.5 or "12 kg" stays text.
        if column.kind == "boolean" or (not column.unit and (values % 1 == 0).all()):
            pairs = pd.DataFrame(
                {"label": values, "text": table.frame[name].dropna().astype(str)}
            ).value_counts()
            inputs.spellings = {int(label): text for label, text in reversed(pairs.index)}
            table.frame[name], table.columns[name] = numbers, column


def _read_as_classes(name: str, table: TypedFrame, cells: Cells, options: DataOptions) -> None:
    others = [each for each in cells.names if each != name]
    written = read_cells(cells, replace(options.reading, drop=others, categorical=[name]))
    table.frame[name], table.columns[name] = (
        written.frame[name].where(table.frame[name].notna()),
        written.columns[name],
    )


def _is_written_plainly(cells: Cells, name: str, values: pd.Series) -> bool:
    first_texts = Texts.of(cells.head([name])[name]).filled()
    are_whole = values.dtype.kind in "iuf" and (values % 1 == 0).all()
    return bool(are_whole and matches(first_texts, r"^-?\d+$").all())


def _task(name: str, values: pd.Series, asked: str | None, likely: str | None) -> tuple[str, str]:
    if asked:
        return asked, "as asked"
    task, reason = roles.infer_task(name, values)
    could_be_either = values.dtype.kind in "iuf" and (task == CLASSIFICATION or (values % 1 == 0).all())
    if could_be_either and likely not in (None, task):
        return str(likely), "to suit the metric or model"
    return task, reason


def _use_of(column: Column, values: pd.Series, special: dict[str, str], is_dropped: bool) -> ColumnUse:
    role = next((role for role, name in special.items() if name == column.name), FEATURE)
    if role == "time" and column.kind not in ("number", "date"):
        raise InputError(f"The time column {column.name!r} must hold dates or numbers, not {column.why}.")
    if role == "time" and column.kind == "date" and not is_dropped:
        role = TIME_FEATURE  # Its month, weekday and hour often matter.
    if role == "weight" and (column.kind != "number" or (values < 0).any()):
        raise InputError(f"The weight column {column.name!r} must hold numbers that are not negative.")
    return ColumnUse(column.name, column.kind, float(pd.isna(values.array).mean()), role, column.why)


def _from_arrays(options: DataOptions, likely_task: str | None) -> Inputs:
    reading = options.reading
    if options.group or options.time_column or options.weight or reading.drop or reading.categorical:
        raise InputError(f"{options.source} holds arrays, which have no columns for options to name.")
    arrays = read_arrays(options.source, options.target)
    shape = " × ".join(map(str, arrays.X.shape[1:]))
    missing = float(np.isnan(arrays.X).mean()) if arrays.X.dtype.kind == "f" else 0.0
    inputs = Inputs(
        len(arrays.X), [ColumnUse("X", "number", missing, FEATURE, f"{shape} {arrays.X.dtype}")], []
    )
    if arrays.y is None:
        return inputs
    inputs.target = options.target or "y"
    inputs.task, inputs.task_reason = _array_task(arrays.y, options, likely_task)
    kind = "number" if arrays.y.dtype.kind in "iuf" else "category"
    inputs.uses.append(
        ColumnUse(inputs.target, kind, float(pd.isna(arrays.y).mean()), "target", str(arrays.y.dtype))
    )
    inputs.rows = array_rows(arrays, inputs, options.source)
    if arrays.test is not None and arrays.test.y is not None:
        inputs.test = array_rows(arrays.test, inputs, options.source)
    return inputs


def _array_task(y: np.ndarray, options: DataOptions, likely_task: str | None) -> tuple[str, str]:
    if y.ndim == 1:
        return _task("y", pd.Series(y).dropna(), options.task, likely_task)
    if is_one_hot(y) and options.task != REGRESSION:
        return CLASSIFICATION, "one-hot labels"
    if options.task == CLASSIFICATION:
        raise InputError("A target of several columns must be one-hot for classification.")
    return REGRESSION, f"{y.shape[1]} outputs"


def _has_target(values: pd.Series) -> np.ndarray:
    if isinstance(values.dtype, pd.CategoricalDtype):
        blanks = [level for level in values.cat.categories if level.lower() in _NO_LABEL]
        return np.asarray(values.notna() & ~values.isin(blanks))
    return np.asarray(values.notna())


def _complete(values: pd.Series, role: str, label: str) -> np.ndarray:
    if values.hasnans:
        rows = np.flatnonzero(values.isna())
        raise InputError(
            f"The {role} column {values.name!r} is empty in {len(rows):,} of the rows in {label}."
        )
    return values.to_numpy()


def _target_values(y: np.ndarray, is_classification: bool) -> np.ndarray:
    if not is_classification:
        if y.dtype.kind not in "biuf" and pd.api.types.infer_dtype(y) != "boolean":
            raise InputError("A regression target must hold numbers.")
        return y.astype(float)
    if y.dtype.kind == "f":
        return y.astype(np.int64) if (y % 1 == 0).all() else y.astype(str)
    return y.astype(bool) if pd.api.types.infer_dtype(y) == "boolean" else y


def _check_classes(inputs: Inputs) -> None:
    classes = pd.unique(inputs.rows.y)
    check_limit("classes", len(classes), "For a quantity, pass --task regression.")
    if len(classes) < 2:
        raise InputError(
            f"The target {inputs.target!r} has only one class ({classes[0]}): there is nothing to learn."
        )
    if "NA" in classes.tolist():
        inputs.notes.append("'NA' in the target counts as a class. If it means no value, pass --missing NA.")
