import pickle

import numpy as np
import optuna
import pytest
from search_helpers import Probe, X, y
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from fleetfit import Float, Int, SearchCV, load
from fleetfit.errors import InputError

IRIS = load_iris(return_X_y=True, as_frame=True)


def probing(space=None, estimator=None, **options):
    options = {"sampler": "random", "n_jobs": 1, "random_state": 0} | options
    return SearchCV(estimator or Probe(), space or {"x": Float(0, 1)}, **options)


def logistic(**options):
    return SearchCV(LogisticRegression(max_iter=500), {"alpha": [100.0, 1.0]}, cv=3, n_jobs=1, **options)


@parametrize_with_checks([SearchCV(Ridge(), {"alpha": [1.0, 2.0]}, cv=2, n_jobs=1, random_state=0)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_is_its_best_model():
    search = logistic().fit(*IRIS)
    best = LogisticRegression(max_iter=500, **search.best_params_).fit(*IRIS)
    for copy in (search, pickle.loads(pickle.dumps(search))):
        np.testing.assert_array_equal(copy.predict_proba(IRIS[0]), best.predict_proba(IRIS[0]))
        assert list(copy.classes_) == [0, 1, 2]
        assert list(copy.feature_names_in_) == list(IRIS[0])
        assert len(copy.trials_) == 2
    assert is_classifier(search)
    assert not hasattr(search, "transform")
    with pytest.raises(NotFittedError):
        clone(search).predict(IRIS[0])


def test_its_scorers_are_scikit_learns():
    single, several = (
        logistic(scoring=each).fit(*IRIS) for each in ("neg_log_loss", ["f1_macro", "accuracy"])
    )
    assert (single.multimetric_, several.multimetric_) == (False, True)
    for name, scorer in {"neg_log_loss": single.scorer_, **several.scorer_}.items():
        assert scorer(single, *IRIS) == pytest.approx(get_scorer(name)(single, *IRIS))
    assert not hasattr(logistic(), "scorer_")


def test_nested_cross_validation():
    assert cross_val_score(logistic(), *IRIS, cv=2, scoring="neg_log_loss").mean() > -0.3


def test_without_refit_there_is_no_model():
    search = logistic().fit(*IRIS).set_params(refit=False).fit(*IRIS)
    assert search.best_params_ == {"alpha": 1.0}
    assert not hasattr(search, "predict")
    assert not hasattr(search, "best_estimator_")


def test_a_callable_refit_picks_the_winner():
    search = logistic(prune=False, refit=lambda results: int(results["mean_test_score"].argmin())).fit(*IRIS)
    assert search.best_estimator_.alpha == search.best_params_["alpha"] == 100


def test_the_run_folder_holds_the_model(tmp_path):
    search = logistic(out=tmp_path).fit(*IRIS)
    np.testing.assert_array_equal(load(tmp_path).predict_proba(IRIS[0]), search.predict_proba(IRIS[0]))


def test_out_of_fold_predictions_survive_a_resume(tmp_path):
    expected = cross_val_predict(LogisticRegression(max_iter=500), *IRIS, cv=3, method="predict_proba")
    for _ in range(2):
        np.testing.assert_allclose(
            logistic(keep_predictions=True, out=tmp_path).fit(*IRIS).oof_predictions_, expected
        )


def test_a_fold_model_is_kept_or_made_again(tmp_path):
    for _ in range(2):
        search = probing(n_trials=3, cv=0.2, refit=False, keep_fold_model=True, out=tmp_path).fit(X, y)
        assert (search.fold_estimator_.x, search.fold_estimator_.n_rows_) == (search.best_params_["x"], 24)


def test_pruned_trials_rank_below_every_finished_one():
    search = probing(n_trials=40).fit(X, y)
    results = search.cv_results_
    ranks, is_pruned = results["rank_test_score"], results["state"] == "pruned"
    assert is_pruned.sum() > 20
    assert ranks[search.best_index_] == 1
    assert ranks[is_pruned].min() > ranks[~is_pruned].max()
    assert results["mean_test_score"].argmax() == search.best_index_
    assert np.isnan(results["split4_test_score"][is_pruned]).all()
    assert search.best_params_ == probing(n_trials=40, prune=False).fit(X, y).best_params_


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(
    ("n_rows", "folds"), [(9_999, [5, 5, 5, 5, 5, 5, 1]), (10_000, [5, 1, 1, 1, 1, 5, 1])]
)
def test_on_many_rows_only_the_first_and_best_of_the_warm_up_finish(tmp_path, is_stored, n_rows, folds):
    ever_better = {"x": [0.9, 0.8, 0.7, 0.6, 0.5, 0.3, 0.0]}
    search = probing(ever_better, sampler="grid", refit=False, out=tmp_path if is_stored else None)
    search.fit(np.arange(float(n_rows))[:, None], np.zeros(n_rows))
    assert (search.best_params_, list(search.trials_["folds"])) == ({"x": 0.3}, folds)


@pytest.mark.parametrize("sampler", ["auto", "grid", "random", "sobol", "tpe", "de"])
def test_a_small_space_is_evaluated_once_and_the_search_says_why_it_stops(sampler):
    with pytest.warns(UserWarning, match="it has 5 candidates"):
        search = probing({"x": Int(1, 5)}, sampler=sampler, n_trials=100).fit(X, y)
    assert sorted(search.trials_["param_x"]) == [1, 2, 3, 4, 5]
    assert search.stop_reason_ == "exhausted"


def test_unseeded_models_get_seeds_from_the_run():
    seeds = [
        probing(n_trials=1, random_state=seed).fit(X, y).best_estimator_.random_state for seed in (0, 0, 1)
    ]
    assert seeds[0] == seeds[1] != seeds[2]


def test_a_search_shows_itself_in_a_notebook_and_a_report(tmp_path):
    search = logistic()
    assert "LogisticRegression" in search._repr_html_()
    summary = search.fit(*IRIS)._repr_mimebundle_()["text/html"]
    assert "accuracy" in summary
    assert "accuracy" in search.report(tmp_path / "report.html").read_text(encoding="utf-8")


def test_progress_goes_to_standard_error(capsys):
    probing(n_trials=3, verbose=1).fit(X, y)
    output = capsys.readouterr()
    assert "3/3 trials" in output.err
    assert not output.out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"second": [1]}}, "Did you mean 'seconds'"),
        ({"sampler": "sobel"}, "Did you mean 'sobol'"),
        ({"scoring": "log_loss"}, "is for classification"),
        ({"scoring": ["r2", "mae"], "refit": "rmse"}, "metric to refit on"),
        ({"scoring": lambda truth, predictions: 0.0}, "make_scorer"),
        ({"n_trials": 0}, "n_trials"),
        ({"timeout": -1}, "timeout"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"cv": 31}, "Too few rows"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        probing(**options).fit(X, y)


def test_a_classifier_is_refused_a_quantity():
    with pytest.raises(InputError, match="continuous"):
        logistic().fit(X, y / 7)


def test_mismatched_lengths_are_named():
    with pytest.raises(InputError, match="X has 30 rows and y has 29"):
        probing().fit(X, y[1:])


@pytest.mark.filterwarnings("ignore:.*trials failed")
def test_the_optuna_study_is_the_same_in_memory_and_in_a_file(tmp_path):
    space = {"x": Float(1e-3, 1, log=True), "act": ["well", "raise"], "seconds": [0], "log": [None]}
    search = probing(space, n_trials=20).fit(X, y)
    url = f"sqlite:///{tmp_path / 'study.db'}"
    search.to_optuna(url)
    stored, in_memory = optuna.load_study(study_name=None, storage=url), search.to_optuna()
    assert stored.trials_dataframe().equals(in_memory.trials_dataframe())
    assert (stored.best_value, stored.best_params) == (search.best_score_, search.best_params_)
    assert {trial.state.name for trial in stored.trials} == {"COMPLETE", "PRUNED", "FAIL"}
    assert stored.best_trial.distributions["x"] == optuna.distributions.FloatDistribution(1e-3, 1, log=True)
