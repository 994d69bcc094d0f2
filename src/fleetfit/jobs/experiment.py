"""The data of a job, split into rows to learn from and test rows that are locked away."""

import base64
import time
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fleetfit.data.reading import parse_batches
from fleetfit.data.roles import CLASSIFICATION, REGRESSION
from fleetfit.data.splits import Rows, holdout
from fleetfit.errors import InputError, unknown_name
from fleetfit.evaluate.metrics import Metric, find_metric
from fleetfit.io.arrays import holds_arrays, read_arrays
from fleetfit.io.limits import check_memory
from fleetfit.io.options import match_column
from fleetfit.io.sources import open_cells
from fleetfit.jobs.dataset import DataOptions, Dataset, Sample, array_sample, load_dataset, table_sample
from fleetfit.jobs.models import named_estimator, task_of_model
from fleetfit.jobs.options import Protocol
from fleetfit.store.fingerprint import fingerprint

USUAL_TEST_SIZE = 0.2
_FEWEST_ROWS = 10
_TRAINING, _TEST, _UNUSED = range(3)
_TASK_OF_NEEDS = {"labels": CLASSIFICATION, "probabilities": CLASSIFICATION, "values": REGRESSION}


@dataclass(frozen=True)
class Experiment:
    options: DataOptions
    protocol: Protocol
    dataset: Dataset
    metric: Metric
    reading_seconds: float

    def identity(self) -> dict[str, Any]:
        """What must stay the same for a run to go on."""
        parts = [
            None if part is None else tuple(vars(part).values())
            for part in (self.dataset.sample, self.dataset.test)
        ]
        return {
            "data": fingerprint(parts[0]),
            "test data": fingerprint(parts[1]),
            "--positive": self.metric.positive,
            "--test-size": self.protocol.test_size,
        }

    def split(self, seed: int, stored: str | None = None) -> tuple[Sample, Sample | None, str | None]:
        """Training rows, test rows, and the choice of test rows as text, which `stored` repeats.

        The data set gives up its rows, so that they are not held twice.
        """
        sample, share = self.dataset.sample, self.protocol.test_size
        del self.dataset.sample
        if self.dataset.test is not None or not share:
            return sample, self.dataset.test, None
        if stored is None:
            chosen = np.full(len(sample), _UNUSED, np.uint8)
            train, held = holdout(rows_of(sample, self.dataset.is_classification), share, seed)
            chosen[train], chosen[held] = _TRAINING, _TEST
            stored = base64.b64encode(zlib.compress(chosen.tobytes())).decode()
        sides = np.frombuffer(zlib.decompress(base64.b64decode(stored)), np.uint8)
        training, test = (sample.take(np.flatnonzero(sides == side)) for side in (_TRAINING, _TEST))
        return training, test, stored


def prepare_experiment(
    options: DataOptions, protocol: Protocol, model: str | None, usual_test_size: float = USUAL_TEST_SIZE
) -> Experiment:
    """Read and check everything. Nothing is written."""
    started = time.monotonic()
    metric = None if protocol.metric is None else find_metric(protocol.metric)
    model_task = task_of_model(model)
    metric_task = None if metric is None else _TASK_OF_NEEDS.get(metric.needs)
    dataset = load_dataset(replace(options, likely_task=model_task or metric_task))
    _check_usable(dataset)
    for what, task in ((f"The model {model}", model_task), (f"The metric {protocol.metric}", metric_task)):
        if task not in (None, dataset.task):
            raise InputError(
                f"{what} is for {task}, but {dataset.target!r} is a {dataset.task} target "
                f"({dataset.task_reason}). Change it, or pass --task."
            )
    if protocol.test is not None:
        dataset.test = _read_test(protocol.test, dataset, options)
    elif protocol.test_size is not None:
        dataset.test = None
    elif dataset.test is None:
        protocol = replace(protocol, test_size=usual_test_size)
    metric = _metric(protocol.metric or _usual_metric(dataset, model), protocol.positive, dataset)
    return Experiment(options, protocol, dataset, metric, time.monotonic() - started)


