"""Rows that take some of the user's columns from other rows. A date or a text moves as one."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fleetfit.data.schema import DATE_CATEGORIES, Schema
from fleetfit.data.table import Table, dense, take_rows
from fleetfit.errors import InputError

MAX_COLUMNS = 5000  # The work for a row grows with their square.
_CELLS_AT_ONCE, _MAX_ROWS_AT_ONCE = 1 << 20, 1 << 13


@dataclass(frozen=True, eq=False)
class Inputs:
    """The columns that a model reads, and the position among them that each part of a table came from."""

    names: list[str] | list[int]
    of_numbers: np.ndarray
    of_codes: np.ndarray
    of_terms: list[int]

    @classmethod
    def of(cls, schema: Schema) -> Self:
        if not schema.columns:
            return cls(list(range(schema.width)), np.arange(schema.width), np.empty(0, int), [])
        positions = {column.name: position for position, column in enumerate(schema.columns)}
        numbers, categories, dates, texts = (
            np.array([positions[column.name] for column in kind], int)
            for kind in (schema.numbers, schema.categories, schema.dates, schema.texts)
        )
        n_kinds = [bool(len(each.words)) + bool(len(each.fragments)) for each in schema.vocabularies]
        return cls(
            list(positions) if schema.has_names else list(map(int, positions)),
            np.concatenate([numbers, dates.repeat(2), texts.repeat(2)]),
            np.concatenate([categories, dates.repeat(len(DATE_CATEGORIES))]),
            texts.repeat(np.array(n_kinds, int)).tolist(),
        )

    def __len__(self) -> int:
        return len(self.names)

    def check_width(self) -> None:
        if len(self) > MAX_COLUMNS:
            raise InputError(
                f"The model reads {len(self):,} columns. At most {MAX_COLUMNS:,} can be explained."
            )

    def blocks(self, n_rows: int) -> list[slice]:
        """Runs of rows that are few enough to splice at once."""
        size = min(_CELLS_AT_ONCE // len(self) + 1, _MAX_ROWS_AT_ONCE)
        return [slice(start, start + size) for start in range(0, n_rows, size)]

    def spliced(self, table: Table, rows: np.ndarray, donors: np.ndarray, is_donated: np.ndarray) -> Table:
        """Each of `rows`, with its donor's values in the columns where `is_donated` is true for it."""

        def mixed(part: np.ndarray, owners: np.ndarray) -> np.ndarray:
            return np.where(
                is_donated[:, owners], dense(take_rows(part, donors)), dense(take_rows(part, rows))
            )

        terms = tuple(
            replace(each, held=each.held[np.where(is_donated[:, owner], donors, rows)])
            for each, owner in zip(table.terms, self.of_terms, strict=True)
        )
        numbers, codes = mixed(table.numbers, self.of_numbers), mixed(table.codes, self.of_codes)
        return replace(table, numbers=numbers, codes=codes, terms=terms)

    def may_differ(self, table: Table, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """For each pair of rows and each column. Texts are not compared."""
        differs = np.zeros((len(rows), len(self)), bool)
        differs[:, self.of_terms] = True
        for part, owners in ((table.numbers, self.of_numbers), (table.codes, self.of_codes)):
            first, second = dense(take_rows(part, rows)), dense(take_rows(part, others))
            pairs, columns = np.nonzero((first != second) & ~(np.isnan(first) & np.isnan(second)))
            differs[pairs, owners[columns]] = True
        return differs
