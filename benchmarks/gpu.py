"""Times the GPU engine beside JAX and PyTorch on the same card. JAX must be a CUDA build.

With TRITON_INTERPRET=1 and --smoke it runs every step on a few nets without a GPU; those times mean nothing.
"""

import argparse
import os
import time
from dataclasses import replace

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the card with the others

import numpy as np
from engine_peers import Case, generated, jax_job, mnist, torch_job
from harness import add_data_argument, interleaved_medians, median_seconds, print_table

from fleetfit import Layers, NetClassifier, SearchCV
from fleetfit.engines.nets.blueprint import Blueprint
from fleetfit.engines.nets.examples import Examples, Split
from fleetfit.engines.nets.gpu import device
from fleetfit.engines.nets.recipe import Recipe
from fleetfit.engines.nets.training import Training, compile_engine, open_fleet


def our_job(case, nets, epochs):
    """It includes drawing the weights, and copying them to the card and back."""
    blueprint = Blueprint(Recipe(batch_size=case.batch, epochs=epochs, device="cuda"), case.widths)
    split = Split(Examples(case.X, case.y))

    def job():
        fleet, left = open_fleet("cuda"), nets
        for seed in range(nets):
            training = Training(blueprint, split, seed)
            training.aim(None, None)
            fleet.add(training)
        while left:
            left -= len(fleet.advance())

    return job


def step_cases(images):
    """The number of nets, their epochs, and their shape."""
    generator = np.random.default_rng(0)
    narrow = (6, 9, 4, 10, 8, 4, 5, 8, 4, 4, 9, 7)
    return [
        (4224, 20, Case("3-9-9-3", *generated(20_000, 3, 3, generator), (9, 9), "adam", 5)),
        (2112, 12, Case("47-20-10-2", *generated(64_000, 47, 2, generator), (20, 10), "adam", 32)),
        (1056, 2, Case("MNIST, 12 layers", *(part[:60_000] for part in images), narrow, "adam", 10)),
        (264, 5, Case("108-128-128-2", *generated(32_000, 108, 2, generator), (128, 128), "adam", 16)),
    ]


def step_table(images, smoke):
    def row(nets, epochs, case):
        if smoke:
            nets, epochs, case = 2, 1, replace(case, X=case.X[: case.batch], y=case.y[: case.batch])
        steps = min(2000, case.steps)
        jobs = {"ours": our_job(case, nets, epochs), "jax": jax_job(case, steps, 1, nets)}
        seconds = interleaved_medians(jobs, 1 if smoke else 3)
        ours, jax = 1e6 * seconds["ours"] / (epochs * case.steps), 1e6 * seconds["jax"] / steps
        return case.name, nets, ours, jax, jax / ours

    header = ["Net", "Nets", "fleetfit, µs", "JAX, µs", "Over JAX"]
    print_table(header, (row(*case) for case in step_cases(images)))


def search_table(images, smoke):
    """Random nets of mixed shapes, with no pruning, so that all sides do the same training."""
    trials, epochs, deepest, rows = (2, 1, 2, 50) if smoke else (1000, 3, 12, len(images[0]))
    X, y = (part[:rows] for part in images)

    def search(device):
        net = NetClassifier(batch_size=10, epochs=epochs, patience=None, preprocess=None, device=device)
        space = {"hidden": Layers(depth=(1, deepest), width=(4, 10))}
        return SearchCV(
            net, space, sampler="random", n_trials=trials, cv=0.2, prune=False, refit=False, random_state=0
        ).fit(X, y)

    def case(hidden):
        return Case("", X[: rows * 4 // 5], y[: rows * 4 // 5], hidden, "adam", 10)

    def jax_seconds(hidden, nets):
        return median_seconds(lambda: jax_job(case(hidden), case(hidden).steps, epochs, nets)(), 1)

    start = time.perf_counter()
    shapes = [params["hidden"] for params in search("cuda").cv_results_["params"]]
    seconds = {"fleetfit on the GPU": time.perf_counter() - start}
    seconds[f"fleetfit on {os.cpu_count()} cores"] = median_seconds(lambda: search("cpu"), 1)
    sample, steps = shapes[:3], min(500, case(()).steps)
    seconds["JAX, a compilation a shape (from 3)"] = len(set(shapes)) * np.mean(
        [jax_seconds(h, 1) for h in sample]
    )
    seconds["JAX, all padded to one shape (masks not charged)"] = jax_seconds((10,) * deepest, trials)
    torch_step = (
        np.mean([median_seconds(torch_job(case(h), steps, device.torch_device()), 3) for h in sample]) / steps
    )
    seconds["PyTorch (from 3; Optuna not charged)"] = torch_step * case(()).steps * epochs * trials
    ours = seconds["fleetfit on the GPU"]
    print_table(
        [f"{trials} trials", "Seconds", "Times ours"], ((name, s, s / ours) for name, s in seconds.items())
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smoke", action="store_true")
    add_data_argument(parser)
    options = parser.parse_args()
    images = mnist(options.data)
    compile_engine("cuda")
    step_table(images, options.smoke)
    print()
    search_table(images, options.smoke)
