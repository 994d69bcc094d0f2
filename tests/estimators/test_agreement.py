"""`SearchCV` beside `GridSearchCV`. For a long run, set FLEETFIT_EXAMPLES to the number of cases."""

import os
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import f1_score, get_scorer, get_scorer_names, make_scorer, silhouette_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

from fleetfit import AutoClassifier, AutoRegressor, Float, NetClassifier, NetRegressor, SearchCV
from fleetfit.errors import InputError
from fleetfit.learners import lightgbm_estimator
from fleetfit.learners.net import NetLearner
from fleetfit.store.run import RunStore

pytestmark = pytest.mark.filterwarnings("ignore")
EXAMPLES = int(os.environ.get("FLEETFIT_EXAMPLES", 0))
N = 240
LEAVES = {"num_leaves": [4, 8]}

LABELS = {
    "codes": lambda codes: codes,
    "text": lambda codes: pd.Series(np.array(["ash", "elm", "oak"], object)[codes]),
    "bool": lambda codes: codes > 0,
    "nullable bool": lambda codes: pd.Series(codes > 0, dtype="boolean"),
    "nullable int": lambda codes: pd.Series(codes, dtype="Int64"),
    "arrow int": lambda codes: pd.Series(codes, dtype="int64[pyarrow]"),
    "arrow text": lambda codes: pd.Series(np.array(["no", "yes", "maybe"])[codes], dtype="string[pyarrow]"),
    "one and two": lambda codes: codes + 1,
    "signs": lambda codes: 2 * codes - 1,
    "ordered": lambda codes: np.array([3.0, 10.0, 40.0])[codes],
    "categorical": lambda codes: pd.Series(pd.Categorical(np.array(["z", "a", "m"])[codes], ["z", "a", "m"])),
    "list": lambda codes: codes.tolist(),
}
INPUTS = {
    "float64": lambda X: X,
    "float32": lambda X: X.astype(np.float32),
    "columns": np.asfortranarray,
    "integers": lambda X: (10 * X).astype(np.int64),
    "frame": lambda X: pd.DataFrame(X).add_prefix("x").set_axis(np.arange(len(X))[::-1]),
    "categories": lambda X: (
        pd.DataFrame(X).add_prefix("x").assign(x1=pd.Categorical((2 * X[:, 1]).astype(int)))
    ),
    "sparse": sparse.csr_matrix,
    "list": lambda X: X.tolist(),
}
# Each name with values that change the model: LightGBM's own names, aliases, and settings beyond the usual.
LIGHTGBM = {
    "num_leaves": [3, 9],
    "max_leaves": [3, 5],
    "max_depth": [2, 4],
    "learning_rate": [0.05, 0.4],
    "eta": [0.05, 0.4],
    "num_boost_round": [3, 7],
    "min_child_samples": [1, 4, 30, 70],
    "min_data_in_leaf": [2, 25],
    "min_data": [2, 25],
    "min_child_weight": [0.001, 3],
    "colsample_bytree": [0.3, 0.7],
    "feature_fraction": [0.3, 0.7],
    "feature_fraction_bynode": [0.3, 0.7],
    "sub_feature": [0.3, 0.7],
    "subsample": [0.5, 0.8],
    "subsample_freq": [1, 3],
    "reg_lambda": [0, 20],
    "lambda_l1": [0, 2],
    "min_split_gain": [0, 1e9],
    "extra_trees": [False, True],
    "path_smooth": [0, 5],
    "max_bin": [7, 63],
    "max_bins": [7, 63],
    "min_data_in_bin": [1, 12],
    "subsample_for_bin": [40, 90],
    "random_state": [1, 2],
    "seed": [1, 2],
    "boosting_type": ["gbdt", "dart"],
    "boosting": ["gbdt", "dart"],
    "data_sample_strategy": ["bagging", "goss"],
    "linear_tree": [False, True],
    "zero_as_missing": [False, True],
    "feature_pre_filter": [False, True],
    "min_data_per_group": [3, 30],
}
LIGHTGBM_OF_CLASSES = {"is_unbalance": [False, True], "class_weight": [None, "balanced"]}
LIGHTGBM_OF_VALUES = {"objective": ["l2", "l1", "huber", "poisson", "quantile"], "loss": ["huber", "l1"]}
OTHERS = {
    True: [
        (LogisticRegression(), {"alpha": [0.01, 1]}),
        (RidgeClassifier(), {"alpha": [1, 300]}),
        (DecisionTreeClassifier(random_state=0), {"max_depth": [1, 4]}),
        (HistGradientBoostingClassifier(max_iter=3), {"max_leaf_nodes": [2, 6]}),
        (XGBClassifier(n_estimators=4, n_jobs=1, subsample=0.7), {"learning_rate": [0.001, 0.3]}),
    ],
    False: [
        (Ridge(solver="lsqr"), {"alpha": [1, 300]}),
        (DecisionTreeRegressor(random_state=0), {"max_depth": [1, 4]}),
        (HistGradientBoostingRegressor(max_iter=3), {"max_leaf_nodes": [2, 6]}),
        (XGBRegressor(n_estimators=4, n_jobs=1, subsample=0.7), {"learning_rate": [0.001, 0.3]}),
    ],
}
OF_VALUES = ("r2", "explained_variance", "d2_absolute", "error", "deviance")


