"""Finds each row's leaves with no branch that depends on the data, since half of those are mispredicted.

Nothing here checks an index. `inputs` has a row for each column of the data, and `at` holds each data row's
place in the current tree: a split's number, or the complement (~) of a leaf's.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, njit, types

from fleetfit.engines.caching import compile_cached

MISSING_RIGHT, MISSING_LEFT, BY_LEVEL = range(3)

_MAX_SPLITS_SWEPT = 160
_MIN_ROWS_SWEPT = 32

_inline = njit(inline="always")


@_inline
def _is_in_set(level: Any, words: Any, first: Any, end: Any) -> Any:
    word = first + (level >> 5)
    is_covered = (word >= first) & (word < end)
    return is_covered & (words[word if is_covered else first] >> (level & 31) & 1 == 1)


@_inline
def _is_below(value: Any, threshold: Any, rule: Any) -> Any:
    return (value <= threshold) | ((rule == MISSING_LEFT) & (value != value))


@njit
def _sweep(inputs: Any, splits: Any, first: Any, end: Any, at: Any) -> None:
    """Each split in turn looks at all rows. That wastes work, but the compiler can use vectors."""
    columns, thresholds, rules, children, set_starts, words = splits
    for split in range(first, end):
        values, threshold, rule = inputs[columns[split]], thresholds[split], rules[split]
        here, left, right = np.int32(split - first), children[split, 0], children[split, 1]
        if rule != BY_LEVEL:
            for row in range(len(at)):
                child = left if _is_below(values[row], threshold, rule) else right
                at[row] = child if at[row] == here else at[row]
            continue
        start, stop = set_starts[int(threshold)], set_starts[int(threshold) + 1]
        if stop - start <= 2:  # the set fits in a register
            levels = np.int64(words[start]) | np.int64(words[stop - 1]) * (stop - start - 1) << 32
            for row in range(len(at)):
                level = np.int64(np.int32(values[row]))
                child = left if (level >> 6 == 0) & (levels >> (level & 63) & 1 == 1) else right
                at[row] = child if at[row] == here else at[row]
        else:
            for row in range(len(at)):
                if at[row] == here:
                    at[row] = left if _is_in_set(int(values[row]), words, start, stop) else right


@njit
def _walk(inputs: Any, splits: Any, first: Any, at: Any, walking: Any) -> None:
    """All rows go down a level at a time. Those that reach a leaf drop out of `walking`."""
    columns, thresholds, rules, children, set_starts, words = splits
    count = len(at)
    for row in range(count):
        walking[row] = row
    while count:
        kept = np.uint64(0)
        for position in range(count):
            row = walking[position]
            split = np.uint64(first + at[row])  # unsigned, which spares the test for a negative index
            value, threshold = inputs[np.uint32(columns[split]), row], thresholds[split]
            if rules[split] == BY_LEVEL:
                which = int(threshold)
                goes_left = _is_in_set(int(value), words, set_starts[which], set_starts[which + 1])
            else:
                goes_left = _is_below(value, threshold, rules[split])
            at[row] = child = children[split, np.uint8(not goes_left)]
            walking[kept] = row
            kept += np.uint64(child >= 0)
        count = int(kept)


def _add_leaves(inputs: Any, starts: Any, splits: Any, values: Any, totals: Any) -> None:
    count, width = inputs.shape[1], values.shape[1]
    at, walking = np.empty(count, np.int32), np.empty(count, np.uint32)
    for tree in range(len(starts) - 1):
        first, end = starts[tree], starts[tree + 1]
        at[:] = 0 if end > first else ~0
        if end - first <= _MAX_SPLITS_SWEPT and count >= _MIN_ROWS_SWEPT:
            _sweep(inputs, splits, first, end, at)
        elif end > first:
            _walk(inputs, splits, first, at, walking)
        for output in range(width):
            sums = totals[(tree * width + output) % len(totals)]
            for row in range(count):
                sums[row] += values[np.uint64(first + tree + ~at[row]), output]


@cache
def add_leaves() -> Any:
    """`_add_leaves`, compiled or loaded from Numba's cache."""
    splits = types.Tuple([_read("i4"), _read("f8"), _read("u1"), _read("i4", 2), _read("i4"), _read("u4")])
    signatures = [
        (_read("f8", 2), _read("i4"), splits, _read(values, 2), types.float64[:, ::1])
        for values in ("f4", "f8")
    ]
    return compile_cached(_add_leaves, signatures, "the walk through trees")


def _read(dtype: str, dimensions: int = 1) -> Any:
    return types.Array(from_dtype(np.dtype(dtype)), dimensions, "C", readonly=True)
