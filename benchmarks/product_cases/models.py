"""Blending, and what is done with a finished model: save, load, predict and export.

Each side gets a model of the same size: one net, or a blend of three nets and three boosters.
"""

import json
import warnings
from copy import deepcopy
from functools import lru_cache

import joblib
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from fleetfit import AutoClassifier, NetClassifier, load, save_model
from fleetfit.models.blend import Blend
from fleetfit.models.model import Model
from fleetfit.models.trees import BoostedTrees
from product_cases.cases import case, fleetfit, script
from product_cases.fitting import sklearn_encoder
from product_cases.inputs import generate

HIDDEN, TREES, MEMBERS = (128, 128), 200, 3
TENFOLD_HIDDEN, TENFOLD_TREES = (460, 460), 2000  # for the jobs whose size is the model's
TRAINING_ROWS, SINGLE_ROWS = 2000, 50

PREDICT = """
import sys, joblib, numpy, pandas
model, source = joblib.load(sys.argv[1]), sys.argv[2]
X = numpy.load(source)["X"] if source.endswith("npz") else pandas.read_csv(source, engine="pyarrow")
pandas.DataFrame({"prediction": model.predict(X)}).to_csv(sys.argv[3], index=False)
"""
BLEND = """
import operator, sys, joblib, lightgbm, pandas
from sklearn import compose, ensemble, impute, metrics, model_selection, neural_network, pipeline
from sklearn import preprocessing
X = pandas.read_csv(sys.argv[1], engine="pyarrow")
y = X.pop("target")
X, X_test, y, y_test = model_selection.train_test_split(X, y, test_size=0.2, random_state=0)
numbers = pipeline.make_pipeline(impute.SimpleImputer(add_indicator=True), preprocessing.StandardScaler())
levels = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
texts = compose.make_column_selector(dtype_exclude="number")
net = neural_network.MLPClassifier((64, 64), early_stopping=True, n_iter_no_change=3, random_state=0)
model = pipeline.make_pipeline(
    compose.make_column_transformer((levels, texts), remainder=numbers),
    preprocessing.FunctionTransformer(operator.methodcaller("astype", "float32")),
    ensemble.VotingClassifier([("boost", lightgbm.LGBMClassifier(verbose=-1)), ("net", net)], voting="soft"),
)
joblib.dump(model.fit(X, y), sys.argv[2])
print(metrics.log_loss(y_test, model.predict_proba(X_test)))
"""
EXPORT = """
import sys, joblib, numpy, skl2onnx
net = joblib.load(sys.argv[1])[-1]
model = skl2onnx.to_onnx(net, numpy.zeros((1, net.n_features_in_), "f4"))
open(sys.argv[2], "wb").write(model.SerializeToString())
"""


def peer_encoder(X):
    """One that is dense unless nearly all is zero: the peers predict faster so."""
    encoder = sklearn_encoder(X)
    return encoder.set_params(sparse_threshold=0.1) if isinstance(X, pd.DataFrame) else encoder


def training_rows(name):
    """Few, since the time of these jobs does not depend on how well a model has learned."""
    X, y = generate(name)
    rows = 50_000 if name == "levels" else TRAINING_ROWS
    return X[:rows], y[:rows]