def table(seed=0, rows=N):
    """Four columns that matter, then rare flags, which LightGBM bundles or filters out."""
    random = np.random.default_rng(seed)
    X = np.column_stack(
        [random.normal(size=(rows, 4)).round(2), random.random((rows, 5)) < [0, 0.02, 0.04, 0.1, 0.2]]
    )
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 7] + random.normal(0, 0.6, rows)


def target(signal, labels, n_classes):
    if labels is None:
        return np.exp(signal / 3)
    return LABELS[labels](np.searchsorted(np.quantile(signal, [0.3, 0.8][3 - n_classes :]), signal))


def both(model, space, X, y, scoring, **fit_params):
    """None if scikit-learn has no answer to agree with."""
    try:
        peer = GridSearchCV(model, space, cv=3, scoring=scoring, error_score="raise").fit(X, y, **fit_params)
    except Exception:
        return None
    if not np.isfinite(peer.cv_results_["mean_test_score"]).all():
        return None
    search = SearchCV(model, space, sampler="grid", cv=3, scoring=scoring, prune=False, n_jobs=1)
    return search.fit(X, y, **fit_params), peer


def assert_agree(ours, peer, X):
    assert ours.cv_results_["params"] == peer.cv_results_["params"]
    for fold in range(3):
        key = f"split{fold}_test_score"
        np.testing.assert_allclose(ours.cv_results_[key], peer.cv_results_[key], rtol=2e-5, atol=1e-6)
    if ours.best_index_ == peer.best_index_:  # Otherwise two candidates tie.
        np.testing.assert_array_equal(ours.predict(X), peer.predict(X))


@st.composite
def lightgbm_searches(draw, has_classes):
    choices = LIGHTGBM | (LIGHTGBM_OF_CLASSES if has_classes else LIGHTGBM_OF_VALUES)
    names = sorted(choices.keys() & lightgbm_estimator._SERVED if draw(st.integers(0, 2)) else choices)
    *fixed, searched = draw(st.lists(st.sampled_from(names), min_size=1, max_size=6, unique=True))
    settings = {name: draw(st.sampled_from(choices[name])) for name in fixed}
    kind = LGBMClassifier if has_classes else LGBMRegressor
    return kind(n_estimators=6, n_jobs=1, verbose=-1).set_params(**settings), {searched: choices[searched]}


@settings(max_examples=EXAMPLES or 120)
@given(
    data=st.data(), labels=st.none() | st.sampled_from(sorted(LABELS)), inputs=st.sampled_from(sorted(INPUTS))
)
def test_without_pruning_each_fold_has_the_score_of_grid_search(data, labels, inputs):
    draw, has_classes = data.draw, labels is not None
    model, space = draw(lightgbm_searches(has_classes) | st.sampled_from(OTHERS[has_classes]))
    names = [name for name in get_scorer_names() if has_classes or any(word in name for word in OF_VALUES)]
    scoring = draw(st.none() | st.sampled_from(names))
    X, signal = table(draw(st.integers(0, 5)))
    X, y = INPUTS[inputs](X), target(signal, labels, draw(st.sampled_from([2, 2, 3])))
    weights = (
        {"sample_weight": np.random.default_rng(0).integers(4, size=N) / 2} if draw(st.booleans()) else {}
    )
    if draw(st.booleans()):
        model = Pipeline([("scale", MaxAbsScaler()), ("model", model)])
        space, weights = (
            {f"model__{name}": each for name, each in part.items()} for part in (space, weights)
        )
    assume(searches := both(model, space, X, y, scoring, **weights))
    assert_agree(*searches, X)


