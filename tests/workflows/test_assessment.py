from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetfit.data import leaks
from fleetfit.data.dataset import Dataset
from fleetfit.evaluate.metrics import find_metric
from fleetfit.evaluate.predictions import Predictions
from fleetfit.workflows.assessment import HoldoutEvaluator


def seen_in_training(X, y, n_train):
    data = Dataset.typed(X, y, True)
    train, test = (data.take(rows) for rows in np.split(np.arange(len(y)), [n_train]))
    return leaks.is_among(leaks.row_hashes(test), leaks.row_hashes(train))


def test_an_undefined_score_has_no_interval():
    classes = np.array([0, 1])
    evaluator = HoldoutEvaluator(find_metric("auc"), Dataset(None, np.ones(9, int)), classes)
    verdict = evaluator.verdict(Predictions(np.full((9, 2), 0.5), classes))
    assert verdict["score"] is None and verdict["interval"] is None


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_repeated_rows_are_those_with_equal_inputs_and_target(dtype):
    random = np.random.default_rng(0)
    X, y = random.integers(0, 2, (600, 3, 3)).astype(dtype), random.integers(0, 2, 600)
    rows = [(*inputs.ravel(), label) for inputs, label in zip(X, y, strict=True)]
    found = seen_in_training(X, y, 400)
    assert found.tolist() == [row in rows[:400] for row in rows[400:]]


@given(st.integers(0, 99), st.integers(1, 9), st.integers(1, 200))
def test_repeated_rows_of_a_frame_are_found_whatever_the_block(seed, width, cells):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.choice([0.0, -0.0, 1.0, np.nan], (60, width), p=[0.4, 0.4, 0.1, 0.1]))
    X["kind"], y = pd.Categorical(random.choice(["a", "b"], 60)), random.integers(0, 2, 60)
    rows = list(X.assign(y=y).fillna(dict.fromkeys(range(width), 9)).itertuples(index=False))
    with mock.patch.object(leaks, "_CELLS_A_BLOCK", cells * width):
        found = seen_in_training(X, y, 40)
    assert found.tolist() == [row in rows[:40] for row in rows[40:]]
