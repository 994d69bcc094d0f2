"""`fleetfit inspect`: what a job would make of a file."""

from typing import Any

from fleetfit.jobs.dataset import DataOptions, load_dataset
from fleetfit.jobs.leaks import leak_warnings


def describe_data(options: DataOptions) -> dict[str, Any]:
    dataset = load_dataset(options)
    leaks = leak_warnings(dataset, dataset.sample, dataset.test) if dataset.target else ()
    return {
        "rows": dataset.n_rows,
        "test_rows": 0 if dataset.test is None else len(dataset.test),
        "target": dataset.target,
        "task": dataset.task,
        "task_reason": dataset.task_reason,
        "columns": [vars(use) for use in dataset.uses],
        "warnings": [*dataset.notes, *leaks],
    }
