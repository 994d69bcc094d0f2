"""Run the automatic search or its peers on real tables, and append each result to a file of JSON lines.

    python benchmarks/auto.py results.jsonl --tools fleetfit flaml --seconds 20

Results that the file already holds are skipped, so the benchmark can be run in pieces.
`auto_summary.py` turns the file into tables and a plot.
"""

import argparse
import itertools
import json
import time
import warnings
from pathlib import Path

from auto_peers import PEERS, Found
from auto_tables import TABLES, Split, load_split
from harness import add_data_argument
from threadpoolctl import threadpool_limits

from fleetfit import AutoClassifier, AutoRegressor
from fleetfit.automl.search import compile_kernels

OURS = {"fleetfit": "auto", "fleetfit_net": "net", "fleetfit_boost": "boost"}
SETTINGS = ("tool", "table", "seed", "limit", "cores", "duplicates")


def fleetfit(split: Split, seconds: float, seed: int, cores: int, model: str) -> Found:
    kind, scoring = (AutoClassifier, "log_loss") if split.n_classes else (AutoRegressor, "rmse")
    start = time.perf_counter()
    fitted = kind(timeout=seconds, scoring=scoring, model=model, n_jobs=cores, random_state=seed)
    fitted.fit(split.X, split.y)
    return [(time.perf_counter() - start, fitted.predict_proba if split.n_classes else fitted.predict)]


def measure(data: Path, tool: str, table: str, seed: int, limit: float, cores: int, duplicates: bool) -> dict:
    split = load_split(data, table, seed, duplicates)
    with threadpool_limits(cores):
        start = time.perf_counter()
        if tool in OURS:
            found = fleetfit(split, limit, seed, cores, OURS[tool])
        else:
            found = PEERS[tool](split, limit, seed, cores)
        seconds = time.perf_counter() - start
        outputs = [(at, predict(split.X_test)) for at, predict in found]
    curve = [(round(at, 2), split.loss(split.y_test, output)) for at, output in outputs]
    result = {"seconds": round(seconds, 2), "loss": curve[-1][1], "curve": curve}
    if split.n_classes:
        result["accuracy"] = float((outputs[-1][1].argmax(axis=1) == split.y_test).mean())
    return result


def read_results(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("--tools", nargs="+", choices=[*OURS, *PEERS], default=["fleetfit", *PEERS])
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--seconds", nargs="+", type=float, default=[20.0])
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--keep-duplicates", action="store_true")
    add_data_argument(parser)
    args = parser.parse_args()

    warnings.simplefilter("ignore")
    compile_kernels("auto")
    done = {tuple(result[name] for name in SETTINGS) for result in read_results(args.results)}
    for settings in itertools.product(
        args.tools, args.tables, args.seeds, args.seconds, [args.cores], [args.keep_duplicates]
    ):
        if settings not in done:
            result = dict(zip(SETTINGS, settings, strict=True)) | measure(args.data, *settings)
            with args.results.open("a") as file:
                print(json.dumps(result), file=file)
            print(*settings[:4], f"loss {result['loss']:.5g} in {result['seconds']} s", flush=True)


if __name__ == "__main__":
    main()
