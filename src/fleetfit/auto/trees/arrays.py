"""Any number of binary trees, whose leaves are summed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from fleetfit.auto.trees.kernels import BY_LEVEL, add_leaves
from fleetfit.errors import InputError

# With a power of two, all columns would compete for the same lines of the cache.
_BLOCK_ROWS, _WIDE_BLOCK_ROWS = 992, 480


@dataclass(frozen=True, eq=False)
class Trees:
    """The trees' splits one after another, and likewise their leaves. A tree has one leaf more than splits.

    A number goes left if it is at most the threshold. A level goes left if its bit is on in the split's set.
    """

    plain_kind: ClassVar[str] = "trees"

    used: np.ndarray  # the data's columns that any split reads, in order
    starts: np.ndarray  # each tree's first split, and then their count
    columns: np.ndarray  # positions in `used`
    thresholds: np.ndarray  # for a split by level, the number of its set
    rules: np.ndarray  # MISSING_RIGHT, MISSING_LEFT or BY_LEVEL
    children: np.ndarray  # left and right, counted within the tree: a later split, or ~leaf
    values: np.ndarray  # a row for each leaf: all outputs, or one, for which the trees take turns
    set_starts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int32))  # in `words`
    words: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint32))

    def __post_init__(self) -> None:
        if not (self._has_matching_sizes() and self._stays_in_bounds()):
            raise InputError("The trees are damaged: their arrays do not fit together.")

    def sums(self, n_rows: int, n_outputs: int, inputs_of: Callable[[slice], np.ndarray]) -> np.ndarray:
        """Of shape (rows, outputs). `inputs_of` gives the `used` columns of some rows."""
        splits = self.columns, self.thresholds, self.rules, self.children, self.set_starts, self.words
        sums, size = np.empty((n_rows, n_outputs)), _BLOCK_ROWS if len(self.used) < 256 else _WIDE_BLOCK_ROWS
        for first in range(0, n_rows, size):
            block = slice(first, first + size)
            inputs = np.ascontiguousarray(inputs_of(block).T, np.float64)
            if len(inputs) != len(self.used):
                raise InputError("The trees are damaged: they read columns that the data lacks.")
            totals = np.zeros((n_outputs, inputs.shape[1]))
            add_leaves()(inputs, self.starts, splits, self.values, totals)
            sums[block] = totals.T
        return sums

    def _has_matching_sizes(self) -> bool:
        count = len(self.columns)
        return bool(
            self.thresholds.shape == self.rules.shape == (count,) == (self.starts[-1],)
            and self.children.shape == (count, 2)
            and len(self.values) == count + len(self.starts) - 1
            and self.starts[0] == self.set_starts[0] == 0
            and self.set_starts[-1] == len(self.words)
            and (np.diff(self.starts) >= 0).all()
            and (np.diff(self.set_starts) > 0).all()
        )

    def _stays_in_bounds(self) -> bool:
        """The compiled code checks no index, so a file's arrays are checked here."""
        sizes = np.diff(self.starts)
        size = np.repeat(sizes, sizes)
        own = np.arange(len(size), dtype=np.int32) - np.repeat(self.starts[:-1], sizes)
        sets = self.thresholds[self.rules == BY_LEVEL]
        return bool(
            all(
                ((child > own) & (child < size) | (child < 0) & (~child <= size)).all()
                for child in self.children.T
            )
            and ((self.columns >= 0) & (self.columns < len(self.used))).all()
            and ((sets >= 0) & (sets < len(self.set_starts) - 1)).all()
        )


def renumbered(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the column of each split, `Trees.used` and `Trees.columns`."""
    is_used = np.bincount(columns) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[columns]
