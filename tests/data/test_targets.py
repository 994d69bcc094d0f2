import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fleetfit.data.dataset import Dataset
from fleetfit.data.targets import (
    class_positions,
    encode_labels,
    positive_class,
    regression_target,
    weight_vector,
)
from fleetfit.errors import InputError
from fleetfit.evaluate.losses import Loss


@pytest.mark.parametrize(
    "y", [["b", "a", "b"], [7, -1, 7], [True, False, True], pd.Series(["b", "a", "b"], dtype="category")]
)
def test_labels_come_back_as_given(y):
    classes, codes = encode_labels(y)
    assert_array_equal(codes, [1, 0, 1])
    assert_array_equal(class_positions(classes, y), codes)
    assert classes[codes].tolist() == list(y)


def test_a_one_hot_target_is_labels():
    dummies = pd.get_dummies(["b", "a", "c"])
    assert encode_labels(dummies)[0].tolist() == ["a", "b", "c"]
    assert_array_equal(encode_labels(dummies.to_numpy(float))[1], [1, 0, 2])


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (["a", np.nan, "b"], "missing.*row 1"),
        ([0.5, 1.5], "continuous"),
        ([[1, 1], [0, 1]], "one-hot"),
        (np.array(["a", 1], object), "mixes"),
    ],
)
def test_bad_labels_are_named(y, cause):
    with pytest.raises(InputError, match=cause):
        encode_labels(y)


def test_a_lone_class_and_an_unknown_label_are_named():
    with pytest.raises(InputError, match="one class"):
        Dataset.of(np.eye(2), ["a", "a"], True).check_classes()
    with pytest.raises(InputError, match="label 'c' is not among"):
        class_positions(np.array(["a", "b"]), ["a", "c"])


@pytest.mark.parametrize(
    ("classes", "counts", "expected"),
    [
        ([0, 1], (1, 9), 1),
        ([1, 2], (9, 1), 1),
        ([False, True], (1, 9), True),
        (["Yes", "no"], (9, 1), "Yes"),
        (["fraud", "legit"], (1, 9), "fraud"),
        (["a", "b"], (5, 5), "b"),
    ],
)
def test_the_positive_class_means_yes_or_is_the_rarer(classes, counts, expected):
    assert classes[positive_class(classes, counts)] == expected


def test_target_scale_round_trips_and_keeps_a_constant_exact():
    y = regression_target([[1e9 + 1, 5], [1e9 + 3, 5]])
    scale = Loss().scale(y)
    assert_allclose(scale.encode(y), [[-1, 0], [1, 0]])
    assert_array_equal(scale.decode(scale.encode(y) + np.array([0, 0.3])), y)


@pytest.mark.parametrize(
    ("weights", "cause"), [([1, 2], "3 rows"), ([1, -1, 1], "negative"), (0, "all zero")]
)
def test_bad_weights_are_named(weights, cause):
    with pytest.raises(InputError, match=cause):
        weight_vector(weights, 3)


def test_a_target_given_by_name_is_told_what_to_pass():
    with pytest.raises(InputError, match=r"X\.pop\('rings'\)"):
        regression_target("rings")
