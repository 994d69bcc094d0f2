"""Trees from the libraries that grow them."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fleetfit.auto.trees.arrays import Trees, renumbered
from fleetfit.auto.trees.kernels import BY_LEVEL, MISSING_LEFT, MISSING_RIGHT

# The bits of LightGBM's `decision_type`
_CATEGORICAL, _DEFAULT_LEFT, _SAW_MISSING = 1, 2, 8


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
