"""Test losses of nets trained in mixed precision and in float32, from the same seeds.

python benchmarks/precision.py

On a processor that gains nothing from bfloat16, FLEETFIT_ALWAYS_MIX=1 does the same arithmetic slowly.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
from harness import add_data_argument, print_table
from sklearn.metrics import log_loss, root_mean_squared_error

from fleetfit import NetClassifier, NetRegressor, read_table
from fleetfit.engines.nets.cpu.target import MIXES

NET = {"hidden": (256, 128), "activation": "silu", "optimizer": "adamw", "learning_rate": 0.003}
NET |= {"weight_decay": 0.05, "batch_size": 128, "schedule": "warmup_cosine", "epochs": 20}


def tables(folder):
    """The suite's ten largest plain tables, with their own splits, and MNIST."""
    index = pd.read_csv(folder / "suite" / "index.csv").query("kind == 'plain'")
    for entry in index.nlargest(10, "train_rows").itertuples():
        table = pd.read_csv(folder / "suite" / f"{entry.table}.csv.gz")
        y, options = table.pop(entry.target), {"embedding_bins": 8}
        yield entry.table, table, y, entry.train_rows, entry.task == "regression", options
    images = read_table(folder / "mnist")
    y = images.pop("target")
    # Centred pixels have no zeros, so the first layer mixes too.
    yield (
        "MNIST",
        images.to_numpy(np.float32) / 255 - 0.13,
        y,
        50_000,
        False,
        {"epochs": 6, "preprocess": None},
    )


def test_loss(X, y, rows, is_regression, options, precision, seed):
    net = (NetRegressor if is_regression else NetClassifier)(
        **NET | options, precision=precision, random_state=seed
    )
    net.fit(X[:rows], y[:rows])
    if is_regression:
        return root_mean_squared_error(y[rows:], net.predict(X[rows:]))
    return log_loss(y[rows:], net.predict_proba(X[rows:]), labels=net.classes_)


def row(name, *table, seeds):
    with ThreadPoolExecutor(2) as pool:
        plain, mixed = (
            np.array(list(pool.map(partial(test_loss, *table, precision), range(seeds))))
            for precision in ("float32", "mixed")
        )
    gap = mixed.mean() - plain.mean()
    return (
        name,
        plain.mean(),
        plain.std(ddof=1),
        mixed.mean(),
        f"{gap / plain.mean():+.2%}",
        f"{gap / plain.std(ddof=1):+.2f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=5)
    add_data_argument(parser)
    options = parser.parse_args()
    if not MIXES:
        parser.error("This processor does not mix. Set FLEETFIT_ALWAYS_MIX=1.")
    header = ["Table", "float32", "Its deviation over seeds", "mixed", "Change", "In deviations"]
    print_table(header, (row(*table, seeds=options.seeds) for table in tables(options.data)))
