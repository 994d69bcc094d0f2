"""`fleetfit predict` and `explain`: a row of results for each row of a file, a batch at a time."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fleetfit.data.schema import Schema
from fleetfit.data.table import Table
from fleetfit.data.targets import positive_class
from fleetfit.errors import InputError, shell_word
from fleetfit.explain.drift import RunningSample, drift_notes, find_drift
from fleetfit.explain.estimators import as_model
from fleetfit.explain.shapley import Explainer
from fleetfit.explain.splicing import Inputs
from fleetfit.io.options import ReadOptions
from fleetfit.io.writing import is_delimited, write_table
from fleetfit.models.model import Model, check_threshold
from fleetfit.models.storage import load_model, model_folder
from fleetfit.workflows.batches import batches
from fleetfit.workflows.paths import check_is_one_run, check_output
from fleetfit.workflows.saved import class_of, classes_of, gives_probabilities, spellings_of

_ENDS = ("low", "high")

log = logging.getLogger("fleetfit")


@dataclass(frozen=True)
class Output:
    path: Path | None = None
    probabilities: bool = False
    copied: Sequence[str] = ()
    raw: bool = False
    interval: float | None = None  # its level
    threshold: float | None = None
    reasons: int = 0


def predict_file(
    run_dir: Path, source: str, reading: ReadOptions, output: Output, trusted: Sequence[str]
) -> None:
    model = _checked(_opened("predict", run_dir, source, output, trusted), output)
    classes, spellings = classes_of(model), spellings_of(model)
    labels = np.asarray(classes).tolist() if output.probabilities else []
    share_names = [f"probability_{spellings.get(label, label)}" for label in labels]
    explain = _BatchExplainer(model)

    def columns(rows: Any) -> dict[Any, Any]:
        values, shares = _predictions(model, rows, output)
        predicted = _prediction_columns(values, spellings, output.path) | dict(
            zip(share_names, shares, strict=True)
        )
        if output.interval is not None:
            predicted |= _interval_columns(model.bounds(rows, values, output.interval))
        return predicted | (_reason_columns(explain(rows), output.reasons) if output.reasons else {})

    names = ["prediction", *share_names, *(() if output.interval is None else _ENDS)]
    _write(model, source, reading, output, columns, names, "predictions")


def explain_file(
    run_dir: Path,
    source: str,
    reading: ReadOptions,
    output: Output,
    trusted: Sequence[str],
    /,
    **options: Any,
) -> None:
    """`options` are `Explainer`'s."""
    model = _opened("explain", run_dir, source, output, trusted)
    if (word := options.get("output")) is not None:
        position = int(word) if word.isdecimal() else word
        options["output"] = position if classes_of(model) is None else class_of(model, word)
    explain = _BatchExplainer(model, **options)
    names = [*map(str, Inputs.of(model.schema).names if isinstance(model, Model) else ()), "base"]
    _write(model, source, reading, output, lambda rows: dict(explain(rows).items()), names, "explanations")


def _opened(command: str, run_dir: Path, source: str, output: Output, trusted: Sequence[str]) -> Any:
    if run_dir.is_file() and Path(source).is_dir():
        raise InputError(
            f"The run folder comes first: fleetfit {command} {shell_word(source)} {shell_word(run_dir)}"
        )
    check_is_one_run(run_dir)
    check_output(output.path, run_dir, Path(source))
    return load_model(model_folder(run_dir), trusted)


def _checked(model: Any, output: Output) -> Any:
    """With the threshold that was asked for, if it is one of fleetfit's."""
    is_own, classes = isinstance(model, Model), classes_of(model)
    has_probabilities = gives_probabilities(model)
    if output.probabilities and not has_probabilities:
        cause = "predicts a quantity" if classes is None else "gives none"
        raise InputError(f"--probabilities is for a model of classes that gives them. This one {cause}.")
    if output.reasons < 0:
        raise InputError(f"--reasons is a number of columns, not {output.reasons}.")
    if output.interval is not None:
        if not is_own:
            raise InputError("--interval is for a model from tune, train or AutoRegressor.")
        model.check_level(output.interval)
    if output.threshold is None:
        return model
    check_threshold(output.threshold, has_probabilities and classes is not None and len(classes) == 2)
    return model.with_threshold(output.threshold) if is_own else model


