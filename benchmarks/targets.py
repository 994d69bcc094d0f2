"""Tables in time order, prediction intervals and refits, through `fleetfit.tune` on one core.

python benchmarks/targets.py time        the suite's own splits, beside the peers' losses in its index
python benchmarks/targets.py cuts        other cut points and made-up shops, beside LightGBM
python benchmarks/targets.py intervals   coverage and width on the regression tables with 2,000 test rows
python benchmarks/targets.py refit       the time and test loss of a refit on all rows
python benchmarks/targets.py outliers    what holding rows in range, and the blend near its trees, each gain
"""

import argparse
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from harness import add_data_argument, print_table
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

import fleetfit

CUTS = [(0.5, 0.65), (0.65, 0.85), (0.85, 1.0)]
SHOPS = ["season", "growth", "trend", "wandering", "changing"]
REFITTED = [
    "credit_g",
    "airfoil",
    "students_dropout",
    "pol",
    "king_county_houses",
    "bank_marketing",
    "protein",
]


def suite(args, keep):
    index = pd.read_csv(args.data / "suite" / "index.csv").replace({np.nan: None})
    for entry in index.itertuples():
        if keep(entry) and (not args.only or entry.table in args.only):
            yield entry, pd.read_csv(args.data / "suite" / f"{entry.table}.csv.gz")


def shops(kind):
    """Twelve shops for 900 days, with promotions, prices and weekends."""
    rng, day = np.random.default_rng(1), np.arange(900).repeat(12)
    table = pd.DataFrame({"day": pd.Timestamp("2021-01-01") + pd.to_timedelta(day, "D")})
    table = table.assign(shop=np.tile(list("abcdefghijkl"), 900), price=rng.normal(10, 2, len(day)))
    table["promotion"] = (rng.random(len(day)) < 0.2) * 1
    base = np.tile(rng.lognormal(4, 0.5, 12), 900) * np.exp(0.5 - 0.05 * table.price)
    base *= (1 + 0.3 * table.promotion) * (1 + 0.2 * (table.day.dt.day_of_week > 4))
    season = 1 + 0.25 * np.sin(2 * np.pi * day / 365)
    sales = {
        "season": base * season,
        "growth": base * season * (1 + day / 900),
        "trend": base + 0.06 * day,
        "wandering": base * np.exp(rng.normal(0, 0.015, (900, 12)).cumsum(axis=0).ravel()),
        "changing": base + (day / 450 - 1) * 8 * (table.price - 10),
    }
    return table.assign(sales=sales[kind] + rng.normal(0, 5, len(day)))


def tuned(args, train, target, task, time_column, **options):
    settings = {"time": args.seconds, "jobs": 1, "seed": args.seed, "quiet": True, "test_size": 0} | options
    return fleetfit.tune(
        train, target, task=task, time_column=time_column, out=tempfile.mkdtemp(dir=args.runs), **settings
    )


def lightgbm_loss(train, test, target, task, time_column, with_dates):
    def inputs(rows):
        X, dates = rows.drop(columns=[target, time_column]), pd.to_datetime(rows[time_column])
        texts = X.select_dtypes(exclude="number").columns
        X = X.assign(
            **{
                name: pd.Categorical(X[name].where(X[name].isin(train[name])), train[name].dropna().unique())
                for name in texts
            }
        )
        parts = {"_days": dates.astype("int64"), "_month": dates.dt.month, "_weekday": dates.dt.day_of_week}
        return X.assign(**parts) if with_dates else X

    is_regression = task == "regression"
    model = (LGBMRegressor if is_regression else LGBMClassifier)(verbose=-1, n_jobs=1).fit(
        inputs(train), train[target]
    )
    if is_regression:
        return root_mean_squared_error(test[target], model.predict(inputs(test)))
    return log_loss(test[target], model.predict_proba(inputs(test)))


def view_of(run):
    view = run.best_params["blend"][0].get("time", {})
    return ", ".join(str(value) for value in view.values() if value) or "as it is"


def with_ratios(header, rows):
    ratios = []
    print_table(header, (ratios.append(row[-1]) or row for row in rows))
    print(f"\nGeometric mean of the last column: {statistics.geometric_mean(ratios):.3f}")


def in_time(args):
    def rows():
        for entry, table in suite(args, lambda entry: entry.kind == "time"):
            run = tuned(args, table[: entry.train_rows], entry.target, entry.task, entry.time_column)
            loss = fleetfit.score(run, table[entry.train_rows :]).test_score
            yield entry.table, view_of(run), run.seconds, loss, entry.best_peer, loss / entry.best_peer

    with_ratios(["Table", "Heaviest member's view", "Seconds", "Test loss", "Best peer", "Ratio"], rows())


