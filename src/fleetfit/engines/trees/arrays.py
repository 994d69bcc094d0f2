"""Any number of binary trees, whose leaves are summed."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fleetfit.engines.trees.kernels import BY_LEVEL, MISSING_LEFT, MISSING_RIGHT, add_leaves
from fleetfit.errors import InputError

# With a power of two, all columns would compete for the same lines of the cache.
_BLOCK_ROWS, _WIDE_BLOCK_ROWS = 992, 480
# The bits of LightGBM's `decision_type`
_CATEGORICAL, _DEFAULT_LEFT, _SAW_MISSING = 1, 2, 8


@dataclass(frozen=True, eq=False)
class Trees:
    """The trees' splits one after another, and likewise their leaves. A tree has one leaf more than splits.

    A number goes left if it is at most the threshold. A level goes left if its bit is on in the split's set.
    """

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


class Tree(NamedTuple):
    """One tree, in the terms of `Trees`, except that `columns` are the data's own."""

    columns: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    values: np.ndarray

    @classmethod
    def of_nodes(cls, columns: Any, thresholds: Any, left: Any, right: Any, values: np.ndarray) -> "Tree":
        """From scikit-learn's form, which numbers all nodes together and gives leaves no children (-1)."""
        is_leaf = left < 0
        places = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1).astype(np.int32)
        splits = np.flatnonzero(~is_leaf)
        children = np.column_stack([places[left[splits]], places[right[splits]]])
        return cls(columns[splits], thresholds[splits].astype(np.float64), children, values)


def joined(trees: Sequence[Tree]) -> Trees:
    columns, thresholds, children, values = map(np.concatenate, zip(*trees, strict=True))
    used, columns = renumbered(columns)
    rules = np.full(len(columns), MISSING_RIGHT, np.uint8)
    return Trees(
        used, _starts([len(tree.columns) for tree in trees]), columns, thresholds, rules, children, values
    )


def from_lightgbm(text: bytes) -> Trees:
    """From LightGBM's model text, for plain trees that were grown without `zero_as_missing`."""
    thresholds, decisions = _field(text, b"threshold", np.float64), _field(text, b"decision_type", np.uint8)
    # Where training saw no missing value, LightGBM takes one for zero.
    missing_goes_left = np.where(decisions & _SAW_MISSING, decisions & _DEFAULT_LEFT > 0, thresholds >= 0)
    rules = np.where(missing_goes_left, MISSING_LEFT, MISSING_RIGHT).astype(np.uint8)
    by_level = np.flatnonzero(decisions & _CATEGORICAL)
    rules[by_level], thresholds[by_level] = BY_LEVEL, np.arange(len(by_level))
    set_sizes = np.diff(_field(text, b"cat_boundaries", np.int32))  # each tree's start again from 0
    used, columns = renumbered(_field(text, b"split_feature", np.int32))
    return Trees(
        used=used,
        starts=_starts(_field(text, b"num_leaves", np.int32) - 1),
        columns=columns,
        thresholds=thresholds,
        rules=rules,
        children=np.column_stack([_field(text, name, np.int32) for name in (b"left_child", b"right_child")]),
        values=_field(text, b"leaf_value", np.float64)[:, None],
        set_starts=_starts(set_sizes[set_sizes > 0]),
        words=_field(text, b"cat_threshold", np.uint32),
    )


def _field(text: bytes, name: bytes, dtype: Any) -> np.ndarray:
    """The numbers that all trees list under this name."""
    return np.fromstring(b" ".join(re.findall(b"\n" + name + b"=(.+)", text)), dtype, sep=" ")


def _starts(sizes: Any) -> np.ndarray:
    return np.append(0, np.cumsum(sizes)).astype(np.int32)
