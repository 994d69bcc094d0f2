"""Searching, and resuming a stored search. Both sides use every core, and end with the winner refitted."""

import json
import shutil
import warnings

import lightgbm as lgb
import numpy as np
import optuna
import pandas as pd
from scipy.stats import loguniform, randint
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    ParameterSampler,
    RandomizedSearchCV,
    StratifiedKFold,
    StratifiedShuffleSplit,
    cross_val_score,
)
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline

from fleetfit import Float, NetClassifier, SearchCV
from product_cases.cases import case, fleetfit, script
from product_cases.fitting import sklearn_encoder

ROUNDS = 30
TREES = {"learning_rate": loguniform(0.01, 0.5), "num_leaves": randint(4, 64)}
TREES_CONFIG = f"""
model = "boost"
sampler = "{{sampler}}"
[fixed]
n_estimators = {ROUNDS}
[space]
learning_rate = {{{{ low = 0.01, high = 0.5, log = true }}}}
num_leaves = {{{{ low = 4, high = 63 }}}}
"""
# What `fleetfit tune` does, less its baseline, intervals and report: lock away test rows, search up to a
# total of trials in a stored study, then refit, score and save the winner.
OPTUNA_SCRIPT = f"""
import sys
import lightgbm as lgb, optuna, pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, StratifiedShuffleSplit, train_test_split

file, out, sampler, total = sys.argv[1:]
X = pd.read_csv(file, engine="pyarrow")
y = X.pop("target")
X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
cv = StratifiedKFold(5) if len(y) <= 20_000 else StratifiedShuffleSplit(1, test_size=0.1, random_state=0)
fixed = {{"objective": "binary", "verbosity": -1}}
rows, folds = lgb.Dataset(X, y, params=fixed).construct(), list(cv.split(X, y))

def objective(trial):
    trial.suggest_float("learning_rate", 0.01, 0.5, log=True), trial.suggest_int("num_leaves", 4, 63)
    return lgb.cv(fixed | trial.params, rows, {ROUNDS}, folds)["valid binary_logloss-mean"][-1]

sampler = {{"random": optuna.samplers.RandomSampler, "tpe": optuna.samplers.TPESampler}}[sampler](seed=0)
storage = f"sqlite:///{{out}}/study.db"
study = optuna.create_study(storage=storage, sampler=sampler, study_name="trees", load_if_exists=True)
study.optimize(objective, int(total) - len(study.trials))
model = lgb.train(fixed | study.best_params, rows, {ROUNDS})
model.save_model(f"{{out}}/model.txt")
print(f"test log loss {{log_loss(y_test, model.predict(X_test)):.3f}}")
"""


def effort(data):
    """Trials and folds: fewer where they cost more."""
    if data.name == "long":
        return 2, StratifiedShuffleSplit(1, test_size=0.2, random_state=0)
    return (20, StratifiedKFold(5)) if data.name in ("tiny", "usual") else (6, StratifiedKFold(3))


def searches(data, ours, our_space, theirs, their_space):
    """The same candidates on the same folds. Worker processes are warm after the first round."""
    n_trials, cv = effort(data)
    shared = {"cv": cv, "scoring": "neg_log_loss", "random_state": 0}

    def job(search):
        def run():
            with warnings.catch_warnings(action="ignore"):
                return f"log loss {-search.fit(data.X, data.y).best_score_:.3f}"

        return run

    return {
        "fleetfit": job(SearchCV(ours, our_space, sampler="random", n_trials=n_trials, **shared)),
        "RandomizedSearchCV": job(
            RandomizedSearchCV(theirs, their_space, n_iter=n_trials, n_jobs=-1, **shared)
        ),
    }


@case("search pipeline", "Python", ["tiny", "usual", "tenfold", "sparse", "float64"], weighed=["float64"])
def search_a_pipeline(data):
    model = Pipeline([("encode", sklearn_encoder(data.X)), ("model", LogisticRegression(max_iter=30))])
    space = {"model__alpha": loguniform(1e-2, 1e5)}
    return searches(data, model, space, model, space)