@lru_cache
def nets(name, hidden=HIDDEN):
    X, y = training_rows(name)
    batch = len(y) // 10
    ours = NetClassifier(hidden, epochs=1, batch_size=batch, patience=None, random_state=0).fit(X, y)
    peer = MLPClassifier(hidden, max_iter=1, batch_size=batch, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        return ours, make_pipeline(peer_encoder(X), peer).fit(X, y)


@lru_cache
def blends(name, trees=TREES):
    (X, y), (net, peer) = training_rows(name), nets(name)
    X, y, classes = X[:TRAINING_ROWS], y[:TRAINING_ROWS], net.classes_
    table = net.features_.transform(X)
    booster = LGBMClassifier(
        n_estimators=max(trees // (len(classes) if len(classes) > 2 else 1), 1),
        learning_rate=4 / trees,
        colsample_bytree=min(0.8, 100 / X.shape[1]),
        min_child_samples=5,
        max_bin=63,
        verbose=-1,
    )
    boosters = [clone(booster).set_params(random_state=seed) for seed in range(MEMBERS)]
    models = []
    for each in boosters:
        fitted = clone(each).fit(table.matrix(), y, categorical_feature=table.category_positions)
        models += [
            BoostedTrees.of(fitted.booster_.model_to_string(), classes),
            deepcopy(net.model_.predictor),
        ]
    blend = Blend(models, [1 / len(models)] * len(models))
    model = Model(net.features_, blend, classes, origin={"name": "AutoClassifier", "params": {}})
    members = [(str(at), each) for at, each in enumerate([*boosters, *[peer[-1]] * MEMBERS])]
    with warnings.catch_warnings(action="ignore"):
        voting = make_pipeline(peer_encoder(X), VotingClassifier(members, voting="soft")).fit(X, y)
    return AutoClassifier().with_model(model), voting


def sized_models(kind, name):
    if name != "tenfold":
        return MODELS[kind](name)
    return nets(name, TENFOLD_HIDDEN) if kind == "net" else blends(name, TENFOLD_TREES)


def saved(models, data):
    ours, peer = data.new_path("model"), data.new_path("model.joblib")
    save_model(models[0], ours)
    joblib.dump(models[1], peer)
    return ours, peer


MODELS = {"net": nets, "blend": blends}


@case("blend", "Python", ["tiny", "usual", "tenfold"])
def fit_and_blend(data):
    """A booster and a net, each stopped early, and their mean. fleetfit also chooses their settings."""
    cut = len(data.y) * 4 // 5
    X, y = data.X[:cut], data.y[:cut]

    def loss_note(model):
        return lambda: f"test log loss {log_loss(data.y[cut:], model.predict_proba(data.X[cut:])):.3f}"

    def scikit_learn():
        net = MLPClassifier((64, 64), early_stopping=True, n_iter_no_change=3, random_state=0)
        voting = VotingClassifier([("boost", LGBMClassifier(verbose=-1)), ("net", net)], voting="soft")
        return loss_note(make_pipeline(peer_encoder(X), voting).fit(X, y))

    ours = AutoClassifier(None, n_trials=2, cv=0.1, random_state=0)
    return {"fleetfit": lambda: loss_note(clone(ours).fit(X, y)), "VotingClassifier": scikit_learn}


@case("blend", "CLI", ["usual", "tenfold"])
def tune_and_blend(data):
    """fleetfit also fits a baseline and writes a report. The sides draw different test rows."""
    file = data.file

    def ours():
        options = "--target", "target", "--trials", 2, "--cv", 0.1, "--json", "--out", data.new_path()
        return f"test log loss {json.loads(fleetfit('tune', file, *options))['test_score']:.3f}"

    return {
        "fleetfit": ours,
        "VotingClassifier": lambda: f"test log loss {float(script(BLEND, file, data.new_path())):.3f}",
    }


def register_cases(kind, stored_inputs, predicted_inputs):
    @case(f"save {kind}", "Python", stored_inputs)
    def save(data):
        ours, peer = sized_models(kind, data.name)
        return {
            "fleetfit": lambda: save_model(ours, data.new_path()),
            "joblib": lambda: joblib.dump(peer, data.new_path()),
        }

    @case(f"load {kind}", "Python", stored_inputs)
    def load_again(data):
        ours, peer = saved(sized_models(kind, data.name), data)
        return {"fleetfit": lambda: load(ours), "joblib": lambda: joblib.load(peer)}

    @case(f"predict {kind}", "Python", predicted_inputs)
    def predict(data):
        ours, peer = MODELS[kind](data.name)
        return {"fleetfit": lambda: ours.predict(data.X), PEERS[kind]: lambda: peer.predict(data.X)}

    @case(f"predict {kind}, {SINGLE_ROWS} single rows", "Python", ["usual", "float64"])
    def predict_single_rows(data):
        (ours, peer), rows = MODELS[kind](data.name), [data.X[at : at + 1] for at in range(SINGLE_ROWS)]
        return {
            "fleetfit": lambda: [ours.predict(row) for row in rows],
            PEERS[kind]: lambda: [peer.predict(row) for row in rows],
        }

    @case(f"predict {kind}", "CLI", ["usual", "tenfold"])
    def predict_a_file(data):
        (ours, peer), file = saved(MODELS[kind](data.name), data), data.file
        return {
            "fleetfit": lambda: fleetfit("predict", ours, file, "--out", data.new_path("out.csv")) or None,
            PEERS[kind]: lambda: script(PREDICT, peer, file, data.new_path("out.csv")) or None,
        }


PEERS = {"net": "scikit-learn", "blend": "LightGBM and scikit-learn"}
ODD_INPUTS = ["wide", "levels", "classes", "sparse", "fortran"]
register_cases(
    "net", ["usual", "tenfold", "wide", "levels"], ["tiny", "usual", "tenfold", "long", *ODD_INPUTS]
)
register_cases("blend", ["usual", "tenfold"], ["tiny", "usual", "tenfold", *ODD_INPUTS])


@case("export", "Python", ["usual", "tenfold", "wide", "levels"])
def export(data):
    """The peer converts the bare net, without its preprocessing."""
    import skl2onnx

    ours, peer = sized_models("net", data.name)
    row = np.zeros((1, peer[-1].n_features_in_), np.float32)
    return {
        "fleetfit": lambda: ours.to_onnx(data.new_path()),
        "skl2onnx": lambda: data.new_path().write_bytes(skl2onnx.to_onnx(peer[-1], row).SerializeToString()),
    }


@case("export", "CLI", ["usual", "tenfold"])
def export_a_run(data):
    ours, peer = saved(sized_models("net", data.name), data)
    return {
        "fleetfit": lambda: fleetfit("export", ours, "--to", "onnx", "--out", data.new_path()) or None,
        "skl2onnx": lambda: script(EXPORT, peer, data.new_path()) or None,
    }
