"""`fleetfit predict`: a row of predictions for each row of a file, a batch at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fleetfit.data.columns import Column, parse_column
from fleetfit.data.features import CATEGORY, DATE, Features
from fleetfit.data.parsed import ParsedModel
from fleetfit.data.reading import copy_key, parse_batches, read_cells
from fleetfit.errors import InputError, shell_word
from fleetfit.io.arrays import holds_arrays, read_arrays
from fleetfit.io.cells import Cells
from fleetfit.io.options import ReadOptions, find_columns, names_in
from fleetfit.io.sources import open_cells, to_cells
from fleetfit.io.writing import is_delimited, write_table
from fleetfit.jobs.classifying import labels_and_probabilities
from fleetfit.jobs.paths import check_is_one_run, check_output
from fleetfit.loading import load_bare

_ROWS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Output:
    path: Path | None = None
    probabilities: bool = False
    copied: Sequence[str] = ()
    raw: bool = False


def predict_file(
    run_dir: Path,
    source: str,
    reading: ReadOptions,
    output: Output,
    trusted: Sequence[str],
    say: Callable[[str], None],
) -> None:
    if run_dir.is_file() and Path(source).is_dir():
        raise InputError(
            f"The run folder comes first: fleetfit predict {shell_word(source)} {shell_word(run_dir)}"
        )
    check_is_one_run(run_dir)
    check_output(output.path, run_dir, Path(source))
    model = _with_rules(load_bare(run_dir, trusted))
    if output.probabilities and not hasattr(model.model, "predict_proba"):
        cause = "gives none" if hasattr(model.model, "classes_") else "predicts a quantity"
        raise InputError(f"--probabilities is for a model of classes that gives them. This one {cause}.")
    unseen: Counter[str] = Counter()
    n_rows = 0

    def frames() -> Iterator[pd.DataFrame]:
        nonlocal n_rows
        for X, copied in _batches(model, source, reading, output.copied, say):
            n_rows += len(X)
            unseen.update(_count_unseen(X, model.columns))
            yield pd.DataFrame(copied | _predictions(model, X, output))
        if not n_rows:
            names = [
                *output.copied,
                "prediction",
                *(_probability_names(model) if output.probabilities else ()),
            ]
            yield pd.DataFrame(columns=names, dtype=float)

    write_table(frames(), output.path, output.raw)
    for name, count in (+unseen).most_common(5):
        say(f"Note: in {count:,} of {n_rows:,} rows, {name!r} has a value that training never saw.")
    if output.path is not None:
        say(f"Wrote {n_rows:,} predictions to {output.path}.")


def _with_rules(model: Any) -> ParsedModel:
    """A model fitted in Python has no stored rules, but its own column kinds and levels serve as well."""
    if isinstance(model, ParsedModel):
        return model
    features = getattr(model, "features_", None)
    columns = _columns_of(features, features.names) if features and features.names else []
    return ParsedModel(model, columns, [], {})


def _columns_of(features: Features, names: Sequence[str]) -> list[Column]:
    levels = iter(features.levels)
    return [
        Column(name, "category", levels=next(levels))
        if kind == CATEGORY
        else Column(name, "date" if kind == DATE else "number", ".")
        for name, kind in zip(names, features.kinds, strict=True)
    ]


def _columns_by_position(model: ParsedModel, cells: Cells, copied: Sequence[str]) -> list[Column]:
    """For a model of arrays. There are none for a user's own estimator, whose kinds are unknown."""
    features = model.features or getattr(model.model, "features_", None)
    if features is None:
        return []
    for names in (cells.names, [name for name in cells.names if name not in copied]):
        if len(names) == len(features.kinds):
            return _columns_of(features, names)
    raise InputError(
        f"The model was fitted on {len(features.kinds):,} unnamed columns, but {cells.label} has "
        f"{len(cells.names):,}. Give just those, in order, and name any other with --copy."
    )


def _batches(
    model: ParsedModel, source: str, reading: ReadOptions, copied: Sequence[str], say: Callable[[str], None]
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Inputs ready for the model, each with the columns to copy."""
    if holds_arrays(source):
        if copied:
            raise InputError(f"{source} holds arrays, which have no columns to copy.")
        arrays = read_arrays(source)
        if arrays.test is not None:
            say(f"Note: {source} has training and test rows. These predictions are for the training rows.")
        yield from ((model.parsed(X), {}) for X in _slices(arrays.X))
        return
    reading = replace(reading, missing=[*model.missing_words, *reading.missing])
    cells = open_cells(source, reading)
    names = find_columns(copied, cells.names)
    if columns := model.columns or _columns_by_position(model, cells, names):
        inputs = [column.name for column in columns]
        for frame in chain.from_iterable(map(_slices, parse_batches(cells, columns, reading, names))):
            yield frame[inputs] if names else frame, {name: frame[copy_key(name)].array for name in names}
    else:
        for frame in _slices(read_cells(cells, reading).frame):
            yield _inputs_without_rules(model, frame), {name: frame[name].array for name in names}
    if cells.has_skipped_rows:
        say("Note: rows with no values at all were skipped. To match rows up, use --copy.")


def _slices(rows: Any) -> Iterator[Any]:
    if len(rows) <= _ROWS_AT_ONCE:
        return iter([rows])
    return (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))


def _inputs_without_rules(model: ParsedModel, frame: pd.DataFrame) -> Any:
    """For a user's own estimator: the columns that it names, or else all by position."""
    if not hasattr(model.model, "feature_names_in_"):
        return frame.to_numpy()
    wanted = list(model.model.feature_names_in_)
    frame = frame[names_in(list(frame.columns), wanted, "The data")].set_axis(wanted, axis="columns")
    for name, levels in _encoded_levels(model.model):
        if name in wanted and not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = parse_column(Column(name, "category", levels=levels), to_cells(frame[name]))
    return frame.astype(dict.fromkeys(frame.select_dtypes("category"), object))


def _encoded_levels(step: Any) -> Iterator[tuple[str, list[str]]]:
    """The levels that a pipeline's encoders know, which may keep spaces that reading trims."""
    if hasattr(step, "categories_") and hasattr(step, "feature_names_in_"):
        for name, levels in zip(step.feature_names_in_, step.categories_, strict=True):
            yield name, [level for level in levels.tolist() if isinstance(level, str)]
    for _, inner, *_ in getattr(step, "transformers_", getattr(step, "steps", ())):
        yield from _encoded_levels(inner)


def _count_unseen(X: Any, columns: Sequence[Column]) -> dict[str, int]:
    categories = (column for column in columns if column.kind == "category")
    return {column.name: int((X[column.name].cat.codes >= len(column.levels)).sum()) for column in categories}


def _predictions(model: ParsedModel, X: Any, output: Output) -> dict[str, Any]:
    inputs = model.model_input(X)
    if not output.probabilities:
        return _prediction_columns(model, np.asarray(model.model.predict(inputs)), output.path)
    values, probabilities = labels_and_probabilities(model.model, inputs)
    shares = dict(zip(_probability_names(model), probabilities.T, strict=True))
    return _prediction_columns(model, values, output.path) | shares


def _probability_names(model: ParsedModel) -> list[str]:
    return [f"probability_{model.spellings.get(label, label)}" for label in model.model.classes_.tolist()]


def _prediction_columns(model: ParsedModel, values: np.ndarray, path: Path | None) -> dict[str, Any]:
    if values.ndim > 1:
        return {f"prediction_{index}": column for index, column in enumerate(values.T)}
    if model.spellings and (path is None or is_delimited(path)):
        return {"prediction": pd.Series(values.astype(int)).map(model.spellings).array}
    return {"prediction": values}
