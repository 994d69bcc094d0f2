import numpy as np
import pandas as pd
import pytest
import sklearn
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping
from search_helpers import Counted
from sklearn import ensemble
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification, make_regression
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, make_scorer, mean_squared_error
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    RepeatedKFold,
    TimeSeriesSplit,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.svm import SVC

from fleetfit import SearchCV
from fleetfit.data.dataset import Dataset
from fleetfit.data.schema import Schema
from fleetfit.errors import InputError
from fleetfit.evaluate.scoring import Scoring, score_model
from fleetfit.learners.estimator import EstimatorLearner
from fleetfit.learners.evaluator import FitEvaluator
from fleetfit.learners.lightgbm import LightGBMLearner
from fleetfit.learners.lookup import check_estimator_and_names
from fleetfit.learners.problem import Problem, make_folds
from fleetfit.records import Candidate, PruningContext, Stop, Task

X, y = make_classification(150, 6, n_informative=4, flip_y=0.1, random_state=0)
X_values, values = make_regression(150, 6, noise=30, random_state=0)
WEIGHTS = np.random.default_rng(0).random(150)
FRAME = pd.DataFrame(
    {"number": X[:, 0], "level": np.where(X[:, 1] > 0, "up", "down")}, index=np.arange(150)[::-1]
)
LABELS = pd.Series(np.array(["no", "yes"])[y], index=FRAME.index)
TEXTS = [f"word{round(row[0])} other{round(row[1])} all" for row in X + 5]
STRENGTHS = {"logisticregression__alpha": [0.01, 1.0]}
BOOSTING = {"n_estimators": 15, "min_child_samples": 5, "n_jobs": 1, "verbose": -1}


def assert_as_scikit_learn(estimator, grid, X, y, fit_params=None, **options):
    options = {"cv": 3, "return_train_score": True} | options
    peer = GridSearchCV(estimator, grid, **options).fit(X, y, **fit_params or {})
    ours = SearchCV(estimator, grid, sampler="grid", prune=False, n_jobs=1, **options).fit(
        X, y, **fit_params or {}
    )
    assert ours.cv_results_.keys() - {"state"} == peer.cv_results_.keys()
    for key in (key for key in peer.cv_results_ if "_test_" in key or "_train_" in key):
        np.testing.assert_allclose(
            ours.cv_results_[key], peer.cv_results_[key], rtol=1e-9, atol=1e-12, err_msg=key
        )
    assert ours.best_index_ == peer.best_index_
    np.testing.assert_array_equal(ours.predict(X), peer.predict(X))
    assert ours.score(X, y) == pytest.approx(peer.score(X, y))


def encoded(model):
    encoder = TargetEncoder(cv=KFold(3, shuffle=True, random_state=0))
    return make_pipeline(make_column_transformer((encoder, ["level"]), remainder="passthrough"), model)


