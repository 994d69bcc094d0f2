"""Accuracy against size for deep, narrow nets on MNIST, beside Optuna's samplers on the same engine.

    python benchmarks/pareto.py results.jsonl --tools optuna_tpe optuna_nsga2 --seconds 60
    python benchmarks/pareto.py results.jsonl --tools auto tpe de --seconds 30

Each run is appended to the file, and all that it holds are then summarised.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from harness import add_data_argument
from threadpoolctl import threadpool_limits

from fleetfit import Layers, NetClassifier, SearchCV
from fleetfit.evaluate.costs import size
from fleetfit.io.arrays import read_arrays

DEPTHS, WIDTHS, TRAINING_ROWS = (5, 70), (4, 10), 50_000
SETTINGS = {"learning_rate": 0.001, "batch_size": 10, "epochs": 5, "n_jobs": 1}
SMALLEST, LARGEST = (
    4 * (785 * w + (d - 1) * (w + 1) * w + (w + 1) * 10) for d, w in zip(DEPTHS, WIDTHS, strict=True)
)
PEERS = {
    "optuna_gp": optuna.samplers.GPSampler,
    "optuna_tpe": optuna.samplers.TPESampler,
    "optuna_nsga2": optuna.samplers.NSGAIISampler,
}


def theirs(tool, X, y, seconds, seed):
    started, points = time.perf_counter(), []
    train, val = slice(TRAINING_ROWS), slice(TRAINING_ROWS, None)

    def objective(trial):
        hidden = [
            trial.suggest_int(f"width_{at}", *WIDTHS) for at in range(trial.suggest_int("depth", *DEPTHS))
        ]
        net = NetClassifier(hidden, random_state=trial.number, **SETTINGS)
        net.fit(X[train], y[train], X_val=X[val], y_val=y[val])
        values = net.score(X[val], y[val]), -size(net)
        points.append((time.perf_counter() - started, *values))
        return values

    study = optuna.create_study(directions=["maximize", "minimize"], sampler=PEERS[tool](seed=seed))
    study.optimize(objective, timeout=seconds)
    return points, len(points)


def ours(tool, X, y, seconds, seed):
    options = {"cv": [np.split(np.arange(len(y)), [TRAINING_ROWS])], "refit": False, "n_jobs": 1}
    search = SearchCV(
        NetClassifier(**SETTINGS),
        {"hidden": Layers(DEPTHS, WIDTHS)},
        objectives=["accuracy", "size"],
        sampler=tool,
        timeout=seconds,
        random_state=seed,
        **options,
    ).fit(X, y)
    trials = search.trials_
    return trials.loc[trials.state == "complete", ["ended", "accuracy", "size"]].to_numpy().tolist(), len(
        trials
    )


def hypervolume(points, seconds):
    """The share of the box of all accuracies and all possible sizes that the trials so far dominate."""
    _, accuracies, sizes = np.array(
        sorted((each for each in points if each[0] <= seconds), key=lambda each: each[2]) or [(0, 0, LARGEST)]
    ).T
    return np.maximum.accumulate(accuracies) @ np.diff(sizes, append=LARGEST) / (LARGEST - SMALLEST)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--tools", nargs="*", default=[])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    add_data_argument(parser)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    mnist = read_arrays(arguments.data / "mnist")
    NetClassifier(epochs=1).fit(mnist.X[:99], mnist.y[:99])  # The compilation is not timed.
    for tool in arguments.tools:
        for seed in arguments.seeds:
            with threadpool_limits(1):
                points, count = (theirs if tool in PEERS else ours)(
                    tool, mnist.X, mnist.y, arguments.seconds, seed
                )
            with arguments.results.open("a") as file:
                print(
                    json.dumps(
                        {"tool": tool, "seconds": arguments.seconds, "trials": count, "points": points}
                    ),
                    file=file,
                )
    runs = pd.read_json(arguments.results, lines=True, precise_float=True)
    for seconds in (7.5, 15, 30, 60):
        runs[f"{seconds:g} s"] = runs.points.apply(hypervolume, seconds=seconds).where(
            runs.seconds >= seconds
        )
    print(runs.drop(columns="points").groupby("tool").median().round(4).to_string())
