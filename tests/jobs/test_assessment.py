from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fleetfit.evaluate.metrics import find_metric
from fleetfit.jobs import leaks
from fleetfit.jobs.assessment import Answers, Judge
from fleetfit.jobs.dataset import Sample
from fleetfit.jobs.leaks import seen_in_training


def mae_interval(errors, **structure):
    judge = Judge(find_metric("mae"), Sample(None, np.zeros(len(errors)), **structure), None)
    return np.array(judge.interval(Answers(errors, None)))


@pytest.mark.parametrize("hits", [0, 31, 40])
def test_accuracy_gets_wilsons_interval(hits):
    classes, labels = np.array([0, 1]), (np.arange(40) < hits).astype(int)
    judge = Judge(find_metric("accuracy"), Sample(None, np.ones(40, int)), classes)
    expected = stats.binomtest(hits, 40).proportion_ci(method="wilson")
    assert judge.interval(Answers(np.eye(2)[labels], classes)) == pytest.approx(tuple(expected), abs=1e-9)


@pytest.mark.parametrize("n_rows", [400, 100_000])
def test_the_bootstrap_of_a_mean_agrees_with_its_standard_error(n_rows):
    errors = np.random.default_rng(0).uniform(1, 3, n_rows)
    half = 1.96 * stats.sem(errors)
    assert mae_interval(errors) == pytest.approx(errors.mean() + np.array([-half, half]), abs=0.2 * half)


def test_rows_that_err_together_widen_the_interval():
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(40), 25))
    errors = np.random.default_rng(1).uniform(1, 3, 40)[groups]
    plain = np.ptp(mae_interval(errors))
    assert np.ptp(mae_interval(errors, groups=groups)) == pytest.approx(5 * plain, rel=0.2)
    assert np.ptp(mae_interval(errors, times=groups)) > 3 * plain


def test_an_undefined_score_has_no_interval():
    classes = np.array([0, 1])
    judge = Judge(find_metric("auc"), Sample(None, np.ones(9, int)), classes)
    verdict = judge.verdict(Answers(np.full((9, 2), 0.5), classes))
    assert verdict["score"] is None and verdict["interval"] is None


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_repeated_rows_are_those_with_equal_inputs_and_target(dtype):
    random = np.random.default_rng(0)
    X, y = random.integers(0, 2, (600, 3, 3)).astype(dtype), random.integers(0, 2, 600)
    rows = [(*inputs.ravel(), label) for inputs, label in zip(X, y, strict=True)]
    found = seen_in_training(Sample(X[:400], y[:400]), Sample(X[400:], y[400:]))
    assert found.tolist() == [row in rows[:400] for row in rows[400:]]


def test_with_many_classes_few_resamples_still_give_the_standard_error():
    random, classes = np.random.default_rng(0), np.arange(500)
    shares = random.random((10_000, 500), np.float32) / 250
    truth = random.integers(500, size=len(shares))
    judge = Judge(find_metric("log_loss"), Sample(None, truth), classes)
    half = 1.96 * stats.sem(np.log(shares[np.arange(len(truth)), truth]))
    assert np.ptp(judge.interval(Answers(shares, classes))) == pytest.approx(2 * half, rel=0.3)


@given(st.integers(0, 99), st.integers(1, 9), st.integers(1, 200))
def test_repeated_rows_of_a_frame_are_found_whatever_the_block(seed, width, cells):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.choice([0.0, -0.0, 1.0, np.nan], (60, width), p=[0.4, 0.4, 0.1, 0.1]))
    X["kind"], y = pd.Categorical(random.choice(["a", "b"], 60)), random.integers(0, 2, 60)
    rows = list(X.assign(y=y).fillna(dict.fromkeys(range(width), 9)).itertuples(index=False))
    with mock.patch.object(leaks, "_CELLS_A_BLOCK", cells * width):
        found = seen_in_training(Sample(X[:40], y[:40]), Sample(X[40:], y[40:]))
    assert found.tolist() == [row in rows[:40] for row in rows[40:]]
