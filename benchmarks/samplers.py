"""Samplers on equal trials, over several seeds: test functions, real nets, and the cost of a proposal."""

import argparse
import math
import statistics
import time
import tracemalloc
import warnings

import numpy as np
import optuna
from harness import add_data_argument, print_table
from scipy.optimize import differential_evolution

from fleetfit import Float, Int, Layers
from fleetfit.records import Trial
from fleetfit.search.samplers import make_sampler
from fleetfit.search.space import Space

SAMPLERS = ("random", "sobol", "optuna", "tpe", "de")
MAX_OPTUNA_TRIALS = 200


def given(name, seed):
    """Optuna's own TPE is the peer of ours."""
    return optuna.samplers.TPESampler(seed=seed) if name == "optuna" else name


def sphere(x):
    return x @ x


def rosenbrock(x):
    z = x / 2.5 + 1
    return (100 * (z[1:] - z[:-1] ** 2) ** 2 + (1 - z[:-1]) ** 2).sum()


def rastrigin(x):
    return (x**2 + 10 - 10 * np.cos(2 * np.pi * x)).sum()


def ackley(x):
    z = 6 * x
    return 20 + math.e - 20 * np.exp(-0.2 * np.sqrt((z**2).mean())) - np.exp(np.cos(2 * np.pi * z).mean())


def ridge(x):
    return (np.cumsum(x) ** 2).sum()


FUNCTIONS = (sphere, ridge, rosenbrock, rastrigin, ackley)
NET_SPACE = {
    "hidden": Layers(depth=(1, 4), width=(4, 64)),
    "learning_rate": Float(1e-5, 1, log=True),
    "weight_decay": Float(1e-7, 1e-1, log=True),
    "dropout": Float(0, 0.6),
    "batch_size": Int(16, 256, log=True),
    "activation": ["relu", "selu", "tanh", "sigmoid"],
    "optimizer": ["adam", "sgd", "rmsprop", "adagrad"],
}


def shifted(function, dimensions, seed):
    """The minimum, 0, lies at a random place in [-5, 5], so that no sampler gains by favouring the middle."""
    centre = np.random.default_rng(10_000 + seed).uniform(-3, 3, dimensions)
    return lambda x: float(function(np.asarray(x) - centre))


def minimise(name, function, dimensions, n_trials, seed):
    sampler = make_sampler(
        given(name, seed), Space({f"x{axis}": Float(-5, 5) for axis in range(dimensions)}), seed
    )
    values = []
    for number in range(n_trials):
        candidate = sampler.ask(number)
        values.append(function(list(candidate.params.values())))
        sampler.tell(Trial(number, candidate.recorded, "complete", -values[-1], -values[-1]))
    return min(values)


def minimise_with_scipy(function, dimensions, n_trials, seed, **options):
    values = []

    def counted(x):
        values.append(function(x))
        return values[-1]

    def is_spent(intermediate_result):
        return len(values) >= n_trials

    bounds = [(-5, 5)] * dimensions
    differential_evolution(counted, bounds, tol=0, polish=False, rng=seed, callback=is_spent, **options)
    return min(values[:n_trials])


def function_row(function, dimensions, n_trials, seeds):
    def median_of(minimiser, *first, **options):
        problems = ((shifted(function, dimensions, seed), dimensions, n_trials, seed) for seed in seeds)
        return statistics.median(minimiser(*first, *problem, **options) for problem in problems)

    ours = [
        "–" if name == "optuna" and n_trials > MAX_OPTUNA_TRIALS else median_of(minimise, name)
        for name in SAMPLERS
    ]
    tuned = min(median_of(minimise_with_scipy, popsize=members // dimensions) for members in (10, 20))
    return function.__name__, dimensions, n_trials, *ours, median_of(minimise_with_scipy), tuned


def compare_on_functions(arguments):
    header = ["function", "dimensions", "trials", *SAMPLERS, "SciPy's DE", "SciPy's, tuned"]
    cases = [(each, size, n) for size, n in ((5, 100), (5, 1000), (10, 2000)) for each in FUNCTIONS]
    print_table(header, (function_row(*case, range(arguments.seeds)) for case in cases))


def net_problems(data):
    from sklearn.datasets import load_digits

    from fleetfit import NetClassifier, NetRegressor, read_table

    yield "digits, log loss", NetClassifier(epochs=8), *load_digits(return_X_y=True), "log_loss"
    table = read_table(data / "jh-simple-dataset.csv").drop(columns="id")
    yield "jh-simple-dataset, RMSE", NetRegressor(epochs=8), table.drop(columns="age"), table["age"], "rmse"


def net_row(name, net, X, y, metric, arguments):
    from fleetfit import SearchCV

    def best_loss(sampler, seed):
        options = {"scoring": metric, "cv": 0.25, "prune": False, "refit": False, "n_jobs": 1, "verbose": 0}
        search = SearchCV(
            net,
            NET_SPACE,
            sampler=given(sampler, seed),
            n_trials=arguments.trials,
            random_state=seed,
            **options,
        )
        return -search.fit(X, y).best_score_

    losses = {
        sampler: np.array([best_loss(sampler, seed) for seed in range(arguments.seeds)])
        for sampler in SAMPLERS
    }
    wins = [f"{(losses[each] < losses['random']).sum()} of {arguments.seeds}" for each in ("tpe", "de")]
    return name, arguments.trials, *(float(np.median(each)) for each in losses.values()), *wins


def compare_on_nets(arguments):
    header = ["data", "trials", *SAMPLERS, "tpe beats random", "de beats random"]
    print_table(header, (net_row(*problem, arguments) for problem in net_problems(arguments.data)))


def cost_row(name, n_trials):
    def run():
        sampler, moments = make_sampler(given(name, 0), Space(NET_SPACE), 0), []
        for number in range(n_trials):
            candidate = sampler.ask(number)
            score = -abs(math.log10(candidate.params["learning_rate"]) + 2) - candidate.params["dropout"]
            sampler.tell(Trial(number, candidate.recorded, "complete", score, score))
            if (number + 1) % (n_trials // 10) == 0:
                moments.append(time.process_time())
        return sampler, np.diff(moments) * 1e4 / n_trials

    _, milliseconds = run()
    tracemalloc.start()
    _sampler = run()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return name, n_trials, float(milliseconds[0]), float(milliseconds[-1]), round(held / 1e6, 2)


def measure_cost(arguments):
    header = ["sampler", "trials", "ms a trial, second tenth", "last tenth", "MB held"]
    cases = [
        ("random", 50_000),
        ("sobol", 50_000),
        ("de", 50_000),
        ("tpe", 500),
        ("tpe", 20_000),
        ("optuna", 500),
    ]
    print_table(header, (cost_row(*case) for case in cases))


if __name__ == "__main__":
    parts = {"functions": compare_on_functions, "nets": compare_on_nets, "cost": measure_cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--trials", type=int, default=100, help="for the nets")
    add_data_argument(parser)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".* trials failed")  # The space holds rates that diverge.
    parts[arguments.part](arguments)
