"""What a user could run in place of the automatic search.

Each peer fits on a split's training rows and returns its models in the order in which it found them, as
(seconds, predict) pairs. The last is its answer. A trial that began in time may finish late.
"""

import copy
import time
from collections.abc import Callable

import lightgbm
import numpy as np
import optuna
import pandas as pd
from auto_tables import Split
from flaml import AutoML
from sklearn import ensemble, neural_network
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

Predict = Callable[[pd.DataFrame], np.ndarray]
Found = list[tuple[float, Predict]]


def flaml(split: Split, seconds: float, seed: int, cores: int) -> Found:
    start = time.perf_counter()
    task, metric = ("classification", "log_loss") if split.n_classes else ("regression", "rmse")
    model = AutoML()
    model.fit(
        split.X, split.y, task=task, metric=metric, time_budget=seconds, n_jobs=cores, seed=seed, verbose=0
    )
    return [(time.perf_counter() - start, _predictor(model, split))]


def optuna_lightgbm(split: Split, seconds: float, seed: int, cores: int) -> Found:
    fixed = {"verbosity": -1, "num_threads": cores, "seed": seed, "bagging_freq": 1, "objective": "l2"}
    if split.n_classes == 2:
        fixed["objective"] = "binary"
    elif split.n_classes:
        fixed |= {"objective": "multiclass", "num_class": split.n_classes}

    def fit_fold(trial, train, val):
        params = fixed | {
            "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
            "num_leaves": trial.suggest_int("num_leaves", 4, 128, log=True),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 2, 100, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.4, 1.0),
            "bagging_fraction": trial.suggest_float("bagging_fraction", 0.6, 1.0),
            "lambda_l2": trial.suggest_float("lambda_l2", 1e-3, 10, log=True),
        }
        booster = lightgbm.train(
            params,
            lightgbm.Dataset(split.X.iloc[train], split.y[train]),
            num_boost_round=2000,
            valid_sets=[lightgbm.Dataset(split.X.iloc[val], split.y[val])],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )

        def predict(X):
            out = booster.predict(X, num_threads=cores)
            return np.column_stack([1 - out, out]) if split.n_classes == 2 else out

        return predict

    return _tune(fit_fold, split, seconds, seed, n_folds=5)


def optuna_mlp(split: Split, seconds: float, seed: int, cores: int) -> Found:
    """Three folds. Each net stops on the fold's loss, which serves log loss better than the built-in rule."""
    centre, spread = (0, 1) if split.n_classes else (split.y.mean(), split.y.std())
    kind = neural_network.MLPClassifier if split.n_classes else neural_network.MLPRegressor
    classes = {"classes": np.arange(split.n_classes)} if split.n_classes else {}

    def output(net, inputs):
        return net.predict_proba(inputs) if split.n_classes else net.predict(inputs) * spread + centre

    def fit_fold(trial, train, val):
        net = kind(
            hidden_layer_sizes=(trial.suggest_int("width", 16, 256, log=True),)
            * trial.suggest_int("depth", 1, 3),
            alpha=trial.suggest_float("alpha", 1e-6, 1.0, log=True),
            learning_rate_init=trial.suggest_float("learning_rate", 5e-4, 2e-2, log=True),
            random_state=np.random.RandomState(seed),
        )
        encoder = _one_hot_encoder()
        inputs = encoder.fit_transform(split.X.iloc[train]).astype(np.float32)
        val_inputs = encoder.transform(split.X.iloc[val]).astype(np.float32)
        y = split.y[train] if split.n_classes else ((split.y[train] - centre) / spread).astype(np.float32)
        best, best_loss, best_epoch = None, np.inf, 0
        for epoch in range(200):
            loss = split.loss(split.y[val], output(net.partial_fit(inputs, y, **classes), val_inputs))
            if loss < best_loss:
                best, best_loss, best_epoch = copy.deepcopy(net), loss, epoch
            elif epoch - best_epoch >= 10:
                break
        return lambda X: output(best, encoder.transform(X).astype(np.float32))

    return _tune(fit_fold, split, seconds, seed, n_folds=3)


def extra_trees(split: Split, seconds: float, seed: int, cores: int) -> Found:
    kind = ensemble.ExtraTreesClassifier if split.n_classes else ensemble.ExtraTreesRegressor
    return _untuned(make_pipeline(_one_hot_encoder(), kind(random_state=seed, n_jobs=cores)), split)


def histogram_boosting(split: Split, seconds: float, seed: int, cores: int) -> Found:
    classify = split.n_classes
    kind = ensemble.HistGradientBoostingClassifier if classify else ensemble.HistGradientBoostingRegressor
    return _untuned(kind(random_state=seed), split)


PEERS = {
    peer.__name__: peer for peer in (flaml, optuna_lightgbm, optuna_mlp, extra_trees, histogram_boosting)
}


def _tune(fit_fold, split: Split, seconds: float, seed: int, n_folds: int) -> Found:
    """TPE on the out-of-fold loss; a trial's model is the average of its fold models."""
    start = time.perf_counter()
    splitter = (StratifiedKFold if split.n_classes else KFold)(n_folds, shuffle=True, random_state=seed)
    folds = list(splitter.split(split.X, split.y))
    y = np.concatenate([split.y[val] for _, val in folds])
    found: Found = []
    best = np.inf

    def objective(trial):
        nonlocal best
        models = [fit_fold(trial, train, val) for train, val in folds]
        outputs = [model(split.X.iloc[val]) for model, (_, val) in zip(models, folds, strict=True)]
        loss = split.loss(y, np.concatenate(outputs))
        if loss < best:
            best = loss
            found.append((time.perf_counter() - start, lambda X: np.mean([m(X) for m in models], axis=0)))
        return loss

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)).optimize(objective, timeout=seconds)
    return found


def _untuned(model, split: Split) -> Found:
    start = time.perf_counter()
    model.fit(split.X, split.y)
    return [(time.perf_counter() - start, _predictor(model, split))]


def _predictor(model, split: Split) -> Predict:
    return model.predict_proba if split.n_classes else model.predict


def _one_hot_encoder():
    return make_column_transformer(
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            make_column_selector(dtype_include="category"),
        ),
        remainder=make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()),
    )
