import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_validate

from fleetfit import NetClassifier, NetRegressor, sweep
from fleetfit.errors import InputError

X, y = load_iris(return_X_y=True)
BASE = NetClassifier((8,), epochs=10, patience=None, random_state=0)


def test_it_tells_real_differences_from_noise_and_combines_the_best():
    factors = {"learning_rate": [1e-6, 1e-3, 2e-2], "min_delta": [0.0, 0.1], "hidden": [(8,), (32, 32)]}
    result = sweep(BASE, factors, X, y, seeds=8, scoring="log_loss")
    assert isinstance(result, pd.DataFrame)
    verdicts = ["worse", "within noise", "better", "base", "within noise", "base", "better"]
    assert result["verdict"].tolist() == verdicts
    assert result.best_params == {"learning_rate": 2e-2, "min_delta": 0.0, "hidden": (32, 32)}
    assert result.record.trials[-1].params == {"learning_rate": 2e-2, "hidden": [32, 32]}
    assert 0 < result.combined["val_mean"] < result.base["val_mean"]
    assert "No difference from the base exceeds the noise" in result.findings[1]


def test_the_margin_is_that_of_a_paired_t_test():
    result = sweep(BASE, {"activation": ["tanh"]}, X, y, seeds=6, scoring="log_loss")
    trials = sorted(result.record.trials, key=lambda trial: trial.number)
    base, other = ([-fold.score for fold in sorted(each.folds, key=lambda f: f.fold)] for each in trials)
    low, high = stats.ttest_rel(other, base).confidence_interval()
    assert result.loc[0, ["difference", "margin"]].tolist() == pytest.approx(
        [(low + high) / 2, (high - low) / 2]
    )


@pytest.mark.parametrize("patience", [None, 2])
def test_an_epochs_sweep_trains_once_and_equals_separate_fits(patience):
    def swept(factors, **params):
        base = NetRegressor((8,), **{"epochs": 10, "patience": patience} | params)
        return sweep(base, factors, X, y, seeds=3, random_state=1)

    together = swept({"epochs": [30, 2, 10]})
    assert len(together.record.trials) == 1
    for row in together.itertuples():
        alone = swept({"dropout": [0.0]}, epochs=row.value).base
        assert (row.train_mean, row.val_mean) == (alone["train_mean"], alone["val_mean"])


def test_under_a_schedule_each_number_of_epochs_is_its_own_fit():
    base = NetClassifier((8,), epochs=4, schedule="cosine")
    assert len(sweep(base, {"epochs": [2, 4, 8]}, X, y, seeds=2).record.trials) == 3


def test_any_estimator_gets_scikit_learn_s_scores():
    inputs, target = load_diabetes(return_X_y=True)
    result = sweep(Ridge(), {"alpha": [0.01]}, inputs, target, seeds=2, cv=KFold(3), scoring="mae", n_jobs=1)
    expected = cross_validate(
        Ridge(0.01), inputs, target, cv=KFold(3), scoring="neg_mean_absolute_error", return_train_score=True
    )
    assert result.loc[0, "train_mean"] == pytest.approx(-expected["train_score"].mean())
    assert result.loc[0, "val_mean"] == pytest.approx(-expected["test_score"].mean())


def test_a_value_that_fails_is_reported_and_never_best():
    base = NetRegressor((8,), optimizer="sgd", epochs=5, random_state=0)
    result = sweep(base, {"learning_rate": [1e9, 0.01]}, X, y, seeds=2)
    assert result.loc[0, "verdict"] == "failed" and "diverged" in result.loc[0, "error"]
    assert np.isnan(result.loc[0, "val_mean"]) and result.best_params == {"learning_rate": 0.01}


def test_a_stored_sweep_is_read_back_and_not_mixed_with_another(tmp_path):
    first, again = (sweep(BASE, {"dropout": [0.1, 0.5]}, X, y, seeds=2, out=tmp_path) for _ in range(2))
    pd.testing.assert_frame_equal(first, again)
    assert [trial.ended for trial in first.record.trials] == [trial.ended for trial in again.record.trials]
    with pytest.raises(InputError, match="factors"):
        sweep(BASE, {"dropout": [0.2]}, X, y, seeds=2, out=tmp_path)


def test_plots(tmp_path):
    result = sweep(BASE, {"activation": ["relu", "tanh"], "epochs": [1, 5]}, X, y, seeds=2)
    assert result.figure().data
    result.report(tmp_path / "sweep.html")
    assert "The best" in (tmp_path / "sweep.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("factors", "seeds", "cause"),
    [
        ({"activaton": ["relu"]}, 2, "'activation'"),
        ({"activation": "relu"}, 2, "list of values"),
        ({"epochs": [0, 5]}, 2, "epochs"),
        ({}, 2, "dict"),
        ({"dropout": [0.1]}, 1, "2 seeds"),
    ],
)
def test_bad_input_is_named(factors, seeds, cause):
    with pytest.raises(InputError, match=cause):
        sweep(BASE, factors, X, y, seeds=seeds)
