from dataclasses import replace

import lightgbm as lgb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from fleetfit.data.schema import Schema
from fleetfit.data.table import Table
from fleetfit.engines.trees.arrays import from_lightgbm
from fleetfit.errors import InputError
from fleetfit.models import migrations
from fleetfit.models.blend import Blend
from fleetfit.models.model import Model
from fleetfit.models.trees import BoostedTrees

LEVELS = (3, 50, 200)  # sets of one word, of two, and of more
OBJECTIVES = {0: {}, 2: {"objective": "binary"}, 4: {"objective": "multiclass", "num_class": 4}}


def table_of(random, n_rows, is_new):
    """New rows have missing values and levels where training had none."""
    numbers = random.normal(size=(n_rows, 4)).round(1) + np.array([0, 0, 0, 1.7e9])
    numbers[random.random(numbers.shape) < ([0.1, 0.1, 0.1, 0.1] if is_new else [0.2, 0, 0, 0])] = np.nan
    codes = np.column_stack([random.integers(-1, count + is_new, n_rows) for count in LEVELS])
    return Table(numbers, codes.astype(np.int32), LEVELS, has_missing=True)


def boosted(table, y, n_classes, **params):
    params |= {"verbosity": -1, "num_threads": 1, "min_data_per_group": 1, "cat_smooth": 1}
    rows = lgb.Dataset(table.matrix(), y, categorical_feature=table.category_positions)
    booster = lgb.train(params | OBJECTIVES[n_classes], rows, 3)
    return booster, BoostedTrees(from_lightgbm(booster.model_to_string().encode()), n_classes)


@settings(max_examples=20, deadline=None)
@given(
    st.integers(0, 1000),
    st.sampled_from(list(OBJECTIVES)),
    st.sampled_from([2, 31, 300]),
    st.sampled_from([1, 1100]),
)
def test_boosted_trees_predict_as_lightgbm(seed, n_classes, leaves, n_rows):
    random = np.random.default_rng(seed)
    table, new = table_of(random, 1500, False), table_of(random, n_rows, True)
    y = random.integers(n_classes or 100, size=1500)
    booster, model = boosted(table, y, n_classes, num_leaves=leaves, min_data_in_leaf=1)
    predicted = model.predict(new)
    expected = booster.predict(new.matrix(), num_threads=1)
    np.testing.assert_allclose(predicted[:, 1] if n_classes == 2 else predicted, expected, rtol=1e-13)


def test_sparse_rows_and_the_older_stored_form():
    random = np.random.default_rng(0)
    numbers = sparse.random_array((600, 30), density=0.2, rng=random, format="csr")
    table = Table(numbers, np.empty((600, 0), np.int32))
    booster, _ = boosted(table, numbers @ random.normal(size=30), 0)
    older = migrations.KINDS["boosted"]({"text": booster.model_to_string().encode(), "classes_": None})
    np.testing.assert_array_equal(older.predict(table), booster.predict(numbers.toarray()))


def test_trees_that_found_no_split():
    table = table_of(np.random.default_rng(0), 50, False)
    _, model = boosted(table, np.full(50, 7.0), 0)
    np.testing.assert_array_equal(model.predict(table), 7)


def test_blocks_and_threads_change_no_prediction():
    random = np.random.default_rng(0)
    table = table_of(random, 9001, False)
    _, model = boosted(table, random.normal(size=9001), 0)
    in_blocks = Model(Schema(7), Blend([model], [1.0])).predict(table, n_jobs=2)
    np.testing.assert_array_equal(in_blocks, model.predict(table))


@pytest.mark.parametrize("name", ["children", "columns", "starts", "thresholds", "set_starts"])
@pytest.mark.parametrize("shift", [-1000, 1000])
def test_arrays_that_lead_outside_the_trees_are_refused(name, shift):
    random = np.random.default_rng(0)
    trees = boosted(table_of(random, 300, False), random.normal(size=300), 0)[1].trees
    with pytest.raises(InputError, match="damaged"):
        replace(trees, **{name: getattr(trees, name) + shift})