@pytest.mark.parametrize("scoring", get_scorer_names())
def test_every_scorer_sees_the_users_labels(scoring):
    X, signal = table()
    boosted = LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1), LEAVES
    cases = [(*boosted, target(signal, "one and two", 2)), (*boosted, target(signal, "ordered", 3))]
    cases.append(
        (
            DecisionTreeClassifier(random_state=0),
            {"max_depth": [1, 3]},
            np.column_stack([signal > 0, X[:, 0] > 0]),
        )
    )
    # Labels that cannot be learned bring every kind of mistake, which some scorers need.
    cases.append((DecisionTreeClassifier(random_state=0), {"max_depth": [6, 9]}, np.arange(N) % 2))
    compared = list(filter(None, (both(model, space, X, y, scoring) for model, space, y in cases)))
    assert compared
    for searches in compared:
        assert_agree(*searches, X)


@pytest.mark.parametrize("inputs", ["float64", "float32", "integers", "frame"])
def test_a_large_table_gets_lightgbms_own_bins(monkeypatch, inputs):
    monkeypatch.setattr("fleetfit.data.dataset.LARGE_CELLS", 100)
    monkeypatch.setattr("fleetfit.learners.binning._CELLS_A_BLOCK", 500)
    X, signal = table(rows=900)
    model = LGBMRegressor(n_estimators=8, subsample_for_bin=200, colsample_bytree=0.5, n_jobs=1, verbose=-1)
    space = {"random_state": [1, 2], "min_child_samples": [5, 40]}
    assert_agree(*both(model, space, INPUTS[inputs](X), signal, None), INPUTS[inputs](X))


def test_leaf_sizes_share_bins_where_no_column_is_lost(monkeypatch):
    from fleetfit.learners.binning import BinnedFolds

    calls, binned = [], BinnedFolds._binned
    monkeypatch.setattr(BinnedFolds, "_binned", lambda *given: calls.append(1) or binned(*given))
    X, signal = table(rows=900)
    model = LGBMRegressor(n_estimators=8, colsample_bytree=0.5, n_jobs=1, verbose=-1)
    assert_agree(*both(model, {"min_child_samples": [2, 9, 40]}, X[:, :5], signal, None), X[:, :5])
    assert len(calls) == 3


def test_a_fold_that_lacks_a_class_and_a_scorer_that_reads_the_model():
    X, signal = table()
    y = np.where(np.arange(N) < 20, 2, signal > 0)
    model = LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)

    def scoring(model, X, y):
        return (
            model.score(X, y)
            + model.feature_importances_[0]
            + model.num_leaves
            + model.decision_function(X).mean()
        )

    peer, ours = (
        kind(model, LEAVES, cv=KFold(3), scoring=scoring).fit(X, y) for kind in (GridSearchCV, SearchCV)
    )
    assert ours.best_score_ == pytest.approx(peer.best_score_)


def test_a_scorer_without_a_target():
    def tightness(model, X):
        return silhouette_score(X, model.predict(X))

    X, _ = table()
    assert_agree(*both(KMeans(n_init=1, random_state=0), {"n_clusters": [2, 3]}, X, None, tightness), X)


@pytest.mark.parametrize("honest", [False, True])
@pytest.mark.parametrize("is_piped", [False, True])
def test_asked_early_stopping_is_the_same_on_shared_bins_and_in_lightgbms_own_fit(honest, is_piped):
    X, signal = table(rows=600)
    searches = []
    for unserved in ({}, {"use_missing": True}):
        model = LGBMRegressor(n_estimators=300, early_stopping_round=5, n_jobs=1, verbose=-1, **unserved)
        model, space = (
            (Pipeline([("s", MaxAbsScaler()), ("m", model)]), {"m__num_leaves": [4, 8]})
            if is_piped
            else (model, LEAVES)
        )
        search = SearchCV(model, space, cv=3, prune=False, honest=honest, random_state=0, n_jobs=1)
        searches.append(search.fit(X, signal, sample_weight=1 + np.arange(600) % 3))
    assert_agree(*searches, X)
    assert (searches[0].best_estimator_[-1] if is_piped else searches[0].best_estimator_).n_estimators < 200


