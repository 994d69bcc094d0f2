"""Choose the automatic search's starting configurations on half of the tables, and check them on the others.

    python benchmarks/starts.py measure FOLDER [--part 0/2]    fits the present starts, and variations of them
    python benchmarks/starts.py choose FOLDER [--write]        gives new starts, and with --write adopts them

The families take turns to add a start: the one that does most for the test loss of the blend. Only a table's
training rows are used here, and a quarter of them are the test, so `auto.py` is not flattered.
"""

import argparse
import json
import math
import pickle
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from auto_tables import TABLES, load_split, suite_tables
from harness import add_data_argument, print_table
from scipy.stats import rankdata
from threadpoolctl import threadpool_limits

from fleetfit.automl.ensemble import greedy_weights
from fleetfit.automl.objective import Objective, scoring_for
from fleetfit.automl.portfolio import evaluator_for, portfolios_for
from fleetfit.automl.portfolio.base import STARTS_FILE
from fleetfit.automl.portfolio.boosting import UNTUNED
from fleetfit.automl.shape import Shape
from fleetfit.data.dataset import Dataset
from fleetfit.data.roles import Requested
from fleetfit.data.splits import Fold, folds, holdout
from fleetfit.learners.problem import Problem
from fleetfit.learners.time_views import TimeViews
from fleetfit.records import Candidate, Stop, Task

CANDIDATES = {"boost": 22, "boost_generated": 20, "net": 56, "net_generated": 20}
KEPT = {"boost": 5, "boost_generated": 4, "net": 8, "net_generated": 4}
# The first trials are cut down to a fraction of the candidates' time, so those starts are not chosen here.
FIXED = {"boost": 1, "boost_generated": 1, "net": 2, "net_generated": 1}
MAX_ROWS, VAL_ROWS_WANTED, SECONDS_A_TRIAL = 16_000, 1500, 0.45  # The seconds are the cost model's.


def candidates() -> list[tuple[str, dict, bool]]:
    """Each with its family, and whether it is a start now. They are made for a table that suits all."""
    shape = Shape(10_000, 10, 12, 12, 400, 1, False, False, False, True, level_counts=(200, 190))
    found, random = [], np.random.default_rng(0)
    for portfolio in portfolios_for("auto", shape):
        starts = [each for each in portfolio.starts() if each != UNTUNED and each.get("depth") != 0]
        count = CANDIDATES.get(portfolio.label, 0)
        varied = (
            portfolio.varied(starts[number % len(starts)], random) for number in range(count - len(starts))
        )
        found += [(portfolio.label, params, params in starts) for params in [*starts, *varied][:count]]
    return found


def measure(data_folder: Path, table: str) -> dict:
    """The objectives, and for each candidate its residuals on the validation and the test rows."""
    split = load_split(data_folder, table)
    X, y = split.X[:MAX_ROWS], split.y[:MAX_ROWS]
    data = Dataset.typed(X, y, bool(split.n_classes), requested=Requested(keep=()))
    train, test = holdout(data.rows, 0.25)
    used = folds(data.rows.only(train), 5, 0)[: min(math.ceil(5 * VAL_ROWS_WANTED / len(train)), 4)]
    problem = Problem.of(replace(data, X=None), scoring_for(None, data.classes).for_target(data), used)
    validating, testing = Objective(problem), Objective(replace(problem, folds=[Fold(train, test)]))
    portfolios = {each.label: each for each in portfolios_for("auto", Shape.of(data))}
    evaluator, residuals = evaluator_for(problem, portfolios.values(), TimeViews(problem)), {}
    for number, (family, params, _) in enumerate(candidates()):
        if portfolio := portfolios.get(family):
            params = portfolio.sized(params, len(used[0].train), SECONDS_A_TRIAL / len(used))
            params = {
                name: each for name, each in params.items() if name != "target" or portfolio.shape.is_skewed
            }
            candidate = Candidate(params, params, family, fold_seconds=4 * SECONDS_A_TRIAL / len(used))
            tasks = (
                Task(number, fold, candidate, number, None, -math.inf, True) for fold in range(len(used))
            )
            results = [evaluator.evaluate(task, Stop()) for task in tasks]
            if not any(each.error for each in results):
                on_test = np.mean([each.model.predict(data.table.take(test)) for each in results], axis=0)
                on_val = np.concatenate([each.predictions for each in results])
                residuals[number] = validating.residuals(on_val), testing.residuals(on_test)
    return {"validating": validating, "testing": testing, "residuals": residuals}


