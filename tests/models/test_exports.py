import io
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from fleetfit import NetClassifier, NetRegressor
from fleetfit.engines.nets.formulas import ACTIVATIONS
from fleetfit.models.blend import Blend
from fleetfit.models.onnx.export import onnx_bytes

X = np.random.default_rng(0).normal(size=(200, 4))
SMALL = {"hidden": (9, 5), "epochs": 3, "random_state": 0}


def run_onnx(model, data):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnx").checker.check_model(model, full_check=True)
    session = runtime.InferenceSession(model)
    if isinstance(data, pd.DataFrame):
        return session.run(None, {name: as_input(column)[:, None] for name, column in data.items()})
    dtype = np.float32 if session.get_inputs()[0].type == "tensor(float)" else np.float64
    return session.run(None, {"X": data.reshape(len(data), -1).astype(dtype)})


def as_input(column):
    if column.dtype.kind == "M":
        return (column - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    return column.to_numpy() if column.dtype.kind == "f" else column.fillna("").to_numpy(object)


@pytest.fixture(params=["onnx", "torch"])
def exported(request, tmp_path):
    """A net's probabilities or predictions, as its export computes them."""
    pytest.importorskip(request.param)

    def by_onnx(net, data):
        net.to_onnx(tmp_path / "net.onnx")
        return run_onnx((tmp_path / "net.onnx").read_bytes(), data)[-1]

    def by_torch(net, data):
        import torch

        rows = net.to_numbers(data) if isinstance(data, pd.DataFrame) else data
        outputs = net.to_torch()(torch.tensor(rows)).detach().numpy()
        return softmax(outputs, axis=1) if isinstance(net, NetClassifier) else outputs.squeeze()

    return by_onnx if request.param == "onnx" else by_torch


def assert_agree(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation(exported, activation, is_traced, monkeypatch):
    if is_traced:
        module = {"by_onnx": "onnx.encoding", "by_torch": "torch_export"}[exported.__name__]
        monkeypatch.setattr(f"fleetfit.models.{module}._NATIVE_ACTIVATIONS", {})
    net = NetRegressor(activation=activation, dropout=0.1, **SMALL).fit(X, X[:, :2] * 1000)
    assert_agree(exported(net, X * 3), net.predict(X * 3))


@pytest.mark.parametrize("encoding", [{}, {"scaling": "robust", "clip": 3, "embedding_bins": 8}])
@pytest.mark.parametrize("columns", [slice(None), ["city"]])
def test_every_kind_of_column(exported, frame, labels, encoding, columns):
    frame = frame.loc[:, columns]
    net = NetClassifier(**SMALL, **encoding).fit(frame[:200], labels[:200])
    assert_agree(exported(net, frame), net.predict_proba(frame))


def test_images(exported):
    images = np.random.default_rng(0).integers(256, size=(50, 5, 5), dtype=np.uint8)
    net = NetRegressor(**SMALL).fit(images, images[:, 0, 0])
    assert_agree(exported(net, images), net.predict(images))


def test_onnx_gives_labels_blends_and_knows_other_spellings(frame, labels):
    pytest.importorskip("onnx")
    nets = [NetClassifier(**SMALL, embedding_bins=bins).fit(frame, labels) for bins in (0, 4)]
    blend = Blend([each.model_.predictor for each in nets], [0.25, 0.75])
    model = onnx_bytes(replace(nets[0].model_, predictor=blend, class_factors=np.array([1, 1, 3])))
    predictions, probabilities = run_onnx(model, frame.replace("Oslo", " oslo"))
    assert_agree(probabilities, 0.25 * nets[0].predict_proba(frame) + 0.75 * nets[1].predict_proba(frame))
    assert_array_equal(predictions, nets[0].classes_[(probabilities * [1, 1, 3]).argmax(axis=1)])


def test_a_saved_torch_module_needs_only_torch(frame, labels, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("fleetfit.models.torch_export._NATIVE_ACTIVATIONS", {})
    net = NetClassifier(**SMALL).fit(frame, labels)
    torch.save(net.to_torch(), file := io.BytesIO())
    archive = zipfile.ZipFile(file)
    assert not any(b"fleetfit" in archive.read(name) for name in archive.namelist())
    file.seek(0)
    rows = torch.tensor(net.to_numbers(frame))
    assert torch.equal(torch.load(file, weights_only=False)(rows), net.to_torch()(rows))


def test_without_preprocessing_the_torch_module_is_just_the_layers():
    pytest.importorskip("torch")
    net = NetRegressor(preprocess=None, **SMALL).fit(X, X[:, 0])
    module = net.to_torch()
    assert [type(each).__name__ for each in module] == ["Linear", "ReLU", "Linear", "ReLU", "Linear"]
    assert_array_equal(module[0].weight.detach().T, net.coefs_[0])


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "squared_log_error"])
def test_both_exports_keep_a_target_s_link_and_floor(tmp_path, loss):
    torch, runtime = pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
    X = np.random.default_rng(0).normal(size=(300, 3))
    net = NetRegressor(8, loss=loss, epochs=30, random_state=0).fit(X, np.maximum(X[:, 0], 0))
    net.to_onnx(tmp_path / "net.onnx")
    (by_onnx,) = runtime.InferenceSession(tmp_path / "net.onnx").run(None, {"X": 3 * X})
    by_torch = net.to_torch()(torch.tensor(3 * X, dtype=torch.float32)).detach()[:, 0]
    for exported in (by_onnx, by_torch):
        np.testing.assert_allclose(exported, net.predict(3 * X), rtol=1e-3, atol=1e-5)
