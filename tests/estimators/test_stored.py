"""Whatever a search saves loads again without trust, and what cannot be saved is known beforehand."""

import json
import signal
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMRegressor
from search_helpers import Probe
from sklearn.base import is_classifier
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import all_estimators

from fleetfit import (
    AutoClassifier,
    AutoRegressor,
    FleetfitError,
    Float,
    NetClassifier,
    NetRegressor,
    SearchCV,
    load,
    save_model,
)
from fleetfit.errors import InputError
from fleetfit.models import storage

X = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=list("abc"))
y = 1 + X.a + X.b


def fitted_with_defaults(kind):
    try:
        with warnings.catch_warnings(action="ignore"):
            estimator = kind()
            sizes = {name: 3 for name in ("n_estimators", "max_iter") if name in estimator.get_params()}
            return estimator.set_params(**sizes).fit(X, y > 2 if is_classifier(estimator) else y)
    except (TypeError, ValueError, AttributeError):  # It needs arguments, or other data.
        return None


def test_each_of_scikit_learns_own_estimators_loads_without_trust(tmp_path):
    fitted = [
        each
        for _, kind in all_estimators(["classifier", "regressor"])
        if (each := fitted_with_defaults(kind)) is not None
    ]
    assert len(fitted) > 70
    save_model(fitted, tmp_path)
    for estimator, loaded in zip(fitted, storage.load_model(tmp_path), strict=True):
        np.testing.assert_array_equal(loaded.predict(X), estimator.predict(X), err_msg=repr(estimator))


def test_what_scikit_learn_merely_imports_is_not_trusted():
    from fleetfit.models.third_party import _is_trusted

    assert _is_trusted("sklearn.gaussian_process.kernels.RBF")
    for name in (
        "sklearn.utils._testing.check_output",
        "sklearn.datasets._base.fetch_file",
        "sklearn.base.copy",
    ):
        assert not _is_trusted(name)
    assert not _is_trusted("sklearn.utils.parallel.update_wrapper") and not _is_trusted("os.system")


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(make_column_transformer((StandardScaler(), X.columns)), Ridge()),
        make_pipeline(StandardScaler(), LGBMRegressor(n_estimators=3, min_child_samples=5, verbose=-1)),
        LGBMRegressor(n_estimators=3, min_child_samples=5, verbose=-1),
        make_pipeline(StandardScaler(), NetRegressor(4, epochs=3)),
        make_pipeline(FunctionTransformer(np.log1p), AutoRegressor(None, n_trials=1, cv=2, n_jobs=1)),
    ],
    ids=[
        "columns as an index",
        "booster in a pipeline",
        "booster",
        "net in a pipeline",
        "blend in a pipeline",
    ],
)
def test_a_search_its_winner_and_its_fold_model_all_load(tmp_path, model):
    search = SearchCV(model, {}, cv=2, keep_fold_model=True, out=tmp_path, n_jobs=1).fit(X, y)
    np.testing.assert_array_equal(load(tmp_path).predict(X), search.predict(X))
    for other in (search.fold_estimator_, search.set_params(out=None)):
        save_model(other, tmp_path / "other")
        np.testing.assert_array_equal(load(tmp_path / "other").predict(X), other.predict(X))


@pytest.mark.parametrize(
    "labels",
    [
        pd.qcut(y, 3),
        pd.Timestamp("2020") + pd.to_timedelta(y.round(), "D"),
        (pd.Timestamp("2020") + pd.to_timedelta(y.round(), "D")).dt.date,
    ],
)
def test_labels_that_are_not_plain_data_are_stored(tmp_path, labels):
    model = AutoClassifier(None, n_trials=1, out=tmp_path, n_jobs=1).fit(X, labels)
    assert list(map(str, load(tmp_path).predict(X))) == list(map(str, model.predict(X)))
    assert load(tmp_path).score(X, labels) == model.score(X, labels)


@pytest.mark.parametrize("in_space", [False, True])
def test_what_cannot_be_stored_is_refused_before_any_fit(tmp_path, in_space):
    def nested(X):
        return X

    model = make_pipeline(
        FunctionTransformer(None if in_space else nested), Probe(log=str(tmp_path / "fits"))
    )
    search = SearchCV(
        model,
        {"functiontransformer__func": [None, nested]} if in_space else {},
        out=tmp_path / "run",
        n_jobs=1,
    )
    with pytest.raises(InputError, match=r"Pipeline cannot be saved.*nested.*refit=False"):
        search.fit(X.to_numpy(), y)
    assert not (tmp_path / "fits").exists()
    assert search.set_params(refit=False).fit(X.to_numpy(), y).best_params_ is not None


def test_another_tools_model_json_is_not_replaced(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "model.json").write_text("{}")
    for saving in (
        lambda: save_model(Ridge().fit(X, y), tmp_path / "model"),
        lambda: SearchCV(Ridge(), {}, out=tmp_path).fit(X, y),
        lambda: AutoRegressor(out=tmp_path).fit(X, y),
    ):
        with pytest.raises(InputError, match="not written by fleetfit"):
            saving()
    assert (tmp_path / "model" / "model.json").read_text() == "{}"


def test_sigterm_ends_a_search_with_the_best_so_far():
    calls = []

    def scoring(model, X, y):
        if len(calls.append(1) or calls) == 20:
            signal.raise_signal(signal.SIGTERM)
        return model.score(X, y)

    search = SearchCV(Ridge(), {"alpha": Float(0, 1)}, scoring=scoring, n_trials=10**5, n_jobs=1)
    with pytest.warns(UserWarning, match="interrupted"):
        assert search.fit(X, y).stop_reason_ == "interrupted"
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("model") for _ in range(3)]
    rows = X.assign(town=["Ash", "Elm"] * 30)
    save_model(AutoRegressor(None, n_trials=4, cv=2, n_jobs=1, random_state=0).fit(rows, y), folders[0])
    save_model(NetClassifier(3, epochs=2, random_state=0).fit(rows, y > 2), folders[1])
    save_model(make_pipeline(StandardScaler(), Ridge()).fit(X, y), folders[2])
    return folders


def leaves(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list):
            yield from leaves(value)


@settings(max_examples=250)
@given(data=st.data())
def test_a_mutated_model_loads_or_is_refused_with_a_reason(stored, data):
    """Digests catch changes to bytes. Changes to the structure get a new digest, to reach further."""
    folder = data.draw(st.sampled_from(stored))
    in_structure = data.draw(st.booleans())
    file = folder / "model.json" if in_structure else data.draw(st.sampled_from(sorted(folder.iterdir())))
    whole = file.read_bytes()
    if in_structure:
        manifest = json.loads(whole)
        parent, key = data.draw(st.sampled_from(list(leaves(manifest["model"]))))
        parent[key] = data.draw(
            st.sampled_from([None, -1, 10**9, "net", "", [], {}, {"$object": 0}, {"$array": "0"}, 0.5])
        )
        mutated = json.dumps(
            manifest | {"digest": storage._digest(json.dumps(manifest["model"]).encode())}
        ).encode()
    else:
        at = data.draw(st.integers(0, len(whole)))
        mutated = (
            whole[:at]
            + data.draw(st.binary(max_size=4))
            + whole[at + data.draw(st.sampled_from([0, 1, len(whole)])) :]
        )
    file.write_bytes(mutated)
    try:
        loaded = load(folder)
    except FleetfitError as error:
        assert str(error)
    else:
        assert hasattr(loaded, "predict")
    finally:
        file.write_bytes(whole)
