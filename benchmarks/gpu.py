"""Times the GPU engine beside JAX and PyTorch on the same card. JAX must be a CUDA build.

With TRITON_INTERPRET=1 and --smoke it runs every step on a few nets without a GPU; those times mean nothing.
"""

import argparse
import os
import time

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the card with the others

import numpy as np
from engine_peers import Case, generated, jax_job, mnist, torch_job
from harness import add_data_argument, interleaved_medians, median_seconds, print_table

from fleetfit import Layers, NetClassifier, SearchCV
from fleetfit.engines.nets.examples import Examples
from fleetfit.engines.nets.gpu import device
from fleetfit.engines.nets.gpu.launches import Resident, launch
from fleetfit.engines.nets.initialize import initial_layers
from fleetfit.engines.nets.recipe import Recipe
from fleetfit.engines.nets.training import Training


def our_steps(case, nets, steps):
    examples, residents = Examples(case.X, case.y), []
    for seed in range(nets):
        recipe = Recipe(batch_size=case.batch, epochs=1000, seed=seed)
        state = Training(recipe, initial_layers(case.widths, seed=seed), examples).state
        state.job.until_epoch = recipe.epochs
        residents.append(Resident(state))
        residents[-1].member.job.batches_left = steps
    launch(residents)  # compiles
    return lambda: launch(residents)


def step_table(images, smoke):
    generator = np.random.default_rng(0)
    narrow = (6, 9, 4, 10, 8, 4, 5, 8, 4, 4, 9, 7)
    cases = [
        (4224, Case("3-9-9-3", *generated(20_000, 3, 3, generator), (9, 9), "adam", 5)),
        (2112, Case("47-20-10-2", *generated(64_000, 47, 2, generator), (20, 10), "adam", 32)),
        (1056, Case("MNIST, 12 layers", *images, narrow, "adam", 10)),
        (264, Case("108-128-128-2", *generated(32_000, 108, 2, generator), (128, 128), "adam", 16)),
    ]

    def row(nets, case):
        nets, steps = (2, 1) if smoke else (nets, 2000)
        jobs = {"ours": our_steps(case, nets, steps), "jax": jax_job(case, steps, 1, nets)}
        ours, jax = (
            1e6 * seconds / steps for seconds in interleaved_medians(jobs, 1 if smoke else 5).values()
        )
        return case.name, nets, ours, jax, jax / ours

    print_table(["Net", "Nets", "fleetfit, µs", "JAX, µs", "Over JAX"], (row(*case) for case in cases))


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
    step_table(images, options.smoke)
    print()
    search_table(images, options.smoke)
