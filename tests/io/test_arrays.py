import gzip
import struct

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.utils import Bunch

from fleetfit import read_table
from fleetfit.errors import InputError
from fleetfit.io.arrays import read_arrays

IMAGES = np.arange(5 * 2 * 3, dtype=np.uint8).reshape(5, 2, 3)
LABELS = np.array([0, 1, 0, 1, 2], dtype=np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES)))
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx(LABELS))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(IMAGES[:2]))
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(idx(LABELS[:2]))
    return tmp_path


def test_an_idx_folder_has_its_own_test_set(folder):
    arrays = read_arrays(folder)
    assert (arrays.X == IMAGES).all() and (arrays.y == LABELS).all()
    assert arrays.test.X.shape == (2, 2, 3)
    assert list(read_table(folder)) == ["x0", "x1", "x2", "x3", "x4", "x5", "target"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(LABELS)[:-1], "is damaged"),
        (idx(LABELS)[:5], "is damaged"),
        (b"<html>not found</html>" * 30, "is damaged"),
        (idx(LABELS[:4]), "5 rows of inputs"),
    ],
)
def test_a_damaged_idx_file_is_named(folder, content, message):
    (folder / "train-labels-idx1-ubyte").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_arrays(folder)


def test_npz_under_the_usual_names_and_never_unpickled(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, x_train=IMAGES, y_train=LABELS[:, None], x_test=IMAGES[:2], y_test=LABELS[:2])
    arrays = read_arrays(path)
    assert arrays.y.shape == (5,) and len(arrays.test.y) == 2
    np.savez(path, pictures=IMAGES)
    with pytest.raises(InputError, match="but has: pictures"):
        read_arrays(path)
    np.savez(path, X=IMAGES, y=np.array([{}] * 5))
    with pytest.raises(InputError, match="plain NumPy arrays"):
        read_arrays(path)


def test_named_sets(monkeypatch):
    def fetch_openml(name, as_frame):
        if name != "tiny":
            raise ValueError(f"No active dataset {name} found.")
        frame = pd.DataFrame({"size": [1.5, 2.0], "kind": pd.Categorical(["1", "2"], ["1", "2", "3"])})
        return Bunch(frame=frame, target_names=["kind"])

    monkeypatch.setattr(datasets, "fetch_openml", fetch_openml)
    assert read_table("openml:tiny")["kind"].cat.categories.tolist() == ["1", "2"]
    assert read_table("sklearn:iris").shape == (150, 5)
    with pytest.raises(InputError, match="could not be fetched"):
        read_table("openml:absent")
    with pytest.raises(InputError, match="Did you mean 'digits'"):
        read_table("sklearn:digit")
