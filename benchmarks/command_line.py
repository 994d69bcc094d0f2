"""Whole commands, as a user runs them: start-up, the MNIST job, a small table, and random labels."""

import argparse
import contextlib
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from harness import add_data_argument, median_seconds, print_table

FLEETFIT = [sys.executable, "-m", "fleetfit"]


def tune(*arguments):
    """The command's JSON, with its time on the wall and the peak memory of its process."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        started, peak = time.perf_counter(), 0
        command = [*FLEETFIT, "tune", *map(str, arguments), "--out", folder, "--json"]
        process = psutil.Popen(command, stdout=output)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return json.load(output) | {"wall": time.perf_counter() - started, "peak": peak / 1e6}


def over_seeds(seeds, *arguments):
    scores = []

    def row(seed):
        result = tune(*arguments, "--seed", seed)
        scores.append(result["test_score"])
        untuned = result["baselines"][-1]["score"]
        return (
            seed,
            result["test_score"],
            untuned,
            *(result[key] for key in ("trials", "seconds", "wall", "peak")),
        )

    print_table(["Seed", "Test score", "Untuned", "Trials", "Clock s", "Wall s", "Peak MB"], map(row, seeds))
    print(f"\nMedian test score: {statistics.median(scores):.4f}")


def start_up(options):
    seconds = median_seconds(
        lambda: subprocess.run([*FLEETFIT, "--help"], capture_output=True, check=True), 9
    )
    print(f"fleetfit --help: {seconds:.3f} s")


def mnist(options):
    config = Path(__file__).with_name("deep_narrow.toml")
    over_seeds(
        range(options.seeds or 3),
        options.data / "mnist",
        "--time",
        30,
        "--metric",
        "accuracy",
        "--cv",
        0.1,
        "--config",
        config,
    )


def table(options):
    source = options.data / "jh-simple-dataset.csv"
    over_seeds(range(options.seeds or 5), source, "--target", "age", "--model", "net", "--time", 20)


def random_labels(options):
    """Many small nets on noise: the validation score rises above chance, and the test score must not."""
    results = [_tune_on_noise(seed) for seed in range(options.seeds or 20)]
    covered = sum(low <= 0.5 <= high for low, high in (result["test_interval"] for result in results))
    means = [
        statistics.mean(result[key] for result in results) for key in ("trials", "cv_score", "test_score")
    ]
    header = ["Seeds", "Intervals that cover 0.5", "Trials", "Mean validation accuracy", "Mean test accuracy"]
    print_table(header, [(len(results), covered, *means)])


def _tune_on_noise(seed):
    from fleetfit.cli.app import app

    random = np.random.default_rng(seed)
    noise = pd.DataFrame(random.normal(size=(500, 10))).add_prefix("x").assign(y=random.integers(0, 2, 500))
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as output:
        noise.to_csv(source := Path(folder) / "noise.csv", index=False)
        settings = (
            "--target y --metric accuracy --trials 300 --sampler random --set hidden=16 --set epochs=20"
        )
        arguments = ["tune", str(source), *settings.split(), "--seed", str(seed), "--out", folder, "--json"]
        app(arguments, standalone_mode=False)
    return json.loads(output.getvalue())


def main():
    cases = {case.__name__: case for case in (start_up, mnist, table, random_labels)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--seeds", type=int)
    add_data_argument(parser)
    options = parser.parse_args()
    cases[options.case](options)


if __name__ == "__main__":
    main()
