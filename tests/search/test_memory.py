"""Searches on large data. The threshold is lowered, and NumPy's allocations are traced."""

import tracemalloc

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fleetfit import NetClassifier, SearchCV

NET = NetClassifier(hidden=(4,), epochs=1, batch_size=1024, patience=None, random_state=0)
BOOSTING = LGBMClassifier(n_estimators=2, max_bin=15, subsample_for_bin=2000, verbose=-1)
PIPELINE = make_pipeline(StandardScaler(), SGDClassifier(max_iter=1, tol=None, random_state=0))


@pytest.fixture(autouse=True)
def all_data_is_large(monkeypatch):
    monkeypatch.setattr("fleetfit.data.dataset.LARGE_CELLS", 250)
    monkeypatch.setattr("fleetfit.learners.memory._MIN_CACHE_BYTES_FOR_LARGE_DATA", 1000)
    monkeypatch.setattr("fleetfit.data.splits._MIN_ROWS_PACKED", 100)
    monkeypatch.setattr("fleetfit.learners.binning._CELLS_A_BLOCK", 100_000)


def table(rows):
    X = np.random.default_rng(0).standard_normal((rows, 40), np.float32)
    return X, (X[:, 0] + X[:, 1] > 0).astype(int)


def peak_in_copies_of_the_data(search, rows=100_000):
    search.fit(*table(300))  # for the imports
    tracemalloc.start()
    try:
        X, y = table(rows)
        search.fit(X, y)
        return tracemalloc.get_traced_memory()[1] / X.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("model", "space", "cv"),
    [
        (NET, {"learning_rate": [0.01, 0.02, 0.03]}, 10),
        (NET, {"scaling": ["standard"], "clip": [None, 3.0, 4.0]}, 2),
        (BOOSTING, {"num_leaves": [2, 3]}, 4),
    ],
    ids=["folds", "encodings", "boosting"],
)
def test_threads_keep_within_three_times_the_data_which_is_itself_counted(model, space, cv):
    search = SearchCV(model, space, cv=cv, n_jobs=6, prune=False)
    assert peak_in_copies_of_the_data(search) < 3


def test_a_pipeline_takes_no_more_memory_for_more_folds_and_trials():
    def peak(cv, alphas):
        search = SearchCV(PIPELINE, {"sgdclassifier__alpha": alphas}, cv=cv, n_jobs=1, prune=False)
        return peak_in_copies_of_the_data(search, 30_000)

    assert peak(6, [1e-4, 1e-3]) < peak(2, [1e-4]) + 0.2


@pytest.mark.parametrize(("model", "n_jobs"), [(NET, 3), (PIPELINE, 1)])
def test_each_fold_still_learns_from_its_own_training_rows_alone(model, n_jobs):
    X, y = table(3000)
    X[:1000] = 50 * X[:1000] + 200  # These would show in any scale that they had a part in.
    search = SearchCV(model, {}, cv=3, n_jobs=n_jobs, scoring="roc_auc").fit(X, y)
    found = [fold.score for fold in search.record_.best.folds]
    np.testing.assert_allclose(found, cross_val_score(model, X, y, cv=3, scoring="roc_auc"), atol=1e-4)


def test_binning_in_blocks_is_as_good_as_lightgbms_own():
    X, y = table(9000)
    model = LGBMClassifier(n_estimators=10, num_leaves=8, subsample_for_bin=2000, verbose=-1, n_jobs=1)
    search = SearchCV(model, {}, cv=2, n_jobs=1, scoring="neg_log_loss").fit(X, y)
    expected = cross_val_score(model, X, y, cv=2, scoring="neg_log_loss").mean()
    assert search.best_score_ == pytest.approx(expected, rel=0.02)
