"""A model's outputs as one matrix, for real rows and spliced ones."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fleetfit.data.table import Table
from fleetfit.explain.splicing import Inputs
from fleetfit.models.model import Model


def outputs_of(model: Model, table: Table, n_jobs: int | None = None) -> np.ndarray:
    """A column for each class or target. A model without probabilities is sure of its labels."""
    if model.classes is not None and not model.has_probabilities:
        return np.eye(len(model.classes))[model.predictor.predict_labels(table)]
    return model.outputs(table, n_jobs).reshape(len(table), -1).astype(np.float64, copy=False)


def members(model: Model, count: int) -> Iterator[tuple[Model, np.ndarray]]:
    """Each part of a blend with its share of so many positions. A mean over them is about the blend's."""
    weights, parts = zip(*model.predictor.parts(), strict=True)
    owners = np.cumsum(weights).searchsorted((np.arange(count) + 0.5) / count)
    for owner in np.unique(owners):
        yield replace(model, predictor=parts[owner]), np.flatnonzero(owners == owner)


def with_one_replaced(
    model: Model,
    table: Table,
    rows: np.ndarray,
    donors: np.ndarray,
    columns: np.ndarray,
    n_jobs: int | None = None,
) -> np.ndarray:
    """The outputs for each of `rows`, with its one of `columns` taken from its one of `donors`."""
    inputs = Inputs.of(model.schema)
    spliced = (
        inputs.spliced(table, rows[block], donors[block], columns[block, None] == np.arange(len(inputs)))
        for block in inputs.blocks(len(rows))
    )
    return np.concatenate([outputs_of(model, each, n_jobs) for each in spliced])


def sensitivities(model: Model, table: Table, columns: np.ndarray) -> np.ndarray:
    """How far the outputs move when each of these columns is shuffled. It needs no target."""
    rows = np.tile(np.arange(len(table)), len(columns))
    moved = with_one_replaced(model, table, rows, (rows + 1) % len(table), columns.repeat(len(table)))
    changes = moved.reshape(len(columns), len(table), -1) - outputs_of(model, table)
    return np.abs(changes).sum(axis=(1, 2))
