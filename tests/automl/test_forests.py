from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from fleetfit.automl.objective import scoring_for
from fleetfit.data.dataset import Dataset
from fleetfit.learners.forest import MIN_LEAF_ROWS, ForestFit
from fleetfit.learners.problem import Problem, make_folds
from fleetfit.records import Candidate, Stop, Task

TREE = {"min_samples_leaf": 6, "max_features": 0.6}


def grown(X, y, seed, weights=None, tree=TREE):
    # With the rows of weight 0, which `Dataset.typed` would leave out.
    data = replace(Dataset.typed(X, y, y.dtype.kind == "i"), weights=weights)
    problem = Problem.of(data, scoring_for(None, data.classes), make_folds(data, 2, 0))
    fit = ForestFit(problem, Task(0, 0, Candidate(tree | {"n_estimators": 5}, {}), seed))
    fit.advance(None, Stop())
    return fit.model(), data.table, problem.folds[0].train


def scikit_learn_trees(kind, forest, table, train, y, seed):
    inputs, random = forest.encoder.transform(table), np.random.RandomState(seed)
    return inputs, [kind(**TREE, random_state=random).fit(inputs[train], y[train]) for _ in range(5)]


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([(), (2,)]))
def test_a_regression_forest_predicts_as_scikit_learns_trees(seed, outputs):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(80, 4)), random.normal(size=(80, *outputs))
    forest, table, train = grown(X, y, seed)
    mean = y[train].mean(axis=0)
    inputs, trees = scikit_learn_trees(ExtraTreeRegressor, forest, table, train, y - mean, seed)
    expected = mean + np.mean([tree.predict(inputs) for tree in trees], axis=0)
    np.testing.assert_allclose(forest.predict(table), expected, atol=1e-6)


def test_a_classification_forest_counts_the_class_shares_as_one_more_tree():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 4)), random.integers(3, size=200)
    forest, table, train = grown(X, y, 0)
    inputs, trees = scikit_learn_trees(ExtraTreeClassifier, forest, table, train, y, 0)
    expected = (sum(tree.predict_proba(inputs) for tree in trees) + np.bincount(y[train]) / len(train)) / 6
    np.testing.assert_allclose(forest.predict(table), expected, atol=1e-3)


def test_a_leaf_stands_for_several_distinct_rows_of_positive_weight_whatever_is_asked():
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(120, 4)), random.integers(3, size=120).astype(float)
    copies = np.tile(np.arange(120), 12)
    # Each row has a target column of its own, so a leaf's value shows which rows it stands for.
    tree = TREE | {"min_samples_leaf": 1}
    forest, _, _ = grown(X[copies], np.eye(120)[copies], 0, weights[copies], tree)
    shares = forest.trees.values * 5 + forest.base
    assert len(shares) > 20
    assert (shares > 1e-4).sum(axis=1).min() == MIN_LEAF_ROWS
    np.testing.assert_allclose(shares[:, weights == 0], 0, atol=1e-6)


def test_copies_of_a_row_add_up_their_weights():
    random = np.random.default_rng(0)
    X, y = np.zeros((4, 1)), random.normal(size=4)
    copies = random.choice(4, 100, p=[0.7, 0.1, 0.1, 0.1])
    forest, table, train = grown(X[copies], y[copies], 0)
    np.testing.assert_allclose(forest.predict(table), y[copies][train].mean(), atol=1e-6)
