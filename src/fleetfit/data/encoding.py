"""Turn a plain table into a net's inputs, with statistics from the training rows only."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real

import numpy as np
from scipy import sparse

from fleetfit.data.scaling import ColumnScale, SharedScale, learn_scale
from fleetfit.data.table import Matrix, Table, Terms, dense, pays_to_compress, row_blocks, without_missing
from fleetfit.errors import InputError, unknown_name

SCALINGS = ("standard", "robust")
MAX_EMBEDDING_BINS = 1024

_MAX_LEVELS_ALL_KEPT = 32
_MAX_VALUES_ALWAYS_DENSE = 1 << 16


@dataclass(frozen=True)
class EncodingOptions:
    """How numbers are prepared; the fields mean what the nets' parameters of the same names do."""

    preprocess: str | None = "auto"
    scaling: str = "standard"
    clip: float | None = None
    embedding_bins: int = 0
    max_terms: int = 20_000

    def __post_init__(self) -> None:
        if self.preprocess not in ("auto", None):
            raise unknown_name("preprocess", self.preprocess, ("auto", None))
        if self.scaling not in SCALINGS:
            raise unknown_name("scaling", self.scaling, SCALINGS)
        if self.clip is not None and not (isinstance(self.clip, Real) and 0 < self.clip < np.inf):
            raise InputError(f"clip must be a positive number or None, not {self.clip!r}.")
        bins = self.embedding_bins
        if not (isinstance(bins, Integral) and 0 <= bins <= MAX_EMBEDDING_BINS):
            raise InputError(
                f"embedding_bins must be an integer from 0 to {MAX_EMBEDDING_BINS}, not {bins!r}."
            )
        if not (isinstance(self.max_terms, Integral) and self.max_terms >= 0):
            raise InputError(f"max_terms must be an integer of 0 or more, not {self.max_terms!r}.")


@dataclass(frozen=True, eq=False)
class OneHot:
    """The input that each level of each category column turns on."""

    slots: np.ndarray  # for each column in turn: missing, each level, unknown. -1 turns nothing on
    starts: np.ndarray  # where each column's first level lies in `slots`
    width: int

    @classmethod
    def learn(cls, table: Table, rows: np.ndarray) -> "OneHot":
        slots, starts, width = [np.empty(0, np.int32)], [], 0
        start = 1
        for codes, level_count in zip(table.codes.T, table.level_counts, strict=True):
            own = _slots_of_levels(np.bincount(codes[rows] + 1, minlength=level_count + 2))
            slots.append(np.where(own < 0, -1, own + width).astype(np.int32))
            starts.append(start)
            start += len(own)
            width += int(own.max()) + 1
        return cls(np.concatenate(slots), np.array(starts, np.int32), width)

    def apply(self, codes: np.ndarray) -> np.ndarray:
        return self.slots.take(codes + self.starts)


def _slots_of_levels(counts: np.ndarray) -> np.ndarray:
    """Among many levels, those seen once share an input with unknown ones: it learns what rare means."""
    has_many = np.count_nonzero(counts) > _MAX_LEVELS_ALL_KEPT
    is_kept = counts > int(has_many)
    shared = is_kept.sum() if has_many and (counts == 1).any() else -1
    return np.where(is_kept, np.cumsum(is_kept) - 1, shared)


@dataclass(frozen=True, eq=False)
class TfIdf:
    """A weight for each of the commonest terms of one kind. A row's weights are scaled to a length of 1."""

    weights: np.ndarray

    @classmethod
    def learn(cls, terms: Terms, rows: np.ndarray, count: int) -> "TfIdf":
        is_training = np.bincount(rows, minlength=terms.held.shape[0]).astype(np.int32)
        holders = (is_training @ terms.held)[:count]
        return cls(np.where(holders > 1, 1 + np.log((1 + len(rows)) / (1 + holders)), 0).astype(np.float32))

    def apply(self, terms: Terms) -> Matrix:
        held = terms.held if terms.held.shape[1] == len(self.weights) else terms.held[:, : len(self.weights)]
        weighted = sparse.csr_array((self.weights.take(held.indices), held.indices, held.indptr), held.shape)
        lengths = np.sqrt(weighted @ self.weights)
        weighted.data /= np.maximum(lengths, 1).repeat(np.diff(held.indptr))
        return weighted


