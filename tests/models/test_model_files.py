import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping
from numpy.testing import assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from fleetfit import NetClassifier, NetRegressor, load
from fleetfit.errors import FleetfitError, InputError
from fleetfit.models.serialization import flatten, restore
from fleetfit.models.storage import load_model, save_model

X = np.random.default_rng(0).normal(size=(60, 3))
y = (X[:, 0] > 0).astype(int)


@pytest.fixture
def net():
    return NetClassifier((4,), epochs=2, random_state=0).fit(X, y)


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
keys = st.sampled_from(["a", "$array", "$tuple", 1, None])
values = st.recursive(
    scalars, lambda each: st.lists(each) | st.tuples(each, each) | st.dictionaries(keys, each)
)


@given(values)
def test_any_nesting_survives_json(value):
    plain = flatten(value)
    plain.root = json.loads(json.dumps(plain.root))
    assert restore(plain, build=None) == value


@pytest.mark.parametrize("dtype", [object, str, bool, np.int16, "datetime64[D]"])
def test_labels_keep_their_type(tmp_path, dtype):
    save_model(np.array([0, 1]).astype(dtype), tmp_path)
    assert_array_equal(load_model(tmp_path), np.array([0, 1]).astype(dtype), strict=True)


def test_nets_load_exactly_and_without_unpickling(tmp_path, frame, labels, monkeypatch):
    settings = {"epochs": 2, "embedding_bins": 4, "clip": 3, "random_state": np.random.default_rng(0)}
    classifier = NetClassifier((5, 3), class_weight={"far": 2}, **settings).fit(frame, labels)
    regressor = NetRegressor(**settings).fit(frame, np.arange(600).reshape(-1, 2))
    save_model(classifier, tmp_path / "classifier")
    save_model(regressor, tmp_path / "regressor")
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    loaded_classifier, loaded_regressor = load(tmp_path / "classifier"), load(tmp_path / "regressor")
    assert_array_equal(loaded_classifier.predict_proba(frame), classifier.predict_proba(frame))
    assert_array_equal(loaded_classifier.predict(frame), classifier.predict(frame), strict=True)
    assert_array_equal(loaded_regressor.predict(frame), regressor.predict(frame))
    assert loaded_classifier.get_params() == classifier.get_params() | {"random_state": None}
    assert_array_equal(loaded_classifier.history_["val_loss"], classifier.history_["val_loss"])


def test_a_shared_part_is_stored_once(tmp_path, net):
    save_model([net.model_, net.model_], tmp_path)
    first, second = load_model(tmp_path)
    assert first is second


@pytest.mark.parametrize("last_step", [HistGradientBoostingClassifier(max_iter=3), NetClassifier(epochs=2)])
def test_a_user_s_pipeline_goes_through_skops(tmp_path, last_step):
    pipeline = make_pipeline(StandardScaler(), last_step).fit(X, y)
    expected = pipeline.predict_proba(X)
    save_model(pipeline, tmp_path)
    assert_array_equal(load(tmp_path).predict_proba(X), expected)
    assert "scikit-learn" in (tmp_path / "model.json").read_text()


@pytest.mark.parametrize("kind", [LGBMClassifier, LGBMRegressor])
def test_lightgbm_s_estimators_load_as_they_were(tmp_path, frame, labels, kind):
    rows = frame.select_dtypes("number").assign(city=frame["city"].astype("category"))
    target = np.unique(labels, return_inverse=True)[1] + 5
    stopping = {"eval_X": rows[::2], "eval_y": target[::2], "callbacks": [early_stopping(2, verbose=False)]}
    model = kind(n_estimators=9, verbose=-1, n_jobs=1).fit(rows, target, **stopping)
    save_model(model, tmp_path)
    loaded = load(tmp_path)
    assert_array_equal(loaded.predict(rows), model.predict(rows), strict=True)
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    assert (loaded.get_params(), loaded.best_iteration_) == (model.get_params(), model.best_iteration_)
    assert loaded.fit(rows[:100], target[:100]).n_estimators_ == 9


def test_one_that_holds_a_generator_loads_too(tmp_path):
    model = LGBMClassifier(n_estimators=2, verbose=-1, n_jobs=1, random_state=np.random.RandomState(0)).fit(
        X, y
    )
    save_model(model, tmp_path)
    assert list(tmp_path.glob("*.bin"))
    assert_array_equal(load(tmp_path).predict_proba(X), model.predict_proba(X))


def test_other_code_is_imported_only_when_trusted(tmp_path):
    save_model(FunctionTransformer(json.dumps), tmp_path)
    with pytest.raises(InputError, match=r"import json.dumps\. .* trusted="):
        load(tmp_path)
    assert load(tmp_path, trusted=["json.dumps"]).func is json.dumps


def test_what_could_never_load_is_refused_when_saving(tmp_path):
    with pytest.raises(InputError, match="lambda"):
        save_model(FunctionTransformer(lambda rows: rows), tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_saving_again_replaces_the_model_and_nothing_else(tmp_path, net):
    (tmp_path / "notes.txt").write_text("mine")
    save_model([np.arange(3), b"text"], tmp_path)
    save_model(net, tmp_path)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors", ".txt"]


@pytest.mark.parametrize("failing_suffix", [".safetensors", ".json"])
def test_a_failed_write_leaves_the_old_model(tmp_path, net, monkeypatch, failing_suffix):
    save_model(net, tmp_path)
    replace = Path.replace

    def fail_on_one(path, target):
        if target.suffix == failing_suffix:
            raise OSError(28, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", fail_on_one)
    with pytest.raises(FleetfitError, match="No space left"):
        save_model(np.arange(3), tmp_path)
    assert_array_equal(load(tmp_path).predict_proba(X), net.predict_proba(X))


@pytest.mark.parametrize(
    ("pattern", "damage", "cause"),
    [
        ("*.safetensors", lambda content: content[:-1] + b"!", "safetensors has changed"),
        ("*.safetensors", None, "cannot read"),
        ("model.json", lambda content: content[:50], "damaged"),
        ("model.json", lambda content: b"[]", "damaged"),
        ("model.json", lambda content: content.replace(b'"relu"', b'"tanh"'), "model.json has changed"),
        ("model.json", lambda content: content.replace(b'"version": 1', b'"version": 2'), "upgrade"),
        ("model.json", None, "No model"),
    ],
)
def test_damage_is_named(tmp_path, net, pattern, damage, cause):
    save_model(net, tmp_path)
    (path,) = tmp_path.glob(pattern)
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(InputError, match=cause):
        load(tmp_path)