@settings(max_examples=EXAMPLES // 20 or 5)
@given(
    seed=st.integers(0, 10_000),
    scoring=st.sampled_from(["f1", "recall", "balanced_accuracy", "roc_auc", "neg_log_loss", "accuracy"]),
    balancing=st.sampled_from([{}, {"is_unbalance": True}, {"class_weight": "balanced"}]),
    rare=st.sampled_from([0.05, 0.3]),
)
def test_with_the_defaults_the_winner_is_as_good_on_new_rows(seed, scoring, balancing, rare):
    X, y = make_classification(7500, 8, n_informative=5, weights=[1 - rare], flip_y=0.03, random_state=seed)
    model = LGBMClassifier(n_estimators=120, n_jobs=1, verbose=-1, **balancing)
    space = {"num_leaves": [3, 12], "learning_rate": [0.01, 0.04, 0.15], "min_child_samples": [10, 40]}
    peer, ours = (
        kind(model, space, scoring=scoring, cv=3).fit(X[:1500], y[:1500]) for kind in (GridSearchCV, SearchCV)
    )
    noise = 2 * peer.cv_results_["std_test_score"][peer.best_index_] + 0.005
    assert ours.score(X[1500:], y[1500:]) >= peer.score(X[1500:], y[1500:]) - noise


def test_a_label_that_is_no_class_is_an_error():
    class Shrugs(LogisticRegression):
        def predict(self, X):
            return np.full(len(X), "unsure")

    X, signal = table()
    with pytest.raises(ValueError, match="'unsure' is not among the classes"):
        SearchCV(Shrugs(), {"alpha": [1]}, scoring="accuracy", n_jobs=1).fit(X, signal > 0)
    auto = AutoClassifier(None, n_trials=1, n_jobs=1).fit(X, signal > 0)
    assert auto.score(X, 1 * (signal > 0)) == auto.score(X, signal > 0) > 0.7
    with pytest.raises(InputError, match="not among the classes"):
        auto.score(X, np.where(signal > 0, "up", "down"))


def test_the_positive_class_is_a_yes_or_else_the_rarer():
    X, signal = table()
    y = np.where(signal > 1.2, "fraud", "legal")
    search = SearchCV(LogisticRegression(), {"alpha": [1]}, scoring="f1", n_jobs=1).fit(X, y)
    auto = AutoClassifier(None, "f1", n_trials=1, n_jobs=1).fit(X, y)
    mostly_fraud = np.argsort(signal)[-70:]
    for model in (search, auto):
        expected = f1_score(y[mostly_fraud], model.predict(X[mostly_fraud]), pos_label="fraud")
        assert model.score(X[mostly_fraud], y[mostly_fraud]) == pytest.approx(expected)


def test_with_routing_each_gets_what_it_asked_for_and_nothing_else_is_taken():
    X, signal = table()
    y, weights, space = signal > 0, np.random.default_rng(0).random(N), {"alpha": [0.01, 1]}
    with sklearn.config_context(enable_metadata_routing=True, enable_metadata_auto_requests=False):
        asking = LogisticRegression().set_fit_request(sample_weight="w").set_score_request(sample_weight="v")
        scorer = make_scorer(f1_score).set_score_request(sample_weight="v")
        for scoring in (None, scorer):
            assert_agree(*both(asking, space, X, y, scoring, w=weights, v=weights[::-1]), X)
        with pytest.raises(UnsetMetadataPassedError, match="sample_weight"):
            SearchCV(LogisticRegression(), space).fit(X, y, sample_weight=weights)
        with pytest.raises(TypeError, match="vv"):
            SearchCV(asking, space).fit(X, y, w=weights, vv=weights)
        assert SearchCV(asking, space, n_jobs=1).fit(X, y, groups=np.arange(N) % 9).best_score_ > 0.7


class Tiny(NetClassifier):
    def __init__(self, learning_rate=0.01):
        super().__init__((4,), learning_rate=learning_rate, epochs=5)


class Contrary(Tiny):
    def predict(self, X):
        return ~super().predict(X)


def test_a_subclass_of_a_net_keeps_the_fast_path_unless_it_changes_the_net(monkeypatch):
    started, start = [], NetLearner.start
    monkeypatch.setattr(NetLearner, "start", lambda *given: started.append(1) or start(*given))
    X, signal = table()
    search = SearchCV(Tiny(), {"learning_rate": [0.03]}, cv=2, random_state=0, n_jobs=1)
    best = search.fit(X, signal > 0).best_estimator_
    assert type(best) is Tiny and best.coefs_[0].shape[1] == 4 and len(started) == 3
    assert search.set_params(estimator=Contrary()).fit(X, signal > 0).best_score_ < 0.4
    assert len(started) == 3


OWN_MODELS = {
    "net": NetRegressor(8, epochs=20, random_state=0),
    "search": SearchCV(NetRegressor(8, epochs=9), {"dropout": [0, 0.1]}, cv=2, random_state=0, n_jobs=1),
    "auto": AutoRegressor(None, n_trials=6, cv=2, n_jobs=1, random_state=0),
}


@pytest.mark.parametrize("model", OWN_MODELS.values(), ids=OWN_MODELS)
def test_weightless_rows_and_the_units_of_target_and_weights_change_nothing(model):
    X, signal = table()
    y, weights = np.exp(signal / 2), np.random.default_rng(0).integers(4, size=N)
    used = weights > 0
    plain = clone(model).fit(X[used], y[used], sample_weight=weights[used]).predict(X)
    spoilt = clone(model).fit(
        np.where(used[:, None], X, 1e9), np.where(used, y, -9999), sample_weight=weights
    )
    np.testing.assert_array_equal(spoilt.predict(X), plain)
    for unit, offset, scale in ((2.0**-40, 0, 2.0**-140), (1, 2.0**31, 2.0**40)):
        moved = clone(model).fit(X, y * unit + offset, sample_weight=weights * scale).predict(X)
        np.testing.assert_allclose((moved - offset) / unit, plain, atol=1e-6 if not offset else 0.2 * y.std())


@pytest.mark.parametrize("sampler", ["random", "auto"])
def test_out_and_verbose_change_nothing_and_a_cut_warm_up_resumes_exactly(tmp_path, monkeypatch, sampler):
    monkeypatch.setattr("fleetfit.search.space_search._MIN_ROWS_FOR_WARM_UP", 0)
    X, signal = table()
    space = {"learning_rate": Float(1e-4, 0.3, log=True), "dropout": Float(0, 0.5)}

    def fates(**options):
        search = SearchCV(
            NetRegressor(8, epochs=16),
            space,
            sampler=sampler,
            n_trials=14,
            random_state=1,
            n_jobs=1,
            **options,
        )
        trials = search.fit(X, signal).record_.trials
        return [(each.params, each.state, [fold.score for fold in each.folds]) for each in trials]

    plain = fates()
    assert {"complete", "pruned"} == {state for _, state, _ in plain}
    assert fates(out=tmp_path / "whole", verbose=1) == plain

    def add_and_interrupt(store, trial, add=RunStore.add):
        add(store, trial)
        raise KeyboardInterrupt

    monkeypatch.setattr(RunStore, "add", add_and_interrupt)
    with pytest.raises(KeyboardInterrupt):  # There is no result yet.
        fates(out=tmp_path / "in pieces", refit=False)
    for _ in plain:
        resumed = fates(out=tmp_path / "in pieces", refit=False)
    assert resumed == plain


def test_a_metric_that_no_model_could_get_is_refused_before_any_fit():
    class Unused(LogisticRegression):
        def fit(self, X, y):
            raise AssertionError

    X, signal = table()
    rare = signal >= np.sort(signal)[-3]
    with pytest.raises(InputError, match=r"auc cannot be computed.*True, which has 3 in all"):
        SearchCV(Unused(), {"alpha": [1]}, scoring="auc").fit(X, rare)
    with pytest.raises(InputError, match="poisson needs a target that is never negative"):
        AutoRegressor(scoring="neg_mean_poisson_deviance").fit(X, signal)
    auto = AutoClassifier(None, "auc", n_trials=2, n_jobs=1).fit(X, rare)
    assert auto.record_.notes["n_folds"] == 3 and set(auto.trials_.state) != {"failed"}
    assert get_scorer("roc_auc")(auto, X, rare) > 0.5


@pytest.mark.parametrize("form", ["%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"])
def test_times_written_as_text_are_times(form):
    X, days = np.arange(N)[:, None], pd.date_range("2022-11-01", periods=N)

    def looks_ahead(model, X, y):
        return float(model.tree_.threshold.max() < X.min())

    with warnings.catch_warnings(action="error"):
        search = SearchCV(DecisionTreeRegressor(), {}, cv=3, scoring=looks_ahead, n_jobs=1)
        assert search.fit(X, X[:, 0], times=days.strftime(form)).best_score_ == 1
    with pytest.raises(InputError, match="times must be dates or numbers"):
        search.fit(X, X[:, 0], times=days.strftime("%A"))