def cuts(args):
    def jobs():
        for entry, table in suite(args, lambda entry: entry.kind == "time"):
            yield from (
                (entry.table, table, cut, entry.target, entry.task, entry.time_column) for cut in CUTS
            )
        kinds = (kind for kind in SHOPS if not args.only or kind in args.only)
        yield from (
            (f"shops, {kind}", shops(kind), (0.8, 1.0), "sales", "regression", "day") for kind in kinds
        )

    def rows():
        for name, table, (cut, end), *columns in jobs():
            train, test = table[: int(cut * len(table))], table[int(cut * len(table)) : int(end * len(table))]
            run = tuned(args, train, *columns)
            loss = fleetfit.score(run, test).test_score
            peers = [lightgbm_loss(train, test, *columns, with_dates) for with_dates in (False, True)]
            yield name, f"{cut:.0%} to {end:.0%}", view_of(run), loss, *peers, loss / min(peers)

    with_ratios(
        ["Table", "Test rows", "View", "Test loss", "LightGBM", "With date parts", "Over the better"], rows()
    )


def intervals(args):
    def rows():
        for entry, table in suite(args, lambda entry: entry.task == "regression" and entry.test_rows >= 2000):
            model = tuned(args, table[: entry.train_rows], entry.target, entry.task, entry.time_column).model
            test = table[entry.train_rows :]
            y, (low, high) = test[entry.target], model.predict_interval(test, 0.9).T
            coverage, errors = np.mean((low <= y) & (y <= high)), np.abs(y - model.predict(test))
            yield (
                entry.table,
                root_mean_squared_error(errors, 0 * errors),
                f"{coverage:.1%}",
                np.mean(high - low) / (2 * np.quantile(errors, coverage)),
            )

    with_ratios(["Table", "RMSE", "Coverage", "Width over a constant band's"], rows())


def refit(args):
    """The last quarter of each table judges both models. Neither has seen it."""

    def rows():
        for entry, table in suite(args, lambda entry: entry.table in REFITTED or entry.kind == "time"):
            train, test = table[: entry.train_rows], table[entry.train_rows :]
            run = tuned(args, train, entry.target, entry.task, entry.time_column, test_size=0.2, refit=False)
            again = fleetfit.refit(run, train, jobs=1)
            before, after = (fleetfit.score(each, test).test_score for each in (run, again))
            members = " of ".join(str(len(each.best_params["blend"])) for each in (again, run))
            yield entry.table, members, again.seconds / run.seconds, before, after, after / before

    with_ratios(["Table", "Members", "Time over the search's", "Loss before", "After", "Ratio"], rows())


def outliers(args):
    """The same fitted members, with and without each step, over random splits."""

    def losses(table, target, seed):
        test = table.sample(frac=0.2, random_state=seed)
        model = tuned(args, table.drop(test.index), target, "regression", None, seed=seed).model.model_
        whole = model.predictor
        free = replace(whole.model, anchor_weights=None)
        rows = model.schema.transform(test)
        for predictor in (free, replace(whole, model=free), whole):
            yield root_mean_squared_error(test[target], model.floored(predictor.predict(rows)))

    def rows():
        ames = pd.read_csv(args.data / "tables" / "ames_house_prices.csv", na_values="?")
        others = suite(
            args, lambda entry: entry.table in ("airfoil", "insurance", "pol", "king_county_houses")
        )
        for name, table, target, n_splits in [
            ("ames", ames, "SalePrice", 12),
            *((each.table, table, each.target, 3) for each, table in others),
        ]:
            free, in_range, whole = np.array(
                [list(losses(table, target, seed)) for seed in range(n_splits)]
            ).T
            ratios = (statistics.geometric_mean(each / free) for each in (in_range, whole))
            yield name, n_splits, (whole / free).min(), (whole / free).max(), *ratios

    with_ratios(["Table", "Splits", "Best split", "Worst split", "In range", "And near the trees"], rows())


if __name__ == "__main__":
    parts = {"time": in_time, "cuts": cuts, "intervals": intervals, "refit": refit, "outliers": outliers}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--only", nargs="*", help="these tables")
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--seed", type=int, default=0)
    add_data_argument(parser)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arguments.runs = Path(folder)
        parts[arguments.part](arguments)
