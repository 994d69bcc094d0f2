import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, StratifiedKFold, TimeSeriesSplit

from fleetfit.data.splits import Rows, folds, holdout
from fleetfit.errors import InputError


def as_lists(pairs):
    return [(list(train), list(held)) for train, held in pairs]


def test_unseeded_folds_are_scikit_learns():
    y = np.random.default_rng(0).choice(list("cab"), 53)
    assert as_lists(folds(Rows.of(53, labels=y), 4)) == as_lists(StratifiedKFold(4).split(y, y))
    assert as_lists(folds(Rows.of(53), 4)) == as_lists(KFold(4).split(y))
    assert as_lists(folds(Rows.of(53, times=range(53)), 4)) == as_lists(TimeSeriesSplit(4).split(y))


def test_a_splitter_gets_the_groups():
    groups = np.arange(40) % 7
    found = folds(Rows.of(40, groups=groups), GroupKFold(3))
    assert as_lists(found) == as_lists(GroupKFold(3).split(groups, groups=groups))


@given(st.lists(st.integers(1, 60), min_size=2, max_size=6), st.integers(0, 99))
def test_holdout_keeps_shares_and_a_training_row_of_each_class(counts, seed):
    y = np.repeat(np.arange(len(counts) + 1), [50, *counts])
    train, held = holdout(Rows.of(len(y), labels=y), 0.2, seed)
    assert sorted([*train, *held]) == list(range(len(y)))
    assert abs(len(held) - 0.2 * len(y)) <= 1
    assert set(y[train]) == set(y)
    assert np.abs(np.bincount(y[held], minlength=len(counts) + 1) - 0.2 * np.bincount(y)).max() < 3


@given(st.lists(st.integers(1, 200), min_size=5, max_size=30), st.integers(0, 99))
def test_groups_stay_whole_and_every_row_is_held_once(sizes, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    labels = np.random.default_rng(seed).integers(0, 3, len(groups))
    found = folds(Rows.of(len(groups), labels=labels, groups=groups), 5, seed)
    assert sorted(np.concatenate([fold.val for fold in found])) == list(range(len(groups)))
    assert all(len(held) and not set(groups[train]) & set(groups[held]) for train, held in found)


@pytest.mark.parametrize("grouped", [False, True])
def test_held_rows_are_later_even_with_ties_and_in_nested_splits(grouped):
    random = np.random.default_rng(1)
    groups = random.integers(0, 60, 300)
    times = groups // 2 + random.integers(0, 4, 300)
    rows = Rows.of(300, times=times, groups=groups if grouped else None)
    outer = holdout(rows, 0.2)
    for train, held in [outer, *folds(rows.only(outer.train), 3)]:
        assert times[train].max() < times[held].min()
        assert not grouped or not set(groups[train]) & set(groups[held])


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (lambda: folds(Rows.of(3), 5), "Too few rows"),
        (lambda: folds(Rows.of(9, groups=[0, 1, 2] * 3), 5), "Too few groups"),
        (lambda: holdout(Rows.of(9, times=[1] * 9), 0.2), "Too few distinct times"),
        (lambda: Rows.of(3, groups=["a", None, "b"]), "missing"),
        (lambda: Rows.of(3, groups=[1, 2]), "one value for each"),
        (lambda: folds(Rows.of(9), "five"), "cv must be"),
    ],
)
def test_impossible_splits_name_the_cause(split, message):
    with pytest.raises(InputError, match=message):
        split()


@pytest.mark.parametrize("cv", [KFold(3, shuffle=True, random_state=0), ShuffleSplit(2, random_state=0)])
def test_long_folds_come_back_as_they_were_given(cv):
    rows = Rows.of(320_001)
    found = pickle.loads(pickle.dumps(folds(rows, cv)))
    for ours, theirs in zip(found[:], cv.split(rows.numbers), strict=True):
        assert all(map(np.array_equal, ours, theirs))


def test_long_folds_take_little_memory():
    assert len(pickle.dumps(folds(Rows.of(300_000), 3, seed=0))) < 300_000
