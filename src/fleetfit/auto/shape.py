"""The few facts about the data from which costs are foreseen and configurations chosen."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from fleetfit.data.encoding import Encoder, EncodingOptions
from fleetfit.data.scaling import SharedScale
from fleetfit.data.table import Table

_SAMPLED_ROWS = 500
_LEAST_SKEW = 0.75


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
    is_skewed: bool  # a quantity that is never negative and has a long right tail

    @classmethod
    def of(cls, table: Table, truth: np.ndarray, classes: np.ndarray | None) -> Self:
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
            outputs=truth[0].size if classes is None else len(classes),
            is_classification=classes is not None,
            is_pixels=is_pixels,
            is_sparse=is_sparse,
            is_skewed=classes is None and _is_skewed(truth),
        )


def _is_skewed(values: np.ndarray) -> bool:
    if values.ndim > 1 or values.min() < 0 or not (deviation := values.std()):
        return False
    standard = (values - values.mean()) / deviation
    return bool(np.mean(standard * standard * standard) > _LEAST_SKEW)
