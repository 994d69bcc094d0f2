"""`fleetfit.optimize` beside Optuna, on the same objectives.

python benchmarks/optimize.py rate       trials a second with a stored record, and two workers
python benchmarks/optimize.py flat       time and memory up to 20,000 trials
python benchmarks/optimize.py quality    the best value of TPE in equal trials
python benchmarks/optimize.py fronts     the hypervolume of several objectives in equal trials
"""

import argparse
import math
import tempfile
import time
from statistics import median

import numpy as np
import optuna
import psutil
from harness import print_table
from optuna._hypervolume import compute_hypervolume
from scipy.stats import mannwhitneyu

import fleetfit

SEEDS, TRIALS, FRONT_TRIALS = 10, 150, 80


def busy(seconds):
    ends = time.perf_counter() + seconds
    while time.perf_counter() < ends:
        pass


def layers(trial):
    """A net's shape: a loop over layers, and a parameter that one optimizer has."""
    depth = trial.suggest_int("depth", 1, 4)
    loss = 0.2 * abs(depth - 3) + (math.log10(trial.suggest_float("rate", 1e-5, 1, log=True)) + 2.5) ** 2 / 4
    loss += (
        sum(
            (math.log2(trial.suggest_int(f"width_{at}", 4, 512, log=True)) - 7 + at) ** 2
            for at in range(depth)
        )
        / 9
        / depth
    )
    if trial.suggest_categorical("optimizer", ["adam", "sgd", "rmsprop"]) == "sgd":
        return loss + 3 * (trial.suggest_float("momentum", 0, 1) - 0.9) ** 2
    return loss + 0.15


def families(trial):
    """Three models with parameters of their own. The best has the narrowest optimum."""
    kind = trial.suggest_categorical("kind", ["linear", "trees", "kernel"])
    if kind == "linear":
        return 0.5 + abs(math.log10(trial.suggest_float("alpha", 1e-4, 1e2, log=True)) + 1) / 10
    if kind == "trees":
        return (
            0.2
            + abs(trial.suggest_int("leaves", 2, 100) - 30) / 100
            + (trial.suggest_float("share", 0.1, 1) - 0.6) ** 2
        )
    c, gamma = (math.log10(trial.suggest_float(name, 1e-4, 1e4, log=True)) for name in ("c", "gamma"))
    return 1 - math.exp(-((c - 1) ** 2 + (gamma + 2) ** 2) / 8)


def nested(trial):
    """The tree function of Jenatton and others (2017), less its least value."""
    first = trial.suggest_categorical("first", [0, 1])
    second = trial.suggest_categorical(f"second_{first}", [0, 1])
    own = trial.suggest_float(f"x_{first}_{second}", -1, 1)
    return own**2 + 0.1 * (2 * first + second) + trial.suggest_float(f"shared_{first}", 0, 1)


def zdt(shape):
    """The problems of Zitzler, Deb and Thiele (2000), with six parameters."""

    def objective(trial):
        first, *rest = (trial.suggest_float(f"x{at}", 0, 1) for at in range(6))
        distance = 1 + 9 * np.mean(rest)
        return first, distance * (1 - shape(first / distance, first))

    return objective


def sphere(trial):
    """DTLZ2, of Deb and others (2002): three objectives."""
    up, around, *rest = (trial.suggest_float(f"x{at}", 0, 1) * math.pi / 2 for at in range(6))
    radius = 1 + sum((each * 2 / math.pi - 0.5) ** 2 for each in rest)
    return [radius * each for each in (np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up))]


def layers_and_size(trial):
    loss = layers(trial)
    return loss, sum(value for name, value in trial.params.items() if name.startswith("width"))


def families_and_cost(trial):
    loss, params = families(trial), trial.params
    return loss, {"linear": 0.05, "trees": params.get("leaves", 0) / 100, "kernel": 0.8}[params["kind"]]


# Each with the point from which its hypervolume is measured.
FRONTS = {
    "ZDT1": (zdt(lambda share, _: share**0.5), (1.1, 3)),
    "ZDT3": (zdt(lambda share, first: share**0.5 + share * math.sin(10 * math.pi * first)), (1.1, 3)),
    "DTLZ2": (sphere, (1.2, 1.2, 1.2)),
    "layers and size": (layers_and_size, (2, 300)),
    "families and cost": (families_and_cost, (1, 1)),
}


