"""The few facts about the data from which costs are foreseen and configurations chosen."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from fleetfit.data.dataset import Dataset
from fleetfit.data.encoding import Encoder, EncodingOptions
from fleetfit.data.scaling import SharedScale
from fleetfit.evaluate.losses import SQUARED_ERROR, Loss
from fleetfit.learners.derived import most_kept
from fleetfit.learners.features import MAX_LEVELS_KEPT, expected_columns

_SAMPLED_ROWS = 500
_MIN_SKEW = 0.75
_FEW_ROWS = 50_000
_MIN_COLUMNS_SCREENED, _USUALLY_KEPT = 256, 32
_MANY_LEVELS = 100
_BYTES_A_CELL_IN_USE, _BYTES_A_CELL_KEPT = 64, 16
_MIN_ROWS, _MAX_COLUMNS, _MAX_OUTPUTS, _MAX_OUTPUTS_WITH_LEVELS = 200, 400, 10, 100  # for generated features

SCREENED, GENERATED = "_screened", "_generated"


@dataclass(frozen=True)
class Shape:
    rows: int
    numbers: int  # columns that can take an embedding
    columns: int
    filled: float  # cells in a row that are not zero
    inputs: int  # of a net
    outputs: int  # classes, or target columns
    is_classification: bool
    is_pixels: bool
    is_sparse: bool
    is_skewed: bool  # a regression target with a long right tail
    is_large: bool = False  # so that memory allows only one prepared copy for each family
    is_screened: bool = False  # see `learners.derived`
    loss: Loss = SQUARED_ERROR  # of a regression
    level_counts: tuple[int, ...] = ()
    # The other counts leave out the texts' terms.
    terms: int = 0
    terms_a_row: float = 0.0
    common_words: int = 0
    source: "Shape | None" = None  # if features were generated, the table that they came from

    @classmethod
    def of(cls, data: Dataset, loss: Loss = SQUARED_ERROR) -> Self:
        table, target, classes = data.table, data.encoded, data.classes
        picked = np.unique(np.linspace(0, len(table) - 1, _SAMPLED_ROWS).astype(int))
        sample = table.take(picked)
        is_pixels = isinstance(Encoder.learn(sample, None, EncodingOptions()).numbers, SharedScale)
        is_sparse = sparse.issparse(table.numbers)
        numbers, categories = table.numbers.shape[1], len(table.level_counts)
        keeps_zeros = is_pixels or is_sparse
        filled = (sample.numbers != 0).sum() / len(sample) if keeps_zeros else numbers
        return cls(
            rows=len(table),
            numbers=0 if keeps_zeros else numbers,
            columns=numbers + categories,
            filled=float(filled + categories),
            inputs=numbers + sum(table.level_counts),
            outputs=target[0].size if classes is None else len(classes),
            is_classification=classes is not None,
            is_pixels=is_pixels,
            is_sparse=is_sparse,
            is_skewed=classes is None
            and loss.is_in_target_units
            and not data.is_large
            and _is_skewed(target),
            is_large=data.is_large,
            loss=loss,
            level_counts=table.level_counts,
            terms=sum(each.held.shape[1] for each in table.terms),
            terms_a_row=sum(each.held.nnz for each in table.terms) / len(table),
            common_words=sum(each.n_common for each in table.terms),
        )

    @property
    def variant(self) -> str:
        """What a family's label adds to its name."""
        return SCREENED if self.is_screened else GENERATED if self.source else ""

    @property
    def has_many_levels(self) -> bool:
        """Or texts, whose terms are as many."""
        return bool(self.terms) or max(self.level_counts, default=0) > _MANY_LEVELS

    @property
    def takes_features(self) -> bool:
        """Whether they can be generated, and may pay."""
        is_few_outputs = self.outputs <= (_MAX_OUTPUTS_WITH_LEVELS if self.has_many_levels else _MAX_OUTPUTS)
        is_table = not (self.is_pixels or self.is_sparse or self.is_wide) and self.columns <= _MAX_COLUMNS
        return (
            is_table
            and is_few_outputs
            and self.rows >= _MIN_ROWS
            and (self.columns > 1 or self.has_many_levels)
        )

    @property
    def is_wide(self) -> bool:
        return self.numbers >= _MIN_COLUMNS_SCREENED

    @property
    def is_long(self) -> bool:
        """Large through its many rows."""
        return self.is_large and self.rows > _FEW_ROWS

    def generated_bytes(self, n_folds: int, n_workers: int) -> int:
        """Roughly what its generated features add to a search's peak: their tables, and learners' copies."""
        cells = self.rows * self.columns if self.source else 0
        return cells * (_BYTES_A_CELL_IN_USE * min(n_folds, n_workers) + _BYTES_A_CELL_KEPT * n_folds)

    def screened(self) -> Self:
        """What screening is expected to leave of a wide table."""
        dropped = self.numbers - min(most_kept(self.numbers), _USUALLY_KEPT)
        counts = {name: getattr(self, name) - dropped for name in ("numbers", "columns", "filled", "inputs")}
        return replace(self, **counts, is_screened=True, is_large=self.is_long)

    def generated(self) -> Self:
        """What it is expected to become with generated features."""
        kept = tuple(count for count in self.level_counts if count <= MAX_LEVELS_KEPT)
        numbers = self.numbers + expected_columns(self.rows, self.numbers, self.level_counts)
        return replace(
            self,
            numbers=numbers,
            columns=numbers + len(kept),
            filled=numbers + len(kept),
            inputs=numbers + sum(kept),
            level_counts=kept,
            terms=self.common_words,
            terms_a_row=min(self.terms_a_row / 10, self.common_words),
            source=self,
        )


def _is_skewed(values: np.ndarray) -> bool:
    if values.ndim > 1 or not (deviation := values.std()):
        return False
    standard = (values - values.mean()) / deviation
    return bool(np.mean(standard * standard * standard) > _MIN_SKEW)
