"""Read new rows by the rules that were found in training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import pandas as pd
import pyarrow as pa
from sklearn.utils.metaestimators import available_if

from fleetfit.data.cells import REPEATED_TEXT, Cells, Wishes
from fleetfit.data.columns import Column, parse_column, settle
from fleetfit.data.features import Features
from fleetfit.data.gathering import column_of, plain_values, texts_of
from fleetfit.data.options import ReadOptions, match_column
from fleetfit.data.reading import evident_decimal, naming_the_cell
from fleetfit.data.sources import Frame, naming_damage
from fleetfit.errors import InputError


def parse_batches(
    cells: Cells, columns: Sequence[Column], options: ReadOptions, copied: Sequence[str] = ()
) -> Iterator[pd.DataFrame]:
    """Frames of just these columns, one for each batch. `copied` ones are added unparsed, by `copy_key`."""
    names = names_in(cells.names, [column.name for column in columns], cells.label)
    with naming_damage(cells.label):
        options = replace(
            options, decimal=options.decimal or cells.decimal or evident_decimal(cells.head(), names)
        )
        parsers = [_Parser(cells, *each, options) for each in zip(names, columns, strict=True)]
        wishes = Wishes(
            {each.name: each.wish for each in parsers if each.name not in copied}, options.decimal
        )
        for batch in filter(len, cells.batches(wishes)):
            values = {each.column.name: each.parse(column_of(batch, each.name)) for each in parsers}
            copies = {copy_key(name): column_of(batch, name).to_pandas() for name in copied}
            yield pd.DataFrame(values | copies, copy=False)


def copy_key(name: str) -> str:
    """No column's name has a line break, so this cannot clash with one."""
    return f"\n{name}"


class _Parser:
    """Parses one column batch by batch. The first batch may show another decimal mark or date order."""

    def __init__(self, cells: Cells, name: str, column: Column, options: ReadOptions) -> None:
        self.name, self.column = name, column
        self._cells, self._options = cells, options
        self._rows_done = 0
        takes_floats = column.kind == "number" and options.decimal and not options.missing
        self.wish = pa.float64() if takes_floats else REPEATED_TEXT

    def parse(self, cells: pa.Array) -> Any:
        first_row, self._rows_done = self._rows_done, self._rows_done + len(cells)
        kind, decimal = self.column.kind, self._options.decimal
        if kind in ("number", "date"):
            values = plain_values(cells, kind == "date", decimal, self._options.missing)
            if values is not None:
                return values
        texts = texts_of(cells, self._options.missing)
        if not first_row or self.column.kind == "number" or self.column.date_order is None:
            self.column = settle(self.column, texts, decimal, self._options.date_order)
        with naming_the_cell(self._cells, self.name, texts, first_row):
            return parse_column(self.column, texts)


def names_in(present: Sequence[str], wanted: Sequence[str], label: str) -> list[str]:
    """What a source calls each wanted column."""
    known = dict.fromkeys(present)
    names = {name: match_column(name, known) for name in wanted}
    if absent := [repr(name) for name, found in names.items() if found is None]:
        listed = ", ".join(absent[:10]) + (f" and {len(absent) - 10} more" if len(absent) > 10 else "")
        raise InputError(f"{label} lacks the column{'s' * (len(absent) > 1)} {listed}.")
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
    spellings: dict[int, str]  # how labels such as TRUE or +1 were written
    features: Features | None = None  # for a model that takes one matrix of numbers, not a frame

    def predict(self, X: Any) -> Any:
        return self.model.predict(self.model_input(self.parsed(X)))

    @_model_has("predict_proba")
    def predict_proba(self, X: Any) -> Any:
        return self.model.predict_proba(self.model_input(self.parsed(X)))

    def score(self, X: Any, y: Any, **weighting: Any) -> float:
        return self.model.score(self.model_input(self.parsed(X)), y, **weighting)

    @_model_has("to_numbers")
    def to_numbers(self, X: Any) -> Any:
        return self.model.to_numbers(self.parsed(X))

    @_model_has("to_onnx")
    def to_onnx(self, path: Any) -> None:
        """The exported model also knows each level with spaces around it, or in another case."""
        self.model.to_onnx(path, lenient=True)

    def model_input(self, parsed: Any) -> Any:
        return parsed if self.features is None else self.features.transform(parsed).matrix()

    def to_plain(self) -> dict[str, Any]:
        return vars(self) | {"columns": [column.rules() for column in self.columns]}

    @classmethod
    def from_plain(cls, state: dict[str, Any]) -> Self:
        state["columns"] = [Column(**rules) for rules in state["columns"]]
        return cls(**state)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "model":
            raise AttributeError(name)
        return getattr(self.model, name)

    def parsed(self, X: Any) -> Any:
        if not self.columns:
            return X
        frame = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
        names = [column.name for column in self.columns]
        if isinstance(frame.columns, pd.RangeIndex) and frame.shape[1] == len(names):
            frame = frame.set_axis(names, axis="columns")
        return next(parse_batches(Frame(frame, "X"), self.columns, ReadOptions(missing=self.missing_words)))
