"""The data of a job, split into rows to learn from and test rows that are locked away."""

import base64
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

from fleetfit import __version__
from fleetfit.data.dataset import Dataset
from fleetfit.data.roles import CLASSIFICATION, REGRESSION
from fleetfit.data.splits import holdout
from fleetfit.data.targets import class_named, positive_class
from fleetfit.errors import InputError
from fleetfit.estimators.named import AUTO, BOOST, NET, named_estimator
from fleetfit.evaluate.metrics import Metric, find_metric, with_quantile
from fleetfit.io.arrays import holds_arrays, read_arrays
from fleetfit.io.sources import open_cells
from fleetfit.store.fingerprint import fingerprint
from fleetfit.store.run import RECORD_FILE, read_notes
from fleetfit.workflows.inputs import ColumnUse, Inputs, array_rows, read_inputs, rows_like
from fleetfit.workflows.options import DataOptions, RunOptions

DEFAULT_TEST_SIZE = 0.2
_TRAINING, _TEST, _UNUSED = range(3)


@dataclass(frozen=True)
class Experiment:
    options: RunOptions
    inputs: Inputs
    metric: Metric
    test_size: float | None
    reading_seconds: float
    positive: Any = None  # of two classes, whatever the metric

    @property
    def refits(self) -> bool:
        """Whether the saved model is to learn from the test rows too, once they are scored."""
        asked = self.options.validation.refit
        has_test = bool(self.test_size) or self.inputs.test is not None
        return has_test and ("time" in self.inputs.special if asked is None else asked)

    def identity(self) -> dict[str, Any]:
        """What must stay the same for a run to go on."""
        train, test = (
            fingerprint(each and (each.X, each.y, each.weights, each.groups, each.times))
            for each in (self.inputs.rows, self.inputs.test)
        )
        return {
            "data": train,
            "test data": test,
            "--positive": self.metric.positive,
            "--test-size": self.test_size,
        }

    def split(self, seed: int, stored: str | None = None) -> tuple[Dataset, Dataset | None, str | None]:
        """Training rows, test rows, and the choice of test rows as text, which `stored` repeats.

        The inputs give up their rows, so that they are not held twice.
        """
        inputs = self.inputs
        train, test = inputs.rows, inputs.test
        del inputs.rows
        if test is None and self.test_size:
            if stored is None:
                chosen = np.full(len(train), _UNUSED, np.uint8)
                fold = holdout(train.with_encoded_target(inputs.is_classification).rows, self.test_size, seed)
                chosen[fold.train], chosen[fold.val] = _TRAINING, _TEST
                stored = base64.b64encode(zlib.compress(chosen.tobytes())).decode()
            sides = np.frombuffer(zlib.decompress(base64.b64decode(stored)), np.uint8)
            train, test = (train.take(np.flatnonzero(sides == side)) for side in (_TRAINING, _TEST))
        return train, test, stored


def prepare_experiment(
    options: RunOptions, model: str, default_test_size: float = DEFAULT_TEST_SIZE
) -> Experiment:
    """Read and check everything. Nothing is written."""
    started, validation = time.monotonic(), options.validation
    metric_name = with_quantile(validation.metric, validation.quantile)
    model_task = _task_of_model(model)
    metric_task = metric_name and find_metric(metric_name).task
    earlier = earlier_release_notes(options.resources.out)
    uses = [ColumnUse(**use) for use in earlier.get("dataset", {}).get("columns", ())]
    inputs = read_inputs(options.data, model_task or metric_task or earlier.get("task"), uses)
    _check_usable(inputs)
    for what, task in ((f"The model {model}", model_task), (f"The metric {metric_name}", metric_task)):
        if task not in (None, inputs.task):
            raise InputError(
                f"{what} is for {task}, but {inputs.target!r} is a {inputs.task} target "
                f"({inputs.task_reason}). Change it, or pass --task."
            )
    test_size = validation.test_size
    if validation.test is not None:
        inputs.test = _read_test(validation.test, inputs, options.data)
    elif test_size is not None:
        inputs.test = None
    elif inputs.test is None:
        test_size = default_test_size
    positive = _positive(validation.positive, inputs)
    metric = find_metric(metric_name or _default_metric(inputs, model), positive)
    if metric.positive is not None:
        inputs.notes.append(
            f"{metric.name} is that of the class {metric.positive!r}; --positive picks the other."
        )
    for rows in filter(None, (inputs.rows, inputs.test)):
        metric.loss.check(rows.y)
    return Experiment(options, inputs, metric, test_size, time.monotonic() - started, positive)


def earlier_release_notes(folder: Path | None) -> Mapping[str, Any]:
    """Those of the run in the folder, if an earlier release began it. Such a run goes on as it began."""
    if folder is None or not (folder / RECORD_FILE).is_file():
        return {}
    notes = read_notes(folder)
    return notes if notes.get("job", {}).get("version") != __version__ else {}


def _task_of_model(name: str) -> str | None:
    """The task that an estimator's import path implies."""
    if name in (AUTO, NET, BOOST):
        return None
    estimator = named_estimator(name, True, {})
    if not (is_classifier(estimator) or is_regressor(estimator)):
        raise InputError(f"{name} is neither a classifier nor a regressor.")
    return CLASSIFICATION if is_classifier(estimator) else REGRESSION


def _positive(positive: Any, inputs: Inputs) -> Any:
    """Of two classes, the one asked for, else a yes, else the rarer."""
    counts = pd.Series(inputs.rows.y).value_counts().sort_index() if inputs.is_classification else None
    if counts is None or len(counts) != 2:
        if positive is not None:
            raise InputError("--positive is for a target of two classes.")
        return None
    labels = counts.index.tolist()
    if positive is None:
        return labels[positive_class(labels, counts.tolist())]
    return class_named(positive, labels, inputs.spellings)


def _default_metric(inputs: Inputs, model: str) -> str:
    if not inputs.is_classification:
        return "rmse"
    has_probabilities = not _task_of_model(model) or hasattr(
        named_estimator(model, True, {}), "predict_proba"
    )
    return "log_loss" if has_probabilities else "accuracy"


def _check_usable(inputs: Inputs) -> None:
    if inputs.target is None:
        names = [use.name for use in inputs.uses]
        listed = ", ".join(names if len(names) <= 12 else [*names[:6], "...", *names[-5:]])
        raise InputError(f"Name the column to predict with --target. The data has: {listed}.")
    rows = inputs.rows
    inputs.check_row_count()
    if not rows.X.size:
        raise InputError("No column is left to learn from. `inspect` says why; --keep keeps one.")
    if not inputs.is_classification and not np.ptp(rows.y, axis=0).any():
        raise InputError(f"The target {inputs.target!r} has only one value: there is nothing to learn.")


def _read_test(source: Any, inputs: Inputs, options: DataOptions) -> Dataset:
    if holds_arrays(source) != holds_arrays(options.source):
        raise InputError("The data and --test must both be tables, or both be arrays.")
    if holds_arrays(source):
        test = array_rows(read_arrays(source, options.target), inputs, source)
        if test.X[0].size != inputs.rows.X[0].size:
            raise InputError(
                f"Test rows have shape {test.X.shape[1:]}, training rows {inputs.rows.X.shape[1:]}."
            )
    else:
        cells = open_cells(source, replace(options.reading, sheet=None))
        test = rows_like(cells, inputs, options.reading)
    if not len(test):
        raise InputError("No row of --test has a target.")
    return test
