"""Other libraries stop on the fold as they would if they were given its rows by hand."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fleetfit
from fleetfit import SearchCV

X, y = make_classification(500, flip_y=0.25, random_state=0)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, len(y))


def xgboost():
    def by_hand(model, train, val, weights):
        model.fit(
            *train,
            sample_weight=weights[0],
            eval_set=[val],
            sample_weight_eval_set=[weights[1]],
            verbose=False,
        )
        return model.best_iteration + 1

    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=300, early_stopping_rounds=5, n_jobs=1)
    return model, by_hand, lambda fitted: fitted.get_booster().num_boosted_rounds()


def catboost():
    library = pytest.importorskip("catboost")

    def by_hand(model, train, val, weights):
        model.fit(*train, sample_weight=weights[0], eval_set=library.Pool(*val, weight=weights[1]))
        return model.best_iteration_ + 1

    options = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "border_count": 16}
    return (
        library.CatBoostClassifier(n_estimators=300, early_stopping_rounds=5, **options),
        by_hand,
        lambda fitted: fitted.tree_count_,
    )


def histograms():
    def by_hand(model, train, val, weights):
        model.fit(*train, sample_weight=weights[0], X_val=val[0], y_val=val[1], sample_weight_val=weights[1])
        return model.validation_score_.argmax()

    return (
        HistGradientBoostingClassifier(max_iter=300, early_stopping=True, random_state=0),
        by_hand,
        lambda fitted: fitted.n_iter_,
    )


@pytest.mark.parametrize(("is_piped", "weights"), [(False, None), (True, WEIGHTS)])
@pytest.mark.parametrize("library", [xgboost, catboost, histograms])
def test_folds_stop_on_their_rows_and_the_refit_takes_the_mean_best_round(
    library, is_piped, weights, tmp_path
):
    model, by_hand, rounds_of = library()
    estimator, prefix = (
        (make_pipeline(StandardScaler(), model), f"{type(model).__name__.lower()}__")
        if is_piped
        else (model, "")
    )
    options = {"cv": 3, "scoring": "log_loss", "n_jobs": 1}
    search = SearchCV(estimator, {f"{prefix}max_depth": [2, 3]}, **options).fit(X, y, sample_weight=weights)
    scores, rounds = [], []
    for train, val in StratifiedKFold(3).split(X, y):
        rows = StandardScaler().fit(X[train]).transform(X) if is_piped else X
        own, by_row = (
            clone(model).set_params(max_depth=search.best_params_[f"{prefix}max_depth"]),
            WEIGHTS if is_piped else np.ones(500),
        )
        given = [by_row[train], by_row[val]] if is_piped else [None, None]
        rounds.append(by_hand(own, (rows[train], y[train]), (rows[val], y[val]), given))
        scores.append(-log_loss(y[val], own.predict_proba(rows[val]), sample_weight=by_row[val]))
    assert search.best_score_ == pytest.approx(np.mean(scores), rel=1e-5)
    final = search.best_estimator_[-1] if is_piped else search.best_estimator_
    assert rounds_of(final) == round(np.mean(rounds)) < 200 and rounds_of(
        clone(final).fit(X, y)
    ) == rounds_of(final)
    if library is catboost:  # It would take a larger rate for fewer rounds.
        assert final.learning_rate_ == pytest.approx(own.learning_rate_, rel=0.01)


@pytest.mark.parametrize("command", [fleetfit.train, fleetfit.tune])
def test_a_command_scores_honestly_and_its_model_refits(command, tmp_path):
    pytest.importorskip("xgboost")
    rows = pd.DataFrame(X).add_prefix("x").assign(y=y)
    search = {"config": {"space": {"max_depth": [2, 3]}}, "trials": 2} if command is fleetfit.tune else {}
    settings = {"n_estimators": 300, "early_stopping_rounds": 5}
    run = command(
        rows, "y", model="xgboost.XGBClassifier", set=settings, jobs=1, out=tmp_path / "run", **search
    )
    kept = run.model.settings
    assert kept["n_estimators"] < 100 and "early_stopping_rounds" not in kept
    again = fleetfit.refit(
        run, rows, trusted=["xgboost.XGBClassifier", "xgboost.core.Booster", "xgboost.sklearn.XGBClassifier"]
    )
    assert again.model.estimator_[-1].get_booster().num_boosted_rounds() == kept["n_estimators"]
