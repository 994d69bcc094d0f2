"""The memory that `tune` asks for, beside what it then takes when just that much is free.

python benchmarks/admission.py
"""

import argparse
import multiprocessing
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil
from harness import print_table, tree_memory

import fleetfit
from fleetfit.search import admission

SHAPES = {  # rows, number columns, category columns, classes (0 for a quantity)
    "small": (2000, 20, 0, 0),
    "medium": (50_000, 30, 4, 0),
    "long": (1_000_000, 20, 0, 2),
    "wide": (3000, 3000, 0, 2),
    "many classes": (30_000, 20, 0, 100),
    "categories": (100_000, 4, 20, 2),
}
CONFIGS = {
    "net": {"fixed": {"epochs": 2}, "space": {"dropout": [0.0, 0.1, 0.2, 0.3]}},
    "boost": {"fixed": {"n_estimators": 30}, "space": {"num_leaves": [8, 32, 128, 256]}},
    "Ridge": {"space": {"alpha": [0.1, 1.0, 10.0, 100.0]}},
}
JOBS = [
    *((shape, "auto") for shape in SHAPES),
    *((shape, model) for shape in ("medium", "long") for model in CONFIGS),
]


def table(rows, numbers, categories, classes):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, numbers))).add_prefix("x")
    for column in range(categories):
        frame[f"c{column}"] = pd.Categorical(rng.integers(20 * (column + 1), size=rows).astype(str))
    signal = frame.x0 + frame.x1 * frame.x2 + rng.normal(0, 0.3, rows)
    return frame.assign(y=pd.qcut(signal, classes, labels=False) if classes else np.exp(signal / 3))


def measure(shape, model, seconds):
    """In megabytes. The growth counts from the moment of admission, worker processes included."""
    process, is_done, samples, asked = psutil.Process(), threading.Event(), [], []

    def watch():
        while not is_done.wait(0.02):
            samples.append(tree_memory(process))

    def admit(needed, *_):
        asked.append(needed)
        samples.append(tree_memory(process))
        threading.Thread(target=watch, daemon=True).start()

    name = {"Ridge": "sklearn.linear_model.Ridge" + "Classifier" * bool(SHAPES[shape][-1])}.get(model, model)
    options = {"model": name, "config": CONFIGS.get(model), "trials": None if model == "auto" else 4}
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(admission, "check_memory", admit),
        patch.object(admission, "free_bytes", lambda: asked[0]),
    ):
        fleetfit.tune(
            table(*SHAPES[shape]),
            "y",
            time=seconds if model == "auto" else 300,
            out=folder,
            quiet=True,
            **options,
        )
    is_done.set()
    return round(asked[0] / 1e6), round((max(samples) - samples[0]) / 1e6)


def rows(seconds):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        for shape, model in JOBS:
            asked, taken = fresh.submit(measure, shape, model, seconds).result()
            yield shape, model, asked, taken, f"{taken / asked:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15)
    print_table(["Table", "Model", "Asked for, MB", "Taken, MB", "Ratio"], rows(parser.parse_args().seconds))