def _metric(name: str, positive: str | None, dataset: Dataset) -> Metric:
    """Of two classes, f1 and its kin measure the one asked for, else a yes, else the rarer."""
    counts = pd.Series(dataset.sample.y).value_counts(ascending=True) if dataset.is_classification else None
    if counts is None or len(counts) != 2:
        if positive is not None:
            raise InputError("--positive is for a target of two classes.")
        return find_metric(name)
    labels = {str(dataset.spellings.get(label, label)).lower(): label for label in counts.index.tolist()}
    if positive is not None and positive.strip().lower() not in labels:
        raise unknown_name("class", positive, labels.values())
    wanted = [(positive or "").strip().lower(), "1", "+1", "1.0", "true", "yes", "y", *labels]
    metric = find_metric(name, next(labels[word] for word in wanted if word in labels))
    if metric.positive is not None:
        dataset.notes.append(
            f"{metric.name} is that of the class {metric.positive!r}; --positive picks the other."
        )
    return metric


def _usual_metric(dataset: Dataset, model: str | None) -> str:
    if not dataset.is_classification:
        return "rmse"
    is_imported = model is not None and task_of_model(model)
    has_probabilities = not is_imported or hasattr(named_estimator(str(model), True, {}), "predict_proba")
    return "log_loss" if has_probabilities else "accuracy"


def rows_of(sample: Sample, is_classification: bool) -> Rows:
    labels = sample.y if is_classification else None
    return Rows.of(len(sample), labels=labels, groups=sample.groups, times=sample.times)


def _check_usable(dataset: Dataset) -> None:
    if dataset.target is None:
        names = [use.name for use in dataset.uses]
        listed = ", ".join(names if len(names) <= 12 else [*names[:6], "...", *names[-5:]])
        raise InputError(f"Name the column to predict with --target. The data has: {listed}.")
    sample = dataset.sample
    if len(sample) < _FEWEST_ROWS:
        raise InputError(
            f"Too few rows: {len(sample)} have a target, and at least {_FEWEST_ROWS} are needed."
        )
    if not sample.X.size:
        raise InputError("No column is left to learn from. `fleetfit inspect` says why; --keep keeps one.")
    if not dataset.is_classification and not np.ptp(sample.y, axis=0).any():
        raise InputError(f"The target {dataset.target!r} has only one value: there is nothing to learn.")
    outputs = len(pd.unique(sample.y)) if dataset.is_classification else sample.y[0].size
    # The split, the plain table and an encoded fold, and a few sets of predictions.
    needed = 3 * 4 * sample.X.size + 4 * 8 * len(sample) * outputs
    check_memory(needed, "This job", "Use fewer rows, or --drop columns.")


def _read_test(source: str, dataset: Dataset, options: DataOptions) -> Sample:
    if holds_arrays(source) != holds_arrays(options.source):
        raise InputError("The data and --test must both be tables, or both be arrays.")
    if holds_arrays(source):
        test = array_sample(read_arrays(source, options.target), dataset, source)
        if test.X[0].size != dataset.sample.X[0].size:
            raise InputError(
                f"Test rows have shape {test.X.shape[1:]}, training rows {dataset.sample.X.shape[1:]}."
            )
    else:
        cells = open_cells(source, replace(options.reading, sheet=None))
        # The test rows need a target and their weights. Their groups and times are used if they are there.
        special = {
            role: name
            for role, name in dataset.special.items()
            if role in ("target", "weight") or match_column(name, cells.names)
        }
        names = dict.fromkeys([*(column.name for column in dataset.feature_columns()), *special.values()])
        columns = [dataset.columns[name] for name in names]
        frame = pd.concat(parse_batches(cells, columns, options.reading), ignore_index=True)
        frame = frame.astype({column.name: "category" for column in columns if column.kind == "category"})
        test = table_sample(frame, replace(dataset, special=special), cells.label)
    if not len(test):
        raise InputError(f"No row in {source} has a target.")
    return test
