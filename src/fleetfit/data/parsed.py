"""Read new rows by the rules that were found in training."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import MethodType
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from fleetfit.data.cells import REPEATED_TEXT, Cells, Wishes
from fleetfit.data.columns import Column, parse_column, settle
from fleetfit.data.features import Features
from fleetfit.data.frames import Block, frame_of
from fleetfit.data.gathering import column_of, texts_of
from fleetfit.data.glance import evident_decimal
from fleetfit.data.numerals import fit_a_float
from fleetfit.data.options import ReadOptions, match_column
from fleetfit.data.plain import PlainRules
from fleetfit.data.reading import naming_the_cell
from fleetfit.data.sources import Frame, naming_damage
from fleetfit.errors import InputError, listed


def parse_batches(
    cells: Cells, columns: Sequence[Column], options: ReadOptions, copied: Sequence[str] = ()
) -> Iterator[pd.DataFrame]:
    """Frames of just these columns, one for each batch. `copied` ones are added unparsed, by `copy_key`."""
    for batch, blocks in _parsed_blocks(cells, columns, options, copied):
        frame = frame_of(blocks, [column.name for column in columns])
        copies = {copy_key(name): _as_stored(column_of(batch, name)) for name in copied}
        yield pd.concat([frame, pd.DataFrame(copies)], axis=1) if copies else frame


def _parsed_blocks(
    cells: Cells, columns: Sequence[Column], options: ReadOptions, copied: Sequence[str] = ()
) -> Iterator[tuple[pa.Table, list[Block]]]:
    names = names_in(cells.names, [column.name for column in columns], cells.label)
    with naming_damage(cells.label):
        decimal = options.decimal or cells.decimal or evident_decimal(cells.head(), names)
        parser = _Parser(cells, list(zip(names, columns, strict=True)), replace(options, decimal=decimal))
        wishes = Wishes(parser.wishes() | dict.fromkeys(copied, pa.string()), decimal)
        for batch in filter(len, cells.batches(wishes)):
            yield batch, parser.parse(batch)


def _as_stored(cells: pa.Array) -> pd.Series:
    """Left to itself, pandas turns integers with gaps into floats, which long ids do not survive."""
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    has_gaps = pa.types.is_integer(cells.type) and cells.null_count
    return cells.to_pandas(types_mapper=pd.ArrowDtype if has_gaps else None)


def copy_key(name: str) -> str:
    """No column's name has a line break, so this cannot clash with one."""
    return f"\n{name}"


class _Parser:
    """Parses batch by batch. The first batch may show another decimal mark or date order than in training."""

    def __init__(self, cells: Cells, columns: list[tuple[str, Column]], options: ReadOptions) -> None:
        """`columns` pairs the source's name for a column with its rules."""
        self._cells, self._options = cells, options
        self._names = {column.name: name for name, column in columns}
        self._columns = {column.name: column for _, column in columns}
        self._rows_done = 0

    def wishes(self) -> dict[str, pa.DataType]:
        takes_floats = self._options.decimal and not self._options.missing
        return {
            self._names[name]: pa.float64() if column.kind == "number" and takes_floats else REPEATED_TEXT
            for name, column in self._columns.items()
        }

    def parse(self, batch: pa.Table) -> list[Block]:
        kinds = {column.kind for column in self._columns.values()}
        blocks = [self._matrix(batch, kind) for kind in ("number", "date") if kind in kinds]
        others = (name for name, column in self._columns.items() if column.kind not in ("number", "date"))
        blocks += [Block([name], self._from_texts(batch, name)) for name in others]
        self._rows_done += len(batch)
        return blocks

    def _matrix(self, batch: pa.Table, kind: str) -> Block:
        names = [name for name, column in self._columns.items() if column.kind == kind]
        rules = PlainRules(kind == "date", self._options.decimal, self._options.missing)
        values = np.empty((len(names), len(batch)), rules.dtype)
        for position in rules.fill(values, batch.select([self._names[name] for name in names])):
            values[position] = self._from_texts(batch, names[position])
        return Block(names, values)

    def _from_texts(self, batch: pa.Table, name: str) -> Any:
        column, texts = (
            self._columns[name],
            texts_of(column_of(batch, self._names[name]), self._options.missing),
        )
        if not self._rows_done or column.kind == "number" or column.date_order is None:
            column = self._columns[name] = settle(
                column, texts, self._options.decimal, self._options.date_order
            )
        with naming_the_cell(self._cells, self._names[name], texts, self._rows_done):
            return parse_column(column, texts)


def names_in(present: Sequence[str], wanted: Sequence[str], label: str) -> list[str]:
    """What a source calls each wanted column."""
    known = dict.fromkeys(present)
    names = {name: match_column(name, known) for name in wanted}
    if absent := [repr(name) for name, found in names.items() if found is None]:
        raise InputError(f"{label} lacks the column{'s' * (len(absent) > 1)} {listed(absent, 10)}.")
    return [name for name in names.values() if name is not None]


def _if_model_has(method: Callable[..., Any]) -> Any:
    """As scikit-learn's `available_if`, whose import would take half the time of a small prediction."""

    def bound(parsed: "ParsedModel") -> Any:
        getattr(parsed.model, method.__name__)
        return MethodType(method, parsed)

    return property(bound, doc=method.__doc__)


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

    @_if_model_has
    def predict_proba(self, X: Any) -> Any:
        return self.model.predict_proba(self.model_input(self.parsed(X)))

    def score(self, X: Any, y: Any, **weighting: Any) -> float:
        return self.model.score(self.model_input(self.parsed(X)), y, **weighting)

    @_if_model_has
    def to_numbers(self, X: Any) -> Any:
        return self.model.to_numbers(self.parsed(X))

    @_if_model_has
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
        frame = X
        if not isinstance(X, pd.DataFrame):
            frame = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
        names = [column.name for column in self.columns]
        if isinstance(frame.columns, pd.RangeIndex) and frame.shape[1] == len(names):
            frame = frame.set_axis(names, axis="columns")
        if not len(frame):
            raise InputError("X is empty: it has no rows.")
        ready = self._ready_numbers(frame)
        blocks, done = [ready] if ready.names else [], set(ready.names)
        if rest := [column for column in self.columns if column.name not in done]:
            others = frame.loc[:, [name not in done for name in frame.columns.tolist()]] if done else frame
            ((_, parsed),) = _parsed_blocks(Frame(others, "X"), rest, ReadOptions(missing=self.missing_words))
            blocks += parsed
        return frame_of(blocks, names)

    def _ready_numbers(self, frame: pd.DataFrame) -> Block:
        """The number columns that need no parsing. Taking them together spares a cost for each."""
        if self.missing_words or not frame.columns.is_unique:
            return Block([], None)
        dtypes = enumerate(zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True))
        positions = {
            name: at for at, (name, dtype) in dtypes if isinstance(dtype, np.dtype) and dtype.kind in "iuf"
        }
        names = [each.name for each in self.columns if each.kind == "number" and each.name in positions]
        values = frame.iloc[:, [positions[name] for name in names]].to_numpy(float).T
        return Block(names if fit_a_float(values).all() else [], values)
