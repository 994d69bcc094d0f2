"""How often the test interval covers a model's true score, on simulated test sets."""

import argparse
import warnings
from functools import partial

import numpy as np
from harness import median_seconds, print_table
from scipy import signal, special

from fleetfit.data.dataset import Dataset
from fleetfit.evaluate.metrics import find_metric
from fleetfit.evaluate.predictions import Predictions
from fleetfit.workflows.assessment import HoldoutEvaluator

POPULATION_ROWS = 2_000_000
ERRORS = {
    "normal": lambda random, n: random.normal(size=n),
    "Laplace": lambda random, n: random.laplace(size=n),
    "Student t(5)": lambda random, n: random.standard_t(5, n),
    "log-normal": lambda random, n: random.lognormal(size=n),
    "centred log-normal": lambda random, n: random.lognormal(size=n) - np.exp(0.5),
}


def regression(errors, random, n):
    y = random.normal(0, 3, n)
    return Dataset(None, y), Predictions(y + errors(random, n), None)


def positive_targets(random, n):
    predicted = random.lognormal(1, 0.5, n)
    return Dataset(None, predicted * random.gamma(4, 0.25, n)), Predictions(predicted, None)


def binary(random, n, share=0.5, distance=2.0, sharpness=1.0, flipped=0.0, noise=None):
    """Two normal classes. The model is calibrated, unless it is sharpened or labels are flipped."""
    y = (random.random(n) < share).astype(int)
    x = (random.normal(size=n) if noise is None else noise * (2 * y - 1)) + distance * (y - 0.5)
    p = special.expit(sharpness * (distance * x + special.logit(share)))
    return Dataset(None, y ^ (random.random(n) < flipped)), Predictions(
        np.column_stack([1 - p, p]), np.arange(2)
    )


def multiclass(n_classes, random, n):
    y = random.integers(n_classes, size=n)
    logits = 2.5 * (
        random.standard_normal((n, n_classes), np.float32) + 2.5 * np.eye(n_classes, dtype="f")[y]
    )
    return Dataset(None, y), Predictions(special.softmax(logits, axis=1), np.arange(n_classes))


def weighted(spread, random, n):
    return random.normal(size=n), {"weights": random.lognormal(0, spread, n)}


def grouped(size, random, n, effects="normal"):
    groups = np.arange(n) // size
    return (ERRORS[effects](random, n)[groups] + random.normal(size=n)) / np.sqrt(2), {"groups": groups}


def in_time(correlation, random, n):
    shocks = random.normal(size=n + 1000) * np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], shocks)[-n:], {"times": np.arange(n)}


def structured(structure, is_binary, random, n):
    noise, columns = structure(random, n)
    test, predictions = (
        binary(random, n, noise=noise) if is_binary else regression(lambda *_: noise, random, n)
    )
    return Dataset(None, test.y, **columns), predictions


STRUCTURES = {
    "log-normal weights, sigma 1": partial(weighted, 1),
    "log-normal weights, sigma 2": partial(weighted, 2),
    "groups of 5": partial(grouped, 5),
    "groups of 25": partial(grouped, 25),
    **{f"time, AR(1) {each}": partial(in_time, each) for each in (0, 0.7, 0.95)},
}
CASES = {
    "errors": [(name, partial(regression, errors), "rmse mae r2") for name, errors in ERRORS.items()],
    "classes": [
        ("balanced", binary, "accuracy f1 auc log_loss"),
        ("1% wrong", partial(binary, distance=4.65), "accuracy balanced_accuracy f1 auc log_loss brier"),
        ("sure, 2% flipped", partial(binary, distance=5, flipped=0.02), "auc log_loss"),
        ("overconfident", partial(binary, distance=3, sharpness=4), "log_loss"),
    ],
    "rare": [
        ("2% positive", partial(binary, share=0.02), "f1 precision recall auc average_precision log_loss"),
        ("5 classes", partial(multiclass, 5), "f1_macro"),
        ("30 classes", partial(multiclass, 30), "f1_macro balanced_accuracy"),
    ],
    "structure": [
        (name, partial(structured, structure, is_binary), metric)
        for name, structure in STRUCTURES.items()
        for is_binary, metric in ((False, "rmse"), (True, "accuracy"))
    ],
    "skewed_groups": [
        (
            "log-normal groups of 10",
            partial(structured, partial(grouped, 10, effects="log-normal"), False),
            "rmse mae",
        )
    ],
    "large": [
        ("log-normal", partial(regression, ERRORS["log-normal"]), "rmse"),
        ("0.01% positive", partial(binary, share=1e-4, distance=4), "f1 average_precision"),
        ("balanced", binary, "log_loss"),
    ],
    "scorers": [
        ("gamma", positive_targets, "median_absolute_error mean_absolute_percentage_error max_error"),
        ("gamma", positive_targets, "mean_poisson_deviance explained_variance"),
        ("20% positive", partial(binary, share=0.2), "matthews_corrcoef d2_log_loss_score"),
    ],
}


def with_evaluator(metric, test, predictions):
    return HoldoutEvaluator(metric, test, predictions.classes), predictions


def coverage(metric, draw, true, n_rows, repeats):
    """The share of the given intervals that cover, and their median width against the scores' central 95%."""
    random = np.random.default_rng(n_rows)
    trials = (with_evaluator(metric, *draw(random, n_rows)) for _ in range(repeats))
    results = [
        (evaluator.score(predictions), evaluator.interval(predictions)) for evaluator, predictions in trials
    ]
    given = np.array([interval for _, interval in results if interval])
    if not len(given):
        return "none"
    covered = np.mean((given[:, 0] <= true) & (true <= given[:, 1]))
    spread = np.ptp(np.quantile([score for score, _ in results if score is not None], [0.025, 0.975]))
    cell = f"{covered:.1%}" + (f" of {len(given)}" if len(given) < repeats else "")
    return cell + (f", {np.median(np.ptp(given, axis=1)) / spread:.1f}×" if spread else "")


def coverage_rows(cases, options):
    for name, draw, metrics in cases:
        population = draw(np.random.default_rng(0), POPULATION_ROWS)
        for metric in map(find_metric, metrics.split()):
            true = HoldoutEvaluator.score(*with_evaluator(metric, *population))
            yield name, metric.name, *(coverage(metric, draw, true, n, options.repeats) for n in options.rows)


def speed_rows(options):
    draws = {"rmse": partial(regression, ERRORS["normal"]), "f1": binary, "auc": binary}
    for name, draw in (draws | {"matthews_corrcoef": binary}).items():
        trials = [with_evaluator(find_metric(name), *draw(np.random.default_rng(0), n)) for n in options.rows]
        yield name, *(median_seconds(partial(HoldoutEvaluator.interval, *trial), 3) for trial in trials)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=[*CASES, "speed"])
    parser.add_argument("--rows", type=int, nargs="+", default=[60, 300])
    parser.add_argument("--repeats", type=int, default=200)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sizes = [f"{n:,} rows" for n in options.rows]
    if options.part == "speed":
        print_table(["Metric", *sizes], speed_rows(options))
    else:
        print_table(["Case", "Metric", *sizes], coverage_rows(CASES[options.part], options))


if __name__ == "__main__":
    main()
