"""The studies, run small, on made-up files of the same shape as the real ones."""

import runpy
import struct
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_iris

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a study, and gives its variables."""

    def run_study(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments), "--picture", "picture.html"])
        variables = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert (tmp_path / "picture.html").exists()
        return variables

    return run_study


@pytest.fixture
def images(tmp_path):
    digits = load_digits()
    for part, rows in (("train", slice(1500)), ("t10k", slice(1500, None))):
        for name, values in (("images-idx3", digits.images[rows] * 15), ("labels-idx1", digits.target[rows])):
            header = struct.pack(f">2xBB{values.ndim}I", 8, values.ndim, *values.shape)
            (tmp_path / f"{part}-{name}-ubyte").write_bytes(header + values.astype(np.uint8).tobytes())
    return tmp_path


@pytest.fixture
def table(tmp_path):
    random = np.random.default_rng(0)
    age, job = random.uniform(20, 60, 400), random.choice(["cook", "clerk", "judge"], 400)
    columns = {"id": range(400), "job": job, "income": age + random.normal(size=400), "age": age}
    frame = pd.DataFrame(columns | {"education-num": 1, "class": np.where(age > 40, "high", "low")})
    frame.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def test_depth_and_width(run, images):
    study = run("mnist_depth_and_width", images, "--trials", 2, "--epochs", 2, "--seeds", 0)
    assert study["results"]["trials"].tolist() == [2] * 6


def test_census_boosting(run, table):
    study = run("census_boosting", table, "--trials", 2, "--jobs", 1)
    assert len(study["search"].trials_) == 2


def test_wide_net(run, images):
    pytest.importorskip("tensorboardX")
    assert run("mnist_wide_net", images, "--epochs", 2, "--log-dir", "logs")["net"].n_epochs_ == 2
    assert any((images / "logs").iterdir())


def test_convnet(run, images):
    pytest.importorskip("torch")
    study = run("mnist_convnet", images, "--seconds", 20, "--rows", 800)
    assert study["ours"].best_value > 0.8 and len(study["studies"]["Optuna"]) > 1


def test_dropout(run, table):
    study = run("dropout", table, "--epochs", 40)
    assert -study["runs"][0.0].best_score_ < study["y"].std() / 2


def test_tiny_net(run, tmp_path):
    flowers = load_iris(as_frame=True).frame.sample(200, replace=True, random_state=0)
    flowers.rename(columns={"target": "breed"}).to_csv(tmp_path / "dogs.csv", index=False)
    result = run("tiny_net", "dogs.csv", "--seeds", 2)["result"]
    assert len(result) == 34 and result["val_mean"].notna().all()
