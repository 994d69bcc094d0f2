"""Read new rows by the rules that were found in training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import pandas as pd
import pyarrow as pa
from sklearn.utils.metaestimators import available_if

from fleetfit.data.cells import Cells
from fleetfit.data.columns import Column, parse_column, settle
from fleetfit.data.features import Features
from fleetfit.data.gathering import PlainValues, column_of, texts_of
from fleetfit.data.options import ReadOptions, match_column
from fleetfit.data.reading import evident_decimal, first_batch, naming_the_cell
from fleetfit.data.sources import Frame, naming_damage
from fleetfit.errors import InputError


def parse_batches(cells: Cells, columns: Sequence[Column], options: ReadOptions) -> Iterator[pd.DataFrame]:
    """Frames of just these columns, one for each batch of the source."""
    names = _names_in_source(cells, columns)
    with naming_damage(cells.label):
        head, batches = first_batch(cells)
        decimal = options.decimal or evident_decimal(head, names) if cells.decimal is None else None
        parsers = [
            _Parser(
                cells, name, column, replace(options, decimal=decimal or options.decimal or cells.decimal)
            )
            for name, column in zip(names, columns, strict=True)
        ]
        for batch in batches:
            values = {each.column.name: each.parse(column_of(batch, each.name)) for each in parsers}
            yield pd.DataFrame(values, copy=False)


class _Parser:
    """Parses one column batch by batch. The first batch may show another decimal mark or date order."""

    def __init__(self, cells: Cells, name: str, column: Column, options: ReadOptions) -> None:
        self.name, self.column = name, column
        self._cells, self._options = cells, options
        self._plain = PlainValues(options.decimal or column.decimal, options.missing)
        self._rows_done = 0

    def parse(self, cells: pa.Array) -> Any:
        first_row, self._rows_done = self._rows_done, self._rows_done + len(cells)
        is_date = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
        if self.column.kind == ("date" if is_date else "number") and self._plain.add(cells):
            return self._plain.finish()
        texts = texts_of(cells, self._options.missing)
        if not first_row or self.column.kind == "number" or self.column.date_order is None:
            self.column = settle(self.column, texts, self._options.decimal, self._options.date_order)
        with naming_the_cell(self._cells, self.name, texts, first_row):
            return parse_column(self.column, texts)


def _names_in_source(cells: Cells, columns: Sequence[Column]) -> list[str]:
    known = dict.fromkeys(cells.names)
    names = {column.name: match_column(column.name, known) for column in columns}
    if absent := [repr(wanted) for wanted, found in names.items() if found is None]:
        listed = ", ".join(absent[:10]) + (f" and {len(absent) - 10} more" if len(absent) > 10 else "")
        raise InputError(f"{cells.label} lacks the column{'s' * (len(absent) > 1)} {listed}.")
    return [name for name in names.values() if name is not None]


def _model_has(method: str) -> Any:
    return available_if(lambda parsed: hasattr(parsed.model, method))


@dataclass(frozen=True, eq=False)
class ParsedModel:
    """A model trained from a file. It takes raw data frames, and parses them as that file was parsed.

    Other attributes, such as `classes_` or `to_torch`, are those of `model`.
    """

    plain_kind: ClassVar[str] = "parsed"

    model: Any
    columns: list[Column]
    missing_words: list[str]
    features: Features | None = None  # for a model that takes one matrix of numbers, not a frame

    def predict(self, X: Any) -> Any:
        return self.model.predict(self.model_input(self._parsed(X)))

    @_model_has("predict_proba")
    def predict_proba(self, X: Any) -> Any:
        return self.model.predict_proba(self.model_input(self._parsed(X)))

    def score(self, X: Any, y: Any, **weighting: Any) -> float:
        return self.model.score(self.model_input(self._parsed(X)), y, **weighting)

    def model_input(self, parsed: Any) -> Any:
        return parsed if self.features is None else self.features.transform(parsed).matrix()

    def to_plain(self) -> dict[str, Any]:
        return vars(self) | {"columns": [column.rules() for column in self.columns]}

    @classmethod
    def from_plain(cls, state: dict[str, Any]) -> Self:
        return cls(**state | {"columns": [Column(**rules) for rules in state["columns"]]})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "model":
            raise AttributeError(name)
        return getattr(self.model, name)

    def _parsed(self, X: Any) -> Any:
        if not self.columns:
            return X
        frame = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
        names = [column.name for column in self.columns]
        if isinstance(frame.columns, pd.RangeIndex) and frame.shape[1] == len(names):
            frame = frame.set_axis(names, axis="columns")
        return next(parse_batches(Frame(frame, "X"), self.columns, ReadOptions(missing=self.missing_words)))