def _write(
    model: Any,
    source: str,
    reading: ReadOptions,
    output: Output,
    columns_of: Callable[[Any], dict[Any, Any]],
    names_if_empty: Sequence[str],
    what: str,
) -> None:
    unseen, sample, n_rows = Counter[str](), RunningSample(), 0

    def frames() -> Iterator[pd.DataFrame]:
        nonlocal n_rows
        for rows, copied in batches(model, source, reading, output.copied):
            n_rows += len(rows)
            if isinstance(model, Model):
                unseen.update(_count_unseen(rows, model.schema))
                if model.summary is not None:
                    sample.add(rows)
            own = columns_of(rows)
            yield pd.DataFrame(
                {_free_name(name, [*own], copied): each for name, each in copied.items()} | own
            )
        if not n_rows:
            yield pd.DataFrame(columns=[*output.copied, *names_if_empty], dtype=float)

    write_table(frames(), output.path, output.raw)
    for note in drift_notes([] if sample.table is None else find_drift(model, sample.table)):
        log.info(f"Note: {note}")
    for name, count in (+unseen).most_common(5):
        log.info(f"Note: in {count:,} of {n_rows:,} rows, {name!r} has a value that training never saw.")
    if output.path is not None:
        log.info(f"Wrote {n_rows:,} {what} to {output.path}.")


class _BatchExplainer:
    """Where the model has no summary, the first batch is the background of all."""

    def __init__(self, model: Any, **options: Any) -> None:
        self._model, self._options = model, options
        self._explainer: Explainer | None = None
        self._first: Any = None

    def __call__(self, rows: Any) -> pd.DataFrame:
        if isinstance(self._model, Model):
            self._explainer = self._explainer or Explainer(self._model, rows, **self._options)
            return self._explainer.explain(rows)
        wrapped, table, background = as_model(self._model, rows, self._first)
        self._first = rows if self._first is None else self._first
        return Explainer(wrapped, table, background, **self._options).explain(table)


def _reason_columns(contributions: pd.DataFrame, count: int) -> dict[str, Any]:
    """The columns that move each prediction most, either way."""
    values, names = contributions.to_numpy()[:, :-1], np.array(list(map(str, contributions)), object)
    leading = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :count]
    columns = {}
    for number, positions in enumerate(leading.T, 1):
        columns[f"reason_{number}"] = names[positions]
        columns[f"contribution_{number}"] = values[np.arange(len(values)), positions]
    return columns


def _free_name(name: str, predicted: Sequence[str], copied: Mapping[str, Any]) -> str:
    """A copied column that is called like a column of predictions gets a prefix."""
    free = name
    while free in predicted or (free != name and free in copied):
        free = f"input_{free}"
    return free


def _count_unseen(table: Table, schema: Schema) -> dict[str, int]:
    columns = zip(schema.categories, table.codes.T, strict=False)
    return {
        column.name: int(np.sum(codes >= len(column.levels)))
        for column, codes in columns
        if not column.has_words
    }


def _predictions(model: Any, rows: Any, output: Output) -> tuple[np.ndarray, Sequence[np.ndarray]]:
    """The predictions, and each class's probabilities if they are wanted."""
    is_own = isinstance(model, Model)
    if not output.probabilities and (is_own or output.threshold is None):
        return np.asarray(model.predict(rows)), ()
    if is_own:
        labels, probabilities = model.labels_and_probabilities(rows)
    else:
        labels, probabilities = np.asarray(model.predict(rows)), np.asarray(model.predict_proba(rows))
        if output.threshold is not None:
            classes = np.asarray(model.classes_)
            positive = positive_class(classes.tolist())
            labels = classes[np.where(probabilities[:, positive] >= output.threshold, positive, 1 - positive)]
    return labels, list(probabilities.T) if output.probabilities else ()


def _interval_columns(bounds: np.ndarray) -> dict[str, np.ndarray]:
    if bounds.ndim == 2:
        return dict(zip(_ENDS, bounds.T, strict=True))
    return {
        f"{end}_{index}": bounds[:, index, side]
        for index in range(bounds.shape[1])
        for side, end in enumerate(_ENDS)
    }


def _prediction_columns(
    values: np.ndarray, spellings: Mapping[int, str], path: Path | None
) -> dict[str, Any]:
    if values.ndim > 1:
        return {f"prediction_{index}": column for index, column in enumerate(values.T)}
    if spellings and (path is None or is_delimited(path)):
        return {"prediction": pd.Series(values.astype(int)).map(spellings).array}
    return {"prediction": values}
