"""Dask workers beside local threads, and the most trials a second that one coordinator can feed."""

import argparse
import hashlib
import time
from contextlib import closing
from tempfile import TemporaryDirectory

import dask
from distributed import Client, LocalCluster
from harness import interleaved_medians, median_seconds, print_table

from fleetfit import Float
from fleetfit.records import FoldScore, Result
from fleetfit.search.budget import Budget
from fleetfit.search.loop import Loop
from fleetfit.search.samplers import make_sampler
from fleetfit.search.space import Space
from fleetfit.store.run import RunStore
from fleetfit.workers.choice import open_workers

TRIAL_SECONDS = 0.1
BLOCK_BYTES = 2**20


class Arithmetic:
    """A fixed amount of work outside the GIL, like a net's training: so many hashes of a megabyte."""

    interruptible = True

    def __init__(self, n_hashes):
        self.n_hashes = n_hashes

    def evaluate(self, task, stop):
        block, digest = bytes(BLOCK_BYTES), hashlib.sha256()
        for _ in range(self.n_hashes):
            digest.update(block)
        return Result(task.trial, FoldScore(task.fold, "complete", task.candidate.params["x"]))


class Waiting(Arithmetic):
    """Takes the time but not the processor, so that two cores can stand in for a large cluster."""

    def __init__(self, seconds):
        self.seconds = seconds

    def evaluate(self, task, stop):
        time.sleep(self.seconds)
        return Result(task.trial, FoldScore(task.fold, "complete", task.candidate.params["x"]))


def search(evaluator, n_trials, n_folds, client=None):
    """The real loop with its record on disk, sending the evaluator to the workers included."""
    with TemporaryDirectory() as folder, RunStore(folder) as store:
        budget = Budget(store, n_trials)
        sampler = make_sampler("random", Space({"x": Float(0, 1)}), 0)
        with closing(open_workers(evaluator, 2, client)) as workers:
            Loop(sampler, workers, store, budget, n_folds=n_folds, seed=0).run()


def local_cluster(threads_per_worker):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    return LocalCluster(n_workers=2, threads_per_worker=threads_per_worker, **options)


def throughput_row(client, n_folds, arguments):
    block = bytes(BLOCK_BYTES)
    hash_seconds = median_seconds(lambda: hashlib.sha256(block), 21)
    evaluator = Arithmetic(round(TRIAL_SECONDS / n_folds / hash_seconds))
    jobs = {
        "threads": lambda: search(evaluator, arguments.trials, n_folds),
        "dask": lambda: search(evaluator, arguments.trials, n_folds, client),
    }
    threads, cluster = (
        arguments.trials / each for each in interleaved_medians(jobs, arguments.repeats).values()
    )
    return n_folds, threads, cluster, f"{cluster / threads:.0%}"


def ceiling_row(client, n_trials, n_folds):
    """The scheduler runs in this process, so the processor time is its and the coordinator's together."""
    evaluator = Waiting(TRIAL_SECONDS / n_folds)
    started, processor_started = time.perf_counter(), time.process_time()
    search(evaluator, n_trials, n_folds, client)
    seconds, processor_seconds = time.perf_counter() - started, time.process_time() - processor_started
    return n_folds, n_trials / seconds, 1000 * processor_seconds / n_trials


def compare_with_threads(arguments):
    with local_cluster(1) as cluster, Client(cluster) as client:
        search(Arithmetic(0), 50, 1, client)  # The workers import fleetfit.
        header = ["folds in a trial of 100 ms", "two threads, trials a second", "two Dask workers", "share"]
        print_table(header, (throughput_row(client, n_folds, arguments) for n_folds in (1, 5)))


def find_ceiling(arguments):
    # Dask's profiler samples every busy thread, which swamps a worker that stands in for 64.
    dask.config.set({"distributed.worker.profile.enabled": False})
    with local_cluster(64) as cluster, Client(cluster) as client:
        search(Arithmetic(0), 50, 1, client)
        header = ["folds in a trial of 100 ms", "trials a second", "processor ms a trial"]
        print_table(header, (ceiling_row(client, 5000, n_folds) for n_folds in (1, 5)))


if __name__ == "__main__":
    parts = {"throughput": compare_with_threads, "ceiling": find_ceiling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--trials", type=int, default=40, help="for the throughput")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