@dataclass(frozen=True, eq=False)
class Encoder:
    """Scaled numbers, then one-hot categories, then the terms of texts.

    The net's inputs are `transform(table) * scale`. The factor is left to the caller so that
    images are never copied: the engine reads their bytes as they are.
    """

    numbers: SharedScale | ColumnScale
    categories: OneHot
    fills_missing: bool = True
    terms: tuple[TfIdf, ...] = ()

    @classmethod
    def learn(cls, table: Table, rows: np.ndarray | None, options: EncodingOptions) -> "Encoder":
        """Fit on `rows` of the table, or on all of them."""
        rows = np.arange(len(table)) if rows is None else rows
        if options.preprocess is None:
            if table.level_counts:
                raise InputError('X has text or date columns, which need preprocess="auto".')
            return cls(SharedScale(table.numbers.shape[1], 1.0), OneHot.learn(table, rows), False)
        numbers = learn_scale(table, rows, options.scaling, options.clip, options.embedding_bins)
        counts = _shared_out(options.max_terms, [each.held.shape[1] for each in table.terms])
        terms = (TfIdf.learn(each, rows, count) for each, count in zip(table.terms, counts, strict=True))
        return cls(numbers, OneHot.learn(table, rows), terms=tuple(terms) if options.max_terms else ())

    @cached_property
    def width(self) -> int:
        return self.numbers.width + self.categories.width + sum(len(each.weights) for each in self.terms)

    @cached_property
    def passes_through(self) -> bool:
        """Whether `transform` gives the table's own numbers."""
        return isinstance(self.numbers, SharedScale) and not (len(self.categories.starts) or self.terms)

    @property
    def scale(self) -> float:
        return self.numbers.factor if isinstance(self.numbers, SharedScale) and self.passes_through else 1.0

    def transform(self, table: Table) -> Matrix:
        """A finite matrix, which is sparse if the table is, or if a net multiplies it faster so."""
        if table.has_missing and not self.fills_missing:
            raise InputError('X has missing values (NaN), which need preprocess="auto".')
        if self.passes_through:
            return without_missing(table.numbers) if table.has_missing else table.numbers
        if self.terms:
            parts = (each.apply(terms) for each, terms in zip(self.terms, table.terms, strict=True))
            others = replace(self, terms=())._to_sparse(replace(table, terms=()))
            return sparse.hstack([others, *parts], "csr")
        if not isinstance(table.numbers, np.ndarray):
            return self._from_sparse(table)
        is_large = len(table) * self.width > _MAX_VALUES_ALWAYS_DENSE
        if is_large and pays_to_compress(self.numbers.usual_entries + table.codes.shape[1], self.width):
            return self._to_sparse(table)
        return self.to_dense(table)

    def to_dense(self, table: Table) -> np.ndarray:
        """The inputs as float32 in row order, with `scale` applied."""
        if self.terms:
            return self.transform(table).toarray()
        inputs = (np.zeros if self.categories.width else np.empty)((len(table), self.width), np.float32)
        first_slot = self.numbers.width
        for block in row_blocks(len(table), first_slot + table.codes.shape[1]):
            out = inputs[block]
            self.numbers.apply(dense(table.numbers[block]), table.has_missing, out[:, :first_slot])
            if self.categories.width:
                slots = self.categories.apply(table.codes[block])
                row_starts = np.arange(first_slot, out.size, self.width)
                out.ravel()[(slots + row_starts[:, None])[slots >= 0]] = 1
        return inputs

    def _to_sparse(self, table: Table) -> Matrix:
        """Room that zeros leave unused is never written to, so it takes no memory."""
        per_row = self.numbers.width + table.codes.shape[1]
        index_dtype = np.int32 if len(table) * per_row < 2**31 else np.int64
        values, columns = (
            np.empty(len(table) * per_row, np.float32),
            np.empty(len(table) * per_row, index_dtype),
        )
        row_starts = np.zeros(len(table) + 1, index_dtype)
        for block in row_blocks(len(table), per_row):
            part, start = self._sparse_block(table.take(block)), row_starts[block.start]
            values[start : start + part.nnz], columns[start : start + part.nnz] = part.data, part.indices
            row_starts[1:][block] = part.indptr[1:] + start
        return sparse.csr_array((values, columns, row_starts), (len(table), self.width))

    def _sparse_block(self, table: Table) -> Matrix:
        first_slot, slots = self.numbers.width, self.categories.apply(table.codes)
        values = np.empty((len(table), first_slot + slots.shape[1]), np.float32)
        columns = np.empty(values.shape, np.int32)
        self.numbers.apply(table.numbers, table.has_missing, values[:, :first_slot])
        values[:, first_slot:] = slots >= 0
        columns[:, :first_slot] = np.arange(first_slot)
        columns[:, first_slot:] = np.maximum(slots, 0) + first_slot
        row_starts = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
        inputs = sparse.csr_array((values.ravel(), columns.ravel(), row_starts), (len(table), self.width))
        inputs.eliminate_zeros()
        return inputs

    def _from_sparse(self, table: Table) -> Matrix:
        if not (isinstance(self.numbers, ColumnScale) and self.numbers.keeps_zeros):
            return self.to_dense(table)
        given = without_missing(table.numbers) if table.has_missing else table.numbers
        values = np.empty(len(given.data), np.float32)
        for block in row_blocks(len(values), 1):
            values[block] = given.data[block] * self.numbers.factors.take(given.indices[block])
        return sparse.csr_array((values, given.indices, given.indptr), given.shape)


def _shared_out(total: int, wanted: list[int]) -> list[int]:
    """Equal shares, except that what one does not want goes to the others."""
    ordered = np.sort(wanted)
    shares = (total - (ordered.cumsum() - ordered)) // np.arange(len(wanted), 0, -1)
    return [min(each, int(shares.max())) for each in wanted]