CASES = {
    "frame": (encoded(LogisticRegression()), STRENGTHS, FRAME, LABELS),
    "texts": (make_pipeline(TfidfVectorizer(), LogisticRegression()), STRENGTHS, TEXTS, list(y)),
    "middle step": (
        make_pipeline(StandardScaler(), PCA(), LogisticRegression()),
        {"pca__n_components": [2, 5]} | STRENGTHS,
        X,
        y,
    ),
    "step that works in place": (
        make_pipeline(Counted(3.0), StandardScaler(copy=False), LogisticRegression()),
        {"standardscaler__with_std": [True, False]} | STRENGTHS,
        X,
        y,
    ),
    "families": (
        Pipeline([("scale", StandardScaler()), ("model", SVC())]),
        [
            {"model__C": [1, 9], "scale": ["passthrough"]},
            {"model": [KNeighborsClassifier()], "model__p": [1, 2]},
        ],
        X,
        y,
    ),
    "kernel matrix": (SVC(kernel="precomputed"), {"C": [0.01, 1]}, X @ X.T, y),
    "several outputs": (Ridge(), {"alpha": [1, 99]}, X_values, np.c_[values, -values]),
    "several labels": (KNeighborsClassifier(), {"n_neighbors": [1, 7]}, X, np.c_[y, X[:, 0] > 0]),
    "no target": (KMeans(n_init=1, random_state=0), {"n_clusters": [2, 3]}, X, None),
    "lightgbm": (encoded(LGBMClassifier(**BOOSTING)), {"lgbmclassifier__num_leaves": [2, 8]}, FRAME, LABELS),
    "lightgbm bins": (
        LGBMRegressor(**BOOSTING),
        {"max_bin": [4, 63], "min_child_samples": [2, 30]},
        X,
        values,
    ),
    "lightgbm classes": (
        LGBMClassifier(**BOOSTING),
        {"class_weight": [None, {0: 5, 1: 1, 2: 1}]},
        X,
        y + (X[:, 0] > 1),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_fold_scores_equal_scikit_learns(case):
    assert_as_scikit_learn(*CASES[case])


@pytest.mark.parametrize(
    "scoring", ["roc_auc", "neg_log_loss", "f1", "average_precision", "neg_mean_absolute_error"]
)
def test_scorers_with_weights_equal_scikit_learns(scoring):
    weighted = {"sample_weight": WEIGHTS}
    assert_as_scikit_learn(LogisticRegression(), {"alpha": [0.01, 1]}, X, y + 1, weighted, scoring=scoring)


@pytest.mark.parametrize("fit_params", [{"categorical_feature": [0]}, {"sample_weight": WEIGHTS}])
def test_lightgbms_usual_fit_parameters(fit_params):
    coded = np.c_[np.digitize(X[:, 0], [-1, 0, 1]) * 3 % 4, X[:, 1:]]
    model = LGBMClassifier(**BOOSTING, min_data_per_group=5, cat_smooth=1)
    assert_as_scikit_learn(model, {"num_leaves": [2, 8]}, coded, y, fit_params, scoring="neg_log_loss")


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"boosting_type": "dart"},
        {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1},
        {"objective": "poisson"},
        {"reg_sqrt": True},
        {"zero_as_missing": True},
    ],
)
def test_lightgbms_binned_held_rows_score_as_the_raw_ones(kind):
    frame = (
        pd.DataFrame(X_values.round(1))
        .add_prefix("x")
        .assign(level=pd.Categorical(np.arange(150) ** 2 // 900))
    )
    frame.iloc[3:40:4, 0] = np.nan  # in the first fold's held rows alone
    model = LGBMRegressor(**BOOSTING, **kind, min_data_per_group=3, random_state=0)
    assert_as_scikit_learn(model, {"num_leaves": [2, 8]}, frame, np.abs(values) + 5 * np.arange(150))


def test_a_scorer_gets_a_kernel_matrix_cut_to_the_training_rows():
    assert_as_scikit_learn(*CASES["kernel matrix"], scoring=get_scorer("roc_auc"))


def test_several_scorers_and_callables():
    scoring = {
        "fit": "r2",
        "size": lambda model, X, y: -abs(model.coef_).sum(),
        "worst": get_scorer("neg_max_error"),
    }
    assert_as_scikit_learn(Ridge(), {"alpha": [1, 99]}, X_values, values, scoring=scoring, refit="size")


def test_a_callable_that_gives_several_scores():
    def scoring(model, X, y):
        return {"fit": model.score(X, y), "error": -mean_squared_error(y, model.predict(X))}

    assert_as_scikit_learn(Ridge(), {"alpha": [1, 99]}, X_values, values, scoring=scoring, refit="error")


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)])
def test_splitters(cv):
    assert_as_scikit_learn(Ridge(), {"alpha": [1, 99]}, X_values, values, cv=cv)


def test_groups_and_a_steps_fit_parameters():
    fit_params = {"groups": np.arange(150) // 7, "ridge__sample_weight": WEIGHTS}
    pipeline = make_pipeline(StandardScaler(), Ridge())
    assert_as_scikit_learn(
        pipeline, {"ridge__alpha": [1, 99]}, X_values, values, fit_params, cv=GroupKFold(3)
    )


@pytest.mark.parametrize("has_scorer", [True, False])
def test_metadata_routing(has_scorer):
    with sklearn.config_context(enable_metadata_routing=True):
        ridge = Ridge().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=True), ridge)
        scoring = get_scorer("r2").set_score_request(sample_weight=True) if has_scorer else None
        weighted = {"sample_weight": WEIGHTS}
        assert_as_scikit_learn(
            pipeline, {"ridge__alpha": [1, 99]}, X_values, values, weighted, scoring=scoring
        )


