"""From a source and a user's options to inputs, a target and a task, with the reason for each decision."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fleetfit.data import roles
from fleetfit.data.columns import Column, Texts
from fleetfit.data.numerals import matches
from fleetfit.data.reading import TypedFrame, read_cells
from fleetfit.data.roles import CLASSIFICATION, REGRESSION
from fleetfit.errors import InputError, unknown_name
from fleetfit.io.arrays import Arrays, holds_arrays, read_arrays
from fleetfit.io.cells import Cells
from fleetfit.io.limits import check_limit
from fleetfit.io.options import ReadOptions, find_column, find_columns
from fleetfit.io.sources import open_cells

FEATURE, TIME_FEATURE, DROPPED = "feature", "time, feature", "dropped"

# No class is called this. NA, None and a dash can be, so they stay.
_NO_LABEL = ("?", "n/a", "#n/a", "nan", "null", "<na>")


@dataclass(frozen=True)
class DataOptions:
    """Where the data is, and what its columns are for."""

    source: str
    target: str | None = None
    task: str | None = None
    likely_task: str | None = None  # what the metric or model suggests; it decides for whole numbers
    keep: Sequence[str] = ()
    group: str | None = None
    time_column: str | None = None
    weight: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)


@dataclass(frozen=True)
class Sample:
    """Rows with their targets. `X` is a data frame or an array."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray | slice) -> Self:
        """A slice shares this sample's memory."""

        def of(part: Any) -> Any:
            return part[rows] if isinstance(rows, slice) else part.take(rows, axis=0)

        return replace(self, **{name: of(part) for name, part in vars(self).items() if part is not None})

    def fit_arguments(self) -> dict[str, Any]:
        given = {"sample_weight": self.weights, "groups": self.groups, "times": self.times}
        return {name: values for name, values in given.items() if values is not None}


@dataclass(frozen=True)
class ColumnUse:
    name: str
    type: str
    missing: float
    role: str
    why: str


@dataclass
class Dataset:
    """Without a target, only `n_rows`, `uses` and `notes` are filled."""

    n_rows: int
    uses: list[ColumnUse]
    notes: list[str]
    target: str | None = None
    task: str | None = None
    task_reason: str | None = None
    sample: Sample = None  # type: ignore[assignment]
    test: Sample | None = None
    columns: dict[str, Column] = field(default_factory=dict)  # empty for arrays
    special: dict[str, str] = field(default_factory=dict)  # names of the target, group, time and weight
    spellings: dict[int, str] = field(default_factory=dict)  # how labels such as TRUE or +1 were written

    @property
    def is_classification(self) -> bool:
        return self.task == CLASSIFICATION

    def feature_columns(self) -> list[Column]:
        return [
            self.columns[use.name]
            for use in self.uses
            if use.role in (FEATURE, TIME_FEATURE) and self.columns
        ]


def load_dataset(options: DataOptions) -> Dataset:
    if options.task not in (None, CLASSIFICATION, REGRESSION):
        raise unknown_name("task", options.task, (CLASSIFICATION, REGRESSION))
    dataset = _from_arrays(options) if holds_arrays(options.source) else _from_table(options)
    if dataset.is_classification:
        _check_classes(dataset)
    return dataset


def table_sample(frame: pd.DataFrame, dataset: Dataset, label: str) -> Sample:
    """The rows that have a target. Those that have none are counted in the data set's notes."""
    has_target = _has_target(frame[dataset.special["target"]])
    if not has_target.all():
        dataset.notes.append(_left_out(has_target, label))
        frame = frame[has_target].reset_index(drop=True)
    parts = {role: _complete(frame[name], role, label) for role, name in dataset.special.items()}
    X = frame[[column.name for column in dataset.feature_columns()]]
    y = _target_values(parts["target"], dataset.is_classification)
    return Sample(X, y, parts.get("weight"), parts.get("group"), parts.get("time"))


def array_sample(arrays: Arrays, dataset: Dataset, label: str) -> Sample:
    if arrays.y is None:
        raise InputError(f"{label} has no targets: it needs an array called y.")
    y = arrays.y.argmax(axis=1) if dataset.is_classification and arrays.y.ndim == 2 else arrays.y
    has_target = ~pd.isna(y).reshape(len(y), -1).any(axis=1)
    sample = Sample(arrays.X, y)
    if not has_target.all():
        dataset.notes.append(_left_out(has_target, label))
        sample = sample.take(np.flatnonzero(has_target))
    return replace(sample, y=_target_values(sample.y, dataset.is_classification))


def _left_out(has_target: np.ndarray, label: str) -> str:
    return f"{np.sum(~has_target):,} of the rows in {label} have no target and are left out."


def _from_table(options: DataOptions) -> Dataset:
    cells = open_cells(options.source, options.reading)
    special = _special_columns(cells, options)
    reading = options.reading
    dropped = find_columns(reading.drop, cells.names)
    table = read_cells(
        cells, replace(reading, drop=[name for name in dropped if name not in special.values()])
    )
    dataset = Dataset(len(table.frame), [], cells.notes, special.get("target"), special=special)
    if dataset.target is not None:
        _decide_task(dataset, table, cells, options)
    dataset.columns = table.columns
    kept = find_columns([*options.keep, *reading.categorical], cells.names)
    for name in cells.names:
        if name in table.columns:
            dataset.uses.append(
                _use_of(table.columns[name], table.frame[name], special, name in kept, name in dropped)
            )
        elif name in dropped:
            dataset.uses.append(ColumnUse(name, "unread", 0.0, DROPPED, "named in --drop"))
    if dataset.target is not None:
        dataset.sample = table_sample(table.frame, dataset, cells.label)
    return dataset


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


