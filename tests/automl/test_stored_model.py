import subprocess
import sys

import numpy as np
import pytest

from fleetfit import AutoClassifier, AutoRegressor, NetClassifier, NetRegressor, save_model
from fleetfit.models.storage import load_model

X = np.random.default_rng(0).normal(size=(150, 3))
QUICK = {"timeout": None, "n_trials": 4, "cv": 2, "n_jobs": 1, "random_state": 0}


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (NetClassifier(epochs=2), np.where(X[:, 0] > 0, "high", "low")),
        (NetRegressor(epochs=2), X[:, :2]),
        (AutoClassifier(**QUICK, scoring="balanced_accuracy"), X[:, 0] > 1),
        (AutoRegressor(**QUICK), X[:, 0]),
    ],
)
def test_a_stored_model_predicts_as_its_estimator(estimator, y, tmp_path):
    save_model(estimator.fit(X, y), tmp_path)
    model = load_model(tmp_path)
    np.testing.assert_array_equal(model.predict(model.schema.transform(X)), estimator.predict(X), strict=True)
    np.testing.assert_array_equal(model.classes, getattr(estimator, "classes_", None))
    assert model.has_probabilities == hasattr(estimator, "predict_proba")
    assert (model.net is not None) == hasattr(estimator, "to_torch")


def test_it_imports_neither_scikit_learn_nor_lightgbm(tmp_path):
    save_model(AutoRegressor(**QUICK).fit(X, np.abs(X[:, 0]) + (X[:, 1] > 0)), tmp_path)
    source = """
import pathlib, sys, numpy, fleetfit.models.storage
model = fleetfit.models.storage.load_model(pathlib.Path(sys.argv[1]))
model.predict(model.schema.transform(numpy.zeros((2, 3))))
assert not {"sklearn", "lightgbm"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", source, tmp_path], check=True)
