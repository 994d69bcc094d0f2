import subprocess
import sys

import numpy as np
import pytest

from fleetfit import AutoClassifier, AutoRegressor, NetClassifier, NetRegressor, save_model
from fleetfit.loading import load_bare

X = np.random.default_rng(0).normal(size=(150, 3))
QUICK = {"timeout": None, "n_trials": 4, "cv": 2, "n_jobs": 1, "random_state": 0}


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (NetClassifier(epochs=2), np.where(X[:, 0] > 0, "high", "low")),
        (NetRegressor(epochs=2), X[:, :2]),
        (AutoClassifier(**QUICK, scoring="balanced_accuracy"), X[:, 0] > 1),
        (AutoRegressor(**QUICK), X[:, 0]),
    ],
)
def test_a_bare_model_predicts_as_its_estimator(model, y, tmp_path):
    save_model(model.fit(X, y), tmp_path)
    bare = load_bare(tmp_path)
    np.testing.assert_array_equal(bare.predict(X), model.predict(X), strict=True)
    for name in ("predict_proba", "classes_", "to_onnx"):
        assert hasattr(bare, name) == hasattr(model, name)


def test_it_imports_neither_scikit_learn_nor_lightgbm(tmp_path):
    save_model(AutoRegressor(**QUICK).fit(X, np.abs(X[:, 0]) + (X[:, 1] > 0)), tmp_path)
    source = """
import sys, numpy, fleetfit.loading
fleetfit.loading.load_bare(sys.argv[1]).predict(numpy.zeros((2, 3)))
assert not {"sklearn", "lightgbm"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", source, tmp_path], check=True)