def _decide_task(dataset: Dataset, table: TypedFrame, cells: Cells, options: DataOptions) -> None:
    name = dataset.special["target"]
    column, values = table.columns.get(name), table.frame.get(name)
    if column is None or not _has_target(values).any():
        raise InputError(f"The target {name!r} has no values.")
    if column.kind in ("date", "text") or (options.task == REGRESSION and column.kind == "category"):
        wanted = "quantities" if options.task == REGRESSION else "classes or quantities"
        raise InputError(f"The target {name!r} must hold {wanted}, but holds {column.why}.")
    values = values[_has_target(values)]
    dataset.task, dataset.task_reason = _task(name, values, options)
    if (
        dataset.is_classification
        and column.kind != "category"
        and not _is_written_plainly(cells, name, values)
    ):
        others = [each for each in cells.names if each != name]
        written = read_cells(cells, replace(options.reading, drop=others, categorical=[name]))
        texts = written.frame[name].where(table.frame[name].notna())
        if column.kind == "boolean" or (not column.unit and (values % 1 == 0).all()):
            pairs = pd.DataFrame({"label": values, "text": texts.dropna().astype(str)}).value_counts()
            dataset.spellings = {int(label): text for label, text in reversed(pairs.index)}
        else:  # Classes cannot be fractions, so 2.5 or "12 kg" stays text.
            table.frame[name], table.columns[name] = texts, written.columns[name]


def _is_written_plainly(cells: Cells, name: str, values: pd.Series) -> bool:
    first_texts = Texts.of(cells.head([name])[name]).filled()
    are_whole = values.dtype.kind in "iuf" and (values % 1 == 0).all()
    return bool(are_whole and matches(first_texts, r"^-?\d+$").all())


def _task(name: str, values: pd.Series, options: DataOptions) -> tuple[str, str]:
    if options.task:
        return options.task, "as asked"
    task, reason = roles.infer_task(name, values)
    could_be_either = values.dtype.kind in "iuf" and (task == CLASSIFICATION or (values % 1 == 0).all())
    if could_be_either and options.likely_task not in (None, task):
        return str(options.likely_task), "to suit the metric or model"
    return task, reason


def _use_of(
    column: Column, values: pd.Series, special: dict[str, str], is_kept: bool, is_dropped: bool
) -> ColumnUse:
    role = next((role for role, name in special.items() if name == column.name), FEATURE)
    why = column.why
    if role == "time" and column.kind not in ("number", "date"):
        raise InputError(f"The time column {column.name!r} must hold dates or numbers, not {column.why}.")
    if role == "time" and column.kind == "date" and not is_dropped:
        role = TIME_FEATURE  # Its month, weekday and hour often matter.
    if role == "weight" and (column.kind != "number" or (values < 0).any()):
        raise InputError(f"The weight column {column.name!r} must hold numbers that are not negative.")
    if role == FEATURE and not is_kept and (reason := roles.reason_to_drop(column, values)):
        role, why = DROPPED, reason
    return ColumnUse(column.name, column.kind, float(pd.isna(values.array).mean()), role, why)


def _from_arrays(options: DataOptions) -> Dataset:
    reading = options.reading
    if options.group or options.time_column or options.weight or reading.drop or reading.categorical:
        raise InputError(f"{options.source} holds arrays, which have no columns for options to name.")
    arrays = read_arrays(options.source, options.target)
    shape = " × ".join(map(str, arrays.X.shape[1:]))
    missing = float(np.isnan(arrays.X).mean()) if arrays.X.dtype.kind == "f" else 0.0
    dataset = Dataset(
        len(arrays.X), [ColumnUse("X", "number", missing, FEATURE, f"{shape} {arrays.X.dtype}")], []
    )
    if arrays.y is None:
        return dataset
    dataset.target = options.target or "y"
    dataset.task, dataset.task_reason = _array_task(arrays.y, options)
    kind = "number" if arrays.y.dtype.kind in "iuf" else "category"
    dataset.uses.append(
        ColumnUse(dataset.target, kind, float(pd.isna(arrays.y).mean()), "target", str(arrays.y.dtype))
    )
    dataset.sample = array_sample(arrays, dataset, options.source)
    if arrays.test is not None and arrays.test.y is not None:
        dataset.test = array_sample(arrays.test, dataset, options.source)
    return dataset


def _array_task(y: np.ndarray, options: DataOptions) -> tuple[str, str]:
    from fleetfit.data.targets import is_one_hot  # It imports scikit-learn, which `inspect` seldom needs.

    if y.ndim == 1:
        return _task("y", pd.Series(y).dropna(), options)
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


def _check_classes(dataset: Dataset) -> None:
    classes = pd.unique(dataset.sample.y)
    check_limit("classes", len(classes), "For a quantity, pass --task regression.")
    if len(classes) < 2:
        raise InputError(
            f"The target {dataset.target!r} has only one class ({classes[0]}): there is nothing to learn."
        )
    if "NA" in classes.tolist():
        dataset.notes.append("'NA' in the target counts as a class. If it means no value, pass --missing NA.")
