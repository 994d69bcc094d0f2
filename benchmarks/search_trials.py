"""What a search costs outside its training kernels, and so how many cores it can use.

python benchmarks/search_trials.py trial     the time of a trial of a tiny net
python benchmarks/search_trials.py serial    the share of a search's time that holds the GIL (needs py-spy)
python benchmarks/search_trials.py feed      trials a second through a GPU fleet whose kernel takes no time
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import add_data_argument, interleaved_medians, print_table

from fleetfit import AutoClassifier, Float, Layers, NetClassifier, NetRegressor, SearchCV

SAMPLES_A_SECOND = 1000


def tiny_search(data, sampler, n_trials, device="cpu", **options):
    table = pd.read_csv(data / "dog_data.csv")
    net = NetClassifier((4,), epochs=1, patience=None, device=device)
    space = {"learning_rate": Float(1e-4, 0.1, log=True), "activation": ["relu", "tanh"]}
    options |= {"prune": False, "n_jobs": 1, "refit": False, "random_state": 0}
    search = SearchCV(net, space, sampler=sampler, n_trials=n_trials, cv=5, **options)
    return lambda: search.fit(table.drop(columns="breed"), table["breed"])


def trial(data):
    def stored():
        with tempfile.TemporaryDirectory() as folder:
            tiny_search(data, "random", 3000, out=folder)()

    tiny_search(data, "random", 5)()
    jobs = {
        ("Random", 3000): tiny_search(data, "random", 3000),
        ("Random, with `out`", 3000): stored,
        ("TPE", 500): tiny_search(data, "tpe", 500),
    }
    rows = ((*name, 1000 * seconds / name[1]) for name, seconds in interleaved_medians(jobs).items())
    print_table(["Sampler", "Trials", "ms a trial"], rows)


def feed(data):
    """The kernel's stand-in marks each net as finished and scored. Copies stay on the host: no GPU needed."""
    os.environ["TRITON_INTERPRET"] = "1"
    from numba import njit

    from fleetfit.engines.nets.cpu.structs import FINISHED, member_at
    from fleetfit.engines.nets.gpu.launches import Launcher

    @njit(nogil=True)
    def finish_all(table):
        for address in table:
            progress = member_at(address, 0).progress
            progress.phase, progress.epoch, progress.best_epoch, progress.score = FINISHED, 1, 1, 0.5
        table[:] = 0

    Launcher._launch = lambda self, tile, first, count: finish_all(self._table.numpy()[first : first + count])
    tiny_search(data, "random", 5, "cuda")()
    seconds = interleaved_medians({"feed": tiny_search(data, "random", 10_000, "cuda")}, 3)["feed"]
    print(f"{10_000 / seconds:,.0f} trials a second, of five nets each")


def share_under_the_gil(job):
    """By sampling from another process, which has the other core."""
    with tempfile.TemporaryDirectory() as folder:
        spy = [
            Path(sys.executable).with_name("py-spy"),
            "record",
            "--gil",
            "--idle",
            "--nonblocking",
            "-f",
            "raw",
        ]
        options = ["-r", str(SAMPLES_A_SECOND), "-p", str(os.getpid()), "-o", f"{folder}/stacks"]
        with subprocess.Popen([*spy, *options], stdout=subprocess.PIPE, text=True) as process:
            process.stdout.readline()
            started = time.perf_counter()
            job()
            seconds = time.perf_counter() - started
            process.send_signal(signal.SIGINT)
            samples, errors = map(int, re.findall(r"(?:Samples|Errors): (\d+)", process.stdout.read()))
    return seconds, (samples + errors) / (SAMPLES_A_SECOND * seconds)  # It misreads only a thread that runs.


def serial(data):
    table = pd.read_csv(data / "jh-simple-dataset.csv")
    X, y = table.drop(columns=["id", "age"]), table["age"]
    space = {
        "hidden": Layers(depth=(1, 3), width=(8, 64)),
        "learning_rate": Float(1e-4, 1e-1, log=True),
        "dropout": Float(0, 0.3),
        "activation": ["relu", "tanh", "selu"],
    }
    census = pd.read_csv(data / "adult-census.csv")
    census = census.iloc[np.random.default_rng(0).integers(len(census), size=50_000)]

    def raced(sampler, n_trials):
        options = {"n_trials": n_trials, "scoring": "rmse", "n_jobs": 1, "random_state": 0}
        net = NetRegressor(epochs=100, patience=5, batch_size=32)
        return lambda: SearchCV(net, space, sampler=sampler, **options).fit(X, y)

    def automatic(rows, seconds):
        some = census[:rows]
        model = AutoClassifier(timeout=seconds, n_jobs=1, random_state=0)
        return lambda: model.fit(some.drop(columns="class"), some["class"])

    raced("tpe", 12)(), automatic(500, 2)()
    jobs = {
        "Raced nets, random, 1,000 trials": raced("random", 1000),
        "Raced nets, TPE, 500 trials": raced("tpe", 500),
        "Automatic, 2,000 rows": automatic(2000, 20),
        "Automatic, 50,000 rows": automatic(50_000, 20),
    }
    measured = ((name, *share_under_the_gil(job)) for name, job in jobs.items())
    rows = ((name, seconds, f"{share:.1%}", round(1 / share)) for name, seconds, share in measured)
    print_table(["Search", "Seconds", "Under the GIL", "Most cores"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["trial", "serial", "feed"])
    add_data_argument(parser)
    options = parser.parse_args()
    {"trial": trial, "serial": serial, "feed": feed}[options.part](options.data)