def taking(seconds):
    def objective(trial):
        busy(seconds)
        return layers(trial)

    return objective


def trials_a_second(tool, sampler, count, seconds=0.001, **options):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        if tool == "fleetfit":
            fleetfit.optimize(taking(seconds), sampler=sampler, n_trials=count, out=folder, **options)
        else:
            peer = optuna.samplers.RandomSampler() if sampler == "random" else optuna.samplers.TPESampler()
            optuna.create_study(storage=f"sqlite:///{folder}/study.db", sampler=peer).optimize(
                taking(seconds), count
            )
        return count / (time.perf_counter() - started)


def rate():
    rows = []
    for sampler in ("random", "tpe", "auto"):
        runs = [[trials_a_second(tool, sampler, 500) for tool in ("fleetfit", "optuna")] for _ in range(3)]
        ours, theirs = np.median(runs, axis=0)
        rows.append([sampler, f"{ours:.0f}", f"{theirs:.1f}", f"{ours / theirs:.1f}"])
    print_table(["Sampler", "fleetfit", "Optuna with SQLite", "Ratio"], rows)
    for start in ("cold", "warm"):
        two, one = (trials_a_second("fleetfit", "auto", 200, 0.1, n_jobs=count) for count in (2, 1))
        print(f"200 trials of 100 ms, {start} workers: two give {two / one:.2f} times one.")


def flat():
    rows = []
    for sampler in ("random", "tpe", "auto"):
        marks = []

        def mark(trial, marks=marks):
            if trial.number % 2000 == 1999:
                marks.append((time.perf_counter(), psutil.Process().memory_info().rss / 1e6))

        with tempfile.TemporaryDirectory() as folder:
            fleetfit.optimize(taking(0.001), sampler=sampler, n_trials=20_000, out=folder, callbacks=[mark])
        (early, *_, late), memory = 2000 / np.diff(np.array(marks)[:, 0]), marks[-1][1] - marks[0][1]
        rows.append([sampler, f"{early:.0f}", f"{late:.0f}", f"{memory:.1f}"])
    print_table(["Sampler", "Trials a second, from 2,000", "From 18,000", "Memory added, MB"], rows)


def quality():
    rows = []
    for objective in (layers, families, nested):
        ours, theirs = [], []
        for seed in range(SEEDS):
            ours.append(
                fleetfit.optimize(objective, sampler="tpe", n_trials=TRIALS, random_state=seed).best_value
            )
            peer = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
            peer.optimize(objective, TRIALS)
            theirs.append(peer.best_value)
        chance = mannwhitneyu(ours, theirs).pvalue
        rows.append(
            [
                objective.__name__,
                *(f"{median(each):.3g} ({np.mean(each):.3g})" for each in (ours, theirs)),
                f"{chance:.2f}",
            ]
        )
    print_table(["Objective", "fleetfit: median (mean)", "Optuna", "p of no difference"], rows)


def fronts():
    def volume(tool, objective, reference, seed):
        directions, points = ["minimize"] * len(reference), []

        def noted(trial):
            points.append(objective(trial))
            return points[-1]

        if tool == "Optuna's TPE":
            peer = optuna.create_study(directions=directions, sampler=optuna.samplers.TPESampler(seed=seed))
            peer.optimize(noted, FRONT_TRIALS)
        else:
            fleetfit.optimize(
                noted, directions=directions, sampler=tool, n_trials=FRONT_TRIALS, random_state=seed
            )
        within = np.minimum(points, reference) / reference
        return compute_hypervolume(within, np.ones(len(reference)))

    tools = ["auto", "tpe", "de", "Optuna's TPE"]
    rows = (
        [name, *(f"{median(volume(tool, *problem, seed) for seed in range(SEEDS)):.3f}" for tool in tools)]
        for name, problem in FRONTS.items()
    )
    print_table(["Problem", *tools], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["rate", "flat", "quality", "fronts"])
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    globals()[parser.parse_args().part]()
