"""What the loop and the record on disk cost a trial, with an evaluator that does nothing.

python benchmarks/search_overhead.py
"""

import argparse
import tempfile
import time
from contextlib import closing
from itertools import pairwise

import optuna
import psutil
from harness import print_table

from fleetfit import Float, Int
from fleetfit.records import FoldScore, Result
from fleetfit.search.budget import Budget
from fleetfit.search.loop import Loop
from fleetfit.search.pruning import Pruner
from fleetfit.search.samplers import make_sampler
from fleetfit.search.space import Space
from fleetfit.store.run import RunStore
from fleetfit.workers.choice import open_workers

SPACE = {"rate": Float(1e-4, 1, log=True), "width": Int(1, 256), "activation": ["relu", "tanh", "selu"]}


class Idle:
    interruptible = True

    def evaluate(self, task, stop):
        return Result(task.trial, FoldScore(task.fold, "complete", task.candidate.params["rate"]))


def our_marks(folder, n_trials, n_folds, pruner, every):
    """(trials, seconds, megabytes) at the start and after each `every` trials."""
    process = psutil.Process()
    marks = [(0, time.perf_counter(), 0.0)]

    def mark(trial, results):
        if (trial.number + 1) % every == 0:
            marks.append((trial.number + 1, time.perf_counter(), process.memory_info().rss / 1e6))

    with RunStore(folder) as store, closing(open_workers(Idle(), n_jobs=1)) as workers:
        sampler, budget = make_sampler("random", Space(SPACE), seed=0), Budget(store, n_trials)
        Loop(sampler, workers, store, budget, n_folds=n_folds, seed=0, pruner=pruner, on_trial=mark).run()
    return marks


def optuna_milliseconds(folder, n_trials):
    def objective(trial):
        trial.suggest_int("width", 1, 256)
        trial.suggest_categorical("activation", SPACE["activation"])
        return trial.suggest_float("rate", 1e-4, 1, log=True)

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        storage=f"sqlite:///{folder}/study.db", sampler=optuna.samplers.RandomSampler(0)
    )
    start = time.perf_counter()
    study.optimize(objective, n_trials)
    return 1000 * (time.perf_counter() - start) / n_trials


def rows(n_trials):
    for label, total, n_folds, pruner in (
        ("fleetfit, 5 folds, raced", n_trials, 5, Pruner()),
        ("fleetfit, 5 folds, all evaluated", n_trials // 10, 5, None),
    ):
        with tempfile.TemporaryDirectory() as folder:
            marks = our_marks(folder, total, n_folds, pruner, every=n_trials // 10)
        for (before, start, _), (after, end, megabytes) in pairwise(marks):
            yield label, f"{before + 1} to {after}", 1000 * (end - start) / (after - before), megabytes
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield "Optuna, SQLite", "1 to 100", optuna_milliseconds(folder, 100), ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50_000)
    print_table(["Search", "Trials", "ms a trial", "Memory, MB"], rows(parser.parse_args().trials))