@pytest.mark.parametrize(("cache_bytes", "n_fits"), [(None, 3 + 1), (1, 4 * 3 + 1)])
def test_untouched_steps_are_fitted_once_a_fold_within_the_memory_limit(cache_bytes, n_fits):
    Counted.fits = 0
    options = {"cv": 3, "prune": False, "n_jobs": 1, "cache_bytes": cache_bytes}
    SearchCV(make_pipeline(Counted(), Ridge()), {"ridge__alpha": [1, 2, 3, 4]}, **options).fit(
        X_values, values
    )
    assert Counted.fits == n_fits


@pytest.mark.parametrize("model", [LogisticRegression(), LGBMClassifier(**BOOSTING)])
def test_a_class_with_fewer_rows_than_folds_has_a_log_loss(model):
    rare = np.r_[y[:-1], 2]
    search = SearchCV(model, {}, scoring=["neg_log_loss", "accuracy", "auc"], n_jobs=1).fit(X, rare)
    assert np.isfinite([search.cv_results_[f"split{fold}_test_neg_log_loss"] for fold in range(5)]).all()
    assert list(search.classes_) == [0, 1, 2]


def evaluate(learner_of, params=None, stop=None, pruning=None, honest=False, **candidate):
    data = Dataset.typed(X, y, True)
    problem = Problem.of(data, Scoring.of("log_loss"), make_folds(data, 3, 0), honest=honest)
    task = Task(0, 0, Candidate(params or {}, {}, **candidate), 0, pruning, -np.inf, keep_predictions=True)
    result = FitEvaluator(problem, {"": learner_of(problem)}).evaluate(task, stop or Stop())
    assert result.error is None
    return result, problem.folds[0]


STAGED = [
    ensemble.RandomForestClassifier(40, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=40, subsample=0.7, random_state=0),
    ensemble.HistGradientBoostingClassifier(max_iter=40, max_features=0.5, random_state=0),
    *(
        ensemble.HistGradientBoostingClassifier(
            max_iter=40, early_stopping=True, n_iter_no_change=patience, tol=9.0, random_state=0
        )
        for patience in (9, 10, 11)  # it stops just before, at and after a pause
    ),
]


@pytest.mark.parametrize("model", STAGED)
def test_pausing_an_ensemble_changes_nothing(model):
    result, fold = evaluate(
        lambda problem: EstimatorLearner(problem, model), pruning=PruningContext(n_trials=99)
    )
    watched = (
        {"X_val": X[fold.val], "y_val": y[fold.val]} if getattr(model, "early_stopping", 0) is True else {}
    )
    straight = sklearn.clone(model).fit(X[fold.train], y[fold.train], **watched)
    assert result.outcome.checkpoints
    np.testing.assert_allclose(result.predictions, straight.predict_proba(X[fold.val]), atol=1e-12)
    assert result.model.get_params() == model.get_params()


def test_lightgbm_stops_early_on_the_transformed_held_rows():
    settings = BOOSTING | {"n_estimators": 500}
    pipeline = make_pipeline(PCA(4), LGBMClassifier(**settings, early_stopping_round=5))
    result, fold = evaluate(lambda problem: EstimatorLearner(problem, pipeline))
    train, held = (PCA(4).fit(X[fold.train]).transform(X[rows]) for rows in fold)
    stopping = {"eval_X": held, "eval_y": y[fold.val], "callbacks": [early_stopping(5, verbose=False)]}
    reference = LGBMClassifier(**settings).fit(train, y[fold.train], **stopping)
    assert result.outcome.best_step == reference.best_iteration_ == result.outcome.step - 5
    np.testing.assert_allclose(result.predictions, reference.predict_proba(held))
    refound = score_model(result.model, X[fold.val], y[fold.val], None, Scoring.of("log_loss"))
    assert refound == pytest.approx(result.outcome.score)


def test_lightgbm_is_refitted_for_the_mean_best_round():
    model = LGBMClassifier(**BOOSTING | {"n_estimators": 5000}, early_stopping_round=10)
    search = SearchCV(model, {"num_leaves": [4, 8]}, cv=3, n_jobs=1).fit(X, y)
    rounds = [fold.best_step for fold in search.record_.best.folds]
    assert search.best_estimator_.n_estimators == round(np.mean(rounds)) < 200


