"""A file's rows in the form that a saved model takes, a batch at a time."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import pandas as pd

from fleetfit.data.columns import Column
from fleetfit.data.reading import copy_key, parse_batches, parse_frame, read_cells
from fleetfit.data.schema import Schema
from fleetfit.errors import InputError
from fleetfit.io.arrays import holds_arrays, read_arrays
from fleetfit.io.cells import Cells
from fleetfit.io.options import ReadOptions, find_columns, names_in
from fleetfit.io.sources import open_cells
from fleetfit.models.model import Model

_ROWS_AT_ONCE = 2**15

log = logging.getLogger("fleetfit")


def batches(
    model: Any, source: str, reading: ReadOptions, copied: Sequence[str]
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Rows as the model takes them, each with the columns to copy."""
    if holds_arrays(source):
        if copied:
            raise InputError(f"{source} holds arrays, which have no columns to copy.")
        arrays = read_arrays(source)
        if arrays.test is not None:
            log.info(
                f"Note: {source} has training and test rows. These predictions are for the training rows."
            )
        yield from (
            (model.schema.transform(X) if isinstance(model, Model) else X, {}) for X in _slices(arrays.X)
        )
        return
    cells = open_cells(source, reading)
    for note in cells.notes:
        log.info(f"Note: {note}")
    names = find_columns(copied, cells.names)
    if isinstance(model, Model):
        schema = model.schema if model.schema.has_names else by_position(model.schema, cells, names)
        for frame in chain.from_iterable(map(_slices, parse_batches(cells, schema.columns, reading, names))):
            yield schema.table_of(frame), {name: frame[copy_key(name)].array for name in names}
    else:
        for frame in _slices(read_cells(cells, reading).frame):
            yield for_estimator(model, frame), {name: frame[name].array for name in names}
    if cells.has_skipped_rows:
        log.info("Note: rows with no values at all were skipped. To match rows up, use --copy.")


def by_position(schema: Schema, cells: Cells, copied: Sequence[str]) -> Schema:
    for names in (cells.names, [name for name in cells.names if name not in copied]):
        if len(names) == schema.width:
            return schema.with_names(names)
    raise InputError(
        f"The model was fitted on {schema.width:,} unnamed columns, but {cells.label} has "
        f"{len(cells.names):,}. Give just those, in order, and name any other with --copy."
    )


def _slices(rows: Any) -> Iterator[Any]:
    if len(rows) <= _ROWS_AT_ONCE:
        return iter([rows])
    return (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))


def for_estimator(estimator: Any, frame: pd.DataFrame) -> Any:
    """For a user's own estimator: the columns that it names, or else all by position."""
    if not hasattr(estimator, "feature_names_in_"):
        return frame.to_numpy()
    wanted = list(estimator.feature_names_in_)
    frame = frame[names_in(list(frame.columns), wanted, "The data")].set_axis(wanted, axis="columns")
    for name, levels in _encoded_levels(estimator):
        if name in wanted and not pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = parse_frame(frame[[name]], [Column(name, "category", levels=levels)])[name].array
    return frame.astype(dict.fromkeys(frame.select_dtypes("category"), object))


def _encoded_levels(step: Any) -> Iterator[tuple[str, list[str]]]:
    """The levels that a pipeline's encoders know, which may keep spaces that reading trims."""
    if hasattr(step, "categories_") and hasattr(step, "feature_names_in_"):
        for name, levels in zip(step.feature_names_in_, step.categories_, strict=True):
            yield name, [level for level in levels.tolist() if isinstance(level, str)]
    for _, inner, *_ in getattr(step, "transformers_", getattr(step, "steps", ())):
        yield from _encoded_levels(inner)
