"""Run the automatic search or its peers on real tables, and append each result to a file of JSON lines.

    python benchmarks/auto.py results.jsonl --seconds 30 5                            the suite's splits
    python benchmarks/auto.py results.jsonl --seconds 30 5 --seed 1 --peers PYTHON     a fresh split

PYTHON is that of an environment with `autogluon.tabular[lightgbm,catboost,xgboost,fastai,tabm,realmlp]`.
Results that the file already holds are skipped, so the benchmark can be run in pieces.
`auto_summary.py` turns the file into a table.
"""

import argparse
import json
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

from auto_tables import TABLES, Split, load_split, suite_tables
from harness import add_data_argument, median_seconds
from threadpoolctl import threadpool_limits

import fleetfit

PEERS = {"autogluon": 120.0, "catboost": 60.0, "tfidf_linear": 60.0}  # with their seconds
SETTINGS = ("table", "seed", "tool", "limit")


def ours(split: Split, seconds: float, cores: int) -> dict:
    task = "classification" if split.n_classes else "regression"
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(cores):
        rows = split.X.assign(_target=split.y)
        run = fleetfit.tune(
            rows, "_target", task=task, time=seconds, jobs=cores, test_size=0, out=folder, quiet=True
        )
        predict = run.model.predict_proba if split.n_classes else run.model.predict
        batch = split.X_test.sample(5000, replace=True, random_state=0)
        ms_a_row = 1000 * median_seconds(lambda: predict(batch), 3) / len(batch)
        return {
            "loss": split.loss(split.y_test, predict(split.X_test)),
            "seconds": run.seconds,
            "ms_a_row": ms_a_row,
        }


def peer(args: argparse.Namespace, table: str, tool: str, seconds: float) -> dict:
    command = [
        args.peers,
        Path(__file__).with_name("auto_peers.py"),
        tool,
        args.data,
        table,
        args.seed,
        seconds,
    ]
    started = time.perf_counter()
    printed = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout
    return {"loss": float(printed.split()[-1]), "seconds": time.perf_counter() - started}


def read_results(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--tables", nargs="+", help=f"of the suite, or {', '.join(TABLES)}")
    parser.add_argument("--seed", type=int, help="of a fresh split")
    parser.add_argument("--seconds", nargs="+", type=float, default=[30.0])
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--peers", metavar="PYTHON")
    add_data_argument(parser)
    args = parser.parse_args()
    if args.peers and args.seed is None:
        parser.error("--peers needs --seed")

    warnings.simplefilter("ignore")
    done = {tuple(result[name] for name in SETTINGS) for result in read_results(args.results)}
    tools = [*(("fleetfit", seconds) for seconds in args.seconds), *(PEERS.items() if args.peers else ())]
    for table in args.tables or suite_tables(args.data):
        split = load_split(args.data, table, args.seed)
        for tool, limit in tools:
            if (settings := (table, args.seed, tool, limit)) not in done:
                found = (
                    ours(split, limit, args.cores) if tool == "fleetfit" else peer(args, table, tool, limit)
                )
                with args.results.open("a") as file:
                    print(json.dumps(dict(zip(SETTINGS, settings, strict=True)) | found), file=file)
                print(*settings, f"loss {found['loss']:.5g} in {found['seconds']:.1f} s", flush=True)


if __name__ == "__main__":
    main()
