"""`inspect`: what `tune` would make of a table."""

from typing import Any, Unpack

from fleetfit.data.leaks import column_warnings, split_warnings
from fleetfit.workflows.inputs import read_inputs
from fleetfit.workflows.options import DataKeywords, DataOptions, check_keywords
from fleetfit.workflows.results import Inspection


def inspect(data: Any, target: str | None = None, **options: Unpack[DataKeywords]) -> Inspection:
    """Show each column's type, missing share and role, and why.

    Parameters
    ----------
    data : path, or a pandas, polars or Arrow table
        Any source that `read_table` takes.
    target : str, default=None
        The column to predict. Arrays and named data sets bring their own.
    task : {"classification", "regression"}, default=None
        None infers it from the target.
    keep : list of str, default=()
        Columns to use though they look like ids or constants.
    text : list of str, default=()
        Columns to learn from by their words, whatever they hold. `categorical` does the opposite.
    group : str, default=None
        A column whose equal values mark rows that stay together in every split.
    time_column : str, default=None
        A column of dates or numbers. Rows that are scored are then always later than those trained on.
    weight : str, default=None
        A column with each row's weight, in training and in scores. Rows of weight 0 are left out.
    drop, categorical, missing, encoding, sheet, separator, decimal, date_order, header
        As in `read_table`. `no_header=True` is the same as `header=False`.

    Returns
    -------
    Inspection
        With `columns`, `task` and `warnings`. A notebook shows it as a table.

    Examples
    --------
    >>> import fleetfit
    >>> fleetfit.inspect("sklearn:wine").task
    'classification'
    """
    check_keywords(options, DataKeywords)
    inputs = read_inputs(DataOptions.of(data, target, options))
    leaks = []
    if inputs.target and inputs.rows.X.size:
        rows = inputs.typed(inputs.rows)
        leaks = [*column_warnings(rows), *(split_warnings(rows, inputs.test) if inputs.test else ())]
    return Inspection(
        {
            "rows": inputs.n_rows,
            "test_rows": 0 if inputs.test is None else len(inputs.test),
            "target": inputs.target,
            "task": inputs.task,
            "task_reason": inputs.task_reason,
            "columns": [vars(use) for use in inputs.uses],
            "warnings": [*inputs.notes, *leaks],
        }
    )
