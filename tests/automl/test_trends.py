import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fleetfit import AutoRegressor, load, save_model


def fitted(X, y, **options):
    return AutoRegressor(
        None, n_trials=2 if options.get("model") else 5, random_state=0, n_jobs=1, **options
    ).fit(X, y)


@pytest.mark.parametrize("options", [{}, {"model": "boost"}, {"scoring": "mae"}])
def test_a_clean_trend_goes_on_beside_a_wave_and_categories(options, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "x": rng.uniform(0, 100, 1500),
            "wave": rng.uniform(0, 20, 1500),
            "kind": rng.choice(["a", "b"], 1500),
        }
    )
    y = 500 - 3 * X.x + 10 * np.sin(X.wave) + 40 * (X.kind == "b") + rng.normal(size=1500)
    save_model(fitted(X, y, **options), tmp_path)
    far = pd.DataFrame({"x": [-40, 130, 150, 50, np.nan], "wave": [np.pi] * 3 + [40, np.pi], "kind": "a"})
    *trend, wave, unknown = load(tmp_path).predict(far)
    assert trend == pytest.approx([620, 110, 50], abs=12)
    assert wave == pytest.approx(350, abs=15) and 200 < unknown < 500


@pytest.mark.parametrize("shape", [np.tanh, np.sin, np.sign, lambda x: 0 * x, lambda x: x])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_wild_value_moves_a_prediction_by_one_range_of_the_target_at_most(shape, form):
    rng = np.random.default_rng(0)
    X = rng.uniform(-5, 5, (800, 3))
    y = 3 * shape(X[:, 0]) + 0.2 * X[:, 1] + 0.2 * rng.normal(size=800)
    wild = np.array([[1e9, 0, 0], [-1e9, 0, 0], [0, 0, 1e9]])
    predicted = fitted(form(X), y).predict(form(wild))
    is_line = shape(4.0) == 4
    assert np.abs(predicted).max() < y.max() + (np.ptp(y) if is_line else 0)


def test_each_of_several_targets_has_its_own_trend():
    x = np.random.default_rng(0).uniform(0, 10, (600, 1))
    predicted = fitted(x, np.hstack([2 * x, np.minimum(x, 4)])).predict([[15.0]])
    assert predicted[0] == pytest.approx([30, 4], abs=0.7)
