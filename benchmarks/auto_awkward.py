"""The automatic search on generated inputs of awkward shapes, beside untuned LightGBM given the same time.

python benchmarks/auto_awkward.py --input long wide --seconds 10
"""

import argparse
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import lightgbm
import numpy as np
import pandas as pd
import psutil
from harness import print_table
from product_cases.inputs import INPUTS, generate
from sklearn.metrics import log_loss

from fleetfit import AutoClassifier
from fleetfit.automl.search import compile_kernels
from fleetfit.data.schema import Schema

HEADER = [
    *("Input", "Seconds", "Test log loss", "Data, MB", "Added peak, MB", "Blend"),
    *("LightGBM's seconds", "Its loss", "Its added peak, MB"),
]
MAX_TEST_ROWS = 10_000


def split(name):
    X, y = generate("usual" if name == "tiny" else name)
    if isinstance(X, pd.DataFrame):
        X = X.astype(dict.fromkeys(X.select_dtypes("str"), "category"))
    cut = len(y) - min(len(y) // 4, MAX_TEST_ROWS)
    train = slice(200 if name == "tiny" else cut)  # 50 test rows would show only luck
    return np.asfortranarray(X[train]) if name == "fortran" else X[train], y[train], X[cut:], y[cut:]


@contextmanager
def watched_memory():
    """A list of how far the resident megabytes lie above their start, every few milliseconds."""
    process, done, rises = psutil.Process(), threading.Event(), [0]
    start = process.memory_info().rss

    def watch():
        while not done.wait(0.005):
            rises.append((process.memory_info().rss - start) / 1e6)

    threading.Thread(target=watch, daemon=True).start()
    yield rises
    done.set()


def fleetfit(X, y, seconds):
    return AutoClassifier(seconds, random_state=0).fit(X, y)


def untuned_lightgbm(X, y, seconds):
    deadline = time.perf_counter() + seconds

    def stop_in_time(progress):
        if time.perf_counter() > deadline:
            raise lightgbm.EarlyStopException(progress.iteration, [])

    return lightgbm.LGBMClassifier(verbose=-1).fit(X, y, callbacks=[stop_in_time])


def measure(fit, name, limit):
    compile_kernels("auto")
    X, y, X_test, y_test = split(name)
    with watched_memory() as rises:
        start = time.perf_counter()
        model = fit(X, y, limit)
        seconds = time.perf_counter() - start
    loss = log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
    if fit is untuned_lightgbm:
        return f"{seconds:.1f}", f"{loss:.3f}", round(max(rises))
    weights = Counter()
    for member in model.best_params_["blend"]:
        weights[member["family"]] += member["weight"]
    blend = ", ".join(f"{family} {weight:.0%}" for family, weight in weights.most_common())
    return f"{seconds:.1f}", f"{loss:.3f}", round(Schema.learn(X)[1].nbytes / 1e6), round(max(rises)), blend


def rows(names, limit):
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as new_processes:
        for name in names:
            ours, peer = (
                new_processes.submit(measure, fit, name, limit) for fit in (fleetfit, untuned_lightgbm)
            )
            yield name, *ours.result(), *peer.result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--input", nargs="+", choices=list(INPUTS), default=list(INPUTS))
    parser.add_argument("--seconds", type=float, default=10.0)
    options = parser.parse_args()
    print_table(HEADER, rows(options.input, options.seconds))
