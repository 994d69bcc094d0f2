"""What a model knows of a text column: the terms that several rows hold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fleetfit.data.columns import Column, as_text
from fleetfit.data.ngrams import Characters, NGrams, in_blocks, scrambled
from fleetfit.data.table import Terms
from fleetfit.io.sources import to_cells

# What fewer rows hold would teach little, and could give one of them away.
MIN_ROWS_A_TERM, MIN_ROWS_A_LEVEL = 3, 5

_MAX_TERMS = 50_000  # of words and their pairs, and as many fragments
_MAX_BYTES_SAMPLED = 12_000_000
# A learner's time grows with the terms in all rows, and more rows need fewer kinds of term.
_FRAGMENTS_BY_BYTES = {1_500_000: (2, 3, 4), 5_000_000: (4,)}
_MAX_BYTES_FOR_PAIRS = 100_000_000
_MAX_COMMON_WORDS, _MAX_COMMON_CELLS = 256, 8_000_000


class EncodedText(NamedTuple):
    """A text column's part of a table."""

    terms: list[Terms]
    codes: np.ndarray  # of whole texts, as for a category
    measures: np.ndarray


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The hashes of a column's terms, the commonest first.

    Attributes
    ----------
    words, fragments : uint64 array
        Words and pairs of words, and character n-grams.
    has_pairs : bool
    fragment_sizes : tuple of int
    n_common : int
        How many of the words also serve as plain columns.
    """

    words: np.ndarray
    fragments: np.ndarray
    has_pairs: bool
    fragment_sizes: tuple[int, ...]
    n_common: int

    @classmethod
    def learn(cls, values: pd.Series, missing: Sequence[str], n_columns: int) -> tuple[Self, list[str]]:
        """With the whole texts that are common enough to be levels. `n_columns` share the bounds on size."""
        texts = _strings(values)
        n_bytes = pc.sum(pc.binary_length(texts)).as_py()
        sizes = next(
            (sizes for most, sizes in _FRAGMENTS_BY_BYTES.items() if n_bytes * n_columns**0.5 <= most), ()
        )
        has_pairs = n_bytes * n_columns <= _MAX_BYTES_FOR_PAIRS
        if n_bytes > _MAX_BYTES_SAMPLED:
            texts = texts.filter(np.random.default_rng(0).random(len(texts)) < _MAX_BYTES_SAMPLED / n_bytes)
        words, fragments, cells = [], [np.empty(0, np.uint64)], []
        for block in in_blocks(texts, missing):
            words.append(_once_a_row(block.words(has_pairs)))
            fragments += [_once_a_row(block.fragments(sizes))] if sizes else []
            cells.append(block.cells())
        n_common = min(_MAX_COMMON_WORDS, _MAX_COMMON_CELLS // len(values)) // n_columns
        vocabulary = cls(_commonest(words), _commonest(fragments), has_pairs, sizes, n_common)
        return vocabulary, _levels(texts, np.concatenate(cells))

    def encode(self, values: pd.Series, column: Column) -> EncodedText:
        words, fragments, cells, measures = [], [], [], []
        for block in in_blocks(_strings(values), column.missing):
            words.append(_held(block.words(self.has_pairs), self._indexes[0], block))
            if len(self.fragments):
                fragments.append(_held(block.fragments(self.fragment_sizes), self._indexes[1], block))
            cells.append(block.cells())
            measures.append(block.measures())
        terms = [Terms(sparse.vstack(words, "csr"), min(self.n_common, len(self.words)))] * bool(
            len(self.words)
        )
        terms += [Terms(sparse.vstack(fragments, "csr"))] if fragments else []
        return EncodedText(terms, _codes(np.concatenate(cells), column.levels), np.concatenate(measures))

    def __getstate__(self) -> dict[str, object]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _indexes(self) -> list[pd.Index]:
        indexes = [pd.Index(self.words), pd.Index(self.fragments)]
        assert all(each.is_unique for each in indexes)  # This builds their tables before threads share them.
        return indexes


def _strings(values: pd.Series) -> pa.ChunkedArray:
    return pa.chunked_array(map(as_text, to_cells(values).chunks), pa.string())


def _once_a_row(found: NGrams) -> np.ndarray:
    return found.hashes[~pd.Index(found.hashes + scrambled(found.rows.astype(np.uint64))).duplicated()]


def _commonest(hashes: Iterable[np.ndarray]) -> np.ndarray:
    distinct, counts = np.unique(np.concatenate(list(hashes)), return_counts=True)
    distinct, counts = distinct[counts >= MIN_ROWS_A_TERM], counts[counts >= MIN_ROWS_A_TERM]
    return distinct[np.argsort(-counts, kind="stable")[:_MAX_TERMS]]


def _held(found: NGrams, known: pd.Index, block: Characters) -> sparse.csr_array:
    """Which of the known terms each row holds."""
    columns = known.get_indexer(found.hashes)
    keys = np.sort((found.rows << 32 | columns)[columns >= 0])
    keys = keys[np.diff(keys, prepend=-1) > 0]
    row_starts = keys.searchsorted(np.arange(len(block) + 1) << 32).astype(np.int32)
    return sparse.csr_array(
        (np.ones(len(keys), bool), keys.astype(np.int32), row_starts), (len(block), len(known))
    )


def _levels(texts: pa.ChunkedArray, cells: np.ndarray) -> list[str]:
    """One spelling for each text that recurs."""
    distinct, firsts, counts = np.unique(cells, return_index=True, return_counts=True)
    return sorted(texts.take(firsts[(counts >= MIN_ROWS_A_LEVEL) & (distinct != 0)]).to_pylist())


def _codes(cells: np.ndarray, levels: Sequence[str]) -> np.ndarray:
    known = [block.cells() for block in in_blocks(pa.chunked_array([["", *levels]]), ())]
    codes = pd.Index(np.concatenate(known)).get_indexer(cells)
    return np.where(codes < 0, len(levels), codes - 1)
