"""Time and peak memory of `read_table` on million-row CSV files, beside plain `pandas.read_csv`."""

import argparse
import multiprocessing
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from harness import add_data_argument, interleaved_medians, print_table

from fleetfit import read_table

READERS = {"fleetfit": read_table, "pandas": pd.read_csv}


def tables(data, n_rows):
    random = np.random.default_rng(0)
    for name in ("adult-census.csv", "tables/california_housing.csv.gz"):
        yield (
            f"{Path(name).name}, resampled",
            pd.read_csv(data / name).sample(n_rows, replace=True, random_state=0),
        )
    yield "10 columns of floats", pd.DataFrame(random.normal(size=(n_rows, 10)).round(6)).add_prefix("x")
    orders = {
        "order": [f"A{number:08}" for number in range(n_rows)],
        "placed": pd.Timestamp("2020") + pd.to_timedelta(random.integers(0, 10**8, n_rows), "s"),
        "shop": np.char.add("shop ", random.integers(0, 50_000, n_rows).astype(str)),
        "price": np.where(random.random(n_rows) < 0.1, np.nan, random.lognormal(3, 1, n_rows).round(2)),
        "items": random.poisson(3, n_rows),
        "gift": random.random(n_rows) < 0.2,
    }
    yield "ids, timestamps, 50,000 levels", pd.DataFrame(orders)
    yield "5,000 columns", pd.DataFrame(random.normal(size=(n_rows // 500, 5000)).round(3)).add_prefix("x")


def peak_and_size(reader, path):
    """Megabytes: the most that the process grew while reading, and the frame that it got."""
    process, done = psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def watch():
        while not done.wait(0.002):
            seen.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    frame = READERS[reader](path)
    done.set()
    watcher.join()
    return (max(seen) - seen[0]) / 1e6, frame.memory_usage(deep=True).sum() / 1e6


def in_new_process(job, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def told_the_types(path):
    """pandas, told which columns are categories and which are dates, so that it ends with the same types."""
    frame = read_table(path)
    categories = dict.fromkeys(frame.select_dtypes("category"), "category")
    dates = list(frame.select_dtypes("datetime"))
    return partial(pd.read_csv, path, dtype=categories or None, parse_dates=dates or None)


def measure(name, frame, folder, repeats):
    path = folder / "table.csv"
    frame.to_csv(path, index=False)
    jobs = {reader: partial(read, path) for reader, read in READERS.items()}
    ours, plain, typed = interleaved_medians(jobs | {"typed": told_the_types(path)}, repeats).values()
    (peak, size), theirs = (in_new_process(peak_and_size, reader, path) for reader in READERS)
    return name, ours, plain, ours / plain, typed, peak, size, peak / size, *theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    header = ["Table", "read_table s", "pandas s", "Time ratio", "pandas, typed s", "Peak MB", "Frame MB"]
    with tempfile.TemporaryDirectory() as folder:
        rows = (measure(*each, Path(folder), options.repeats) for each in tables(options.data, options.rows))
        print_table([*header, "Peak / frame", "pandas' peak MB", "pandas' frame MB"], rows)


if __name__ == "__main__":
    main()
