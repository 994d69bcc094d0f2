"""`Trees` as a TreeEnsembleRegressor.

Its successor, TreeEnsemble, can test for a set of levels, but ONNX Runtime loads that by copying the subtree
for each level, which never ends for deep trees. Here a set is a chain of tests for equality that share one
subtree.
"""

import numpy as np

from fleetfit.engines.trees.arrays import Trees
from fleetfit.engines.trees.kernels import BY_LEVEL, MISSING_LEFT
from fleetfit.models.onnx.graph import ML_DOMAIN, Tensor

_MODES = np.array([b"BRANCH_LEQ", b"BRANCH_EQ", b"LEAF"], object)


def tree_sums(trees: Trees, inputs: Tensor, n_outputs: int) -> Tensor:
    """As `Trees.sums`. `inputs` has the `used` columns, or any one if there are none."""
    n_trees = len(trees.starts) - 1
    tree_of_leaf = np.arange(n_trees).repeat(np.diff(trees.starts) + 1)
    if trees.values.shape[1] == 1:
        return _ensemble(trees, inputs, tree_of_leaf % n_outputs, trees.values[:, 0], n_outputs)
    # A weight for each leaf and output would take four lists. So each tree gives its leaf's number.
    firsts = trees.starts[:-1] + np.arange(n_trees)
    leaves = _ensemble(
        trees, inputs, tree_of_leaf, np.arange(len(trees.values)) - firsts[tree_of_leaf], n_trees
    )
    return (leaves.cast(np.int64) + firsts).look_up(trees.values).summed(1).cast(np.float64)


def _ensemble(
    trees: Trees, inputs: Tensor, targets: np.ndarray, weights: np.ndarray, n_targets: int
) -> Tensor:
    """Each leaf adds its weight to its target. A tree's nodes are its tests, and then its leaves."""
    numbers, sizes = np.arange(len(trees.starts) - 1), np.diff(trees.starts)
    splits, values = _tests(trees)
    firsts = splits.searchsorted(np.arange(len(trees.columns) + 1))  # each split's first test
    test_starts = firsts[trees.starts]
    n_tests, owners = np.diff(test_starts), numbers.repeat(sizes)[splits]
    own_numbers = np.arange(len(splits)) - test_starts[owners]
    children = trees.children[splits]
    later_tests = firsts[trees.starts[owners, None] + children.clip(0)] - test_starts[owners, None]
    if_true, if_false = np.where(children < 0, n_tests[owners, None] + ~children, later_tests).T
    if_false = np.where(np.diff(splits, append=-1) == 0, own_numbers + 1, if_false)
    leaf_owners = numbers.repeat(sizes + 1)
    leaf_numbers = np.arange(len(weights)) - (trees.starts[:-1] + numbers - n_tests)[leaf_owners]
    order = np.argsort(np.append(owners, leaf_owners), kind="stable")

    def nodes(of_tests: np.ndarray, of_leaves: np.ndarray | int = 0) -> np.ndarray:
        return np.append(of_tests, np.broadcast_to(of_leaves, len(weights)))[order]

    return inputs.then(
        "TreeEnsembleRegressor",
        dtype=np.float32,
        domain=ML_DOMAIN,
        n_targets=n_targets,
        nodes_treeids=nodes(owners, leaf_owners),
        nodes_nodeids=nodes(own_numbers, leaf_numbers),
        nodes_modes=_MODES[nodes(trees.rules[splits] == BY_LEVEL, 2)],
        nodes_featureids=nodes(trees.columns[splits]),
        nodes_values_as_tensor=nodes(values),
        nodes_truenodeids=nodes(if_true),
        nodes_falsenodeids=nodes(if_false),
        nodes_missing_value_tracks_true=nodes(trees.rules[splits] == MISSING_LEFT),
        target_treeids=leaf_owners,
        target_nodeids=leaf_numbers,
        target_ids=targets,
        target_weights_as_tensor=weights.astype(np.float64),
    ).cast(np.float64)


def _tests(trees: Trees) -> tuple[np.ndarray, np.ndarray]:
    """Each test's split, and its threshold or level."""
    words = np.flatnonzero(trees.words)
    places, bits = np.nonzero(trees.words[words, None] >> np.arange(32, dtype=np.uint32) & 1)
    sets = trees.set_starts.searchsorted(words[places], "right") - 1
    levels = 32 * (words[places] - trees.set_starts[sets]) + bits
    by_level, by_number = np.flatnonzero(trees.rules == BY_LEVEL), np.flatnonzero(trees.rules != BY_LEVEL)
    splits = np.append(by_level[sets], by_number)  # Sets are numbered in the order of their splits.
    order = np.argsort(splits, kind="stable")
    # LightGBM writes "any number" as infinity, which not every runtime takes.
    return splits[order], np.nan_to_num(np.append(levels, trees.thresholds[by_number]))[order]
