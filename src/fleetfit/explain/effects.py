"""Effect curves: the mean prediction when one column is set, in every row, to values from one of its bins."""

from typing import Any

import numpy as np

from fleetfit.data.summary import MIN_ROWS_A_BIN
from fleetfit.data.table import Table, dense
from fleetfit.explain.outputs import members, with_one_replaced
from fleetfit.explain.splicing import Inputs
from fleetfit.models.model import Model

MAX_BINS = 12
_MAX_LINES = 6


def effect_curve(model: Model, table: Table, column: int, n_rows: int) -> dict[str, Any] | None:
    """Partial dependence, over about `n_rows` of the table. None for a text, or with fewer than two bins."""
    kind, places, bins = _bins(model, table, column)
    if len(bins) < 2:
        return None
    random = np.random.default_rng(0)
    rows = np.resize(random.permutation(len(table)), n_rows)
    donors = np.array([np.resize(random.permutation(each), n_rows) for each in bins])
    sums = np.zeros(())
    for member, own in members(model, n_rows):
        spliced = np.tile(rows[own], len(bins)), donors[:, own].ravel(), np.full(len(own) * len(bins), column)
        outputs = with_one_replaced(member, table, *spliced)
        sums = sums + outputs.reshape(len(bins), len(own), -1).sum(axis=1)
    return {
        "column": str(Inputs.of(model.schema).names[column]),
        "kind": kind,
        "places": places,
        "shares": [len(each) / len(table) for each in bins],
        "lines": _lines(model, np.transpose(sums) / n_rows),
    }


def _bins(model: Model, table: Table, column: int) -> tuple[str, list[Any], list[np.ndarray]]:
    """The column's kind, each bin's level or mean, and its rows. No bin is so small as to show a row."""
    inputs = Inputs.of(model.schema)
    rules = model.schema.columns[column] if model.schema.columns else None
    if rules is not None and rules.has_words:
        return "text", [], []
    if rules is not None and rules.kind == "category":
        codes = table.codes[:, list(inputs.of_codes).index(column)]
        counts = np.bincount(codes + 1, minlength=len(rules.levels) + 2)[:-1]
        common = [
            each for each in np.argsort(-counts, kind="stable")[:MAX_BINS] if counts[each] >= MIN_ROWS_A_BIN
        ]
        labels = [rules.levels[each - 1] if each else "(blank)" for each in common]
        return "category", labels, [np.flatnonzero(codes + 1 == each) for each in common]
    values = dense(table.numbers[:, [list(inputs.of_numbers).index(column)]])[:, 0].astype(np.float64)
    filled = np.flatnonzero(~np.isnan(values))
    if len(edges := np.unique(values[filled])) > MAX_BINS:
        count = np.clip(len(filled) // (2 * MIN_ROWS_A_BIN), 1, MAX_BINS)
        edges = np.quantile(values[filled], np.arange(1, count + 1) / count)
    numbers = edges.searchsorted(values[filled])
    bins = [rows for each in range(len(edges)) if len(rows := filled[numbers == each]) >= MIN_ROWS_A_BIN]
    means, kind = [float(values[rows].mean()) for rows in bins], "number" if rules is None else rules.kind
    if kind == "boolean":
        return "category", [str(bool(each)).lower() for each in means], bins
    return kind, means, bins


def _lines(model: Model, means: np.ndarray) -> dict[str, list[float]]:
    """The positive class, or else the outputs that move most."""
    moving = np.sort(np.argsort(-np.ptp(means, axis=1), kind="stable")[:_MAX_LINES])
    if model.classes is None:
        return {f"target {each}" if len(means) > 1 else "": means[each].tolist() for each in moving}
    shown = moving if model.positive is None else [model.positive]
    return {model.class_names[each]: means[each].tolist() for each in shown}
