"""`explain` against exact Shapley values, and beside shap's permutation explainer.

Both explain the same fitted model against the same background rows, on one core. Errors are the root mean
square over all contributions, as a share of the predictions' standard deviation.
"""

import argparse
import math
import time
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import shap
from threadpoolctl import threadpool_limits

import fleetfit

BACKGROUND_ROWS, ROWS = 100, 12


def table(kind: str, n_rows: int, width: int) -> tuple[pd.DataFrame, np.ndarray]:
    """With effects of one, two and three columns."""
    random = np.random.default_rng(0)
    x = random.normal(size=(n_rows, width))
    if kind == "correlated":
        x = 0.7 * x + 0.7 * random.normal(size=(n_rows, 1))
    x[:, 4] = np.exp(0.7 * x[:, 4])
    y = 2 * x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 0] * x[:, 2] + x[:, 4] + 2 * (x[:, 1:4] > 0).all(axis=1)
    y += 0.3 * random.normal(size=n_rows)
    return pd.DataFrame(x).add_prefix("x"), (y > 2).astype(int) if kind == "classes" else y


def exact(predict, rows: np.ndarray, background: np.ndarray) -> np.ndarray:
    """From the value of every subset of the columns."""
    width = rows.shape[1]
    subsets = np.array(list(product([False, True], repeat=width)))
    sizes = subsets.sum(axis=1)
    weight = np.array([1 / (width * math.comb(width - 1, size)) for size in range(width)] + [0])
    signed = np.where(subsets, weight[sizes - 1, None], -weight[sizes, None])
    mixed = (np.where(subsets[:, None], row, background).reshape(-1, width) for row in rows)
    return np.array([predict(each).reshape(len(subsets), -1).mean(axis=1) @ signed for each in mixed])


def timed(job) -> tuple[np.ndarray, float]:
    started = time.perf_counter()
    return job(), 1000 * (time.perf_counter() - started) / ROWS


def compare(kind: str, name: str, width: int, seconds: float) -> None:
    X, y = table(kind, 4000, width)
    task = "Classifier" if kind == "classes" else "Regressor"
    options = {"timeout": seconds} if name == "Auto" else {}
    model = getattr(fleetfit, name + task)(random_state=0, **options).fit(X, y).set_params(n_jobs=1)
    inner = model.model_  # The peer gets the quickest way to predict, with no frames and no check for drift.

    def predict(rows: np.ndarray) -> np.ndarray:
        return inner.outputs(inner.schema.transform(rows), 1).reshape(len(rows), -1)[:, -1]

    rows, background, spread = X[-ROWS:], X[:BACKGROUND_ROWS], predict(X.to_numpy()).std()

    def error(found, wanted) -> float:
        return np.sqrt(np.mean(np.square(np.asarray(found.values)[:, :width] - wanted))) / spread

    with threadpool_limits(1):
        wanted = exact(predict, rows.to_numpy(), background.to_numpy())
        model.explain(rows[:1])
        ours, our_ms = timed(lambda: model.explain(rows, background=background, samples=BACKGROUND_ROWS))
        peer = shap.PermutationExplainer(
            predict, shap.maskers.Independent(background.to_numpy(), BACKGROUND_ROWS), seed=0
        )
        peer(rows[:1].to_numpy(), max_evals=2 * width + 1)  # It compiles.
        for walks in (1, 2, 4, 8, 16, 32, 64):
            theirs, their_ms = timed(
                partial(peer, rows.to_numpy(), max_evals=walks * (2 * width + 1), silent=True)
            )
            if error(theirs, wanted) <= error(ours, wanted):
                break
        usual, usual_ms = timed(lambda: model.explain(rows))
        of_training = exact(predict, rows.to_numpy(), X[:1000].to_numpy())
    worst = np.abs(usual.to_numpy()[:, :width] - of_training).max() / spread
    print(
        f"| {name}, {kind} | {error(usual, of_training):.1%} ({worst:.1%}) | {usual_ms:.2g} "
        f"| {error(ours, wanted):.1%} | {our_ms:.2g} "
        f"| {error(theirs, wanted):.1%} | {their_ms:.3g} | {their_ms / our_ms:.0f} |",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=5)
    arguments = parser.parse_args()
    print("| Model | Default error (worst) | ms | Same background | ms | shap's error | ms | Ratio |")
    for name, kind in product(("Auto", "Net"), ("independent", "correlated", "classes")):
        compare(kind, name, arguments.columns, arguments.seconds)