@pytest.mark.parametrize("options", [{}, {"honest": True}, {"share": 0.5}, {"fold_seconds": 0.0}])
def test_boosting_on_a_matrix_keeps_predictions_that_its_model_repeats(options):
    params = {"n_estimators": 300, "early_stopping_round": 5, "min_child_samples": 5}
    result, fold = evaluate(LightGBMLearner, params, **options)
    assert result.outcome.state == "complete"
    np.testing.assert_allclose(result.model.predict(Schema.learn(X[fold.val])[1]), result.predictions)


GROUPS = np.random.default_rng(0).permutation(150) % 6 * 10


def largest_error(truth, predictions):
    return np.abs(truth - predictions).max()


@pytest.mark.parametrize("cv", [GroupKFold(3), LeaveOneGroupOut()])
def test_a_splitter_sees_the_groups_own_values(cv):
    assert_as_scikit_learn(Ridge(), {"alpha": [1, 9]}, X_values, values, {"groups": GROUPS}, cv=cv)


@pytest.mark.filterwarnings("ignore:The scoring .* does not support sample_weight")
@pytest.mark.parametrize("scoring", ["neg_max_error", make_scorer(largest_error, greater_is_better=False)])
def test_a_scorer_that_takes_no_weights_gets_none(scoring):
    fit_params = {"sample_weight": WEIGHTS}
    assert_as_scikit_learn(Ridge(), {"alpha": [1, 9]}, X_values, values, fit_params, scoring=scoring)


@pytest.mark.parametrize("request_", [True, False, "importance"])
def test_a_scorer_gets_what_it_requests(request_):
    with sklearn.config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=True)
        scoring = get_scorer("r2").set_score_request(sample_weight=request_)
        given = {"sample_weight": WEIGHTS} | (
            {"importance": WEIGHTS[::-1]} if request_ == "importance" else {}
        )
        assert_as_scikit_learn(model, {"alpha": [1, 9]}, X_values, values, given, scoring=scoring)


def test_a_model_and_a_callable_that_name_groups_get_their_values():
    class Grouped(Ridge):
        def fit(self, X, y, groups):
            self.total_ = sum(set(groups))
            return super().fit(X, y)

    def all_groups(model, X, y, groups):
        return model.total_ + sum(set(groups))

    search = SearchCV(Grouped(), {}, scoring=all_groups, cv=3, n_jobs=1).fit(X_values, values, groups=GROUPS)
    assert search.best_score_ == sum(set(GROUPS))


@pytest.mark.parametrize("settings", [{}, {"metric": "None"}])
def test_lightgbm_is_not_stopped_early_unasked(settings):
    model = LGBMClassifier(**BOOSTING | {"n_estimators": 301}, **settings)
    assert SearchCV(model, {}, cv=2, n_jobs=1).fit(X, y).best_estimator_.n_estimators == 301


def test_an_ensemble_that_was_raced_on_its_loss_curve_is_still_refitted():
    model = ensemble.HistGradientBoostingClassifier(max_iter=200, early_stopping=True, random_state=0)
    search = SearchCV(model, {"learning_rate": [0.3, 0.5]}, cv=2, n_jobs=1).fit(X, y)
    assert "loss" in search.record_.best.folds[0].curves
    assert search.refitted_


def test_worker_processes_share_fitted_steps(tmp_path):
    class Logged(StandardScaler):
        def fit(self, X, y=None):
            with (tmp_path / "fits").open("ab") as file:
                file.write(b".")
            return super().fit(X, y)

    model, grid = make_pipeline(Logged(), Ridge(copy_X=False)), {"ridge__alpha": [1, 9, 99, 999]}
    search = SearchCV(model, grid, cv=3, prune=False, refit=False, n_jobs=2).fit(X_values, values)
    assert (tmp_path / "fits").read_bytes() == b"..."
    expected = GridSearchCV(model, grid, cv=3).fit(X_values, values).cv_results_["mean_test_score"]
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected)


def test_a_misspelt_lightgbm_parameter_is_refused_and_its_aliases_are_not(capfd):
    with pytest.raises(InputError, match="Did you mean 'num_leaves'"):
        SearchCV(LGBMClassifier(), {"num_leafs": [3]}).fit(X, y)
    names = [
        "num_leaf",
        "max_bin",
        "metric",
        "device_type",
        "monotone_constraints",
        "categorical_feature",
        "verbose",
    ]
    check_estimator_and_names(make_pipeline(LGBMClassifier()), [f"lgbmclassifier__{name}" for name in names])
    assert capfd.readouterr() == ("", "")
