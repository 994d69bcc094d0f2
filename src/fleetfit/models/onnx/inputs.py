"""The graph's inputs, as a table of numbers and codes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fleetfit.data.columns import Column
from fleetfit.data.schema import Schema
from fleetfit.data.table import Table
from fleetfit.models.onnx.graph import ML_DOMAIN, Graph, Tensor

_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class Rows:
    """What a `Table` is in a graph. No tensor is ever without columns, as runtimes stumble on those.

    `numbers` is float64, and ends in a column of zeros. `categories` lists the columns of `all_codes` in use.
    """

    numbers: Tensor
    width: int
    all_codes: Tensor
    categories: tuple[int, ...]

    def codes(self, positions: np.ndarray | list[int] | slice = slice(None)) -> Tensor:
        return self.all_codes.columns(np.array(self.categories)[positions])

    def narrowed(self, numbers: np.ndarray, categories: np.ndarray | None = None) -> "Rows":
        kept = self.categories if categories is None else tuple(self.categories[each] for each in categories)
        return Rows(self.numbers.columns(np.append(numbers, self.width)), len(numbers), self.all_codes, kept)

    def with_numbers(self, parts: list[Tensor], width: int) -> "Rows":
        return replace(self, numbers=self.numbers.graph.side_by_side([*parts, self.zeros]), width=width)

    def clamped(self, lows: np.ndarray, highs: np.ndarray) -> "Rows":
        return replace(self, numbers=self.numbers.clipped(np.append(lows, 0), np.append(highs, 0)))

    @property
    def filled_columns(self) -> list[Tensor]:
        """The numbers without the zeros, if there are any."""
        return [self.numbers.columns(np.arange(self.width))] * bool(self.width)

    @property
    def example(self) -> Table:
        """A row of this form, from which a predictor shows the shape of its outputs."""
        count = len(self.categories)
        return Table(np.zeros((1, self.width)), np.full((1, count), -1, np.int32), (0,) * count)

    @property
    def zeros(self) -> Tensor:
        return self.numbers.columns([self.width])


def input_rows(graph: Graph, schema: Schema, are_pixels: bool, lenient: bool) -> Rows:
    codes: list[Tensor] = []
    if len(schema.numbers) == len(schema.columns):
        width = len(schema.columns) or schema.width
        numbers = [graph.input("X", np.float32 if are_pixels else np.float64, width).cast(np.float64)]
    else:
        numbers, codes = _column_inputs(graph, schema, lenient)
        width = len(numbers)
    zeros = [*numbers, *codes][0].columns([0]).cast(np.float64).filled(0) * 0
    all_codes = graph.side_by_side(codes or [zeros.cast(np.int64)])
    return Rows(graph.side_by_side([*numbers, zeros]), width, all_codes, tuple(range(len(codes))))


def _column_inputs(graph: Graph, schema: Schema, lenient: bool) -> tuple[list[Tensor], list[Tensor]]:
    """The columns of the table's numbers and codes."""
    inputs = {
        each.name: graph.input(
            "x" * (not schema.has_names) + each.name, object if each.kind == "category" else np.float64, 1
        )
        for each in schema.columns
    }
    numbers = [inputs[column.name] for column in schema.numbers]
    codes = [_level_codes(inputs[column.name], column, lenient) for column in schema.categories]
    for column in schema.dates:
        date_numbers, date_codes = _date_parts(inputs[column.name])
        numbers += date_numbers
        codes += date_codes
    return numbers, codes


def _level_codes(text: Tensor, column: Column, lenient: bool) -> Tensor:
    codes = dict.fromkeys(["", *column.missing], -1) | {
        level: code for code, level in enumerate(column.levels)
    }
    if lenient:
        codes = _other_spellings(codes) | codes
    return text.then(
        "LabelEncoder",
        dtype=np.int64,
        domain=ML_DOMAIN,
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=len(column.levels),
    )


def _other_spellings(codes: Mapping[str, int]) -> dict[str, int]:
    """ONNX cannot trim text or fold its case, so the usual variants are listed."""
    cases = (str.upper, str.lower, str.title, str.capitalize, str)  # the level as it is comes last, and wins
    forms = ("{}", " {}", "{} ", " {} ")
    return {form.format(case(text)): code for case in cases for form in forms for text, code in codes.items()}


def _date_parts(seconds: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Calendar fields by Howard Hinnant's civil_from_days, whose years begin in March."""
    seconds = seconds.then("Floor")
    whole_days = seconds // _SECONDS_PER_DAY
    day_of_era = (whole_days + 719_468) % 146_097
    year_of_era = (day_of_era - day_of_era // 1460 + day_of_era // 36_524 - day_of_era // 146_096) // 365
    day_of_year = day_of_era - (year_of_era * 365 + year_of_era // 4 - year_of_era // 100)
    month = (day_of_year * 5 + 2) // 153
    day = day_of_year - (month * 153 + 2) // 5 + 1
    codes = ((month + 2) % 12, (whole_days + 3) % 7, seconds % _SECONDS_PER_DAY // 3600)
    return [seconds / _SECONDS_PER_DAY, day], [code.filled(-1).cast(np.int64) for code in codes]
