"""The peak memory of a search on 2,000,000 × 20 float32 values, in copies of that data.

python benchmarks/search_memory.py
"""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
from harness import print_table, tree_memory
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fleetfit import Float, NetClassifier, SearchCV
from fleetfit.workers import processes

LINEAR = SGDClassifier(max_iter=1, tol=None)
MODELS = {
    "Net": (NetClassifier(hidden=(16,), epochs=1, batch_size=512), "learning_rate"),
    "LightGBM": (LGBMClassifier(n_estimators=3, verbose=-1), "learning_rate"),
    "SGD": (LINEAR, "alpha"),
    "Scaler and SGD": (make_pipeline(StandardScaler(), LINEAR), "sgdclassifier__alpha"),
}
ROWS = [  # model, folds, trials, workers
    ("Net", 5, 2, 2),
    ("Net", 20, 4, 2),
    ("Net", 5, 8, 8),
    ("LightGBM", 5, 2, 2),
    ("SGD", 5, 2, 2),
    ("Scaler and SGD", 5, 2, 2),
    ("Scaler and SGD", 10, 2, 4),
]


def table(rows):
    X = np.random.default_rng(0).standard_normal((rows, 20), np.float32)
    return X, (X[:, 0] + X[:, 1] * X[:, 2] > 0).astype(int)


def peak(name, folds, trials, workers):
    """Above the imports, those of the worker processes too. The data is made afterwards, so it counts."""
    model, parameter = MODELS[name]
    options = {"sampler": "random", "n_trials": trials, "cv": folds, "n_jobs": workers, "random_state": 0}
    search = SearchCV(model, {parameter: Float(1e-3, 1e-2)}, **options)
    warm_up = clone(search).set_params(prune=False)
    warm_up.fit(*table(2000))
    while "SGD" in name and len(processes._idle) < workers:
        warm_up.set_params(n_trials=2 * warm_up.n_trials).fit(*table(2000))
    process, is_done = psutil.Process(), threading.Event()
    samples = [tree_memory(process)]

    def watch():
        while not is_done.wait(0.01):
            samples.append(tree_memory(process))

    threading.Thread(target=watch, daemon=True).start()
    X, y = table(2_000_000)
    search.fit(X, y)
    is_done.set()
    return f"{(max(samples) - samples[0]) / X.nbytes:.1f}"


def rows():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for row in ROWS:
            yield *row, fresh.submit(peak, *row).result()


if __name__ == "__main__":
    print_table(["Model", "Folds", "Trials", "Workers", "Peak ÷ data"], rows())
