from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.impute import MissingIndicator
from sklearn.preprocessing import OneHotEncoder, RobustScaler, StandardScaler

from fleetfit.data.encoding import Encoder, EncodingOptions
from fleetfit.data.schema import Schema
from fleetfit.data.table import Table
from fleetfit.errors import InputError


def encode(X, rows=None, **options):
    _, table = Schema.learn(X)
    encoder = Encoder.learn(table, rows, EncodingOptions(**options))
    return encoder.transform(table), encoder


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@given(st.integers(0, 99), st.sampled_from([40, 3000]), st.sampled_from([2, 20]), st.booleans())
def test_matches_scikit_learn_fitted_on_the_training_rows(seed, row_count, level_count, has_gaps):
    random = np.random.default_rng(seed)
    numbers = random.normal([0, 1e9, -3], [1, 5, 1e-4], (row_count, 3))
    if has_gaps:
        numbers[::7, 1] = np.nan
    levels = np.char.add("level ", random.integers(level_count, size=(row_count, 2)).astype(str))
    frame = pd.concat([pd.DataFrame(numbers), pd.DataFrame(levels)], axis=1, ignore_index=True)
    rows = np.arange(row_count // 2)
    filled = np.where(np.isnan(numbers), np.nanmedian(numbers[rows], axis=0), numbers)
    expected = [
        StandardScaler().fit(numbers[rows]).transform(filled),
        MissingIndicator().fit(numbers[rows]).transform(numbers),
        OneHotEncoder(handle_unknown="ignore").fit(levels[rows]).transform(levels).toarray(),
    ]
    assert_allclose(dense(encode(frame, rows)[0]), np.hstack(expected), atol=1e-5)


@pytest.mark.parametrize("level_count", [2, 300])
@pytest.mark.parametrize(
    "layout", [np.ascontiguousarray, np.asfortranarray, lambda X: np.repeat(X, 2, 1)[:, ::2]]
)
def test_blocks_and_layout_change_nothing(monkeypatch, layout, level_count):
    random = np.random.default_rng(0)
    numbers = np.where(random.random((2000, 40)) < 0.1, np.nan, random.normal(5, 2, (2000, 40)))
    numbers[:1500, 7] = np.nan
    numbers[:, 30] = np.arange(2000) % 2
    numbers[:, 31] = np.append(np.arange(1999) % 2, 2)
    codes = random.integers(-1, level_count + 1, (2000, 2), np.int32)
    table, rows = Table(numbers, codes, (level_count,) * 2, True), np.arange(1, 2000, 2)
    expected = Encoder.learn(table, rows, EncodingOptions()).to_dense(table)
    monkeypatch.setattr("fleetfit.data.table._VALUES_PER_BLOCK", 1000)
    table = replace(table, numbers=layout(numbers))
    inputs = Encoder.learn(table, rows, EncodingOptions()).transform(table)
    assert sparse.issparse(inputs) == (level_count == 300)
    assert_allclose(dense(inputs), expected, atol=1e-6)


def test_robust_scaling_and_smooth_clipping():
    X = np.random.default_rng(0).standard_cauchy((501, 2))
    scaled = RobustScaler().fit_transform(X) * 1.349
    assert_allclose(encode(X, scaling="robust", clip=3)[0], scaled / np.hypot(1, scaled / 3), atol=1e-5)


@pytest.mark.parametrize(("bins", "height"), [(4, 1), (16, 0.5)])
def test_centred_ramps_rise_between_quantiles(bins, height):
    values = np.arange(161.0) ** 2
    inputs, _ = encode(values[:, None], embedding_bins=bins)
    edges = np.quantile(values, np.linspace(0, 1, bins + 1))
    expected = np.transpose([np.interp(values, pair, [0, height]) for pair in pairwise(edges)])
    assert_allclose(inputs[:, 1:], expected - expected.mean(axis=0), atol=1e-4)


def test_a_common_value_leaves_the_bins_to_the_others():
    values = np.concatenate([np.zeros(9500), np.arange(1.0, 501)])
    assert encode(values[:, None], embedding_bins=16)[1].width >= 15


def test_flags_constants_and_empty_columns():
    X = np.array([[1, 0.1, np.nan], [0, 0.1, np.nan], [0, 0.1, np.nan]])
    assert_allclose(encode(X, embedding_bins=8)[0], [[1, 0, 0, 1], [0, 0, 0, 1], [0, 0, 0, 1]], atol=1e-7)


@pytest.mark.parametrize("form", [np.uint8, pd.DataFrame, sparse.csr_array, lambda X: X.reshape(-1, 8, 8)])
def test_pixels_are_divided_by_255_and_never_centred(form):
    pixels = load_digits().data.astype(int) * 15
    inputs, encoder = encode(form(pixels), scaling="robust", embedding_bins=8)
    assert_allclose(dense(inputs) * encoder.scale, pixels / 255)


def test_a_wide_table_of_unlike_columns_is_not_taken_for_pixels():
    random = np.random.default_rng(0)
    X = np.hstack([random.random((200, 100)) < 0.3, random.random((200, 1)) / 1000])
    assert encode(X)[0][:, -1].std() == pytest.approx(1)


def test_sparse_matrices_stay_sparse():
    X = sparse.random_array((50, 1000), density=0.05, rng=0) * np.arange(1, 1001)
    inputs, _ = encode(X)
    peaks = X.toarray().max(axis=0)
    assert sparse.issparse(inputs)
    assert_allclose(inputs.toarray(), X.toarray() / np.where(peaks > 0, peaks, 1), rtol=1e-6)


def test_a_missing_value_in_a_sparse_matrix_becomes_zero():
    inputs, _ = encode(sparse.csr_array([[np.nan, 0], [-4, 1], [2, 0]]))
    assert_array_equal(inputs.toarray(), [[0, 0], [-1, 1], [0.5, 0]])


def test_among_many_levels_rare_and_unknown_ones_share_an_input():
    words = [f"w{number}" for number in range(5000)]
    frame = pd.DataFrame({"word": [*words, *words, "once", "only", "later"]})
    inputs, encoder = encode(frame, np.arange(10002))
    assert encoder.width == 5001
    assert_array_equal(inputs.indices[-3:], 5000)


def test_no_preprocessing_gives_the_array_itself_and_refuses_what_needs_some():
    X = np.ones((3, 2), np.float32)
    assert encode(X, preprocess=None)[0] is X
    with pytest.raises(InputError, match="missing values"):
        encode(X * np.nan, preprocess=None)
    with pytest.raises(InputError, match="text or date"):
        encode(pd.DataFrame({"a": ["x", "y"]}), preprocess=None)
