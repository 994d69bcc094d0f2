"""Fitting one net."""

import warnings
from operator import methodcaller

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from fleetfit import NetClassifier
from product_cases.cases import case
from product_cases.inputs import INPUTS

HIDDEN, BATCH = (128, 128), 256
TOO_LARGE_DENSE = ("levels", "sparse")


def sklearn_encoder(X):
    """What `preprocess="auto"` does, ending in float32 so that the peer's products are as fast as can be."""
    to_float32 = FunctionTransformer(
        methodcaller("astype", np.float32, copy=False)
    )  # a lambda would not pickle
    if not isinstance(X, pd.DataFrame):
        return make_pipeline(to_float32, StandardScaler(with_mean=isinstance(X, np.ndarray)))
    numbers = make_pipeline(to_float32, SimpleImputer(add_indicator=True), StandardScaler())
    return make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (
            OneHotEncoder(handle_unknown="ignore", dtype=np.float32),
            make_column_selector(dtype_exclude="number"),
        ),
    )


def accuracy_note(model, data):
    return lambda: f"training accuracy {model.score(data.X[:2000], data.y[:2000]):.3f}"


@case("fit", "Python", list(INPUTS), weighed=["long", "wide", "fortran"])
def fit_a_net(data):
    epochs = int(np.clip(100_000 // len(data.y), 1, 5 if len(data.y) > BATCH else 200))
    return net_jobs(data, HIDDEN, min(BATCH, len(data.y) // 4), epochs)


@case("fit 1,024-wide layers", "Python", ["usual", "classes"])
def fit_a_large_net(data):
    return net_jobs(data, (1024, 1024), 512, 3 if data.name == "usual" else 1)


def net_jobs(data, hidden, batch, epochs):
    """All on every core, with encoding. JAX's compilation counts, since each new shape needs one."""
    import engine_peers

    def ours():
        net = NetClassifier(hidden, batch_size=batch, epochs=epochs, patience=None, n_jobs=-1, random_state=0)
        return accuracy_note(net.fit(data.X, data.y), data)

    def scikit_learn():
        net = MLPClassifier(
            hidden, batch_size=batch, max_iter=epochs, n_iter_no_change=epochs, random_state=0
        )
        with warnings.catch_warnings(action="ignore"):
            return accuracy_note(make_pipeline(sklearn_encoder(data.X), net).fit(data.X, data.y), data)

    def encoded():
        X = sklearn_encoder(data.X).fit_transform(data.X)
        X = X.toarray() if sparse.issparse(X) else np.ascontiguousarray(X)
        return engine_peers.Case("", X, data.y, hidden, "adam", batch)

    jobs = {"fleetfit": ours, "scikit-learn": scikit_learn}
    if data.name in TOO_LARGE_DENSE:
        return jobs
    steps = len(data.y) // batch
    return jobs | {
        "JAX": lambda: engine_peers.jax_job(encoded(), steps, epochs, 1)(),
        "PyTorch": lambda: engine_peers.torch_job(encoded(), steps * epochs)(),
    }