def log_loss_of_blend(table: dict, members: list[int]) -> float:
    """The logarithm of its test log loss or RMSE, with weights from the validation rows."""
    validating, testing = table["validating"], table["testing"]
    members = [each for each in members if each in table["residuals"]] or [min(table["residuals"])]
    on_val, on_test = map(np.array, zip(*(table["residuals"][each] for each in members), strict=True))
    weights = greedy_weights(on_val, validating.importance, validating.penalties, picks=12)
    return math.log(testing.penalties(weights @ on_test).mean()) / (2 if testing.classes is None else 1)


def choose(tables: list[dict], listed: list) -> list[int]:
    """By ranks within each table, so that one whose losses differ widely does not decide everything.

    A start is judged both in the whole blend and in its own family's.
    """
    chosen: list[int] = []
    for turn in range(max(KEPT.values())):
        for family in (family for family, count in KEPT.items() if turn < count):
            left = [
                number for number, (own, *_) in enumerate(listed) if own == family and number not in chosen
            ]
            left = left[:1] if turn < FIXED[family] else left
            suited = [table for table in tables if any(each in table["residuals"] for each in left)]
            kin = [each for each in chosen if listed[each][0] == family]
            losses = [
                [log_loss_of_blend(table, [*others, each]) for each in left]
                for table in suited
                for others in (kin, chosen)
            ]
            chosen.append(left[rankdata(losses, axis=1).mean(axis=0).argmin()])
    return chosen


def compare(halves: dict[str, list[dict]], listed: list, chosen: list[int]) -> None:
    present = [number for number, (*_, is_start) in enumerate(listed) if is_start]

    def change(tables: list[dict], count: int) -> str:
        old, new = (
            [
                each
                for family in KEPT
                for each in [n for n in order if listed[n][0] == family][: min(count, KEPT[family])]
            ]
            for order in (present, chosen)
        )
        ratios = np.exp([log_loss_of_blend(table, new) - log_loss_of_blend(table, old) for table in tables])
        return f"{np.exp(np.log(ratios).mean()) - 1:+.1%} ({np.median(ratios) - 1:+.1%})"

    print("New starts against the present ones: geometric mean (median) of the test losses")
    print_table(
        ["Starts of each family", *(f"{len(tables)} tables that {name}" for name, tables in halves.items())],
        ([count, *(change(tables, count) for tables in halves.values())] for count in (2, 4, 8)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=["measure", "choose"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", default="0/1", help="measure only every n-th table")
    parser.add_argument("--write", action="store_true")
    add_data_argument(parser)
    args = parser.parse_args()

    warnings.simplefilter("ignore")
    names, listing = [*suite_tables(args.data), *TABLES], args.folder / "candidates.json"
    if args.step == "measure":
        args.folder.mkdir(parents=True, exist_ok=True)
        listing.write_text(json.dumps(candidates()))
        first, step = map(int, args.part.split("/"))
        for name in names[first::step]:
            if not (path := args.folder / f"{name}.pickle").exists():
                with threadpool_limits(1):
                    path.write_bytes(pickle.dumps(measure(args.data, name)))
                print(name, flush=True)
        return
    listed = json.loads(listing.read_text())
    tables = [pickle.loads((args.folder / f"{name}.pickle").read_bytes()) for name in names]
    chosen = choose(tables[::2], listed)
    compare({"chose": tables[::2], "check": tables[1::2]}, listed, chosen)
    starts = {family: [listed[each][1] for each in chosen if listed[each][0] == family] for family in KEPT}
    lines = (
        f' "{family}": [\n  ' + ",\n  ".join(map(json.dumps, own)) + "\n ]" for family, own in starts.items()
    )
    print(text := "{\n" + ",\n".join(lines) + "\n}")
    if args.write:
        STARTS_FILE.write_text(text + "\n")


if __name__ == "__main__":
    main()
