"""Tries to read the training rows back from the files of a run with the default families."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_diabetes

from fleetfit import AutoRegressor, NetRegressor, save_model
from fleetfit.automl.portfolio import BoostPortfolio
from fleetfit.automl.shape import Shape
from fleetfit.data.dataset import Dataset
from fleetfit.models.provenance import RowSketch
from fleetfit.models.serialization import restore
from fleetfit.models.storage import MANIFEST, _read_plain


@pytest.fixture(scope="module")
def patients():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X[0] *= 3  # an outlier, which would get a centre or a leaf to itself
    return X[:200], y[:200] + np.random.default_rng(0).random(200)


@pytest.fixture(scope="module")
def stored(patients, tmp_path_factory):
    """The kind and fields of each object in the model, and in the trials that might have entered it."""
    out, objects = tmp_path_factory.mktemp("run"), []
    model = AutoRegressor(timeout=None, n_trials=8, n_jobs=1, random_state=0, out=out).fit(*patients)
    assert set(model.trials_["family"]) == {"boost", "boost_generated", "net", "forest", "kernel"}

    def note(kind, fields):
        objects.append((kind, fields))
        return fields

    for manifest in out.rglob(MANIFEST):
        restore(_read_plain(manifest.parent), note)
    return objects


def unscaled(vectors, encoder):
    """The rows that the encoder would turn into these vectors."""
    scale = encoder["numbers"]
    if scale["clip"] is not None:
        vectors = vectors / np.sqrt((1 - np.square(vectors / scale["clip"])).clip(1e-9))
    return vectors / scale["factors"] + scale["shifts"]


def stored_vectors(fields, width):
    """Each row or column of an array that is about as long as a training row, from either end."""
    for value in fields.values():
        if isinstance(value, dict):
            yield from stored_vectors(value, width)
        elif isinstance(value, list):
            yield from stored_vectors(dict(enumerate(value)), width)
        elif isinstance(value, np.ndarray) and value.ndim in (1, 2):
            for matrix in (np.atleast_2d(value), np.atleast_2d(value).T):
                if 0 <= matrix.shape[1] - width <= 1:
                    yield from (matrix[:, :width], matrix[:, -width:])


def test_no_stored_vector_lies_near_a_training_row(patients, stored):
    X = patients[0]
    guesses = []
    for fields in (fields for _, fields in stored if "encoder" in fields):
        for vectors in stored_vectors(fields, X.shape[1]):
            guesses += [vectors, unscaled(vectors, fields["encoder"])]
            if "scales" in fields:
                guesses.append(unscaled(vectors / fields["scales"] + fields["centre"], fields["encoder"]))
    distances = cdist(X / X.std(axis=0), np.vstack(guesses) / X.std(axis=0), "chebyshev")
    assert distances.shape[1] > 1000
    assert (distances.min(axis=1) < 0.2).sum() == 0


def test_no_leaf_holds_a_single_rows_target(patients, stored):
    forests = [fields for kind, fields in stored if kind == "extra_trees"]
    assert forests
    for forest in forests:
        trees = forest["trees"]
        leaves = trees["values"].astype(float) * (len(trees["starts"]) - 1) + forest["base"]
        # A mean of several targets may meet one by chance.
        assert (cdist(patients[1][:, None], leaves).min(axis=1) < 1e-4).mean() < 0.03


def test_boosting_never_asks_for_leaves_of_one_or_two_rows(patients):
    X, y = patients
    portfolio = BoostPortfolio(Shape.of(Dataset.typed(X, y, False)))
    assert min(start["min_data_in_leaf"] for start in portfolio.starts()) >= 3
    assert portfolio.ranges()["min_data_in_leaf"].from_unit(0) >= 3


def test_a_net_keeps_no_name_that_occurs_once(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"name": [f"person {rng.integers(10**9):x}" for _ in range(200)], "x": rng.normal(size=200)}
    )
    net = NetRegressor(8, random_state=0).fit(X, X.x)
    save_model(net, tmp_path)
    assert b"person" not in (tmp_path / "model.json").read_bytes()
    assert net.score(X, X.x) > 0.9


def test_the_sketch_of_the_rows_gives_their_share_and_settles_no_single_row():
    trained, others = np.random.default_rng(0).integers(2**63, size=(2, 5000), dtype=np.uint64)
    sketch = RowSketch.of(trained)
    assert sketch.share_of(others) == 0
    assert sketch.share_of(np.append(trained[:1500], others[:3500])) == pytest.approx(0.3, abs=0.05)
    is_on = np.unpackbits(sketch.bits)
    assert [is_on[each % len(is_on)].mean() for each in (trained, others)] == pytest.approx(
        [0.6, 0.2], abs=0.03
    )
