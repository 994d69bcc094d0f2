"""The automatic search on large inputs: a generated table of a million rows, and MNIST as pixel columns.

python benchmarks/auto_large.py million --seconds 5 20
python benchmarks/auto_large.py mnist --seconds 60
"""

import argparse
import time
from collections import Counter

import numpy as np
import pandas as pd
from harness import add_data_argument, print_table
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from fleetfit import AutoClassifier
from fleetfit.automl.search import compile_kernels
from fleetfit.io.arrays import read_arrays


def million_rows(data):
    """Twenty numbers and four categories, with interactions and noise; 100,000 more rows to test on."""
    random, rows = np.random.default_rng(0), 1_100_000
    x, codes = random.normal(size=(20, rows)), random.integers(20, size=(4, rows))
    effects = random.normal(size=(4, 20))
    signal = np.sin(2 * x[0]) + x[1] * x[2] + np.abs(x[3]) - (x[4] > 0.5) + x[5:12].sum(axis=0) / 3
    signal += effects[0, codes[0]] + effects[1, codes[1]] * x[12]
    y = signal + random.logistic(size=rows) > 0.5
    X = pd.DataFrame(x.T).add_prefix("x")
    X = X.assign(
        **{f"c{at}": pd.Categorical.from_codes(c, list("abcdefghijklmnopqrst")) for at, c in enumerate(codes)}
    )
    return X[:1_000_000], y[:1_000_000], X[1_000_000:], y[1_000_000:]


def mnist(data):
    digits = read_arrays(data / "mnist")
    X, X_test = (
        pd.DataFrame(part.X.reshape(-1, 784), dtype=int).add_prefix("pixel") for part in (digits, digits.test)
    )
    return X, digits.y, X_test, digits.test.y


def measure(name, model, X, y, X_test, y_test):
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    probabilities = model.predict_proba(X_test)
    accuracy = np.mean(model.classes_[probabilities.argmax(axis=1)] == y_test)
    weights = Counter()
    for member in getattr(model, "best_params_", {}).get("blend", ()):
        weights[member["family"]] += member["weight"]
    blend = ", ".join(f"{family} {weight:.0%}" for family, weight in weights.most_common())
    return name, seconds, log_loss(y_test, probabilities), f"{accuracy:.2%}", blend


def main():
    sets = {"million": million_rows, "mnist": mnist}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", choices=sets)
    parser.add_argument("--seconds", nargs="+", type=float, default=[60.0])
    parser.add_argument("--untuned", action="store_true", help="also fit untuned histogram boosting")
    add_data_argument(parser)
    args = parser.parse_args()

    compile_kernels("auto")
    parts = sets[args.set](args.data)
    models = {f"fleetfit, {limit:g} s": AutoClassifier(limit, random_state=0) for limit in args.seconds}
    if args.untuned:
        models["untuned boosting"] = HistGradientBoostingClassifier(random_state=0)
    rows = (measure(name, model, *parts) for name, model in models.items())
    print_table(["Model", "Seconds", "Test log loss", "Test accuracy", "Blend"], rows)


if __name__ == "__main__":
    main()