@case(
    "search nets", "Python", ["tiny", "usual", "tenfold", "long", "wide", "classes"], weighed=["long", "wide"]
)
def search_nets(data):
    epochs, batch = int(np.clip(60_000 // len(data.y), 1, 50 if data.name == "tiny" else 3)), 128
    shared, rates = {"batch_size": batch, "random_state": 0}, loguniform(1e-4, 3e-2)
    net = NetClassifier((64,), epochs=epochs, patience=None, **shared)
    mlp = MLPClassifier((64,), max_iter=epochs, n_iter_no_change=epochs, **shared)
    pipeline = Pipeline([("encode", sklearn_encoder(data.X)), ("model", mlp)])
    return searches(data, net, {"learning_rate": rates}, pipeline, {"model__learning_rate_init": rates})


@case("search boosting", "Python", ["tiny", "usual", "tenfold", "levels", "fortran"])
def search_boosting(data):
    """Both keep their trials and the model on disk. The peer bins all rows once, and tries our candidates."""
    (n_trials, cv), X, y = effort(data), data.X, data.y
    if isinstance(X, pd.DataFrame):
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    optuna.logging.set_verbosity(optuna.logging.WARNING)

    def ours():
        model = lgb.LGBMClassifier(n_estimators=ROUNDS, verbose=-1)
        options = {"sampler": "random", "n_trials": n_trials, "cv": cv, "random_state": 0}
        search = SearchCV(model, TREES, scoring="log_loss", out=data.new_path(), **options).fit(X, y)
        return f"log loss {-search.best_score_:.3f}"

    def peer():
        fixed, path = {"objective": "binary", "verbosity": -1}, data.new_path("study.db")
        rows, folds = lgb.Dataset(X, y, params=fixed).construct(), list(cv.split(X, y))

        def objective(trial):
            trial.suggest_float("learning_rate", 0.01, 0.5, log=True), trial.suggest_int("num_leaves", 4, 63)
            return lgb.cv(fixed | trial.params, rows, ROUNDS, folds)["valid binary_logloss-mean"][-1]

        study = optuna.create_study(storage=f"sqlite:///{path}", sampler=optuna.samplers.RandomSampler())
        for params in ParameterSampler(TREES, n_trials, random_state=0):
            study.enqueue_trial(params)
        study.optimize(objective, n_trials)
        lgb.train(fixed | study.best_params, rows, ROUNDS).save_model(path.with_name("model.txt"))
        return f"log loss {study.best_value:.3f}"

    return {"fleetfit": ours, "Optuna + LightGBM": peer}


def tuning_commands(data, sampler):
    """Each takes a folder and a total of trials."""
    config = data.new_path("config.toml")
    config.write_text(TREES_CONFIG.format(sampler=sampler), encoding="utf-8")
    options = data.file, "--target", "target", "--config", config, "--metric", "log_loss", "--json"
    options += "--cv", 5 if 0.8 * len(data.y) <= 20_000 else 0.1  # as the peer's script validates

    def ours(out, total):
        summary = json.loads(fleetfit("tune", *options, "--trials", total, "--out", out))
        return f"test log loss {summary['test_score']:.3f}"

    def peer(out, total):
        out.mkdir(exist_ok=True)
        return script(OPTUNA_SCRIPT, data.file, out, sampler, total).strip()

    return {"fleetfit": ours, "Optuna + LightGBM": peer}


@case("search boosting", "CLI", ["tiny", "usual", "tenfold"])
def tune_boosting(data):
    commands = tuning_commands(data, "random")
    return {side: lambda tune=tune: tune(data.new_path(), 20) for side, tune in commands.items()}


def on_a_copy(data, folder, job):
    return lambda: job(shutil.copytree(folder, data.new_path()))


@case("resume", "CLI", ["usual", "tenfold"])
def resume_tuning(data):
    """Five trials, then five more."""
    jobs = {}
    for side, tune in tuning_commands(data, "tpe").items():
        tune(started := data.new_path(), 5)
        jobs[side] = on_a_copy(data, started, lambda out, tune=tune: tune(out, 10))
    return jobs


@case("resume", "Python", ["usual", "tenfold"])
def resume_a_long_record(data):
    """Ten more trials of TPE, after a trial for every 40 rows of the input. The model is a cheap one."""
    n_before, X, y = len(data.y) // 40, data.X.iloc[:200, 4:15].to_numpy(), data.y[:200]
    optuna.logging.set_verbosity(optuna.logging.WARNING)

    def search(out, sampler, total):
        space = {"alpha": Float(1e-2, 1e6, log=True), "tol": Float(1e-6, 1e-2, log=True)}
        options = {"sampler": sampler, "n_trials": total, "cv": 2, "random_state": 0, "out": out}
        return SearchCV(Ridge(), space, **options).fit(X, y)

    def peer(out):
        def objective(trial):
            (
                trial.suggest_float("alpha", 1e-2, 1e6, log=True),
                trial.suggest_float("tol", 1e-6, 1e-2, log=True),
            )
            return cross_val_score(Ridge(**trial.params), X, y, cv=2).mean()

        study = optuna.load_study(study_name=None, storage=f"sqlite:///{out / 'study.db'}")
        study.optimize(objective, 10)
        Ridge(**study.best_params).fit(X, y)

    our_run, study_file = data.new_path(), data.new_path("study.db")
    search(our_run, "random", n_before).to_optuna(f"sqlite:///{study_file}")
    return {
        "fleetfit": on_a_copy(data, our_run, lambda out: search(out, "tpe", n_before + 10)),
        "Optuna": on_a_copy(data, study_file.parent, peer),
    }
